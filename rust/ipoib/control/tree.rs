// SPDX-License-Identifier: GPL-2.0

//! Removing entries from a tree while walking it.

#[allow(
    unused_imports,
    reason = "an older kernel gets its cursors from the backport layer"
)]
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};

/// Removes from `tree` what `keep` does not want.
pub(super) fn retain<K: Ord + Copy, V>(
    tree: &mut RBTree<K, V>,
    keep: impl FnMut(K, &mut V) -> bool,
) {
    sift(tree, keep, drop);
}

/// Hands to `take` the nodes of `tree` that `keep` does not want.
pub(super) fn sift<K: Ord + Copy, V>(
    tree: &mut RBTree<K, V>,
    mut keep: impl FnMut(K, &mut V) -> bool,
    mut take: impl FnMut(RBTreeNode<K, V>),
) {
    let mut next = tree.cursor_front_mut();
    while let Some(mut cursor) = next {
        let (&key, value) = cursor.current_mut();
        next = if keep(key, value) {
            cursor.move_next()
        } else {
            // Removing the last moves the cursor back.
            let more = cursor.peek_next().is_some();
            let (next, node) = cursor.remove_current();
            take(node);
            next.filter(|_| more)
        };
    }
}
