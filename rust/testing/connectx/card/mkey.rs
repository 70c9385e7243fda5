// SPDX-License-Identifier: GPL-2.0

//! Memory keys, through which every buffer of a work request is reached.

use super::{objects::Kind, Card};
use crate::ifc::{layout::MLX5_MKC_ACCESS_MODE_PA, BigEndian};
use anyhow::{ensure, Context, Result};

pub struct Mkey {
    /// The low byte of the key, which the driver chooses.
    variant: u8,
    pd: u32,
    writable: bool,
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

impl Card {
    pub(super) fn create_mkey(&mut self, input: &[u8]) -> Result<u32> {
        let context = &bytes!(input, create_mkey_in.memory_key_mkey_entry);
        let is_physical = get!(context, mkc.access_mode_1_0) == MLX5_MKC_ACCESS_MODE_PA;
        ensure!(
            is_physical && get!(context, mkc.length64) == 1,
            "a key must be for all of physical memory"
        );
        let mkey = Mkey {
            variant: get!(context, mkc.mkey_7_0) as u8,
            pd: get!(context, mkc.pd),
            writable: get!(context, mkc.lw) == 1,
        };
        let number = self
            .context
            .objects
            .create(Kind::Mkey, &[(Kind::Pd, mkey.pd)])?;
        self.context.mkeys.insert(number, mkey);
        Ok(number)
    }

    fn mkey(&self, key: u32, pd: u32) -> Result<&Mkey> {
        let mkey = self.context.mkeys.get(&(key >> 8));
        let mkey = mkey.filter(|mkey| mkey.variant == key as u8 && mkey.pd == pd);
        mkey.with_context(|| format!("{key:#x} is not a key of PD {pd:#x}"))
    }

    /// Appends a segment's bytes to a message.
    pub(super) fn gather(&self, pd: u32, segment: Segment, message: &mut Vec<u8>) -> Result<()> {
        const MAX_MESSAGE: usize = 1 << 30;

        self.mkey(segment.key, pd)?;
        let start = message.len();
        ensure!(
            start + segment.len <= MAX_MESSAGE,
            "a gather entry has {} bytes",
            segment.len
        );
        message.resize(start + segment.len, 0);
        self.memory.read(segment.address, &mut message[start..])
    }

    /// Fills a segment from the front of a message, and returns the rest.
    pub(super) fn scatter<'a>(
        &self,
        pd: u32,
        segment: Segment,
        message: &'a [u8],
    ) -> Result<&'a [u8]> {
        ensure!(
            self.mkey(segment.key, pd)?.writable,
            "key {:#x} allows no writes",
            segment.key
        );
        let (part, rest) = message.split_at(segment.len.min(message.len()));
        self.memory.write(segment.address, part)?;
        Ok(rest)
    }
}
