// SPDX-License-Identifier: GPL-2.0

//! The destinations that packets have been sent to, by link address. All queues share the table.
//!
//! A packet with a clear way only reads it, under RCU. Any other takes the table's lock, under which
//! routes are made, packets are parked and the control plane is told.
//!
//! When a route changes, its parked packets are *released*, and each goes back to the queue that it
//! came from. Until all have, the route sends every packet to the lock, so that none overtakes them.

mod updates;

use super::{parking::Parking, rc::ConnectionId, segment::Packet, tally::Account, DataPath};
use crate::counters::{Counter, PeerCounters};
use core::mem::take;
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use kext::{
    hash::HashKey,
    rcu::{NewEntry, Reading, Table, Writer},
    sync::Word,
};
use net::skb::List;
use proto::{
    address::{Destination, Gid, Lid, Qpn},
    table::{self, KeyedHash, LastBucket, Population, BUCKETS},
};
use rdma::ah::Ah;

/// The most reports that wait for the control plane.
const MAX_REPORTS: usize = 1024;
/// The most packets in each list of those that wait to be answered with an ICMP error.
const MAX_OVERSIZE: u32 = 64;

/// What the data path tells the control plane about a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Report {
    /// It has a new route, with a packet waiting.
    New,
    /// There was a packet for it.
    Traffic,
    /// There was a packet that a connection could carry.
    Connectable,
    /// It announced itself from another LID than its path leads to.
    Moved,
    /// We sent it ARP or neighbour discovery, and cannot see where its answers come from.
    Probed,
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

/// Why a packet is too large.
#[derive(Clone, Copy)]
pub(super) enum Oversize {
    /// It exceeds this MTU of the only transport that it can take.
    Always(u32),
    /// It exceeds this MTU of datagrams, and its connection is not open.
    Unconnected(u32),
}

/// What a transmit must know of a route's state, in one word so that it is read at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct View(u64);

impl View {
    /// Every packet must take the lock.
    const LOCK_ALL: u64 = 1 << 0;
    /// Those that a connection could carry must.
    const LOCK_CONNECTABLE: u64 = 1 << 1;
    /// The upper half names a connection.
    const CONNECTED: u64 = 1 << 2;
    /// The view of no route.
    pub(super) const NONE: Self = Self(u64::MAX);
    /// The view of a route that has left the table.
    const REMOVED: Self = Self(Self::LOCK_ALL | (1 << 63));

    fn of(state: &RouteState) -> Self {
        let flag = |set: bool, bit: u64| if set { bit } else { 0 };
        let connection = match state.connection.id {
            Some(id) => Self::CONNECTED | (u64::from(id.tag) << 32) | (u64::from(id.channel) << 48),
            None => flag(state.connection.miss.report, Self::LOCK_CONNECTABLE),
        };
        Self(
            connection
                | flag(
                    state.path.report || !state.released.is_empty(),
                    Self::LOCK_ALL,
                ),
        )
    }

    /// Whether a packet may go without the lock, if it has a way.
    #[inline]
    pub(super) fn is_clear(self, connectable: bool) -> bool {
        let mask = if connectable {
            Self::LOCK_CONNECTABLE
        } else {
            0
        };
        self.0 & (Self::LOCK_ALL | mask) == 0
    }

    #[inline]
    pub(super) fn connection(self) -> Option<ConnectionId> {
        (self.0 & Self::CONNECTED != 0).then_some(ConnectionId {
            channel: (self.0 >> 48) as u8,
            tag: (self.0 >> 32) as u16,
        })
    }
}

/// What every queue reads of a peer or a group. It is replaced whole to change its next hop.
pub(super) struct Route {
    pub(super) key: Destination,
    /// The handle for its datagrams, and the LID that they go to.
    pub(super) next_hop: Option<(Ah, Lid)>,
    /// There for a peer. A route that replaces this one takes it over.
    pub(super) account: Option<Account>,
    view: Word,
    /// 1 if a packet has come this way since the last sweep.
    used: Word,
}

/// The rest of a route, under the table's lock.
struct RouteState {
    path: MissPolicy,
    connection: ConnectionRoute,
    parked: List,
    released: List,
}

impl Route {
    /// A route that holds its packets until the control plane has spoken.
    fn entry(
        key: Destination,
        next_hop: Option<(Ah, Lid)>,
        account: Option<Account>,
        flags: Flags,
    ) -> Result<NewEntry<Self, RouteState>> {
        let hold = |report| MissPolicy { hold: true, report };
        let state = RouteState {
            path: hold(false),
            connection: ConnectionRoute {
                id: None,
                miss: hold(true),
            },
            parked: List::default(),
            released: List::default(),
        };
        let route = Self {
            key,
            next_hop,
            account,
            view: Word::default(),
            used: Word::default(),
        };
        route.publish(&state);
        NewEntry::new(route, state, flags)
    }

