// SPDX-License-Identifier: GPL-2.0

//! An interface's counters, and the totals that are made of them.

mod names;
mod peer;

pub(crate) use names::{Counter, NAMES};
pub(crate) use peer::PeerCounters;

use crate::port::MAX_CHANNELS;
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use kext::sync::{CacheAligned, SpinLockBh, Word};
use names::ALL;
use net::{Name, Statistics};

/// What one channel carried in one way. One lock is held for each addition, so a packet costs no
/// locked instruction.
#[derive(Default)]
pub(crate) struct Traffic {
    packets: Word,
    bytes: Word,
}

impl Traffic {
    #[inline]
    pub(crate) fn add(&self, packets: u32, bytes: u32) {
        self.packets.add(packets);
        self.bytes.add(bytes);
    }

    /// The packets and the bytes.
    pub(crate) fn get(&self) -> (u64, u64) {
        (self.packets.get(), self.bytes.get())
    }
}

const ALL_CHANNELS: Range<usize> = 0..MAX_CHANNELS;

/// All that one channel has carried.
#[derive(Default)]
pub(crate) struct ChannelTraffic {
    pub(crate) received: Traffic,
    /// How many of those packets came on connections.
    pub(crate) received_on_connections: Word,
    /// How many came on bulk connections.
    pub(crate) received_in_bulk: Word,
    /// Sent, under the lock of its transmit queue.
    pub(crate) as_datagrams: Traffic,
    /// Sent, under the lock of its connections.
    pub(crate) on_connections: Traffic,
    /// Sent on bulk connections, under the same lock.
    pub(crate) in_bulk: Traffic,
}

impl ChannelTraffic {
    fn sent(&self, part: fn(&Traffic) -> &Word) -> u64 {
        let ways = [&self.as_datagrams, &self.on_connections, &self.in_bulk];
        ways.iter()
            .fold(0, |sum, way| sum.wrapping_add(part(way).get()))
    }
}

#[pin_data]
pub(crate) struct Counters {
    channels: [CacheAligned<ChannelTraffic>; MAX_CHANNELS],
    /// The rest, which anyone may add to.
    values: [Atomic<u64>; ALL.len()],
    /// The interface's name, for tracing drops where the device is not at hand.
    #[pin]
    pub(crate) name: SpinLockBh<Name>,
}

impl Counter {
    /// Where the stack's statistics have it, if they do.
    fn place_in(self, statistics: &mut Statistics) -> Option<&mut u64> {
        Some(match self {
            Self::RxPackets => &mut statistics.rx_packets,
            Self::TxPackets => &mut statistics.tx_packets,
            Self::RxBytes => &mut statistics.rx_bytes,
            Self::TxBytes => &mut statistics.tx_bytes,
            Self::TxErrors => &mut statistics.tx_errors,
            Self::RxDropped => &mut statistics.rx_dropped,
            Self::TxDropped => &mut statistics.tx_dropped,
            Self::Multicast => &mut statistics.multicast,
            _ => return None,
        })
    }

    /// Whether it counts packets lost for one cause.
    #[inline]
    fn is_drop(self) -> bool {
        use Counter::*;

        matches!(
            self,
            RxRunt | RxOversize | RxNoMemory | RxFailed | RxMalformed
        ) || (TxUnknownType as usize..=TxFailed as usize).contains(&(self as usize))
    }
}

