// SPDX-License-Identifier: GPL-2.0

//! The peers that an interface sends to: a path for each, and perhaps connections.

use super::{
    bulk::Bulk,
    channels::Channels,
    outgoing::Outgoing,
    pass::{Change, Pass},
    paths::{Lookup, Paths},
    rows::{PeerRow, Row},
};
use crate::datapath::{Lane, MissPolicy, NextHop, Report, MAX_CONNECTIONS};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use proto::{
    address::{Destination, Gid, Lid, Qpn},
    diagnosis::LastError,
    path::{self, Event, Hint},
    rate::RateCode,
    time::{Failure, Time},
};
use rdma::{
    ah::{Ah, Handles},
    path::Path,
};

/// The stack repeats ARP or neighbour discovery after a second, if it has had no answer.
const REPEAT_MS: (u32, u32) = (500, 1500);

#[derive(Default)]
pub(super) struct Peer {
    pub(super) state: path::Path,
    /// The path that its packets take.
    pub(super) path: Option<Path>,
    /// The address handle for that path, which the peers on one port share.
    handle: Option<Arc<Ah>>,
    pub(super) outgoing: Outgoing,
    /// There from the first report of a lane until nothing is left to remember.
    bulk: Option<KBox<Bulk>>,
    idle_sweeps: u8,
    /// When it was last [`Report::Probed`].
    probed_at: Option<Time>,
    /// Its route must be brought up to date.
    outdated: bool,
    /// The last failure of a query.
    last_error: Option<(Time, LastError)>,
}

impl Peer {
    fn row(&self, key: Destination) -> Row {
        let errors = [self.last_error, self.outgoing.last_error];
        Row::Peer(PeerRow {
            key,
            state: PeerRow::state(self.state, self.path.is_some()),
            path: self
                .path
                .map(|path| (Lid(path.lid()), RateCode(path.rate()))),
            connection: PeerRow::connection(self.outgoing.phase()),
            connection_mtu: self.outgoing.mtu(),
            reconnections: self.outgoing.reconnections(),
            bulk_connections: self.bulk_connections() as u8,
            last_error: errors.into_iter().flatten().max_by_key(|&(at, _)| at),
        })
    }

    fn bulk_connections(&self) -> usize {
        self.bulk.as_ref().map_or(0, |bulk| bulk.open())
    }

    /// Closes its connections, and forgets their failures.
    fn disconnect(&mut self, pass: &Pass<'_>, key: Destination) {
        self.outgoing.reset(pass, key);
        if let Some(mut bulk) = self.bulk.take() {
            bulk.reset(pass, key);
        }
    }

    /// The bulk connection of a lane is worth opening. Without memory, the lane counts afresh.
    fn want_bulk(&mut self, pass: &Pass<'_>, key: Destination, lane: u8) {
        self.bulk = self
            .bulk
            .take()
            .or_else(|| Bulk::new(pass.config.mode).ok());
        match (&mut self.bulk, pass.datapath.routes()) {
            (Some(bulk), _) => bulk.want(lane),
            (None, Some(routes)) => routes.set_lane(&key, lane.into(), Lane::Counting),
            (None, None) => {}
        }
    }

    /// Counts a sweep. If that makes it too old, ends all that it has and returns true.
    fn expire(&mut self, pass: &Pass<'_>, key: Destination) -> bool {
        let expired = pass.expire(key, &mut self.idle_sweeps);
        if expired {
            self.disconnect(pass, key);
            pass.status.remove(key);
        }
        expired
    }

    fn step(&mut self, pass: &Pass<'_>, key: Destination, event: Event) {
        let old = self.state;
        self.state.step(event, pass.now);
        if self.state != old {
            self.outdated = true;
            pass.debug(format_args!("path to {}: {:?}", key.gid, self.state));
        }
    }

    fn lid(&self) -> Option<Lid> {
        self.path.map(|path| Lid(path.lid()))
    }

