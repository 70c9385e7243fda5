// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate, with what the other crates use of Linux 7.3's and this kernel lacks.
//!
//! Kbuild gives it to them under the name `kernel`. `features.txt` defines each `lacks`. On Linux
//! 7.3 none is set, and this only passes the real crate on.

#![warn(clippy::multiple_unsafe_ops_per_block)]

mod atomic;
#[cfg(lacks = "core_CStr")]
mod c_string;
#[cfg(lacks = "shared_cursor")]
mod cursor;
#[cfg(lacks = "network_errors")]
mod errors;
#[cfg(lacks = "impl_flags")]
mod flags;
#[cfg(lacks = "SpinLockIrq")]
mod irq_lock;
#[cfg(lacks = "project")]
mod project;
#[cfg(lacks = "SetOnce")]
mod set_once;

#[cfg(lacks = "core_CStr")]
pub use c_string::debugfs;
pub use kernel::*;

/// Control of this CPU's interrupts.
#[cfg(lacks = "SpinLockIrq")]
pub mod interrupt {
    pub use crate::irq_lock::{local_interrupt_disable, LocalInterruptDisabled};
}

/// Raw pointers.
#[cfg(lacks = "project")]
pub mod ptr {
    pub use crate::{project, project::field_of};
}

/// Strings.
#[cfg(lacks = "core_CStr")]
pub mod str {
    pub use crate::c_string::{as_char_ptr_in_const_context, CString};
    pub use kernel::str::*;
}

/// Synchronisation primitives.
pub mod sync {
    #[cfg(lacks = "SpinLockIrq")]
    pub use crate::irq_lock::{SpinLockIrq, SpinLockIrqBackend};
    #[cfg(lacks = "SetOnce")]
    pub use crate::set_once::SetOnce;
    pub use kernel::sync::*;

    /// Atomic variables.
    pub mod atomic {
        pub use crate::atomic::*;
    }

    /// Read-copy update.
    #[cfg(lacks = "synchronize_rcu")]
    pub mod rcu {
        pub use kernel::sync::rcu::*;

        /// Waits for a grace period. May sleep.
        pub fn synchronize_rcu() {
            // SAFETY: It has no precondition but a context that may sleep.
            unsafe { kernel::bindings::synchronize_rcu() }
        }
    }
}

/// The prelude.
pub mod prelude {
    #[cfg(lacks = "fetch_sub")]
    pub use crate::atomic::FetchSub as _;
    #[cfg(lacks = "shared_cursor")]
    pub use crate::cursor::Cursors as _;
    #[cfg(lacks = "network_errors")]
    pub use crate::errors::*;
    #[cfg(lacks = "SpinLockIrq")]
    pub use crate::irq_lock::LockWith as _;
    #[cfg(lacks = "hrtimer_enum")]
    pub use crate::HrTimerRestart as _;
    #[cfg(lacks = "lock_class_as_ptr")]
    pub use crate::LockClassAsPtr as _;
    pub use kernel::prelude::*;
    #[cfg(lacks = "core_CStr")]
    pub use {crate::c_string::CStrExt as _, core::ffi::CStr};
}

/// Gives C a lock class.
#[cfg(lacks = "lock_class_as_ptr")]
pub trait LockClassAsPtr {
    /// The address of the `struct lock_class_key`.
    fn as_ptr(&self) -> *mut bindings::lock_class_key;
}

#[cfg(lacks = "lock_class_as_ptr")]
impl LockClassAsPtr for sync::LockClassKey {
    fn as_ptr(&self) -> *mut bindings::lock_class_key {
        // It is a transparent wrapper of an `Opaque`.
        core::ptr::from_ref(self).cast_mut().cast()
    }
}

/// Names the value of `enum hrtimer_restart`, where that is bound as an integer.
#[cfg(lacks = "hrtimer_enum")]
pub trait HrTimerRestart {
    /// The timer does not run again.
    const HRTIMER_NORESTART: bindings::hrtimer_restart =
        bindings::hrtimer_restart_HRTIMER_NORESTART;
}

#[cfg(lacks = "hrtimer_enum")]
impl HrTimerRestart for bindings::hrtimer_restart {}

#[cfg(lacks = "this_module")]
#[doc(hidden)]
pub use kernel::configfs_attrs as configfs_attrs_in_scope;

/// Describes a configfs item. The older macros expect these names in scope.
#[cfg(lacks = "this_module")]
#[macro_export]
#[allow(clippy::crate_in_macro_def)]
macro_rules! configfs_attrs {
    ($($description:tt)*) => {{
        use crate::THIS_MODULE;
        #[allow(unused_imports)]
        use $crate::c_str;
        $crate::configfs_attrs_in_scope! { $($description)* }
    }};
}
