// SPDX-License-Identifier: GPL-2.0

//! The transmit queues, and the driver's state under the lock of each.
//!
//! The stack holds a queue's lock around every transmit, so state kept under it costs a transmit
//! nothing. Completions and the control plane take it for a batch at a time.

use crate::netdev::Netdev;
use core::cell::{Cell, UnsafeCell};
use kernel::{prelude::*, ptr::project};
use kext::rcu::Reading;

/// One of a device's transmit queues, whose lock is held.
///
/// A provider alone stops and wakes its device's queues and keeps their byte limits, so on such a
/// device the methods for those do nothing.
///
/// # Invariants
///
/// `raw` is queue `index` of a [`Netdev`], and this CPU holds its lock with softirqs off. `is_ours`
/// says that the device has no provider.
pub struct Queue {
    raw: *mut sys::netdev_queue,
    index: u16,
    is_ours: bool,
    /// A [`crate::enhanced::Running`] exists for it.
    pub(crate) lent: Cell<bool>,
    /// What this CPU's `netdev_xmit_more` says, if that is known.
    more: Cell<Option<bool>>,
}

impl Queue {
    /// # Safety
    ///
    /// The arguments satisfy the invariants for as long as the value is used.
    #[inline]
    pub(crate) unsafe fn held(dev: *mut sys::net_device, index: u16, is_ours: bool) -> Self {
        Self {
            // SAFETY: A device whose queue is locked is live.
            raw: unsafe { (*dev)._tx }.wrapping_add(index.into()),
            index,
            is_ours,
            lent: Cell::new(false),
            more: Cell::new(None),
        }
    }

    #[inline]
    pub(crate) fn device(&self) -> *mut sys::net_device {
        // SAFETY: By the invariant the queue is live, and it never changes its device.
        unsafe { (*self.raw).dev }
    }

    /// Its device.
    #[inline]
    pub fn netdev(&self) -> &Netdev {
        // SAFETY: By the invariant, the queue's device is a `Netdev`.
        unsafe { Netdev::from_raw(self.device()) }
    }

    /// Which of the device's queues it is.
    #[inline]
    pub fn index(&self) -> usize {
        self.index.into()
    }

    /// The proof that RCU may be read.
    #[inline]
    pub fn reading(&self) -> &Reading {
        // SAFETY: By the invariant, softirqs are off for as long as `self` is borrowed.
        unsafe { Reading::assume() }
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        let state = project!(self.raw, .state);
        // SAFETY: By the invariant the queue is live, and others change this word only atomically.
        let state = unsafe { state.read_volatile() };
        state & (1 << sys::__QUEUE_STATE_DRV_XOFF) != 0
    }

    /// Whether the stack has another packet to give at once. Only for a transmit.
    #[inline]
    pub(crate) fn read_more(&self) -> bool {
        // SAFETY: This reads a flag of this CPU, where by the invariant softirqs are off.
        let more = unsafe { sys::netdev_xmit_more() };
        self.more.set(Some(more));
        more
    }

    /// Sets that flag, for a provider to read.
    #[inline]
    pub(crate) fn set_more(&self, more: bool) {
        if self.more.replace(Some(more)) != Some(more) {
            // SAFETY: This writes a flag of this CPU, where by the invariant softirqs are off.
            unsafe { sys::netdev_xmit_set_more(more) };
        }
    }

    /// Asks the stack for no more packets. Its watchdog counts from the first such call.
    pub fn stop(&self) {
        if self.is_ours && !self.is_stopped() {
            // SAFETY: By the invariant, the queue is live.
            unsafe { sys::netif_tx_stop_queue(self.raw) }
        }
    }

    /// Asks for packets again.
    pub fn wake(&self) {
        if self.is_ours {
            // SAFETY: By the invariant, the queue is live.
            unsafe { sys::netif_tx_wake_queue(self.raw) }
        }
    }

