// SPDX-License-Identifier: GPL-2.0

//! The address of a field, from a pointer that need not be valid.

use core::mem::MaybeUninit;

/// Moves `base` as far as `locate` moves a pointer to a real `T`.
#[doc(hidden)]
#[inline(always)]
pub fn field_of<T, F>(base: *const T, locate: impl FnOnce(*const T) -> *const F) -> *const F {
    let sample = MaybeUninit::<T>::uninit();
    let offset = locate(sample.as_ptr()).addr() - sample.as_ptr().addr();
    base.wrapping_byte_add(offset).cast()
}

/// Turns a pointer to a structure into one to a field: `project!(mut dev, .stats.rx_errors)`.
///
/// No field may be reached through `Deref`. The macro of Linux 7.3 checks that of the same sources.
#[macro_export]
macro_rules! project {
    (mut $base:expr, $(.$field:ident)+) => {{
        let base: *mut _ = $base;
        $crate::project!(base.cast_const(), $(.$field)+).cast_mut()
    }};
    ($base:expr, $(.$field:ident)+) => {
        // SAFETY: `field_of` passes a pointer to room for the whole structure, and nothing is read.
        $crate::ptr::field_of($base, |whole| unsafe { &raw const (*whole)$(.$field)+ })
    };
}
