// SPDX-License-Identifier: GPL-2.0

//! Module parameters that show in sysfs or hold text, which `module!` does not offer.

use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// An integer parameter.
#[repr(transparent)]
pub struct Integer(Atomic<i32>);

impl Integer {
    /// The value.
    pub fn get(&self) -> i32 {
        self.0.load(Relaxed)
    }

    /// Replaces the value, so that sysfs shows what is in effect.
    pub fn set(&self, value: i32) {
        self.0.store(value, Relaxed);
    }

    #[doc(hidden)]
    pub const fn new(value: i32) -> Self {
        Self(Atomic::new(value))
    }

    #[doc(hidden)]
    pub const fn entry(&'static self, name: &'static kernel::str::CStr, mode: u16) -> Entry {
        Entry::new(
            name,
            &raw const sys::param_ops_int,
            mode,
            self.0.as_ptr().cast(),
        )
    }
}

/// A text parameter, fixed when the module is loaded.
///
/// # Invariants
///
/// The pointer is a C string. The loader sets it before any code of the module runs
/// and frees it after the last has.
#[repr(transparent)]
pub struct Text(UnsafeCell<*const c_char>);

// SAFETY: By the invariant, nothing writes while Rust code runs.
unsafe impl Sync for Text {}

impl Text {
    /// The value.
    pub fn get(&self) -> &[u8] {
        // SAFETY: By the invariant, nothing writes the pointer.
        let text = unsafe { *self.0.get() };
        // SAFETY: By the invariant, it is a C string that outlives this module's code.
        unsafe { CStr::from_char_ptr(text) }.to_bytes()
    }

    #[doc(hidden)]
    pub const fn new(value: &'static CStr) -> Self {
        Self(UnsafeCell::new(kernel::str::as_char_ptr_in_const_context(
            value,
        )))
    }

    #[doc(hidden)]
    pub const fn entry(&'static self, name: &'static kernel::str::CStr, mode: u16) -> Entry {
        assert!(
            mode & 0o222 == 0,
            "a write would free the text under its readers"
        );
        Entry::new(
            name,
            &raw const sys::param_ops_charp,
            mode,
            self.0.get().cast(),
        )
    }
}

/// An entry of the module's parameter table.
#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(sys::kernel_param);

// SAFETY: It is immutable and has no methods.
unsafe impl Sync for Entry {}

impl Entry {
    const fn new(
        name: &'static kernel::str::CStr,
        ops: *const sys::kernel_param_ops,
        perm: u16,
        arg: *mut c_void,
    ) -> Self {
        let mut param = sys::kernel_param {
            name: name.to_bytes_with_nul().as_ptr(),
            #[cfg(MODULE)]
            mod_: (&raw const kernel::bindings::__this_module)
                .cast_mut()
                .cast(),
            #[cfg(not(MODULE))]
            mod_: core::ptr::null_mut(),
            ops,
            perm,
            level: -1,
            // SAFETY: The rest is numbers and pointers.
            ..unsafe { core::mem::zeroed() }
        };
        sys::member!(kernel_param.arg).set(&mut param, arg);
        Self(param)
    }
}

/// The bytes of `text`, for the `.modinfo` section.
#[doc(hidden)]
pub const fn bytes<const N: usize>(text: &str) -> [u8; N] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => panic!("the length is that of the text"),
    }
}

/// A module has its own table of parameters and its own `.modinfo`, so their names need no prefix.
#[cfg(MODULE)]
#[doc(hidden)]
#[macro_export]
macro_rules! parameter_prefix {
    () => {
        ""
    };
}

/// Built-in code shares the kernel's table of parameters, in which the module's name comes first.
#[cfg(not(MODULE))]
#[doc(hidden)]
#[macro_export]
macro_rules! parameter_prefix {
    () => {
        concat!(env!("RUST_MODNAME"), ".")
    };
}

/// Declares a parameter: `parameter!(pub SIZE: Integer = 8, "size", 0o444, "What it does");`.
#[macro_export]
macro_rules! parameter {
    (@type Integer) => { "int" };
    (@type Text) => { "charp" };
    ($vis:vis $id:ident: $kind:ident = $value:expr, $name:literal, $mode:literal, $help:literal) => {
        #[doc = $help]
        $vis static $id: $crate::param::$kind = $crate::param::$kind::new($value);

        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static ENTRY: $crate::param::Entry =
                $id.entry(::kernel::c_str!(concat!($crate::parameter_prefix!(), $name)), $mode);

            const INFO: &str = concat!(
                $crate::parameter_prefix!(), "parm=", $name, ":", $help, "\0",
                $crate::parameter_prefix!(), "parmtype=", $name, ":", $crate::parameter!(@type $kind), "\0",
            );
            #[link_section = ".modinfo"]
            #[used(compiler)]
            static MODINFO: [u8; INFO.len()] = $crate::param::bytes(INFO);
        };
    };
}
