// SPDX-License-Identifier: GPL-2.0

//! Socket buffers.

mod list;
mod path_mtu;
mod receive;
#[cfg(CONFIG_KUNIT)]
mod testing;

pub use list::List;
pub use receive::{Arrival, Audience, Merged, RxSkb};

use crate::{netdev::Netdev, tx::Queue};
use core::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};
use kernel::{error::to_result, prelude::*};
use kext::{
    dma::{Fragment, Source},
    rcu::Reading,
};
use sys::member;

/// The ones' complement sum of up to 2 GiB.
#[inline(always)]
pub fn sum(bytes: &[u8]) -> u32 {
    let len = bytes.len() as c_int & c_int::MAX;
    // SAFETY: `csum_partial` reads `len` bytes alone, which are within the slice.
    unsafe { sys::csum_partial(bytes.as_ptr().cast(), len, 0) }
}

/// How a packet is to be cut up.
#[derive(Clone, Copy)]
pub struct Segmentation {
    /// The payload of each segment but the last. Never zero.
    pub size: u16,
    /// Whether it is UDP, rather than TCP or something else.
    pub udp: bool,
}

/// A packet that the stack gave us to send. Dropping it counts as a drop in the kernel's tracing.
///
/// # Invariants
///
/// It owns the only reference to the `sk_buff`, though clones may share the data.
pub struct Skb(NonNull<sys::sk_buff>);

// SAFETY: A packet may be freed on any CPU.
unsafe impl Send for Skb {}