    /// The route for the first packet to a destination. `turn` is for a peer's [`Account`].
    fn first(key: Destination, turn: u8) -> Result<NewEntry<Self, RouteState>> {
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let counters = (!key.gid.is_multicast()).then(|| Arc::new(PeerCounters::new(), flags));
        let account = counters
            .transpose()?
            .map(|counters| Account { counters, turn });
        Self::entry(key, None, account, flags)
    }

    pub(super) fn counters(&self) -> Option<&Arc<PeerCounters>> {
        self.account.as_ref().map(|account| &account.counters)
    }

    #[inline]
    pub(super) fn view(&self) -> View {
        View(self.view.get())
    }

    /// Notes a packet. Only the first after each sweep writes to the route.
    #[inline]
    pub(super) fn touch(&self) {
        if self.used.get() == 0 {
            self.used.set(1);
        }
    }

    /// Must follow each change of its state, under the lock.
    fn publish(&self, state: &RouteState) {
        self.view.set(View::of(state).0);
    }
}

/// Where a route's datagrams are to go from now on.
pub(crate) struct NextHop(NewEntry<Route, RouteState>);

impl NextHop {
    /// By a handle that leads to a LID, or nowhere.
    pub(crate) fn new(key: Destination, way: Option<(Ah, Lid)>) -> Result<Self> {
        Route::entry(key, way, None, GFP_KERNEL).map(Self)
    }
}

/// What the table's lock guards besides the routes.
struct Shared {
    population: Population,
    parking: Parking,
    /// The destination is kept in its parts, since its padding would double the list's size.
    reports: KVVec<(Gid, Qpn, Report)>,
    /// Packets to refuse, each with the MTU that it exceeds as its note.
    oversize: List,
    /// The same, for those that would fit their connection if it were open.
    unconnected: List,
    /// Each port has `2^lmc` LIDs.
    lmc: u8,
    /// How many peers have been admitted. It wraps.
    admitted: u8,
}

impl Shared {
    /// Returns false if there is no room.
    fn report(&mut self, path: &DataPath, key: Destination, report: Report) -> bool {
        if self.reports.is_empty() {
            path.control.wake();
        }
        let report = (key.gid, key.qpn, report);
        self.reports.push_within_capacity(report).is_ok()
    }

    /// The ICMP error may come back to this queue, so the control plane sends it.
    fn refuse(&mut self, path: &DataPath, packet: Packet, why: Oversize) -> Counter {
        let (list, mtu) = match why {
            Oversize::Always(mtu) => (&mut self.oversize, mtu),
            Oversize::Unconnected(mtu) => (&mut self.unconnected, mtu),
        };
        if list.len() < MAX_OVERSIZE {
            let mut skb = packet.skb;
            skb.set_note(mtu);
            list.push(skb);
            path.control.wake();
        }
        Counter::TxOversize
    }

    /// Accounts for a route that has left the table, and returns how many packets it had.
    fn bury(&mut self, route: &Route, state: &mut RouteState) -> u32 {
        route.view.set(View::REMOVED.0);
        self.population.remove(&route.key);
        self.parking.release(&mut state.parked).len() + take(&mut state.released).len()
    }
}

/// What the table has decided for a packet that was not dropped.
pub(super) enum Verdict {
    /// It may go, for as long as its route has this view.
    Pass(Packet, View),
    /// It waits at its route.
    Parked,
    /// It must follow these older packets of its queue.
    Behind(List, Packet),
}

struct RouteHash(HashKey);

impl KeyedHash for RouteHash {
    #[inline]
    fn hash(&self, gid: u128, qpn: u32) -> u32 {
        self.0.hash(gid, qpn)
    }
}

type Locked<'a> = Writer<'a, Route, RouteState, Shared>;

#[pin_data]
pub(super) struct Routes {
    hasher: RouteHash,
    #[pin]
    table: Table<Route, RouteState, Shared>,
}

