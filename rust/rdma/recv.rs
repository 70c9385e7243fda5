// SPDX-License-Identifier: GPL-2.0

//! A receive ring: buffers of pool pages that stay mapped, and are posted in chains.

use crate::{
    arena::{Arena, CELL},
    cq::{Completion, RingId, Status},
    qp::{Qp, Size, Srq},
    Pd,
};
use core::{mem::ManuallyDrop, ptr::null_mut};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Pool;

/// The most requests in one post.
const CHAIN: usize = 32;

/// Where a ring's buffers are posted.
pub enum Queue {
    /// A queue pair's own queue, which must have left the reset state.
    Own(Arc<Qp>),
    /// A shared queue.
    Shared(Arc<Srq>),
}

impl Queue {
    /// Lets a new ring post `buffers`, which its `drop` must give to the queue.
    fn enlist<T>(&self, buffers: T) -> Result<ManuallyDrop<T>> {
        if let Self::Own(qp) = self {
            qp.enlist()?;
        }
        Ok(ManuallyDrop::new(buffers))
    }

    fn describe(&self) -> (&Pd, Size) {
        match self {
            Self::Own(qp) => (&qp.pd, qp.receive),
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
}

impl Layout {
    /// How many pieces a buffer has.
    pub fn pieces(&self) -> u32 {
        (usize::from(self.head > 0) + self.pages) as u32
    }
}

/// All that the HCA may write.
struct Buffers<P: Pool> {
    pages: KVVec<P::Page>,
    heads: Arena,
    // After the pages, which keep their mappings only while it exists.
    pool: P,
}

/// Receive buffers. Dropping the ring resets its queue pair; all else works in any context.
///
/// # Invariants
///
/// The HCA may write to a buffer only if it is marked in `posted`, and `idle` lists the others,
/// but for one that a [`Received`] has. No vector ever grows.
pub struct RecvRing<P: Pool + 'static> {
    buffers: ManuallyDrop<KBox<Buffers<P>>>,
    posted: KVVec<bool>,
    idle: KVVec<u16>,
    /// Each buffer's request, and its pieces, are always ready to post.
    requests: KVVec<sys::ib_recv_wr>,
    pieces: KVVec<sys::ib_sge>,
    layout: Layout,
    queue: Queue,
    device: *mut sys::ib_device,
    id: RingId,
    /// The queue pair has failed, so a buffer posted now would only come straight back.
    flushed: bool,
}

// SAFETY: The pointers lead to what the ring owns or holds.
unsafe impl<P: Pool> Send for RecvRing<P> {}

impl<P: Pool> RecvRing<P> {
    /// Fills `depth` buffers and posts them. Their completions carry `tag`.
    pub fn new(queue: Queue, mut pool: P, layout: Layout, depth: u16, tag: u16) -> Result<Self> {
        let (pd, size) = queue.describe();
        let (device, count) = (pd.device(), usize::from(depth));
        let fits = layout.head <= CELL
            && (1..=size.pieces as usize).contains(&layout.pages)
            && layout.page_size == pool.page_size()
            && layout.pieces() <= size.pieces
            && u32::from(depth) <= size.depth;
        if !fits || pool.target().as_raw() != device.dma_target().as_raw() {
            return Err(EINVAL);
        }
        let mut pages = KVVec::with_capacity(count * layout.pages, GFP_KERNEL)?;
        for _ in 0..count * layout.pages {
            pages.push(pool.take(true).ok_or(ENOMEM)?, GFP_KERNEL)?;
        }
        let cells = if layout.head > 0 { count } else { 0 };
        let heads = Arena::new(device, cells, sys::DMA_FROM_DEVICE)?;
        let mut indices = 0..depth;
        let (id, row) = (RingId::new(tag)?, layout.pieces() as usize);
        let mut pieces = KVVec::with_capacity(count * row, GFP_KERNEL)?;
        let mut requests = KVVec::with_capacity(count, GFP_KERNEL)?;
        for (index, pages) in (0..depth).zip(pages.chunks_exact(layout.pages)) {
            let mut request = sys::ib_recv_wr {
                num_sge: row as c_int,
                ..Default::default()
            };
            request.__bindgen_anon_1.wr_id = id.request(index);
            requests.push_within_capacity(request)?;
            let mut add = |addr, len: usize| {
                let (length, lkey) = (len as u32, pd.local_key());
                pieces.push_within_capacity(sys::ib_sge { addr, length, lkey })
            };
            if let Some((_, address)) = heads.cell(index.into()) {
                add(address, layout.head)?;
            }
            for page in pages {
                add(P::address(page), layout.page_size)?;
            }
        }
        for (index, request) in requests.iter_mut().enumerate() {
            request.sg_list = pieces.as_mut_ptr().wrapping_add(index * row);
        }
        let mut this = Self {
            posted: kext::filled(count, || false)?,
            idle: kext::filled(count, || indices.next().unwrap_or_default())?,
            requests,
            pieces,
            id,
            buffers: queue.enlist(KBox::new(Buffers { pages, heads, pool }, GFP_KERNEL)?)?,
            layout,
            device: device.as_raw(),
            queue,
            flushed: false,
        };
        this.refill()?;
        Ok(this)
    }

    /// Posts the idle buffers once they are a sixteenth of the ring, so that posts stay chains.
    #[inline]
    pub fn top_up(&mut self) -> Result {
        if self.idle.len() * 16 < self.posted.len() {
            return Ok(());
        }
        self.refill()
    }

    /// Posts every idle buffer. After an error the rest stay idle, for the next call.
    #[inline]
    fn refill(&mut self) -> Result {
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
            // SAFETY: By the invariant, the index is that of a buffer, and each has a request.
            unsafe {
                let request = requests.add(index.into());
                (*request).next = first;
                first = request;
            }
        }

