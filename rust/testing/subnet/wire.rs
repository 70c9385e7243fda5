// SPDX-License-Identifier: GPL-2.0

//! Constants of the InfiniBand specification, and access to big-endian fields.

/// A management datagram.
pub type Mad = [u8; 256];

/// The LID of directed-route packets. It is above [`FIRST_MULTICAST_LID`], so test for it first.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// LIDs from this one on are for groups.
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
/// The size of a QP number or a packet sequence number.
pub const MASK_24: u32 = 0xff_ffff;
/// The largest packet of InfiniBand.
pub const MAX_MTU: usize = 4096;
/// The largest packet of Omni-Path.
pub const OMNI_PATH_MTU: u32 = 10240;

/// Management classes.
#[allow(missing_docs, reason = "the names are the specification's")]
pub mod class {
    pub const SUBNET: u8 = 0x01;
    pub const SA: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const CM: u8 = 0x07;
    pub const SUBNET_DIRECTED: u8 = 0x81;
}

/// Management methods.
#[allow(missing_docs, reason = "the names are the specification's")]
pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const DELETE: u8 = 0x15;
    /// The bit that marks a response.
    pub const RESPONSE: u8 = 0x80;
}

/// Offsets in the common header of a MAD.
#[allow(missing_docs, reason = "the names are the specification's")]
pub mod header {
    pub const BASE_VERSION: usize = 0;
    pub const CLASS: usize = 1;
    pub const CLASS_VERSION: usize = 2;
    pub const METHOD: usize = 3;
    pub const STATUS: usize = 4;
    pub const TRANSACTION: usize = 8;
    pub const ATTRIBUTE: usize = 16;
    pub const MODIFIER: usize = 20;
    pub const LEN: usize = 24;
}

/// Returns the bytes of an MTU code, which is 1 for 256 and 5 for 4096.
#[inline]
pub fn mtu_bytes(code: u8) -> u32 {
    128 << code.clamp(1, 5)
}

/// Fields at fixed offsets. What lies outside reads as zero and is not written.
pub trait Fields {
    /// Reads `N` bytes.
    fn bytes<const N: usize>(&self, at: usize) -> [u8; N];
    /// Writes bytes.
    fn put(&mut self, at: usize, value: &[u8]);

    /// Reads 16 bits.
    fn be16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.bytes(at))
    }

    /// Reads 32 bits.
    fn be32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.bytes(at))
    }

    /// Writes 16 bits.
    fn put16(&mut self, at: usize, value: u16) {
        self.put(at, &value.to_be_bytes());
    }
}

impl Fields for [u8] {
    #[inline]
    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        let field = self.get(at..).and_then(|rest| rest.first_chunk());
        field.copied().unwrap_or([0; N])
    }

    #[inline]
    fn put(&mut self, at: usize, value: &[u8]) {
        if let Some(field) = self.get_mut(at..at.saturating_add(value.len())) {
            field.copy_from_slice(value);
        }
    }
}

/// Turns a request into its response.
pub fn respond(mad: &mut Mad, status: u16) {
    mad[header::METHOD] = method::RESPONSE
        | match mad[header::METHOD] {
            method::SET => method::GET,
            other => other,
        };
    mad.put16(header::STATUS, status);
}
