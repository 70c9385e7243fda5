// SPDX-License-Identifier: GPL-2.0

//! The least that is a network driver. It drops what it is given, and notes a transmit timeout.

use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::{AtomicFlag, Relaxed},
};
use kext::netdev::{DeviceSize, RdmaNetdev};
use net::{
    ethtool::{Coalescing, Ethtool, Rings},
    link::{Attributes, Link},
    napi::{Finished, Poll},
    skb::Skb,
    sysfs::{File, Sysfs},
    tx::Queue,
    Device, Driver, FamilyRef, Features, Profile, Ref, Refusal, Rtnl, Setup, Statistics,
    UnregisteredDevice,
};

const UNSUPPORTED: Result<(), Refusal> = Err(Refusal(EOPNOTSUPP, c"This is only a test"));

pub(crate) struct Dummy {
    pub(crate) timed_out: AtomicFlag,
}

impl Dummy {
    pub(crate) fn register(
        family: &FamilyRef<Self>,
        provider: Option<RdmaNetdev>,
    ) -> Result<Ref<Self>> {
        let (rtnl, tx) = (Rtnl::lock(), KBox::new((), GFP_KERNEL)?);
        let room = provider
            .as_ref()
            .map(RdmaNetdev::device_size)
            .unwrap_or_default();
        let setup = Setup {
            address: [2; 6],
            broadcast: [0xff; 6],
            mtu: 1500,
            min_mtu: 68,
            port: 0,
            features: Features::default(),
            provider,
            is_vf: false,
        };
        let timed_out = AtomicFlag::new(false);
        let unregistered = UnregisteredDevice::new(family, &rtnl, c"misuse%d", None, room)?;
        let dev = unregistered.register(setup, Ok(Self { timed_out }))?;
        dev.tx().lock(0).ok_or(EIO)?.replace(Some(tx));
        Ok(dev)
    }
}

#[vtable]
impl Driver for Dummy {
    type Address = [u8; 6];
    type Tx = ();

    const PROFILE: Profile = Profile {
        // `ARPHRD_VOID`, for which the stack sends nothing of its own.
        hardware_type: 0xffff,
        header_len: 0,
        min_mtu: 68,
        max_mtu: 1500,
        max_segments: 1,
        watchdog_ms: 1000,
    };

    fn open(_: &Device<Self>, _: &Rtnl) -> Result {
        Ok(())
    }

    fn stop(_: &Device<Self>, _: &Rtnl) {}

    fn transmit(&self, _: Option<&mut ()>, _: &Queue, _: Skb, _: bool) {}

    fn transmit_timed_out(&self) {
        self.timed_out.store(true, Relaxed);
    }

    fn poll<'a>(_: &Device<Self>, poll: Poll<'a>) -> Finished<'a> {
        poll.finish(0, || false)
    }

    fn change_mtu(_: &Device<Self>, _: &Rtnl, wanted: u32) -> Result<u32> {
        Ok(wanted)
    }

    fn statistics(&self, _: &mut Statistics) {}
}

impl Ethtool for Dummy {
    const VERSION: &'static str = "0";
    const COUNTERS: &'static [&'static str] = &[];

    fn name() -> &'static str {
        "net_misuse"
    }

    fn firmware(&self) -> [u8; 32] {
        [0; 32]
    }

    fn bus(&self) -> &[u8] {
        &[]
    }

    fn counters(_: &Device<Self>, _: &mut [u64]) {}

    fn queue_statistics(&self, _: Range<usize>) -> Statistics {
        Statistics::default()
    }

    fn max_channels(_: &Device<Self>) -> u32 {
        1
    }

    fn set_channels(_: &Device<Self>, _: &Rtnl, _: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    fn speed(&self) -> Option<u32> {
        None
    }

    fn rings(&self) -> (Rings, Rings) {
        (Rings { rx: 0, tx: 0 }, Rings { rx: 0, tx: 0 })
    }

    fn set_rings(_: &Device<Self>, _: &Rtnl, _: Rings) -> Result<(), Refusal> {
        UNSUPPORTED
    }

    fn coalescing(&self) -> Coalescing {
        Coalescing::default()
    }

    fn set_coalescing(_: &Device<Self>, _: &Rtnl, _: Coalescing) -> Result<(), Refusal> {
        UNSUPPORTED
    }
}

impl Link for Dummy {
    const KIND: &'static CStr = c"net_misuse";

    fn size_of_upper(&self) -> DeviceSize {
        DeviceSize::default()
    }

    fn create(
        _: &Device<Self>,
        _: &Rtnl,
        _: UnregisteredDevice<'_, Self>,
        _: Attributes,
    ) -> Result<(), Refusal> {
        UNSUPPORTED
    }

    fn change(_: &Device<Self>, _: &Rtnl, _: Attributes) -> Result<(), Refusal> {
        UNSUPPORTED
    }

    fn describe(&self) -> Attributes {
        Attributes {
            pkey: None,
            mode: None,
            umcast: None,
        }
    }
}

impl Sysfs for Dummy {
    const FILES: &'static [File<Self>] = &[];
}