    /// Makes `path` its own, and returns the next hop for its route.
    fn adopt(
        &mut self,
        pass: &Pass<'_>,
        key: Destination,
        handles: &HandleSource<'_>,
        mut path: Path,
    ) -> Result<NextHop> {
        let lid = Lid(path.lid());
        path.set_rate(pass.found.rate.cap(RateCode(path.rate())).0);
        let ah = handles.for_path(pass, key.gid, &path)?;
        let next_hop = NextHop::new(key, Some((ah.clone(), lid)))?;
        if let Some(old) = self.lid().filter(|&old| old != lid) {
            // Whoever is heard from the old LID next has moved there.
            pass.datapath.lids(|lids| lids.known.remove(old));
            self.disconnect(pass, key);
        }
        (self.path, self.handle, self.outdated) = (Some(path), Some(ah), true);
        Ok(next_hop)
    }

    /// Looks for its path if that is due, and returns the next hop if it has a new one. A peer
    /// with no path takes the last one to its port until the SA has answered.
    fn resolve(
        &mut self,
        pass: &Pass<'_>,
        key: Destination,
        handles: &HandleSource<'_>,
        paths: &mut Paths,
        traffic_class: u8,
    ) -> Option<NextHop> {
        self.step(pass, key, Event::Tick);
        if !self.state.wants_answer() {
            return None;
        }
        let last_known = match self.path {
            None => paths.cache.hint(key.gid, Hint::NewPeer),
            Some(_) => None,
        };
        let mut lookup = paths.look_up(pass, key.gid, traffic_class);
        if !matches!(lookup, Lookup::NoRoom) {
            self.step(pass, key, Event::Turn);
        }
        if let Lookup::Found {
            record,
            is_outdated,
        } = lookup
        {
            if let Ok(next_hop) = self.adopt(pass, key, handles, record) {
                self.step(pass, key, Event::Answered);
                if is_outdated {
                    self.step(pass, key, Event::Moved);
                }
                return Some(next_hop);
            }
            lookup = paths.fail(pass, key.gid, Failure::Local);
        }
        if let Lookup::Failed(why, entropy) = lookup {
            if let Some(error) = LastError::of_request(why) {
                self.last_error = Some((pass.now, error));
            }
            self.step(pass, key, Event::Failed(why, entropy));
        }
        self.adopt(pass, key, handles, last_known?.record).ok()
    }

    /// Doubts its path if a probe, or our answer to its own, seems not to have reached it.
    fn probed(&mut self, pass: &Pass<'_>, key: Destination, paths: &Paths) {
        let is_repeat =
            |last: Time| (last.after(REPEAT_MS.0)..last.after(REPEAT_MS.1)).contains(&pass.now);
        if !self.probed_at.replace(pass.now).is_some_and(is_repeat) {
            return;
        }
        let cached = paths.cache.hint(key.gid, Hint::RepeatedProbe);
        // Another interface may have found the port at a new LID already.
        if cached.is_none_or(|cached| !cached.trust.holds() || Some(cached.lid()) != self.lid()) {
            self.step(pass, key, Event::Doubt);
        }
    }

    /// Whether only a report or a new subnet manager can give it work.
    fn is_quiet(&self) -> bool {
        matches!(self.state, path::Path::Known(_) | path::Path::Idle(_))
            && self.outgoing.is_unused()
            && self.bulk.is_none()
    }

    fn publish(&self, pass: &Pass<'_>, key: Destination, next_hop: Option<NextHop>) {
        let miss = MissPolicy {
            hold: self.state.holds_packets(),
            report: matches!(self.state, path::Path::Idle(_)),
        };
        pass.datapath
            .set_route(key, next_hop, miss, Some(self.outgoing.route()));
        pass.status.update(self.row(key));
    }
}

/// Where a peer gets the address handle for a path.
struct HandleSource<'a> {
    handles: &'a Arc<Handles>,
    others: &'a RBTree<Destination, Peer>,
}

