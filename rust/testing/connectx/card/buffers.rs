// SPDX-License-Identifier: GPL-2.0

//! How the card reads and writes the buffers of work requests, under their memory keys.

use super::{
    cq::Syndrome,
    mkey::{Mkey, Segment},
    objects::Kind,
    receive::Buffer,
    send::{Format, Message, Wqe},
    Card,
};
use crate::ifc::layout::MLX5_MKC_ACCESS_MODE_PA;
use anyhow::{ensure, Context, Result};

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
    fn gather(&self, pd: u32, segment: Segment, message: &mut Vec<u8>) -> Result<()> {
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
    fn scatter<'a>(&self, pd: u32, segment: Segment, message: &'a [u8]) -> Result<&'a [u8]> {
        ensure!(
            self.mkey(segment.key, pd)?.writable,
            "key {:#x} allows no writes",
            segment.key
        );
        let (part, rest) = message.split_at(segment.len.min(message.len()));
        self.memory.write(segment.address, part)?;
        Ok(rest)
    }

    /// Reads a request's data from the guest.
    pub fn fetch(&self, wqe: &Wqe, format: Format, pd: u32) -> Result<Message> {
        let (mut message, segments) = wqe.parse(format)?;
        for segment in segments {
            self.gather(pd, segment, &mut message.bytes)?;
        }
        Ok(message)
    }

    /// Writes a message to a buffer. A bad key or address also counts as a broken rule.
    pub fn fill(&mut self, buffer: &Buffer, message: &[u8]) -> Result<(), Syndrome> {
        let mut rest = message;
        for segment in &buffer.segments {
            if rest.is_empty() {
                break;
            }
            match self.scatter(buffer.pd, *segment, rest) {
                Ok(left) => rest = left,
                Err(error) => {
                    self.check(Err(error));
                    return Err(Syndrome::LocalProtection);
                }
            }
        }
        rest.is_empty().then_some(()).ok_or(Syndrome::LocalLength)
    }
}
