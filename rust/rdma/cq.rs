// SPDX-License-Identifier: GPL-2.0

//! Completion queues, polled by their consumer.

use crate::Pd;
use core::mem::ManuallyDrop;
use kernel::{
    error::{from_err_ptr, to_result},
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
};
use kext::sync::{Waker, Word};

#[pin_data]
struct Handler {
    /// The waker of the one `Poller`, if there is one.
    #[pin]
    waker: SpinLockIrq<Option<Waker>>,
    /// 1 while an event has been asked for and has not come: the queue is as good as empty. It then
    /// needs no poll and no arming, whose doorbell an instruction count cannot see.
    armed: Word,
}

/// A completion queue. Its user must keep the work in flight within its size.
///
/// # Invariants
///
/// It owns `raw`, whose context is `handler`.
pub struct Cq {
    raw: *mut sys::ib_cq,
    handler: ManuallyDrop<Pin<KBox<Handler>>>,
    pub(crate) pd: Arc<Pd>,
}

// SAFETY: The verbs on a queue may be called from any task, at once.
unsafe impl Send for Cq {}
// SAFETY: Moderation may be set from any task, and the handler admits only one `Poller`.
unsafe impl Sync for Cq {}

impl Cq {
    /// A queue of `size` entries. `vector` counts round the HCA's completion vectors.
    pub fn new(pd: &Arc<Pd>, size: u32, vector: u32) -> Result<Arc<Self>> {
        let handler = pin_init!(Handler {
            waker <- new_spinlock_irq!(None),
            armed: Word::default(),
        });
        let handler = KBox::pin_init(handler, GFP_KERNEL)?;
        let context = core::ptr::from_ref(&*handler).cast_mut().cast();
        let device = pd.device().as_raw();
        let attr = sys::ib_cq_init_attr {
            cqe: size.max(1),
            comp_vector: pd.device().vector(vector),
            flags: 0,
        };
        // SAFETY: The domain holds its device, and the context outlives the queue.
        let raw = from_err_ptr(unsafe {
            sys::__ib_create_cq(device, Some(Self::notify), None, context, &attr, pd.owner())
        })?;
        let this = Self {
            raw,
            handler: ManuallyDrop::new(handler),
            pd: pd.clone(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn as_raw(&self) -> *mut sys::ib_cq {
        self.raw
    }

    /// Holds an event back for up to `usecs` or `count` completions. May sleep.
    pub fn moderate(&self, usecs: u16, count: u16) -> Result {
        // SAFETY: By the invariant, the queue is live.
        to_result(unsafe { sys::rdma_set_cq_moderation(self.raw, count, usecs) })
    }

    /// # Safety
    ///
    /// `context` is the `Handler` of a live queue.
    unsafe extern "C" fn notify(_raw: *mut sys::ib_cq, context: *mut c_void) {
        // SAFETY: By the invariant it is a `Handler`, which outlives the queue's events.
        let handler = unsafe { &*context.cast::<Handler>() };
        handler.armed.set(0);
        if let Some(waker) = &*handler.waker.lock() {
            waker.wake();
        }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue is ours, and each queue pair that used it held us.
        let result = unsafe { sys::ib_destroy_cq_user(self.raw, core::ptr::null_mut()) };
        // A provider that keeps the queue may still call the handler.
        if !kernel::warn_on!(result != 0) {
            // SAFETY: No event can name the handler now, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.handler) };
        }
    }
}

/// The one reader of a [`Cq`].
///
/// A completion borrows its poller, so none is left over when the next are polled. That is what
/// lets a ring trust the short index in one.
pub struct Poller {
    cq: Arc<Cq>,
    batch: KVec<sys::ib_wc>,
}

// SAFETY: The pointers in the batch are never followed.
unsafe impl Send for Poller {}

impl Poller {
    /// The most completions that one [`Self::poll`] returns.
    pub const BATCH: u32 = 32;

    /// Has `waker` woken, perhaps in a hard interrupt, for the event after each [`Self::arm`].
    pub fn new(cq: &Arc<Cq>, waker: Waker) -> Result<Self> {
        let batch = KVec::from_elem(sys::ib_wc::default(), Self::BATCH as usize, GFP_KERNEL)?;
        let mut slot = cq.handler.waker.lock();
        if slot.is_some() {
            return Err(EBUSY);
        }
        *slot = Some(waker);
        cq.handler.armed.set(0);
        let cq = cq.clone();
        Ok(Self { cq, batch })
    }

    /// Takes up to `limit` completions, in any context.
    #[inline]
    pub fn poll(&mut self, limit: u32) -> impl ExactSizeIterator<Item = Completion<'_>> {
        let limit = limit.min(Self::BATCH);
        let found = if self.cq.handler.armed.get() != 0 {
            0
        } else {
            // SAFETY: The queue is live, and the batch has at least `limit` entries.
            unsafe { sys::ib_poll_cq(self.cq.raw, limit as c_int, self.batch.as_mut_ptr()) }
        };
        let found = self.batch.get(..found.max(0) as usize);
        found.unwrap_or_default().iter().map(Completion)
    }

    /// Asks for an event at the next completion. Returns whether to poll again regardless.
    #[inline]
    pub fn arm(&mut self) -> bool {
        let armed = &self.cq.handler.armed;
        if armed.get() != 0 {
            return false;
        }
        armed.set(1);
        let flags = sys::IB_CQ_NEXT_COMP | sys::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the invariant of `Cq`, the queue is live.
        let missed = unsafe { sys::ib_req_notify_cq(self.cq.raw, flags) };
        if missed != 0 {
            armed.set(0);
        }
        missed > 0
    }

    /// Makes the next poll look even though no event came, in case one was lost.
    pub fn expect_completions(&mut self) {
        self.cq.handler.armed.set(0);
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        let waker = self.cq.handler.waker.lock().take();
        drop(waker);
    }
}

/// Tells live queue pairs apart. A completion names its queue pair by this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpId(pub(crate) usize);

/// Which ring a work request belongs to: a number that is never used again, and its owner's tag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RingId(u64);

impl RingId {
    /// Belongs to no ring.
    pub(crate) fn none(tag: u16) -> Self {
        Self(u64::from(tag) << 16)
    }

    pub(crate) fn new(tag: u16) -> Result<Self> {
        static NEXT: Atomic<u64> = Atomic::new(1);

        let serial = u32::try_from(NEXT.fetch_add(1, Relaxed)).map_err(|_| EOVERFLOW)?;
        Ok(Self((u64::from(serial) << 32) | Self::none(tag).0))
    }

    #[inline]
    pub(crate) fn request(self, index: u16) -> u64 {
        self.0 | u64::from(index)
    }
}

/// How a work request ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It was done.
    Success,
    /// Its queue pair had already failed.
    Flushed,
    /// The message did not fit.
    TooLong,
    /// Anything else.
    Failed,
}

/// The sender of a datagram.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Its LID.
    pub lid: u32,
    /// Its queue pair.
    pub qpn: u32,
    /// Whether the buffer starts with a real global route header.
    pub has_grh: bool,
    /// Whether the HCA verified the IP checksums.
    pub verified: bool,
}

