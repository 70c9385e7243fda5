// SPDX-License-Identifier: GPL-2.0

//! The lock over all network configuration.

use kernel::{prelude::*, types::NotThreadSafe};

/// Holds RTNL. A reference to one is the proof that it is held.
pub struct Rtnl(NotThreadSafe);

impl Rtnl {
    /// Sleeps until it has the lock.
    pub fn lock() -> Self {
        // SAFETY: Has no requirement on memory.
        unsafe { sys::rtnl_lock() };
        Self(NotThreadSafe::default())
    }

    /// Takes the lock, or fails so that the system call starts again.
    pub(crate) fn lock_or_restart() -> Result<Self> {
        // SAFETY: Has no requirement on memory.
        if unsafe { sys::rtnl_trylock() } == 0 {
            return Err(crate::sysfs::restart());
        }
        Ok(Self(NotThreadSafe::default()))
    }

    /// The proof for a callback.
    ///
    /// # Safety
    ///
    /// The current task holds RTNL for `'a`.
    pub(crate) unsafe fn held<'a>() -> &'a Self {
        // SAFETY: Any aligned address is valid for a type with no size.
        unsafe { core::ptr::NonNull::dangling().as_ref() }
    }
}

impl Drop for Rtnl {
    /// Also waits for the references to devices unregistered under the lock, and frees them.
    fn drop(&mut self) {
        // SAFETY: This task took the lock when it made `self`.
        unsafe { sys::rtnl_unlock() }
    }
}
