// SPDX-License-Identifier: GPL-2.0

//! What the control plane can ask of the data path. With those in `qps.rs`, it gets no other way in.
//!
//! The caller holds the control plane's mutex and may sleep. While the queues are stopped, an
//! operation on them does nothing.

use super::{
    enhanced::EnhancedSender,
    rc::TxConnections,
    routes::Routes,
    rx::{self, DatagramReceiver, Rx, RxConnection},
    tag,
    tx::Datagrams,
    ud::UdSender,
    BroadcastParams, ConnectionId, ConnectionRoute, DataPath, Fault, Handle, LidSet, LocalAddress,
    MissPolicy, NextHop, Report, Tx, TxConnection, UnknownSender,
};
use crate::counters::{Counter, PeerCounters};
use core::mem::{replace, swap, take};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};
use net::{ethtool::Rings, napi::Napi, pool::Pool, skb::List};
use proto::{
    address::{Destination, Gid, Lid},
    text::Mode,
};
use rdma::{
    ah::{Ah, Handles},
    cq::{Cq, Poller},
    qp::{self, Qp, Srq},
    recv::{Counts, Queue, RecvRing},
    Pd,
};

/// What an incoming connection has seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct RxConnectionEvents {
    /// A message has come since the last look.
    pub(crate) active: bool,
    /// The packets that have gone to the stack since then, and their bytes.
    pub(crate) packets: u64,
    pub(crate) bytes: u64,
    pub(crate) failed: bool,
    /// Its [`super::DRAIN_MARKER`] has completed.
    pub(crate) drained: bool,
}

/// Has an interface receive a group's packets, until it is dropped.
#[expect(dead_code, reason = "only dropping them has an effect")]
pub(crate) enum Attachment {
    Verbs(qp::Attachment),
    Enhanced(net::enhanced::Attachment),
}

impl DataPath {
    /// The protection domain for the queue pairs of connections.
    pub(crate) fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    /// Sets the mode, and whether to sample the traffic for adaptive moderation.
    pub(crate) fn configure(&self, mode: Mode, adaptive: bool) {
        // Every queue reads these, so they are written only when they change.
        for (word, on) in [
            (&self.connected_mode, mode == Mode::Connected),
            (&self.adaptive, adaptive),
        ] {
            if word.get() != on.into() {
                word.set(on.into());
            }
        }
    }

    fn routes<R>(&self, work: impl FnOnce(&Routes) -> R) -> Option<R> {
        let routes = self.routes.lock().clone()?;
        Some(work(&routes))
    }

    /// The counters of a peer that has a route. This needs no lock of the control plane.
    pub(crate) fn peer_counters(&self, key: Destination) -> Option<Arc<PeerCounters>> {
        self.routes.lock().as_ref()?.counters(&key)
    }

    /// Works on the receive side of a channel under its lock.
    fn rx<R>(&self, channel: usize, work: impl FnOnce(&mut Rx) -> R) -> Option<R> {
        self.channel(channel).rx.lock().as_deref_mut().map(work)
    }

    /// Works on what receives datagrams, unless the HCA's driver receives them all.
    fn receiver<R>(&self, work: impl FnOnce(&mut DatagramReceiver) -> R) -> Option<R> {
        self.rx(0, |rx| rx.datagrams.as_mut().map(work))?
    }
}

