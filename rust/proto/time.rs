// SPDX-License-Identifier: GPL-2.0

//! Time as an argument, and the policy for trying again.

/// Milliseconds since any fixed moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    /// `ms` milliseconds later.
    pub fn after(self, ms: u32) -> Self {
        Self(self.0.saturating_add(ms.into()))
    }

    /// When to try again after `failures` in a row: 250 ms, doubling up to `longest` ms, less
    /// up to a quarter so that hosts that failed together do not return together.
    pub fn backoff(self, failures: u8, longest: u32, entropy: u32) -> Self {
        let delay = (250u32 << failures.saturating_sub(1).min(16)).min(longest);
        self.after(delay - entropy % (delay / 4 + 1))
    }
}

/// Why a request to the subnet administrator (SA) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Nothing was sent, since the SA's address is not known yet. That lasts a moment after each
    /// port event, so it does not count as a failure.
    NotReady,
    /// The SA said no.
    Refused,
    /// No answer came.
    Silent,
    /// This host lacked memory, or its HCA refused a verb.
    Local,
}

impl Failure {
    /// The new count of failures in a row, and when to try again.
    pub fn retry(self, failures: u8, now: Time, entropy: u32) -> (u8, Time) {
        if self == Self::NotReady {
            return (failures, now.after(50 + entropy % 50));
        }
        let failures = failures.saturating_add(1);
        (failures, now.backoff(failures, 8_000, entropy))
    }
}

/// Notices a send ring that holds work and completes none of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    waiting: Option<(u64, Time)>,
}

impl Progress {
    /// Longer than a peer with the connection manager's default RNR timer can legally stall us:
    /// six retries of 655 ms.
    pub const PATIENCE_MS: u32 = 5_000;

    /// Takes a reading of the ring's two counts, and says whether it has stalled.
    pub fn stalled(&mut self, posted: u64, completed: u64, now: Time) -> bool {
        self.stalled_for(Self::PATIENCE_MS, posted, completed, now)
    }

    /// The same, with a patience of `ms`.
    pub fn stalled_for(&mut self, ms: u32, posted: u64, completed: u64, now: Time) -> bool {
        match self.waiting {
            _ if posted == completed => self.waiting = None,
            Some((seen, deadline)) if seen == completed => return now >= deadline,
            _ => self.waiting = Some((completed, now.after(ms))),
        }
        false
    }
}
