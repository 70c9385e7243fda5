// SPDX-License-Identifier: GPL-2.0

//! A receive ring: buffers of pool pages that stay mapped, and are posted in chains.

use crate::{
    arena::Arena,
    cq::{Completion, RingId, Status},
    qp::{Qp, Size, Srq},
    Pd,
};
use core::{mem::ManuallyDrop, ptr::null_mut};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Pool;

/// The most requests in one post.
const CHAIN: usize = 32;
/// The room for [`Layout::head`].
const HEAD: usize = 128;
/// The room for [`Layout::spill`].
pub const MAX_SPILL: usize = 4096;
/// The most buffers that a ring gains at once, since their pages are cleared in the poll.
const GROWTH: usize = 16;

/// Where a ring's buffers are posted.
pub enum Queue {
    /// A queue pair's own queue, which must have left the reset state.
    PerQp(Arc<Qp>),
    /// A shared queue.
    Shared(Arc<Srq>),
}

impl Queue {
    fn describe(&self) -> (&Pd, Size) {
        match self {
            Self::PerQp(qp) => (&qp.pd, qp.receive),
            Self::Shared(srq) => (&srq.pd, srq.size),
        }
    }
}

/// What one buffer consists of.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Bytes, at most 128, that land apart from the rest, so that what follows starts a page.
    pub head: usize,
    /// Pages.
    pub pages: usize,
    /// The size of each.
    pub page_size: usize,
    /// Bytes after the pages, which land where those of all other buffers do and are never read.
    pub spill: usize,
}

impl Layout {
    /// How many SGEs a buffer has.
    pub fn sges(&self) -> u32 {
        (usize::from(self.head > 0) + self.pages + usize::from(self.spill > 0)) as u32
    }
}

/// How many buffers a ring has.
#[derive(Clone, Copy)]
pub struct Counts {
    /// It is not made with fewer.
    pub least: u16,
    /// It starts with so many if there is memory, and otherwise gets them as traffic passes.
    pub first: u16,
    /// Traffic can make it grow to so many.
    pub most: u16,
}

/// All that the HCA may write.
struct Buffers<P: Pool> {
    pages: KVVec<P::Page>,
    heads: Arena<HEAD>,
    spill: Arena<MAX_SPILL>,
    // After the pages, which keep their mappings only while it exists.
    pool: P,
}

/// Receive buffers. Dropping the ring resets its queue pair. All else works wherever its pool does,
/// which for a page pool is anywhere but in a hard interrupt.
///
/// # Invariants
///
/// The HCA may write to a buffer only if it is marked in `posted`, and `idle` lists the others,
/// but for one that a [`Received`] has. Only the first `posted.len()` buffers have pages, and no
/// other is ever idle. No vector outgrows its capacity.
pub struct RecvRing<P: Pool + 'static> {
    buffers: ManuallyDrop<KBox<Buffers<P>>>,
    posted: KVVec<bool>,
    idle: KVVec<u16>,
    /// Each buffer's request, and its SGEs, are always ready to post.
    requests: KVVec<sys::ib_recv_wr>,
    sges: KVVec<sys::ib_sge>,
    layout: Layout,
    /// The bytes in a buffer's pages.
    room: usize,
    /// The SGEs of a buffer.
    row: usize,
    /// So many idle buffers are worth a post.
    batch: usize,
    /// It should have so many buffers whatever the traffic.
    reserved: usize,
    queue: Queue,
    device: *mut sys::ib_device,
    id: RingId,
    /// It may have posted buffers, so its `drop` must give them to the queue.
    enlisted: bool,
    /// The queue pair has failed, so a buffer posted now would only come straight back.
    flushed: bool,
}

// SAFETY: The pointers lead to what the ring owns or holds.
unsafe impl<P: Pool> Send for RecvRing<P> {}

