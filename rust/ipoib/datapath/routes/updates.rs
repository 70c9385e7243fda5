// SPDX-License-Identifier: GPL-2.0

//! What the control plane's operations do to the table of routes.

use super::{ConnectionRoute, MissPolicy, NextHop, Report, Route, Routes, View};
use crate::{
    counters::{Counter, PeerCounters},
    datapath::DataPath,
};
use core::mem::{swap, take};
use kernel::sync::Arc;
use net::skb::List;
use proto::{address::Destination, table};

impl Routes {
    pub(in crate::datapath) fn set_lmc(&self, lmc: u8) {
        self.table.lock().lmc = lmc;
    }

    /// Updates a route, if it exists, and releases its parked packets.
    pub(in crate::datapath) fn update(
        &self,
        key: &Destination,
        next_hop: Option<NextHop>,
        miss: MissPolicy,
        connection: Option<ConnectionRoute>,
    ) {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        let Some((old, state, shared)) = table.get(bucket, |route| route.key == *key) else {
            return;
        };
        (state.path, state.connection) = (miss, connection.unwrap_or(state.connection));
        state
            .released
            .append(shared.parking.release(&mut state.parked));
        let Some(NextHop(mut entry)) = next_hop else {
            return old.publish(state);
        };
        let (new, new_state) = entry.parts();
        swap(state, new_state);
        new.account.clone_from(&old.account);
        new.used.set(old.used.get());
        new.publish(new_state);
        old.view.set(View::REMOVED.0);
        table.insert(bucket, entry);
        table.remove(bucket, |route| route.view() == View::REMOVED);
    }

    /// Gives a route what it has instead of its connection. `close` then takes that away and returns
    /// its backlog, which is released. If there is no route, the backlog is returned.
    pub(in crate::datapath) fn disconnect(
        &self,
        key: &Destination,
        instead: ConnectionRoute,
        close: impl FnOnce() -> List,
    ) -> List {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        let Some((route, state, _)) = table.get(bucket, |route| route.key == *key) else {
            return close();
        };
        // Packets must wait at the lock until the backlog is ahead of them.
        route.view.set(View::LOCK_ALL);
        state.connection = instead;
        state.released.append(close());
        route.publish(state);
        List::default()
    }

    /// A queue that has released packets at a route.
    pub(in crate::datapath) fn next_released_queue(&self, key: &Destination) -> Option<usize> {
        self.with(key, |_, state, _| state.released.first_queue())?
    }

    /// Drops a route and its packets.
    pub(in crate::datapath) fn remove(&self, path: &DataPath, key: &Destination) {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        if let Some((route, state, shared)) = table.remove(bucket, |route| route.key == *key) {
            path.counters
                .add(Counter::TxUnresolved, shared.bury(route, state));
        }
    }

    /// Returns whether a route has had a packet since the last call. If not, `remove` drops it.
    ///
    /// The lock is held throughout, or a packet could make a new route that would pass for the old.
    pub(in crate::datapath) fn age(
        &self,
        path: &DataPath,
        key: &Destination,
        remove: bool,
    ) -> bool {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        let goes = |route: &Route| remove && route.key == *key && route.used.get() == 0;
        if let Some((route, state, shared)) = table.remove(bucket, goes) {
            path.counters
                .add(Counter::TxUnresolved, shared.bury(route, state));
            return false;
        }
        let Some((route, ..)) = table.get(bucket, |route| route.key == *key) else {
            return false;
        };
        let used = route.used.get() != 0;
        route.used.set(0);
        used
    }

    /// Forgets every destination, and all that was to be reported of them.
    pub(in crate::datapath) fn clear(&self, path: &DataPath) {
        let mut table = self.table.lock();
        table.unconnected = List::default();
        table.reports.clear();
        if table.population != table::Population::default() {
            table.clear(|route, state, shared| {
                path.counters
                    .add(Counter::TxLinkDown, shared.bury(route, state));
            });
        }
    }

    /// Frees the removed routes that no transmit can still see, and returns whether others are left.
    pub(in crate::datapath) fn reclaim(&self) -> bool {
        self.table.reclaim()
    }

    /// The counters of a peer that has a route.
    pub(in crate::datapath) fn counters(&self, key: &Destination) -> Option<Arc<PeerCounters>> {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        let (route, ..) = table.get(bucket, |route| route.key == *key)?;
        route.counters().cloned()
    }

    /// How many packets are parked at a route.
    pub(in crate::datapath) fn parked(&self, key: &Destination) -> u32 {
        self.with(key, |_, state, _| state.parked.len())
            .unwrap_or(0)
    }

    /// Moves the oldest reports to `out`, and returns how many.
    pub(in crate::datapath) fn take_reports(
        &self,
        out: &mut [Option<(Destination, Report)>],
    ) -> usize {
        let reports = &mut self.table.lock().reports;
        let count = out.len().min(reports.len());
        for (to, &(gid, qpn, report)) in out.iter_mut().zip(reports.iter()) {
            *to = Some((Destination { gid, qpn }, report));
        }
        reports.copy_within(count.., 0);
        reports.truncate(reports.len() - count);
        count
    }

    pub(in crate::datapath) fn take_oversize(&self) -> List {
        take(&mut self.table.lock().oversize)
    }

    pub(in crate::datapath) fn take_unconnected(&self) -> List {
        take(&mut self.table.lock().unconnected)
    }
}
