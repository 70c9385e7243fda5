// SPDX-License-Identifier: GPL-2.0

//! A send ring: messages, their DMA mappings, and chains of work requests.
//!
//! A message becomes one or more work requests. They wait in a chain until [`SendRing::flush`],
//! and only the last of a chain is signalled. The ring owns a message until a completion covers it.
//! A small message can be copied instead. Nothing then waits for it, so few such are signalled.
//!
//! hfi1 departs from the verbs in two ways, for which there is [`SendRing::expect_any_order`].

mod buffers;
mod chain;
mod order;

pub use buffers::{Plan, LARGE_COPY, PREFIX};

use crate::{
    ah::{Ah, Handles},
    arena::Arena,
    cq::{Completion, RingId, Status},
    qp::Qp,
};
use buffers::{Buffers, Sge, Slot, LARGE_COPIES};
use chain::{Address, Chain};
use core::{mem::ManuallyDrop, ops::Range, ptr::null_mut};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;
use order::{request_number, Outcomes};

/// The index in a request's id has 16 bits, and must be unambiguous.
const MAX_DEPTH: u32 = 1 << 15;
/// mlx4 has 128 bytes for the headers of a segmented send, and uses four of them itself.
const MAX_HEADERS: usize = 124;
/// Fewer copies than this follow the last signalled request.
const UNSIGNALLED: u64 = 32;
/// A ring is busy once it has taken this many requests since it was last inspected.
const BUSY: u64 = 64;

/// What the HCA does to a datagram on its way out.
#[derive(Clone)]
pub enum Offload {
    /// Nothing.
    None,
    /// It fills in the IPv4 and transport checksums.
    Checksum,
    /// It also cuts TCP into segments of `size`, each behind these bytes of the message's head.
    Segment {
        /// The headers.
        headers: Range<usize>,
        /// The payload of each segment.
        size: u16,
    },
}

/// One work request's share of a message.
pub struct Part {
    /// How many bytes were written to go first.
    pub prefix: usize,
    /// Which bytes of the message follow.
    pub bytes: Range<u32>,
    /// What the HCA does to them.
    pub offload: Offload,
}

/// The receiver of a datagram.
pub struct Recipient<'a> {
    /// Its port.
    pub ah: &'a Ah,
    /// Its queue pair.
    pub qpn: u32,
    /// The Q_Key that it expects.
    pub qkey: u32,
}

/// The sends of one queue pair. Dropping it resets the queue pair; all else works in any context.
///
/// # Invariants
///
/// `completed <= posted <= queued <= completed + depth` count requests, and the chain holds those
/// not posted. The slots from `oldest` to `newest` hold every message that one of them names.
pub struct SendRing<S: Source + 'static> {
    buffers: ManuallyDrop<KBox<Buffers<S>>>,
    chain: Chain,
    qp: Arc<Qp>,
    id: RingId,
    depth: u32,
    /// The slots and the prefixes are a power of two, and this is one less.
    mask: usize,
    queued: u64,
    posted: u64,
    completed: u64,
    /// `queued` as of the last request that is signalled, or that a message waits for.
    awaited: u64,
    /// `queued` as of the last inspection.
    inspected: u64,
    /// The HCA is done with each large copy's cell once it has completed this many requests.
    large_ends: [u64; LARGE_COPIES],
    /// One more than the index of the last large copy's cell. They are used in turn.
    large_copies: usize,
    newest: usize,
    oldest: usize,
    broken: bool,
    /// There if requests may complete in any order. Each is then signalled.
    outcomes: Option<Outcomes<KVVec<Option<bool>>>>,
    has_refusals: bool,
}

// SAFETY: The chain only points at what the ring owns.
unsafe impl<S: Source> Send for SendRing<S> {}