impl<P: Pool> RecvRing<P> {
    /// A ring whose completions carry `tag`. It posts no buffer until [`Self::refill`]. This may
    /// sleep, and a failure leaves the queue as it was.
    pub fn new(queue: Queue, pool: P, layout: Layout, counts: Counts, tag: u16) -> Result<Self> {
        let (pd, size) = queue.describe();
        let (device, count) = (pd.device(), usize::from(counts.most));
        let fits = layout.head <= HEAD
            && layout.spill <= MAX_SPILL
            && (1..=size.sges as usize).contains(&layout.pages)
            && layout.page_size == pool.page_size()
            && layout.sges() <= size.sges
            && count <= size.depth as usize;
        if !fits || pool.target().as_raw() != device.dma_target().as_raw() {
            return Err(EINVAL);
        }
        let cells = if layout.head > 0 { count } else { 0 };
        let buffers = Buffers {
            pages: KVVec::with_capacity(count * layout.pages, GFP_KERNEL)?,
            heads: Arena::new(device, cells, sys::DMA_FROM_DEVICE)?,
            spill: Arena::new(device, usize::from(layout.spill > 0), sys::DMA_FROM_DEVICE)?,
            pool,
        };
        let (id, row) = (RingId::new(tag)?, layout.sges() as usize);
        let mut sges = KVVec::with_capacity(count * row, GFP_KERNEL)?;
        let mut requests = KVVec::with_capacity(count, GFP_KERNEL)?;
        for index in 0..counts.most {
            let mut request = sys::ib_recv_wr {
                num_sge: row as c_int,
                ..Default::default()
            };
            sys::member!(ib_recv_wr.wr_id).set(&mut request, id.request(index));
            requests.push_within_capacity(request)?;
            let mut add = |addr, len: usize| {
                let (length, lkey) = (len as u32, pd.local_key());
                sges.push_within_capacity(sys::ib_sge { addr, length, lkey })
            };
            if let Some((_, address)) = buffers.heads.cell(index.into()) {
                add(address, layout.head)?;
            }
            for _ in 0..layout.pages {
                add(0, layout.page_size)?;
            }
            if let Some((_, address)) = buffers.spill.cell(0) {
                add(address, layout.spill)?;
            }
        }
        for (index, request) in requests.iter_mut().enumerate() {
            request.sg_list = sges.as_mut_ptr().wrapping_add(index * row);
        }
        let mut this = Self {
            posted: KVVec::with_capacity(count, GFP_KERNEL)?,
            idle: KVVec::with_capacity(count, GFP_KERNEL)?,
            requests,
            sges,
            id,
            buffers: ManuallyDrop::new(KBox::new(buffers, GFP_KERNEL)?),
            layout,
            room: layout.pages * layout.page_size,
            row,
            batch: 1,
            reserved: counts.first.min(counts.most).into(),
            device: device.as_raw(),
            queue,
            enlisted: false,
            flushed: false,
        };
        this.add_reserved_buffers(true);
        if this.posted.len() < counts.least.min(counts.most).into() {
            return Err(ENOMEM);
        }
        if let Queue::PerQp(qp) = &this.queue {
            qp.enlist()?;
        }
        this.enlisted = true;
        Ok(this)
    }

    /// Makes at least `count` buffers, or all of them, without sleeping. Those for which there is no
    /// memory now are tried again as traffic passes.
    pub fn reserve(&mut self, count: usize) {
        self.reserved = self.reserved.max(count).min(self.requests.len());
        self.add_reserved_buffers(false);
    }

    fn add_reserved_buffers(&mut self, may_sleep: bool) {
        while self.posted.len() < self.reserved && self.add_buffer(may_sleep).is_some() {}
    }

    /// The most bytes that a message can have after its head, and be kept whole.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Gives pages to one more buffer, unless all have them or there is no memory.
    fn add_buffer(&mut self, may_sleep: bool) -> Option<()> {
        let (index, buffers) = (self.posted.len(), &mut **self.buffers);
        let first = index * self.row + usize::from(self.layout.head > 0);
        let sges = self.sges.get_mut(first..first + self.layout.pages)?;
        // An attempt that failed may have left some.
        buffers.pages.truncate(index * self.layout.pages);
        for sge in sges {
            let page = buffers.pool.take(may_sleep)?;
            sge.addr = P::address(&page);
            buffers.pages.push_within_capacity(page).ok()?;
        }
        self.posted.push_within_capacity(false).ok()?;
        self.batch = (self.requests.len() / 16).min(self.posted.len() / 4).max(1);
        self.retire(index as u16);
        Some(())
    }

    /// Posts the idle buffers once they are a sixteenth of the deepest ring, or a quarter of this one,
    /// so that posts stay chains and doorbells few. A ring that is short of its full depth grows if it has run low.
    #[inline]
    pub fn top_up(&mut self) -> Result {
        if self.idle.len() < self.batch {
            return Ok(());
        }
        self.grow_and_refill()
    }

