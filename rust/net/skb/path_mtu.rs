// SPDX-License-Identifier: GPL-2.0

//! Lowering the MTU of a packet's route, and raising it again.

use super::Skb;
use crate::netdev::Netdev;
use kernel::{prelude::*, sync::rcu};

/// Names a path MTU that [`Skb::refuse_as_too_big`] lowered. The stack keeps one for ten minutes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LoweredMtu(Route);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Ipv4,
    #[cfg(CONFIG_IPV6)]
    Ipv6(Ipv6Flow),
}

/// What finds an IPv6 route again.
#[cfg(CONFIG_IPV6)]
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ipv6Flow {
    source: [u8; 16],
    destination: [u8; 16],
    mark: u32,
    /// The route's device, which is not ours under a bond.
    ifindex: c_int,
}

impl Skb {
    /// Lowers the path MTU of its route and tells its sender, as a router would. Call it in
    /// process context, on a packet that `dev` was to send.
    pub fn refuse_as_too_big(mut self, dev: &Netdev, mtu: u32) -> Option<LoweredMtu> {
        self.set_device(dev.as_raw());
        let skb = self.as_raw();
        let rcu = rcu::read_lock();
        // SAFETY: By the invariant, the packet is live.
        if !unsafe { sys::skb_valid_dst(skb) } {
            return None;
        }
        // SAFETY: The packet has a valid route, and RCU is held.
        let lower = || unsafe { sys::skb_dst_update_pmtu_no_confirm(skb, mtu) };
        // SAFETY: This has no requirement on memory, and is undone below.
        unsafe { sys::local_bh_disable() };
        // SAFETY: The union around it has two views of the same members.
        let protocol = unsafe { sys::member!(sk_buff.protocol).get(self.fields()) };
        let route = match u32::from(u16::from_be(protocol)) {
            sys::ETH_P_IP => {
                lower();
                let (kind, code) = (sys::ICMP_DEST_UNREACH, sys::ICMP_FRAG_NEEDED);
                // SAFETY: A packet with a route came from the IP stack, so it has the header that
                // its protocol names. Its device is live, and RCU is held.
                unsafe { sys::icmp_ndo_send(skb, kind as c_int, code as c_int, mtu.to_be()) };
                Some(Route::Ipv4)
            }
            #[cfg(CONFIG_IPV6)]
            sys::ETH_P_IPV6 => {
                // SAFETY: The route was found valid above.
                let flow = unsafe { self.ipv6_flow(&rcu) };
                lower();
                // SAFETY: A packet with a route came from the IP stack, so it has the header that
                // its protocol names. Its device is live, and RCU is held.
                unsafe { sys::icmpv6_ndo_send(skb, sys::ICMPV6_PKT_TOOBIG as u8, 0, mtu) };
                flow.map(Route::Ipv6)
            }
            _ => None,
        };
        // SAFETY: This task disabled softirqs above.
        unsafe { sys::local_bh_enable() };
        route.map(LoweredMtu)
    }

    /// # Safety
    ///
    /// The packet has a valid route.
    #[cfg(CONFIG_IPV6)]
    unsafe fn ipv6_flow(&self, _: &rcu::Guard) -> Option<Ipv6Flow> {
        use kext::dma::Source;

        // SAFETY: By the invariant, the packet is live.
        let start = unsafe { sys::skb_network_offset(self.as_raw()) };
        let header = self.head().get(usize::try_from(start).ok()?..)?;
        // SAFETY: By this function's contract the packet has a route, and RCU is held.
        let device = unsafe { sys::skb_dst_dev_rcu(self.as_raw()) };
        Some(Ipv6Flow {
            source: *header.get(8..)?.first_chunk()?,
            destination: *header.get(24..)?.first_chunk()?,
            // SAFETY: Both members of the union are plain numbers.
            mark: unsafe { sys::member!(sk_buff.mark).get(self.fields()) },
            // SAFETY: RCU is held, and a route's device is freed only after a grace period.
            ifindex: unsafe { (*device).ifindex },
        })
    }
}

impl LoweredMtu {
    /// Has the stack of the namespace of `dev` forget it. Call it in process context.
    ///
    /// IPv4 has no way to forget one path's MTU, so it forgets all that the namespace has learnt,
    /// as `ip route flush cache` does. The others are learnt again from their next large packet.
    pub fn forget(self, dev: &Netdev) {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is live, and RCU keeps its namespace.
        let namespace = unsafe { sys::dev_net(dev.as_raw()) };
        match self.0 {
            Route::Ipv4 => {
                // SAFETY: The namespace is live, and this only raises an atomic count.
                unsafe { sys::fnhe_genid_bump(namespace) };
                // SAFETY: The namespace is live, and this only raises an atomic count.
                unsafe { sys::rt_genid_bump_ipv4(namespace) };
            }
            #[cfg(CONFIG_IPV6)]
            Route::Ipv6(flow) => {
                let mut key = sys::flowi6::default();
                key.saddr.in6_u.u6_addr8 = flow.source;
                key.daddr.in6_u.u6_addr8 = flow.destination;
                key.__fl_common.flowic_mark = flow.mark;
                key.__fl_common.flowic_oif = flow.ifindex;
                // SAFETY: The namespace is live, and the look-up needs no socket.
                let route =
                    unsafe { sys::ip6_route_output(namespace, core::ptr::null(), &mut key) };
                // SAFETY: The look-up always gives a reference to the start of an `rt6_info`.
                if unsafe { (*route.cast::<sys::rt6_info>()).rt6i_flags } & sys::RTF_CACHE != 0 {
                    // SAFETY: We hold the route, and the stack reads this word without a lock.
                    unsafe { sys::dst_set_expires(route, -1) };
                }
                // SAFETY: The lookup returned a reference to the route, which this gives up.
                unsafe { sys::dst_release(route) };
            }
        }
    }
}
