// SPDX-License-Identifier: GPL-2.0

use kernel::prelude::*;
use net::{
    napi::{Finished, Poll},
    skb::Skb,
    tx::Queue,
    Device, Driver, Profile, Rtnl, Statistics,
};

/// A device that frees all that it is given, and receives nothing.
struct Sink;

#[vtable]
impl Driver for Sink {
    type Address = [u8; 6];
    type Tx = ();

    const PROFILE: Profile = Profile {
        hardware_type: 0xffff,
        header_len: 0,
        min_mtu: 68,
        max_mtu: 1500,
        max_segments: 1,
        watchdog_ms: 1000,
    };

    fn open(dev: &Device<Self>, _: &Rtnl) -> Result {
        dev.netdev().set_carrier(true);
        Ok(())
    }

    fn stop(dev: &Device<Self>, _: &Rtnl) {
        dev.netdev().set_carrier(false);
    }

    fn transmit(&self, _: Option<&mut ()>, queue: &Queue, skb: Skb, _more: bool) {
        // The queue is the proof that softirqs are off.
        skb.consume(queue.reading());
    }

    fn transmit_timed_out(&self) {}

    fn poll<'a>(_: &Device<Self>, poll: Poll<'a>) -> Finished<'a> {
        poll.finish(0, || false)
    }

    fn change_mtu(_: &Device<Self>, _: &Rtnl, wanted: u32) -> Result<u32> {
        Ok(wanted)
    }

    fn statistics(&self, _: &mut Statistics) {}
}
