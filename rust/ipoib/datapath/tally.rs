// SPDX-License-Identifier: GPL-2.0

//! Counting what is sent to each peer.
//!
//! All queues share a peer's counters, so adding each packet there would take locked instructions on
//! a shared cache line. Instead each queue keeps a *tally* for a few peers under its own lock. The
//! tallies are added to the peers' counters once a second and before a status dump, which also frees
//! them for other peers. Only a peer whose tally is taken is counted directly.

use super::{DataPath, Handle};
use crate::counters::PeerCounters;
use kernel::sync::Arc;

/// How many tallies a queue has.
const TALLIES: usize = 16;

/// A peer's counters, and which of each queue's tallies it may use.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) counters: Arc<PeerCounters>,
    /// New peers get these in turn, so that the first few never meet.
    pub(super) turn: u8,
}

#[derive(Default)]
struct Tally {
    peer: Option<Arc<PeerCounters>>,
    packets: u64,
    bytes: u64,
}

impl Tally {
    /// Counts packets for a peer that does not have this tally, and gives it to the peer if it is free.
    #[inline(never)]
    fn miss(&mut self, path: &DataPath, peer: &Arc<PeerCounters>, packets: u32, bytes: u32) {
        peer.add_sent(packets.into(), bytes.into());
        if self.peer.is_none() {
            self.peer = Some(peer.clone());
            path.has_tallies.set(1);
        }
    }
}

/// The tallies of one queue.
#[derive(Default)]
pub(super) struct Tallies([Tally; TALLIES]);

impl Tallies {
    /// Counts packets. A group has no account.
    #[inline(always)]
    pub(super) fn add(&mut self, path: &DataPath, to: &Option<Account>, packets: u32, bytes: u32) {
        let Some(Account { counters, turn }) = to else {
            return;
        };
        let tally = &mut self.0[usize::from(*turn) % TALLIES];
        if !tally
            .peer
            .as_ref()
            .is_some_and(|peer| Arc::ptr_eq(peer, counters))
        {
            return tally.miss(path, counters, packets, bytes);
        }
        tally.packets = tally.packets.wrapping_add(packets.into());
        tally.bytes = tally.bytes.wrapping_add(bytes.into());
    }

    fn collect(&mut self) {
        for Tally {
            peer,
            packets,
            bytes,
        } in self.0.iter_mut().map(core::mem::take)
        {
            if let Some(peer) = peer {
                peer.add_sent(packets, bytes);
            }
        }
    }
}

impl Handle<'_> {
    /// Brings the counters of all peers up to date. This needs no lock of the control plane.
    pub(crate) fn collect_tallies(self) {
        if self.has_tallies.get() == 0 {
            return;
        }
        self.has_tallies.set(0);
        for mut guard in (0..self.queue_count()).filter_map(|queue| self.tx.lock(queue)) {
            if let Some((tx, _)) = guard.get() {
                tx.tallies.collect();
            }
        }
    }
}
