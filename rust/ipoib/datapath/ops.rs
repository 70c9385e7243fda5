// SPDX-License-Identifier: GPL-2.0

//! The control plane's operations on the queues, their routes and their connections.
//!
//! The caller holds the control plane's mutex and may sleep. While the queues are stopped, an
//! operation on them does nothing.

use super::{
    enhanced::EnhancedSender,
    lids::Lids,
    rc::{TxConnection, TxConnections},
    routes::{ConnectionId, ConnectionRoute, Lookup, MissPolicy, NextHop, Routes, Successor},
    rx::{self, DatagramReceiver, LocalAddress, Rx, RxConnection, RxConnectionEvents, Service},
    shared::Fault,
    tag,
    tx::{BroadcastParams, Sender, Tx},
    ud::UdSender,
    DataPath,
};
use crate::counters::{Counter, PeerCounters};
use core::{
    mem::{replace, swap, take},
    ops::Deref,
};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};
use net::{ethtool::Rings, napi::Napi, pool::Pool, tx::Locks};
use proto::{
    address::{Destination, Gid},
    text::Mode,
};
use rdma::{
    ah::Handles,
    cq::{Cq, Poller},
    qp::{self, Qp, Srq},
    recv::{Counts, Queue, RecvRing},
};

/// A [`DataPath`] and its transmit locks, which together are the whole.
#[derive(Clone, Copy)]
pub(crate) struct Handle<'a> {
    pub(crate) path: &'a DataPath,
    pub(crate) tx: Locks<'a, Tx>,
}

impl Deref for Handle<'_> {
    type Target = DataPath;

    fn deref(&self) -> &DataPath {
        self.path
    }
}

/// Has an interface receive a group's packets, until it is dropped.
#[expect(dead_code, reason = "only dropping them has an effect")]
pub(crate) enum Attachment {
    Verbs(qp::Attachment),
    Enhanced(net::enhanced::Attachment),
}

impl DataPath {
    /// Sets the mode, whether to ask for bulk connections, and whether to sample the traffic for
    /// adaptive moderation.
    pub(crate) fn configure(&self, mode: Mode, bulk: bool, adaptive: bool) {
        // Every queue reads these, so they are written only when they change.
        for (word, on) in [
            (&self.connected_mode, mode == Mode::Connected),
            (&self.bulk, bulk),
            (&self.adaptive, adaptive),
        ] {
            if word.get() != on.into() {
                word.set(on.into());
            }
        }
    }

    /// The counters of a peer that has a route. This needs no lock of the control plane.
    pub(crate) fn peer_counters(&self, key: Destination) -> Option<Arc<PeerCounters>> {
        self.routes.lock().as_ref()?.counters(&key)
    }

    /// Works on the receive side of a channel under its lock.
    fn rx<R>(&self, channel: usize, work: impl FnOnce(&mut Rx) -> R) -> Option<R> {
        self.rx_lock(channel).lock().as_deref_mut().map(work)
    }

    /// Works on the LIDs that datagrams come from, unless the HCA's driver receives them all.
    pub(crate) fn lids<R>(&self, work: impl FnOnce(&mut Lids) -> R) -> Option<R> {
        self.receiver(|receiver| work(&mut receiver.lids))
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
        tx.resume(self.path, queue);
        Some(result)
    }

    fn queue_count(self) -> usize {
        self.backend
            .tx_queues(self.channel_count(), self.tx.netdev())
    }

    fn set_broadcast_params(self, params: Option<BroadcastParams>) {
        for queue in 0..self.queue_count() {
            self.tx(queue, |tx| tx.set_broadcast(params));
        }
    }

    /// Sends what waits for the HCA's driver, and returns whether some of it must wait longer.
    pub(crate) fn send_waiting_packets(self) -> bool {
        let waits = |queue| {
            let mut guard = self.tx.lock(queue)?;
            let (tx, queue) = guard.get()?;
            tx.resume(self.path, queue);
            matches!(&tx.sender, Sender::Enhanced(provider) if provider.is_waiting).then_some(())
        };
        (0..self.queue_count()).filter_map(waits).count() > 0
    }

