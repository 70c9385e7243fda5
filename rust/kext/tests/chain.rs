// SPDX-License-Identifier: GPL-2.0

//! The list behind each bucket of an RCU table.

#[path = "../rcu/chain.rs"]
mod chain;

use chain::{Chain, Node};
use proptest::prelude::*;
use std::ptr::NonNull;

mod pointer {
    /// These tests have one thread, so a plain write will do.
    pub unsafe fn publish(link: *mut *mut (), node: *mut ()) {
        unsafe { link.write(node) }
    }
}

/// A list of keys and numbers whose nodes are never freed, as if no grace period ever ended.
#[derive(Default)]
struct List(Chain<(u8, u32)>);

impl List {
    fn push(&self, key: u8, number: u32) {
        let node = Box::leak(Box::new(Node::new((key, number))));
        unsafe { self.0.push(NonNull::from(node)) }
    }

    fn unlink(&self, key: u8) -> Option<u32> {
        let node = unsafe { self.0.unlink(|entry| entry.0 == key) }?;
        Some(unsafe { node.as_ref() }.value.1)
    }

    /// Looks for `key`, and lets the writer act at each node on the way.
    fn find(&self, key: u8, mut meanwhile: impl FnMut(u8)) -> Option<u32> {
        let wanted = |entry: &(u8, u32)| {
            meanwhile(entry.0);
            entry.0 == key
        };
        unsafe { self.0.find(wanted) }.map(|entry| entry.1)
    }
}

#[test]
fn a_newer_entry_hides_an_older_one() {
    let list = List::default();
    list.push(7, 1);
    list.push(7, 2);
    assert_eq!(list.find(7, drop), Some(2));
    assert_eq!(list.unlink(7), Some(2));
    assert_eq!(list.find(7, drop), Some(1));
}

#[test]
fn a_reader_gets_past_nodes_that_are_removed_under_it() {
    let list = List::default();
    (0..8).for_each(|key| list.push(key, key.into()));
    let remove = |key| assert!(key == 0 || list.unlink(key).is_some());
    assert_eq!(list.find(0, remove), Some(0));
    assert_eq!(list.find(1, drop), None);
}

proptest! {
    #[test]
    fn it_behaves_like_a_vector(steps in prop::collection::vec((any::<bool>(), 0..12u8), 0..200)) {
        let (list, mut model) = (List::default(), Vec::new());
        for (number, (add, key)) in (0..).zip(steps) {
            if add {
                list.push(key, number);
                model.insert(0, (key, number));
            } else {
                let place = model.iter().position(|entry| entry.0 == key);
                prop_assert_eq!(list.unlink(key), place.map(|place| model.remove(place).1));
            }
            for key in 0..12 {
                let expected = model.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
                prop_assert_eq!(list.find(key, drop), expected);
            }
        }
    }
}
