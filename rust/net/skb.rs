// SPDX-License-Identifier: GPL-2.0

//! Socket buffers.

mod list;

pub use list::List;

use crate::{pool::Page, tx::Queue};
use core::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};
use kernel::{error::to_result, prelude::*};
use kext::dma::{Fragment, Source};

/// Whom a received packet was addressed to.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Audience {
    /// This host.
    Host = sys::PACKET_HOST as u8,
    /// Everyone.
    Broadcast = sys::PACKET_BROADCAST as u8,
    /// A group.
    Multicast = sys::PACKET_MULTICAST as u8,
}

/// What the stack must know about a received packet.
pub struct Arrival {
    /// Its EtherType.
    pub protocol: u16,
    /// Whom it was addressed to.
    pub audience: Audience,
    /// Whether the hardware verified its checksums.
    pub verified: bool,
}

/// How a packet is to be cut up.
#[derive(Clone, Copy)]
pub struct Segmentation {
    /// The payload of each segment but the last. Never zero.
    pub size: u16,
    /// Whether it is UDP, rather than TCP or something else.
    pub udp: bool,
}

/// A packet. Dropping it counts as a drop in the kernel's tracing.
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
        // SAFETY: The caller gives a packet.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut sys::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    fn as_raw(&self) -> *mut sys::sk_buff {
        self.0.as_ptr()
    }

    #[inline]
    fn headers(&self) -> *mut sys::sk_buff__bindgen_ty_4__bindgen_ty_1 {
        // SAFETY: The packet is live, and both members of the union have this layout.
        unsafe { (&raw mut (*self.as_raw()).__bindgen_anon_4).cast() }
    }

    /// Where `tail` or `end` points: 64-bit kernels keep offsets there.
    #[inline]
    fn at(&self, offset: u32) -> *mut u8 {
        // SAFETY: The packet is live.
        unsafe { (*self.as_raw()).head }.wrapping_add(offset as usize)
    }

    #[inline]
    fn shared(&self) -> *mut sys::skb_shared_info {
        // SAFETY: The packet is live.
        self.at(unsafe { (*self.as_raw()).end }).cast()
    }

    /// Names its device. The one that it named may be gone, since a packet does not hold it.
    #[inline]
    fn set_device(&mut self, dev: *mut sys::net_device) {
        // SAFETY: The packet is ours, and the union's other members are for other owners.
        let links = unsafe { &mut (*self.as_raw()).__bindgen_anon_1.__bindgen_anon_1 };
        links.__bindgen_anon_1.dev = dev;
    }

    /// Its length.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> u32 {
        // SAFETY: The packet is live.
        unsafe { (*self.as_raw()).len }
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
        // SAFETY: The packet is live.
        let (size, kind) = unsafe { ((*self.shared()).gso_size, (*self.shared()).gso_type) };
        (size != 0).then_some(Segmentation {
            size,
            udp: kind & sys::SKB_GSO_UDP_L4 as u32 != 0,
        })
    }

    /// Whether its pages belong to someone who may write to them at any time.
    #[inline]
    pub fn is_volatile(&self) -> bool {
        // SAFETY: The packet is live.
        u32::from(unsafe { (*self.shared()).flags }) & sys::SKBFL_SHARED_FRAG != 0
    }

    /// If its checksum is unfinished: where the summed bytes start, and the field's offset there.
    #[inline]
    pub fn unfinished_checksum(&self) -> Option<(usize, usize)> {
        // SAFETY: The packet is live, and the union holds the two offsets in this state.
        unsafe {
            let headers = &*self.headers();
            if u32::from(headers.ip_summed()) != sys::CHECKSUM_PARTIAL {
                return None;
            }
            let place = headers.__bindgen_anon_1.__bindgen_anon_1;
            let start = self.at(place.csum_start.into()).addr();
            Some((
                start.wrapping_sub((*self.as_raw()).data.addr()),
                place.csum_offset.into(),
            ))
        }
    }

    /// Finishes its checksum, if that is needed.
    #[inline]
    pub fn finish_checksum(&mut self, queue: &Queue) -> Result {
        if self.unfinished_checksum().is_none() {
            return Ok(());
        }
        self.set_device(queue.device());
        // SAFETY: The packet is ours, its device is live, and `&mut` ends every borrow of its data.
        to_result(unsafe { sys::skb_checksum_help(self.as_raw()) })
    }

    /// Copies all from `offset` on, finishes the checksum in the copy, and returns its length.
    #[inline(always)]
    pub fn copy_finished(&self, offset: u32, to: &mut [u8]) -> Option<usize> {
        let to = to.get_mut(..self.len().checked_sub(offset)? as usize)?;
        match self.head().get(offset as usize..) {
            Some(all) if all.len() == to.len() => to.copy_from_slice(all),
            _ => {
                let (place, len) = (to.as_mut_ptr().cast(), to.len() as c_int);
                // SAFETY: The packet is live, and `to` has `len` bytes.
                let result =
                    unsafe { sys::skb_copy_bits(self.as_raw(), offset as c_int, place, len) };
                (result == 0).then_some(())?;
            }
        }
        if let Some((start, field)) = self.unfinished_checksum() {
            let summed = to.get_mut(start.checked_sub(offset as usize)?..)?;
            // SAFETY: It reads only the slice.
            let sum =
                unsafe { sys::csum_partial(summed.as_ptr().cast(), summed.len() as c_int, 0) };
            let folded = !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16;
            // To UDP, zero means that there is no checksum.
            let check = if folded == 0 { u16::MAX } else { folded };
            *summed.get_mut(field..)?.first_chunk_mut()? = check.to_ne_bytes();
        }
        Some(to.len())
    }

    /// Frees a packet that was sent, in any context.
    #[inline]
    pub fn consume(self) {
        // SAFETY: The packet is ours.
        unsafe { sys::dev_consume_skb_any(self.into_raw()) }
    }

    /// The ones' complement sum of `len` bytes from `offset`, or of as many as there are.
    #[inline]
    pub fn sum(&self, offset: u32, len: u32) -> u32 {
        let offset = offset.min(self.len());
        let len = len.min(self.len() - offset);
        // SAFETY: The range is within the packet.
        unsafe { sys::skb_checksum(self.as_raw(), offset as c_int, len as c_int, 0) }
    }

    /// Takes the software transmit timestamp, if the sender asked for one.
    #[inline]
    pub fn timestamp(&mut self, queue: &Queue) {
        // SAFETY: The packet is ours, and the queue's device is live.
        unsafe {
            if (*self.shared()).tx_flags != 0 {
                self.set_device(queue.device());
                sys::skb_tx_timestamp(self.as_raw());
            }
        }
    }

    /// Keeps a number with the packet while the driver holds it.
    pub fn set_note(&mut self, note: u32) {
        // SAFETY: The control block belongs to whoever owns the packet.
        unsafe { (&raw mut (*self.as_raw()).cb).cast::<u32>().write(note) }
    }

    /// The number from [`Self::set_note`].
    pub fn note(&self) -> u32 {
        // SAFETY: The control block is initialised and aligned.
        unsafe { (&raw const (*self.as_raw()).cb).cast::<u32>().read() }
    }

    /// Lowers the path MTU of its route and tells its sender, as a router would. Call it in
    /// process context, on a packet that `dev` was to send.
    pub fn refuse_as_too_big<T: crate::Driver>(mut self, dev: &crate::Device<T>, mtu: u32) {
        self.set_device(dev.as_raw());
        let skb = self.as_raw();
        // SAFETY: The packet is ours and `dev` is live. One with a route came from the IP stack,
        // so it has the network header that its protocol names.
        unsafe {
            if !sys::skb_valid_dst(skb) {
                return;
            }
            let _rcu = kernel::sync::rcu::read_lock();
            sys::local_bh_disable();
            match u32::from(u16::from_be((*self.headers()).protocol)) {
                sys::ETH_P_IP => {
                    sys::skb_dst_update_pmtu_no_confirm(skb, mtu);
                    let (kind, code) = (sys::ICMP_DEST_UNREACH, sys::ICMP_FRAG_NEEDED);
                    sys::icmp_ndo_send(skb, kind as c_int, code as c_int, mtu.to_be());
                }
                #[cfg(CONFIG_IPV6)]
                sys::ETH_P_IPV6 => {
                    sys::skb_dst_update_pmtu_no_confirm(skb, mtu);
                    sys::icmpv6_ndo_send(skb, sys::ICMPV6_PKT_TOOBIG as u8, 0, mtu);
                }
                _ => {}
            }
            sys::local_bh_enable();
        }
    }

    /// Appends the bytes from `start` to `end` of a page, which is recycled with the packet.
    #[inline(always)]
    pub fn append_page(&mut self, page: Page, start: u32, end: u32) -> Result {
        // SAFETY: The packet is ours and unshared, it has a free slot, the range is within the
        // page, and the packet takes over the page's reference.
        unsafe {
            let (skb, index) = (self.as_raw(), (*self.shared()).nr_frags);
            let fits = u32::from(index) < sys::MAX_SKB_FRAGS && (*skb).cloned() == 0;
            if !fits || start >= end || end > page.size {
                return Err(ENOSPC);
            }
            let page = ManuallyDrop::new(page);
            let (offset, len) = (start as c_int, (end - start) as c_int);
            sys::skb_add_rx_frag(skb, index.into(), page.raw.as_ptr(), offset, len, page.size);
            sys::skb_mark_for_recycle(skb);
        }
        Ok(())
    }

    /// Steps over the link header and records how the packet came. Fails if there is no header.
    ///
    /// A packet that is all head is summed here, which is cheaper than the stack's general way.
    /// The stack still checks the sum.
    ///
    /// # Safety
    ///
    /// `dev` is live until the packet has been given to the stack.
    #[inline(always)]
    pub(crate) unsafe fn arrive(&mut self, dev: *mut sys::net_device, arrival: Arrival) -> bool {
        // SAFETY: The packet is ours, and the header is within its head.
        unsafe {
            let len = (*dev).hard_header_len;
            if self.head().len() < len.into() {
                return false;
            }
            let (skb, headers) = (self.as_raw(), self.headers());
            self.set_device(dev);
            (*headers).mac_header = (*skb).data.offset_from((*skb).head) as u16;
            (*skb).data = (*skb).data.add(len.into());
            (*skb).len -= u32::from(len);
            (*headers).protocol = arrival.protocol.to_be();
            let summed = if arrival.verified {
                sys::CHECKSUM_UNNECESSARY
            } else if (*skb).data_len == 0 {
                let sum = sys::csum_partial((*skb).data.cast(), (*skb).len as c_int, 0);
                (*headers).__bindgen_anon_1.csum = sum;
                sys::CHECKSUM_COMPLETE
            } else {
                sys::CHECKSUM_NONE
            };
            sys::sys_skb_set_arrival(skb, arrival.audience as u8, summed as u8);
        }
        true
    }
}

