// SPDX-License-Identifier: GPL-2.0

//! A hash table that softirqs read without a lock, under RCU.
//!
//! Each entry has a part that every reader sees, and a part that the table's lock guards. An entry
//! that has been removed is freed by [`Table::reclaim`], so its destructor may sleep.

mod chain;
mod pointer;

use crate::sync::{CacheAligned, SpinLockBh, SpinLockBhBackend};
use chain::{Chain, Node};
use core::{
    cell::{Cell, UnsafeCell},
    ops::{Deref, DerefMut},
    ptr::NonNull,
};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{lock::Guard, SpinLock, SpinLockGuard},
    types::NotThreadSafe,
};

/// The proof that softirqs are off on this CPU, which makes an RCU read-side critical section.
pub struct Reading(NotThreadSafe);

impl Reading {
    /// The proof for a caller who knows its context.
    ///
    /// # Safety
    ///
    /// Softirqs are off for `'a`.
    #[inline]
    pub unsafe fn assume<'a>() -> &'a Self {
        // SAFETY: Any aligned address is valid for a type with no size.
        unsafe { NonNull::dangling().as_ref() }
    }

    /// Takes a lock without disabling softirqs once more, which would cost as much as the lock.
    #[inline]
    pub fn lock<'a, T>(&'a self, lock: &'a SpinLockBh<T>) -> SpinLockGuard<'a, T> {
        // SAFETY: A `Lock` is `repr(C)`, both backends keep a `spinlock_t` and no guard state, and
        // softirqs are off for as long as the guard lasts.
        unsafe { &*core::ptr::from_ref(lock).cast::<SpinLock<T>>() }.lock()
    }
}

type Link<T, G> = Option<NonNull<Node<Entry<T, G>>>>;

/// The table's lock guards `guarded` and `next_removed`.
struct Entry<T, G> {
    shared: T,
    guarded: UnsafeCell<G>,
    next_removed: Cell<Link<T, G>>,
}

/// Memory for one entry, so that [`Writer::insert`] cannot fail.
pub struct NewEntry<T, G>(KBox<Node<Entry<T, G>>>);

impl<T, G> NewEntry<T, G> {
    /// Allocates an entry.
    pub fn new(shared: T, guarded: G, flags: Flags) -> Result<Self> {
        let entry = Entry {
            shared,
            guarded: UnsafeCell::new(guarded),
            next_removed: Cell::new(None),
        };
        Ok(Self(KBox::new(Node::new(entry), flags)?))
    }

    /// Its two parts, which nobody else sees yet.
    pub fn parts(&mut self) -> (&mut T, &mut G) {
        let entry = &mut self.0.value;
        (&mut entry.shared, entry.guarded.get_mut())
    }
}

/// Frees the entries that `next_removed` links from `next`.
///
/// # Safety
///
/// They came from `KBox::into_raw`, and nothing else can reach them.
unsafe fn free<T, G>(mut next: Link<T, G>) {
    while let Some(node) = next {
        // SAFETY: By this function's contract, the box is ours.
        let node = unsafe { KBox::from_raw(node.as_ptr()) };
        next = node.value.next_removed.get();
    }
}

struct Locked<T, G, S> {
    state: S,
    /// The entries that have been removed since the grace period of `waiting` began.
    removed: Link<T, G>,
    /// Those that no reader can see once `grace_period` has ended.
    waiting: Link<T, G>,
    grace_period: c_ulong,
}

impl<T, G, S: Unpin> Unpin for Locked<T, G, S> {}

/// A fixed number of buckets of entries with the parts `T` and `G`. The lock also guards an `S`.
///
/// # Invariants
///
/// It owns the nodes in `buckets`, `removed` and `waiting`, which came from `KBox::into_raw`. Only
/// the holder of `locked` changes a bucket.
#[pin_data(PinnedDrop)]
pub struct Table<T, G, S: Unpin> {
    buckets: KVVec<Chain<Entry<T, G>>>,
    #[pin]
    locked: CacheAligned<SpinLockBh<Locked<T, G, S>>>,
}

// SAFETY: It owns all its entries, whose parts may be sent.
unsafe impl<T: Send, G: Send, S: Send + Unpin> Send for Table<T, G, S> {}
// SAFETY: Readers share only `T`. One task at a time has the rest, and any task may free an entry.
unsafe impl<T: Send + Sync, G: Send, S: Send + Unpin> Sync for Table<T, G, S> {}

impl<T, G, S: Unpin> Table<T, G, S> {
    /// An empty table.
    pub fn new(buckets: usize, state: S) -> impl PinInit<Self, Error> {
        let locked = Locked {
            state,
            removed: None,
            waiting: None,
            grace_period: 0,
        };
        try_pin_init!(Self {
            buckets: crate::filled(buckets, Chain::default)?,
            locked <- CacheAligned::pinned(crate::new_spinlock_bh!(locked)),
        })
    }

