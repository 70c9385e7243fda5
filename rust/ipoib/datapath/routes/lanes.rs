// SPDX-License-Identifier: GPL-2.0

//! A route's bulk connections, and the count of bytes that makes one worth opening.

use kernel::sync::atomic::{Atomic, Relaxed};
use proto::bulk::LANES;

/// A lane's connection is asked for once its flows have sent so many bytes in large packets.
const WORTH_OPENING: u64 = 1 << 20;

/// An open outgoing connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConnectionId {
    pub(crate) channel: u8,
    /// Its place among the channel's, which its completions carry.
    pub(crate) tag: u16,
    /// The largest payload that the peer can receive. It is never zero.
    pub(crate) mtu: u16,
}

impl ConnectionId {
    /// It takes the upper five bytes of a word, which are zero for none.
    pub(super) fn pack(this: Option<Self>) -> u64 {
        this.map_or(0, |id| {
            (u64::from(id.mtu) << 48) | (u64::from(id.tag) << 32) | (u64::from(id.channel) << 24)
        })
    }

    #[inline(always)]
    pub(super) fn unpack(word: u64) -> Option<Self> {
        let (mtu, tag, channel) = ((word >> 48) as u16, (word >> 32) as u16, (word >> 24) as u8);
        (mtu != 0).then_some(Self { channel, tag, mtu })
    }
}

/// What the control plane says of a lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// It has no connection, and the control plane wants to hear when one is worth opening.
    Counting,
    /// It has no connection, and the control plane has heard.
    Reported,
    Open(ConnectionId),
}

/// Each word is a connection, or a count of bytes that stops at [`WORTH_OPENING`].
pub(crate) struct Lanes([Atomic<u64>; LANES]);

impl Lanes {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| Atomic::new(0)))
    }

    #[inline(always)]
    pub(crate) fn connection(&self, lane: usize) -> Option<ConnectionId> {
        ConnectionId::unpack(self.0[lane % LANES].load(Relaxed))
    }

    /// Counts a large packet. Returns true for the one packet after which the lane must be reported.
    #[inline(always)]
    pub(crate) fn count(&self, lane: usize, bytes: u32) -> bool {
        let word = &self.0[lane % LANES];
        let old = word.load(Relaxed);
        let new = old.wrapping_add(bytes.into()).min(WORTH_OPENING);
        // A packet that loses a race goes uncounted.
        old < WORTH_OPENING && word.cmpxchg(old, new, Relaxed).is_ok() && new == WORTH_OPENING
    }

    /// The table's lock must be held.
    pub(super) fn set(&self, lane: usize, state: Lane) {
        let word = match state {
            Lane::Counting => 0,
            Lane::Reported => WORTH_OPENING,
            Lane::Open(id) => ConnectionId::pack(Some(id)),
        };
        self.0[lane % LANES].store(word, Relaxed);
    }

    /// Takes over the lanes of a route that is leaving the table, which is left with no connection.
    pub(super) fn take_from(&self, old: &Self) {
        for (new, old) in self.0.iter().zip(&old.0) {
            new.store(old.xchg(WORTH_OPENING, Relaxed), Relaxed);
        }
    }
}
