// SPDX-License-Identifier: GPL-2.0

//! An interface's way from `up` to carrier (RFC 4391, section 5).

use crate::address::{Gid, Lid, PKey};

/// A partition and its place in the port's table. Queue pairs are bound to the place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// The key.
    pub pkey: PKey,
    /// Its index.
    pub index: u16,
}

/// The addresses of an active port. Paths and memberships are bound to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The base LID.
    pub lid: Lid,
    /// The interface's GID.
    pub gid: Gid,
}

/// The state of an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    /// Administratively down.
    #[default]
    Closed,
    /// Up, with its queues stopped: the port lacks the P_Key, or they await a restart.
    Stopped,
    /// The queues run, but the port is not active or lacks the interface's GID.
    Detached(Partition),
    /// Waiting to join the broadcast group.
    Joining(Partition, Endpoint),
    /// Able to carry traffic.
    Ready(Partition, Endpoint),
}

/// What can happen to an interface.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The administrator brought it up.
    Open,
    /// The administrator took it down.
    Close,
    /// A fresh look at the port.
    Surveyed(Option<Partition>, Option<Endpoint>),
    /// The port went down, though it may be back by now.
    PortLost,
    /// The broadcast group was joined.
    Joined,
    /// The queues failed to start or must start afresh.
    Reset,
}

/// What the driver must do, in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actions {
    /// Forget every group, path and outgoing connection.
    pub detach: bool,
    /// Stop the queues.
    pub stop: bool,
    /// Start the queues.
    pub start: Option<Partition>,
    /// Join the broadcast group.
    pub attach: Option<Endpoint>,
}

impl Link {
    /// The partition in which the queues run.
    pub fn partition(self) -> Option<Partition> {
        match self {
            Self::Closed | Self::Stopped => None,
            Self::Detached(p) | Self::Joining(p, _) | Self::Ready(p, _) => Some(p),
        }
    }

    /// The addresses in use.
    pub fn endpoint(self) -> Option<Endpoint> {
        match self {
            Self::Joining(_, endpoint) | Self::Ready(_, endpoint) => Some(endpoint),
            _ => None,
        }
    }

    fn next(self, event: Event) -> Self {
        match (self, event) {
            (Self::Closed, Event::Open) => Self::Stopped,
            (Self::Closed, _) | (_, Event::Close) => Self::Closed,
            (_, Event::Reset | Event::Surveyed(None, _)) => Self::Stopped,
            (_, Event::Surveyed(Some(p), None)) => Self::Detached(p),
            (Self::Ready(p, e), Event::Surveyed(Some(q), Some(f))) if (p, e) == (q, f) => self,
            (_, Event::Surveyed(Some(p), Some(e))) => Self::Joining(p, e),
            (Self::Joining(p, _) | Self::Ready(p, _), Event::PortLost) => Self::Detached(p),
            (Self::Joining(p, e), Event::Joined) => Self::Ready(p, e),
            (_, Event::Open | Event::PortLost | Event::Joined) => self,
        }
    }

    /// Moves on, and returns the work that makes the new state true.
    pub fn step(&mut self, event: Event) -> Actions {
        let (old, new) = (*self, self.next(event));
        *self = new;
        let rebound = old.partition() != new.partition();
        let moved = rebound || old.endpoint() != new.endpoint();
        Actions {
            detach: moved && old.endpoint().is_some(),
            stop: rebound && old.partition().is_some(),
            start: new.partition().filter(|_| rebound),
            attach: new.endpoint().filter(|_| moved),
        }
    }
}
