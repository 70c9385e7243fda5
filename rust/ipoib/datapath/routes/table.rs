// SPDX-License-Identifier: GPL-2.0

//! The table of routes, and what becomes of a packet that has no way.

use super::{
    lanes::{ConnectionId, Lanes},
    parking::Parking,
    route::{Gate, Need, Route, RouteState},
};
use crate::counters::{Counter, PeerCounters};
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use kext::{
    hash::HashKey,
    rcu::{NewEntry, Reading, Table},
    sync::{Waker, Word},
};
use net::skb::{List, Skb};
use proto::{
    address::{Destination, Gid, Lid, Qpn},
    table::{self, KeyedHash, LastBucket, Population, BUCKETS},
};
use rdma::ah::Ah;

/// The most reports that wait for the control plane.
const MAX_REPORTS: usize = 1024;
/// The most packets that wait to be answered with an ICMP error.
const MAX_OVERSIZE: u32 = 64;

/// What the data path tells the control plane about a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Report {
    /// It has a new route.
    New,
    /// There was a packet for it.
    Traffic,
    /// There was a packet that a connection could carry.
    Connectable,
    /// It announced itself from another LID than its path leads to.
    Moved,
    /// We sent it ARP or neighbour discovery, and cannot see where its answers come from.
    Probed,
    /// The bulk connection of this lane is worth opening.
    Bulk(u8),
}

/// What to do with a packet that lacks something: a path or a connection.
#[derive(Clone, Copy)]
pub(crate) struct MissPolicy {
    /// Keep the packet until the route is next updated.
    pub(crate) hold: bool,
    /// Tell the control plane of the next such packet.
    pub(crate) report: bool,
}

/// How packets that a connection could carry are to go.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionRoute {
    /// The connection, if it is open.
    pub(crate) id: Option<ConnectionId>,
    pub(crate) miss: MissPolicy,
}

/// The part of a route that is under the table's lock.
pub(super) struct SlowPath {
    pub(super) path: MissPolicy,
    pub(super) connection: ConnectionRoute,
    pub(super) parked: List,
    pub(super) released: List,
}

impl SlowPath {
    /// Must follow each change, under the lock.
    pub(super) fn publish(&self, route: &Route) {
        let ConnectionRoute { id, miss } = self.connection;
        let gate = match id {
            _ if self.path.report || !self.released.is_empty() => Gate::All,
            None if miss.report => Gate::Connectable,
            _ => Gate::None,
        };
        route.set_state(RouteState::new(gate, id));
    }
}

/// A route that holds its packets until the control plane has spoken.
pub(super) fn new_entry(
    key: Destination,
    next_hop: Option<(Arc<Ah>, Lid)>,
    counters: Option<Arc<PeerCounters>>,
    flags: Flags,
) -> Result<NewEntry<Route, SlowPath>> {
    let hold = |report| MissPolicy { hold: true, report };
    let (id, miss) = (None, hold(true));
    let slow = SlowPath {
        path: hold(false),
        connection: ConnectionRoute { id, miss },
        parked: List::default(),
        released: List::default(),
    };
    let route = Route {
        key,
        next_hop,
        counters,
        lanes: Lanes::new(),
        state: Word::default(),
        used: Word::default(),
    };
    slow.publish(&route);
    NewEntry::new(route, slow, flags)
}

/// What the table's lock guards besides the routes.
pub(super) struct Totals {
    pub(super) population: Population,
    pub(super) parking: Parking,
    /// The destination is kept in its parts, since its padding would double the list's size.
    pub(super) reports: KVVec<(Gid, Qpn, Report)>,
    /// Packets that were dropped for their size, each with the MTU that it exceeds as its note. The
    /// ICMP error may come back to the queue that is locked, so the control plane sends it.
    pub(super) oversize: List,
    /// Each port has `2^lmc` LIDs.
    pub(super) lmc: u8,
    control: Waker,
}

impl Totals {
    /// Returns false if there is no room.
    pub(super) fn report(&mut self, key: Destination, report: Report) -> bool {
        if self.reports.is_empty() {
            self.control.wake();
        }
        let report = (key.gid, key.qpn, report);
        self.reports.push_within_capacity(report).is_ok()
    }

    fn drop_oversize(&mut self, mut skb: Skb, mtu: u32) -> Result<(), Counter> {
        if self.oversize.len() < MAX_OVERSIZE {
            skb.set_note(mtu);
            self.oversize.push(skb);
            self.control.wake();
        }
        Err(Counter::TxOversize)
    }
}

/// What the table has decided for a packet that was not dropped.
pub(crate) enum Verdict {
    /// It waits at its route.
    Parked,
    /// It goes, at the end of these packets of its queue. The first may pass the gate for as long as
    /// the route has this state.
    Send(List, RouteState),
    /// It is too large for a datagram, and its connection has not opened in time.
    Unconnected(Skb),
}

#[pin_data]
pub(crate) struct Routes {
    secret: HashKey,
    #[pin]
    pub(super) table: Table<Route, SlowPath, Totals>,
}

