// SPDX-License-Identifier: GPL-2.0

//! What IPoIB adds to the connection manager's exchange (RFC 4755, sections 3.5 and 6).

use crate::address::Qpn;
use crate::frame::{HEADER_LEN, MIN_MTU};

/// The service on which the interface with datagram queue pair `qpn` listens.
pub fn service_id(qpn: Qpn) -> u64 {
    0x1000_0000_0000_0000 | u64::from(qpn.get())
}

/// The private data of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The sender's datagram queue pair.
    pub qpn: Qpn,
    /// The largest payload that the sender can receive.
    pub mtu: u32,
}

impl Hello {
    /// Its length in bytes.
    pub const LEN: usize = 8;
    /// No implementation posts buffers near this size, so a larger figure is corruption.
    const LARGEST_MTU: u32 = 1 << 20;

    /// Reads private data. The connection manager pads a short one with zeroes, which fail here.
    pub fn parse(data: &[u8]) -> Option<Self> {
        let (qpn, rest) = data.split_first_chunk()?;
        let qpn = Qpn::new(u32::from_be_bytes(*qpn));
        let mtu = u32::from_be_bytes(*rest.first_chunk()?).checked_sub(HEADER_LEN as u32)?;
        (qpn.is_ordinary() && (MIN_MTU..=Self::LARGEST_MTU).contains(&mtu))
            .then_some(Self { qpn, mtu })
    }

    /// Writes private data. The size on the wire includes the header.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let size = self.mtu.saturating_add(HEADER_LEN as u32);
        ((u64::from(self.qpn.get()) << 32) | u64::from(size)).to_be_bytes()
    }
}