/// Each cause of drops by name, and its count.
pub(crate) fn drops(counters: &Counters) -> impl Iterator<Item = (&'static str, u64)> + '_ {
    let causes = NAMES
        .iter()
        .zip(ALL)
        .filter(|(_, counter)| counter.is_drop());
    causes.map(|(&name, &counter)| (name, counters.get(counter)))
}

impl Counters {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            channels <- pin_init::init_array_from_fn(|_| CacheAligned::default()),
            values: core::array::from_fn(|_| Atomic::new(0)),
            name <- kext::new_spinlock_bh!(Name::default()),
        })
    }

    #[inline]
    pub(crate) fn channel(&self, index: usize) -> &ChannelTraffic {
        &self.channels[index % MAX_CHANNELS]
    }

    fn sum(&self, channels: Range<usize>, part: impl Fn(&ChannelTraffic) -> u64) -> u64 {
        let channels = self.channels.iter().take(channels.end).skip(channels.start);
        channels.fold(0, |sum, channel| sum.wrapping_add(part(channel)))
    }

    /// The packets and the bytes of some channels.
    pub(crate) fn traffic(&self, channels: Range<usize>) -> Statistics {
        let sum = |part: fn(&ChannelTraffic) -> u64| self.sum(channels.clone(), part);
        Statistics {
            rx_packets: sum(|it| it.received.packets.get()),
            rx_bytes: sum(|it| it.received.bytes.get()),
            tx_packets: sum(|it| it.sent(|traffic| &traffic.packets)),
            tx_bytes: sum(|it| it.sent(|traffic| &traffic.bytes)),
            ..Statistics::default()
        }
    }

    #[cold]
    fn trace(&self, counter: Counter, packets: u32) {
        let (name, cause) = (*self.name.lock(), NAMES.get(counter as usize));
        trace::dropped(name.as_c_str(), cause.copied().unwrap_or_default(), packets);
    }

    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u32) {
        if let (Some(value), 1..) = (self.values.get(counter as usize), amount) {
            value.add(u64::from(amount), Relaxed);
            if counter.is_drop() {
                self.trace(counter, amount);
            }
        }
    }

    pub(crate) fn bump(&self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Counts dropped packets, also against their peer if that is known.
    #[cold]
    pub(crate) fn add_drops(&self, peer: Option<&PeerCounters>, cause: Counter, packets: u32) {
        self.add(cause, packets);
        if let Some(peer) = peer {
            peer.add_drops(cause, packets);
        }
    }

    /// Our own share of a counter, to which the HCA's driver may have more to add.
    pub(crate) fn get(&self, counter: Counter) -> u64 {
        use Counter::*;

        let parts: &[Counter] = match counter {
            RxPackets => return self.traffic(ALL_CHANNELS).rx_packets,
            RxBytes => return self.traffic(ALL_CHANNELS).rx_bytes,
            RxConnected => return self.sum(ALL_CHANNELS, |it| it.received_on_connections.get()),
            TxPackets => return self.traffic(ALL_CHANNELS).tx_packets,
            TxBytes => return self.traffic(ALL_CHANNELS).tx_bytes,
            TxConnected => return self.sum(ALL_CHANNELS, |it| it.on_connections.packets.get()),
            RxBulk => return self.sum(ALL_CHANNELS, |it| it.received_in_bulk.get()),
            TxBulk => return self.sum(ALL_CHANNELS, |it| it.in_bulk.packets.get()),
            TxErrors => &[TxOversize, TxMapFailed, TxFailed],
            RxDropped => &[RxRunt, RxOversize, RxNoMemory, RxMalformed],
            TxDropped => &[
                TxUnknownType,
                TxMalformed,
                TxOversize,
                TxUnresolved,
                TxBacklogFull,
                TxTableFull,
                TxLinkDown,
            ],
            _ => &[counter],
        };
        let values = parts
            .iter()
            .filter_map(|&part| self.values.get(part as usize));
        values.fold(0, |sum, value| sum.wrapping_add(value.load(Relaxed)))
    }

    /// Reads every counter, in the order of [`NAMES`]. `provider` is what the HCA's driver has counted.
    pub(crate) fn read_all(&self, mut provider: Statistics, values: &mut [u64]) {
        for (value, &counter) in values.iter_mut().zip(ALL) {
            let theirs = counter.place_in(&mut provider).map_or(0, |theirs| *theirs);
            *value = self.get(counter).wrapping_add(theirs);
        }
    }

    /// Adds the counters to those that `ip -s link` shows.
    pub(crate) fn summarise(&self, out: &mut Statistics) {
        for &counter in ALL {
            if let Some(total) = counter.place_in(out) {
                *total = total.wrapping_add(self.get(counter));
            }
        }
        let length_errors = self
            .get(Counter::RxRunt)
            .wrapping_add(self.get(Counter::RxOversize));
        let errors = length_errors.wrapping_add(self.get(Counter::RxFailed));
        out.rx_length_errors = out.rx_length_errors.wrapping_add(length_errors);
        out.rx_errors = out.rx_errors.wrapping_add(errors);
    }
}
