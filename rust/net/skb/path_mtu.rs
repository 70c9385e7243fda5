// SPDX-License-Identifier: GPL-2.0

//! What can be done with a packet that is too large to send.

use super::{List, Skb};
use crate::{
    netdev::{Feature, Features, Netdev},
    tx::Queue,
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::rcu,
};

impl Skb {
    /// Lowers the path MTU of its route and tells its sender, as a router would. Call it in
    /// process context, on a packet that `dev` was to send.
    pub fn refuse_as_too_big(mut self, dev: &Netdev, mtu: u32) {
        self.set_device(dev.as_raw());
        let (skb, _rcu) = (self.as_raw(), rcu::read_lock());
        // SAFETY: The union around it has two views of the same members.
        let protocol = u16::from_be(unsafe { sys::member!(sk_buff.protocol).get(self.fields()) });
        // SAFETY: By the invariant, the packet is live.
        let has_route = unsafe { sys::skb_valid_dst(skb) };
        if !has_route || !matches!(protocol.into(), sys::ETH_P_IP | sys::ETH_P_IPV6) {
            return;
        }
        // SAFETY: This has no requirement on memory, and is undone below.
        unsafe { sys::local_bh_disable() };
        // SAFETY: The packet has a valid route, and RCU is held.
        unsafe { sys::skb_dst_update_pmtu_no_confirm(skb, mtu) };
        let (kind, code) = (
            sys::ICMP_DEST_UNREACH as c_int,
            sys::ICMP_FRAG_NEEDED as c_int,
        );
        match protocol.into() {
            // SAFETY: A packet with a route came from the IP stack, so it has the header that its
            // protocol names. Its device is live, and RCU is held.
            sys::ETH_P_IP => unsafe { sys::icmp_ndo_send(skb, kind, code, mtu.to_be()) },
            #[cfg(CONFIG_IPV6)]
            // SAFETY: The same holds for IPv6.
            sys::ETH_P_IPV6 => unsafe {
                sys::icmpv6_ndo_send(skb, sys::ICMPV6_PKT_TOOBIG as u8, 0, mtu)
            },
            _ => {}
        }
        // SAFETY: This task disabled softirqs above.
        unsafe { sys::local_bh_enable() };
    }

    /// Cuts TCP that `queue` was to send into segments with up to `size` bytes of payload.
    pub fn cut_tcp(self, queue: &Queue, ipv4: bool, size: u16) -> Result<List> {
        // The largest size has a meaning of its own.
        if !(1..u16::MAX).contains(&size) {
            return Err(EINVAL);
        }
        // SAFETY: The packet is ours, and we have it by value, so its data may move.
        to_result(unsafe { sys::skb_unclone(self.as_raw(), kernel::bindings::GFP_ATOMIC) })?;
        // SAFETY: It now has no clone, so its shared part is ours alone.
        let shared = unsafe { &mut *self.shared() };
        let kind = if ipv4 {
            sys::SKB_GSO_TCPV4
        } else {
            sys::SKB_GSO_TCPV6
        };
        (shared.gso_size, shared.gso_type) = (size, (kind | sys::SKB_GSO_DODGY) as u32);
        self.segment(queue, Features::default())
    }

    /// Has the stack cut up a packet that `queue` was to send. The segments may need those of the
    /// `offloads` that the device has.
    pub fn segment(mut self, queue: &Queue, offloads: Features) -> Result<List> {
        self.segmentation().ok_or(EINVAL)?;
        self.set_device(queue.device());
        let possible = queue.netdev().features() & (Feature::ScatterGather | Feature::TxChecksum);
        let features = u64::from(offloads & possible);
        // SAFETY: The packet and its device are live. It has the segmentation that the stack gave it,
        // or is marked as dodgy, and the stack then checks the headers.
        let first = unsafe { sys::__skb_gso_segment(self.as_raw(), features, true) };
        let mut next = from_err_ptr(first)?;
        let mut segments = List::default();
        while !next.is_null() {
            // SAFETY: The segments are ours, and each leads to the next.
            let segment = unsafe { Skb::from_raw(next) };
            // SAFETY: The segment is ours.
            next = unsafe { *sys::member!(sk_buff.next).of(next) };
            segments.push(segment);
        }
        self.consume(queue.reading());
        Ok(segments)
    }
}
