// SPDX-License-Identifier: GPL-2.0

//! Who sends an interface's datagrams, and all that follows from that.

use super::packet::MAX_SEGMENTS;
use crate::port::Port;
use net::{Feature, Features, Netdev};

/// The most channels for connections in enhanced mode, where `ethtool -L` belongs to the HCA's
/// driver. Each that has an incoming connection takes a shared receive queue's worth of memory.
const ENHANCED_CHANNELS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backend {
    /// We do. Each channel has a transmit queue and a datagram queue pair.
    Verbs,
    /// The HCA's driver does, on transmit queues of its own.
    Enhanced,
}

impl Backend {
    /// What users call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs",
            Self::Enhanced => "enhanced",
        }
    }

    /// The offloads that an interface has of its own. In enhanced mode any packet may go to the HCA's
    /// driver, so it has only those of that driver, and UDP segmentation, which we do on the way.
    pub(crate) fn features(self, port: &Port) -> Features {
        let (mut features, depth) = (Features::default(), port.default_rings().tx);
        if port.send_queue_size(depth).sges > 1 && depth >= MAX_SEGMENTS.into() {
            features = Feature::ScatterGather | Feature::TxChecksum | Feature::Segmentation;
        }
        match self {
            Self::Verbs if port.limits.checksum => features | Feature::RxChecksum,
            Self::Verbs => features,
            Self::Enhanced => features & (Feature::ScatterGather | Feature::UdpSegmentation),
        }
    }

    /// How many channels a link gets when the administrator has chosen `wanted`.
    pub(crate) fn channels(self, wanted: u32) -> u32 {
        match self {
            Self::Verbs => wanted,
            Self::Enhanced => kext::online_cpus().min(ENHANCED_CHANNELS),
        }
    }

    /// How many send rings of our own there are for so many channels.
    pub(super) fn rings(self, channels: usize) -> usize {
        match self {
            Self::Verbs => channels,
            Self::Enhanced => 0,
        }
    }

    /// How many transmit queues can be given packets. A provider may come to use all that it has.
    pub(super) fn tx_queues(self, channels: usize, netdev: &Netdev) -> usize {
        match self {
            Self::Verbs => channels,
            Self::Enhanced => netdev.max_queues().0,
        }
    }
}
