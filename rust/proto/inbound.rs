// SPDX-License-Identifier: GPL-2.0

//! A connection on which a peer sends to us (RFC 4755, section 3), from its acceptance.
//!
//! Its queue pair is ready before the reply leaves, so data may come before the peer's RTU and
//! nothing waits for that. A queue pair on a shared receive queue may hold buffers that others
//! need back, so it is drained before it is destroyed (InfiniBand Architecture, volume 1, 10.3.1).

use crate::time::Time;

/// A peer closes a connection that it no longer uses, so this only catches peers that crashed.
pub const IDLE_MS: u32 = 512_000;
/// How long an HCA gets for the whole drain.
pub const DRAIN_MS: u32 = 5_000;

/// The state of a connection. Each time is a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inbound {
    /// Receiving.
    Open(Time),
    /// In the error state, until the HCA reports its last receive.
    Flushing(Time),
    /// Until a marker, queued behind that receive, completes.
    Draining(Time),
    /// Gone.
    Closed,
}

/// What can happen to a connection.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A packet came.
    Traffic,
    /// The peer disconnected or withdrew, or the queue pair failed.
    End,
    /// The queue pair will take no more buffers from the shared queue.
    LastReceive,
    /// The marker completed.
    Drained,
    /// Time passed.
    Tick,
}

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Disconnect, and move the queue pair to the error state.
    Flush,
    /// Post the marker.
    Mark,
    /// Disconnect, and destroy the queue pair.
    Destroy,
}

impl Inbound {
    /// A connection accepted at `now`.
    pub fn new(now: Time) -> Self {
        Self::Open(now.after(IDLE_MS))
    }

    /// When it next needs a [`Event::Tick`].
    pub fn deadline(self) -> Option<Time> {
        match self {
            Self::Open(at) | Self::Flushing(at) | Self::Draining(at) => Some(at),
            Self::Closed => None,
        }
    }

    /// Moves on, and returns the work that makes the new state true. `shared` says whether the
    /// queue pair is on a shared receive queue.
    pub fn step(&mut self, event: Event, shared: bool, now: Time) -> Option<Action> {
        let expired = matches!(event, Event::Tick) && self.deadline().is_some_and(|at| now >= at);
        let ended = expired || matches!(event, Event::End);
        let (next, action) = match (*self, event) {
            (Self::Open(_), Event::Traffic) => (Self::new(now), None),
            (Self::Open(_), _) if ended && shared => {
                (Self::Flushing(now.after(DRAIN_MS)), Some(Action::Flush))
            }
            (Self::Open(_), _) if ended => (Self::Closed, Some(Action::Destroy)),
            (Self::Open(_), Event::LastReceive) => {
                (Self::Draining(now.after(DRAIN_MS)), Some(Action::Mark))
            }
            (Self::Flushing(at), Event::LastReceive) => (Self::Draining(at), Some(Action::Mark)),
            (Self::Draining(_), Event::Drained) => (Self::Closed, Some(Action::Destroy)),
            _ if expired => (Self::Closed, Some(Action::Destroy)),
            (state, _) => (state, None),
        };
        *self = next;
        action
    }
}
