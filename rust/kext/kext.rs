// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks, and the types through which `net` and `rdma` meet.

#![warn(clippy::multiple_unsafe_ops_per_block)]

pub mod dma;
pub mod hash;
pub mod lease;
pub mod netdev;
pub mod param;
pub mod rcu;
pub mod sync;
pub mod work;

use kernel::{prelude::*, types::NotThreadSafe};

/// A random number.
pub fn random_u32() -> u32 {
    // SAFETY: `get_random_u32` has no precondition, and works in any context.
    unsafe { sys::get_random_u32() }
}

/// How many CPUs are online.
pub fn online_cpus() -> u32 {
    // SAFETY: `num_online_cpus` only reads a counter.
    unsafe { sys::num_online_cpus() }
}

/// Has the module of this name unloaded when it is dropped, if one is loaded then. That sleeps.
pub struct Twin(pub &'static CStr);

impl Drop for Twin {
    fn drop(&mut self) {
        // SAFETY: The name is a C string that outlives the call.
        unsafe { sys::sys_twin_unload(self.0.as_char_ptr()) }
    }
}

/// While this lives, the task's allocations start no I/O to free memory.
pub struct NoIo {
    saved: c_uint,
    _task: NotThreadSafe,
}

impl NoIo {
    /// Enters the scope.
    pub fn enter() -> Self {
        Self {
            // SAFETY: This only changes the flags of the current task.
            saved: unsafe { sys::memalloc_noio_save() },
            _task: NotThreadSafe::default(),
        }
    }
}

impl Drop for NoIo {
    fn drop(&mut self) {
        // SAFETY: This only changes the flags of the current task, which is the one that saved them.
        unsafe { sys::memalloc_noio_restore(self.saved) }
    }
}

/// `len` values from `make`, in memory that need not be contiguous. May sleep.
pub fn filled<T>(len: usize, mut make: impl FnMut() -> T) -> Result<KVVec<T>> {
    let mut items = KVVec::with_capacity(len, GFP_KERNEL)?;
    for _ in 0..len {
        items.push(make(), GFP_KERNEL)?;
    }
    Ok(items)
}
