// SPDX-License-Identifier: GPL-2.0

//! Owned workqueues, and a job that runs on one whenever it is woken or its timer ends.

use crate::sync::{Wake, Waker};
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, LockClassKey, SetOnce, SpinLockIrq},
    time::msecs_to_jiffies,
    types::Opaque,
};

/// An unbound workqueue.
///
/// # Invariants
///
/// The pointer is a live workqueue that this value owns.
pub struct Queue(NonNull<sys::workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed by any task.
unsafe impl Send for Queue {}
// SAFETY: A workqueue does its own locking.
unsafe impl Sync for Queue {}

impl Queue {
    fn with_flags(name: &CStr, flags: u32) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, and is copied.
        let raw =
            unsafe { sys::sys_alloc_workqueue(name.as_char_ptr(), sys::SYS_WQ_UNBOUND | flags) };
        Ok(Arc::new(
            Self(NonNull::new(raw).ok_or(ENOMEM)?),
            GFP_KERNEL,
        )?)
    }

    /// An ordinary queue.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        Self::with_flags(name, 0)
    }

    /// A queue that makes progress when memory is short.
    pub fn for_reclaim(name: &CStr) -> Result<Arc<Self>> {
        Self::with_flags(name, sys::SYS_WQ_MEM_RECLAIM)
    }

    /// Drops `value` on this queue, or here if there is no memory for that. It must not hold the
    /// last reference to the queue, whose drop waits for it.
    pub fn drop_later<T: Send + 'static>(&self, value: T) {
        // SAFETY: By the invariant the queue is live, and destroying it first drains it.
        let queue = unsafe { kernel::workqueue::Queue::from_raw(self.0.as_ptr().cast()) };
        let _ = queue.try_spawn(GFP_KERNEL, move || drop(value));
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: We own it, and each `Worker` stopped its item before it let go of us.
        unsafe { sys::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// The work of a [`Worker`]. One job never runs twice at once.
pub trait Job: Send + Sync {
    /// Does what is due, and returns the milliseconds after which to run again unwoken.
    fn run(&self) -> Option<u32>;
}

/// # Invariants
///
/// Until `stopped` is set and `work` is cancelled, `queue` is live and `job` is only shared.
#[pin_data]
#[repr(C)]
struct Item {
    #[pin]
    work: Opaque<sys::delayed_work>,
    queue: NonNull<sys::workqueue_struct>,
    job: UnsafeCell<SetOnce<KBox<dyn Job>>>,
    #[pin]
    stopped: SpinLockIrq<bool>,
}

// SAFETY: A work item does its own locking, and a job is `Send` and `Sync`.
unsafe impl Send for Item {}
// SAFETY: Any CPU may queue a work item, and by the invariant `job` is only shared.
unsafe impl Sync for Item {}

impl Item {
    /// # Safety
    ///
    /// Only the workqueue may call this, with the work of an `Item`.
    unsafe extern "C" fn run(work: *mut sys::work_struct) {
        // SAFETY: `work` is first in `delayed_work`, which is first in `Item`. The `Worker` keeps
        // the item alive until it has waited for this call.
        let this = unsafe { &*work.cast::<Self>() };
        // SAFETY: The item is running, so its cancellation has not returned.
        let job = unsafe { &*this.job.get() };
        if let Some(ms) = job.as_ref().and_then(|job| job.run()) {
            // This leaves an item that was woken meanwhile as it is.
            // SAFETY: The queue is live, by the invariant.
            unsafe {
                sys::queue_delayed_work(this.queue.as_ptr(), this.work.get(), msecs_to_jiffies(ms))
            };
        }
    }
}

impl Wake for Item {
    fn wake(&self) {
        let stopped = self.stopped.lock();
        if !*stopped {
            // SAFETY: By the invariant the queue is live, and the lock keeps it so.
            unsafe { sys::mod_delayed_work(self.queue.as_ptr(), self.work.get(), 0) };
        }
    }
}

/// Owns a job. Dropping it waits for a run in progress, and later wakes do nothing.
pub struct Worker {
    item: Arc<Item>,
    _queue: Arc<Queue>,
}

/// Creates a [`Worker`] with a lock class of its own.
#[macro_export]
macro_rules! new_worker {
    ($queue:expr) => {
        $crate::work::Worker::new(
            $queue,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

impl Worker {
    /// A worker with no job yet, so that the job can hold its waker. Use [`new_worker!`].
    pub fn new(
        queue: &Arc<Queue>,
        name: &'static kernel::str::CStr,
        key: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        let item = pin_init!(Item {
            // SAFETY: `slot` is pinned and writable; the name and the key are static.
            work <- Opaque::ffi_init(|slot| unsafe {
                sys::sys_init_delayed_work(
                    slot,
                    Some(Item::run),
                    name.as_char_ptr(),
                    key.as_ptr().cast(),
                )
            }),
            queue: queue.0,
            job: UnsafeCell::new(SetOnce::new()),
            stopped <- new_spinlock_irq!(false),
        });
        Ok(Self {
            item: Arc::pin_init(item, GFP_KERNEL)?,
            _queue: queue.clone(),
        })
    }

    /// A handle that runs the job.
    pub fn waker(&self) -> Waker {
        self.item.clone()
    }

    /// Gives the worker its job and runs it. A second job is dropped.
    pub fn start(&self, job: KBox<dyn Job>) {
        // SAFETY: `self` has not been dropped, so the item is not stopped.
        unsafe { &*self.item.job.get() }.populate(job);
        self.item.wake();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        *self.item.stopped.lock() = true;
        // This also ends a work item that queues itself.
        // SAFETY: `new` initialised the work, and `item` keeps it in place.
        unsafe { sys::cancel_delayed_work_sync(self.item.work.get()) };
        // SAFETY: The item is stopped and idle, and wakers never look at the job.
        unsafe { *self.item.job.get() = SetOnce::new() };
    }
}
