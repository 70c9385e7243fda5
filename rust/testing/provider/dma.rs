// SPDX-License-Identifier: GPL-2.0

//! Access to consumers' buffers by DMA address, as a device has it.

use crate::ring::Ring;
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

/// The `local_dma_lkey` of every device, and the only valid key. Zero would hide a forgotten one.
pub(crate) const LOCAL_KEY: u32 = 0x0000_1b00;

/// The platform device that stands for an adapter's place on a bus.
///
/// It has no firmware node, hence no IOMMU: its DMA addresses map linearly to physical ones.
///
/// # Invariants
///
/// The pointer is to a registered platform device that this value owns.
pub(crate) struct Parent(NonNull<sys::platform_device>);

impl Parent {
    #[inline]
    pub(crate) fn new(name: &CStr, id: i32) -> Result<Self> {
        let info = sys::platform_device_info {
            name: name.as_char_ptr(),
            id,
            dma_mask: u64::MAX,
            ..Default::default()
        };
        // SAFETY: `info` is valid for the call, which copies the name.
        let raw = from_err_ptr(unsafe { sys::platform_device_register_full(&info) })?;
        // INVARIANT: The device was just registered.
        let this = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        // As in a real probe: only this call lets the DMA core skip syncs that do nothing.
        // SAFETY: The device is valid, and has no mappings yet.
        to_result(unsafe { sys::dma_set_mask_and_coherent(this.as_raw(), u64::MAX) })?;
        Ok(this)
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::device {
        // SAFETY: The device is valid by the type invariant.
        unsafe { &raw mut (*self.0.as_ptr()).dev }
    }

    /// Returns what turns a DMA address into a kernel address when added to it.
    ///
    /// Under swiotlb that address is the bounce buffer's, so a missing sync corrupts data here as
    /// it would on hardware.
    #[inline]
    pub(crate) fn dma_offset(&self) -> Result<usize> {
        if cfg!(CONFIG_HIGHMEM) {
            return Err(EOPNOTSUPP);
        }
        // The kernel converts only addresses in RAM, which on arm64 does not start at zero. So the
        // distance is taken at the device's own structure.
        let sample = self.as_raw();
        // SAFETY: The platform core allocated the device from a slab, which is in the linear map.
        let physical = unsafe { sys::sys_virt_to_phys(sample.cast()) };
        // SAFETY: The device is valid by the type invariant, and the call only does arithmetic.
        let base = unsafe { sys::dma_to_phys(sample, 0) };
        Ok((sample as usize).wrapping_sub(physical.wrapping_sub(base) as usize))
    }
}

impl Drop for Parent {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The device is registered and ours by the type invariant.
        unsafe { sys::platform_device_unregister(self.0.as_ptr()) };
    }
}

/// A scatter-gather entry, by kernel address. Packed, because queues hold many.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(crate) struct Segment {
    pub(crate) address: usize,
    pub(crate) len: u32,
}

/// The oldest `count` segments of a ring, as pointers and lengths.
#[inline]
pub(crate) fn pieces(
    segments: &Ring<Segment>,
    count: u8,
) -> impl Iterator<Item = (*mut u8, usize)> + '_ {
    (0..count.into())
        .map_while(|index| segments.get(index))
        .map(|segment| (segment.address as *mut u8, segment.len as usize))
}

/// A position in a buffer that is made of pieces. What goes past the end is left out.
pub(crate) struct Scatter<I> {
    rest: I,
    at: *mut u8,
    room: usize,
}

impl<I: Iterator<Item = (*mut u8, usize)>> Scatter<I> {
    pub(crate) fn new(pieces: I) -> Self {
        Self {
            rest: pieces,
            at: ptr::null_mut(),
            room: 0,
        }
    }

    /// Moves on by `len` bytes, giving `visit` each stretch: its start, offset and length.
    #[inline(always)]
    fn advance(&mut self, len: usize, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let mut left = len;
        while left > 0 {
            if self.room == 0 {
                let Some(piece) = self.rest.next() else {
                    return;
                };
                (self.at, self.room) = piece;
            }
            let step = left.min(self.room);
            visit(self.at, len.wrapping_sub(left), step);
            self.at = self.at.wrapping_add(step);
            self.room = self.room.wrapping_sub(step);
            left = left.wrapping_sub(step);
        }
    }

    pub(crate) fn skip(&mut self, len: usize) {
        self.advance(len, |_, _, _| ());
    }

    /// # Safety
    ///
    /// `from` must be valid for reading `len` bytes, and every piece must be valid for writing.
    #[inline]
    pub(crate) unsafe fn write(&mut self, from: *const u8, len: usize) {
        // SAFETY: Each stretch lies within one piece, and `offset + step <= len`.
        self.advance(len, |to, offset, step| unsafe {
            ptr::copy(from.wrapping_add(offset), to, step)
        });
    }
}
