// SPDX-License-Identifier: GPL-2.0

//! The sending ends of connections.
//!
//! Each has its own ring, byte limit and backlog, and none stops a transmit queue or counts
//! toward its byte queue limits. So a peer that stalls holds up only its own packets.

use super::{
    lag::{Watch, Watchlist},
    packet::Packet,
    tag, whole,
};
use crate::counters::{ChannelTraffic, Counter, Counters, PeerCounters, Traffic};
use kernel::{prelude::*, sync::Arc};
use kext::sync::Waker;
use net::{
    napi::Poll,
    skb::{List, Skb},
    tx::Queue,
    Netdev,
};
use rdma::{
    cq::{Completion, Status},
    qp::Qp,
    send::SendRing,
};

/// The requests in flight on one connection.
pub(crate) const DEPTH: u32 = 128;
const LARGEST_DATAGRAM: u32 = 4096;
const BYTES_IN_FLIGHT: u32 = 1 << 20;
const BACKLOG_PACKETS: u32 = 1024;
/// More than a TCP socket keeps below itself, so that one stream is slowed and never dropped.
const BACKLOG_BYTES: u32 = 4 << 20;
/// Flows that had the queueing discipline to wait in must not be dropped here, even by the hundred.
const BULK_BACKLOG_BYTES: u32 = 16 << 20;

/// How many more requests the connections' completion queue has room for.
#[derive(Clone, Copy, Default)]
struct Credit {
    left: u32,
    /// Kept for connections that are waiting for nothing, so that stalled ones cannot take all.
    reserve: u32,
}

impl Credit {
    #[inline]
    fn is_ample(self) -> bool {
        self.left > self.reserve
    }
}

#[repr(align(64))]
pub(crate) struct TxConnection {
    pub(super) ring: SendRing<Skb>,
    /// If it is a bulk connection, the longest packet in one message.
    bulk_room: Option<u16>,
    /// It has taken a packet too large for a datagram since this was last cleared.
    pub(super) had_large_packet: bool,
    /// A send failed, which ends a connection.
    failed: bool,
    bytes_in_flight: u32,
    pub(super) backlog: List,
    backlog_bytes: u32,
    /// How many packets the ring and the backlog have taken, other than as copies. It wraps.
    taken: u32,
    watch: Watch,
    /// For the packets that are lost after it has taken them.
    pub(super) peer: Option<Arc<PeerCounters>>,
}

impl TxConnection {
    pub(crate) fn new(
        qp: &Arc<Qp>,
        depth: u32,
        tag: u16,
        bulk_room: Option<u16>,
    ) -> Result<KBox<Self>> {
        let this = Self {
            ring: SendRing::new(qp, depth, tag, None)?,
            bulk_room,
            had_large_packet: false,
            failed: false,
            bytes_in_flight: 0,
            backlog: List::default(),
            backlog_bytes: 0,
            taken: 0,
            watch: Watch::Off,
            peer: None,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.failed || self.ring.is_broken()
    }

    #[inline(always)]
    fn traffic<'a>(&self, channel: &'a ChannelTraffic) -> &'a Traffic {
        match self.bulk_room {
            Some(_) => &channel.in_bulk,
            None => &channel.on_connections,
        }
    }

    #[inline(always)]
    fn can_take(&self, packet: &Packet, credit: Credit) -> bool {
        let requests = match self.bulk_room {
            Some(room) => whole::requests(packet, room),
            None => packet.requests(None),
        };
        !self.is_dead()
            && self.bytes_in_flight < BYTES_IN_FLIGHT
            && requests <= self.ring.room().min(credit.left)
            && (credit.is_ample() || self.ring.awaited() == 0)
    }

    #[inline]
    fn queue(&mut self, packet: Packet, credit: &mut Credit, dev: &Netdev) -> Result<(), Counter> {
        let before = self.ring.in_flight();
        let plan = match self.bulk_room {
            Some(room) => whole::queue(packet, room, &mut self.ring, dev)?,
            None => packet.queue(&mut self.ring, None, dev)?,
        };
        self.bytes_in_flight += plan.bytes;
        self.had_large_packet |= plan.packets > 1 || plan.bytes > LARGEST_DATAGRAM;
        credit.left -= self.ring.in_flight() - before;
        Ok(())
    }

    /// Notes a packet that is about to wait in the ring or in the backlog.
    #[inline(always)]
    fn take(&mut self, skb: &Skb, tag: u16, watchlist: &mut Watchlist) {
        self.taken = self.taken.wrapping_add(1);
        if self.watch.is_lagging() {
            skb.uncharge_shared_socket();
        } else if self.watch == Watch::Off && skb.charges_shared_socket() {
            self.watch = Watch::New;
            watchlist.add(tag);
        }
    }

    /// Ends a period of the lag timer. Returns whether the connection must still be watched.
    fn check_lag(&mut self) -> bool {
        let held = self.ring.message_count() as u32 + self.backlog.len();
        let (lagged, watch) = (self.watch.is_lagging(), self.watch.next(self.taken, held));
        if watch.is_lagging() && !lagged {
            self.ring.messages().for_each(Skb::uncharge_shared_socket);
            self.backlog.for_each(Skb::uncharge_shared_socket);
        }
        self.watch = watch;
        watch != Watch::Off
    }

    fn drain_backlog(&mut self, credit: &mut Credit, dev: &Netdev, counters: &Counters) {
        while let Some(skb) = self.backlog.pop() {
            let len = skb.len();
            let result = match Packet::new(skb) {
                Ok(packet) if self.can_take(&packet, *credit) => self.queue(packet, credit, dev),
                Ok(packet) if self.will_drain() => return self.backlog.push_front(packet.skb),
                Ok(_) => Err(Counter::TxBacklogFull),
                Err(_) => Err(Counter::TxMalformed),
            };
            self.backlog_bytes -= len;
            if let Err(cause) = result {
                counters.add_drops(self.peer.as_deref(), cause, 1);
            }
        }
    }

    /// Whether something will see to the backlog: a completion, or the connection's end.
    fn will_drain(&self) -> bool {
        self.ring.awaited() > 0 || self.is_dead()
    }
}

