// SPDX-License-Identifier: GPL-2.0

//! Membership of one multicast group (RFC 4391, section 10).

use crate::time::{Failure, Time};

/// The pause between leaving a deleted group and joining it again. Until `ib_core` has begun the
/// leave, it answers a join from its own copy of the old record.
const REJOIN_MS: u32 = 250;

/// A kind of membership, as its JoinState bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// Sends and receives.
    Full = 1,
    /// Sends to a group while it has full members. Every subnet administrator knows this one.
    SendOnly = 4,
    /// Sends, and creates the group if need be.
    SendOnlyFull = 8,
}

/// How far a join has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Nothing is asked until there is something to send.
    Idle,
    /// Waiting for its turn to ask.
    Due,
    /// The request is out.
    Joining,
    /// Joined.
    Member,
    /// Backing off until the given time.
    Resting(Time),
}

/// What can happen to a group.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The host wants to receive from it.
    Subscribe,
    /// There is a packet for it.
    Traffic,
    /// There is room for one more request.
    Turn,
    /// The join succeeded.
    Joined,
    /// The join failed. The number is random.
    Failed(Failure, u32),
    /// The subnet administrator forgot the membership.
    Lost,
    /// The subnet administrator has deleted the group, and may have made another of that name.
    Deleted,
    /// The fabric changed, so past failures say nothing.
    Hurry,
    /// Time passed.
    Tick,
}

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a join.
    Join(Role),
    /// Drop the request or the membership.
    Leave,
}

/// The state of a group. Dropping it leaves the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    role: Role,
    phase: Phase,
    failures: u8,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            role: Role::SendOnlyFull,
            phase: Phase::Idle,
            failures: 0,
        }
    }
}

impl Group {
    /// The membership that it has or seeks.
    pub fn role(&self) -> Role {
        self.role
    }

    /// How far it has come.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether packets should wait for the join, rather than be dropped.
    pub fn holds_packets(&self) -> bool {
        self.failures < 2 || self.phase == Phase::Idle
    }

    /// Whether it has a membership that does not keep the group from being deleted.
    pub fn can_lapse(&self) -> bool {
        (self.role, self.phase) == (Role::SendOnly, Phase::Member)
    }

    /// When it next needs a [`Event::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Resting(until) => Some(until),
            _ => None,
        }
    }

    fn is_registered(&self) -> bool {
        matches!(self.phase, Phase::Joining | Phase::Member)
    }

    /// Moves on, and returns the work that makes the new state true.
    pub fn step(&mut self, event: Event, now: Time) -> Option<Action> {
        let was_registered = self.is_registered();
        match (self.phase, event) {
            (_, Event::Subscribe) if self.role != Role::Full => {
                (self.role, self.phase, self.failures) = (Role::Full, Phase::Due, 0);
            }
            (Phase::Idle, Event::Traffic) => self.phase = Phase::Due,
            (Phase::Due, Event::Turn) => {
                self.phase = Phase::Joining;
                return Some(Action::Join(self.role));
            }
            (Phase::Joining, Event::Joined) => (self.phase, self.failures) = (Phase::Member, 0),
            (Phase::Joining, Event::Failed(Failure::Refused, _))
                if self.role == Role::SendOnlyFull =>
            {
                (self.role, self.phase) = (Role::SendOnly, Phase::Due);
            }
            (Phase::Joining, Event::Failed(failure, entropy)) => {
                let (failures, until) = failure.retry(self.failures, now, entropy);
                (self.phase, self.failures) = (Phase::Resting(until), failures);
                if self.role == Role::SendOnly {
                    self.role = Role::SendOnlyFull;
                }
            }
            (Phase::Joining | Phase::Member, Event::Lost) | (Phase::Resting(_), Event::Hurry) => {
                (self.phase, self.failures) = (Phase::Due, 0);
            }
            (_, Event::Deleted) if self.can_lapse() => {
                let until = now.after(REJOIN_MS);
                (self.role, self.phase) = (Role::SendOnlyFull, Phase::Resting(until));
            }
            (Phase::Resting(until), Event::Tick) if now >= until => {
                let persist = self.role == Role::Full || self.holds_packets();
                self.phase = if persist { Phase::Due } else { Phase::Idle };
            }
            _ => {}
        }
        (was_registered && !self.is_registered()).then_some(Action::Leave)
    }
}
