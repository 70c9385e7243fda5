// SPDX-License-Identifier: GPL-2.0

//! The connection on which we send to one peer (RFC 4755, section 3).
//!
//! A connection carries data one way, so crossing requests never meet: the peer's is an
//! [`crate::inbound`] one. Until ours is open, packets that fit go as datagrams.

use crate::time::Time;

/// How long packets too large for a datagram wait for an answer to a request.
const PATIENCE_MS: u32 = 3_000;
/// Failures in a row through which they keep waiting, 1.75 s of back-off in all. Giving up
/// loses packets, which a peer's quick restart does not deserve.
const PATIENT_FAILURES: u8 = 3;
/// A connection that lasted this long clears the count of failures.
const PROVEN_MS: u32 = 30_000;
/// Large packets are lost or cut up meanwhile, so a peer that has come back must be found soon.
const LONGEST_REST_MS: u32 = 4_000;

/// How far a connection has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Nothing is asked until there is something to send.
    #[default]
    Idle,
    /// Waiting for a path and a free slot. Large packets wait until the given time.
    Due(Option<Time>),
    /// The request is out. Large packets wait until the given time.
    Requested(Option<Time>),
    /// Open since the given time.
    Open(Time),
    /// Backing off until the given time.
    Resting(Time),
}

/// What can happen to a connection.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// There is a packet that a connection could carry.
    Traffic,
    /// The path is known and there is room for one more connection.
    Turn,
    /// The peer accepted, and the queue pair is ready.
    Established,
    /// The peer refused, ignored or ended it, or a send failed or stalled. The number is random.
    Failed(u32),
    /// The interface left connected mode.
    Disable,
    /// Time passed.
    Tick,
}

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make a queue pair and send a request.
    Request,
    /// End the request or the connection, and destroy its queue pair.
    Close,
}

/// The state of a connection. Dropping it closes the connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outbound {
    phase: Phase,
    failures: u8,
}

impl Outbound {
    /// How far it has come.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether a packet too large for a datagram should wait for the connection.
    pub fn holds_packets(&self) -> bool {
        match self.phase {
            Phase::Idle | Phase::Open(_) => true,
            Phase::Due(patience) | Phase::Requested(patience) => patience.is_some(),
            Phase::Resting(_) => self.failures <= PATIENT_FAILURES,
        }
    }

    /// When it next needs a [`Event::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Due(patience) | Phase::Requested(patience) => patience,
            Phase::Resting(until) => Some(until),
            Phase::Idle | Phase::Open(_) => None,
        }
    }

    fn has_queue_pair(&self) -> bool {
        matches!(self.phase, Phase::Requested(_) | Phase::Open(_))
    }

    /// Moves on, and returns the work that makes the new state true.
    pub fn step(&mut self, event: Event, now: Time) -> Option<Action> {
        let had_queue_pair = self.has_queue_pair();
        let expired = self.deadline().is_some_and(|deadline| now >= deadline);
        self.phase = match (self.phase, event) {
            (_, Event::Disable) => {
                self.failures = 0;
                Phase::Idle
            }
            (Phase::Idle, Event::Traffic) => Phase::Due(Some(now.after(PATIENCE_MS))),
            (Phase::Due(patience), Event::Turn) => Phase::Requested(patience),
            (Phase::Requested(_), Event::Established) => Phase::Open(now),
            (Phase::Requested(_) | Phase::Open(_), Event::Failed(entropy)) => {
                self.failures = match self.phase {
                    Phase::Open(since) if now >= since.after(PROVEN_MS) => 1,
                    // Packets have already waited their time for this peer.
                    Phase::Requested(None) => self.failures.max(PATIENT_FAILURES).saturating_add(1),
                    _ => self.failures.saturating_add(1),
                };
                Phase::Resting(now.backoff(self.failures, LONGEST_REST_MS, entropy))
            }
            (Phase::Due(_), Event::Tick) if expired => Phase::Due(None),
            (Phase::Requested(_), Event::Tick) if expired => Phase::Requested(None),
            (Phase::Resting(_), Event::Tick) if expired => Phase::Idle,
            (phase, _) => phase,
        };
        match (had_queue_pair, self.has_queue_pair()) {
            (false, true) => Some(Action::Request),
            (true, false) => Some(Action::Close),
            _ => None,
        }
    }
}
