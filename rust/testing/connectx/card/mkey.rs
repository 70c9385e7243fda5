// SPDX-License-Identifier: GPL-2.0

//! Memory keys, through which every buffer of a work request is reached.

use crate::ifc::BigEndian;

/// The key of an entry that ends a scatter list.
pub const END_OF_LIST_KEY: u32 = 0x100;

pub struct Mkey {
    /// The low byte of the key, which the driver chooses.
    pub(super) variant: u8,
    pub(super) pd: u32,
    pub(super) writable: bool,
}

/// An entry of a scatter or gather list.
#[derive(Clone, Copy)]
pub struct Segment {
    pub len: usize,
    pub key: u32,
    pub address: u64,
}

impl Segment {
    pub fn parse(entry: &[u8]) -> Self {
        let len = match entry.be32(0) & 0x7fff_ffff {
            0 => 1 << 31,
            len => len as usize,
        };
        Self {
            len,
            key: entry.be32(4),
            address: entry.be64(8),
        }
    }
}
