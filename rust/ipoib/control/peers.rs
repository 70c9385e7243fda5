// SPDX-License-Identifier: GPL-2.0

//! The peers that an interface sends to: a path for each, and perhaps a connection.

use super::{
    event,
    fabric::{Age, Identity},
    outgoing::Outgoing,
    pass::{failure, Complaint, Pass},
    queues::{ConnectedCq, Queues},
};
use crate::{
    counters::Counter,
    params, tag,
    tx::{table::Advice, Report},
};
use kernel::{prelude::*, rbtree::RBTree};
use proto::{
    address::{Destination, Lid},
    path::{self, Event, MAX_QUERIES},
    rate::RateCode,
    time::Failure,
};
use rdma::{
    ah::Ah,
    path::{Ends, Path, Query},
};

#[derive(Default)]
pub(super) struct Peer {
    pub(super) state: path::Path,
    query: Option<Query>,
    /// The last answer.
    pub(super) path: Option<Path>,
    pub(super) outgoing: Outgoing,
    age: Age,
    /// Its entry in the transmit table must be brought up to date.
    outdated: bool,
}

impl Peer {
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

    fn fail(&mut self, pass: &Pass<'_>, key: Destination, complaint: &mut Complaint, why: Failure) {
        if why != Failure::NotReady {
            pass.dev.counters.bump(Counter::PathFailures);
        }
        complaint.make(pass, why, format_args!("find a path to {}", key.gid));
        self.step(pass, key, Event::Failed(why, kext::random_u32()));
    }

    /// Takes the answer to its query, if that has come, and returns a handle for the new path.
    fn collect(
        &mut self,
        pass: &Pass<'_>,
        key: Destination,
        queues: &Queues,
        complaint: &mut Complaint,
    ) -> Option<(Ah, Lid)> {
        let answer = self.query.as_ref()?.answer()?;
        self.query = None;
        pass.trace_sa(c"path_answer", key.gid, &answer);
        let found = answer.map_err(failure).and_then(|mut path| {
            path.set_rate(pass.settings.rate.cap(RateCode(path.rate())).0);
            let ah = queues.handles.for_path(&pass.dev.port.verbs, &path);
            Ok((ah.map_err(|_| Failure::Local)?, path))
        });
        let (ah, path) = found
            .inspect_err(|&why| self.fail(pass, key, complaint, why))
            .ok()?;
        complaint.withdraw();
        self.step(pass, key, Event::Answered);
        if self
            .path
            .replace(path)
            .is_some_and(|old| old.lid() != path.lid())
        {
            self.outgoing.reset(pass, key);
        }
        Some((ah, Lid(path.lid())))
    }

    fn publish(&self, pass: &Pass<'_>, key: Destination, ah: Option<(Ah, Lid)>) {
        pass.tx(|tx| {
            if let Some(entry) = tx.entry(&key) {
                entry.ah = ah.or(entry.ah.take());
                entry.path = Advice {
                    hold: self.state.holds_packets(),
                    report: matches!(self.state, path::Path::Idle(_)),
                };
                (entry.channel, entry.connection) = self.outgoing.advice();
            }
            tx.release(&key);
        });
    }
}

pub(super) struct Peers {
    pub(super) all: RBTree<Destination, Peer>,
    identity: Identity,
    complaint: Complaint,
}

impl Peers {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            all: RBTree::new(),
            identity,
            complaint: Complaint::default(),
        }
    }

    pub(super) fn close(mut self, pass: &Pass<'_>) {
        self.all
            .iter_mut()
            .for_each(|(&key, peer)| peer.outgoing.reset(pass, key));
    }

    pub(super) fn report(&mut self, pass: &Pass<'_>, key: Destination, report: Report) -> Result {
        if report == Report::New && self.all.get(&key).is_none() {
            self.all
                .try_create_and_insert(key, Peer::default(), GFP_KERNEL)?;
        }
        // It may have aged out since the report was made.
        let Some(peer) = self.all.get_mut(&key) else {
            return Ok(());
        };
        peer.outdated = true;
        match report {
            Report::Connectable => peer.outgoing.want(pass, key),
            Report::Moved => drop(peer.step(pass, key, Event::Doubt)),
            Report::New | Report::Traffic => {}
        }
        peer.step(pass, key, Event::Traffic);
        Ok(())
    }

    pub(super) fn tend(
        &mut self,
        pass: &mut Pass<'_>,
        queues: &Queues,
        cq: &mut ConnectedCq,
        traffic_class: u8,
        sweep: bool,
    ) {
        let (mut asking, mut connected) = (0, 0);
        super::retain(&mut self.all, |key, peer| {
            if sweep && peer.age.sweep(pass, &key) {
                peer.outgoing.reset(pass, key);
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

        let mut connections = usize::from(tag::CHANNELS).saturating_sub(connected);
        for (&key, peer) in self.all.iter_mut() {
            let ah = peer.collect(pass, key, queues, &mut self.complaint);
            let broke = peer
                .outgoing
                .tend(pass, key, peer.path.as_ref(), cq, &mut connections);
            if broke || pass.has(event::NEW_MANAGER) {
                peer.step(pass, key, Event::Doubt);
            }
            peer.step(pass, key, Event::Tick);
            if asking < MAX_QUERIES && peer.step(pass, key, Event::Turn) {
                let ends = Ends {
                    source: self.identity.gid.to_bytes(),
                    destination: key.gid.to_bytes(),
                    pkey: self.identity.pkey.get(),
                    traffic_class,
                };
                let query = Query::new(&pass.dev.port.verbs, &ends, pass.dev.waker.clone());
                pass.trace_sa(c"path_query", key.gid, &query);
                match query {
                    Ok(query) => {
                        pass.dev.counters.bump(Counter::PathQueries);
                        (peer.query, asking) = (Some(query), asking + 1);
                    }
                    Err(error) => peer.fail(pass, key, &mut self.complaint, failure(error)),
                }
            }
            pass.wake_at(peer.state.deadline());
            if core::mem::take(&mut peer.outdated) | peer.outgoing.take_change() {
                peer.publish(pass, key, ah);
            }
        }
    }
}