    /// Tells byte queue limits that bytes went to the hardware. This may pause the queue.
    #[inline]
    pub fn sent(&self, bytes: u32) {
        if self.is_ours {
            // SAFETY: By the invariant, we hold the lock under which the counts change.
            unsafe { sys::netdev_tx_sent_queue(self.raw, bytes) }
        }
    }

    /// Tells byte queue limits that some of those bytes are done. Any excess is ignored.
    #[inline]
    pub fn completed(&self, packets: u32, bytes: u32) {
        if !self.is_ours {
            return;
        }
        #[cfg(CONFIG_BQL)]
        let bytes = {
            // SAFETY: By the invariant, we hold the lock under which this count changes.
            let queued = unsafe { (*self.raw).dql.num_queued };
            // SAFETY: Only this method changes that count, and by the invariant we hold the lock.
            let done = unsafe { (*self.raw).dql.num_completed };
            bytes.min(queued.wrapping_sub(done))
        };
        // SAFETY: By the invariant the queue is live, and no more is completed than was sent.
        unsafe { sys::netdev_tx_completed_queue(self.raw, packets, bytes) }
    }
}

/// The driver's state for one queue.
pub(crate) type Slot<S> = UnsafeCell<Option<KBox<S>>>;

/// The locks of a device's transmit queues, and the driver's state `S` that each guards.
///
/// # Invariants
///
/// `slots` has one entry for each queue of `netdev`, which is only used under that queue's lock.
/// `is_ours` says that the device has no provider.
pub struct Locks<'a, S> {
    netdev: &'a Netdev,
    slots: &'a [Slot<S>],
    is_ours: bool,
}

impl<S> Clone for Locks<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Locks<'_, S> {}

impl<'a, S> Locks<'a, S> {
    /// # Safety
    ///
    /// The arguments satisfy the invariants.
    #[inline]
    pub(crate) unsafe fn new(netdev: &'a Netdev, slots: &'a [Slot<S>], is_ours: bool) -> Self {
        Self {
            netdev,
            slots,
            is_ours,
        }
    }

    /// The device.
    #[inline]
    pub fn netdev(self) -> &'a Netdev {
        self.netdev
    }

    /// Takes the lock of a queue, if the device has it. Not for hard interrupts, nor under the lock
    /// of another queue, as in [`crate::Driver::transmit`].
    #[inline]
    pub fn lock(self, index: usize) -> Option<Guard<'a, S>> {
        let (state, index) = (self.slots.get(index)?, index.try_into().ok()?);
        // SAFETY: By the invariant the device has the queue, and the guard holds its lock until it
        // is dropped.
        let queue = unsafe { Queue::held(self.netdev.as_raw(), index, self.is_ours) };
        // SAFETY: The queue is part of a live device.
        unsafe { sys::__netif_tx_lock_bh(queue.raw) };
        Some(Guard { state, queue })
    }
}

/// Holds the lock of a transmit queue, with softirqs off.
pub struct Guard<'a, S> {
    state: &'a Slot<S>,
    queue: Queue,
}

impl<S> Guard<'_, S> {
    /// The driver's state, if it has any, and the queue.
    #[inline]
    pub fn get(&mut self) -> Option<(&mut S, &Queue)> {
        // SAFETY: By the invariant of `Locks`, the lock that we hold guards the state.
        let tx = unsafe { &mut *self.state.get() };
        Some((tx.as_deref_mut()?, &self.queue))
    }

    /// Swaps the driver's state and starts the queue afresh, with nothing in flight.
    pub fn replace(&mut self, tx: Option<KBox<S>>) -> Option<KBox<S>> {
        if self.queue.is_ours {
            // SAFETY: By the invariant of `Queue`, we hold the lock that guards its counts.
            unsafe { sys::netdev_tx_reset_queue(self.queue.raw) };
        }
        // SAFETY: By the invariant of `Locks`, that lock guards the state too.
        let old = unsafe { self.state.get().replace(tx) };
        self.queue.wake();
        old
    }
}

impl<S> Drop for Guard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: We took it, and a raw pointer keeps the guard on its task.
        unsafe { sys::__netif_tx_unlock_bh(self.queue.raw) }
    }
}
