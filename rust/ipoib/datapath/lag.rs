// SPDX-License-Identifier: GPL-2.0

//! Keeping a slow or dead connection from holding up a socket's other destinations.
//!
//! A packet counts against its socket's send buffer until the peer has acknowledged it. That slows
//! a sender to the speed of its connection, rather than dropping its packets. But a socket with
//! several destinations would also wait for a peer that never answers. So a timer watches each
//! connection that holds such packets. One that keeps a packet for a whole period *lags*, and its
//! packets are not charged until it has caught up.

use super::tag;
use kernel::prelude::*;
use kext::sync::Waker;

/// A socket waits for a connection for at most two of these.
pub(super) const PERIOD_MS: u32 = 20;

/// What the timer knows of one connection. Packets are numbered in the order that it takes them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    /// It is not on the [`Watchlist`].
    Off,
    /// The timer has not seen it yet.
    New,
    /// It lags unless the packets before this number are gone at the end of the period.
    Until(u32),
    /// It lags until that holds.
    Lagging(u32),
}

impl Watch {
    /// The state after a period, for a connection that holds the last `held` of `taken` packets.
    pub(super) fn next(self, taken: u32, held: u32) -> Self {
        match self {
            // One that still takes packets stays, or each of them would wake the timer afresh.
            Self::Until(mark) | Self::Lagging(mark) if held == 0 && mark == taken => Self::Off,
            Self::Until(mark) | Self::Lagging(mark) if held > taken.wrapping_sub(mark) => {
                Self::Lagging(taken)
            }
            _ => Self::Until(taken),
        }
    }

    #[inline]
    pub(super) fn is_lagging(self) -> bool {
        matches!(self, Self::Lagging(_))
    }
}

/// The tags of the connections that the timer watches. It runs while there are any.
#[derive(Default)]
pub(super) struct Watchlist {
    pub(super) tags: KVVec<u16>,
    timer: Option<Waker>,
}

impl Watchlist {
    pub(super) fn new(timer: Waker) -> Result<Self> {
        Ok(Self {
            tags: KVVec::with_capacity(tag::CONNECTIONS.into(), GFP_KERNEL)?,
            timer: Some(timer),
        })
    }

    #[cold]
    pub(super) fn add(&mut self, tag: u16) {
        if let (true, Some(timer)) = (self.tags.is_empty(), &self.timer) {
            timer.wake();
        }
        // There is a place for every connection.
        let _ = self.tags.push_within_capacity(tag);
    }
}
