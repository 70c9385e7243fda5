// SPDX-License-Identifier: GPL-2.0

//! Receive pages that stay mapped while they go round between the device and the stack.

pub use crate::page::Page;

use core::ptr::NonNull;
use kernel::{bindings, error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};
use kext::dma;

/// A new page is cleared, since any part of one can be appended to a packet.
const FLAGS: bindings::gfp_t = bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
/// Fragments of at least this size share no cache line on any machine.
const MIN_FRAGMENT: usize = 256;

/// A host that swaps over the network must receive to free memory, so it may use the reserves. The
/// stack gives a packet with such a page only to the sockets that serve the swap.
#[inline]
fn atomic_flags() -> bindings::gfp_t {
    // SAFETY: This only tests a static key.
    match unsafe { sys::sk_memalloc_socks() } {
        0 => bindings::GFP_ATOMIC,
        _ => bindings::GFP_ATOMIC | sys::SYS_GFP_MEMALLOC,
    }
}

/// A page pool.
///
/// It is tied to no NAPI instance, so pages come back only through its locked ring, and `&mut`
/// is all that taking one needs.
pub struct Pool {
    raw: *mut sys::page_pool,
    target: dma::Target,
    size: u32,
}

// SAFETY: Allocation needs `&mut`, and the pool locks whatever else it shares.
unsafe impl Send for Pool {}

impl Pool {
    /// A pool of pages of `size` bytes, a power of two, that keeps up to `spare` returned bytes.
    /// Pages that are smaller than the machine's are fragments of those.
    pub fn new(target: dma::Target, size: usize, spare: u32) -> Result<Self> {
        if !size.is_power_of_two() || size < MIN_FRAGMENT {
            return Err(EINVAL);
        }
        let (size, whole) = (u32::try_from(size)?, u32::try_from(size.max(PAGE_SIZE))?);
        let (order, count) = ((whole / PAGE_SIZE as u32).ilog2(), spare / whole);
        // SAFETY: The device is live or null, and the pool takes its own reference to it.
        let raw = unsafe { sys::sys_page_pool_create(target.as_raw(), order, count, size < whole) };
        let raw = from_err_ptr(raw)?;
        Ok(Self { raw, target, size })
    }
}

/// Small pages that no device sees, for copies.
pub struct CopyPool(Pool);

impl CopyPool {
    /// The size of its pages. Where the machine's are larger, these are parts of them.
    pub const PAGE_SIZE: usize = 4 << 10;

    /// A pool that keeps up to `spare` returned bytes.
    pub fn new(spare: u32) -> Result<Self> {
        let owner = Arc::new((), GFP_KERNEL)?;
        // SAFETY: `Target::new` allows a null device, for which nothing is mapped.
        let target = unsafe { dma::Target::new(core::ptr::null_mut(), owner) };
        Pool::new(target, Self::PAGE_SIZE, spare).map(Self)
    }

    /// A page that starts with `bytes`. Not for hard interrupts.
    pub fn copy(&mut self, bytes: &[u8]) -> Result<Page> {
        if bytes.len() > Self::PAGE_SIZE {
            return Err(EINVAL);
        }
        let page = dma::Pool::take(&mut self.0, false).ok_or(ENOMEM)?;
        // SAFETY: The page is ours alone, and large enough.
        unsafe { core::ptr::copy_nonoverlapping(bytes.as_ptr(), page.start, bytes.len()) };
        Ok(page)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: `new` made the pool. This unmaps the pages that are out, and lingers until they return.
        unsafe { sys::page_pool_destroy(self.raw) }
    }
}

// SAFETY: The pool maps each page for `target`, and syncs it for the device when it is recycled.
// Without a device the address is the page's kernel address.
unsafe impl dma::Pool for Pool {
    type Page = Page;

    fn target(&self) -> &dma::Target {
        &self.target
    }

    #[inline]
    fn page_size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    fn take(&mut self, may_sleep: bool) -> Option<Page> {
        let flags = if may_sleep {
            // A page from the pool's cache would not reach the allocator's own check.
            kernel::task::might_sleep();
            bindings::GFP_KERNEL
        } else {
            atomic_flags()
        };
        let mut offset = 0;
        let raw = NonNull::new(if self.page_size() < PAGE_SIZE {
            // SAFETY: `&mut self` makes us the only allocator.
            unsafe { sys::page_pool_alloc_frag(self.raw, &mut offset, self.size, flags | FLAGS) }
        } else {
            // SAFETY: `&mut self` makes us the only allocator.
            unsafe { sys::page_pool_alloc_pages(self.raw, flags | FLAGS) }
        })?;
        // SAFETY: The page is ours, and is not high memory.
        let start: *mut u8 = unsafe { sys::sys_page_address(raw.as_ptr()) }.cast();
        let address = if self.target.as_raw().is_null() {
            start as u64
        } else {
            // SAFETY: The page is ours, and a pool with a device has mapped it.
            unsafe { sys::page_pool_get_dma_addr(raw.as_ptr()) }
        };
        Some(Page {
            raw,
            start: start.wrapping_add(offset as usize),
            address: address.wrapping_add(offset.into()),
            offset,
            size: self.size,
        })
    }

    #[inline]
    fn address(page: &Page) -> u64 {
        page.address
    }

    #[inline]
    fn start(page: &Page) -> *const u8 {
        page.start
    }
}
