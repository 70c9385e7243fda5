// SPDX-License-Identifier: GPL-2.0

//! Errors that netlink explains to the administrator.

use kernel::prelude::*;

/// An error, and the reason that `ip` shows.
pub struct Refusal(pub Error, pub &'static CStr);

/// Refuses a request that makes no sense.
pub fn invalid<T>(reason: &'static CStr) -> Result<T, Refusal> {
    Err(Refusal(EINVAL, reason))
}

/// Turns a driver's result into a callback's return value, and leaves the reason in `extack`.
///
/// # Safety
///
/// `extack` is null or writable.
pub(crate) unsafe fn answer(
    result: Result<(), Refusal>,
    extack: *mut sys::netlink_ext_ack,
) -> c_int {
    let Err(Refusal(error, reason)) = result else {
        return 0;
    };
    if !extack.is_null() {
        // SAFETY: By this function's contract `extack` is writable, and the text is static.
        unsafe { (*extack)._msg = reason.as_char_ptr() };
    }
    error.to_errno()
}
