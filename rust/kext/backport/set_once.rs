// SPDX-License-Identifier: GPL-2.0

//! A cell that is filled once and then read without a lock.

use core::cell::UnsafeCell;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};

/// A cell that keeps the first value that it is given.
///
/// # Invariants
///
/// Only the caller that set `claimed` writes `value`, and it does so before it sets `readable`.
pub struct SetOnce<T> {
    claimed: Atomic<u32>,
    readable: Atomic<u32>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: By the invariant, the one write comes before every read. Any thread may give the value or
// borrow it, hence the bounds.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    /// An empty cell.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            claimed: Atomic::new(0),
            readable: Atomic::new(0),
            value: UnsafeCell::new(None),
        }
    }

    /// Stores the value and returns true, unless another came first.
    pub fn populate(&self, value: T) -> bool {
        let first = self.claimed.xchg(1, Relaxed) == 0;
        if first {
            // SAFETY: This call set `claimed`, and nobody reads until `readable` is set.
            unsafe { self.value.get().write(Some(value)) };
            self.readable.store(1, Release);
        }
        first
    }

    /// The value, once there is one.
    pub fn as_ref(&self) -> Option<&T> {
        if self.readable.load(Acquire) == 0 {
            return None;
        }
        // SAFETY: By the invariant, the only write is over.
        unsafe { &*self.value.get() }.as_ref()
    }

    /// A copy of the value, once there is one.
    pub fn copy(&self) -> Option<T>
    where
        T: Copy,
    {
        self.as_ref().copied()
    }
}