    #[inline(never)]
    fn grow_and_refill(&mut self) -> Result {
        let count = self.posted.len();
        if self.idle.len() >= CHAIN.min(count / 2) || count < self.reserved {
            // Without memory it stays as it is.
            let _ = (0..GROWTH).try_for_each(|_| self.add_buffer(false));
        }
        self.refill()
    }

    /// Posts every idle buffer. After an error the rest stay idle, for the next call.
    pub fn refill(&mut self) -> Result {
        while !self.idle.is_empty() && !self.flushed {
            self.post_chain()?;
        }
        Ok(())
    }

    fn post_chain(&mut self) -> Result {
        // From the chain's end, so that each request knows the next.
        let mut first: *mut sys::ib_recv_wr = null_mut();
        let kept = self.idle.len().saturating_sub(CHAIN);
        let chosen = self.idle.get(kept..).ok_or(EIO)?;
        let requests = self.requests.as_mut_ptr();
        for &index in chosen {
            let request = requests.wrapping_add(index.into());
            // SAFETY: By the invariant, the index is that of a buffer, and each has a request.
            unsafe { (*request).next = first };
            first = request;
        }

        let mut refused = core::ptr::null();
        let result = match &self.queue {
            // SAFETY: The chain names buffers that stay until they complete or the QP is reset.
            Queue::PerQp(qp) => unsafe { sys::ib_post_recv(qp.as_raw(), first, &mut refused) },
            // SAFETY: The chain names buffers that stay until they complete or the SRQ is destroyed.
            Queue::Shared(srq) => unsafe { sys::ib_post_srq_recv(srq.raw, first, &mut refused) },
        };
        let mut left = self.idle.len();
        for index in chosen.iter().rev().map(|&index| usize::from(index)) {
            if result != 0 && core::ptr::eq(requests.wrapping_add(index), refused) {
                break;
            }
            *self.posted.get_mut(index).ok_or(EIO)? = true;
            left = left.wrapping_sub(1);
        }
        self.idle.truncate(left);
        // Some providers return a positive number.
        (result == 0).then_some(()).ok_or(EIO)
    }

    /// Whether a completion is for one of its buffers.
    #[inline]
    pub fn owns(&self, completion: &Completion<'_>) -> bool {
        completion.index_in(self.id).is_some()
    }

    /// The message that a completion stands for, or `None` if it failed or is another ring's.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<Received<'_, P>> {
        let index = completion.index_in(self.id)?;
        let was_posted = core::mem::take(self.posted.get_mut(usize::from(index))?);
        if !was_posted {
            return None;
        }
        if completion.status() != Status::Success {
            self.flushed |=
                completion.status() == Status::Flushed && matches!(self.queue, Queue::PerQp(_));
            self.retire(index);
            return None;
        }
        let len = completion.len() as usize;
        let head = len.min(self.layout.head);
        let contents = Contents {
            index,
            head,
            place: usize::from(index).wrapping_mul(self.layout.pages),
            left: (len - head).min(self.room),
        };
        let device = self.buffers.pool.target().as_raw();
        // SAFETY: The pool holds the device.
        let needs_sync = !device.is_null() && unsafe { sys::dma_dev_need_sync(device) };
        if needs_sync {
            self.sync(contents, sys::ib_dma_sync_single_for_cpu);
        }
        Some(Received {
            ring: self,
            contents,
            needs_sync,
        })
    }

    #[inline(always)]
    fn retire(&mut self, index: u16) {
        // There is a place for every buffer.
        let _ = self.idle.push_within_capacity(index);
    }

    /// The pages that `contents` has left, each with the count of its bytes.
    #[inline(always)]
    fn pages(&self, contents: Contents) -> impl Iterator<Item = (&P::Page, usize)> {
        let (mut left, size) = (contents.left, self.layout.page_size);
        let pages = self.buffers.pages.get(contents.place..).unwrap_or_default();
        pages.iter().map_while(move |page| {
            let len = left.min(size);
            left -= len;
            (len > 0).then_some((page, len))
        })
    }

    #[inline(never)]
    fn sync(&self, contents: Contents, sync: Sync) {
        // SAFETY: Each range is within a mapping of one buffer, which the HCA does not have.
        let sync = |address, len| unsafe { sync(self.device, address, len, sys::DMA_FROM_DEVICE) };
        if let Some((_, address)) = self.buffers.heads.cell(contents.index.into()) {
            if contents.head > 0 {
                sync(address, contents.head);
            }
        }
        for (page, len) in self.pages(contents) {
            sync(P::address(page), len);
        }
    }
}

