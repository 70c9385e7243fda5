// SPDX-License-Identifier: GPL-2.0

//! Memory that one subsystem owns and another hands to a device.

use core::marker::PhantomData;
use kernel::sync::Arc;

/// The device that memory is mapped for. With none, a DMA address is a kernel pointer.
#[derive(Clone)]
pub struct Target {
    raw: *mut sys::device,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: `raw` is only the address of a device that `_owner` keeps.
unsafe impl Send for Target {}
// SAFETY: A shared reference gives only that address, and `_owner` is `Sync`.
unsafe impl Sync for Target {}

impl Target {
    /// Names a device.
    ///
    /// # Safety
    ///
    /// `raw` is null, or a device that can do DMA for as long as `owner` exists.
    pub unsafe fn new(raw: *mut sys::device, owner: Arc<dyn Send + Sync>) -> Self {
        Self { raw, _owner: owner }
    }

    /// The device, or null.
    #[inline]
    pub fn as_raw(&self) -> *mut sys::device {
        self.raw
    }
}

/// Bytes within a page, or within a compound page.
pub struct Fragment<'a> {
    /// The page.
    pub page: *mut sys::page,
    /// Where the bytes start.
    pub offset: u32,
    /// How many there are.
    pub len: u32,
    /// Their owner.
    pub owner: PhantomData<&'a ()>,
}

/// A message that a device can read where it lies.
///
/// # Safety
///
/// The memory that the methods describe is fit for a streaming DMA mapping, so neither stack nor
/// vmalloc. It stays allocated and in place, even if the value moves, until the value is dropped
/// or borrowed mutably.
pub unsafe trait Source: Send {
    /// The first bytes.
    fn head(&self) -> &[u8];

    /// The rest, in order.
    fn fragments(&self) -> impl ExactSizeIterator<Item = Fragment<'_>>;
}

/// A supply of pages that a device can write.
///
/// # Safety
///
/// A page from `take` is `page_size` bytes that nothing else uses, mapped for `target` at
/// `address` and handed over to the device. That holds until the page is dropped or consumed.
pub unsafe trait Pool: Send {
    /// One page.
    type Page: Send;

    /// The device that the pages are mapped for.
    fn target(&self) -> &Target;

    /// The size of its pages, which may be compound or parts of one. It never changes.
    fn page_size(&self) -> usize;

    /// Takes a page.
    fn take(&mut self, may_sleep: bool) -> Option<Self::Page>;

    /// The DMA address of a page.
    fn address(page: &Self::Page) -> u64;

    /// The kernel address of a page.
    fn start(page: &Self::Page) -> *const u8;
}