        let mut refused = core::ptr::null();
        // SAFETY: The chain names buffers that stay until they complete or are released.
        let result = unsafe {
            match &self.queue {
                Queue::Own(qp) => sys::ib_post_recv(qp.as_raw(), first, &mut refused),
                Queue::Shared(srq) => sys::ib_post_srq_recv(srq.raw, first, &mut refused),
            }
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
        core::mem::take(self.posted.get_mut(usize::from(index))?).then_some(())?;
        let status = completion.status();
        self.flushed |= status == Status::Flushed && matches!(self.queue, Queue::Own(_));
        let room = self.layout.head + self.layout.pages * self.layout.page_size;
        let len = if status == Status::Success {
            room.min(completion.len() as usize)
        } else {
            0
        };
        let device = self.buffers.pool.target().as_raw();
        let received = Received {
            // SAFETY: The pool holds the device.
            needs_sync: !device.is_null() && unsafe { sys::dma_dev_need_sync(device) },
            head: len.min(self.layout.head),
            body: len.saturating_sub(self.layout.head),
            index,
            taken: 0,
            ring: self,
        };
        if received.needs_sync {
            received.sync(sys::ib_dma_sync_single_for_cpu);
        }
        (status == Status::Success).then_some(received)
    }
}

impl<P: Pool> Drop for RecvRing<P> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        match &self.queue {
            Queue::Own(qp) => qp.release(buffers),
            Queue::Shared(srq) => srq.keep(buffers),
        }
    }
}

type Sync = unsafe extern "C" fn(*mut sys::ib_device, u64, usize, sys::dma_data_direction);

/// A message in a buffer. Dropping it makes the buffer idle.
///
/// # Invariants
///
/// The HCA wrote `head` bytes to the buffer's head and `body` bytes to its pages, of which the
/// first `taken` have since been replaced. The rest belong to the CPU.
pub struct Received<'a, P: Pool + 'static> {
    ring: &'a mut RecvRing<P>,
    index: u16,
    head: usize,
    body: usize,
    taken: usize,
    needs_sync: bool,
}

impl<P: Pool> Received<'_, P> {
    /// The place in `pages` of the next page that has part of the message, and how much it has.
    #[inline]
    fn page(&self, number: usize) -> Option<(usize, usize)> {
        // Neither product exceeds the size of the ring.
        let layout = &self.ring.layout;
        let before = number.wrapping_mul(layout.page_size);
        let first = usize::from(self.index).wrapping_mul(layout.pages);
        (before < self.body).then(|| {
            let len = (self.body - before).min(layout.page_size);
            (first.wrapping_add(number), len)
        })
    }

    #[inline(never)]
    fn sync(&self, sync: Sync) {
        let (buffers, device) = (&self.ring.buffers, self.ring.device);
        // SAFETY: Each range is within a mapping of this buffer, which the HCA does not have.
        let sync = |address, len| unsafe { sync(device, address, len, sys::DMA_FROM_DEVICE) };
        if let (Some((_, address)), 1..) = (buffers.heads.cell(self.index.into()), self.head) {
            sync(address, self.head);
        }
        let mut number = self.taken;
        while let Some((place, len)) = self.page(number) {
            buffers
                .pages
                .get(place)
                .inspect(|page| sync(P::address(page), len));
            number += 1;
        }
    }

    /// The bytes that landed in the head.
    #[inline]
    pub fn head(&self) -> &[u8] {
        match self.ring.buffers.heads.cell(self.index.into()) {
            // SAFETY: By the invariant.
            Some((cell, _)) => unsafe { core::slice::from_raw_parts(cell.cast(), self.head) },
            None => &[],
        }
    }

    /// How many bytes landed in the pages.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.body
    }

    /// The size of its pages.
    #[inline]
    pub fn page_size(&self) -> usize {
        self.ring.layout.page_size
    }

    /// The bytes in the page that [`Self::take_page`] would take.
    #[inline]
    pub fn peek(&self) -> &[u8] {
        self.peek_ahead(0)
    }

    /// The bytes in the page that is `pages` after that one.
    #[inline(always)]
    pub fn peek_ahead(&self, pages: u8) -> &[u8] {
        let page = self.page(self.taken + usize::from(pages));
        let bytes = page.and_then(|(place, len)| {
            let page = self.ring.buffers.pages.get(place)?;
            // SAFETY: By the invariant.
            Some(unsafe { core::slice::from_raw_parts(P::start(page), len) })
        });
        bytes.unwrap_or_default()
    }

    /// Takes the next page and the count of bytes in it, and puts a fresh one in its place. With
    /// no fresh page it fails, so the ring never shrinks.
    #[inline(always)]
    pub fn take_page(&mut self) -> Option<(P::Page, u32)> {
        let (place, len) = self.page(self.taken)?;
        let buffers = &mut **self.ring.buffers;
        // If the buffers have heads, each one up to this has a piece more than it has pages.
        let heads = (usize::from(self.index) + 1) * usize::from(self.ring.layout.head > 0);
        let piece = self.ring.pieces.get_mut(place.wrapping_add(heads))?;
        let (slot, fresh) = (buffers.pages.get_mut(place)?, buffers.pool.take(false)?);
        piece.addr = P::address(&fresh);
        let page = core::mem::replace(slot, fresh);
        self.taken += 1;
        Some((page, len as u32))
    }
}

impl<P: Pool> Drop for Received<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.needs_sync {
            self.sync(sys::ib_dma_sync_single_for_device);
        }
        // There is a place for every buffer.
        let _ = self.ring.idle.push_within_capacity(self.index);
    }
}
