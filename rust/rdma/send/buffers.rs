// SPDX-License-Identifier: GPL-2.0

//! The messages of a send ring, and their DMA mappings.

use crate::{ah::Borrower, arena::Arena, Device};
use kernel::prelude::*;
use kext::dma::Source;

/// The room for the bytes that a request has before those of its message.
pub const PREFIX: usize = 256;
/// The longest message that can be copied, which is a datagram at the usual MTU.
pub const LARGE_COPY: usize = 2048;
/// A ring has room for so many copies that are longer than a prefix.
pub(super) const LARGE_COPIES: usize = 16;

/// What the ring knows of a message besides its bytes.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// How many work requests it becomes.
    pub requests: u32,
    /// No part names a byte before this one.
    pub start: u32,
    /// For the caller's accounts: packets on the wire.
    pub packets: u32,
    /// For the caller's accounts: bytes on the wire.
    pub bytes: u32,
}

/// A mapped part of a message.
#[derive(Clone, Copy, Default)]
pub(super) struct Sge {
    pub(super) address: u64,
    pub(super) offset: u32,
    pub(super) len: u32,
}

pub(super) struct Slot<S> {
    pub(super) message: Option<S>,
    pub(super) plan: Plan,
    pub(super) sges: usize,
    /// The ring is done with it when it has completed this many requests.
    pub(super) end: u64,
    /// One of its requests failed or was refused.
    pub(super) failed: bool,
}

/// All that the HCA may read.
///
/// # Invariants
///
/// A slot's first `sges` entries of its row in `sges` are mapped for `device`.
pub(super) struct Buffers<S> {
    pub(super) slots: KVVec<Slot<S>>,
    pub(super) sges: KVVec<Sge>,
    pub(super) row: usize,
    pub(super) prefixes: Arena<PREFIX>,
    pub(super) large_copies: Arena<LARGE_COPY>,
    /// For datagrams.
    pub(super) handles: Option<Borrower>,
    pub(super) device: Device,
}

impl<S> Buffers<S> {
    #[inline]
    pub(super) fn empty(&mut self, index: usize) -> Option<S> {
        let slot = self.slots.get_mut(index)?;
        let row = self.sges.get(index * self.row..)?;
        for sge in row.iter().take(core::mem::take(&mut slot.sges)) {
            let (device, len) = (self.device.as_raw(), sge.len as usize);
            // SAFETY: By the invariant this SGE is mapped, and the slot no longer counts it.
            unsafe { sys::ib_dma_unmap_page(device, sge.address, len, sys::DMA_TO_DEVICE) };
        }
        slot.message.take()
    }
}

impl<S: Source> Buffers<S> {
    /// Puts a message in a free slot, and maps what it has from `plan.start` on.
    #[inline]
    pub(super) fn fill(&mut self, index: usize, message: S, plan: Plan, end: u64) -> Option<()> {
        let (device, slot) = (self.device.as_raw(), self.slots.get_mut(index)?);
        let row = self.sges.get_mut(index * self.row..)?.get_mut(..self.row)?;
        (slot.plan, slot.end, slot.failed) = (plan, end, false);
        let message = &*slot.message.insert(message);
        let mut keep = |offset: u32, len: u32, map: &dyn Fn() -> u64| {
            let sge = row.get_mut(slot.sges)?;
            let address = map();
            // SAFETY: We hold the device, and the address is its answer.
            if unsafe { sys::ib_dma_mapping_error(device, address) } != 0 {
                return None;
            }
            *sge = Sge {
                address,
                offset,
                len,
            };
            slot.sges += 1;
            Some(())
        };
        if let Some(head @ [_, ..]) = message.head().get(plan.start as usize..) {
            let (start, len) = (head.as_ptr().cast_mut().cast(), head.len());
            // SAFETY: `Source` promises memory that can be mapped, and the slot keeps it.
            let map = || unsafe { sys::ib_dma_map_single(device, start, len, sys::DMA_TO_DEVICE) };
            keep(plan.start, len as u32, &map)?;
        }
        let mut offset = message.head().len() as u32;
        for sge in message.fragments().filter(|sge| sge.len > 0) {
            let (page, at, len) = (sge.page, sge.offset as usize, sge.len as usize);
            // SAFETY: `Source` promises that each fragment can be mapped, and the slot keeps it.
            let map = || unsafe { sys::ib_dma_map_page(device, page, at, len, sys::DMA_TO_DEVICE) };
            keep(offset, sge.len, &map)?;
            offset = offset.checked_add(sge.len)?;
        }
        Some(())
    }
}

impl<S> Drop for Buffers<S> {
    fn drop(&mut self) {
        for index in 0..self.slots.len() {
            self.empty(index);
        }
    }
}
