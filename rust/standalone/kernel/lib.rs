// SPDX-License-Identifier: GPL-2.0

//! The root of a private `kernel` crate. A module with no file beside this one is Linux 7.3's.

#![no_std]
#![feature(arbitrary_self_types, derive_coerce_pointee, generic_arg_infer)]
#![feature(unsigned_is_multiple_of, used_with_arg)]

extern crate self as kernel;

pub use module::{InPlaceModule, Module, ModuleMetadata, ThisModule};
pub use {bindings, ffi, macros};

pub mod alloc;
pub mod build_assert;
#[cfg(CONFIG_CONFIGFS_FS)]
pub mod configfs;
pub mod debugfs;
pub mod device;
pub mod error;
pub mod fmt;
pub mod impl_flags;
pub mod init;
pub mod interrupt;
pub mod module;
pub mod page;
pub mod prelude;
pub mod print;
pub mod ptr;
pub mod rbtree;
pub mod seq_file;
pub mod std_vendor;
pub mod str;
pub mod sync;
pub mod time;
pub mod transmute;
pub mod types;
pub mod uaccess;
pub mod workqueue;

/// `uaccess` names this type. No value of it exists.
mod dma {
    pub struct Coherent<T: ?Sized>(core::convert::Infallible, *const T);

    impl<T: ?Sized> Coherent<T> {
        pub fn size(&self) -> usize {
            match self.0 {}
        }

        pub fn as_ptr(&self) -> *const T {
            self.1
        }
    }
}

pub mod fs {
    pub mod file {
        pub type Offset = i64;
    }
}

pub mod task {
    pub fn might_sleep() {
        // SAFETY: It only checks the context, and may schedule.
        unsafe { bindings::might_sleep() }
    }
}

const __LOG_PREFIX: &[u8] = b"rust_kernel\0";

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    pr_emerg!("{}\n", info);
    // objtool may see this object alone, and then cannot know that the call never returns.
    extern "C" {
        fn rust_helper_BUG();
    }
    // SAFETY: It has no precondition.
    unsafe { rust_helper_BUG() };
    #[cfg(CONFIG_X86_64)]
    // SAFETY: The instruction only traps.
    unsafe {
        core::arch::asm!("ud2", options(noreturn))
    }
    #[cfg(not(CONFIG_X86_64))]
    loop {}
}

#[macro_export]
macro_rules! container_of {
    ($member:expr, $Outer:ty, $($path:tt)*) => {
        $member.byte_sub(::core::mem::offset_of!($Outer, $($path)*)).cast::<$Outer>()
    };
}

#[macro_export]
macro_rules! warn_on {
    ($condition:expr) => {{
        let condition = $condition;
        // SAFETY: It has no precondition.
        unsafe { $crate::bindings::WARN_ON(condition) }
    }};
}
