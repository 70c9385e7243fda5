// SPDX-License-Identifier: GPL-2.0

//! Finding the path to one peer (RFC 4391, section 9.1.2).
//!
//! This decides when to ask. The last answer stays in use until a new one replaces it, so a
//! subnet administrator that is away costs no traffic between known peers.

use crate::time::{Failure, Time};

/// Queries that one interface may have out at once.
pub const MAX_QUERIES: usize = 32;
/// The least time between an answer and the next query, however often the path is doubted.
const TRUST_MS: u32 = 1_000;
/// Failures in a row after which waiting packets are dropped and queries follow traffic.
const TRIES: u8 = 3;

/// The state of a path. Each count is of failures in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Nothing is asked until there is something to send.
    Idle(u8),
    /// Waiting for its turn to ask.
    Due(u8),
    /// The query is out.
    Asking(u8),
    /// Answered at the given time.
    Known(Time),
    /// Backing off until the given time.
    Resting(u8, Time),
}

/// What can happen to a path.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// There is a packet for the peer.
    Traffic,
    /// A query for its port is out, or the answer is at hand.
    Turn,
    /// The query succeeded.
    Answered,
    /// The query failed. The number is random.
    Failed(Failure, u32),
    /// The answer may be out of date.
    Doubt,
    /// The peer has been heard from another LID, so it is back if it was gone.
    Moved,
    /// Time passed.
    Tick,
}

impl Default for Path {
    fn default() -> Self {
        Self::Idle(0)
    }
}

impl Path {
    /// Whether packets with no path should wait for one, rather than be dropped.
    pub fn holds_packets(self) -> bool {
        match self {
            Self::Resting(failures, _) => failures < TRIES,
            _ => true,
        }
    }

    /// Whether it needs an answer now.
    pub fn wants_answer(self) -> bool {
        matches!(self, Self::Due(_) | Self::Asking(_))
    }

    /// When it next needs a [`Event::Tick`].
    pub fn deadline(self) -> Option<Time> {
        match self {
            Self::Resting(_, until) => Some(until),
            _ => None,
        }
    }

    /// Moves on, and returns whether it has begun to wait for an answer.
    pub fn step(&mut self, event: Event, now: Time) -> bool {
        *self = match (*self, event) {
            (Self::Idle(failures), Event::Traffic) => Self::Due(failures),
            (Self::Due(failures), Event::Turn) => {
                *self = Self::Asking(failures);
                return true;
            }
            (Self::Asking(_), Event::Answered) => Self::Known(now),
            (Self::Asking(failures), Event::Failed(failure, entropy)) => {
                let (failures, until) = failure.retry(failures, now, entropy);
                Self::Resting(failures, until)
            }
            (Self::Known(at), Event::Doubt | Event::Moved) if now < at.after(TRUST_MS) => {
                Self::Resting(0, at.after(TRUST_MS))
            }
            (Self::Known(_), Event::Doubt) => Self::Idle(0),
            (Self::Known(_) | Self::Idle(_) | Self::Due(_), Event::Moved) => Self::Due(0),
            (Self::Asking(_), Event::Moved) => Self::Asking(0),
            (Self::Resting(1.., until), Event::Moved) => {
                Self::Resting(1, until.min(now.after(250)))
            }
            (Self::Resting(failures, until), Event::Tick) if now >= until => match failures {
                ..TRIES => Self::Due(failures),
                _ => Self::Idle(failures),
            },
            (state, _) => state,
        };
        false
    }
}

/// A sign that a path may be out of date, which a healthy peer can give too.
#[derive(Clone, Copy, Debug)]
pub enum Hint {
    /// ARP or neighbour discovery with a peer was repeated, as if the first had been lost.
    RepeatedProbe,
    /// There is a packet for a new peer on that port, or for one that had been idle.
    NewPeer,
}

/// How far the SA's last answer about a port is relied on.
///
/// A [`Hint`] is heeded only once the answer has reached a certain age. That age grows each time
/// that the SA confirms the answer, so a peer that gives hints for ever costs few queries.
#[derive(Clone, Copy, Debug)]
pub struct Trust {
    answered_at: Time,
    /// How many hints in a row have been heeded.
    hints: u8,
    holds: bool,
}

impl Trust {
    /// The trust in a first answer, or in one that differs from the last.
    pub fn new(now: Time) -> Self {
        Self {
            answered_at: now,
            hints: 0,
            holds: true,
        }
    }

    /// The trust after the SA has given the same answer again.
    pub fn confirmed(self, now: Time) -> Self {
        Self {
            hints: self.hints,
            ..Self::new(now)
        }
    }

    /// Whether the answer can be used without asking again.
    pub fn holds(self) -> bool {
        self.holds
    }

    /// Ends it, because something has happened that may well have changed the path.
    pub fn doubt(&mut self) {
        (self.holds, self.hints) = (false, 0);
    }

    /// Ends it if the answer is old enough. That takes a second for a probe and a minute for a new
    /// peer, and four times as long after each of the first three hints that proved wrong.
    pub fn hint(&mut self, hint: Hint, now: Time) {
        let first_ms = match hint {
            Hint::RepeatedProbe => TRUST_MS,
            Hint::NewPeer => 60_000,
        };
        if self.holds && now >= self.answered_at.after(first_ms << (2 * self.hints)) {
            (self.holds, self.hints) = (false, (self.hints + 1).min(3));
        }
    }
}
