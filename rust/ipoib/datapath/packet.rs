// SPDX-License-Identifier: GPL-2.0

//! Turning a packet into work requests: checksums, and segments without a socket buffer each.

use crate::{
    counters::{Counter, Traffic},
    port::Port,
};
use core::{num::NonZeroU8, ops::Range};
use kernel::prelude::*;
use kext::dma::Source;
use net::{
    skb::{List, Skb},
    tx::Queue,
    Netdev,
};
use proto::{
    address::LinkAddress,
    frame::{self, LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
    segment::{Headers, Share, Template},
};
use rdma::{
    send::{Offload, Part, Plan, Recipient, SendRing, PREFIX},
    Limits,
};

/// The most segments in one packet, which a bulk connection may carry whole. A ring is at least this deep.
pub(crate) const MAX_SEGMENTS: u16 = proto::bulk::MAX_SEGMENTS as u16;
/// The wire's header follows the destination's address, which stays behind.
pub(super) const WIRE_START: u32 = LinkAddress::LEN as u32;

/// How a large packet is cut up. It is kept small, so that a [`Packet`] fits two registers.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct Gso {
    pub(super) headers: Headers,
    pub(super) size: u16,
    count: NonZeroU8,
    /// It is too long for an IP header to say so, as only BIG TCP makes them.
    is_big: bool,
}

/// The packet's headers, if its unfinished checksum is the one that they describe.
#[inline(always)]
pub(super) fn headers_to_finish(skb: &Skb) -> Option<Headers> {
    let (start, field) = skb.unfinished_checksum()?;
    let (link, packet) = skb.head().split_first_chunk()?;
    let headers = Headers::parse(LinkHeader::parse(link).protocol, packet)?;
    (headers.checksum_place() == (start.wrapping_sub(LINK_HEADER_LEN), field)).then_some(headers)
}

/// Copies `bytes` to the start of `prefix`, and returns the copy.
#[inline]
pub(super) fn copy_to<'a>(prefix: &'a mut [u8], bytes: &[u8]) -> Option<&'a mut [u8]> {
    let copy = prefix.get_mut(..bytes.len())?;
    copy.copy_from_slice(bytes);
    Some(copy)
}

impl Gso {
    fn of(skb: &Skb) -> Option<Self> {
        let (how, headers) = (skb.segmentation()?, headers_to_finish(skb)?);
        let start = (LINK_HEADER_LEN + headers.size()) as u32;
        let count = skb.len().checked_sub(start)?.div_ceil(how.size.into());
        (how.udp == headers.is_udp() && count <= MAX_SEGMENTS.into()).then_some(Self {
            headers,
            size: how.size,
            count: NonZeroU8::new(count as u8)?,
            is_big: skb.len() > LINK_HEADER_LEN as u32 + u32::from(u16::MAX),
        })
    }

    /// Where the payload starts.
    #[inline]
    fn start(self) -> u32 {
        (LINK_HEADER_LEN + self.headers.size()) as u32
    }

    #[inline]
    pub(super) fn count(self) -> u32 {
        self.count.get().into()
    }

    /// The most SGEs that one of its requests can have.
    fn sges(self, skb: &Skb) -> usize {
        1 + usize::from(skb.head().len() > self.start() as usize) + skb.fragments().len()
    }

    /// HCAs segment only TCP over IPv4 of up to 64 KiB, and only datagrams.
    fn suits(&self, hca: &Limits) -> bool {
        hca.checksum
            && hca.segmentation
            && self.headers.is_ipv4()
            && !self.headers.is_udp()
            && !self.is_big
    }

    /// Writes the headers of segment `index`, and returns their length and the payload's place.
    #[inline(always)]
    fn segment(
        &self,
        skb: &Skb,
        template: &Template,
        index: u32,
        prefix: &mut [u8],
    ) -> Option<(usize, Range<u32>)> {
        let offset = index.wrapping_mul(self.size.into());
        let from = self.start().wrapping_add(offset);
        let len = skb.len().checked_sub(from)?.min(self.size.into());
        let original = skb.head().get(WIRE_START as usize..self.start() as usize)?;
        let prefix = copy_to(prefix, original)?;
        let share = Share {
            index: index as u16,
            offset,
            len: len as u16,
            last: index + 1 == self.count(),
            sum: skb.sum(from, len),
        };
        template.adapt(prefix.get_mut(HEADER_LEN..)?, share)?;
        Some((original.len(), from..from.wrapping_add(len)))
    }