impl Skb {
    /// # Safety
    ///
    /// `raw` satisfies the invariant.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *mut sys::sk_buff) -> Self {
        // SAFETY: By this function's contract `raw` is a packet, so it is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut sys::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::sk_buff {
        self.0.as_ptr()
    }

    /// Its fields. The reference must end before any call that changes the packet.
    #[inline]
    fn fields(&self) -> &sys::sk_buff {
        // SAFETY: By the invariant the packet is live, and no other owner can change it.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn fields_mut(&mut self) -> &mut sys::sk_buff {
        // SAFETY: By the invariant the packet is live, and ours alone.
        unsafe { self.0.as_mut() }
    }

    /// Where `tail` or `end` points: 64-bit kernels keep offsets there.
    #[inline]
    fn at(&self, offset: u32) -> *mut u8 {
        self.fields().head.wrapping_add(offset as usize)
    }

    /// What it shares with its clones. Their counts change at any time, so this is no reference.
    #[inline]
    fn shared(&self) -> *mut sys::skb_shared_info {
        self.at(self.fields().end).cast()
    }

    /// Names its device. The one that it named may be gone, since a packet does not hold it.
    #[inline]
    fn set_device(&mut self, dev: *mut sys::net_device) {
        member!(sk_buff.dev).set(self.fields_mut(), dev);
    }

    /// Its length.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> u32 {
        self.fields().len
    }

    /// The transmit queue that the stack chose for it.
    #[inline]
    pub fn queue(&self) -> usize {
        self.fields().queue_mapping.into()
    }

    /// Readies it for the provider of `queue`, less the link address that it starts with. Fails if its
    /// head is shorter, and then changes nothing.
    #[inline(always)]
    pub(crate) fn prepare_for(&mut self, queue: &Queue) -> bool {
        // SAFETY: A queue's device is live, and the length is fixed at its allocation.
        let skip = u32::from(unsafe { (*queue.device()).addr_len });
        if self.head().len() < skip as usize {
            return false;
        }
        self.set_device(queue.device());
        let fields = self.fields_mut();
        fields.queue_mapping = queue.index() as u16;
        fields.data = fields.data.wrapping_add(skip as usize);
        fields.len -= skip;
        true
    }

    /// Makes [`Source::head`] at least `len` bytes, if the packet is that long and memory allows.
    #[inline]
    pub fn gather(&mut self, len: u32) -> bool {
        // SAFETY: The packet is ours, and `&mut` ends every borrow of its data.
        self.head().len() >= len as usize || unsafe { sys::pskb_may_pull(self.as_raw(), len) }
    }

    /// Moves all of it into the head.
    pub fn linearize(&mut self) -> Result {
        // SAFETY: The packet is ours, and `&mut` ends every borrow of its data.
        to_result(unsafe { sys::skb_linearize(self.as_raw()) })
    }

    /// How it is to be cut up, if it is larger than one packet.
    #[inline]
    pub fn segmentation(&self) -> Option<Segmentation> {
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        let size = unsafe { (*self.shared()).gso_size };
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        let kind = unsafe { (*self.shared()).gso_type };
        (size != 0).then_some(Segmentation {
            size,
            udp: kind & sys::SKB_GSO_UDP_L4 as u32 != 0,
        })
    }

    /// Whether its pages belong to someone who may write to them at any time.
    #[inline]
    pub fn is_volatile(&self) -> bool {
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        u32::from(unsafe { (*self.shared()).flags }) & sys::SKBFL_SHARED_FRAG != 0
    }

    /// If its checksum is unfinished: where the summed bytes start, and the field's offset there.
    #[inline]
    pub fn unfinished_checksum(&self) -> Option<(usize, usize)> {
        // SAFETY: By the invariant the packet is live, and both views of the union have this layout.
        let headers = unsafe { &*member!(sk_buff.headers).of(self.as_raw()) };
        if u32::from(headers.ip_summed()) != sys::CHECKSUM_PARTIAL {
            return None;
        }
        // SAFETY: In this state the union holds the two offsets.
        let start = unsafe { member!(sk_buff.csum_start).get(self.fields()) };
        // SAFETY: In this state the union holds the two offsets.
        let offset = unsafe { member!(sk_buff.csum_offset).get(self.fields()) };
        let start = self.at(start.into()).addr();
        Some((start.wrapping_sub(self.fields().data.addr()), offset.into()))
    }

    /// Finishes its checksum, if that is needed.
    #[inline]
    pub fn finish_checksum(&mut self, dev: &Netdev) -> Result {
        if self.unfinished_checksum().is_none() {
            return Ok(());
        }
        self.set_device(dev.as_raw());
        // SAFETY: The packet is ours, its device is live, and `&mut` ends every borrow of its data.
        to_result(unsafe { sys::skb_checksum_help(self.as_raw()) })
    }

    /// Copies all from `offset` on, finishes the checksum in the copy, and returns its length.
    #[inline(always)]
    pub fn copy_finished(&self, offset: u32, to: &mut [u8]) -> Option<usize> {
        let to = to.get_mut(..self.len().checked_sub(offset)? as usize)?;
        let (place, len) = (to.as_mut_ptr().cast(), to.len() as c_int);
        // SAFETY: The packet is live, and `to` has `len` bytes.
        to_result(unsafe { sys::skb_copy_bits(self.as_raw(), offset as c_int, place, len) })
            .ok()?;
        if let Some((start, field)) = self.unfinished_checksum() {
            let summed = to.get_mut(start.checked_sub(offset as usize)?..)?;
            let sum = sum(summed);
            let folded = !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16;
            // To UDP, zero means that there is no checksum.
            let check = if folded == 0 { u16::MAX } else { folded };
            *summed.get_mut(field..)?.first_chunk_mut()? = check.to_ne_bytes();
        }
        Some(to.len())
    }

    /// Frees a packet that was sent, in bulk with others.
    #[inline]
    pub fn consume(self, _softirqs_off: &Reading) {
        // SAFETY: By the invariant the packet is ours. Softirqs are off, which guards this CPU's
        // cache of packets.
        unsafe { sys::napi_consume_skb(self.into_raw(), 1) }
    }

    /// `len` bytes from `offset`, if one fragment has them all and nobody may write to it.
    #[inline(always)]
    fn within_fragment(&self, offset: u32, len: u32) -> Option<&[u8]> {
        let mut offset = offset.checked_sub(self.head().len() as u32)?;
        let mut fragments = self.fragments();
        let mut fragment = fragments.next()?;
        while offset >= fragment.len {
            offset -= fragment.len;
            fragment = fragments.next()?;
        }
        if len > fragment.len - offset || self.is_volatile() {
            return None;
        }
        // SAFETY: The packet holds the page, and a 64-bit kernel has no high memory.
        let page = unsafe { sys::sys_page_address(fragment.page) }.cast::<u8>();
        let start = page.wrapping_add(fragment.offset as usize + offset as usize);
        // SAFETY: The bytes are within the fragment, which is constant while the packet is borrowed.
        Some(unsafe { core::slice::from_raw_parts(start, len as usize) })
    }

    /// The ones' complement sum of `len` bytes from `offset`, or of as many as there are.
    #[inline]
    pub fn sum(&self, offset: u32, len: u32) -> u32 {
        if let Some(bytes) = self.within_fragment(offset, len) {
            return sum(bytes);
        }
        let offset = offset.min(self.len());
        let len = len.min(self.len() - offset);
        // SAFETY: The range is within the packet.
        unsafe { sys::skb_checksum(self.as_raw(), offset as c_int, len as c_int, 0) }
    }

    /// Takes the software transmit timestamp, if the sender asked for one.
    #[inline]
    pub fn timestamp(&mut self, dev: &Netdev) {
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        if unsafe { (*self.shared()).tx_flags } != 0 {
            self.set_device(dev.as_raw());
            // SAFETY: The packet is ours, and by the invariant of `Netdev` its device is live.
            unsafe { sys::skb_tx_timestamp(self.as_raw()) };
        }
    }

    /// Whether the sender asked for a hardware transmit timestamp.
    #[inline]
    pub fn wants_hardware_timestamp(&self) -> bool {
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        u32::from(unsafe { (*self.shared()).tx_flags }) & sys::SKBTX_HW_TSTAMP_NOBPF != 0
    }

    /// Keeps a number with the packet while the driver holds it.
    pub fn set_note(&mut self, note: u32) {
        // The control block belongs to whoever owns the packet.
        self.fields_mut().cb[..4].copy_from_slice(&note.to_ne_bytes());
    }

    /// The number from [`Self::set_note`].
    pub fn note(&self) -> u32 {
        let [a, b, c, d, ..] = self.fields().cb;
        u32::from_ne_bytes([a, b, c, d])
    }

    /// Whether it counts against the send buffer of a socket that may have other destinations. A
    /// TCP socket has only one, and relies on the charge to pace itself.
    #[inline]
    pub fn charges_shared_socket(&self) -> bool {
        let socket = self.fields().sk;
        // SAFETY: The union's other members are for a packet in TCP's own queues, and this is not.
        let destructor = unsafe { member!(sk_buff.destructor).get(self.fields()) };
        // This one only holds the socket. It is what `uncharge_shared_socket` leaves.
        let uncharged: unsafe extern "C" fn(*mut sys::sk_buff) = sys::sock_efree;
        if socket.is_null() || destructor.is_none_or(|it| core::ptr::fn_addr_eq(it, uncharged)) {
            return false;
        }
        // SAFETY: A packet with a destructor keeps its socket.
        let is_full = unsafe { sys::sk_fullsock(socket) };
        // SAFETY: The packet keeps the socket, and a full one has a protocol.
        is_full && !unsafe { sys::sk_is_tcp(socket) }
    }

    /// Whether its socket is connected, and so keeps to one transmit queue while it has a charge.
    pub fn has_connected_socket(&self) -> bool {
        // SAFETY: A packet that is charged to a socket keeps it.
        self.charges_shared_socket() && unsafe { sys::sys_sk_is_connected(self.fields().sk) }
    }

    /// Ends the charge to a shared socket, so that the socket's other destinations do not wait for this packet.
    pub fn uncharge_shared_socket(&self) {
        if self.charges_shared_socket() {
            // SAFETY: By the invariant the packet is ours, and `Skb` is not `Sync`. This changes
            // only its owner, which no borrow covers, and leaves its data in place.
            unsafe { sys::skb_orphan_partial(self.as_raw()) }
        }
    }
}