impl HandleSource<'_> {
    /// That of the first other peer on the port `gid` if it will do, and otherwise a new one.
    fn for_path(&self, pass: &Pass<'_>, gid: Gid, path: &Path) -> Result<Arc<Ah>> {
        let qpn = Qpn::new(0);
        let cursor = self.others.cursor_lower_bound(&Destination { gid, qpn });
        let first = cursor.as_ref().map(|cursor| cursor.current().1);
        let alike = first.filter(|peer| peer.path.is_some_and(|it| it.leads_like(path)));
        match alike.and_then(|peer| peer.handle.clone()) {
            Some(ah) => Ok(ah),
            None => Ok(Arc::new(
                self.handles.for_path(&pass.port.verbs, path)?,
                GFP_KERNEL,
            )?),
        }
    }
}

pub(super) struct Peers {
    /// Those with a query, a connection or a deadline, which each pass looks at.
    busy: RBTree<Destination, Peer>,
    /// The rest, which cost a pass nothing. Moving a peer between the two allocates no memory.
    quiet: RBTree<Destination, Peer>,
    pub(super) paths: Paths,
    /// Each port has `2^lmc` LIDs.
    lmc: u8,
}

impl Peers {
    pub(super) fn new(paths: Paths, lmc: u8) -> Self {
        Self {
            busy: RBTree::new(),
            quiet: RBTree::new(),
            paths,
            lmc,
        }
    }