    /// Queues a request for each segment.
    #[inline(never)]
    fn queue(
        self,
        skb: Skb,
        ring: &mut SendRing<Skb>,
        to: Option<Recipient<'_>>,
        plan: Plan,
    ) -> Result {
        let headers = skb.head().get(LINK_HEADER_LEN..);
        let template = headers
            .and_then(|it| self.headers.template(it))
            .ok_or(EINVAL)?;
        ring.send(skb, to, plan, |skb, index, prefix| {
            // `Gso::of` and the MTU have ruled out every failure.
            let (prefix, bytes) = self
                .segment(skb, &template, index, prefix)
                .unwrap_or_default();
            Part {
                prefix,
                bytes,
                offload: Offload::None,
            }
        })
    }
}

/// A packet that starts with a link header.
pub(super) struct Packet {
    pub(super) skb: Skb,
    pub(super) gso: Option<Gso>,
}

impl Packet {
    /// Returns a packet whose segments only the stack can make.
    #[inline]
    pub(super) fn new(skb: Skb) -> Result<Self, Skb> {
        match skb.segmentation().map(|_| Gso::of(&skb)) {
            Some(None) => Err(skb),
            gso => Ok(Self {
                skb,
                gso: gso.flatten(),
            }),
        }
    }

    /// Has the stack cut up TCP whose checksum is unfinished, so that each segment fits `mtu`.
    pub(super) fn cut_tcp(skb: Skb, mtu: u32, queue: &Queue) -> Option<List> {
        let headers = headers_to_finish(&skb).filter(|headers| !headers.is_udp())?;
        let size = mtu.checked_sub(headers.size() as u32)?.try_into().ok()?;
        skb.cut_tcp(queue, headers.is_ipv4(), size).ok()
    }

    /// The MTU that it needs.
    #[inline]
    pub(super) fn size(&self) -> u32 {
        let whole = self.skb.len();
        let segment = |gso: Gso| whole.min(gso.start() + u32::from(gso.size));
        let longest = self.gso.map_or(whole, segment);
        longest.saturating_sub(LINK_HEADER_LEN as u32)
    }

    /// Whether it goes as datagrams of up to `mtu` even in connected mode. Only those get hardware
    /// timestamps, at either end, and PTP needs them.
    #[inline]
    pub(super) fn avoids_connections(&self, mtu: u32) -> bool {
        self.skb.wants_hardware_timestamp() && self.size() <= mtu
    }

    /// Whether it has too many pieces for a request on one of our rings, so that the stack must cut it up.
    #[inline]
    pub(super) fn is_too_scattered(&self, port: &Port) -> bool {
        let most = port.send_queue_size(0).sges as usize;
        self.gso.is_some_and(|gso| gso.sges(&self.skb) > most)
    }

    /// Whether the stack must cut it up for that reason, or because we would sum pages that may still
    /// change. `hca` is given for a datagram, since an HCA that segments it sums what it reads.
    #[inline]
    pub(super) fn needs_stack(&self, port: &Port, hca: Option<&Limits>) -> bool {
        let is_ours = |gso: Gso| !hca.is_some_and(|hca| gso.suits(hca));
        self.is_too_scattered(port) || (self.gso.is_some_and(is_ours) && self.skb.is_volatile())
    }

    /// Whether it needs segmenting of a kind that the HCA's driver cannot do.
    #[inline]
    pub(super) fn overwhelms_provider(&self) -> bool {
        self.gso
            .is_some_and(|gso| gso.is_big || gso.headers.is_udp())
    }

    /// How many packets it makes on the wire.
    #[inline]
    pub(super) fn segments(&self) -> u32 {
        self.gso.map_or(1, Gso::count)
    }

    /// Whether it is ARP or neighbour discovery that gives our address.
    #[inline]
    pub(super) fn announces_us(&self) -> bool {
        let announces = |(header, payload)| {
            frame::announced_sender(LinkHeader::parse(header).protocol, payload)
        };
        let parts = self.skb.head().split_first_chunk();
        parts.and_then(announces).is_some()
    }