impl<S: Source> SendRing<S> {
    /// A ring of `depth` requests whose completions carry `tag`. Datagrams need `handles`.
    pub fn new(qp: &Arc<Qp>, depth: u32, tag: u16, handles: Option<&Arc<Handles>>) -> Result<Self> {
        if !(1..=qp.send.depth.min(MAX_DEPTH)).contains(&depth) {
            return Err(EINVAL);
        }
        let (count, row) = (depth.next_power_of_two() as usize, qp.send.sges as usize);
        let device = qp.pd.device();
        let buffers = Buffers {
            slots: kext::filled(count, || Slot {
                message: None,
                plan: Plan::default(),
                sges: 0,
                end: 0,
                failed: false,
            })?,
            sges: kext::filled(count * row, Sge::default)?,
            row,
            prefixes: Arena::new(device, count, sys::DMA_TO_DEVICE)?,
            large_copies: Arena::new(device, LARGE_COPIES, sys::DMA_TO_DEVICE)?,
            handles: handles.map(|all| all.enlist(&qp.pd)).transpose()?,
            device: device.clone(),
        };
        let (id, buffers) = (RingId::new(tag)?, KBox::new(buffers, GFP_KERNEL)?);
        let chain = Chain::new(row, qp.pd.local_key())?;
        qp.enlist()?;
        Ok(Self {
            id,
            buffers: ManuallyDrop::new(buffers),
            chain,
            qp: qp.clone(),
            depth,
            mask: count - 1,
            queued: 0,
            posted: 0,
            completed: 0,
            awaited: 0,
            inspected: 0,
            large_ends: [0; LARGE_COPIES],
            large_copies: 0,
            newest: 0,
            oldest: 0,
            broken: false,
            outcomes: None,
            has_refusals: false,
        })
    }

    /// Has a ring that is still empty allow for hfi1, which completes the datagrams of different
    /// service levels out of order. It also refuses one that its virtual lane cannot carry with
    /// `EINVAL`, and the queue pair stays healthy.
    pub fn expect_any_order(&mut self) -> Result {
        if self.queued > 0 {
            return Err(EBUSY);
        }
        self.outcomes = Some(Outcomes(kext::filled(self.mask + 1, || None)?));
        Ok(())
    }

    /// The messages that it holds, oldest first.
    pub fn messages(&self) -> impl Iterator<Item = &S> {
        let slots = &self.buffers.slots;
        let slot = |age| slots.get(self.oldest.wrapping_add(age) & self.mask);
        (0..self.message_count()).filter_map(move |age| slot(age)?.message.as_ref())
    }

    /// How many messages it holds.
    pub fn message_count(&self) -> usize {
        self.newest.wrapping_sub(self.oldest)
    }

    /// The most SGEs in a message, or in a request with its prefix.
    #[inline]
    pub fn max_sge(&self) -> usize {
        self.buffers.row
    }

    /// For a watchdog: how many requests should be done in time, and how many are.
    ///
    /// The ring is no longer busy after this, so a trickle of sends is watched one by one.
    pub fn inspect(&mut self) -> (u64, u64) {
        self.inspected = self.queued;
        (self.awaited.max(self.completed), self.completed)
    }

    /// How many requests the completions that are due will cover.
    #[inline]
    pub fn awaited(&self) -> u32 {
        self.awaited.saturating_sub(self.completed) as u32
    }

    /// Whether [`Self::send_copy`] can take `len` bytes and is worth its price: the last few copies keep
    /// their places and their address handles until more is sent. They take under a quarter of a busy ring.
    #[inline]
    pub fn suits_copy(&self, len: usize) -> bool {
        (len <= PREFIX || (len <= LARGE_COPY && self.free_large_cell().is_some()))
            && self.queued.wrapping_sub(self.inspected) >= BUSY
            && u64::from(self.depth) >= 4 * UNSIGNALLED
    }

    #[inline]
    fn free_large_cell(&self) -> Option<usize> {
        let index = self.large_copies % LARGE_COPIES;
        (self.large_ends[index] <= self.completed).then_some(index)
    }

