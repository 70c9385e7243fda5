// SPDX-License-Identifier: GPL-2.0

//! A packet that is being built for the stack.

use super::Skb;
use crate::page::Page;
use core::mem::ManuallyDrop;
use kernel::prelude::*;
use kext::dma::Source;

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

/// The TCP segments that a packet with an unfinished checksum stands for, behind an IP header without options.
#[derive(Clone, Copy)]
pub struct Merged {
    /// Whether the IP version is 4, rather than 6.
    pub ipv4: bool,
    /// How many there are.
    pub count: u16,
    /// The payload of each but the last.
    pub size: u16,
}

/// A received packet, from [`crate::napi::Poll::packet`].
///
/// It is a type of its own because freeing it returns every page of a pool to that pool. A packet
/// from the stack may hold such a page by a plain reference, which must not be returned.
///
/// # Invariants
///
/// It is marked for recycling, and owns the pool's reference to each of its pages. It has no clone.
pub struct RxSkb(Skb);

impl RxSkb {
    /// The most pages that can be appended to one.
    pub const MAX_PAGES: u16 = sys::SYS_MAX_SKB_FRAGS as u16;

    /// A packet of `header` and `payload`, in a head with room for `room` bytes.
    ///
    /// A small head comes from the slab allocator. A page fragment would be cheaper, but one packet
    /// that waited in a socket would then hold 32 KiB for which nobody is charged.
    ///
    /// # Safety
    ///
    /// The poll of `napi` is running on this CPU.
    #[inline(always)]
    pub(crate) unsafe fn new(
        napi: *mut sys::napi_struct,
        room: u16,
        header: &[u8],
        payload: &[u8],
    ) -> Option<Self> {
        let len = header.len().wrapping_add(payload.len());
        if len > room.into() {
            return None;
        }
        // SAFETY: We are in this instance's poll.
        let skb = unsafe { sys::napi_alloc_skb(napi, room.into()) };
        // SAFETY: The packet is null, or new and ours alone.
        let skb = unsafe { skb.as_mut() }?;
        // SAFETY: The packet is ours. The stack frees a head that is not from a pool as usual.
        unsafe { sys::skb_mark_for_recycle(skb) };
        let data = skb.data;
        skb.len = len as u32;
        skb.tail = skb.tail.wrapping_add(len as u32);
        // SAFETY: The head has `room` bytes at `data`, which is enough for both slices.
        unsafe { data.copy_from_nonoverlapping(header.as_ptr(), header.len()) };
        let rest = data.wrapping_add(header.len());
        // SAFETY: What the header left of those `room` bytes is enough for the payload.
        unsafe { rest.copy_from_nonoverlapping(payload.as_ptr(), payload.len()) };
        // INVARIANT: The packet is new, is marked for recycling and has no pages.
        // SAFETY: This is the only reference to the packet.
        Some(Self(unsafe { Skb::from_raw(skb) }))
    }

    /// The bytes that it was made with.
    pub fn head_mut(&mut self) -> &mut [u8] {
        let (data, len) = (self.0.fields().data, self.0.head().len());
        // SAFETY: The head has this many bytes, and by the invariant no clone shares them.
        unsafe { core::slice::from_raw_parts_mut(data, len) }
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut sys::sk_buff {
        self.0.into_raw()
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.0.len()
    }

    /// Appends the bytes from `start` to `end` of a page, which is recycled with the packet.
    #[inline(always)]
    pub fn append_page(&mut self, page: Page, start: u32, end: u32) -> Result {
        // SAFETY: By the invariant of `Skb`, the packet is live.
        let index = unsafe { (*self.0.shared()).nr_frags };
        if u16::from(index) >= Self::MAX_PAGES || start >= end || end > page.size {
            return Err(ENOSPC);
        }
        let (skb, page) = (self.0.as_raw(), ManuallyDrop::new(page));
        let (offset, len) = (
            page.offset.wrapping_add(start) as c_int,
            (end - start) as c_int,
        );
        // SAFETY: The packet is ours and unshared, it has a free slot, the range is within the
        // page, and the packet takes over the page's reference. By the invariant, all its other
        // pages are to be recycled too.
        unsafe {
            sys::skb_add_rx_frag(skb, index.into(), page.raw.as_ptr(), offset, len, page.size)
        };
        Ok(())
    }

    /// Steps over the link header and records how the packet came. Fails if there is no header.
    ///
    /// # Safety
    ///
    /// `dev` is live until the packet has been given to the stack.
    #[inline(always)]
    pub(crate) unsafe fn arrive(&mut self, dev: *mut sys::net_device, arrival: Arrival) -> bool {
        // SAFETY: By this function's contract the device is live, and the length never changes.
        let len = unsafe { (*dev).hard_header_len };
        if self.0.head().len() < len.into() {
            return false;
        }
        self.0.set_device(dev);
        let fields = self.0.fields_mut();
        let mac_header = fields.data.addr().wrapping_sub(fields.head.addr());
        fields.data = fields.data.wrapping_add(len.into());
        fields.len -= u32::from(len);
        sys::member!(sk_buff.mac_header).set(fields, mac_header as u16);
        sys::member!(sk_buff.protocol).set(fields, arrival.protocol.to_be());
        let summed = match arrival.verified {
            true => sys::CHECKSUM_UNNECESSARY,
            false => sys::CHECKSUM_NONE,
        };
        // SAFETY: By the invariant of `Skb` the packet is ours, and this sets two of its fields.
        unsafe { sys::sys_skb_set_arrival(self.0.as_raw(), arrival.audience as u8, summed as u8) };
        true
    }

    /// After [`Self::arrive`], describes it as GRO would have. Fails if the head lacks the headers.
    pub(crate) fn set_merged(&mut self, merged: Merged) -> bool {
        const TCP_HEADER: usize = 20;
        const TCP_CHECKSUM: u16 = 16;

        let (network, kind) = match merged.ipv4 {
            true => (20, sys::SKB_GSO_TCPV4),
            false => (40, sys::SKB_GSO_TCPV6),
        };
        let has_segments = merged.count > 1 && (1..self.len()).contains(&merged.size.into());
        let is_valid = (has_segments || merged.count == 1) && self.len() <= 0xffff;
        if self.0.head().len() < network + TCP_HEADER || !is_valid {
            return false;
        }
        let (fields, shared) = (self.0.fields(), self.0.shared());
        let start = fields.data.addr().wrapping_sub(fields.head.addr()) + network;
        sys::member!(sk_buff.csum_start).set(self.0.fields_mut(), start as u16);
        sys::member!(sk_buff.csum_offset).set(self.0.fields_mut(), TCP_CHECKSUM);
        if has_segments {
            // SAFETY: By the invariant it has no clone, so its shared part is ours alone.
            let shared = unsafe { &mut *shared };
            (shared.gso_size, shared.gso_segs, shared.gso_type) =
                (merged.size, merged.count, kind as u32);
        }
        let (audience, summed) = (Audience::Host as u8, sys::CHECKSUM_PARTIAL as u8);
        // SAFETY: By the invariant of `Skb` the packet is ours, and its checksum field is in its head.
        unsafe { sys::sys_skb_set_arrival(self.0.as_raw(), audience, summed) };
        true
    }
}
