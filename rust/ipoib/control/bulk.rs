// SPDX-License-Identifier: GPL-2.0

//! The bulk connections on which we send to one peer.
//!
//! Nothing ever waits for one. A lane without a connection sends as if there were no such thing, so
//! the answer to every failure is to close the connection and leave the peer alone for a while.

use super::{
    attempt::Attempt,
    channels::Channels,
    pass::{Change, Pass},
};
use crate::{
    counters::Counter,
    datapath::{Lane, Successor, MAX_BULK_CONNECTIONS},
};
use kernel::prelude::*;
use proto::{
    address::Destination,
    bulk::{Rest, LANES},
    diagnosis::LastError,
    text::Mode,
    time::Time,
};
use rdma::path::Path;

/// How often open connections are checked for a stall.
const WATCH_MS: u32 = 200;
/// A connection that carries no large packet for this long is closed.
const IDLE_MS: u32 = 10_000;
/// A connection that lasts this long clears its peer's record of failures.
const PROVEN_MS: u32 = 30_000;

/// Whether an interface with `count` of at most `most` connections can have another. The last three
/// quarters are kept for peers that have none.
pub(super) fn has_room(count: usize, most: usize, peer_has_one: bool) -> bool {
    count < if peer_has_one { most / 4 } else { most }
}

struct Connection {
    attempt: Attempt,
    requested_at: Time,
    idle_at: Time,
}

#[derive(Default)]
enum State {
    /// The transmit path counts its bytes.
    #[default]
    Counting,
    /// It has been reported, and waits for the peer's rest to end or for another lane's answer.
    Wanted,
    Requested(KBox<Connection>),
}

impl State {
    fn connection(&self) -> Option<&Connection> {
        match self {
            Self::Requested(connection) => Some(connection),
            _ => None,
        }
    }
}

pub(super) struct Bulk {
    lanes: [State; LANES],
    rest: Rest,
    /// The mode that the requests have named.
    mode: Mode,
}

impl Bulk {
    pub(super) fn new(mode: Mode) -> Result<KBox<Self>> {
        let (lanes, rest) = Default::default();
        Ok(KBox::new(Self { lanes, rest, mode }, GFP_KERNEL)?)
    }

    /// The transmit path has reported a lane.
    pub(super) fn want(&mut self, lane: u8) {
        if let Some(state @ State::Counting) = self.lanes.get_mut(usize::from(lane)) {
            *state = State::Wanted;
        }
    }

    /// How many queue pairs it has.
    pub(super) fn requested(&self) -> usize {
        self.lanes.iter().filter_map(State::connection).count()
    }

    /// How many connections carry packets.
    pub(super) fn open(&self) -> usize {
        let connections = self.lanes.iter().filter_map(State::connection);
        connections.filter(|it| it.attempt.id.is_some()).count()
    }

    /// Whether it can be dropped without a trace. A failure is remembered while the peer rests.
    pub(super) fn is_unused(&self, now: Time) -> bool {
        self.rest.until(now).is_none() && self.lanes.iter().all(|it| matches!(it, State::Counting))
    }

    /// Ends a lane's connection or request. Its backlog goes the usual way.
    fn close(&mut self, pass: &Pass<'_>, key: Destination, lane: usize, next: Lane) {
        let state = match next {
            Lane::Reported => State::Wanted,
            _ => State::Counting,
        };
        let old = core::mem::replace(&mut self.lanes[lane % LANES], state);
        let id = old.connection().and_then(|it| it.attempt.id);
        let successor = Successor::Lane(lane, next);
        let ring = pass.datapath.remove_tx_connection(key, id, successor);
        drop((old, ring));
    }