    /// Every peer, in order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Destination, &Peer)> {
        let (mut busy, mut quiet) = (self.busy.iter().peekable(), self.quiet.iter().peekable());
        core::iter::from_fn(move || {
            busy.next_if(|(key, _)| quiet.peek().is_none_or(|(other, _)| key < other))
                .or_else(|| quiet.next())
        })
    }

    pub(super) fn close(mut self, pass: &Pass<'_>) {
        for (&key, peer) in self.busy.iter_mut() {
            peer.disconnect(pass, key);
        }
    }

    /// A peer that is about to get work, and so is no longer set aside.
    fn make_busy(&mut self, key: Destination) -> Option<&mut Peer> {
        if let Some(node) = self.quiet.remove_node(&key) {
            self.busy.insert(node);
        }
        self.busy.get_mut(&key)
    }

    /// The first peer from `from` on, and the LID that its path leads to.
    fn first_from(&self, from: Destination) -> Option<(Destination, Option<Lid>)> {
        let first = |tree: &RBTree<Destination, Peer>| {
            let cursor = tree.cursor_lower_bound(&from)?;
            let (&key, peer) = cursor.current();
            Some((key, peer.lid()))
        };
        [&self.busy, &self.quiet]
            .into_iter()
            .filter_map(first)
            .min_by_key(|&(key, _)| key)
    }

    /// Has each peer on the port `gid` look for its path again, if that leads to another port than
    /// `lid`. Returns whether there was one.
    fn relocate(&mut self, pass: &Pass<'_>, gid: Gid, lid: Lid) -> bool {
        let (mut qpn, mut moved) = (Qpn::new(0), false);
        while let Some((key, known)) = self.first_from(Destination { gid, qpn }) {
            if key.gid != gid || !key.qpn.is_ordinary() {
                break;
            }
            if known.is_some_and(|known| !known.same_port(lid, self.lmc)) {
                if let Some(peer) = self.make_busy(key) {
                    peer.step(pass, key, Event::Moved);
                    moved = true;
                }
            }
            qpn = Qpn::new(key.qpn.get() + 1);
        }
        moved
    }

    /// A datagram says that the port `gid` has `lid`. Returns whether that gives a peer work.
    pub(super) fn heard_from(&mut self, pass: &Pass<'_>, gid: Gid, lid: Lid) -> bool {
        let cached = self.paths.cache.get(gid);
        if cached.is_some_and(|cached| !cached.lid().same_port(lid, self.lmc)) {
            self.paths.note_move(gid);
        }
        self.relocate(pass, gid, lid)
    }

    pub(super) fn report(&mut self, pass: &Pass<'_>, key: Destination, report: Report) -> Result {
        if report == Report::New && self.make_busy(key).is_none() {
            let (node, peer) = (RBTreeNodeReservation::new(GFP_KERNEL)?, Peer::default());
            pass.status.insert(peer.row(key))?;
            self.busy.insert(node.into_node(key, peer));
        }
        if report == Report::Moved {
            self.paths.note_move(key.gid);
        }
        self.make_busy(key);
        // It may have aged out since the report was made.
        let Some(peer) = self.busy.get_mut(&key) else {
            return Ok(());
        };
        peer.outdated = true;
        match report {
            Report::Connectable => peer.outgoing.want(pass, key),
            Report::Bulk(lane) => peer.want_bulk(pass, key, lane),
            Report::Moved => peer.step(pass, key, Event::Moved),
            Report::Probed => peer.probed(pass, key, &self.paths),
            Report::New | Report::Traffic => {}
        }
        peer.step(pass, key, Event::Traffic);
        Ok(())
    }

    /// Acts on a new subnet manager, a sweep and the answers to path queries.
    pub(super) fn take_news(&mut self, pass: &Pass<'_>, sweep: bool) {
        if pass.has(Change::SubnetManager) {
            let wake = |node| drop(self.busy.insert(node));
            super::tree::sift(&mut self.quiet, |_, _| false, wake);
        }
        for peers in [&mut self.quiet, &mut self.busy]
            .into_iter()
            .filter(|_| sweep)
        {
            super::tree::retain(peers, |key, peer| !peer.expire(pass, key));
        }
        while let Some((gid, lookup)) = self.paths.take_answer(pass) {
            if let Lookup::Found { record, .. } = lookup {
                self.relocate(pass, gid, Lid(record.lid()));
            }
        }
    }

    /// Moves each busy peer's path and connection on. `learn` gets the LID of each fresh path.
    pub(super) fn resolve_and_connect(
        &mut self,
        pass: &mut Pass<'_>,
        handles: &Arc<Handles>,
        channels: &mut Channels,
        traffic_class: u8,
        mut learn: impl FnMut(&Pass<'_>, Lid),
    ) {
        let connected = self.busy.values().filter(|it| it.outgoing.has_queue_pair());
        let mut room = usize::from(MAX_CONNECTIONS).saturating_sub(connected.count());
        let bulk = self.busy.values().filter_map(|it| it.bulk.as_ref());
        let mut bulk_count = bulk.map(|bulk| bulk.requested()).sum();
        let others = &self.quiet;
        let handles = &HandleSource { handles, others };
        for (&key, peer) in self.busy.iter_mut() {
            let next_hop = peer.resolve(pass, key, handles, &mut self.paths, traffic_class);
            let is_answered = next_hop.is_some() && matches!(peer.state, path::Path::Known(_));
            if let Some(lid) = peer.lid().filter(|_| is_answered) {
                learn(pass, lid);
            }
            let path = peer.path.as_ref();
            let mut broke = peer.outgoing.advance(pass, key, path, channels, &mut room);
            if let Some(bulk) = &mut peer.bulk {
                let open = bulk.open();
                broke |= bulk.advance(pass, key, path, channels, &mut bulk_count);
                peer.outdated |= bulk.open() != open;
                peer.bulk.take_if(|bulk| bulk.is_unused(pass.now));
            }
            if broke {
                self.paths.cache.doubt(key.gid);
            }
            if broke || pass.has(Change::SubnetManager) {
                peer.step(pass, key, Event::Doubt);
            }
            pass.wake_at(peer.state.deadline());
            if core::mem::take(&mut peer.outdated) | peer.outgoing.take_change() {
                peer.publish(pass, key, next_hop);
            }
        }
        pass.has_bulk_connections |= bulk_count > 0;
        self.paths.forget_answers();
        let rest = |node| drop(self.quiet.insert(node));
        super::tree::sift(&mut self.busy, |_, peer| !peer.is_quiet(), rest);
    }
}