    /// How many work requests it becomes. `hca` is given for a datagram.
    #[inline]
    pub(super) fn requests(&self, hca: Option<&Limits>) -> u32 {
        match self.gso {
            Some(gso) if !hca.is_some_and(|hca| gso.suits(hca)) => gso.count(),
            _ => 1,
        }
    }

    /// Whether to [`Self::copy`] it, which saves a mapping and nearly always a completion.
    #[inline]
    pub(super) fn suits_copy(&self, ring: &SendRing<Skb>) -> bool {
        self.gso.is_none() && ring.suits_copy(self.skb.len().wrapping_sub(WIRE_START) as usize)
    }

    /// Queues a copy on a ring that has room, and counts the packet as sent.
    #[inline(always)]
    pub(super) fn copy(
        mut self,
        ring: &mut SendRing<Skb>,
        to: Option<Recipient<'_>>,
        queue: &Queue,
        traffic: &Traffic,
    ) -> Result<(), Counter> {
        self.skb.timestamp(queue.netdev());
        ring.send_copy(
            to,
            self.skb.len().wrapping_sub(WIRE_START) as usize,
            #[inline(always)]
            |cell: &mut [u8]| {
                self.skb
                    .copy_finished(WIRE_START, cell)
                    .map(drop)
                    .ok_or(EINVAL)
            },
        )
        .map_err(|error| match error == EINVAL {
            true => Counter::TxMalformed,
            false => Counter::TxFailed,
        })?;
        traffic.add(1, self.skb.len() - WIRE_START);
        self.skb.consume(queue.reading());
        Ok(())
    }

    /// Queues it on a ring that has room for its requests.
    #[inline]
    pub(super) fn queue(
        self,
        ring: &mut SendRing<Skb>,
        datagram: Option<(Recipient<'_>, &Limits)>,
        dev: &Netdev,
    ) -> Result<Plan, Counter> {
        let (to, hca) = datagram.unzip();
        let mut plan = Plan {
            requests: self.requests(hca),
            start: WIRE_START,
            packets: self.segments(),
            bytes: self.skb.len().saturating_sub(WIRE_START),
        };
        let mut skb = self.skb;
        let offload = match self.gso {
            Some(gso) => {
                plan.start = gso.start();
                plan.bytes += (gso.count() - 1) * (gso.start() - WIRE_START);
                let (headers, size) = (WIRE_START as usize..gso.start() as usize, gso.size);
                Offload::Segment { headers, size }
            }
            None => {
                let offload = prepare_whole(&mut skb, ring.max_sge(), hca, dev)?;
                // A short head is copied. That saves a mapping, whose cost under an IOMMU an
                // instruction count cannot see.
                if skb.head().len() <= WIRE_START as usize + PREFIX {
                    plan.start = skb.head().len() as u32;
                }
                offload
            }
        };
        skb.timestamp(dev);
        let queued = match self.gso {
            Some(gso) if !hca.is_some_and(|hca| gso.suits(hca)) => gso.queue(skb, ring, to, plan),
            gso => ring.send(skb, to, plan, |skb, _, prefix| {
                let head = skb.head().get(WIRE_START as usize..plan.start as usize);
                let copy = head
                    .filter(|_| gso.is_none())
                    .and_then(|head| copy_to(prefix, head));
                Part {
                    prefix: copy.map_or(0, |copy| copy.len()),
                    bytes: plan.start..skb.len(),
                    offload: offload.clone(),
                }
            }),
        };
        queued.map(|()| plan).map_err(queue_error)
    }
}

/// Why a ring has not taken a packet.
pub(super) fn queue_error(error: Error) -> Counter {
    match error == ENOMEM {
        true => Counter::TxMapFailed,
        false => Counter::TxFailed,
    }
}

/// Readies a packet for one request, and returns what is left for the HCA to do.
#[inline(always)]
fn prepare_whole(
    skb: &mut Skb,
    max_sge: usize,
    hca: Option<&Limits>,
    dev: &Netdev,
) -> Result<Offload, Counter> {
    if skb.fragments().len() >= max_sge {
        skb.linearize().map_err(|_| Counter::TxMapFailed)?;
    }
    let hca_sums = hca.is_some_and(|hca| hca.send_checksum);
    if hca_sums && headers_to_finish(skb).is_some_and(Headers::is_ipv4) {
        return Ok(Offload::Checksum);
    }
    skb.finish_checksum(dev).map_err(|_| Counter::TxMalformed)?;
    Ok(Offload::None)
}