    /// Closes every connection, and forgets its failures.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, key: Destination) {
        for lane in 0..LANES {
            if !matches!(self.lanes[lane], State::Counting) {
                self.close(pass, key, lane, Lane::Counting);
            }
        }
        (self.rest, self.mode) = (Rest::default(), pass.config.mode);
    }

    /// Looks at a lane's connection or request. An error is why it has ended.
    fn poll(
        &mut self,
        pass: &mut Pass<'_>,
        key: Destination,
        lane: usize,
    ) -> Result<(), LastError> {
        let Some(State::Requested(connection)) = self.lanes.get_mut(lane) else {
            return Ok(());
        };
        let news = connection.attempt.poll(pass, key);
        if news != Ok(false) {
            let step = news.map_or(c"bulk ended", |_| c"bulk established");
            pass.trace_cm(step, key.gid, &news);
        }
        let is_new = news.map_err(|error| connection.attempt.explain(error))?;
        let Some(id) = connection.attempt.id else {
            return Ok(());
        };
        if is_new {
            pass.counters.bump(Counter::BulkOpened);
            let routes = pass.datapath.routes();
            routes.inspect(|it| it.set_lane(&key, lane, Lane::Open(id)));
        }
        if is_new || pass.datapath.is_tx_connection_needed(id) {
            connection.idle_at = pass.now.after(IDLE_MS);
        }
        if pass.now >= connection.requested_at.after(PROVEN_MS) {
            self.rest.forgive();
        }
        match pass.now >= connection.idle_at {
            true => self.close(pass, key, lane, Lane::Counting),
            false => pass.wake_at(Some(pass.now.after(WATCH_MS))),
        }
        Ok(())
    }

    fn request(
        &mut self,
        pass: &Pass<'_>,
        key: Destination,
        lane: usize,
        path: &Path,
        channels: &mut Channels,
    ) -> Result {
        let attempt = Attempt::request(pass, key, Some(lane as u8), path, channels);
        pass.trace_cm(c"bulk request", key.gid, &attempt);
        let connection = Connection {
            attempt: attempt?,
            requested_at: pass.now,
            idle_at: pass.now,
        };
        self.lanes[lane % LANES] = State::Requested(KBox::new(connection, GFP_KERNEL)?);
        Ok(())
    }

    /// Moves each lane on. `count` is the interface's queue pairs for bulk connections. Returns whether
    /// a failure casts doubt on the path.
    pub(super) fn advance(
        &mut self,
        pass: &mut Pass<'_>,
        key: Destination,
        path: Option<&Path>,
        channels: &mut Channels,
        count: &mut usize,
    ) -> bool {
        if !pass.config.bulk || pass.config.mode != self.mode || pass.has(Change::Bulk) {
            self.reset(pass, key);
        }
        let mut doubts_path = false;
        for lane in 0..LANES {
            let Err(why) = self.poll(pass, key, lane) else {
                continue;
            };
            pass.debug(format_args!(
                "bulk connection {lane} to {}: {}",
                key.gid,
                why.keyword()
            ));
            if matches!(why, LastError::Rejected | LastError::Malformed) {
                pass.counters.bump(Counter::BulkRefused);
                self.rest.refused(pass.now, kext::random_u32());
            } else {
                pass.counters.bump(Counter::BulkFailed);
                self.rest.failed(pass.now, kext::random_u32());
                doubts_path |= !matches!(why, LastError::Disconnected | LastError::Resources);
            }
            self.close(pass, key, lane, Lane::Reported);
        }
        if let Some(until) = self.rest.until(pass.now) {
            pass.wake_at(Some(until));
            return doubts_path;
        }
        for lane in 0..LANES {
            // A peer that has not yet accepted is asked once, not once for each lane.
            let (open, requested) = (self.open(), self.requested());
            let (State::Wanted, Some(path), true) =
                (&self.lanes[lane], path, requested <= open * LANES)
            else {
                continue;
            };
            if has_room(*count, MAX_BULK_CONNECTIONS.into(), requested > 0) {
                if self.request(pass, key, lane, path, channels).is_ok() {
                    *count += 1;
                    continue;
                }
                pass.counters.bump(Counter::BulkFailed);
            }
            self.rest.failed(pass.now, kext::random_u32());
            pass.wake_at(self.rest.until(pass.now));
            break;
        }
        doubts_path
    }
}
