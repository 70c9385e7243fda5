// SPDX-License-Identifier: GPL-2.0

//! A singly linked list that readers may walk while one writer changes it.
//!
//! It owns nothing and uses nothing of the kernel, so that it can be tested on the host.

use core::{
    cell::UnsafeCell,
    ptr::{null_mut, NonNull},
};

/// An element, and its link to the next.
pub(super) struct Node<T> {
    next: Chain<T>,
    pub(super) value: T,
}

impl<T> Node<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            next: Chain::default(),
            value,
        }
    }
}

/// The start of a list.
///
/// # Invariants
///
/// The pointer is null or names a live node, and is only read and written whole.
pub(super) struct Chain<T>(UnsafeCell<*mut Node<T>>);

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Self(UnsafeCell::new(null_mut()))
    }
}

impl<T> Chain<T> {
    #[inline]
    fn first(&self) -> *mut Node<T> {
        // SAFETY: `&self` keeps the cell, and by the invariant every access to it is whole.
        unsafe { self.0.get().read_volatile() }
    }

    /// # Safety
    ///
    /// The caller is the only writer, and `node` satisfies the invariant.
    unsafe fn set_first(&self, node: *mut Node<T>) {
        // SAFETY: `&self` keeps the cell, and by this function's contract nobody else writes it.
        unsafe { super::pointer::publish(self.0.get().cast(), node.cast()) }
    }

    /// The first element that `wanted` accepts.
    ///
    /// # Safety
    ///
    /// No node that is in the list at any time during this call is freed during `'a`.
    #[inline]
    pub(super) unsafe fn find<'a>(&self, mut wanted: impl FnMut(&T) -> bool) -> Option<&'a T> {
        let mut next = self.first();
        // SAFETY: Each link is null or a node that was in the list, which stays for `'a`.
        while let Some(node) = unsafe { next.as_ref() } {
            if wanted(&node.value) {
                return Some(&node.value);
            }
            next = node.next.first();
        }
        None
    }

    /// Adds a node at the front.
    ///
    /// # Safety
    ///
    /// The caller is the only writer. `node` has been in no list, and stays live while it is in this.
    pub(super) unsafe fn push(&self, node: NonNull<Node<T>>) {
        // SAFETY: By this function's contract, the node is live.
        let link = &unsafe { node.as_ref() }.next;
        // SAFETY: Nobody else knows the node yet, and our first satisfies the invariant.
        unsafe { link.set_first(self.first()) };
        // SAFETY: By this function's contract we are the only writer, and the node stays live.
        unsafe { self.set_first(node.as_ptr()) };
    }

    /// Takes out the first node that `wanted` accepts. It keeps its link, so that a reader who has
    /// reached it still finds the nodes behind it.
    ///
    /// # Safety
    ///
    /// The caller is the only writer.
    pub(super) unsafe fn unlink(
        &self,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Option<NonNull<Node<T>>> {
        let mut link = self;
        loop {
            let raw = NonNull::new(link.first())?;
            // SAFETY: By the invariant the node is live, and only the writer can end that.
            let node = unsafe { raw.as_ref() };
            if wanted(&node.value) {
                // SAFETY: We are the only writer, and the node's link satisfies the invariant.
                unsafe { link.set_first(node.next.first()) };
                return Some(raw);
            }
            link = &node.next;
        }
    }
}
