// SPDX-License-Identifier: GPL-2.0

//! A receive ring: buffers of pool pages that stay mapped, and are posted in chains.

use crate::{
    arena::{Arena, CELL},
    cq::{Completion, RingId, Status},
    qp::{Qp, Size, Srq},
    Pd,
};
use core::{mem::ManuallyDrop, ptr::null_mut};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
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
    requests: KVec<sys::ib_recv_wr>,
    pieces: KVVec<sys::ib_sge>,
    layout: Layout,
    queue: Queue,
    device: *mut sys::ib_device,
    id: RingId,
    key: u32,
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
        let mut this = Self {
            posted: kext::filled(count, || false)?,
            idle: kext::filled(count, || indices.next().unwrap_or_default())?,
            requests: KVec::with_capacity(CHAIN, GFP_KERNEL)?,
            pieces: KVVec::with_capacity(CHAIN * layout.pieces() as usize, GFP_KERNEL)?,
            id: RingId::new(tag)?,
            buffers: queue.enlist(KBox::new(Buffers { pages, heads, pool }, GFP_KERNEL)?)?,
            layout,
            device: device.as_raw(),
            key: pd.local_key(),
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
        let (layout, lkey) = (self.layout, self.key);
        self.requests.clear();
        self.pieces.clear();
        for &index in self.idle.iter().rev().take(CHAIN) {
            let mut request = sys::ib_recv_wr {
                next: self
                    .requests
                    .as_mut_ptr()
                    .wrapping_add(self.requests.len() + 1),
                sg_list: self.pieces.as_mut_ptr().wrapping_add(self.pieces.len()),
                num_sge: layout.pieces() as c_int,
                ..Default::default()
            };
            request.__bindgen_anon_1.wr_id = self.id.request(index);
            let index = usize::from(index);
            let pages = self
                .buffers
                .pages
                .chunks_exact(layout.pages)
                .nth(index)
                .ok_or(EIO)?;
            if let Some((_, addr)) = self.buffers.heads.cell(index) {
                let length = layout.head as u32;
                self.pieces
                    .push_within_capacity(sys::ib_sge { addr, length, lkey })?;
            }
            for page in pages {
                let (addr, length) = (P::address(page), PAGE_SIZE as u32);
                self.pieces
                    .push_within_capacity(sys::ib_sge { addr, length, lkey })?;
            }
            self.requests.push_within_capacity(request)?;
        }
        self.requests.last_mut().ok_or(EIO)?.next = null_mut();

        let (first, mut refused) = (self.requests.as_ptr(), core::ptr::null());
        // SAFETY: The chain names buffers that stay until they complete or are released.
        let result = unsafe {
            match &self.queue {
                Queue::Own(qp) => sys::ib_post_recv(qp.as_raw(), first, &mut refused),
                Queue::Shared(srq) => sys::ib_post_srq_recv(srq.raw, first, &mut refused),
            }
        };
        let accepted = self
            .requests
            .iter()
            .take_while(|&r| result == 0 || !core::ptr::eq(r, refused));
        for _ in accepted {
            let index = self.idle.pop().ok_or(EIO)?;
            *self.posted.get_mut(usize::from(index)).ok_or(EIO)? = true;
        }
        // Some providers return a positive number.
        (result == 0).then_some(()).ok_or(EIO)
    }

    /// The message that a completion stands for, or `None` if it failed or is another ring's.
    #[inline]
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<Received<'_, P>> {
        let index = completion.index_in(self.id)?;
        core::mem::take(self.posted.get_mut(usize::from(index))?).then_some(())?;
        let status = completion.status();
        self.flushed |= status == Status::Flushed && matches!(self.queue, Queue::Own(_));
        let room = self.layout.head + self.layout.pages * PAGE_SIZE;
        let len = if status == Status::Success {
            room.min(completion.len() as usize)
        } else {
            0
        };
        let received = Received {
            head: len.min(self.layout.head),
            body: len.saturating_sub(self.layout.head),
            index,
            taken: 0,
            ring: self,
        };
        received.sync(sys::ib_dma_sync_single_for_cpu);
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
}

impl<P: Pool> Received<'_, P> {
    /// The place in `pages` of the next page that has part of the message, and how much it has.
    #[inline]
    fn page(&self, number: usize) -> Option<(usize, usize)> {
        let left = self
            .body
            .checked_sub(number * PAGE_SIZE)
            .filter(|&left| left > 0)?;
        Some((
            usize::from(self.index) * self.ring.layout.pages + number,
            left.min(PAGE_SIZE),
        ))
    }

    #[inline(always)]
    fn sync(&self, sync: Sync) {
        let (buffers, device) = (&self.ring.buffers, self.ring.device);
        if buffers.pool.target().as_raw().is_null() {
            return;
        }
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

    /// The bytes in the page that [`Self::take_page`] would take.
    #[inline]
    pub fn peek(&self) -> &[u8] {
        let bytes = self.page(self.taken).and_then(|(place, len)| {
            let page = self.ring.buffers.pages.get(place)?;
            // SAFETY: By the invariant.
            Some(unsafe { core::slice::from_raw_parts(P::start(page), len) })
        });
        bytes.unwrap_or_default()
    }

    /// Takes the next page and the count of bytes in it, and puts a fresh one in its place. With
    /// no fresh page it fails, so the ring never shrinks.
    #[inline]
    pub fn take_page(&mut self) -> Result<Option<(P::Page, u32)>> {
        let Some((place, len)) = self.page(self.taken) else {
            return Ok(None);
        };
        let buffers = &mut **self.ring.buffers;
        let page = buffers.pages.get_mut(place).ok_or(EIO)?;
        let page = core::mem::replace(page, buffers.pool.take(false).ok_or(ENOMEM)?);
        self.taken += 1;
        Ok(Some((page, len as u32)))
    }
}

impl<P: Pool> Drop for Received<'_, P> {
    #[inline]
    fn drop(&mut self) {
        self.sync(sys::ib_dma_sync_single_for_device);
        // There is a place for every buffer.
        let _ = self.ring.idle.push_within_capacity(self.index);
    }
}
