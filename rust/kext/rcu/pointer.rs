// SPDX-License-Identifier: GPL-2.0

//! The one thing that a chain needs of the kernel. Its tests on the host have their own.

use kernel::ffi::c_void;

/// # Safety
///
/// `link` is valid for writing.
pub(super) unsafe fn publish(link: *mut *mut c_void, node: *mut c_void) {
    // SAFETY: By this function's contract, the link is valid for writing.
    unsafe { sys::sys_rcu_assign_pointer(link, node) }
}
