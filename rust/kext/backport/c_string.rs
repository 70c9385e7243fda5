// SPDX-License-Identifier: GPL-2.0

//! The `CStr` of `core`, on a kernel whose own crate has another type of that name.
//!
//! The prelude's `CStr` is that of `core`. `kernel::str::CStr` stays the kernel's, so the sources
//! use that path for what `c_str!` makes and what configfs passes.

use core::{ffi::CStr, ops::Deref};
use kernel::{alloc::AllocError, ffi::c_char, str};

/// The C string's address, with the kernel's unsigned `c_char`.
pub const fn as_char_ptr_in_const_context(text: &CStr) -> *const c_char {
    text.as_ptr().cast()
}

/// Conversion to a pointer with the kernel's `c_char`.
pub trait CStrExt {
    /// The string's address.
    fn as_char_ptr(&self) -> *const c_char;

    /// Borrows the string at `start`.
    ///
    /// # Safety
    ///
    /// `start` is a C string that stays, unchanged, for `'a`.
    unsafe fn from_char_ptr<'a>(start: *const c_char) -> &'a Self;
}

impl CStrExt for CStr {
    #[inline]
    fn as_char_ptr(&self) -> *const c_char {
        as_char_ptr_in_const_context(self)
    }

    #[inline]
    unsafe fn from_char_ptr<'a>(start: *const c_char) -> &'a Self {
        // SAFETY: The requirements are the same.
        unsafe { Self::from_ptr(start.cast()) }
    }
}

fn to_core(text: &str::CStr) -> &CStr {
    // SAFETY: Both types promise one NUL, at the end.
    unsafe { CStr::from_bytes_with_nul_unchecked(text.to_bytes_with_nul()) }
}

fn to_kernel(text: &CStr) -> &str::CStr {
    // SAFETY: Both types promise one NUL, at the end.
    unsafe { str::CStr::from_bytes_with_nul_unchecked(text.to_bytes_with_nul()) }
}

/// An owned C string.
pub struct CString(str::CString);

impl TryFrom<&str::CStr> for CString {
    type Error = AllocError;

    fn try_from(text: &str::CStr) -> Result<Self, AllocError> {
        text.try_into().map(Self)
    }
}

impl Deref for CString {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        to_core(&self.0)
    }
}

/// Files in debugfs.
pub mod debugfs {
    use super::{to_kernel, CStr};
    use kernel::{debugfs, fmt, prelude::PinInit};

    pub use kernel::debugfs::File;

    /// A directory.
    #[derive(Clone)]
    pub struct Dir(debugfs::Dir);

    impl Dir {
        /// Makes a directory at the top.
        pub fn new(name: &CStr) -> Self {
            Self(debugfs::Dir::new(to_kernel(name)))
        }

        /// Makes a directory in this one.
        pub fn subdir(&self, name: &CStr) -> Self {
            Self(self.0.subdir(to_kernel(name)))
        }

        /// Makes a file whose text `show` writes from `data`.
        pub fn read_callback_file<'a, T: Send + Sync + 'static, E: 'a>(
            &'a self,
            name: &'a CStr,
            data: impl PinInit<T, E> + 'a,
            show: &'static (impl Fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync),
        ) -> impl PinInit<File<T>, E> + 'a {
            self.0.read_callback_file(to_kernel(name), data, show)
        }
    }
}