// SAFETY: A packet's head is slab or page memory, and its fragments are pages that it holds.
// Only methods that take `&mut` move either. A device without `NETIF_F_FRAGLIST` or `netmem_tx`
// is given no list of packets and no fragment that is not a page.
unsafe impl Source for Skb {
    #[inline]
    fn head(&self) -> &[u8] {
        // SAFETY: The packet is live, and this much of it is at `data`.
        unsafe {
            let skb = self.as_raw();
            core::slice::from_raw_parts(
                (*skb).data,
                (*skb).len.wrapping_sub((*skb).data_len) as usize,
            )
        }
    }

    #[inline]
    fn fragments(&self) -> impl ExactSizeIterator<Item = Fragment<'_>> {
        // SAFETY: The first `nr_frags` entries are initialised, and constant while it is borrowed.
        let fragments: &[sys::skb_frag_t] = unsafe {
            let first = (&raw const (*self.shared()).frags).cast();
            core::slice::from_raw_parts(first, (*self.shared()).nr_frags.into())
        };
        fragments.iter().map(|fragment| Fragment {
            page: fragment.netmem as *mut sys::page,
            offset: fragment.offset,
            len: fragment.len,
            owner: PhantomData,
        })
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: By the invariant. This call suits any context.
        unsafe { sys::dev_kfree_skb_any(self.as_raw()) }
    }
}