impl<P: Pool> Drop for RecvRing<P> {
    fn drop(&mut self) {
        // SAFETY: This is the destructor, so the field is taken once and not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        match &self.queue {
            // A reset would hide the queue pair from hfi1, which could then not detach its groups.
            _ if !self.enlisted => drop(buffers),
            Queue::PerQp(qp) => qp.release(buffers),
            Queue::Shared(srq) => srq.keep(buffers),
        }
    }
}

type Sync = unsafe extern "C" fn(*mut sys::ib_device, u64, usize, sys::dma_data_direction);

/// What the HCA wrote to buffer `index`: `head` bytes of its head, and `left` bytes of the ring's
/// pages from `place` on. The buffer's pages before that one have been replaced.
#[derive(Clone, Copy)]
struct Contents {
    index: u16,
    head: usize,
    place: usize,
    left: usize,
}

/// A message in a buffer. Dropping it makes the buffer idle.
///
/// # Invariants
///
/// The bytes that `contents` describes are within the buffer, and belong to the CPU.
pub struct Received<'a, P: Pool + 'static> {
    ring: &'a mut RecvRing<P>,
    contents: Contents,
    needs_sync: bool,
}

impl<P: Pool> Received<'_, P> {
    /// The bytes that landed in the head.
    #[inline]
    pub fn head(&self) -> &[u8] {
        let Contents { index, head, .. } = self.contents;
        match self.ring.buffers.heads.cell(index.into()) {
            // SAFETY: By the invariant, this much of the head is written and is the CPU's.
            Some((cell, _)) => unsafe { core::slice::from_raw_parts(cell.cast(), head) },
            None => &[],
        }
    }

    /// How many bytes are in the pages that have not been taken.
    #[inline]
    pub fn left(&self) -> usize {
        self.contents.left
    }

    /// The size of its pages.
    #[inline]
    pub fn page_size(&self) -> usize {
        self.ring.layout.page_size
    }

    /// The bytes in each page that has not been taken.
    #[inline(always)]
    pub fn pages(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: By the invariant, this much of the page is written and is the CPU's.
        let bytes = |(page, len)| unsafe { core::slice::from_raw_parts(P::start(page), len) };
        self.ring.pages(self.contents).map(bytes)
    }

    /// The bytes in the page that [`Self::take_page`] would take.
    #[inline(always)]
    pub fn peek(&self) -> &[u8] {
        let Some(page) = self.ring.buffers.pages.get(self.contents.place) else {
            return &[];
        };
        // SAFETY: By the invariant, this much of the page is written and is the CPU's.
        unsafe { core::slice::from_raw_parts(P::start(page), self.left().min(self.page_size())) }
    }

    /// Takes the next page and the count of bytes in it, and puts a fresh one in its place. With
    /// no fresh page it fails, so the ring never shrinks.
    #[inline(always)]
    pub fn take_page(&mut self) -> Option<(P::Page, u32)> {
        let Contents {
            index, place, left, ..
        } = self.contents;
        let len = Some(left.min(self.page_size())).filter(|&len| len > 0)?;
        let buffers = &mut **self.ring.buffers;
        // Each earlier buffer has its pages and its other SGEs, and this one may start with a head.
        let others =
            usize::from(index).wrapping_mul(self.ring.row.wrapping_sub(self.ring.layout.pages));
        let head = usize::from(self.ring.layout.head > 0);
        let entry = self
            .ring
            .sges
            .get_mut(place.wrapping_add(others).wrapping_add(head))?;
        let (slot, fresh) = (buffers.pages.get_mut(place)?, buffers.pool.take(false)?);
        entry.addr = P::address(&fresh);
        (self.contents.place, self.contents.left) = (place + 1, left - len);
        Some((core::mem::replace(slot, fresh), len as u32))
    }
}

impl<P: Pool> Drop for Received<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.needs_sync {
            self.ring
                .sync(self.contents, sys::ib_dma_sync_single_for_device);
        }
        self.ring.retire(self.contents.index);
    }
}
