// SPDX-License-Identifier: GPL-2.0

//! The guest's memory, as a card sees it by DMA.

use crate::ifc::BigEndian;
use anyhow::{ensure, Context, Result};
use std::{fs::File, sync::atomic::Ordering, sync::Arc};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap, GuestRegionMmap};

#[derive(Default)]
pub struct Memory(GuestMemoryMmap);

fn unmapped(address: u64, len: usize) -> String {
    format!("DMA of {len} bytes at {address:#x} is outside the guest's memory")
}

impl Memory {
    /// Adds a region. Without a file it is private to this program.
    pub fn map(&mut self, address: u64, len: u64, file: Option<(File, u64)>) -> Result<()> {
        let file = file.map(|(file, offset)| FileOffset::new(file, offset));
        let region = GuestRegionMmap::from_range(GuestAddress(address), len as usize, file)?;
        self.0 = self.0.insert_region(Arc::new(region))?;
        Ok(())
    }

    /// Removes a region, if it is one of those that were mapped.
    pub fn unmap(&mut self, address: u64, len: u64) {
        if let Ok((rest, _)) = self.0.remove_region(GuestAddress(address), len) {
            self.0 = rest;
        }
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<()> {
        let result = self.0.read_slice(data, GuestAddress(address));
        result.ok().with_context(|| unmapped(address, data.len()))
    }

    pub fn array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut data = [0; N];
        self.read(address, &mut data)?;
        Ok(data)
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        let result = self.0.write_slice(data, GuestAddress(address));
        result.ok().with_context(|| unmapped(address, data.len()))
    }

    /// Reads a doorbell record, after which all that the driver wrote before it can be seen.
    pub fn record(&self, address: u64) -> Result<u32> {
        let word = self.0.load(GuestAddress(address), Ordering::Acquire);
        let word = word.ok().with_context(|| unmapped(address, 4))?;
        Ok(u32::from_be(word))
    }

    /// Writes an entry whose last byte hands it to the driver.
    pub fn hand_over(&self, address: u64, entry: &[u8; 64]) -> Result<()> {
        let [body @ .., owner] = entry;
        self.write(address, body)?;
        let last = GuestAddress(address + body.len() as u64);
        Ok(self.0.store(*owner, last, Ordering::Release)?)
    }
}

/// A ring of equal entries in the guest's pages.
#[derive(Clone)]
pub struct Ring {
    pages: Vec<u64>,
    log_page: u32,
    /// Where the first entry is. A QP's send queue follows its receive queue in one buffer.
    offset: u64,
    log_size: u32,
    log_stride: u32,
}

/// The list of pages at the end of a command, and their size as the card counts it.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    pub addresses: &'a [u8],
    pub log_size_in_4k: u32,
}

impl Ring {
    pub fn new(pages: Pages<'_>, offset: u64, log_size: u32, log_stride: u32) -> Result<Self> {
        let log_page = pages.log_size_in_4k + 12;
        let needed = (offset + (1 << (log_size + log_stride))).div_ceil(1 << log_page) as usize;
        let given = pages.addresses.chunks_exact(8).map(|page| page.be64(0));
        let pages: Vec<u64> = given.take(needed).take_while(|page| *page != 0).collect();
        ensure!(
            pages.len() == needed,
            "a queue lacks some of its {needed} pages"
        );
        Ok(Self {
            pages,
            log_page,
            offset,
            log_size,
            log_stride,
        })
    }

    pub fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The address of the entry that a free-running counter points at.
    pub fn entry(&self, counter: u32) -> u64 {
        let at = self.offset + (u64::from(counter % self.size()) << self.log_stride);
        self.pages[(at >> self.log_page) as usize] + at % (1 << self.log_page)
    }

    /// The owner bit of that entry, which changes with each pass over the ring.
    pub fn owner(&self, counter: u32) -> u8 {
        (counter >> self.log_size) as u8 & 1
    }
}