    /// Starts them in a partition, and returns where their address handles come from. `napi` gives
    /// each channel's instance, which the caller must then schedule to ask for the first event. After
    /// a failure the caller must [`Self::stop`] them.
    pub(crate) fn start<'n>(
        self,
        pkey_index: u16,
        rings: Rings,
        napi: impl Iterator<Item = &'n Napi>,
    ) -> Result<Arc<Handles>> {
        let qps = self.qps.all.lock();
        let routes = Routes::new(self.control.clone())?;
        let own_rings = self.backend.rings(self.channel_count());
        let handles = Handles::new(&self.pd, own_rings)?;
        for one in qps.iter() {
            one.qp.start_datagrams(&self.port.verbs, pkey_index)?;
        }
        for queue in 0..self.queue_count() {
            let sender = match qps.get(queue).filter(|_| queue < own_rings) {
                Some(one) => Sender::Verbs(UdSender::new(self.path, &one.qp, rings.tx, &handles)?),
                None => Sender::Enhanced(EnhancedSender::new(Lookup::new(&routes))),
            };
            let tx = Tx::new(&routes, sender)?;
            self.tx.lock(queue).ok_or(EINVAL)?.replace(Some(tx));
        }
        for (channel, (one, napi)) in qps.iter().zip(napi).enumerate() {
            let mut rx = Rx::new(self.path)?;
            rx.datagram_poller = Some(Poller::new(&one.cq, napi.waker())?);
            if channel == 0 {
                rx.datagrams = Some(DatagramReceiver::new(&qps, &routes)?);
            }
            *self.rx_lock(channel).lock() = Some(rx);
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
        for channel in 0..self.channel_count() {
            let connections = take(&mut *self.connections(channel).lock());
            let rx = self.rx_lock(channel).lock().take();
            drop((connections, rx));
        }
        let routes = self.routes.lock().take();
        drop(routes);
        self.qps.take_faults(self.path);
    }

    /// Makes a channel's next poll look at its completion queues even if no event came. Returns
    /// whether it has any.
    pub(crate) fn expect_completions(self, channel: usize) -> bool {
        self.rx(channel, Rx::expect_completions).is_some()
    }

    /// For a watchdog: how many of a channel's datagrams should be done in time, and how many are.
    pub(crate) fn datagram_progress(self, channel: usize) -> Option<(u64, u64)> {
        self.tx(channel, |tx| Some(tx.ud()?.ring.inspect()))?
    }

    /// Receives a group's packets. With the broadcast group comes the Q_Key of all datagrams.
    pub(crate) fn attach_group(self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result<Attachment> {
        qkey.map_or(Ok(()), |qkey| self.qps.set_qkey(qkey))?;
        if let Some(provider) = self.tx.netdev().provider() {
            return Ok(Attachment::Enhanced(provider.attach(
                gid.to_bytes(),
                lid,
                qkey,
            )?));
        }
        let qps = self.qps.all.lock();
        let first = &qps.first().ok_or(ENODEV)?.qp;
        qp::Attachment::new(first, gid.to_bytes(), lid).map(Attachment::Verbs)
    }

    /// Posts `depth` buffers for datagrams of `mtu` bytes, unless it has been done since the start.
    /// Buffers cannot be taken back from a running queue pair, so ones that are too small are a fault.
    pub(crate) fn fill_datagram_queue(self, mtu: u32, depth: u32) -> Result {
        let Some(qp) = self.qps.all.lock().first().map(|one| one.qp.clone()) else {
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
        let queue = Queue::PerQp(qp);
        let ring = rx::ring(self.path, queue, layout, counts, tag::DATAGRAM_RECEIVE)?;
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
        self.routes().inspect(|routes| routes.set_lmc(local.lmc));
        self.receiver(|receiver| receiver.local = Some(local));
        self.receive_mtu.set(local.mtu.into());
        self.set_broadcast_params(Some(params));
    }

    /// Forgets the broadcast group and every route, and drops the packets that wait for them.
    pub(crate) fn clear_broadcast(self) {
        self.set_broadcast_params(None);
        let dropped = self.routes().map_or(0, |routes| routes.clear());
        self.counters.add(Counter::TxLinkDown, dropped);
        self.receiver(|receiver| {
            receiver.local = None;
            receiver.lids.unknown.clear();
        });
    }
}

/// Routes. A packet for a new destination makes one, and only the control plane fills or removes it.
impl Handle<'_> {
    /// Has each queue send on its released packets at a route. Any that are ready there for the same
    /// destination came later, or they would have taken these.
    fn send_released(self, routes: &Routes, key: &Destination) {
        while let Some(queue) = routes.next_released_queue(key) {
            let released = || routes.take_released(key, queue);
            if self.tx(queue, |tx| tx.ready.prepend(released())).is_none() {
                self.counters.add(Counter::TxLinkDown, released().len());
            }
        }
    }

    /// Does [`Routes::update`], and sends on the packets that were parked.
    pub(crate) fn set_route(
        self,
        key: Destination,
        next_hop: Option<NextHop>,
        miss: MissPolicy,
        connection: Option<ConnectionRoute>,
    ) {
        if let Some(routes) = self.routes() {
            routes.update(&key, next_hop, miss, connection);
            self.send_released(&routes, &key);
        }
    }

    /// Drops a route and its packets, or with `if_unused` only one that has had no packet since the
    /// last sweep. Returns whether it did.
    pub(crate) fn remove_route(self, key: Destination, if_unused: bool) -> bool {
        let dropped = self.routes().and_then(|it| it.remove(&key, if_unused));
        self.counters
            .add(Counter::TxUnresolved, dropped.unwrap_or(0));
        dropped.is_some()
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
            *self.rx_lock(channel).lock() = Some(rx);
        }
        let none = replace(&mut *self.connections(channel).lock(), connections);
        drop(none);
        self.rx(channel, |rx| rx.connected_poller = Some(poller));
        Ok(())
    }

    /// A place on a channel for the next [`TxConnection`].
    pub(crate) fn free_connection_id(self, channel: usize, mtu: u16) -> Option<ConnectionId> {
        Some(ConnectionId {
            channel: channel.try_into().ok()?,
            tag: self.connections(channel).lock().free_tag()?,
            mtu,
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
        let connections = self.connections(id.channel.into());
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
        instead: Successor,
    ) -> Option<KBox<TxConnection>> {
        let mut removed = None;
        let close = || {
            let remove = |id: ConnectionId| {
                self.connections(id.channel.into())
                    .lock()
                    .replace(id.tag, None)
            };
            removed = id.and_then(remove);
            let backlog = removed.as_mut().map(|it| take(&mut it.backlog));
            backlog.unwrap_or_default()
        };
        let routes = self.routes()?;
        let dropped = routes.disconnect(&key, instead, close);
        self.counters.add(Counter::TxLinkDown, dropped);
        self.send_released(&routes, &key);
        if let Some(removed) = &removed {
            let (peer, unsent) = (removed.peer.as_deref(), removed.ring.awaited());
            self.counters.add_drops(peer, Counter::TxFailed, unsent);
        }
        removed
    }

    /// As [`Self::datagram_progress`], or nothing if the connection has failed.
    pub(crate) fn tx_connection_progress(self, id: ConnectionId) -> Option<(u64, u64)> {
        let mut connections = self.connections(id.channel.into()).lock();
        let connection = connections.get(id.tag)?;
        (!connection.is_dead()).then(|| connection.ring.inspect())
    }

    /// Whether a bulk connection holds packets, or has had a large one since the last call.
    pub(crate) fn is_tx_connection_needed(self, id: ConnectionId) -> bool {
        let mut connections = self.connections(id.channel.into()).lock();
        let is_needed =
            |it: &mut TxConnection| take(&mut it.had_large_packet) || !it.backlog.is_empty();
        connections.get(id.tag).is_some_and(is_needed)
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
        service: Service,
        own_depth: Option<u32>,
    ) -> Result {
        let own = |depth| self.connected_ring(Queue::PerQp(qp.clone()), depth, depth);
        let connection = RxConnection {
            ring: own_depth.map(own).transpose()?,
            service,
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
