// SPDX-License-Identifier: GPL-2.0

//! The transmit path: checking a packet, and choosing its way.
//!
//! Each queue has a [`Tx`] under its own lock, which the stack holds anyway. A datagram to a known
//! peer costs no other lock, no allocation, and no write that another queue would see.

use super::{
    enhanced::{self, EnhancedSender},
    routes::{Oversize, Route, Routes, Verdict, View},
    segment::{Packet, WIRE_START},
    tally::Tallies,
    ud::UdSender,
    DataPath,
};
use crate::counters::Counter;
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;
use net::{
    enhanced::Running,
    skb::{List, Skb},
    tx::Queue,
};
use proto::{
    address::{Destination, PKey},
    frame::{EtherType, LinkHeader, LINK_HEADER_LEN},
    table::LastBucket,
};
use rdma::{ah::Ah, send::Recipient};

/// What the broadcast group says of all datagrams.
#[derive(Clone, Copy)]
pub(crate) struct BroadcastParams {
    pub(crate) pkey: PKey,
    pub(crate) qkey: u32,
    pub(crate) mtu: u32,
    /// Each port has `2^lmc` LIDs.
    pub(crate) lmc: u8,
}

/// What has become of a packet that was not dropped.
pub(super) enum Outcome {
    /// It is on its way, or waits at its route or in a connection's backlog.
    Taken,
    /// There is no room for another datagram yet.
    NoRoom(Skb),
    /// Its route does not say how it goes, or has just changed.
    Unclear(Skb),
    /// It is at the front of the ready list, behind any older packets for its destination.
    Requeued,
}

/// Who sends a queue's datagrams.
pub(super) enum Datagrams {
    /// We do, on the channel's queue pair.
    Verbs(KBox<UdSender>),
    /// The HCA's driver does.
    Enhanced(EnhancedSender),
}

/// Where a packet goes, and whether a connection may carry it.
#[inline(always)]
fn classify(
    path: &DataPath,
    header: &LinkHeader,
    packet: &Packet,
    broadcast: &BroadcastParams,
) -> (Destination, bool) {
    let to = header.to.destination;
    if to.gid.is_multicast() {
        let group = to.gid.in_partition(broadcast.pkey);
        return (Destination::group(group), false);
    }
    let connectable = path.is_connected_mode()
        && header.suits_connection()
        && !packet.avoids_connections(broadcast.mtu);
    (to, connectable)
}

/// The channel on whose connection this queue has left requests that are not posted yet.
#[derive(Default)]
struct Unposted(Option<u8>);

impl Unposted {
    #[inline(always)]
    fn post(&mut self, path: &DataPath) {
        if let Some(channel) = self.0.take() {
            path.channel(channel.into()).connections.lock().flush(path);
        }
    }

    /// Sends a packet on the connection that `view` names, unless that has just closed.
    #[inline(always)]
    fn send(
        &mut self,
        (path, queue): (&DataPath, &Queue),
        routes: &Routes,
        (route, view): (&Route, View),
        packet: Packet,
        more: bool,
    ) -> Result<Outcome, Counter> {
        let id = view.connection().ok_or(Counter::TxUnresolved)?;
        if self.0.is_some_and(|other| other != id.channel) {
            self.post(path);
        }
        let connections = &path.channel(id.channel.into()).connections;
        let mut connections = queue.reading().lock(connections);
        // A route changes before its connection goes, so this shows that the tag is still its own.
        if route.view() != view {
            return Ok(Outcome::Unclear(packet.skb));
        }
        let mtu = connections.get(id.tag).ok_or(Counter::TxUnresolved)?.mtu;
        if packet.needs() > mtu {
            drop(connections);
            return Err(routes.refuse(path, packet, Oversize::Always(mtu)));
        }
        let traffic = &path.counters.channel(id.channel.into()).on_connections;
        let result = connections.send(id.tag, packet, queue, traffic);
        self.0 = more.then_some(id.channel);
        if !more {
            connections.flush(path);
        }
        result.map(|()| Outcome::Taken)
    }
}

#[repr(align(64))]
pub(crate) struct Tx {
    /// `None` while there is no broadcast group.
    pub(super) broadcast: Option<BroadcastParams>,
    pub(super) datagrams: Datagrams,
    unposted: Unposted,
    last_bucket: LastBucket,
    /// Packets that go before any new one, as soon as there is room.
    ready: List,
    routes: Arc<Routes>,
    pub(super) tallies: Tallies,
}

