// SPDX-License-Identifier: GPL-2.0

//! A counted reference to a `struct device`, which is all that the driver needs of one.

use crate::{
    sync::aref::{ARef, AlwaysRefCounted},
    types::Opaque,
};
use core::ptr::NonNull;

#[repr(transparent)]
pub struct Device(Opaque<bindings::device>);

// SAFETY: Any thread may count a reference.
unsafe impl Send for Device {}
// SAFETY: A shared device only lets its references be counted.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` is a live device.
    pub unsafe fn get_device(raw: *mut bindings::device) -> ARef<Self> {
        // SAFETY: The device is live, and `Self` has its layout.
        unsafe { &*raw.cast::<Self>() }.into()
    }
}

// SAFETY: The driver core keeps a device while it has a reference.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: The borrow keeps the device.
        unsafe { bindings::get_device(self.0.get()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::put_device(this.as_ptr().cast()) }
    }
}