/// The queues as a whole.
impl Handle<'_> {
    /// Works on a transmit queue under its lock, then lets it send what it now can.
    fn tx<R>(self, queue: usize, work: impl FnOnce(&mut Tx) -> R) -> Option<R> {
        let mut guard = self.tx.lock(queue)?;
        let (tx, queue) = guard.get()?;
        let result = work(tx);
        tx.settle(self.path, queue);
        Some(result)
    }

    /// How many transmit queues can be given packets. A provider may come to use all that it has.
    pub(super) fn queue_count(self) -> usize {
        match self.enhanced {
            true => self.tx.netdev().max_queues().0,
            false => self.channel_count(),
        }
    }

    pub(super) fn each_tx(self, mut work: impl FnMut(&mut Tx)) {
        for queue in 0..self.queue_count() {
            self.tx(queue, &mut work);
        }
    }

    /// Starts them in a partition, and returns where their address handles come from. `napi` gives
    /// each channel's instance, which the caller must then schedule to ask for the first event.
    pub(crate) fn start<'n>(
        self,
        pkey_index: u16,
        rings: Rings,
        napi: impl Iterator<Item = &'n Napi>,
    ) -> Result<Arc<Handles>> {
        let result = self.try_start(pkey_index, rings, napi);
        if result.is_err() {
            self.stop();
        }
        result
    }

    fn try_start<'n>(
        self,
        pkey_index: u16,
        rings: Rings,
        napi: impl Iterator<Item = &'n Napi>,
    ) -> Result<Arc<Handles>> {
        let (qps, routes, queues) = (self.qps.lock(), Routes::new()?, self.queue_count());
        let handles = match self.enhanced {
            true => Handles::new(&self.pd, 0, queues)?,
            false => Handles::new(&self.pd, queues, 0)?,
        };
        for one in qps.iter() {
            one.qp.start_datagrams(&self.port.verbs, pkey_index)?;
        }
        for queue in 0..queues {
            let datagrams = match qps.get(queue).filter(|_| !self.enhanced) {
                Some(one) => Datagrams::Verbs(UdSender::new(&one.qp, rings.tx, &handles)?),
                None => Datagrams::Enhanced(EnhancedSender::new(handles.hold()?)),
            };
            let tx = Tx::new(&routes, datagrams)?;
            self.tx.lock(queue).ok_or(EINVAL)?.replace(Some(tx));
        }
        for (channel, (one, napi)) in qps.iter().zip(napi).enumerate() {
            let mut rx = Rx::new(self.path)?;
            rx.datagram_poller = Some(Poller::new(&one.cq, napi.waker())?);
            if channel == 0 {
                rx.datagrams = Some(DatagramReceiver::new(&qps, &routes)?);
            }
            *self.channel(channel).rx.lock() = Some(rx);
        }
        *self.routes.lock() = Some(routes);
        Ok(handles)
    }

    /// Stops them, frees all that they hold, and forgets their faults.
    pub(crate) fn stop(self) {
        // Each part is taken out first, and then dropped outside its lock.
        for queue in 0..self.queue_count() {
            let tx = self.tx.lock(queue).map(|mut guard| guard.replace(None));
            drop(tx);
        }
        for channel in (0..self.channel_count()).map(|index| self.channel(index)) {
            let connections = take(&mut *channel.connections.lock());
            let rx = channel.rx.lock().take();
            drop((connections, rx));
        }
        let routes = self.routes.lock().take();
        drop(routes);
        self.take_faults();
    }

    /// Makes a channel's next poll look at its completion queues even if no event came. Returns
    /// whether it has any.
    pub(crate) fn distrust_events(self, channel: usize) -> bool {
        self.rx(channel, Rx::distrust).is_some()
    }

    /// For a watchdog: how many of a channel's datagrams should be done in time, and how many are.
    pub(crate) fn datagram_progress(self, channel: usize) -> Option<(u64, u64)> {
        self.tx(channel, |tx| Some(tx.ud()?.ring.inspect()))?
    }

    /// Receives a group's packets. With the broadcast group comes the Q_Key of all datagrams.
    pub(crate) fn attach_group(self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result<Attachment> {
        qkey.map_or(Ok(()), |qkey| self.set_qkey(qkey))?;
        if let Some(provider) = self.tx.netdev().provider() {
            return provider
                .attach(gid.to_bytes(), lid, qkey)
                .map(Attachment::Enhanced);
        }
        let qps = self.qps.lock();
        qp::Attachment::new(&qps.first().ok_or(ENODEV)?.qp, gid.to_bytes(), lid)
            .map(Attachment::Verbs)
    }

    /// Posts `depth` buffers for datagrams of `mtu` bytes, unless it has been done since the start.
    /// Buffers cannot be taken back from a running queue pair, so ones that are too small are a fault.
    pub(crate) fn fill_datagram_queue(self, mtu: u32, depth: u32) -> Result {
        let Some(qp) = self.qps.lock().first().map(|one| one.qp.clone()) else {
            return Ok(());
        };
        let fault = match self.receiver(|it| it.ring.as_ref().map(RecvRing::room)) {
            Some(None) if self.add_datagram_ring(qp, mtu, depth).is_err() => Fault::NoBuffers,
            Some(Some(room)) if room <= mtu as usize => Fault::SmallBuffers,
            _ => return Ok(()),
        };
        self.post(fault);
        Err(ENOBUFS)
    }

    fn add_datagram_ring(self, qp: Arc<Qp>, mtu: u32, depth: u32) -> Result {
        let counts = Counts {
            least: rx::FEWEST_DATAGRAMS,
            first: depth.try_into()?,
            most: depth.try_into()?,
        };
        let layout = self.port.datagram_layout(mtu);
        let ring = rx::ring(
            self.path,
            Queue::PerQp(qp),
            layout,
            counts,
            tag::DATAGRAM_RECEIVE,
        )?;
        // Datagrams may be arriving already, so the poll must know of the ring before it is posted.
        let mut ring = Some(ring);
        let post = |receiver: &mut DatagramReceiver| {
            swap(&mut receiver.ring, &mut ring);
            receiver.ring.as_mut().map(RecvRing::refill)
        };
        self.receiver(post).flatten().unwrap_or(Ok(()))
    }

    /// Posts a ring for connections, before any can send to it.
    fn connected_ring(self, queue: Queue, first: u32, most: u32) -> Result<RecvRing<Pool>> {
        let counts = Counts {
            least: first.try_into()?,
            first: first.try_into()?,
            most: most.try_into()?,
        };
        let layout = self.port.connected_layout();
        let mut ring = rx::ring(self.path, queue, layout, counts, tag::CONNECTED_RECEIVE)?;
        ring.refill()?;
        Ok(ring)
    }

    /// Lets packets pass, now that the broadcast group has been joined.
    pub(crate) fn set_broadcast(self, params: BroadcastParams, local: LocalAddress) {
        if let Some(provider) = self.tx.netdev().provider() {
            provider.set_send_mtu(params.mtu as u16);
        }
        self.routes(|routes| routes.set_lmc(params.lmc));
        self.receiver(|receiver| receiver.local = Some(local));
        self.each_tx(|tx| tx.broadcast = Some(params));
    }

    /// Gives the datagram rings the address handle and the Q_Key of their markers.
    pub(crate) fn set_loopback(self, loopback: Option<(Arc<Ah>, u32)>) {
        self.each_tx(|tx| {
            if let Some(sender) = tx.ud() {
                sender.ring.set_loopback(loopback.clone());
            }
        });
    }

    /// Forgets the broadcast group and every route, and drops the packets that wait for them.
    pub(crate) fn clear_broadcast(self) {
        self.each_tx(|tx| tx.broadcast = None);
        self.set_loopback(None);
        self.routes(|routes| routes.clear(self.path));
        self.receiver(|receiver| {
            receiver.local = None;
            receiver.lids.unknown.clear();
        });
    }

    /// Moves the oldest reports to `out`, and returns how many.
    pub(crate) fn take_reports(self, out: &mut [Option<(Destination, Report)>]) -> usize {
        self.routes(|routes| routes.take_reports(out)).unwrap_or(0)
    }

    /// Takes the packets that are too large for their only transport. Each one's note is its MTU.
    pub(crate) fn take_oversize(self) -> List {
        self.routes(Routes::take_oversize).unwrap_or_default()
    }

    /// The same for those that would fit their connection, if it were open.
    pub(crate) fn take_unconnected(self) -> List {
        self.routes(Routes::take_unconnected).unwrap_or_default()
    }
}

