// SPDX-License-Identifier: GPL-2.0

//! A send ring: messages, their DMA mappings, and chains of work requests.
//!
//! A message becomes one or more work requests. They wait in a chain until [`SendRing::flush`],
//! and only the last of a chain is signalled. The ring owns a message until a completion covers it.

use crate::{
    ah::{Ah, Handles},
    arena::{Arena, CELL},
    cq::{Completion, RingId, Status},
    qp::Qp,
    Device,
};
use core::{mem::ManuallyDrop, ops::Range, ptr::null_mut};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;

/// The room for the bytes that [`Part::prefix`] counts.
pub const PREFIX: usize = CELL;
/// The most requests in one post.
const CHAIN: usize = 64;
/// The index in a request's id has 16 bits, and must be unambiguous.
const MAX_DEPTH: u32 = 1 << 15;

/// What the HCA does to a datagram on its way out.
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
    pub ah: &'a mut Ah,
    /// Its queue pair.
    pub qpn: u32,
    /// The Q_Key that it expects.
    pub qkey: u32,
}

/// What the ring knows of a message besides its bytes.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// How many work requests it becomes.
    pub requests: u32,
    /// No part names a byte before this one.
    pub start: u32,
    /// For the caller's accounts: packets on the wire.
    pub packets: u32,
    /// For the caller's accounts: bytes on the wire.
    pub bytes: u32,
}

/// A mapped piece of a message.
#[derive(Clone, Copy, Default)]
struct Piece {
    address: u64,
    offset: u32,
    len: u32,
}

struct Slot<S> {
    message: Option<S>,
    plan: Plan,
    pieces: usize,
    /// The ring is done with it when it has completed this many requests.
    end: u64,
}

/// All that the HCA may read.
///
/// # Invariants
///
/// A slot's first `pieces` entries of its row in `pieces` are mapped for `device`.
struct Buffers<S> {
    slots: KVVec<Slot<S>>,
    pieces: KVVec<Piece>,
    row: usize,
    prefixes: Arena,
    handles: Arc<Handles>,
    device: Device,
}

impl<S> Buffers<S> {
    #[inline]
    fn empty(&mut self, index: usize) -> Option<S> {
        let slot = self.slots.get_mut(index)?;
        let row = self.pieces.get(index * self.row..)?;
        for piece in row.iter().take(core::mem::take(&mut slot.pieces)) {
            let (device, len) = (self.device.as_raw(), piece.len as usize);
            // SAFETY: By the invariant.
            unsafe { sys::ib_dma_unmap_page(device, piece.address, len, sys::DMA_TO_DEVICE) };
        }
        slot.message.take()
    }
}

impl<S: Source> Buffers<S> {
    /// Puts a message in a free slot, and maps what it has from `plan.start` on.
    #[inline]
    fn fill(&mut self, index: usize, message: S, plan: Plan, end: u64) -> Option<()> {
        let (device, slot) = (self.device.as_raw(), self.slots.get_mut(index)?);
        let row = self
            .pieces
            .get_mut(index * self.row..)?
            .get_mut(..self.row)?;
        (slot.plan, slot.end) = (plan, end);
        let message = &*slot.message.insert(message);
        let mut keep = |offset: u32, len: u32, map: &dyn Fn() -> u64| {
            let piece = row.get_mut(slot.pieces)?;
            let address = map();
            // SAFETY: The device is live.
            (unsafe { sys::ib_dma_mapping_error(device, address) } == 0).then(|| {
                *piece = Piece {
                    address,
                    offset,
                    len,
                };
                slot.pieces += 1;
            })
        };
        if let Some(head @ [_, ..]) = message.head().get(plan.start as usize..) {
            let (start, len) = (head.as_ptr().cast_mut().cast(), head.len());
            // SAFETY: `Source` promises memory that can be mapped, and the slot keeps it.
            let map = || unsafe { sys::ib_dma_map_single(device, start, len, sys::DMA_TO_DEVICE) };
            keep(plan.start, len as u32, &map)?;
        }
        let mut offset = message.head().len() as u32;
        for piece in message.fragments().filter(|piece| piece.len > 0) {
            let (page, at, len) = (piece.page, piece.offset as usize, piece.len as usize);
            // SAFETY: As above.
            let map = || unsafe { sys::ib_dma_map_page(device, page, at, len, sys::DMA_TO_DEVICE) };
            keep(offset, piece.len, &map)?;
            offset = offset.checked_add(piece.len)?;
        }
        Some(())
    }
}

