// SPDX-License-Identifier: GPL-2.0

//! Finding the path to a port: in the cache, or by one query that all peers on that port wait for.

use super::{
    pass::Pass,
    sa::{failure, LogOnce, Requester},
};
use crate::{counters::Counter, path_cache::SharedPaths};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};
use proto::{address::Gid, path::MAX_QUERIES, time::Failure};
use rdma::path::{Path, Query, Target};

/// How far the search for a path has come.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    /// Too many queries are out, so it has not begun.
    NoRoom,
    /// A query is out.
    Pending,
    /// `is_outdated` says that the port moved after the query was sent.
    Found { record: Path, is_outdated: bool },
    /// The number is random, and the same for all who waited, so that they also try again together.
    Failed(Failure, u32),
}

/// A query, and then its result until the end of the pass that saw it.
struct PortQuery {
    query: Option<Query>,
    result: Lookup,
    /// The port has been heard from another LID since the query was sent.
    has_moved: bool,
}

pub(super) struct Paths {
    pub(super) cache: SharedPaths,
    queries: RBTree<Gid, PortQuery>,
    /// How many of them are out.
    pending: usize,
    requester: Requester,
    log_once: LogOnce,
}

impl Paths {
    pub(super) fn new(requester: Requester, cache: SharedPaths) -> Self {
        Self {
            cache,
            queries: RBTree::new(),
            pending: 0,
            requester,
            log_once: LogOnce::default(),
        }
    }

    /// The port `gid` has been heard from another LID than its path leads to.
    pub(super) fn note_move(&mut self, gid: Gid) {
        self.cache.doubt(gid);
        if let Some(query) = self.queries.get_mut(&gid) {
            query.has_moved = true;
        }
    }

    /// Counts and logs a failure to find or to use a path.
    pub(super) fn fail(&mut self, pass: &Pass<'_>, gid: Gid, why: Failure) -> Lookup {
        if why != Failure::NotReady {
            pass.counters.bump(Counter::PathFailures);
        }
        self.log_once
            .log(pass, why, format_args!("find a path to {gid}"));
        Lookup::Failed(why, kext::random_u32())
    }

    /// Ends a query that has been answered or has failed, if there is one, and returns its result.
    pub(super) fn take_answer(&mut self, pass: &Pass<'_>) -> Option<(Gid, Lookup)> {
        let (gid, answer, has_moved) = self.queries.iter_mut().find_map(|(&gid, one)| {
            let answer = one.query.as_ref()?.answer()?;
            one.query = None;
            Some((gid, answer, one.has_moved))
        })?;
        self.pending -= 1;
        pass.trace_sa(c"path_answer", gid, &answer);
        let result = match answer {
            Ok(record) => self.accept(gid, record, has_moved),
            Err(error) => self.fail(pass, gid, failure(error)),
        };
        self.queries.get_mut(&gid)?.result = result;
        Some((gid, result))
    }

    fn accept(&mut self, gid: Gid, record: Path, has_moved: bool) -> Lookup {
        let old = self.cache.get(gid);
        let is_outdated = has_moved && old.is_none_or(|old| old.record.lid() == record.lid());
        self.log_once.reset();
        self.cache.store(gid, record);
        if is_outdated {
            self.cache.doubt(gid);
        }
        Lookup::Found {
            record,
            is_outdated,
        }
    }

    /// Looks for the path to `gid`, and asks the SA unless it is known or has been asked for.
    pub(super) fn look_up(&mut self, pass: &Pass<'_>, gid: Gid, traffic_class: u8) -> Lookup {
        if let Some(query) = self.queries.get(&gid) {
            return query.result;
        }
        if let Some(path) = self.cache.get(gid).filter(|path| path.trust.holds()) {
            return Lookup::Found {
                record: path.record,
                is_outdated: false,
            };
        }
        if self.pending >= MAX_QUERIES {
            return Lookup::NoRoom;
        }
        let Ok(node) = RBTreeNodeReservation::new(GFP_KERNEL) else {
            return self.fail(pass, gid, Failure::Local);
        };
        let target = Target::Gid(gid.to_bytes());
        let query = self.requester.query_path(pass, target, traffic_class);
        pass.trace_sa(c"path_query", gid, &query);
        let result = match &query {
            Ok(_) => Lookup::Pending,
            Err(error) => self.fail(pass, gid, failure(*error)),
        };
        self.pending += usize::from(query.is_ok());
        let query = PortQuery {
            query: query.ok(),
            result,
            has_moved: false,
        };
        self.queries.insert(node.into_node(gid, query));
        result
    }

    /// Forgets the queries that have ended, once every peer has seen their results.
    pub(super) fn forget_answers(&mut self) {
        super::tree::retain(&mut self.queries, |_, one| one.query.is_some());
    }
}
