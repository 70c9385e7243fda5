// SPDX-License-Identifier: GPL-2.0

//! The error counters of a port (InfiniBand Architecture, volume 1, 16.1.3.5).

use crate::port::Port;

/// Each counter's name in sysfs, and its offset and width in bits in PortCounters.
const COUNTERS: [(&str, usize, usize); 8] = [
    ("symbol_error", 32, 16),
    ("link_error_recovery", 48, 8),
    ("link_downed", 56, 8),
    ("port_rcv_errors", 64, 16),
    ("port_rcv_remote_physical_errors", 80, 16),
    ("port_xmit_discards", 112, 16),
    ("local_link_integrity_errors", 152, 4),
    ("excessive_buffer_overrun_errors", 156, 4),
];

pub(crate) struct Counters(Vec<u64>);

impl Counters {
    pub(super) fn parse(data: &[u8]) -> Self {
        let value = |(_, offset, width): (_, usize, usize)| {
            let word = u16::from_be_bytes([data[offset / 8], data[offset / 8 + 1]]);
            u64::from((word << (offset % 8)) >> (16 - width))
        };
        Self(COUNTERS.map(value).into())
    }

    /// Anyone may read these, but only in the HCA's own network namespace.
    pub(crate) fn from_sysfs(port: &Port) -> Option<Self> {
        let value = |(name, ..): &(&str, _, _)| port.read(&format!("counters/{name}"));
        COUNTERS.iter().map(value).collect::<Option<_>>().map(Self)
    }

    /// Each counter that has risen since `earlier`, and by how much.
    pub(crate) fn rises(&self, earlier: &Self) -> Vec<String> {
        let pairs = COUNTERS.iter().zip(self.0.iter().zip(&earlier.0));
        let risen = pairs.filter(|(_, (now, then))| now > then);
        Vec::from_iter(risen.map(|((name, ..), (now, then))| format!("{name} by {}", now - then)))
    }

    /// The counters that have stopped at their limit.
    pub(crate) fn full(&self) -> Vec<&'static str> {
        let full = COUNTERS
            .iter()
            .zip(&self.0)
            .filter(|((.., width), &it)| it == (1 << width) - 1);
        full.map(|((name, ..), _)| *name).collect()
    }
}