impl Routes {
    pub(super) fn new() -> Result<Arc<Self>> {
        let shared = Shared {
            population: Population::default(),
            parking: Parking::default(),
            reports: KVVec::with_capacity(MAX_REPORTS, GFP_KERNEL)?,
            oversize: List::default(),
            unconnected: List::default(),
            lmc: 0,
            admitted: 0,
        };
        let this = try_pin_init!(Self {
            hasher: RouteHash(HashKey::random()),
            table <- Table::new(BUCKETS, shared),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    #[inline]
    pub(super) fn find<'a>(
        &'a self,
        reading: &'a Reading,
        last: &mut LastBucket,
        key: &Destination,
    ) -> Option<&'a Route> {
        let bucket = last.of(&self.hasher, key);
        self.table.find(reading, bucket, |route| route.key == *key)
    }

    /// Works on a route under the lock, if it exists.
    fn with<R>(
        &self,
        key: &Destination,
        work: impl FnOnce(&Route, &mut RouteState, &mut Shared) -> R,
    ) -> Option<R> {
        let (bucket, mut table) = (table::bucket(&self.hasher, key), self.table.lock());
        let (route, state, shared) = table.get(bucket, |route| route.key == *key)?;
        let result = work(route, state, shared);
        route.publish(state);
        Some(result)
    }

    /// Makes a route unless there is one, and tells the control plane.
    fn admit(
        table: &mut Locked<'_>,
        path: &DataPath,
        bucket: usize,
        key: Destination,
    ) -> Result<(), Counter> {
        if table.get(bucket, |route| route.key == key).is_some() {
            return Ok(());
        }
        if !key.gid.is_multicast() && !key.qpn.is_ordinary() {
            return Err(Counter::TxMalformed);
        }
        if !table.population.add(&key) {
            return Err(Counter::TxTableFull);
        }
        match Route::first(key, table.admitted) {
            Ok(entry) if table.report(path, key, Report::New) => {
                table.admitted = table
                    .admitted
                    .wrapping_add((!key.gid.is_multicast()).into());
                table.insert(bucket, entry);
                Ok(())
            }
            _ => {
                table.population.remove(&key);
                Err(Counter::TxTableFull)
            }
        }
    }

    /// Decides for a packet whose way is not clear. `mtu` is that of datagrams. An error is the cause
    /// for which it was dropped.
    #[cold]
    pub(super) fn consult(
        &self,
        path: &DataPath,
        (key, connectable): (Destination, bool),
        packet: Packet,
        mtu: u32,
    ) -> Result<Verdict, Counter> {
        let (bucket, mut table) = (table::bucket(&self.hasher, &key), self.table.lock());
        Self::admit(&mut table, path, bucket, key)?;
        let found = table.get(bucket, |route| route.key == key);
        let (route, state, shared) = found.ok_or(Counter::TxTableFull)?;
        route.touch();
        if state.path.report {
            state.path.report = !shared.report(path, key, Report::Traffic);
        }
        let connection = &mut state.connection;
        if connectable && connection.id.is_none() && connection.miss.report {
            connection.miss.report = !shared.report(path, key, Report::Connectable);
        }
        let queue = packet.skb.queue();
        let older = state.released.extract(|skb| skb.queue() == queue);
        route.publish(state);

        match &route.next_hop {
            _ if !older.is_empty() => return Ok(Verdict::Behind(older, packet)),
            _ if connectable && state.connection.id.is_some() => {
                return Ok(Verdict::Pass(packet, route.view()))
            }
            Some(_) if packet.needs() <= mtu => return Ok(Verdict::Pass(packet, route.view())),
            Some(_) if !state.connection.miss.hold => {
                return Err(shared.refuse(path, packet, Oversize::Unconnected(mtu)))
            }
            None if !state.path.hold => return Err(Counter::TxUnresolved),
            _ => shared.parking.park(&mut state.parked, packet.skb)?,
        }
        Ok(Verdict::Parked)
    }

    /// Drops a packet and has the control plane answer it. Returns the cause to count.
    #[cold]
    pub(super) fn refuse(&self, path: &DataPath, packet: Packet, why: Oversize) -> Counter {
        self.table.lock().refuse(path, packet, why)
    }

    /// Makes a [`Report::Probed`] if the packet is one.
    #[inline(never)]
    pub(super) fn report_probe(&self, path: &DataPath, route: &Route, packet: &Packet) {
        if packet.announces_us() && !route.key.gid.is_multicast() {
            self.table.lock().report(path, route.key, Report::Probed);
        }
    }

    /// A peer has said who it is, in a datagram or a connection request from `lid`.
    pub(super) fn heard(&self, path: &DataPath, key: Destination, lid: Lid) {
        self.with(&key, |route, _, shared| {
            let elsewhere = |(_, known): &(Ah, Lid)| !known.same_port(lid, shared.lmc);
            if !key.gid.is_multicast() && route.next_hop.as_ref().is_some_and(elsewhere) {
                shared.report(path, key, Report::Moved);
            }
        });
    }

    /// Takes the released packets of one queue, whose lock the caller holds.
    pub(super) fn take_released(&self, key: &Destination, queue: usize) -> List {
        let take = |_: &Route, state: &mut RouteState, _: &mut Shared| {
            state.released.extract(|skb| skb.queue() == queue)
        };
        self.with(key, take).unwrap_or_default()
    }
}
