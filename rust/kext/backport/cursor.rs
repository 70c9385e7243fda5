// SPDX-License-Identifier: GPL-2.0

//! Cursors of a red-black tree, on a kernel whose only cursor borrows the tree exclusively.

use core::{mem::ManuallyDrop, ptr};
use kernel::rbtree::{Cursor, RBTree};

/// An entry that was found in a shared tree.
pub struct Found<'a, K, V>(&'a K, &'a V);

impl<K, V> Found<'_, K, V> {
    /// Its key and value.
    pub fn current(&self) -> (&K, &V) {
        (self.0, self.1)
    }
}

/// The newer methods. One that takes `&self` is chosen before the tree's own of the same name.
pub trait Cursors<K, V> {
    /// A cursor at the first entry, which can change the tree.
    fn cursor_front_mut(&mut self) -> Option<Cursor<'_, K, V>>;

    /// The first entry whose key is not less than `key`.
    fn cursor_lower_bound(&self, key: &K) -> Option<Found<'_, K, V>>;
}

impl<K: Ord, V> Cursors<K, V> for RBTree<K, V> {
    fn cursor_front_mut(&mut self) -> Option<Cursor<'_, K, V>> {
        self.cursor_front()
    }

    fn cursor_lower_bound(&self, key: &K) -> Option<Found<'_, K, V>> {
        // SAFETY: This copies the pointer to the root. The copy is never dropped, and the search
        // and `current` only read the nodes that the two share.
        let mut alias = ManuallyDrop::new(unsafe { ptr::read(self) });
        let cursor = RBTree::cursor_lower_bound(&mut *alias, key)?;
        let (key, value) = cursor.current();
        let (key, value) = (ptr::from_ref(key), ptr::from_ref(value));
        // SAFETY: The key is in a node of `self`, which stays borrowed.
        let key = unsafe { &*key };
        // SAFETY: The value is in a node of `self`, which stays borrowed.
        Some(Found(key, unsafe { &*value }))
    }
}
