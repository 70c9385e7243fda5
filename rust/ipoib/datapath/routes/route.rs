// SPDX-License-Identifier: GPL-2.0

//! What every transmit queue reads of one destination, and the rule that chooses a packet's way.

use super::lanes::{ConnectionId, Lanes};
use crate::counters::{Counter, PeerCounters};
use kernel::sync::Arc;
use kext::sync::Word;
use proto::address::{Destination, Lid};
use rdma::ah::Ah;

/// What a packet needs of its route.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// Its payload, or that of its largest segment.
    pub(crate) size: u32,
    /// The largest payload of a datagram.
    pub(crate) datagram_mtu: u32,
    /// Whether a connection may carry it.
    pub(crate) connectable: bool,
    /// There if a bulk connection may carry it.
    pub(crate) lane: Option<u8>,
}

/// How a packet can go now.
pub(crate) enum Way<'a> {
    /// The flag says that it is a bulk connection.
    Connection(ConnectionId, bool),
    Datagram(&'a Ah),
}

/// The packets that must take the table's lock even if they have a way.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    None,
    Connectable,
    All,
}

/// A route's gate and connection, in one word so that they are read at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RouteState(u64);

impl RouteState {
    pub(super) fn new(gate: Gate, connection: Option<ConnectionId>) -> Self {
        Self(ConnectionId::pack(connection) | gate as u64)
    }

    /// Whether a packet may go without the lock, if it has a way.
    #[inline(always)]
    pub(crate) fn lets_pass(self, need: Need) -> bool {
        self.0 as u8 == Gate::None as u8 || (self.lets_datagrams_pass() && !need.connectable)
    }

    /// Whether a packet that no connection may carry can go without the lock.
    #[inline(always)]
    pub(crate) fn lets_datagrams_pass(self) -> bool {
        self.0 as u8 != Gate::All as u8
    }

    #[inline(always)]
    pub(crate) fn connection(self) -> Option<ConnectionId> {
        ConnectionId::unpack(self.0)
    }
}

/// A peer or a group. It is replaced whole to change its next hop.
pub(crate) struct Route {
    pub(crate) key: Destination,
    /// The handle for its datagrams, and the LID that they go to.
    pub(crate) next_hop: Option<(Arc<Ah>, Lid)>,
    /// There for a peer. A route that replaces this one takes them over.
    pub(crate) counters: Option<Arc<PeerCounters>>,
    pub(crate) lanes: Lanes,
    pub(super) state: Word,
    /// 1 if a packet has come this way since the last sweep.
    pub(super) used: Word,
}

impl Route {
    #[inline(always)]
    pub(crate) fn state(&self) -> RouteState {
        RouteState(self.state.get())
    }

    pub(super) fn set_state(&self, state: RouteState) {
        self.state.set(state.0);
    }

    /// The bulk connection that takes a packet.
    #[inline(always)]
    pub(crate) fn bulk_connection(&self, need: Need) -> Option<ConnectionId> {
        let id = self.lanes.connection(need.lane?.into())?;
        let fits =
            need.size <= need.datagram_mtu || (need.connectable && need.size <= id.mtu.into());
        fits.then_some(id)
    }

    /// A packet takes an open connection if it may, and is otherwise a datagram if it fits one.
    #[inline(always)]
    pub(crate) fn way(&self, state: RouteState, need: Need) -> Option<Way<'_>> {
        if let Some(id) = self.bulk_connection(need) {
            return Some(Way::Connection(id, true));
        }
        match (state.connection(), &self.next_hop) {
            (Some(id), _) if need.connectable => {
                (need.size <= id.mtu.into()).then_some(Way::Connection(id, false))
            }
            (_, Some((ah, _))) if need.size <= need.datagram_mtu => Some(Way::Datagram(ah)),
            _ => None,
        }
    }

    /// Counts packets that were sent this way, or the cause for which they were dropped.
    #[inline(always)]
    pub(crate) fn count(&self, result: Result<(), Counter>, packets: u32, bytes: u32) {
        self.touch();
        if let Some(peer) = &self.counters {
            peer.count(result, packets, bytes);
        }
    }

    /// Notes a packet. Only the first after each sweep writes to the route.
    #[inline(always)]
    pub(crate) fn touch(&self) {
        if self.used.get() == 0 {
            self.used.set(1);
        }
    }
}
