// SPDX-License-Identifier: GPL-2.0

//! The transmit path: checking a packet, and choosing its way.
//!
//! Each queue has a [`Tx`] under its own lock, which the stack holds anyway. A datagram to a known
//! peer costs no other lock, no allocation, and no write that another queue would see.

use super::{
    enhanced::EnhancedSender,
    rc::ConnectionId,
    routes::{Oversize, Report, Route, Routes, Verdict, View},
    segment::Packet,
    ud::UdSender,
    DataPath,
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
    frame::{LinkHeader, LINK_HEADER_LEN},
    table::LastBucket,
};
use rdma::send::Recipient;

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

/// Checks a packet, and returns its destination and whether a connection may carry it. A packet
/// socket can send anything.
#[inline(always)]
fn classify(path: &DataPath, skb: &mut Skb, pkey: PKey) -> Result<(Destination, bool), Counter> {
    skb.gather(LINK_HEADER_LEN as u32);
    let header = LinkHeader::parse(skb.head().first_chunk().ok_or(Counter::TxMalformed)?);
    header.protocol.carriage().ok_or(Counter::TxUnknownType)?;
    let to = header.to.destination;
    if to.gid.is_multicast() {
        return Ok((Destination::group(to.gid.in_partition(pkey)), false));
    }
    Ok((to, path.is_connected_mode() && header.suits_connection()))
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

    /// Sends a packet on the connection that `view` names, or returns it if that has just closed.
    #[inline(always)]
    fn send(
        &mut self,
        (path, queue): (&DataPath, &Queue),
        routes: &Routes,
        (route, view, id): (&Route, View, ConnectionId),
        packet: Packet,
        more: bool,
    ) -> Result<Option<Packet>, Counter> {
        if self.0 != Some(id.channel) {
            self.post(path);
        }
        let mut connections = path.channel(id.channel.into()).connections.lock();
        // A route changes before its connection goes, so this shows that the tag is still its own.
        if route.view() != view {
            return Ok(Some(packet));
        }
        let mtu = connections.get(id.tag).ok_or(Counter::TxUnresolved)?.mtu;
        if packet.needs() > mtu {
            drop(connections);
            return Err(routes.refuse(path, packet, Oversize::Always(mtu)));
        }
        let traffic = &path.counters.channel(id.channel.into()).on_connections;
        let result = connections.send(id.tag, packet, queue.netdev(), traffic);
        self.0 = more.then_some(id.channel);
        if !more {
            connections.flush(path);
        }
        result.map(|()| None)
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
    #[inline]
    pub(super) fn transmit(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        skb: Skb,
        more: bool,
    ) -> Option<Skb> {
        let outcome = match self.ready.is_empty() || self.drain(path, queue) {
            true => self.dispatch(path, queue, skb, more),
            false => Outcome::NoRoom(skb),
        };
        let mut refused = None;
        match outcome {
            Outcome::Taken => {}
            Outcome::Requeued => drop(self.drain(path, queue)),
            // A completion will send it on. Nothing tells us when the HCA's driver has room again.
            Outcome::NoRoom(skb) if !path.enhanced => self.ready.push(skb),
            Outcome::NoRoom(skb) => refused = Some(skb),
        }
        let is_full = self.ud().is_some_and(|sender| sender.ring.room() == 0);
        if !more || is_full || refused.is_some() || !self.ready.is_empty() {
            self.flush(path, queue);
        }
        refused
    }

    /// Sends the ready packets for which there is room, and returns whether that was all.
    #[cold]
    fn drain(&mut self, path: &DataPath, queue: &Queue) -> bool {
        while let Some(skb) = self.ready.pop() {
            if let Outcome::NoRoom(skb) = self.dispatch(path, queue, skb, true) {
                self.ready.push_front(skb);
                return false;
            }
        }
        true
    }

    #[inline]
    fn dispatch(&mut self, path: &DataPath, queue: &Queue, skb: Skb, more: bool) -> Outcome {
        self.route(path, queue, skb, more).unwrap_or_else(|cause| {
            path.counters.bump(cause);
            Outcome::Taken
        })
    }

    /// Chooses a packet's way. An error is the cause for which it was dropped.
    fn route(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        mut skb: Skb,
        more: bool,
    ) -> Result<Outcome, Counter> {
        let broadcast = self.broadcast.ok_or(Counter::TxLinkDown)?;
        let (key, connectable) = classify(path, &mut skb, broadcast.pkey)?;
        let (routes, mut packet) = (&*self.routes, Packet::new(skb)?);
        let fits = packet.needs() <= broadcast.mtu;
        if !connectable && !fits {
            return Err(routes.refuse(path, packet, Oversize::Always(broadcast.mtu)));
        }

        // A further round is needed only if the control plane has changed the route meanwhile.
        let mut passed = None;
        let ah = loop {
            let route = routes.find(queue.reading(), &mut self.last_bucket, &key);
            let route = route.map(|route| (route, route.view()));
            let may_go =
                |&(_, view): &(_, View)| view.is_clear(connectable) || passed == Some(view);
            if let Some((route, view)) = route.filter(may_go) {
                route.touch();
                match (view.connection().filter(|_| connectable), &route.next_hop) {
                    (Some(id), _) => {
                        let way = (route, view, id);
                        match self
                            .unposted
                            .send((path, queue), routes, way, packet, more)?
                        {
                            Some(returned) => packet = returned,
                            None => return Ok(Outcome::Taken),
                        }
                    }
                    (None, Some((ah, _))) if fits => break ah,
                    (None, _) => {}
                }
            }
            match routes.consult(path, (key, connectable), packet, broadcast.mtu)? {
                Verdict::Pass(returned, view) => (packet, passed) = (returned, Some(view)),
                Verdict::Parked => return Ok(Outcome::Taken),
                Verdict::Behind(mut older, packet) => {
                    older.push(packet.skb);
                    older.append(core::mem::take(&mut self.ready));
                    self.ready = older;
                    return Ok(Outcome::Requeued);
                }
            }
        };

        let (qpn, qkey) = (key.qpn.get(), broadcast.qkey);
        let (to, fallbacks) = (
            Recipient { ah, qpn, qkey },
            connectable.then(|| packet.segments()),
        );
        let outcome = match &mut self.datagrams {
            Datagrams::Verbs(sender) => sender.send(path, queue, packet, to)?,
            Datagrams::Enhanced(sender) => {
                if packet.announces_us() && !key.gid.is_multicast() {
                    routes.report(path, key, Report::Probed);
                }
                sender.send(path, queue, packet.skb, to, more)?
            }
        };
        if let (Some(packets), Outcome::Taken) = (fallbacks, &outcome) {
            path.counters.add(Counter::TxFallback, packets);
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
        let mut older = self.routes.take_released(key, queue);
        older.append(core::mem::take(&mut self.ready));
        self.ready = older;
    }
}
