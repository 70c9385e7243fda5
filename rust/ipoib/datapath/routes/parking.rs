// SPDX-License-Identifier: GPL-2.0

//! The limits on packets that wait for a path, a join or a connection.

use crate::counters::Counter;
use net::skb::{List, Skb};

/// Enough for the fragments of the largest IP packet.
const PARKED_EACH: u32 = 64;
const PARKED_PACKETS: u32 = 4096;
const PARKED_BYTES: u32 = 16 << 20;
/// The second half of those two limits is for a destination's first few packets, so that
/// unreachable ones cannot take all.
const PARKED_IN_RESERVE: u32 = 3;

/// The account of all parked packets.
#[derive(Default)]
pub(super) struct Parking {
    packets: u32,
    bytes: u32,
}

impl Parking {
    /// Adds a packet to a destination's list. It may wait for seconds, so it stops counting against
    /// a shared socket. A connected socket keeps its charge: without one, the stack would take its
    /// packets for sent, and let the next overtake them on another queue.
    pub(super) fn park(&mut self, parked: &mut List, skb: Skb) -> Result<(), Counter> {
        let bytes = self.bytes.saturating_add(skb.len());
        let ample = self.packets < PARKED_PACKETS / 2 && bytes <= PARKED_BYTES / 2;
        let each = if ample {
            PARKED_EACH
        } else {
            PARKED_IN_RESERVE
        };
        if parked.len() >= each || self.packets >= PARKED_PACKETS || bytes > PARKED_BYTES {
            return Err(Counter::TxBacklogFull);
        }
        if !skb.has_connected_socket() {
            skb.uncharge_shared_socket();
        }
        (self.packets, self.bytes) = (self.packets + 1, bytes);
        parked.push(skb);
        Ok(())
    }

    /// Takes all of a destination's list.
    pub(super) fn release(&mut self, parked: &mut List) -> List {
        self.packets -= parked.len();
        parked.for_each(|skb| self.bytes -= skb.len());
        core::mem::take(parked)
    }
}