impl<S> Drop for Buffers<S> {
    fn drop(&mut self) {
        (0..self.slots.len()).for_each(|index| drop(self.empty(index)));
    }
}

/// Work requests that have not been posted. Neither vector ever grows, so pointers into them hold.
struct Chain {
    requests: KVec<sys::ib_ud_wr>,
    pieces: KVec<sys::ib_sge>,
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
    key: u32,
    depth: u32,
    /// The slots and the prefixes are a power of two, and this is one less.
    mask: usize,
    queued: u64,
    posted: u64,
    completed: u64,
    newest: usize,
    oldest: usize,
    broken: bool,
}

// SAFETY: The chain only points at what the ring owns.
unsafe impl<S: Source> Send for SendRing<S> {}

impl<S: Source> SendRing<S> {
    /// A ring of `depth` requests whose completions carry `tag`.
    pub fn new(qp: &Arc<Qp>, depth: u32, tag: u16) -> Result<Self> {
        if !(1..=qp.send.depth.min(MAX_DEPTH)).contains(&depth) {
            return Err(EINVAL);
        }
        let (count, row) = (depth.next_power_of_two() as usize, qp.send.pieces as usize);
        let device = qp.pd.device();
        let slot = || Slot {
            message: None,
            plan: Plan::default(),
            pieces: 0,
            end: 0,
        };
        let chain = Chain {
            requests: KVec::with_capacity(CHAIN, GFP_KERNEL)?,
            pieces: KVec::with_capacity(3 * CHAIN + row, GFP_KERNEL)?,
        };
        let buffers = Buffers {
            slots: kext::filled(count, slot)?,
            pieces: kext::filled(count * row, Piece::default)?,
            row,
            prefixes: Arena::new(device, count, sys::DMA_TO_DEVICE)?,
            handles: Handles::new(qp.pd.clone())?,
            device: device.clone(),
        };
        let (id, buffers) = (RingId::new(tag)?, KBox::new(buffers, GFP_KERNEL)?);
        qp.enlist()?;
        Ok(Self {
            id,
            buffers: ManuallyDrop::new(buffers),
            chain,
            qp: qp.clone(),
            key: qp.pd.local_key(),
            depth,
            mask: count - 1,
            queued: 0,
            posted: 0,
            completed: 0,
            newest: 0,
            oldest: 0,
            broken: false,
        })
    }

    /// Where its address handles come from.
    pub fn handles(&self) -> &Arc<Handles> {
        &self.buffers.handles
    }

    /// The most pieces in a message, or in a request with its prefix.
    #[inline]
    pub fn max_pieces(&self) -> usize {
        self.buffers.row
    }

    /// How many requests it has ever taken, and how many of them are done.
    #[inline]
    pub fn progress(&self) -> (u64, u64) {
        (self.queued, self.completed)
    }