    /// How many requests are not done.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.queued.wrapping_sub(self.completed) as u32
    }

    /// How many more requests it can take.
    #[inline]
    pub fn room(&self) -> u32 {
        self.depth.wrapping_sub(self.in_flight())
    }

    /// Whether a post failed, other than by the refusal of a datagram. What it left in the queue
    /// pair is unsignalled and may never complete, so a broken ring takes no more, and only dropping
    /// it frees its messages.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Queues a message, or drops it with an error. A datagram needs a recipient.
    ///
    /// `part` is called for each of the plan's requests in turn, and may write a prefix.
    #[inline]
    pub fn send(
        &mut self,
        message: S,
        to: Option<Recipient<'_>>,
        plan: Plan,
        mut part: impl FnMut(&S, u32, &mut [u8; PREFIX]) -> Part,
    ) -> Result {
        let (to, end) = self.admit(to, plan.requests)?;
        // Each message in flight has a request in flight, so there is a free slot.
        let index = self.newest & self.mask;
        if self.buffers.fill(index, message, plan, end).is_none() {
            self.buffers.empty(index);
            return Err(ENOMEM);
        }
        self.newest = self.newest.wrapping_add(1);
        self.awaited = end;
        for number in 0..plan.requests {
            if !self.chain.has_room(self.buffers.row) {
                self.flush();
            }
            if self.broken || self.queue(index, number, to, &mut part).is_none() {
                self.broken = true;
                break;
            }
        }
        Ok(())
    }

    /// Queues as one request the `len` bytes that `write` fills in, or passes on its error.
    #[inline(always)]
    pub fn send_copy(
        &mut self,
        to: Option<Recipient<'_>>,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result {
        if !self.chain.has_room(1) {
            self.flush();
        }
        let (to, end) = self.admit(to, 1)?;
        let (cell, address, large): (*mut [u8], _, _) = if len <= PREFIX {
            let (cell, address) = self.next_cell().ok_or(EIO)?;
            (cell, address, None)
        } else {
            let index = self.free_large_cell().ok_or(ENOBUFS)?;
            let (cell, address) = self.buffers.large_copies.cell(index).ok_or(EIO)?;
            (cell, address, Some(index))
        };
        // SAFETY: The HCA is done with a prefix if the ring has room, and with a large cell that is free.
        write(unsafe { &mut *cell }.get_mut(..len).ok_or(EMSGSIZE)?)?;
        let (first, id) = (self.chain.sges_used, self.id.request(self.queued as u16));
        // SAFETY: The cell has been found to hold `len` bytes.
        unsafe { self.add_cell(address, len) }.ok_or(EIO)?;
        self.chain.add_request(id, to, first).ok_or(EIO)?;
        self.queued = end;
        let mut signalled = end.wrapping_sub(self.awaited) >= UNSIGNALLED;
        if let Some(index) = large {
            self.large_ends[index] = end;
            self.large_copies = index + 1;
            // One half of the cells comes back while the other is filled.
            signalled |= self.large_copies % (LARGE_COPIES / 2) == 0;
        }
        if signalled {
            self.awaited = end;
        }
        Ok(())
    }

    /// Checks that there is room for `requests`, and returns their address and where they end.
    #[inline(always)]
    fn admit(&mut self, to: Option<Recipient<'_>>, requests: u32) -> Result<(Address, u64)> {
        if self.broken || !(1..=self.room()).contains(&requests) {
            return Err(ENOBUFS);
        }
        let end = self.queued + u64::from(requests);
        if !self.qp.is_datagram() {
            return Ok(((null_mut(), 0, 0), end));
        }
        let to = to.ok_or(EDESTADDRREQ)?;
        let handles = self.buffers.handles.as_ref().ok_or(EXDEV)?;
        let ah = handles.borrow(to.ah, end).ok_or(EXDEV)?;
        Ok(((ah, to.qpn, to.qkey), end))
    }

    /// The next request's cell. The last request that used it is a whole ring behind.
    #[inline]
    fn next_cell(&self) -> Option<(*mut [u8; PREFIX], u64)> {
        self.buffers.prefixes.cell(self.queued as usize & self.mask)
    }

    /// Hands the HCA the start of a cell.
    ///
    /// # Safety
    ///
    /// `address` is that of one of the ring's cells, which has at least `len` bytes.
    #[inline(always)]
    unsafe fn add_cell(&mut self, address: u64, len: usize) -> Option<()> {
        if len == 0 {
            return Some(());
        }
        let device = self.buffers.device.as_raw();
        // SAFETY: By the invariant of `Arena` the cell is mapped, and `len` is within it.
        unsafe { sys::ib_dma_sync_single_for_device(device, address, len, sys::DMA_TO_DEVICE) };
        self.chain.add_sge(address, len as u32)
    }

    #[inline]
    fn queue(
        &mut self,
        index: usize,
        number: u32,
        to: Address,
        part: &mut impl FnMut(&S, u32, &mut [u8; PREFIX]) -> Part,
    ) -> Option<()> {
        let (cell, cell_address) = self.next_cell()?;
        // SAFETY: The ring has room, so the HCA is done with the cell.
        let cell = unsafe { &mut *cell };
        let message = self.buffers.slots.get(index)?.message.as_ref()?;
        let part = part(message, number, cell);
        let first = self.chain.sges_used;
        // SAFETY: The cell has room for a prefix.
        unsafe { self.add_cell(cell_address, part.prefix.min(PREFIX)) }?;

        let (buffers, chain) = (&**self.buffers, &mut self.chain);
        let slot = buffers.slots.get(index)?;
        let row = buffers.sges.get(index.wrapping_mul(buffers.row)..)?;
        for sge in row.get(..slot.sges)? {
            let end = sge.offset.wrapping_add(sge.len);
            if end <= part.bytes.start {
                continue;
            }
            let (from, until) = (part.bytes.start.max(sge.offset), part.bytes.end.min(end));
            if from < until {
                let address = sge.address.wrapping_add((from - sge.offset).into());
                chain.add_sge(address, until - from)?;
            }
            if end >= part.bytes.end {
                break;
            }
        }
        let offloaded = !matches!(part.offload, Offload::None);
        if chain.sges_used - first > buffers.row || (offloaded && !self.qp.is_datagram()) {
            return None;
        }

        let request = chain.add_request(self.id.request(self.queued as u16), to, first)?;
        if offloaded {
            request.wr.send_flags = sys::IB_SEND_IP_CSUM as c_int;
        }
        if let Offload::Segment { headers, size } = part.offload {
            let headers = slot.message.as_ref()?.head().get(headers);
            let headers = headers.filter(|headers| headers.len() <= MAX_HEADERS)?;
            request.wr.opcode = sys::IB_WR_LSO;
            request.header = headers.as_ptr().cast_mut().cast();
            (request.hlen, request.mss) = (headers.len() as c_int, size.into());
        }
        self.queued += 1;
        Some(())
    }

    /// Posts the requests that wait.
    #[inline]
    pub fn flush(&mut self) {
        let used = core::mem::take(&mut self.chain.requests_used);
        let Some(last) = self.chain.requests.get_mut(used.wrapping_sub(1)) else {
            return;
        };
        last.wr.next = null_mut();
        if self.awaited > self.posted {
            last.wr.send_flags |= sys::IB_SEND_SIGNALED as c_int;
            self.awaited = self.queued;
        }
        self.broken = self.broken
            || match self.outcomes {
                None => self.post_from(0).is_err(),
                Some(_) => self.post_around_refusals(used).is_err(),
            };
        self.posted = self.queued;
        self.chain.sges_used = 0;
    }

    /// Posts the ended chain from one of its requests on. An error has the first that was not taken.
    #[inline(always)]
    fn post_from(&mut self, index: usize) -> Result<(), (c_int, *const sys::ib_send_wr)> {
        let first = self.chain.requests.as_ptr().wrapping_add(index).cast();
        let mut refused = core::ptr::null();
        // SAFETY: By the invariant, the chain names only memory and handles that stay until a
        // completion covers them or the queue pair is reset.
        match unsafe { sys::ib_post_send(self.qp.as_raw(), first, &mut refused) } {
            0 => Ok(()),
            errno => Err((errno, refused)),
        }
    }

    /// Signals and posts each of `count` requests. One that is refused with `EINVAL` has failed.
    #[inline(never)]
    fn post_around_refusals(&mut self, count: usize) -> Result {
        for request in self.chain.requests.iter_mut().take(count) {
            request.wr.send_flags |= sys::IB_SEND_SIGNALED as c_int;
        }
        self.awaited = self.queued;
        let mut next = 0;
        while let Some(Err((errno, refused))) = (next < count).then(|| self.post_from(next)) {
            let is_refused = |request: &sys::ib_ud_wr| core::ptr::eq(&request.wr, refused);
            let index = self.chain.requests.iter().position(is_refused);
            let index = index.filter(|it| errno == EINVAL.to_errno() && (next..count).contains(it));
            let (index, outcomes) = index.zip(self.outcomes.as_mut()).ok_or(EIO)?;
            outcomes.record(self.posted + index as u64, false);
            (next, self.has_refusals) = (index + 1, true);
        }
        Ok(())
    }

    /// Whether the HCA has refused a request, for which no completion will come. The caller must then
    /// call [`Self::retire_in_order`].
    #[inline]
    pub fn has_refusals(&self) -> bool {
        self.has_refusals
    }

    /// Gives `done` the plan of each message that a completion covers, and the message if it was
    /// sent. A copy is reported only if it failed. Returns false for a completion of another ring.
    #[inline]
    pub fn complete(
        &mut self,
        completion: Completion<'_>,
        done: impl FnMut(Option<S>, Plan),
    ) -> bool {
        let index = completion.index_in(self.id);
        let Some(number) = index.and_then(|it| request_number(it, self.completed..self.posted))
        else {
            return false;
        };
        let succeeded = completion.status() == Status::Success;
        if let Some(outcomes) = &mut self.outcomes {
            outcomes.record(number, succeeded);
            self.retire_in_order(done);
        } else {
            self.retire(number + 1, succeeded, done);
        }
        true
    }

    /// As [`Self::complete`], for the requests that have ended and that no other precedes.
    #[inline(never)]
    pub fn retire_in_order(&mut self, mut done: impl FnMut(Option<S>, Plan)) {
        self.has_refusals = false;
        while let Some(succeeded) = self
            .outcomes
            .as_mut()
            .and_then(|it| it.take(self.completed))
        {
            self.retire(self.completed + 1, succeeded, &mut done);
        }
    }

    /// Frees what the first `reached` requests held. `succeeded` is the fate of the last of them. Every
    /// failure completes, signalled or not, so those before it succeeded.
    #[inline(always)]
    fn retire(&mut self, reached: u64, succeeded: bool, mut done: impl FnMut(Option<S>, Plan)) {
        self.completed = reached;
        if let Some(handles) = &self.buffers.handles {
            handles.advance(reached);
        }
        let mut copy_failed = !succeeded;
        while self.oldest != self.newest {
            let index = self.oldest & self.mask;
            let Some(slot) = self.buffers.slots.get_mut(index) else {
                break;
            };
            if copy_failed && slot.end.wrapping_sub(reached) < slot.plan.requests.into() {
                (slot.failed, copy_failed) = (true, false);
            }
            if slot.end > reached {
                break;
            }
            let Slot { plan, failed, .. } = *slot;
            self.oldest = self.oldest.wrapping_add(1);
            done(self.buffers.empty(index).filter(|_| !failed), plan);
        }
        if copy_failed {
            let plan = Plan {
                packets: 1,
                ..Plan::default()
            };
            done(None, plan);
        }
    }
}

impl<S: Source> Drop for SendRing<S> {
    fn drop(&mut self) {
        // SAFETY: This is the destructor, so the field is taken once and not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        self.qp.release(buffers);
    }
}
