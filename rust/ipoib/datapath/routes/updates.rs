// SPDX-License-Identifier: GPL-2.0

//! What the control plane and the receive path do to the table of routes.

use super::{
    lanes::{Lane, Lanes},
    route::{Gate, Route, RouteState},
    table::{new_entry, ConnectionRoute, MissPolicy, Report, Routes, SlowPath, Totals},
};
use crate::counters::PeerCounters;
use core::mem::{swap, take};
use kernel::{prelude::*, sync::Arc};
use kext::rcu::NewEntry;
use net::skb::List;
use proto::{
    address::{Destination, Lid},
    table::Population,
};
use rdma::ah::Ah;

/// Where a route's datagrams are to go from now on.
pub(crate) struct NextHop(NewEntry<Route, SlowPath>);

impl NextHop {
    /// By a handle that leads to a LID, or nowhere.
    pub(crate) fn new(key: Destination, way: Option<(Arc<Ah>, Lid)>) -> Result<Self> {
        new_entry(key, way, None, GFP_KERNEL).map(Self)
    }
}

/// What a route has in place of a connection that is closed.
#[derive(Clone, Copy)]
pub(crate) enum Successor {
    Connection(ConnectionRoute),
    Lane(usize, Lane),
}

/// Accounts for a route that has left the table, and returns how many packets that drops.
fn retire((route, slow, totals): (&Route, &mut SlowPath, &mut Totals)) -> u32 {
    route.set_state(RouteState::new(Gate::All, None));
    totals.population.remove(&route.key);
    totals.parking.release(&mut slow.parked).len() + take(&mut slow.released).len()
}

impl Routes {
    pub(crate) fn set_lmc(&self, lmc: u8) {
        self.table.lock().lmc = lmc;
    }

    /// Updates a route, if it exists, and releases its parked packets. Without `next_hop` it keeps
    /// its own. `connection` is for a peer.
    pub(crate) fn update(
        &self,
        key: &Destination,
        next_hop: Option<NextHop>,
        miss: MissPolicy,
        connection: Option<ConnectionRoute>,
    ) {
        let (bucket, mut table) = (self.bucket(key), self.table.lock());
        let Some((old, slow, totals)) = table.get(bucket, |route| route.key == *key) else {
            return;
        };
        slow.path = miss;
        slow.connection = connection.unwrap_or(slow.connection);
        let parked = totals.parking.release(&mut slow.parked);
        slow.released.append(parked);
        let Some(NextHop(mut entry)) = next_hop else {
            return slow.publish(old);
        };
        let (new, new_slow) = entry.parts();
        swap(slow, new_slow);
        new.counters.clone_from(&old.counters);
        new.used.set(old.used.get());
        new_slow.publish(new);
        old.set_state(RouteState::new(Gate::All, None));
        new.lanes.take_from(&old.lanes);
        // The new route hides the old one before that goes, so that a transmit always finds one.
        let old = core::ptr::from_ref(old);
        table.insert(bucket, entry);
        table.remove(bucket, |route| core::ptr::eq(route, old));
    }

    /// Gives a route what it has instead of its connection. `close` then takes that away and returns
    /// its backlog, which is released. Returns how many packets are dropped because there is no route.
    pub(crate) fn disconnect(
        &self,
        key: &Destination,
        instead: Successor,
        mut close: impl FnMut() -> List,
    ) -> u32 {
        let released = self.with(key, |route, slow, _| {
            // Packets must wait at the lock until the backlog is ahead of them.
            route.set_state(RouteState::new(Gate::All, None));
            match instead {
                Successor::Connection(instead) => slow.connection = instead,
                Successor::Lane(lane, instead) => route.lanes.set(lane, instead),
            }
            slow.released.append(close());
        });
        released.map_or_else(|| close().len(), |()| 0)
    }

    pub(crate) fn set_lane(&self, key: &Destination, lane: usize, state: Lane) {
        self.with(key, |route, _, _| route.lanes.set(lane, state));
    }

