// SPDX-License-Identifier: GPL-2.0

//! Finding out which port has a LID that datagrams come from, in case a peer has moved there.

use super::{pass::Pass, peers::Peers, sa::Requester};
use crate::datapath::{LidSet, UnknownSender};
use core::mem::swap;
use kernel::prelude::*;
use proto::{
    address::{Gid, Lid},
    time::Time,
};
use rdma::path::{Path, Query, Target};

/// The most LIDs that are being asked about. The receive path keeps a few more waiting.
const MAX_LID_QUERIES: usize = 8;
/// How long a question waits. Our reply to the packet often finds the path meanwhile.
const GRACE_MS: u32 = 50;
/// How often the SA is asked. While it is assigning LIDs, it may not know this one yet.
const TRIES: u8 = 4;

/// A question to the SA about one LID.
struct LidQuery {
    lid: Lid,
    ask_at: Time,
    query: Option<Query>,
    failures: u8,
}

impl LidQuery {
    /// Returns the path to the port that has the LID, or an error, once there is either.
    fn poll(
        &mut self,
        pass: &mut Pass<'_>,
        requester: Requester,
        traffic_class: u8,
    ) -> Option<Result<Path>> {
        if let Some(query) = &self.query {
            return query.answer();
        }
        if pass.now < self.ask_at {
            pass.wake_at(Some(self.ask_at));
            return None;
        }
        match requester.query_path(pass, Target::Lid(self.lid.0), traffic_class) {
            Ok(query) => self.query = Some(query),
            Err(error) => return Some(Err(error)),
        }
        None
    }

    /// Counts a failure, and returns whether the SA will be asked again.
    fn retry(&mut self, pass: &mut Pass<'_>) -> bool {
        (self.query, self.failures) = (None, self.failures + 1);
        self.ask_at = pass.now.backoff(self.failures, 1_000, kext::random_u32());
        pass.wake_at(Some(self.ask_at));
        self.failures < TRIES
    }
}

pub(super) struct MoveDetector {
    queries: [Option<LidQuery>; MAX_LID_QUERIES],
    requester: Requester,
    own: Lid,
    lmc: u8,
}

impl MoveDetector {
    pub(super) fn new(requester: Requester, own: Lid, lmc: u8) -> Self {
        Self {
            queries: Default::default(),
            requester,
            own,
            lmc,
        }
    }

    /// A path leads to `lid`, so there is no need to ask which port has it.
    pub(super) fn learn(&mut self, pass: &Pass<'_>, lid: Lid) {
        for place in &mut self.queries {
            place.take_if(|asked| asked.lid.same_port(lid, self.lmc));
        }
        pass.datapath.lids(|lids| lids.known.insert(lid));
    }

    /// Has the receive path know only our own LID and those of paths, since LIDs can change hands.
    /// Without memory it keeps what it knows until the next call.
    pub(super) fn refresh(&self, pass: &Pass<'_>, peers: &Peers) {
        let Ok(mut known) = LidSet::new(self.lmc) else {
            return;
        };
        known.insert(self.own);
        for path in peers.iter().filter_map(|(_, peer)| peer.path.as_ref()) {
            known.insert(Lid(path.lid()));
        }
        let cache = &peers.paths.cache;
        cache.for_each_trusted_lid(|lid| known.insert(lid));
        pass.datapath.lids(|it| swap(&mut it.known, &mut known));
    }

    /// Doubts the paths of the peers that turn out to have moved.
    pub(super) fn identify(&mut self, pass: &mut Pass<'_>, peers: &mut Peers, traffic_class: u8) {
        let mut moved = false;
        for place in &mut self.queries {
            let Some(asked) = place else {
                continue;
            };
            match asked.poll(pass, self.requester, traffic_class) {
                None => continue,
                Some(Ok(path)) => {
                    let gid = Gid::from_bytes(path.gid());
                    peers.paths.cache.store(gid, path);
                    moved |= peers.heard_from(pass, gid, asked.lid);
                }
                Some(Err(_)) if asked.retry(pass) => continue,
                // The SA knows no such port in our partition.
                Some(Err(error)) if error == EINVAL => {}
                // The next packet from there tries again.
                Some(Err(_)) => drop(pass.datapath.lids(|it| it.known.remove(asked.lid))),
            }
            *place = None;
        }

        // Each LID is reported once between sweeps, so this ends even in a flood.
        while let Some(place) = self.queries.iter_mut().find(|place| place.is_none()) {
            let oldest = pass.datapath.lids(|lids| lids.unknown.remove(0));
            let Some(Ok(UnknownSender { lid, gid })) = oldest else {
                break;
            };
            if let Some(gid) = gid {
                moved |= peers.heard_from(pass, gid, lid);
                continue;
            }
            let ask_at = pass.now.after(GRACE_MS);
            *place = Some(LidQuery {
                lid,
                ask_at,
                query: None,
                failures: 0,
            });
            pass.wake_at(Some(ask_at));
        }
        if moved {
            pass.wake_at(Some(pass.now));
        }
    }
}