/// Routes. A packet for a new destination makes one, and only the control plane fills or removes it.
impl Handle<'_> {
    /// Has each queue send on its released packets at a route.
    fn send_released(self, routes: &Routes, key: &Destination) {
        while let Some(queue) = routes.next_released_queue(key) {
            if self.tx(queue, |tx| tx.take_released(key, queue)).is_none() {
                let lost = routes.take_released(key, queue);
                self.counters.add(Counter::TxLinkDown, lost.len());
            }
        }
    }

    /// Updates a route, if it exists, and sends on the packets that are parked there. Without
    /// `next_hop` it keeps its own. `connection` is for a peer.
    pub(crate) fn set_route(
        self,
        key: Destination,
        next_hop: Option<NextHop>,
        miss: MissPolicy,
        connection: Option<ConnectionRoute>,
    ) {
        self.routes(|routes| {
            routes.update(&key, next_hop, miss, connection);
            self.send_released(routes, &key);
        });
    }

    /// Drops a route and its packets.
    pub(crate) fn remove_route(self, key: Destination) {
        self.routes(|routes| routes.remove(self.path, &key));
    }

    /// Returns whether a route has had a packet since the last call. If not, `remove` removes it.
    pub(crate) fn age_route(self, key: Destination, remove: bool) -> bool {
        self.routes(|routes| routes.age(self.path, &key, remove))
            .unwrap_or(false)
    }

    /// Frees the removed routes that no transmit can still see, and returns whether others are left.
    pub(crate) fn reclaim_routes(self) -> bool {
        self.routes(Routes::reclaim).unwrap_or(false)
    }

    /// How many packets are parked at a route.
    pub(crate) fn parked(self, key: Destination) -> u32 {
        self.routes(|routes| routes.parked(&key)).unwrap_or(0)
    }

    /// Makes a [`Report::Moved`] if the route to `key` leads to another port than `lid`.
    pub(crate) fn check_route(self, key: Destination, lid: Lid) {
        self.routes(|routes| routes.heard(self.path, key, lid));
    }
}

