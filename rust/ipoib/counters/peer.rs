// SPDX-License-Identifier: GPL-2.0

//! The counters of one peer, which last as long as its route.

use super::names::Counter;
use kernel::sync::atomic::{Atomic, Relaxed};
use proto::status::Field;

/// The causes of drops at which the packet's peer is known.
const DROPS: [(Counter, Field); 5] = [
    (Counter::TxOversize, Field::TxOversize),
    (Counter::TxUnresolved, Field::TxUnresolved),
    (Counter::TxBacklogFull, Field::TxBacklogFull),
    (Counter::TxMapFailed, Field::TxMapFailed),
    (Counter::TxFailed, Field::TxFailed),
];

pub(crate) struct PeerCounters {
    tx_packets: Atomic<u64>,
    tx_bytes: Atomic<u64>,
    /// Only a connection says which peer a packet came from.
    rx_connected: Atomic<u64>,
    rx_connected_bytes: Atomic<u64>,
    drops: [Atomic<u64>; DROPS.len()],
}

impl PeerCounters {
    pub(crate) fn new() -> Self {
        Self {
            tx_packets: Atomic::new(0),
            tx_bytes: Atomic::new(0),
            rx_connected: Atomic::new(0),
            rx_connected_bytes: Atomic::new(0),
            drops: core::array::from_fn(|_| Atomic::new(0)),
        }
    }

    /// Counts packets that were sent, or the cause for which they were dropped.
    #[inline(always)]
    pub(crate) fn count(&self, result: Result<(), Counter>, packets: u32, bytes: u32) {
        if let Err(cause) = result {
            return self.add_drops(cause, 1);
        }
        self.tx_packets.add(u64::from(packets), Relaxed);
        self.tx_bytes.add(u64::from(bytes), Relaxed);
    }

    pub(crate) fn add_received(&self, packets: u64, bytes: u64) {
        self.rx_connected.add(packets, Relaxed);
        self.rx_connected_bytes.add(bytes, Relaxed);
    }

    /// Counts nothing for a cause that is not kept for each peer.
    #[cold]
    pub(crate) fn add_drops(&self, cause: Counter, packets: u32) {
        let place = DROPS.iter().position(|&(kept, _)| kept == cause);
        if let Some(count) = place.and_then(|place| self.drops.get(place)) {
            count.add(u64::from(packets), Relaxed);
        }
    }

    /// Each counter's attribute and value.
    pub(crate) fn read(&self) -> impl Iterator<Item = (Field, u64)> + '_ {
        let traffic = [
            (Field::TxPackets, &self.tx_packets),
            (Field::TxBytes, &self.tx_bytes),
            (Field::RxConnected, &self.rx_connected),
            (Field::RxConnectedBytes, &self.rx_connected_bytes),
        ];
        let drops = DROPS.iter().map(|&(_, field)| field).zip(&self.drops);
        Iterator::chain(traffic.into_iter(), drops)
            .map(|(field, count)| (field, count.load(Relaxed)))
    }
}
