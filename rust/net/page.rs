// SPDX-License-Identifier: GPL-2.0

//! One page from a page pool, or one fragment of a page.

use core::ptr::NonNull;

/// A page of a [`crate::pool::Pool`]. Like the pool, it must not be used or dropped in a hard interrupt.
///
/// # Invariants
///
/// It owns a pool reference to `raw`, which keeps its pool allocated. Nothing else
/// uses the `size` bytes at `offset`.
pub struct Page {
    pub(crate) raw: NonNull<sys::page>,
    pub(crate) start: *mut u8,
    pub(crate) address: u64,
    pub(crate) offset: u32,
    pub(crate) size: u32,
}

// SAFETY: The page pool takes a page back in any context, since we never ask for
// direct recycling.
unsafe impl Send for Page {}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours, and it keeps the pool allocated.
        unsafe { sys::sys_page_pool_return(self.raw.as_ptr()) }
    }
}