impl KeyedHash for Routes {
    #[inline]
    fn hash(&self, gid: u128, qpn: u32) -> u32 {
        self.secret.hash(gid, qpn)
    }
}

impl Routes {
    /// `control` is woken for reports and oversize packets.
    pub(crate) fn new(control: Waker) -> Result<Arc<Self>> {
        let totals = Totals {
            population: Population::default(),
            parking: Parking::default(),
            reports: KVVec::with_capacity(MAX_REPORTS, GFP_KERNEL)?,
            oversize: List::default(),
            lmc: 0,
            control,
        };
        let this = try_pin_init!(Self {
            secret: HashKey::random(),
            table <- Table::new(BUCKETS, totals),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    pub(super) fn bucket(&self, key: &Destination) -> usize {
        table::bucket(self, key)
    }

    /// Works on a route under the lock, if it exists.
    pub(super) fn with<R>(
        &self,
        key: &Destination,
        work: impl FnOnce(&Route, &mut SlowPath, &mut Totals) -> R,
    ) -> Option<R> {
        let mut table = self.table.lock();
        let (route, slow, totals) = table.get(self.bucket(key), |route| route.key == *key)?;
        let result = work(route, slow, totals);
        slow.publish(route);
        Some(result)
    }

    /// Makes a route unless there is one, and tells the control plane.
    fn admit(&self, key: Destination) -> Result<(), Counter> {
        let (bucket, is_peer) = (self.bucket(&key), !key.gid.is_multicast());
        let mut table = self.table.lock();
        if table.get(bucket, |route| route.key == key).is_some() {
            return Ok(());
        }
        if is_peer && !key.qpn.is_ordinary() {
            return Err(Counter::TxMalformed);
        }
        if !table.population.add(&key) {
            return Err(Counter::TxTableFull);
        }
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let counters = is_peer.then(|| Arc::new(PeerCounters::new(), flags));
        match counters
            .transpose()
            .map(|it| new_entry(key, None, it, flags))
        {
            Ok(Ok(entry)) if table.report(key, Report::New) => table.insert(bucket, entry),
            _ => {
                table.population.remove(&key);
                return Err(Counter::TxTableFull);
            }
        }
        Ok(())
    }

    /// Decides for a packet that has no way, or may not pass its route's gate. An error is the cause
    /// for which it was dropped, which has been counted for its peer.
    #[cold]
    pub(crate) fn decide(
        &self,
        key: Destination,
        need: Need,
        skb: Skb,
    ) -> Result<Verdict, Counter> {
        self.admit(key)?;
        let verdict = self.with(&key, |route, slow, totals| {
            route.touch();
            if slow.path.report {
                slow.path.report = !totals.report(key, Report::Traffic);
            }
            let ConnectionRoute { id, miss } = &mut slow.connection;
            if need.connectable && id.is_none() && miss.report {
                miss.report = !totals.report(key, Report::Connectable);
            }
            let mut older = slow.released.extract(|it| it.queue() == skb.queue());
            slow.publish(route);
            if !older.is_empty() || route.way(route.state(), need).is_some() {
                older.push(skb);
                return Ok(Verdict::Send(older, route.state()));
            }
            let fate = match (slow.connection.id, &route.next_hop) {
                (Some(id), _) if need.connectable => totals.drop_oversize(skb, id.mtu.into()),
                _ if !need.connectable && need.size > need.datagram_mtu => {
                    totals.drop_oversize(skb, need.datagram_mtu)
                }
                (_, None) if !slow.path.hold => Err(Counter::TxUnresolved),
                (_, Some(_)) if !slow.connection.miss.hold => return Ok(Verdict::Unconnected(skb)),
                _ => totals.parking.park(&mut slow.parked, skb),
            };
            if let (Err(cause), Some(peer)) = (fate, &route.counters) {
                peer.add_drops(cause, 1);
            }
            fate.map(|()| Verdict::Parked)
        });
        verdict.unwrap_or(Err(Counter::TxUnresolved))
    }
}

/// One transmit queue's way into the table.
pub(crate) struct Lookup {
    pub(crate) routes: Arc<Routes>,
    last: LastBucket,
}

impl Lookup {
    pub(crate) fn new(routes: &Arc<Routes>) -> Self {
        Self {
            routes: routes.clone(),
            last: LastBucket::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn find<'a>(
        &'a mut self,
        rcu: &'a Reading,
        key: &Destination,
    ) -> Option<(&'a Routes, &'a Route)> {
        let bucket = self.last.of(&*self.routes, key);
        let route = self
            .routes
            .table
            .find(rcu, bucket, |route| route.key == *key)?;
        Some((&self.routes, route))
    }

    /// The route of the destination that was looked for last.
    #[inline(always)]
    pub(crate) fn find_again<'a>(&'a self, rcu: &'a Reading) -> Option<&'a Route> {
        let (key, bucket) = self.last.get()?;
        self.routes
            .table
            .find(rcu, *bucket, |route| route.key == *key)
    }
}