/// The LIDs that datagrams come from.
impl DataPath {
    /// Replaces the set of those that need no report.
    pub(crate) fn set_known_lids(&self, mut known: LidSet) {
        self.receiver(|receiver| swap(&mut receiver.lids.known, &mut known));
    }

    /// Has the next datagram from `lid` reported.
    pub(crate) fn forget_lid(&self, lid: Lid) {
        self.receiver(|receiver| receiver.lids.known.remove(lid));
    }

    /// Has no datagram from `lid` reported.
    pub(crate) fn learn_lid(&self, lid: Lid) {
        self.receiver(|receiver| receiver.lids.known.insert(lid));
    }

    /// Takes the oldest report of a sender whose LID was not known.
    pub(crate) fn take_unknown_sender(&self) -> Option<UnknownSender> {
        self.receiver(|receiver| receiver.lids.unknown.remove(0).ok())?
    }
}

/// Connections.
impl Handle<'_> {
    /// Has a channel poll the completion queue of its connections, which has room for `sends` among
    /// them. The caller must then schedule a poll.
    pub(crate) fn enable_connections(
        self,
        channel: usize,
        cq: &Arc<Cq>,
        sends: u32,
        napi: &Napi,
    ) -> Result {
        let poller = Poller::new(cq, napi.waker())?;
        let connections = TxConnections::new(sends, self.lag_timer.clone())?;
        if self.rx(channel, |_| ()).is_none() {
            let rx = Rx::new(self.path)?;
            *self.channel(channel).rx.lock() = Some(rx);
        }
        let none = replace(&mut *self.channel(channel).connections.lock(), connections);
        drop(none);
        self.rx(channel, |rx| rx.connected_poller = Some(poller));
        Ok(())
    }

    /// A place on a channel for the next [`TxConnection`].
    pub(crate) fn free_connection_id(self, channel: usize) -> Option<ConnectionId> {
        Some(ConnectionId {
            channel: channel.try_into().ok()?,
            tag: self.channel(channel).connections.lock().free_tag()?,
        })
    }

    /// Adds an outgoing connection. Packets take it once a route names it.
    pub(crate) fn add_tx_connection(
        self,
        key: Destination,
        id: ConnectionId,
        mut connection: KBox<TxConnection>,
    ) {
        connection.peer = self.peer_counters(key);
        let connections = &self.channel(id.channel.into()).connections;
        // If the queues are stopped, this is dropped outside the lock.
        let refused = connections.lock().replace(id.tag, Some(connection));
        drop(refused);
    }

    /// Gives the route to `key` what it has instead, takes the connection out, and routes its
    /// backlog again. Dropping the result resets the queue pair.
    pub(crate) fn remove_tx_connection(
        self,
        key: Destination,
        id: Option<ConnectionId>,
        instead: ConnectionRoute,
    ) -> Option<KBox<TxConnection>> {
        let mut removed = None;
        let close = || {
            let remove = |id: ConnectionId| {
                let mut connections = self.channel(id.channel.into()).connections.lock();
                connections.replace(id.tag, None)
            };
            removed = id.and_then(remove);
            removed
                .as_mut()
                .map(|it| take(&mut it.backlog))
                .unwrap_or_default()
        };
        self.routes(|routes| {
            let lost = routes.disconnect(&key, instead, close);
            self.counters.add(Counter::TxLinkDown, lost.len());
            self.send_released(routes, &key);
        });
        if let Some(removed) = &removed {
            let (peer, unsent) = (removed.peer.as_deref(), removed.ring.awaited());
            self.counters.add_drops(peer, Counter::TxFailed, unsent);
        }
        removed
    }

    /// As [`Self::datagram_progress`], or nothing if the connection has failed.
    pub(crate) fn tx_connection_progress(self, id: ConnectionId) -> Option<(u64, u64)> {
        let mut connections = self.channel(id.channel.into()).connections.lock();
        let connection = connections.get(id.tag)?;
        (!connection.is_dead()).then(|| connection.ring.inspect())
    }

    /// Gives buffers to the queue that a channel's incoming connections share. Traffic adds more, up
    /// to `depth`.
    pub(crate) fn fill_shared_queue(self, channel: usize, srq: &Arc<Srq>, depth: u32) -> Result {
        let queue = Queue::Shared(srq.clone());
        let mut ring = Some(self.connected_ring(queue, rx::FIRST_SHARED.into(), depth)?);
        self.rx(channel, |rx| rx.connected.shared = ring.take());
        Ok(())
    }

    /// Receives from `qp`, with `own_depth` buffers of its own unless it is on the shared queue.
    pub(crate) fn add_rx_connection(
        self,
        channel: usize,
        qp: &Arc<Qp>,
        own_depth: Option<u32>,
    ) -> Result {
        let own = |depth| self.connected_ring(Queue::PerQp(qp.clone()), depth, depth);
        let connection = RxConnection {
            ring: own_depth.map(own).transpose()?,
            events: RxConnectionEvents::default(),
        };
        let mut node = Some(RBTreeNode::new(qp.id(), connection, GFP_KERNEL)?);
        drop(self.rx(channel, |rx| rx.connected.connections.insert(node.take()?)));
        self.rx(channel, |rx| rx.connected.fit_shared_queue());
        Ok(())
    }

    pub(crate) fn remove_rx_connection(self, channel: usize, qp: &Qp) {
        drop(self.rx(channel, |rx| rx.connected.connections.remove_node(&qp.id())));
    }

    pub(crate) fn rx_connection_events(self, channel: usize, qp: &Qp) -> RxConnectionEvents {
        let events = self.rx(channel, |rx| {
            let events = &mut rx.connected.connections.get_mut(&qp.id())?.events;
            Some(RxConnectionEvents {
                active: take(&mut events.active),
                packets: take(&mut events.packets),
                bytes: take(&mut events.bytes),
                ..*events
            })
        });
        events.flatten().unwrap_or_default()
    }
}