    /// Reports a lane whose connection is worth opening. Without room for that, it counts afresh.
    #[cold]
    pub(crate) fn report_lane(&self, key: Destination, lane: u8) {
        self.with(&key, |route, _, totals| {
            let is_closed = route.lanes.connection(lane.into()).is_none();
            if is_closed && !totals.report(key, Report::Bulk(lane)) {
                route.lanes.set(lane.into(), Lane::Counting);
            }
        });
    }

    /// A queue that has released packets at a route.
    pub(crate) fn next_released_queue(&self, key: &Destination) -> Option<usize> {
        let mut queue = None;
        self.with(key, |_, slow, _| {
            slow.released.for_each(|skb| queue = Some(skb.queue()))
        });
        queue
    }

    /// Takes the released packets of one queue, whose lock the caller holds.
    pub(crate) fn take_released(&self, key: &Destination, queue: usize) -> List {
        let of_queue = |list: &mut List| list.extract(|skb| skb.queue() == queue);
        let taken = self.with(key, |_, slow, _| of_queue(&mut slow.released));
        taken.unwrap_or_default()
    }

    /// Removes a route, or with `if_unused` only one that has had no packet since the last sweep.
    /// Returns how many packets that drops.
    pub(crate) fn remove(&self, key: &Destination, if_unused: bool) -> Option<u32> {
        let goes = |route: &Route| route.key == *key && !(if_unused && route.used.get() != 0);
        let mut table = self.table.lock();
        let removed = table.remove(self.bucket(key), goes)?;
        // Its connections are closed without it, and their tags may then be given to others.
        Lanes::new().take_from(&removed.0.lanes);
        Some(retire(removed))
    }

    /// Returns whether a route has had a packet since the last call.
    pub(crate) fn sweep(&self, key: &Destination) -> bool {
        let take_mark = |route: &Route| (route.used.get() != 0, route.used.set(0)).0;
        self.with(key, |route, _, _| take_mark(route)) == Some(true)
    }

    /// Forgets every destination and its reports. Returns how many packets that drops.
    pub(crate) fn clear(&self) -> u32 {
        let (mut table, mut dropped) = (self.table.lock(), 0);
        table.reports.clear();
        if table.population != Population::default() {
            table.clear(|route, slow, totals| dropped += retire((route, slow, totals)));
        }
        dropped
    }

    /// Frees the removed routes that no transmit can still see, and returns whether others are left.
    pub(crate) fn reclaim(&self) -> bool {
        self.table.reclaim()
    }

    /// The counters of a peer that has a route.
    pub(crate) fn counters(&self, key: &Destination) -> Option<Arc<PeerCounters>> {
        self.with(key, |route, _, _| route.counters.clone())?
    }

    /// How many packets are parked at a route.
    pub(crate) fn parked(&self, key: &Destination) -> u32 {
        self.with(key, |_, slow, _| slow.parked.len()).unwrap_or(0)
    }

    /// Makes a report about a peer, if there is room.
    #[cold]
    pub(crate) fn report(&self, key: Destination, report: Report) {
        self.table.lock().report(key, report);
    }

    /// A peer has said who it is, in a datagram or a connection request from `lid`.
    pub(crate) fn heard(&self, key: Destination, lid: Lid) {
        self.with(&key, |route, _, totals| {
            let elsewhere = |(_, known): &(Arc<Ah>, Lid)| !known.same_port(lid, totals.lmc);
            if !key.gid.is_multicast() && route.next_hop.as_ref().is_some_and(elsewhere) {
                totals.report(key, Report::Moved);
            }
        });
    }

    /// Takes the oldest report.
    pub(crate) fn take_report(&self) -> Option<(Destination, Report)> {
        let (gid, qpn, report) = self.table.lock().reports.remove(0).ok()?;
        Some((Destination { gid, qpn }, report))
    }

    /// Takes the packets that are too large for their only transport. Each one's note is its MTU.
    pub(crate) fn take_oversize(&self) -> List {
        take(&mut self.table.lock().oversize)
    }
}