impl Tx {
    pub(super) fn new(routes: &Arc<Routes>, datagrams: Datagrams) -> Result<KBox<Self>> {
        let this = Self {
            broadcast: None,
            datagrams,
            unposted: Unposted::default(),
            last_bucket: LastBucket::default(),
            ready: List::default(),
            routes: routes.clone(),
            tallies: Tallies::default(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Its own ring, unless the HCA's driver sends for it.
    #[inline]
    pub(super) fn ud(&mut self) -> Option<&mut UdSender> {
        match &mut self.datagrams {
            Datagrams::Verbs(sender) => Some(sender),
            Datagrams::Enhanced(_) => None,
        }
    }

    /// Returns the packet if the stack must offer it again.
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        mut skb: Skb,
        more: bool,
    ) -> Option<Skb> {
        if let Some((running, ah, qpn)) = self.shortcut(path, queue, &skb, more) {
            enhanced::timestamp(path, queue, &mut skb);
            if !running.send(skb, (ah.lend(), qpn), false) {
                path.counters.bump(Counter::TxFailed);
            }
            return None;
        }
        self.transmit_any(path, queue, skb, more)
    }

    /// The way of the most common packet of enhanced mode: one IPv4 datagram for a known peer, with
    /// nothing before or after it. The HCA's driver does so much of the work there that all of
    /// [`Self::route`] would make us slower than `ib_ipoib`.
    #[inline(always)]
    fn shortcut<'a>(
        &'a mut self,
        path: &DataPath,
        queue: &'a Queue,
        skb: &Skb,
        more: bool,
    ) -> Option<(Running<'a>, &'a Ah, u32)> {
        let Datagrams::Enhanced(sender) = &self.datagrams else {
            return None;
        };
        let header = LinkHeader::parse(skb.head().first_chunk()?);
        let alone = !more && self.ready.is_empty() && sender.is_idle() && !path.is_connected_mode();
        let fits = skb.len() - LINK_HEADER_LEN as u32 <= self.broadcast.as_ref()?.mtu;
        if !alone || !fits || header.protocol != EtherType::IPV4 || skb.segmentation().is_some() {
            return None;
        }
        // A group's address is found here only if it is already in the form that `classify` gives.
        let key = header.to.destination;
        let route = self
            .routes
            .find(queue.reading(), &mut self.last_bucket, &key)?;
        let (ah, _) = route
            .next_hop
            .as_ref()
            .filter(|_| route.view().is_clear(false))?;
        route.touch();
        let running = queue.netdev().provider()?.running(queue).ok()?;
        self.tallies
            .add(path, &route.account, 1, skb.len() - WIRE_START);
        Some((running, ah, key.qpn.get()))
    }

    #[inline(never)]
    fn transmit_any(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        skb: Skb,
        more: bool,
    ) -> Option<Skb> {
        if !self.ready.is_empty() && !self.drain(path, queue) {
            return self.finish_transmit(path, queue, Ok(Outcome::NoRoom(skb)), more);
        }
        match self.route_inline(path, queue, skb, more, View::NONE) {
            Ok(Outcome::Taken) => {}
            other => return self.finish_transmit(path, queue, other, more),
        }
        if !more || self.ud().is_some_and(|sender| sender.ring.room() == 0) {
            self.flush(path, queue);
        }
        None
    }

    /// The end of a transmit whose packet could not simply go.
    #[cold]
    fn finish_transmit(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        result: Result<Outcome, Counter>,
        more: bool,
    ) -> Option<Skb> {
        let mut refused = None;
        match self.resolve(path, queue, result, more) {
            Outcome::Taken | Outcome::Unclear(_) => {}
            Outcome::Requeued => drop(self.drain(path, queue)),
            // A completion will send it on. Nothing tells us when the HCA's driver has room again.
            Outcome::NoRoom(skb) if !path.enhanced => self.ready.push(skb),
            Outcome::NoRoom(skb) => refused = Some(skb),
        }
        self.flush(path, queue);
        refused
    }

    /// Sends the ready packets for which there is room, and returns whether that was all.
    #[cold]
    fn drain(&mut self, path: &DataPath, queue: &Queue) -> bool {
        while let Some(skb) = self.ready.pop() {
            let result = self.route(path, queue, skb, true, View::NONE);
            if let Outcome::NoRoom(skb) = self.resolve(path, queue, result, true) {
                self.ready.push_front(skb);
                return false;
            }
        }
        true
    }

    /// Takes a packet whose way was unclear to the table's lock, and counts one that is dropped. A
    /// further round is needed only if the control plane has changed the route meanwhile. The result
    /// is never [`Outcome::Unclear`].
    #[cold]
    fn resolve(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        mut result: Result<Outcome, Counter>,
        more: bool,
    ) -> Outcome {
        while let Ok(Outcome::Unclear(skb)) = result {
            result = self.consult(path, queue, skb, more);
        }
        result.unwrap_or_else(|cause| {
            self.count_drop(path, queue, cause);
            Outcome::Taken
        })
    }

    /// Counts the packet that was routed last. The causes that peers count all arise after the
    /// look-up of its route, so the last key is its own.
    fn count_drop(&mut self, path: &DataPath, queue: &Queue, cause: Counter) {
        let key = self.last_bucket.key();
        let route = key.and_then(|key| {
            self.routes
                .find(queue.reading(), &mut self.last_bucket, &key)
        });
        let peer = route.and_then(Route::counters).map(|peer| &**peer);
        path.counters.add_drops(peer, cause, 1);
    }

    fn consult(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        skb: Skb,
        more: bool,
    ) -> Result<Outcome, Counter> {
        let broadcast = self.broadcast.ok_or(Counter::TxLinkDown)?;
        let header = LinkHeader::parse(skb.head().first_chunk().ok_or(Counter::TxMalformed)?);
        let packet = Packet::new(skb)?;
        let to = classify(path, &header, &packet, &broadcast);
        match self.routes.consult(path, to, packet, broadcast.mtu)? {
            Verdict::Pass(packet, view) => self.route(path, queue, packet.skb, more, view),
            Verdict::Parked => Ok(Outcome::Taken),
            Verdict::Behind(mut older, packet) => {
                older.push(packet.skb);
                self.put_first(older);
                Ok(Outcome::Requeued)
            }
        }
    }

    fn put_first(&mut self, mut older: List) {
        older.append(core::mem::take(&mut self.ready));
        self.ready = older;
    }

    #[inline(never)]
    fn route(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        skb: Skb,
        more: bool,
        passed: View,
    ) -> Result<Outcome, Counter> {
        self.route_inline(path, queue, skb, more, passed)
    }

    /// Checks a packet, and sends it if its route is clear or has the view that was `passed`. An
    /// error is the cause for which it was dropped. A packet socket can send anything.
    #[inline(always)]
    fn route_inline(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        mut skb: Skb,
        more: bool,
        passed: View,
    ) -> Result<Outcome, Counter> {
        let broadcast = self.broadcast.as_ref().ok_or(Counter::TxLinkDown)?;
        skb.gather(LINK_HEADER_LEN as u32);
        let header = LinkHeader::parse(skb.head().first_chunk().ok_or(Counter::TxMalformed)?);
        header.protocol.carriage().ok_or(Counter::TxUnknownType)?;
        let packet = Packet::new(skb)?;
        let (key, connectable) = classify(path, &header, &packet, broadcast);
        let routes = &*self.routes;
        let found = routes.find(queue.reading(), &mut self.last_bucket, &key);

        let fits = packet.needs() <= broadcast.mtu;
        if !connectable && !fits {
            return Err(routes.refuse(path, packet, Oversize::Always(broadcast.mtu)));
        }
        let Some(route) = found else {
            return Ok(Outcome::Unclear(packet.skb));
        };
        let view = route.view();
        if !view.is_clear(connectable) && view != passed {
            return Ok(Outcome::Unclear(packet.skb));
        }
        route.touch();
        let (packets, bytes) = (packet.segments(), packet.skb.len() - WIRE_START);
        if connectable && view.connection().is_some() {
            let outcome = self
                .unposted
                .send((path, queue), routes, (route, view), packet, more)?;
            if let Outcome::Taken = outcome {
                self.tallies.add(path, &route.account, packets, bytes);
            }
            return Ok(outcome);
        }
        let (Some((ah, _)), true) = (&route.next_hop, fits) else {
            return Ok(Outcome::Unclear(packet.skb));
        };

        let (qpn, qkey) = (route.key.qpn.get(), broadcast.qkey);
        let to = Recipient { ah, qpn, qkey };
        let outcome = match &mut self.datagrams {
            Datagrams::Verbs(sender) => sender.send(path, queue, packet, to)?,
            Datagrams::Enhanced(sender) => {
                if header.protocol.can_announce() {
                    routes.report_probe(path, route, &packet);
                }
                sender.send(path, queue, packet.skb, to, more)?
            }
        };
        if let Outcome::Taken = outcome {
            self.tallies.add(path, &route.account, packets, bytes);
            if connectable {
                path.counters.add(Counter::TxFallback, packets);
            }
        }
        Ok(outcome)
    }

    /// Posts all that has been held back for the sake of a batch.
    #[inline(always)]
    fn flush(&mut self, path: &DataPath, queue: &Queue) {
        self.unposted.post(path);
        let waiting = !self.ready.is_empty();
        match &mut self.datagrams {
            Datagrams::Verbs(sender) => sender.flush(path, queue, waiting),
            Datagrams::Enhanced(sender) => sender.flush(path, queue, waiting),
        }
    }

    /// Accounts for completions, and sends what was waiting for them or for the control plane.
    #[inline]
    pub(super) fn settle(&mut self, path: &DataPath, queue: &Queue) {
        if let Some(sender) = self.ud() {
            sender.account(path, queue);
        }
        if !self.ready.is_empty() {
            self.drain(path, queue);
        }
        self.flush(path, queue);
    }

    /// Has this queue's released packets at `key` go their way, at the next [`Self::settle`].
    pub(super) fn take_released(&mut self, key: &Destination, queue: usize) {
        // Any that are ready for the same destination came later, or they would have taken these.
        self.put_first(self.routes.take_released(key, queue));
    }
}