/// A channel's open connections, by tag.
#[derive(Default)]
pub(super) struct TxConnections {
    slots: KVVec<Option<KBox<TxConnection>>>,
    credit: Credit,
    watchlist: Watchlist,
    /// The one whose chain waits to be posted.
    pending: Option<u16>,
    /// One has died, and the control plane has not been told.
    connection_failed: bool,
}

impl TxConnections {
    /// Room for connections that have at most `credit` requests in flight among them.
    pub(super) fn new(credit: u32, lag_timer: Waker) -> Result<Self> {
        Ok(Self {
            slots: kext::filled(tag::CONNECTIONS.into(), || None)?,
            credit: Credit {
                left: credit,
                reserve: credit / 2,
            },
            watchlist: Watchlist::new(lag_timer)?,
            ..Self::default()
        })
    }

    #[inline(always)]
    pub(super) fn get(&mut self, tag: u16) -> Option<&mut TxConnection> {
        self.slots.get_mut(usize::from(tag))?.as_deref_mut()
    }

    pub(super) fn free_tag(&self) -> Option<u16> {
        self.slots.iter().position(Option::is_none)?.try_into().ok()
    }

    /// Puts `connection` at `tag`, and returns what must be dropped outside the lock.
    pub(super) fn replace(
        &mut self,
        tag: u16,
        connection: Option<KBox<TxConnection>>,
    ) -> Option<KBox<TxConnection>> {
        let Some(slot) = self.slots.get_mut(usize::from(tag)) else {
            return connection;
        };
        let old = core::mem::replace(slot, connection)?;
        self.credit.left += old.ring.in_flight();
        self.watchlist.tags.retain(|other| *other != tag);
        Some(old)
    }

    /// Ends a period of the lag timer. Returns whether it must run again.
    pub(super) fn check_lag(&mut self) -> bool {
        self.watchlist.tags.retain(|tag| {
            let slot = self.slots.get_mut(usize::from(*tag));
            slot.and_then(Option::as_deref_mut)
                .is_some_and(TxConnection::check_lag)
        });
        !self.watchlist.tags.is_empty()
    }

    #[inline(always)]
    fn select(&mut self, tag: u16) -> Option<(&mut TxConnection, &mut Credit, &mut Watchlist)> {
        if self.pending != Some(tag) {
            self.post();
            self.pending = Some(tag);
        }
        let connection = self.slots.get_mut(usize::from(tag))?.as_deref_mut()?;
        Some((connection, &mut self.credit, &mut self.watchlist))
    }

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        tag: u16,
        packet: Packet,
        queue: &Queue,
        channel: &ChannelTraffic,
    ) -> Result<(), Counter> {
        let (connection, credit, watchlist) = self.select(tag).ok_or(Counter::TxUnresolved)?;
        if connection.backlog.is_empty() && connection.can_take(&packet, *credit) {
            // An idle connection does not give back the credit of its last copies.
            if !credit.is_ample() || !packet.suits_copy(&connection.ring) {
                connection.take(&packet.skb, tag, watchlist);
                return connection.queue(packet, credit, queue.netdev());
            }
            let traffic = connection.traffic(channel);
            packet.copy(&mut connection.ring, None, queue, traffic)?;
            credit.left -= 1;
            return Ok(());
        }
        let most = connection
            .bulk_room
            .map_or(BACKLOG_BYTES, |_| BULK_BACKLOG_BYTES);
        let full = connection.backlog.len() >= BACKLOG_PACKETS || connection.backlog_bytes >= most;
        if full || !connection.will_drain() {
            return Err(Counter::TxBacklogFull);
        }
        connection.take(&packet.skb, tag, watchlist);
        connection.backlog_bytes += packet.skb.len();
        connection.backlog.push(packet.skb);
        Ok(())
    }

    /// Frees what a completion covers. [`Self::flush`] must follow a batch of these.
    #[inline]
    pub(super) fn complete(
        &mut self,
        completion: Completion<'_>,
        dev: &Netdev,
        counters: &Counters,
        poll: &mut Poll<'_>,
    ) {
        let Some((connection, credit, _)) = self.select(completion.tag()) else {
            return;
        };
        let before = connection.ring.in_flight();
        let traffic = connection.traffic(counters.channel(poll.index()));
        let failed = completion.status() != Status::Success;
        let ours = connection.ring.complete(completion, |skb, plan| {
            connection.bytes_in_flight -= plan.bytes;
            let Some(skb) = skb else {
                let peer = connection.peer.as_deref();
                return counters.add_drops(peer, Counter::TxFailed, plan.packets);
            };
            traffic.add(plan.packets, plan.bytes);
            skb.consume(poll.reading());
        });
        connection.failed |= ours && failed;
        credit.left += before - connection.ring.in_flight();
        connection.drain_backlog(credit, dev, counters);
    }

    #[inline(always)]
    fn post(&mut self) {
        if let Some(connection) = self.pending.take().and_then(|tag| self.get(tag)) {
            connection.ring.flush();
            let dead = connection.is_dead();
            self.connection_failed |= dead;
        }
    }

    /// Posts what waits, and wakes the control plane if a connection has died.
    #[inline(always)]
    pub(super) fn flush(&mut self, control: &Waker) {
        self.post();
        if core::mem::take(&mut self.connection_failed) {
            control.wake();
        }
    }
}
