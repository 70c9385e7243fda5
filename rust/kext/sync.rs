// SPDX-License-Identifier: GPL-2.0

//! A spinlock shared with softirqs, events that need no memory to post, and shared words.

use core::{cell::UnsafeCell, ops::Deref};
use kernel::{
    bindings,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        lock::{spinlock::SpinLockBackend, Backend, Lock},
        Arc,
    },
};

/// Something that can be told to look for work, from any context.
pub trait Wake: Send + Sync {
    /// Arranges for the work to be done soon. Must not sleep.
    fn wake(&self);
}

/// A shared [`Wake`].
pub type Waker = Arc<dyn Wake>;

/// Up to 32 pending events, one bit each. Repeats of an event merge.
pub struct Pending(Atomic<u32>);

impl Pending {
    /// No event.
    pub const fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Adds events. What was written before is seen by whoever takes them.
    pub fn raise(&self, events: u32) {
        let mut old = self.0.load(Relaxed);
        while let Err(seen) = self.0.cmpxchg(old, old | events, Full) {
            old = seen;
        }
    }

    /// Removes and returns all events.
    pub fn take(&self) -> u32 {
        self.0.xchg(0, Full)
    }
}

impl Default for Pending {
    fn default() -> Self {
        Self::new()
    }
}

/// A number that is read and written whole and in no order, as by `READ_ONCE` and `WRITE_ONCE`.
///
/// A relaxed [`Atomic`] does the same, but through a call of a C helper each time.
#[derive(Default)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: Every access is volatile and aligned, so under the kernel's memory model none races.
unsafe impl Sync for Word {}

impl Word {
    /// Reads it.
    #[inline]
    pub fn get(&self) -> u64 {
        // SAFETY: `&self` keeps the cell, and every access to it is volatile and whole.
        unsafe { self.0.get().read_volatile() }
    }

    /// Writes it.
    #[inline]
    pub fn set(&self, value: u64) {
        // SAFETY: `&self` keeps the cell, and every access to it is volatile and whole.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Adds to it, and wraps. Writers must take turns, or an addition may be lost.
    #[inline]
    pub fn add(&self, amount: u32) {
        self.set(self.get().wrapping_add(amount.into()));
    }
}

/// A value on cache lines of its own, so that writing it disturbs no reader of its neighbours.
#[derive(Default)]
#[pin_data]
#[repr(align(64))]
pub struct CacheAligned<T> {
    #[pin]
    value: T,
}

impl<T> CacheAligned<T> {
    /// Wraps a value.
    pub fn new(value: T) -> Self {
        Self { value }
    }

    /// Wraps a value that must be made in place.
    pub fn pinned(value: impl PinInit<T>) -> impl PinInit<Self> {
        pin_init!(Self { value <- value })
    }
}

impl<T> Deref for CacheAligned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// A spinlock that keeps softirqs off while it is held. Not for hard interrupts.
pub type SpinLockBh<T> = Lock<T, SpinLockBhBackend>;

/// Creates a [`SpinLockBh`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_spinlock_bh {
    ($inner:expr) => {
        $crate::sync::SpinLockBh::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

/// The backend of [`SpinLockBh`].
pub struct SpinLockBhBackend;

// SAFETY: A `spinlock_t` excludes all other holders, and `relock` is the default, which locks.
unsafe impl Backend for SpinLockBhBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: Both backends have the same state and the same requirements.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: By the contract of `Backend`, `ptr` is an initialised lock.
        unsafe { sys::spin_lock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: By the contract of `Backend`, `ptr` is an initialised lock.
        (unsafe { sys::spin_trylock_bh(ptr.cast()) } != 0).then_some(())
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: By the contract of `Backend`, the caller holds the lock.
        unsafe { sys::spin_unlock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: Both backends have the same state and the same requirements.
        unsafe { SpinLockBackend::assert_is_held(ptr) }
    }
}