    /// How many requests are not done.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        (self.queued - self.completed) as u32
    }

    /// How many more requests it can take.
    #[inline]
    pub fn room(&self) -> u32 {
        self.depth - self.in_flight()
    }

    /// Whether a post failed. What it left in the queue pair is unsignalled and may never
    /// complete, so a broken ring takes no more, and only dropping it frees its messages.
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
        if self.broken || !(1..=self.room()).contains(&plan.requests) {
            return Err(ENOBUFS);
        }
        let end = self.queued + u64::from(plan.requests);
        let mut template = sys::ib_ud_wr::default();
        template.wr.opcode = sys::IB_WR_SEND;
        if self.qp.is_datagram() {
            let to = to.ok_or(EDESTADDRREQ)?;
            template.ah = to.ah.lend(&self.buffers.handles, end).ok_or(EXDEV)?;
            (template.remote_qpn, template.remote_qkey) = (to.qpn, to.qkey);
        }
        // Each message in flight has a request in flight, so there is a free slot.
        let index = self.newest & self.mask;
        if self.buffers.fill(index, message, plan, end).is_none() {
            self.buffers.empty(index);
            return Err(ENOMEM);
        }
        self.newest = self.newest.wrapping_add(1);
        for number in 0..plan.requests {
            let pieces_left = self.chain.pieces.capacity() - self.chain.pieces.len();
            if self.chain.requests.len() == CHAIN || pieces_left < self.buffers.row {
                self.flush();
            }
            if self.broken || self.queue(index, number, &template, &mut part).is_none() {
                self.broken = true;
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn queue(
        &mut self,
        index: usize,
        number: u32,
        template: &sys::ib_ud_wr,
        part: &mut impl FnMut(&S, u32, &mut [u8; PREFIX]) -> Part,
    ) -> Option<()> {
        let (buffers, chain, lkey) = (&**self.buffers, &mut self.chain, self.key);
        let slot = buffers.slots.get(index)?;
        let message = slot.message.as_ref()?;
        let (cell, cell_address) = buffers.prefixes.cell(self.queued as usize & self.mask)?;
        // SAFETY: The last request that used this cell is a whole ring behind, so it is done.
        let cell = unsafe { &mut *cell };
        let Part {
            prefix,
            bytes,
            offload,
        } = part(message, number, cell);

        let first = chain.pieces.len();
        let mut add = |addr, length| {
            chain
                .pieces
                .push_within_capacity(sys::ib_sge { addr, length, lkey })
                .ok()
        };
        if prefix > 0 {
            let (device, len) = (buffers.device.as_raw(), prefix.min(PREFIX));
            // SAFETY: The cell is mapped.
            unsafe {
                sys::ib_dma_sync_single_for_device(device, cell_address, len, sys::DMA_TO_DEVICE)
            };
            add(cell_address, len as u32)?;
        }
        for piece in buffers
            .pieces
            .get(index * buffers.row..)?
            .get(..slot.pieces)?
        {
            let (from, to) = (
                bytes.start.max(piece.offset),
                bytes.end.min(piece.offset + piece.len),
            );
            if from < to {
                add(piece.address + u64::from(from - piece.offset), to - from)?;
            }
        }
        let count = Some(chain.pieces.len() - first).filter(|&count| count <= buffers.row)?;

        let mut request = *template;
        request.wr.__bindgen_anon_1.wr_id = self.id.request(self.queued as u16);
        request.wr.sg_list = chain.pieces.as_mut_ptr().wrapping_add(first);
        request.wr.num_sge = count as c_int;
        if !matches!(offload, Offload::None) {
            self.qp.is_datagram().then_some(())?;
            request.wr.send_flags = sys::IB_SEND_IP_CSUM as c_int;
        }
        if let Offload::Segment { headers, size } = offload {
            let headers = message
                .head()
                .get(headers)
                .filter(|headers| headers.len() <= PREFIX)?;
            request.wr.opcode = sys::IB_WR_LSO;
            request.header = headers.as_ptr().cast_mut().cast();
            (request.hlen, request.mss) = (headers.len() as c_int, size.into());
        }
        // The next request's place: `flush` ends the chain.
        request.wr.next = chain
            .requests
            .as_mut_ptr()
            .wrapping_add(chain.requests.len() + 1)
            .cast();
        chain.requests.push_within_capacity(request).ok()?;
        self.queued += 1;
        Some(())
    }

    /// Posts the requests that wait.
    #[inline]
    pub fn flush(&mut self) {
        let Some(last) = self.chain.requests.last_mut() else {
            return;
        };
        last.wr.next = null_mut();
        last.wr.send_flags |= sys::IB_SEND_SIGNALED as c_int;
        let first = self.chain.requests.as_ptr().cast();
        if !self.broken {
            // SAFETY: By the invariant, the chain names only memory and handles that stay until a
            // completion covers them or the queue pair is reset.
            let result = unsafe { sys::ib_post_send(self.qp.as_raw(), first, null_mut()) };
            self.broken = result != 0;
        }
        self.posted = self.queued;
        self.chain.requests.clear();
        self.chain.pieces.clear();
    }

    /// Gives `done` each message that a completion covers, and whether it was sent. Returns
    /// false for a completion of another ring.
    #[inline]
    pub fn complete(
        &mut self,
        completion: Completion<'_>,
        mut done: impl FnMut(S, Plan, bool),
    ) -> bool {
        let Some(index) = completion.index_in(self.id) else {
            return false;
        };
        let reached = self.completed + 1 + u64::from(index.wrapping_sub(self.completed as u16));
        if reached > self.posted {
            return false;
        }
        self.completed = reached;
        self.buffers.handles.advance(reached);
        let succeeded = completion.status() == Status::Success;
        while self.oldest != self.newest {
            let index = self.oldest & self.mask;
            let Some(&Slot { plan, end, .. }) =
                self.buffers.slots.get(index).filter(|s| s.end <= reached)
            else {
                break;
            };
            self.oldest = self.oldest.wrapping_add(1);
            // Every failure completes, signalled or not, so those before this one succeeded.
            if let Some(message) = self.buffers.empty(index) {
                done(message, plan, succeeded || end < reached);
            }
        }
        true
    }
}

impl<S: Source> Drop for SendRing<S> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        self.qp.release(buffers);
    }
}
