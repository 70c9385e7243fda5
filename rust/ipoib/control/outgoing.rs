// SPDX-License-Identifier: GPL-2.0

//! The connection on which we send to one peer in connected mode.

use super::{attempt::Attempt, channels::Channels, pass::Pass};
use crate::{
    counters::Counter,
    datapath::{ConnectionRoute, MissPolicy, Successor},
};
use proto::{
    address::Destination,
    diagnosis::LastError,
    outbound::{Action, Event, Outbound, Phase},
    text::Mode,
    time::Time,
};
use rdma::path::Path;

#[derive(Default)]
pub(super) struct Outgoing {
    state: Outbound,
    attempt: Option<Attempt>,
    changed: bool,
    /// How many connections have been established.
    opened: u32,
    pub(super) last_error: Option<(Time, LastError)>,
}

impl Outgoing {
    /// Returns whether to send a request.
    fn step(&mut self, pass: &Pass<'_>, key: Destination, event: Event) -> bool {
        let old = self.state;
        let action = self.state.step(event, pass.now);
        if self.state != old {
            self.changed = true;
            pass.debug(format_args!("connection to {}: {:?}", key.gid, self.state));
        }
        if let Some(attempt) = self.attempt.take_if(|_| action == Some(Action::Close)) {
            let ring = pass.datapath.remove_tx_connection(
                key,
                attempt.id,
                Successor::Connection(self.route()),
            );
            drop((attempt, ring));
        }
        action == Some(Action::Request)
    }

    fn fail(&mut self, pass: &Pass<'_>, key: Destination, why: LastError) {
        self.last_error = Some((pass.now, why));
        pass.counters.bump(Counter::ConnFailed);
        pass.counters
            .add(Counter::ConnStalled, (why == LastError::Stalled).into());
        self.step(pass, key, Event::Failed(kext::random_u32()));
    }

    /// There is a packet that a connection could carry.
    pub(super) fn want(&mut self, pass: &Pass<'_>, key: Destination) {
        self.step(pass, key, Event::Traffic);
    }

    /// Closes it, and forgets its failures.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, key: Destination) {
        self.step(pass, key, Event::Disable);
    }

    /// How many connections have followed the first.
    pub(super) fn reconnections(&self) -> u32 {
        self.opened.saturating_sub(1)
    }

    /// The largest packet that the open connection carries.
    pub(super) fn mtu(&self) -> Option<u32> {
        Some(self.attempt.as_ref()?.id?.mtu.into())
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.phase()
    }

    /// Whether [`Self::advance`] has nothing to do until the next [`Self::want`].
    pub(super) fn is_unused(&self) -> bool {
        self.state == Outbound::default()
    }

    pub(super) fn has_queue_pair(&self) -> bool {
        self.attempt.is_some()
    }

    /// Whether [`Self::route`] may have changed since the last call.
    pub(super) fn take_change(&mut self) -> bool {
        core::mem::take(&mut self.changed)
    }

    /// The connection to use, and what to do while there is none.
    pub(super) fn route(&self) -> ConnectionRoute {
        ConnectionRoute {
            id: self.attempt.as_ref().and_then(|attempt| attempt.id),
            miss: MissPolicy {
                hold: self.state.holds_packets(),
                report: self.state.phase() == Phase::Idle,
            },
        }
    }

    /// Takes one from `room` for a new connection. Returns whether one failed.
    pub(super) fn advance(
        &mut self,
        pass: &mut Pass<'_>,
        key: Destination,
        path: Option<&Path>,
        channels: &mut Channels,
        room: &mut usize,
    ) -> bool {
        if pass.config.mode == Mode::Datagram {
            self.reset(pass, key);
            return false;
        }
        let attempt = self.attempt.as_mut();
        let news = attempt.map_or(Ok(false), |attempt| attempt.poll(pass, key));
        match news {
            Ok(true) => {
                pass.trace_cm(c"established", key.gid, &news);
                pass.counters.bump(Counter::ConnOpened);
                self.opened = self.opened.saturating_add(1);
                self.step(pass, key, Event::Established);
            }
            Ok(false) => {}
            Err(error) => {
                pass.trace_cm(c"ended", key.gid, &news);
                let why = self.attempt.as_ref().map(|attempt| attempt.explain(error));
                self.fail(pass, key, why.unwrap_or(LastError::Resources));
            }
        }
        self.step(pass, key, Event::Tick);
        let requests = path.is_some() && *room > 0 && self.step(pass, key, Event::Turn);
        if let (Some(path), true) = (path, requests) {
            *room -= 1;
            let attempt = Attempt::request(pass, key, None, path, channels);
            pass.trace_cm(c"request", key.gid, &attempt);
            match attempt {
                Ok(attempt) => self.attempt = Some(attempt),
                Err(_) => self.fail(pass, key, LastError::Resources),
            }
        }
        pass.wake_at(self.state.deadline());
        news.is_err()
    }
}
