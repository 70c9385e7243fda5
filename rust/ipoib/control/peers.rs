// SPDX-License-Identifier: GPL-2.0

//! The peers that an interface sends to: a path for each, and perhaps a connection.

use super::{
    channels::Channels,
    fabric::{Age, Identity},
    moves::MoveDetector,
    outgoing::Outgoing,
    pass::{failure, LogOnce, Pass},
    queues::Queues,
    rows::{PeerRow, Row},
    Change,
};
use crate::{
    counters::Counter,
    datapath::{MissPolicy, NextHop, Report, MAX_CONNECTIONS},
    params,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};
use net::skb::Skb;
use proto::{
    address::{Destination, Gid, Lid, Qpn},
    diagnosis::LastError,
    path::{self, Event, MAX_QUERIES},
    rate::RateCode,
    time::{Failure, Time},
};
use rdma::path::{Path, Query, Target};

/// The stack repeats ARP or neighbour discovery after a second, if it has had no answer.
const REPEAT_MS: (u32, u32) = (500, 1500);

#[derive(Default)]
pub(super) struct Peer {
    pub(super) state: path::Path,
    query: Option<Query>,
    /// The last answer.
    pub(super) path: Option<Path>,
    pub(super) outgoing: Outgoing,
    age: Age,
    /// It moved after its query was sent, so the answer may be out of date.
    moved_since_query: bool,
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
            last_error: errors.into_iter().flatten().max_by_key(|&(at, _)| at),
        })
    }

    /// Counts a sweep. If that makes it too old, ends all that it has and returns true.
    fn expire(&mut self, pass: &Pass<'_>, key: Destination) -> bool {
        let expired = self.age.sweep(pass, &key);
        if expired {
            self.outgoing.reset(pass, key);
            pass.status.remove(key);
        }
        expired
    }

    /// Returns whether to send a query.
    fn step(&mut self, pass: &Pass<'_>, key: Destination, event: Event) -> bool {
        let old = self.state;
        let ask = self.state.step(event, pass.now);
        if self.state != old {
            self.outdated = true;
            pass.debug(
                &params::DEBUG,
                format_args!("path to {}: {:?}", key.gid, self.state),
            );
        }
        ask
    }

    fn fail(&mut self, pass: &Pass<'_>, key: Destination, log_once: &mut LogOnce, why: Failure) {
        if let Some(error) = LastError::of_request(why) {
            pass.counters.bump(Counter::PathFailures);
            self.last_error = Some((pass.now, error));
        }
        log_once.log(pass, why, format_args!("find a path to {}", key.gid));
        self.step(pass, key, Event::Failed(why, kext::random_u32()));
    }

    /// Takes the answer to its query, if that has come, and returns the new next hop and its LID.
    fn collect(
        &mut self,
        pass: &Pass<'_>,
        key: Destination,
        queues: &Queues,
        log_once: &mut LogOnce,
    ) -> Option<(NextHop, Lid)> {
        let answer = self.query.as_ref()?.answer()?;
        self.query = None;
        let moved = core::mem::take(&mut self.moved_since_query);
        pass.trace_sa(c"path_answer", key.gid, &answer);
        let found = answer.map_err(failure).and_then(|mut path| {
            path.set_rate(pass.found.rate.cap(RateCode(path.rate())).0);
            let ah = queues.handles.for_path(&pass.port.verbs, &path);
            let next_hop = ah.and_then(|ah| NextHop::new(key, Some((ah, Lid(path.lid())))));
            Ok((next_hop.map_err(|_| Failure::Local)?, path))
        });
        let (next_hop, path) = match found {
            Ok(found) => found,
            Err(why) => {
                self.fail(pass, key, log_once, why);
                return None;
            }
        };
        log_once.reset();
        self.step(pass, key, Event::Answered);
        if let Some(old) = self
            .path
            .replace(path)
            .filter(|old| old.lid() != path.lid())
        {
            // Whoever is heard from the old LID next has moved there.
            pass.datapath.forget_lid(Lid(old.lid()));
            self.outgoing.reset(pass, key);
        } else if moved {
            self.step(pass, key, Event::Moved);
        }
        Some((next_hop, Lid(path.lid())))
    }

    /// Doubts its path if a probe, or our answer to its own, seems not to have reached it.
    fn probed(&mut self, pass: &Pass<'_>, key: Destination) {
        let is_repeat =
            |last: Time| (last.after(REPEAT_MS.0)..last.after(REPEAT_MS.1)).contains(&pass.now);
        if self.probed_at.replace(pass.now).is_some_and(is_repeat) {
            self.step(pass, key, Event::Doubt);
        }
    }

    /// Whether only a report or a new subnet manager can give it work.
    fn is_quiet(&self) -> bool {
        matches!(self.state, path::Path::Known(_) | path::Path::Idle(_))
            && self.outgoing.is_unused()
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

pub(super) struct Peers {
    /// Those with a query, a connection or a deadline, which each pass looks at.
    busy: RBTree<Destination, Peer>,
    /// The rest, which cost a pass nothing. Moving a peer between the two allocates no memory.
    quiet: RBTree<Destination, Peer>,
    identity: Identity,
    log_once: LogOnce,
}

impl Peers {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            busy: RBTree::new(),
            quiet: RBTree::new(),
            identity,
            log_once: LogOnce::default(),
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
            peer.outgoing.reset(pass, key);
        }
    }

    /// A peer that is about to get work, and so is no longer set aside.
    fn make_busy(&mut self, key: Destination) -> Option<&mut Peer> {
        if let Some(node) = self.quiet.remove_node(&key) {
            self.busy.insert(node);
        }
        self.busy.get_mut(&key)
    }

    /// Refuses a packet that only the connection to `key` could have carried.
    pub(super) fn refuse(&mut self, pass: &Pass<'_>, key: Destination, skb: Skb) {
        if let Some(peer) = self.make_busy(key) {
            peer.outgoing.refuse(pass, key, skb);
        }
    }

    /// The first peer from `from` on, and the LID that its path leads to.
    fn first_from(&self, from: Destination) -> Option<(Destination, Option<Lid>)> {
        let first = |tree: &RBTree<Destination, Peer>| {
            let cursor = tree.cursor_lower_bound(&from)?;
            let (&key, peer) = cursor.current();
            Some((key, peer.path.map(|path| Lid(path.lid()))))
        };
        [&self.busy, &self.quiet]
            .into_iter()
            .filter_map(first)
            .min_by_key(|&(key, _)| key)
    }

    /// Doubts the path of each peer on the port `gid` that leads to another port than `lid`. Returns
    /// whether there was one.
    pub(super) fn relocate(&mut self, pass: &Pass<'_>, gid: Gid, lid: Lid, lmc: u8) -> bool {
        let (mut qpn, mut moved) = (Qpn::new(0), false);
        while let Some((key, known)) = self.first_from(Destination { gid, qpn }) {
            if key.gid != gid || !key.qpn.is_ordinary() {
                break;
            }
            if known.is_some_and(|known| !known.same_port(lid, lmc)) {
                moved |= self.report(pass, key, Report::Moved).is_ok();
            }
            qpn = Qpn::new(key.qpn.get() + 1);
        }
        moved
    }

    pub(super) fn report(&mut self, pass: &Pass<'_>, key: Destination, report: Report) -> Result {
        if report == Report::New && self.make_busy(key).is_none() {
            let (node, peer) = (RBTreeNodeReservation::new(GFP_KERNEL)?, Peer::default());
            pass.status.insert(peer.row(key))?;
            self.busy.insert(node.into_node(key, peer));
        }
        // It may have aged out since the report was made.
        let Some(peer) = self.make_busy(key) else {
            return Ok(());
        };
        peer.outdated = true;
        match report {
            Report::Connectable => peer.outgoing.want(pass, key),
            Report::Moved => {
                peer.moved_since_query = peer.query.is_some();
                peer.step(pass, key, Event::Moved);
            }
            Report::Probed => peer.probed(pass, key),
            Report::New | Report::Traffic => {}
        }
        peer.step(pass, key, Event::Traffic);
        Ok(())
    }

    pub(super) fn reconcile(
        &mut self,
        pass: &mut Pass<'_>,
        queues: &Queues,
        channels: &mut Channels,
        moves: &mut MoveDetector,
        traffic_class: u8,
        sweep: bool,
    ) {
        if pass.has(Change::SubnetManager) {
            let wake = |node| drop(self.busy.insert(node));
            super::tree::sift(&mut self.quiet, |_, _| false, wake);
        } else if sweep {
            super::tree::retain(&mut self.quiet, |key, peer| !peer.expire(pass, key));
        }
        let (mut asking, mut connected) = (0, 0);
        super::tree::retain(&mut self.busy, |key, peer| {
            if sweep && peer.expire(pass, key) {
                return false;
            }
            asking += usize::from(
                peer.query
                    .as_ref()
                    .is_some_and(|query| query.answer().is_none()),
            );
            connected += usize::from(peer.outgoing.has_queue_pair());
            true
        });

        let mut connections = usize::from(MAX_CONNECTIONS).saturating_sub(connected);
        let mut opened = false;
        for (&key, peer) in self.busy.iter_mut() {
            let (next_hop, lid) = peer.collect(pass, key, queues, &mut self.log_once).unzip();
            if let Some(lid) = lid {
                moves.learn(pass, key.gid, lid);
            }
            let was_open = peer.outgoing.is_open();
            let broke =
                peer.outgoing
                    .reconcile(pass, key, peer.path.as_ref(), channels, &mut connections);
            opened |= peer.outgoing.is_open() && !was_open;
            if broke || pass.has(Change::SubnetManager) {
                peer.step(pass, key, Event::Doubt);
            }
            peer.step(pass, key, Event::Tick);
            if asking < MAX_QUERIES && peer.step(pass, key, Event::Turn) {
                let target = Target::Gid(key.gid.to_bytes());
                let query = self.identity.query_path(pass, target, traffic_class);
                pass.trace_sa(c"path_query", key.gid, &query);
                match query {
                    Ok(query) => {
                        (peer.query, asking) = (Some(query), asking + 1);
                    }
                    Err(error) => peer.fail(pass, key, &mut self.log_once, failure(error)),
                }
            }
            pass.wake_at(peer.state.deadline());
            if core::mem::take(&mut peer.outdated) | peer.outgoing.take_change() {
                peer.publish(pass, key, next_hop);
            }
        }
        // A host that reloads its driver or fails over comes back as another peer, and nothing says
        // which. A path MTU that is raised for nothing costs one packet to lower again.
        if opened {
            let closed = self
                .busy
                .values_mut()
                .filter(|peer| !peer.outgoing.is_open());
            for peer in closed {
                peer.outgoing.forget_lowered(pass);
            }
        }
        let rest = |node| drop(self.quiet.insert(node));
        super::tree::sift(&mut self.busy, |_, peer| !peer.is_quiet(), rest);
    }
}
