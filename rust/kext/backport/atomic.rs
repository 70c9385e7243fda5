// SPDX-License-Identifier: GPL-2.0

//! Atomic variables.

pub use kernel::sync::atomic::*;

/// A truth value that several CPUs share.
#[cfg(lacks = "AtomicFlag")]
pub struct AtomicFlag(Atomic<u32>);

#[cfg(lacks = "AtomicFlag")]
impl AtomicFlag {
    /// A flag with this value.
    #[inline]
    pub const fn new(set: bool) -> Self {
        Self(Atomic::new(set as u32))
    }

    /// Whether it is set.
    #[inline]
    pub fn load(&self, order: impl ordering::AcquireOrRelaxed) -> bool {
        self.0.load(order) != 0
    }

    /// Sets or clears it.
    #[inline]
    pub fn store(&self, set: bool, order: impl ordering::ReleaseOrRelaxed) {
        self.0.store(set.into(), order);
    }

    /// Sets or clears it, and returns whether it was set.
    #[inline]
    pub fn xchg(&self, set: bool, order: impl ordering::Ordering) -> bool {
        self.0.xchg(set.into(), order) != 0
    }
}

/// Subtraction, as the addition that wraps round to the same result.
#[cfg(lacks = "fetch_sub")]
pub trait FetchSub<T> {
    /// Subtracts, and returns the value from before.
    fn fetch_sub(&self, amount: T, order: impl ordering::Ordering) -> T;
}

#[cfg(lacks = "fetch_sub")]
impl FetchSub<usize> for Atomic<usize> {
    #[inline]
    fn fetch_sub(&self, amount: usize, order: impl ordering::Ordering) -> usize {
        self.fetch_add(amount.wrapping_neg(), order)
    }
}
