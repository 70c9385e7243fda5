// SPDX-License-Identifier: GPL-2.0

//! The network stack's calls into an interface.

use crate::{
    admin,
    control::Change,
    counters::Counter,
    datapath::{Fault, Tx, MAX_SEGMENTS},
    interface::{control_of, Interface},
    mtu, rtnl_work,
};
use kernel::prelude::*;
use kext::netdev::VfRequest;
use net::{
    napi::{Finished, Poll},
    skb::Skb,
    tx::Queue,
    Device, Driver, Profile, Rtnl, Statistics,
};
use proto::{
    address::LinkAddress,
    frame::{EtherType, LinkHeader, LINK_HEADER_LEN, MAX_MTU, MIN_CONNECTED_MTU},
};

#[vtable]
impl Driver for Interface {
    type Address = [u8; LinkAddress::LEN];
    type Tx = Tx;

    const PROFILE: Profile = Profile {
        hardware_type: 32,
        header_len: LINK_HEADER_LEN as u16,
        min_mtu: MIN_CONNECTED_MTU,
        max_mtu: MAX_MTU,
        max_segments: MAX_SEGMENTS,
        watchdog_ms: 10_000,
    };

    fn make_own_queue(&self, rtnl: &Rtnl) -> Result<Self::Address> {
        self.make_first_qp(rtnl)
    }

    fn address_settled(&self, address: &Self::Address) {
        self.datapath
            .set_qpn(LinkAddress::parse(address).destination.qpn);
    }

    fn open(dev: &Device<Self>, rtnl: &Rtnl) -> Result {
        let channels = dev.datapath.backend.channels(dev.state.config().channels);
        control_of(dev).open(rtnl, &dev.set_napi_count(rtnl, channels as usize)?)?;
        if let Err(error) = rtnl_work::run_provider(dev, rtnl) {
            control_of(dev).close(rtnl);
            return Err(error);
        }
        admin::children::link_changed(dev, rtnl, true);
        Ok(())
    }

    fn stop(dev: &Device<Self>, rtnl: &Rtnl) {
        control_of(dev).close(rtnl);
        // This only stops it, which cannot fail.
        let _ = rtnl_work::run_provider(dev, rtnl);
        admin::children::link_changed(dev, rtnl, false);
    }

    fn uninit(&self, rtnl: &Rtnl) {
        self.release(rtnl);
    }

    #[inline]
    fn write_header(to: &Self::Address, protocol: u16, header: &mut [u8]) {
        if let Some(header) = header.first_chunk_mut() {
            *header = LinkHeader::build(to, EtherType(protocol).header());
        }
    }

    #[inline]
    fn select_queue(&self, skb: &Skb) -> Option<usize> {
        self.datapath.steering.select_queue(&self.datapath, skb)
    }

    #[inline(always)]
    fn transmit(&self, tx: Option<&mut Tx>, queue: &Queue, skb: Skb, more: bool) {
        match tx {
            Some(tx) => tx.transmit(&self.datapath, queue, skb, more),
            None => self.datapath.counters.bump(Counter::TxLinkDown),
        }
    }

    fn transmit_timed_out(&self) {
        self.datapath.post(Fault::TxTimeout);
    }

    #[inline]
    fn poll<'a>(dev: &Device<Self>, poll: Poll<'a>) -> Finished<'a> {
        dev.datapath.poll(dev.tx(), poll)
    }

    fn moderation_advised(&self) {
        self.control.wake();
    }

    fn multicast_changed(&self) {
        self.control.post(Change::Multicast);
    }

    fn change_mtu(dev: &Device<Self>, rtnl: &Rtnl, wanted: u32) -> Result<u32> {
        mtu::choose(dev, rtnl, wanted)
    }

    fn change_address(dev: &Device<Self>, rtnl: &Rtnl, address: &Self::Address) -> Result {
        admin::set_address(dev, rtnl, address)
    }

    fn statistics(&self, statistics: &mut Statistics) {
        self.datapath.counters.summarise(statistics);
    }

    fn lower(&self) -> Option<&Device<Self>> {
        self.parent()
    }

    fn virtual_function(&self, vf: i32, request: VfRequest<'_>) -> Result {
        let verbs = &self.port().verbs;
        let VfRequest::GetConfig(config) = request else {
            return verbs.virtual_function(vf, request);
        };
        verbs.virtual_function(vf, VfRequest::GetConfig(config))?;
        // A function's own address has a queue pair number that only its guest knows.
        let address = self.link_address(self.state.shown().identity.gid);
        config.mac[..LinkAddress::LEN].copy_from_slice(&address);
        config.vf = vf.try_into()?;
        Ok(())
    }
}