    /// The first entry of a bucket that `wanted` accepts.
    #[inline]
    pub fn find<'a>(
        &'a self,
        _: &'a Reading,
        bucket: usize,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Option<&'a T> {
        let chain = self.buckets.get(bucket)?;
        // SAFETY: A node is freed only with the table, or a grace period after it left its bucket.
        // The table and the read-side section both last for `'a`.
        let entry = unsafe { chain.find(|entry| wanted(&entry.shared)) }?;
        Some(&entry.shared)
    }

    /// Takes the lock. Not for hard interrupts.
    pub fn lock(&self) -> Writer<'_, T, G, S> {
        Writer {
            buckets: &self.buckets,
            locked: self.locked.lock(),
        }
    }

    /// Frees the removed entries that no reader can still see, and returns whether others are left.
    pub fn reclaim(&self) -> bool {
        let (mut locked, mut unseen) = (self.locked.lock(), None);
        let grace_period = locked.grace_period;
        // SAFETY: This only compares a number with RCU's own, in any context.
        if locked.waiting.is_some() && unsafe { sys::poll_state_synchronize_rcu(grace_period) } {
            unseen = locked.waiting.take();
        }
        if locked.waiting.is_none() && locked.removed.is_some() {
            locked.waiting = locked.removed.take();
            // SAFETY: This needs only interrupts to be on, as they are where softirqs can be put off.
            locked.grace_period = unsafe { sys::start_poll_synchronize_rcu() };
        }
        let left = locked.waiting.is_some();
        drop(locked);
        // SAFETY: By the invariant they were ours, and a grace period has passed since their removal.
        unsafe { free(unseen) };
        left
    }
}

#[pinned_drop]
impl<T, G, S: Unpin> PinnedDrop for Table<T, G, S> {
    fn drop(self: Pin<&mut Self>) {
        let mut writer = self.lock();
        writer.clear(|_, _, _| {});
        let lists = [writer.locked.removed.take(), writer.locked.waiting.take()];
        drop(writer);
        for list in lists {
            // SAFETY: By the invariant they were ours, and every reader borrowed the table.
            unsafe { free(list) };
        }
    }
}

/// Holds the lock of a [`Table`], and dereferences to the state that it guards.
pub struct Writer<'a, T, G, S> {
    buckets: &'a [Chain<Entry<T, G>>],
    locked: Guard<'a, Locked<T, G, S>, SpinLockBhBackend>,
}

impl<T, G, S: Unpin> Writer<'_, T, G, S> {
    /// Both parts of the first entry of a bucket that `wanted` accepts, and the table's state.
    pub fn get(
        &mut self,
        bucket: usize,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Option<(&T, &mut G, &mut S)> {
        let chain = self.buckets.get(bucket)?;
        // SAFETY: The result borrows the only writer, so no node leaves its bucket meanwhile.
        let entry = unsafe { chain.find(|entry| wanted(&entry.shared)) }?;
        // SAFETY: We hold the lock that guards this part, and the result borrows us exclusively.
        let guarded = unsafe { &mut *entry.guarded.get() };
        Some((&entry.shared, guarded, &mut self.locked.state))
    }

    /// Adds an entry at the front of its bucket, if that exists. It hides any other with its key.
    pub fn insert(&mut self, bucket: usize, entry: NewEntry<T, G>) {
        let Some(chain) = self.buckets.get(bucket) else {
            return;
        };
        let node = NonNull::from(KBox::leak(entry.0));
        // SAFETY: We hold the lock, and the table now owns the new node.
        unsafe { chain.push(node) };
    }

    /// Removes the first entry of a bucket that `wanted` accepts, and gives a last look at it.
    pub fn remove(
        &mut self,
        bucket: usize,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Option<(&T, &mut G, &mut S)> {
        let chain = self.buckets.get(bucket)?;
        // SAFETY: We hold the lock, so we are the only writer.
        let node = unsafe { chain.unlink(|entry| wanted(&entry.shared)) }?;
        // SAFETY: The node is not freed while we hold the lock, and the result borrows us.
        let entry = &unsafe { node.as_ref() }.value;
        entry.next_removed.set(self.locked.removed.replace(node));
        // SAFETY: We hold the lock that guards this part, and the result borrows us exclusively.
        let guarded = unsafe { &mut *entry.guarded.get() };
        Some((&entry.shared, guarded, &mut self.locked.state))
    }

    /// Removes every entry, after showing it to `last_look`.
    pub fn clear(&mut self, mut last_look: impl FnMut(&T, &mut G, &mut S)) {
        for bucket in 0..self.buckets.len() {
            while let Some((shared, guarded, state)) = self.remove(bucket, |_| true) {
                last_look(shared, guarded, state);
            }
        }
    }
}

impl<T, G, S> Deref for Writer<'_, T, G, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.locked.state
    }
}

impl<T, G, S: Unpin> DerefMut for Writer<'_, T, G, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.locked.state
    }
}
