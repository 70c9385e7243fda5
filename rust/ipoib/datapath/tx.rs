// SPDX-License-Identifier: GPL-2.0

//! The transmit path. [`Tx::send`] sends a packet that has a way, and [`Tx::send_ready`] sees to
//! the others.
//!
//! Each queue has a [`Tx`] under its own lock, which the stack holds anyway. A datagram to a known
//! peer costs no other lock and no allocation.

use super::{
    enhanced::EnhancedSender,
    packet::{Packet, WIRE_START},
    routes::{ConnectionId, Lookup, Need, Report, RouteState, Routes, Verdict, Way},
    shared::Shared,
    ud::UdSender,
};
use crate::counters::Counter;
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;
use net::{
    skb::{List, Skb},
    tx::Queue,
};
use proto::{
    address::{Destination, PKey},
    bulk,
    frame::{LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
};
use rdma::send::Recipient;

/// What the broadcast group says of all datagrams.
#[derive(Clone, Copy)]
pub(crate) struct BroadcastParams {
    pub(crate) pkey: PKey,
    pub(crate) qkey: u32,
    pub(crate) mtu: u32,
}

/// What sends one queue's datagrams.
pub(super) enum Sender {
    Verbs(KBox<UdSender>),
    Enhanced(EnhancedSender),
}

/// What sends one queue's packets on connections, which belong to channels rather than to queues.
#[derive(Default)]
struct ConnectionSender {
    /// The channel on whose connection it has left requests that are not posted yet.
    unposted: Option<u8>,
}

impl ConnectionSender {
    /// Sends a packet on a connection, or returns it unless its route still `is_current`.
    #[inline(always)]
    fn send(
        &mut self,
        path: &Shared,
        queue: &Queue,
        id: ConnectionId,
        packet: Packet,
        more: bool,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Option<Skb>, Counter> {
        if self.unposted != Some(id.channel) {
            self.flush(path);
        }
        let mut connections = queue.reading().lock(path.connections(id.channel.into()));
        // A route changes before its connection goes, so this shows that the tag is its own.
        if !is_current() {
            return Ok(Some(packet.skb));
        }
        let traffic = path.counters.channel(id.channel.into());
        let result = connections.send(id.tag, packet, queue, traffic);
        self.unposted = more.then_some(id.channel);
        if !more {
            connections.flush(&path.control);
        }
        result.map(|()| None)
    }

    #[inline(always)]
    fn flush(&mut self, path: &Shared) {
        if let Some(channel) = self.unposted.take() {
            Self::post(path, channel);
        }
    }

    #[inline(never)]
    fn post(path: &Shared, channel: u8) {
        path.connections(channel.into()).lock().flush(&path.control);
    }
}

/// Why a packet has not been sent.
enum Unsent {
    Dropped(Counter),
    /// There is no room for another datagram yet.
    NoRoom(Skb),
    /// The stack must cut it up.
    NeedsCopy(Skb),
    /// It has no way, or may not pass its route's gate.
    NoWay(Skb, Destination, Need),
}

impl From<Counter> for Unsent {
    fn from(cause: Counter) -> Self {
        Self::Dropped(cause)
    }
}

#[repr(align(64))]
pub(crate) struct Tx {
    /// `None` while there is no broadcast group.
    pub(super) broadcast: Option<BroadcastParams>,
    pub(super) sender: Sender,
    connections: ConnectionSender,
    lookup: Lookup,
    /// Packets that go before any new one, as soon as there is room.
    pub(super) ready: List,
}

impl Tx {
    pub(super) fn new(routes: &Arc<Routes>, sender: Sender) -> Result<KBox<Self>> {
        let this = Self {
            broadcast: None,
            sender,
            connections: ConnectionSender::default(),
            lookup: Lookup::new(routes),
            ready: List::default(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Its own ring, unless the HCA's driver sends for it.
    #[inline]
    pub(super) fn ud(&mut self) -> Option<&mut UdSender> {
        match &mut self.sender {
            Sender::Verbs(sender) => Some(sender),
            Sender::Enhanced(_) => None,
        }
    }

    /// Sends, parks or drops a packet. With `more`, another follows at once unless the queue stops.
    #[inline(always)]
    pub(crate) fn transmit(&mut self, path: &Shared, queue: &Queue, skb: Skb, more: bool) {
        let is_plain = skb.segmentation().is_none() && !path.is_connected_mode();
        let result = match self.ready.is_empty() {
            true if is_plain => self.send::<true>(path, queue, skb, more, None),
            true => self.send_any(path, queue, skb, more, None),
            false => Err(Unsent::NoRoom(skb)),
        };
        match result {
            Ok(()) if more && self.ud().is_none_or(|ud| ud.ring.room() > 0) => return,
            Ok(()) => {}
            Err(Unsent::Dropped(cause)) => path.counters.bump(cause),
            Err(Unsent::NoRoom(skb) | Unsent::NeedsCopy(skb) | Unsent::NoWay(skb, ..)) => {
                self.ready.push(skb);
                self.send_ready(path, queue);
            }
        }
        self.flush(path, queue);
    }

    /// Checks a packet, since a packet socket can send anything, and sends it if it has a way. It may
    /// pass its route's gate if the route has the state that was `cleared`.
    ///
    /// `PLAIN` promises a packet that needs no segmenting, in datagram mode. The compiler then leaves
    /// out what such a packet never meets.
    #[inline(always)]
    fn send<const PLAIN: bool>(
        &mut self,
        path: &Shared,
        queue: &Queue,
        mut skb: Skb,
        more: bool,
        cleared: Option<RouteState>,
    ) -> Result<(), Unsent> {
        let broadcast = self.broadcast.as_ref().ok_or(Counter::TxLinkDown)?;
        skb.gather(LINK_HEADER_LEN as u32);
        let header = LinkHeader::parse(skb.head().first_chunk().ok_or(Counter::TxMalformed)?);
        header.protocol.carriage().ok_or(Counter::TxUnknownType)?;
        let packet = if PLAIN {
            Packet { skb, gso: None }
        } else {
            Packet::new(skb)?
        };
        let mut key = header.to.destination;
        if key.gid.is_multicast() {
            key = Destination::group(key.gid.in_partition(broadcast.pkey));
        }
        let suits_connection =
            || header.suits_connection() && !packet.avoids_connections(broadcast.mtu);
        let payload = packet.skb.head().get(LINK_HEADER_LEN..).unwrap_or_default();
        let lane = bulk::lane_of(header.protocol, payload).filter(|_| suits_connection());
        let need = Need {
            size: packet.size(),
            datagram_mtu: broadcast.mtu,
            connectable: !PLAIN && path.is_connected_mode() && suits_connection(),
            lane: lane.map(|lane| lane as u8),
        };
        let Some((routes, route)) = self.lookup.find(queue.reading(), &key) else {
            return Err(Unsent::NoWay(packet.skb, key, need));
        };
        let state = route.state();
        let passes = state.lets_pass(need) || cleared == Some(state);
        let (packets, bytes) = (packet.segments(), packet.skb.len() - WIRE_START);
        if let (Some(lane), true) = (need.lane, bytes > need.datagram_mtu + HEADER_LEN as u32) {
            if passes && path.bulk.get() != 0 && route.lanes.count(lane.into(), bytes) {
                routes.report_lane(key, lane);
            }
        }
        let mut is_probe = false;
        let result = match (route.way(state, need).filter(|_| passes), &mut self.sender) {
            (None, _) => return Err(Unsent::NoWay(packet.skb, key, need)),
            (Some(Way::Connection(_, false)), _) if packet.needs_copy(None) => {
                return Err(Unsent::NeedsCopy(packet.skb));
            }
            (Some(Way::Datagram(_)), Sender::Verbs(_))
                if packet.needs_copy(Some(&path.port.limits)) =>
            {
                return Err(Unsent::NeedsCopy(packet.skb));
            }
            (Some(Way::Connection(id, is_bulk)), _) => {
                let is_current = || {
                    route.state() == state && (!is_bulk || route.bulk_connection(need) == Some(id))
                };
                match self
                    .connections
                    .send(path, queue, id, packet, more, is_current)
                {
                    Ok(Some(skb)) => return Err(Unsent::NoWay(skb, key, need)),
                    result => result.map(drop),
                }
            }
            (Some(Way::Datagram(ah)), sender) => {
                let (qpn, qkey) = (key.qpn.get(), broadcast.qkey);
                let unsent = match sender {
                    Sender::Verbs(ud) => ud.send(path, queue, packet, Recipient { ah, qpn, qkey }),
                    Sender::Enhanced(provider) => {
                        is_probe = header.protocol.can_announce() && packet.announces_us();
                        provider.send(path, queue, packet.skb, (route, ah), more)
                    }
                };
                match unsent {
                    Ok(Some(skb)) => return Err(Unsent::NoRoom(skb)),
                    Ok(None) if need.connectable => path.counters.add(Counter::TxFallback, packets),
                    _ => {}
                }
                unsent.map(drop)
            }
        };
        route.touch();
        if let Some(peer) = &route.counters {
            peer.count(result, packets, bytes);
            if is_probe {
                routes.report(key, Report::Probed);
            }
        }
        Ok(result?)
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        path: &Shared,
        queue: &Queue,
        skb: Skb,
        more: bool,
        cleared: Option<RouteState>,
    ) -> Result<(), Unsent> {
        self.send::<false>(path, queue, skb, more, cleared)
    }

    /// Sends the ready packets for which there is room. One that has no way goes to the table's lock,
    /// and comes back if it can go after all.
    #[cold]
    fn send_ready(&mut self, path: &Shared, queue: &Queue) {
        let mut cleared = None;
        while let Some(skb) = self.ready.pop() {
            let (skb, key, need) = match self.send_any(path, queue, skb, true, cleared.take()) {
                Ok(()) => continue,
                Err(Unsent::NoRoom(skb)) => return self.ready.push_front(skb),
                Err(Unsent::NoWay(skb, key, need)) => (skb, key, need),
                Err(Unsent::NeedsCopy(skb)) => {
                    match skb.segment(queue) {
                        Ok(segments) => self.ready.prepend(segments),
                        Err(_) => path.counters.bump(Counter::TxMapFailed),
                    }
                    continue;
                }
                Err(Unsent::Dropped(cause)) => {
                    path.counters.bump(cause);
                    continue;
                }
            };
            match self.lookup.routes.decide(key, need, skb) {
                Ok(Verdict::Parked) => {}
                Ok(Verdict::Send(packets, state)) => {
                    self.ready.prepend(packets);
                    cleared = Some(state);
                }
                // An ICMP error would lower the path MTU for ten minutes, however soon the connection
                // opened. So TCP is cut up to fit datagrams, and any other packet is dropped.
                Ok(Verdict::Unconnected(skb)) => {
                    match Packet::cut_tcp(skb, need.datagram_mtu, queue) {
                        Some(segments) => self.ready.prepend(segments),
                        None => {
                            let peer = self.lookup.routes.counters(&key);
                            path.counters
                                .add_drops(peer.as_deref(), Counter::TxOversize, 1);
                        }
                    }
                }
                Err(cause) => path.counters.bump(cause),
            }
        }
    }

    /// Posts all that has been held back for the sake of a batch.
    #[inline(always)]
    fn flush(&mut self, path: &Shared, queue: &Queue) {
        self.connections.flush(path);
        let waiting = !self.ready.is_empty();
        match &mut self.sender {
            Sender::Verbs(ud) => ud.flush(path, queue, waiting),
            Sender::Enhanced(provider) => provider.flush(path, queue, waiting),
        }
    }

    /// Accounts for completions, and sends what was waiting for them or for the control plane.
    #[inline]
    pub(super) fn resume(&mut self, path: &Shared, queue: &Queue) {
        if let Some(ud) = self.ud() {
            ud.account(path, queue);
        }
        if !self.ready.is_empty() {
            self.send_ready(path, queue);
        }
        self.flush(path, queue);
    }
}
