// SPDX-License-Identifier: GPL-2.0

//! Receive pages that stay mapped while they go round between the device and the stack.

use core::ptr::NonNull;
use kernel::{bindings, error::from_err_ptr, page::PAGE_SIZE, prelude::*};
use kext::dma;

/// A page pool.
///
/// It is tied to no NAPI instance, so pages come back only through its locked ring, and `&mut`
/// is all that taking one needs.
pub struct Pool {
    raw: *mut sys::page_pool,
    target: dma::Target,
}

// SAFETY: Allocation needs `&mut`, and the pool locks whatever else it shares.
unsafe impl Send for Pool {}

impl Pool {
    /// A pool that keeps up to `spare` returned pages.
    pub fn new(target: dma::Target, spare: u32) -> Result<Self> {
        let mut params = sys::page_pool_params::default();
        params.__bindgen_anon_1.__bindgen_anon_1 =
            sys::page_pool_params__bindgen_ty_1__bindgen_ty_1 {
                pool_size: spare,
                nid: bindings::NUMA_NO_NODE,
                dev: target.as_raw(),
                dma_dir: sys::DMA_FROM_DEVICE,
                max_len: PAGE_SIZE as u32,
                ..Default::default()
            };
        if !target.as_raw().is_null() {
            params.__bindgen_anon_2.__bindgen_anon_1.flags =
                sys::SYS_PP_FLAG_DMA_MAP | sys::SYS_PP_FLAG_DMA_SYNC_DEV;
        }
        // SAFETY: The parameters are copied, and the pool takes its own reference to the device.
        let raw = from_err_ptr(unsafe { sys::page_pool_create(&params) })?;
        Ok(Self { raw, target })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: It is ours. It unmaps the pages that are out, and lingers until they return.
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
    fn take(&mut self, may_sleep: bool) -> Option<Page> {
        let flags = if may_sleep {
            bindings::GFP_KERNEL
        } else {
            bindings::GFP_ATOMIC
        };
        // SAFETY: `&mut self` makes us the only allocator, and the page is not high memory.
        unsafe {
            let raw = sys::page_pool_alloc_pages(self.raw, flags | bindings::__GFP_NOWARN);
            let raw = NonNull::new(raw)?;
            let start: *const u8 = sys::sys_page_address(raw.as_ptr()).cast();
            let address = if self.target.as_raw().is_null() {
                start as u64
            } else {
                sys::page_pool_get_dma_addr(raw.as_ptr())
            };
            Some(Page {
                raw,
                pool: self.raw,
                start,
                address,
            })
        }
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

/// A page of a [`Pool`].
///
/// # Invariants
///
/// It owns the one reference to `raw`, which came from `pool` and keeps that allocated.
pub struct Page {
    pub(crate) raw: NonNull<sys::page>,
    pool: *mut sys::page_pool,
    start: *const u8,
    address: u64,
}

// SAFETY: Any task may return a page.
unsafe impl Send for Page {}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::page_pool_put_full_page(self.pool, self.raw.as_ptr(), false) }
    }
}
