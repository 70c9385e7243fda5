// SPDX-License-Identifier: GPL-2.0

//! Containers that are allocated once and can then be used under a spinlock.

use kernel::{alloc::flags::__GFP_NOWARN, prelude::*};

/// A first-in, first-out queue of fixed capacity.
pub struct Ring<T> {
    slots: VVec<T>,
    head: usize,
    len: usize,
}

impl<T: Copy + Default> Ring<T> {
    /// Creates an empty ring. May sleep, as may dropping it.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            slots: VVec::from_elem(T::default(), capacity, GFP_KERNEL | __GFP_NOWARN)?,
            head: 0,
            len: 0,
        })
    }

    /// Returns the number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns how many more entries fit.
    pub fn room(&self) -> usize {
        self.slots.len().wrapping_sub(self.len)
    }

    fn position(&self, index: usize) -> usize {
        let position = self.head.wrapping_add(index);
        position.checked_sub(self.slots.len()).unwrap_or(position)
    }

    /// Returns the entry that has `index` older ones before it.
    pub fn get(&self, index: usize) -> Option<&T> {
        self.slots
            .get(self.position(index))
            .filter(|_| index < self.len)
    }

    /// Adds an entry, unless the ring is full.
    pub fn push(&mut self, value: T) -> bool {
        let (position, room) = (self.position(self.len), self.room());
        let Some(slot) = self.slots.get_mut(position).filter(|_| room > 0) else {
            return false;
        };
        *slot = value;
        self.len = self.len.wrapping_add(1);
        true
    }

    /// Removes the oldest entry.
    pub fn pop(&mut self) -> Option<T> {
        let value = *self.get(0)?;
        self.discard(1);
        Some(value)
    }

    /// Removes the oldest `count` entries, or all if there are fewer.
    pub fn discard(&mut self, count: usize) {
        let count = count.min(self.len);
        self.head = self.position(count);
        self.len = self.len.wrapping_sub(count);
    }

    /// Moves the `count` entries from index `from` on back to index `to`, keeping their order and
    /// that of the entries which they pass.
    pub(crate) fn advance(&mut self, from: usize, count: usize, to: usize) {
        for moved in 0..count.min(self.len.saturating_sub(from)) {
            for index in (to + moved..from + moved).rev() {
                let (earlier, later) = (self.position(index), self.position(index + 1));
                self.slots.swap(earlier, later);
            }
        }
    }

    /// Keeps, in order, the entries for which `keep` returns true. It may change them.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        for _ in 0..self.len {
            if let Some(mut value) = self.pop() {
                if keep(&mut value) {
                    self.push(value);
                }
            }
        }
    }
}

/// Objects that are found by a small number.
pub(crate) struct Table<T> {
    slots: VVec<Option<KBox<T>>>,
    free: Ring<u16>,
}

impl<T> Table<T> {
    pub(crate) fn new(capacity: u16) -> Result<Self> {
        let mut slots = VVec::with_capacity(capacity.into(), GFP_KERNEL)?;
        let mut free = Ring::new(capacity.into())?;
        for index in 0..capacity {
            slots.push(None, GFP_KERNEL)?;
            free.push(index);
        }
        Ok(Self { slots, free })
    }

    /// Takes the object out of `value`. If the table is full it stays there, so that the caller
    /// can free it once it may sleep.
    pub(crate) fn insert(&mut self, value: &mut Option<KBox<T>>) -> Result<u16> {
        let index = self.free.pop().ok_or(ENOMEM)?;
        *self.slots.get_mut(usize::from(index)).ok_or(ENOMEM)? = value.take();
        Ok(index)
    }

    pub(crate) fn remove(&mut self, index: u16) -> Option<KBox<T>> {
        let value = self.slots.get_mut(usize::from(index))?.take()?;
        self.free.push(index);
        Some(value)
    }

    pub(crate) fn get(&self, index: u16) -> Option<&T> {
        self.slots.get(usize::from(index))?.as_deref()
    }

    pub(crate) fn get_mut(&mut self, index: u16) -> Option<&mut T> {
        self.slots.get_mut(usize::from(index))?.as_deref_mut()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut T)> {
        let slots = (0..=u16::MAX).zip(self.slots.iter_mut());
        slots.filter_map(|(index, slot)| Some((index, slot.as_deref_mut()?)))
    }
}
