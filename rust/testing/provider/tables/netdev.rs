// SPDX-License-Identifier: GPL-2.0

//! The packets of a network device that sends and receives in the name of a QP.

use crate::{
    attr::{Address, SendRequest},
    ring::Ring,
};
use core::ptr::NonNull;
use kernel::prelude::*;

/// The packets that a queue holds. It is small, so that ordinary traffic fills it.
const DEPTH: usize = 32;
/// The most packets that all devices receive in one run of the tasklet.
const MAX_ARRIVALS: usize = 1024;
/// The stack sees 20 bytes of link address before the four of IPoIB's header.
const ADDRESS_LEN: usize = 20;
const HEADER_LEN: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Packet {
    pub(crate) skb: Option<NonNull<sys::sk_buff>>,
    pub(crate) len: u32,
    pub(crate) address: Address,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) pkey: u16,
}

/// Received packets, which the bus's tasklet gives to the stack once it has let go of the bus's lock.
/// `netif_rx` would reorder them, because the tasklet moves between CPUs.
///
/// # Invariants
///
/// Each packet is owned, and the device beside it is open.
pub(crate) struct Arrivals(Ring<Option<(NonNull<sys::sk_buff>, *mut sys::net_device)>>);

impl Arrivals {
    pub(crate) fn new() -> Result<Self> {
        Ring::new(MAX_ARRIVALS).map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the oldest. Its device stays for as long as softirqs stay off.
    pub(crate) fn pop(&mut self) -> Option<NonNull<sys::sk_buff>> {
        self.0.pop().flatten().map(|(skb, _)| skb)
    }

    /// Frees the packets of a device that is being stopped.
    pub(crate) fn forget(&mut self, dev: *mut sys::net_device) {
        self.0.retain(|arrival| {
            if let Some((skb, _)) = arrival.take_if(|(_, owner)| *owner == dev) {
                // SAFETY: By the invariant the packet was ours, and this call suits any context.
                unsafe { sys::dev_kfree_skb_any(skb.as_ptr()) };
            }
            arrival.is_some()
        });
    }
}

struct TxQueue {
    packets: Ring<Packet>,
    /// How many of the oldest a doorbell has announced. The others wait for one, however long.
    announced: usize,
}

/// # Invariants
///
/// `dev` is open and has per-CPU statistics. Each packet in `queues` is owned, and has `len` bytes.
pub(crate) struct Netdev {
    pub(crate) dev: *mut sys::net_device,
    queues: KVec<TxQueue>,
    /// The queue that is served first.
    turn: usize,
}

impl Netdev {
    /// # Safety
    ///
    /// `dev` satisfies the invariant until the result is dropped.
    pub(crate) unsafe fn new(dev: *mut sys::net_device) -> Result<KBox<Self>> {
        let mut queues = KVec::new();
        // SAFETY: By this function's contract, the device is live. Like hfi1, we use all its queues.
        for _ in 0..unsafe { (*dev).real_num_tx_queues } {
            let (packets, announced) = (Ring::new(DEPTH)?, 0);
            queues.push(TxQueue { packets, announced }, GFP_KERNEL)?;
        }
        let this = Self {
            dev,
            queues,
            turn: 0,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Takes a packet, or fails if its queue is full or not there. Returns whether the doorbell rang,
    /// which it does unless there is `more` and room for it.
    ///
    /// # Safety
    ///
    /// On success the packet is ours, and satisfies the invariant. The device has the queue.
    pub(crate) unsafe fn push(&mut self, index: usize, packet: Packet, more: bool) -> Option<bool> {
        let queue = self.queues.get_mut(index)?;
        queue.packets.push(packet).then_some(())?;
        let full = queue.packets.room() == 0;
        if full {
            // SAFETY: By the invariant the device is live, and it has this queue.
            unsafe { sys::netif_stop_subqueue(self.dev, index as u16) };
        }
        if full || !more {
            queue.announced = queue.packets.len();
        }
        Some(full || !more)
    }

    /// The next packet to go, and its queue.
    fn next(&self) -> Option<(usize, Packet)> {
        (0..self.queues.len()).find_map(|offset| {
            let index = (self.turn + offset) % self.queues.len();
            let queue = self.queues.get(index).filter(|queue| queue.announced > 0)?;
            Some((index, *queue.packets.get(0)?))
        })
    }

    pub(crate) fn next_send(&self) -> Option<SendRequest> {
        let (_, packet) = self.next()?;
        Some(SendRequest {
            len: packet.len,
            solicited: false,
            checksum: false,
            address: packet.address,
            qpn: packet.qpn,
            qkey: packet.qkey,
            pkey_index: 0,
            netdev_pkey: Some(packet.pkey),
        })
    }

    /// Copies as much of the next packet as fits.
    pub(crate) fn read_send(&self, buffer: &mut [u8]) {
        if let Some((
            _,
            Packet {
                skb: Some(skb),
                len,
                ..
            },
        )) = self.next()
        {
            let (to, len) = (buffer.as_mut_ptr().cast(), buffer.len().min(len as usize));
            // SAFETY: By the invariant the packet is live, and both have that many bytes.
            unsafe { sys::skb_copy_bits(skb.as_ptr(), 0, to, len as c_int) };
        }
    }

    /// Frees the next packet, and returns whether there was one.
    pub(crate) fn complete_send(&mut self) -> bool {
        let Some((index, packet)) = self.next() else {
            return false;
        };
        let queue = &mut self.queues[index];
        queue.packets.discard(1);
        (queue.announced, self.turn) = (queue.announced - 1, index + 1);
        // SAFETY: By the invariant the device has these counters, and interrupts are off.
        unsafe { sys::dev_sw_netstats_tx_add(self.dev, 1, packet.len) };
        if let Some(skb) = packet.skb {
            // SAFETY: By the invariant the packet was ours, and this call suits any context.
            unsafe { sys::dev_consume_skb_any(skb.as_ptr()) };
        }
        if queue.packets.len() == DEPTH / 2 {
            // SAFETY: By the invariant the device is live, and it gave us a packet on this queue.
            unsafe { sys::netif_wake_subqueue(self.dev, index as u16) };
        }
        true
    }

    /// Takes a datagram that starts with IPoIB's header. Only the bus's tasklet calls this.
    pub(crate) fn receive(&self, bytes: &[u8], arrivals: &mut Arrivals) -> Option<()> {
        (arrivals.0.room() > 0).then_some(())?;
        let protocol = u16::from_ne_bytes(*bytes.get(..HEADER_LEN)?.first_chunk()?);
        let len = c_uint::try_from(bytes.len()).ok()?;
        // SAFETY: By the invariant the device is live, and this call suits any context.
        let skb = unsafe { sys::netdev_alloc_skb(self.dev, ADDRESS_LEN as c_uint + len) };
        let skb = NonNull::new(skb)?.as_ptr();
        // SAFETY: The packet is new, and has room for the address.
        unsafe { sys::skb_put_zero(skb, ADDRESS_LEN as c_uint) };
        // SAFETY: The packet has room for these bytes too.
        unsafe { sys::skb_put_data(skb, bytes.as_ptr().cast(), len) };
        // SAFETY: The packet is ours, and has a whole link header.
        unsafe {
            sys::sys_skb_end_link_header(skb, (ADDRESS_LEN + HEADER_LEN) as c_uint, protocol)
        };
        // SAFETY: By the invariant the device has these counters, and interrupts are off.
        unsafe { sys::dev_sw_netstats_rx_add(self.dev, len - HEADER_LEN as c_uint) };
        arrivals
            .0
            .push(NonNull::new(skb).map(|skb| (skb, self.dev)));
        Some(())
    }
}

impl Drop for Netdev {
    fn drop(&mut self) {
        for queue in &mut self.queues {
            while let Some(skb) = queue.packets.pop().and_then(|packet| packet.skb) {
                // SAFETY: By the invariant the packet was ours, and this call suits any context.
                unsafe { sys::dev_kfree_skb_any(skb.as_ptr()) };
            }
        }
    }
}
