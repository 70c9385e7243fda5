// SPDX-License-Identifier: GPL-2.0

//! A queue of packets that needs no memory of its own.

use super::Skb;
use core::{mem::ManuallyDrop, ptr::null_mut};

/// Packets, first in and first out.
///
/// # Invariants
///
/// It owns the `len` packets that `next` links from `first`. If there are any, `last` ends them.
pub struct List {
    first: *mut sys::sk_buff,
    last: *mut sys::sk_buff,
    len: u32,
}

// SAFETY: It only owns packets, which are `Send`.
unsafe impl Send for List {}

/// Where a packet keeps its link to the next.
#[inline]
fn next(skb: *mut sys::sk_buff) -> *mut *mut sys::sk_buff {
    sys::member!(sk_buff.next).of(skb)
}

impl Default for List {
    fn default() -> Self {
        Self {
            first: null_mut(),
            last: null_mut(),
            len: 0,
        }
    }
}

impl List {
    /// How many packets it holds.
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a packet at the back.
    pub fn push(&mut self, skb: Skb) {
        let skb = skb.into_raw();
        // SAFETY: The `Skb` owned the packet, and now we do.
        unsafe { *next(skb) = null_mut() };
        let (first, last) = (skb, skb);
        self.append(Self {
            first,
            last,
            len: 1,
        });
    }

    /// Puts a packet back at the front.
    pub fn push_front(&mut self, skb: Skb) {
        let mut one = Self::default();
        one.push(skb);
        self.prepend(one);
    }

    /// Adds all of `other` at the back.
    pub fn append(&mut self, mut other: Self) {
        if self.is_empty() {
            self.first = other.first;
        } else {
            // SAFETY: By the invariant, `last` is a packet that we own.
            unsafe { *next(self.last) = other.first };
        }
        if !other.is_empty() {
            self.last = other.last;
        }
        self.len += core::mem::take(&mut other.len);
    }

    /// Adds all of `other` at the front.
    pub fn prepend(&mut self, other: Self) {
        let later = core::mem::replace(self, other);
        self.append(later);
    }

    /// Takes out the packets that `wanted` accepts. Both lists keep their order.
    pub fn extract(&mut self, mut wanted: impl FnMut(&Skb) -> bool) -> Self {
        let (mut all, mut taken) = (core::mem::take(self), Self::default());
        while let Some(skb) = all.pop() {
            if wanted(&skb) { &mut taken } else { &mut *self }.push(skb);
        }
        taken
    }

    /// Shows `visit` each packet, from the front.
    pub fn for_each(&self, mut visit: impl FnMut(&Skb)) {
        let mut skb = self.first;
        for _ in 0..self.len {
            // SAFETY: By the invariant we own this many packets, and this one is only lent.
            visit(&ManuallyDrop::new(unsafe { Skb::from_raw(skb) }));
            // SAFETY: By the invariant the list owns the packet, and with it the link field.
            skb = unsafe { *next(skb) };
        }
    }

    /// Takes the packet at the front.
    #[inline]
    pub fn pop(&mut self) -> Option<Skb> {
        self.len = self.len.checked_sub(1)?;
        let skb = self.first;
        // SAFETY: There was a packet, so by the invariant `first` is one that we own.
        self.first = unsafe { next(skb).replace(null_mut()) };
        // SAFETY: The packet has left the list, so the `Skb` is its only owner.
        Some(unsafe { Skb::from_raw(skb) })
    }
}

impl Drop for List {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