// SAFETY: A packet's head is slab or page memory, and its fragments are pages that it holds.
// Only methods that take `&mut` move either. A device without `NETIF_F_FRAGLIST` or `netmem_tx`
// is given no list of packets and no fragment that is not a page.
unsafe impl Source for Skb {
    #[inline]
    fn head(&self) -> &[u8] {
        let len = self.len().wrapping_sub(self.fields().data_len) as usize;
        // SAFETY: By the invariant the packet is live, and this much of it is at `data`.
        unsafe { core::slice::from_raw_parts(self.fields().data, len) }
    }

    #[inline]
    fn fragments(&self) -> impl ExactSizeIterator<Item = Fragment<'_>> {
        let first = kernel::ptr::project!(self.shared(), .frags).cast::<sys::skb_frag_t>();
        // SAFETY: By the invariant the packet is live, and no clone changes shared data.
        let count = unsafe { (*self.shared()).nr_frags };
        // SAFETY: The first `nr_frags` entries are initialised, and constant while it is borrowed.
        let fragments = unsafe { core::slice::from_raw_parts(first, count.into()) };
        fragments.iter().map(|fragment| Fragment {
            // SAFETY: The member is in no union.
            page: unsafe { member!(skb_frag_t.page).get(fragment) } as *mut sys::page,
            // SAFETY: The member is in no union.
            offset: unsafe { member!(skb_frag_t.offset).get(fragment) },
            // SAFETY: The member is in no union.
            len: unsafe { member!(skb_frag_t.len).get(fragment) },
            owner: PhantomData,
        })
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: By the invariant the packet is ours, and this call suits any context.
        unsafe { sys::dev_kfree_skb_any(self.as_raw()) }
    }
}