/// The end of one work request. Giving it to its ring uses it up.
pub struct Completion<'a>(&'a sys::ib_wc);

impl Completion<'_> {
    #[inline]
    fn id(&self) -> u64 {
        // SAFETY: Both members of the union are eight plain bytes.
        unsafe { sys::member!(ib_wc.wr_id).get(self.0) }
    }

    /// The tag of its ring. The opcode would not do: it means nothing after an error.
    #[inline]
    pub fn tag(&self) -> u16 {
        (self.id() >> 16) as u16
    }

    /// Its index, if it belongs to `ring`.
    #[inline]
    pub(crate) fn index_in(&self, ring: RingId) -> Option<u16> {
        (self.id() >> 16 == ring.0 >> 16).then_some(self.id() as u16)
    }

    /// Its queue pair.
    #[inline]
    pub fn qp(&self) -> QpId {
        QpId(self.0.qp.addr())
    }

    /// How it ended.
    #[inline]
    pub fn status(&self) -> Status {
        match self.0.status {
            sys::IB_WC_SUCCESS => Status::Success,
            sys::IB_WC_WR_FLUSH_ERR => Status::Flushed,
            sys::IB_WC_LOC_LEN_ERR => Status::TooLong,
            _ => Status::Failed,
        }
    }

    /// The length of a successful receive.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.0.byte_len
    }

    /// The sender, if this is the successful receive of a datagram.
    #[inline]
    pub fn origin(&self) -> Option<Origin> {
        (self.status() == Status::Success).then_some(Origin {
            lid: self.0.slid,
            qpn: self.0.src_qp,
            has_grh: self.0.wc_flags as u32 & sys::IB_WC_GRH != 0,
            verified: self.0.wc_flags as u32 & sys::IB_WC_IP_CSUM_OK != 0,
        })
    }
}
