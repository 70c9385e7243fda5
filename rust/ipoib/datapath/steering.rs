// SPDX-License-Identifier: GPL-2.0

//! Which transmit queue a packet takes, where there are several.
//!
//! A peer has one connection, on one channel. All packets that it could carry take that channel's
//! queue, so no two queues meet at a connection's lock. The stack spreads other datagrams by flow.

use super::{backend::Backend, shared::Shared};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use kext::dma::Source;
use net::skb::Skb;
use proto::{
    address::Destination,
    frame::{self, LinkHeader},
    table::{steering_slot, STEERING_SLOTS},
};

/// Deals the channels out to peers in turn. A peer keeps its turn for good, since packets that wait
/// in one queue would be overtaken if it moved to another.
pub(crate) struct Steering {
    /// The turn of each slot's peers, from 1, or zero until one of them has been seen.
    turns: KVVec<Atomic<u32>>,
    dealt: Atomic<u32>,
}

impl Steering {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            turns: kext::filled(STEERING_SLOTS, || Atomic::new(0))?,
            dealt: Atomic::new(0),
        })
    }

    #[inline]
    fn turn(&self, peer: &Destination) -> u32 {
        let Some(slot) = self.turns.get(steering_slot(peer)) else {
            return 1;
        };
        match slot.load(Relaxed) {
            0 => {
                let next = self.dealt.fetch_add(1, Relaxed).wrapping_add(1);
                slot.cmpxchg(0, next, Relaxed).err().unwrap_or(next)
            }
            turn => turn,
        }
    }

    /// The channel of the connection to a peer.
    #[inline]
    fn channel_of(&self, path: &Shared, peer: &Destination) -> usize {
        let turn = self.turn(peer).wrapping_sub(1) as usize;
        turn.checked_rem(path.channel_count()).unwrap_or(0)
    }

    /// The channel of a bulk connection to a peer. That of lane 0 also has its other connection.
    pub(crate) fn channel_of_lane(&self, path: &Shared, peer: &Destination, lane: u8) -> usize {
        (self.channel_of(path, peer) + usize::from(lane)) % path.channel_count()
    }

    /// The queue of a packet, unless any will do.
    #[inline(always)]
    pub(crate) fn select_queue(&self, path: &Shared, skb: &Skb) -> Option<usize> {
        if path.backend == Backend::Enhanced && !path.is_connected_mode() {
            return None;
        }
        let (header, payload) = skb.head().split_first_chunk()?;
        let header = LinkHeader::parse(header);
        if path.is_connected_mode() && header.suits_connection() {
            return Some(self.channel_of(path, &header.to.destination));
        }
        // Only the first queue pair has the number in our address. An HCA that blocks loopback does
        // so for the sender alone, and some peers learn our address from a packet's source.
        let needs_first_qp = path.backend == Backend::Verbs
            && (header.to.destination.gid.is_multicast()
                || frame::announced_sender(header.protocol, payload).is_some());
        needs_first_qp.then_some(0)
    }
}
