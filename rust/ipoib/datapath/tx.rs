// SPDX-License-Identifier: GPL-2.0

//! The transmit path. [`Tx::send`] sends a packet that has a way, and [`Tx::send_ready`] sees to
//! the others.
//!
//! Each queue has a [`Tx`] under its own lock, which the stack holds anyway. A datagram to a known
//! peer costs no other lock and no allocation.

use super::{
    connected::ConnectionSender,
    enhanced::EnhancedSender,
    packet::{Packet, WIRE_START},
    routes::{Lookup, Need, Report, RouteState, Routes, Verdict, Way},
    shared::Shared,
    ud::UdSender,
};
use crate::counters::Counter;
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;
use net::{
    skb::{List, Skb},
    tx::Queue,
    Feature,
};
use proto::{
    address::{Destination, PKey},
    bulk,
    frame::{self, EtherType, LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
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

/// The last packet whose route was looked up, if it went to the HCA's driver as a datagram.
struct Last {
    header: (u128, u64),
    protocol: EtherType,
    /// The length of a packet that fills a datagram.
    longest: u32,
}

/// A link header as numbers, which are compared without a call.
#[inline(always)]
fn words(header: &[u8; LINK_HEADER_LEN]) -> (u128, u64) {
    let [start @ .., a, b, c, d, e, f, g, h] = *header;
    (
        u128::from_ne_bytes(start),
        u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
    )
}

/// Why a packet has not been sent.
enum Unsent {
    Dropped(Counter),
    /// There is no room for another datagram yet.
    NoRoom(Skb),
    /// The stack must cut it up.
    NeedsStack(Skb),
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
    broadcast: Option<BroadcastParams>,
    last: Option<Last>,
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
            last: None,
            sender,
            connections: ConnectionSender::default(),
            lookup: Lookup::new(routes),
            ready: List::default(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    pub(super) fn set_broadcast(&mut self, params: Option<BroadcastParams>) {
        (self.broadcast, self.last) = (params, None);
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
        let result = match self.ready.is_empty() {
            true => match self.repeat(path, queue, skb, more) {
                // The provider has all that is due, so only an earlier packet can have left a chain.
                Ok(Ok(())) if !more => return self.connections.flush(path),
                Ok(result) => result,
                Err(skb) => self.send(path, queue, skb, more, None),
            },
            false => Err(Unsent::NoRoom(skb)),
        };
        match result {
            Ok(()) if more && self.ud().is_none_or(|ud| ud.ring.room() > 0) => return,
            Ok(()) => {}
            Err(Unsent::Dropped(cause)) => path.counters.bump(cause),
            Err(Unsent::NoRoom(skb) | Unsent::NeedsStack(skb) | Unsent::NoWay(skb, ..)) => {
                self.ready.push(skb);
                self.send_ready(path, queue);
            }
        }
        self.flush(path, queue);
    }

    /// Checks a packet, since a packet socket can send anything, and sends it if it has a way. It may
    /// pass its route's gate if the route has the state that was `cleared`.
    #[inline(always)]
    fn send(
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
        let packet = Packet::new(skb).map_err(Unsent::NeedsStack)?;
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
            connectable: path.is_connected_mode() && suits_connection(),
            lane: lane.map(|lane| lane as u8),
        };
        self.last = None;
        let Some((routes, route)) = self.lookup.find(queue.reading(), &key) else {
            return Err(Unsent::NoWay(packet.skb, key, need));
        };
        let state = route.state();
        let passes = state.lets_pass(need) || cleared == Some(state);
        let (mut packets, mut bytes) = (packet.segments(), packet.skb.len() - WIRE_START);
        if let (Some(lane), true) = (need.lane, bytes > need.datagram_mtu + HEADER_LEN as u32) {
            if passes && path.bulk.get() != 0 && route.lanes.count(lane.into(), bytes) {
                routes.report_lane(key, lane);
            }
        }
        let mut is_probe = false;
        let result = match (route.way(state, need).filter(|_| passes), &mut self.sender) {
            (None, _) => return Err(Unsent::NoWay(packet.skb, key, need)),
            (Some(Way::Connection(_, true)), _) if packet.is_too_scattered(&path.port) => {
                return Err(Unsent::NeedsStack(packet.skb));
            }
            (Some(Way::Connection(_, false)), _) if packet.needs_stack(&path.port, None) => {
                return Err(Unsent::NeedsStack(packet.skb));
            }
            (Some(Way::Datagram(_)), Sender::Verbs(_))
                if packet.needs_stack(&path.port, Some(&path.port.limits)) =>
            {
                return Err(Unsent::NeedsStack(packet.skb));
            }
            (Some(Way::Datagram(ah)), Sender::Enhanced(provider))
                if packet.overwhelms_provider() =>
            {
                let segments = packet
                    .skb
                    .segment(queue, Feature::ScatterGather | Feature::TxChecksum);
                let mut segments = segments.map_err(|_| Counter::TxMapFailed)?;
                (packets, bytes) = provider.send_segments(path, queue, &mut segments, (route, ah));
                path.counters
                    .add(Counter::TxFallback, packets * u32::from(need.connectable));
                self.ready.prepend(segments);
                Ok(())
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
                        self.last = packet.skb.head().first_chunk().map(|bytes| Last {
                            header: words(bytes),
                            protocol: header.protocol,
                            longest: broadcast.mtu + LINK_HEADER_LEN as u32,
                        });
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
        route.count(result, packets, bytes);
        if is_probe && route.counters.is_some() {
            routes.report(key, Report::Probed);
        }
        Ok(result?)
    }

    /// In enhanced mode, sends a datagram as the last one went if nothing that [`Self::send`] looks at
    /// has changed, and otherwise returns it. The driver has no other work there to win its cost back with.
    #[inline(always)]
    fn repeat(
        &mut self,
        path: &Shared,
        queue: &Queue,
        skb: Skb,
        more: bool,
    ) -> Result<Result<(), Unsent>, Skb> {
        let (Some(last), Sender::Enhanced(provider)) = (&self.last, &mut self.sender) else {
            return Err(skb);
        };
        let Some((header, payload)) = skb.head().split_first_chunk() else {
            return Err(skb);
        };
        let is_alike = skb.segmentation().is_none()
            && skb.len() <= last.longest
            && words(header) == last.header
            && !path.is_connected_mode()
            && frame::announced_sender(last.protocol, payload).is_none();
        if !is_alike {
            return Err(skb);
        }
        let found = self.lookup.find_again(queue.reading());
        let Some(route) = found.filter(|route| route.state().lets_datagrams_pass()) else {
            return Err(skb);
        };
        let lane = bulk::lane_of(last.protocol, payload).and_then(|it| route.lanes.connection(it));
        let (Some((ah, _)), None) = (&route.next_hop, lane) else {
            return Err(skb);
        };
        let bytes = skb.len().wrapping_sub(WIRE_START);
        let result = match provider.send(path, queue, skb, (route, ah), more) {
            Ok(Some(skb)) => return Ok(Err(Unsent::NoRoom(skb))),
            result => result.map(drop),
        };
        route.count(result, 1, bytes);
        Ok(result.map_err(Unsent::Dropped))
    }

    /// Sends the ready packets for which there is room. One that has no way goes to the table's lock,
    /// and comes back if it can go after all.
    #[cold]
    fn send_ready(&mut self, path: &Shared, queue: &Queue) {
        let mut cleared = None;
        while let Some(skb) = self.ready.pop() {
            let (skb, key, need) = match self.send(path, queue, skb, true, cleared.take()) {
                Ok(()) => continue,
                Err(Unsent::NoRoom(skb)) => return self.ready.push_front(skb),
                Err(Unsent::NoWay(skb, key, need)) => (skb, key, need),
                Err(Unsent::NeedsStack(skb)) => {
                    match skb.segment(queue, Feature::ScatterGather.into()) {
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
