// SPDX-License-Identifier: GPL-2.0

//! Turning a packet into work requests: checksums, and segments without a socket buffer each.

use super::DataPath;
use crate::counters::{Counter, Traffic};
use core::{num::NonZeroU8, ops::Range};
use kernel::prelude::*;
use kext::dma::Source;
use net::{skb::Skb, tx::Queue, Netdev};
use proto::{
    address::LinkAddress,
    frame::{self, LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
    segment::{Headers, Share, Template},
};
use rdma::{
    send::{Offload, Part, Plan, Recipient, SendRing, PREFIX},
    Limits,
};

/// The most segments in one packet. A ring is at least this deep.
pub(crate) const MAX_SEGMENTS: u16 = 64;
/// The wire's header follows the destination's address, which stays behind.
pub(super) const WIRE_START: u32 = LinkAddress::LEN as u32;

/// How a large packet is cut up. It is kept small, so that a [`Packet`] fits two registers.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct GsoLayout {
    headers: Headers,
    size: u16,
    count: NonZeroU8,
    /// It is too long for an IP header to say so, as only BIG TCP makes them.
    is_big: bool,
}

/// The packet's headers, if its unfinished checksum is the one that they describe.
#[inline]
fn headers_to_finish(skb: &Skb) -> Option<Headers> {
    let (start, field) = skb.unfinished_checksum()?;
    let (link, packet) = skb.head().split_first_chunk()?;
    let headers = Headers::parse(LinkHeader::parse(link).protocol, packet)?;
    (headers.checksum_place() == (start.wrapping_sub(LINK_HEADER_LEN), field)).then_some(headers)
}

/// Copies `bytes` to the start of `prefix`, and returns the copy.
#[inline]
fn copy_to<'a>(prefix: &'a mut [u8], bytes: &[u8]) -> Option<&'a mut [u8]> {
    /// The wire's header, IPv4, and TCP with a timestamp.
    const USUAL: usize = HEADER_LEN + 20 + 32;

    let copy = prefix.get_mut(..bytes.len())?;
    match (copy.first_chunk_mut::<USUAL>(), bytes.try_into()) {
        // A constant length needs no call of `memcpy`.
        (Some(copy), Ok(bytes)) => *copy = bytes,
        _ => copy.copy_from_slice(bytes),
    }
    Some(copy)
}

impl GsoLayout {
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
    fn count(self) -> u32 {
        self.count.get().into()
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
            // `GsoLayout::of` and the MTU have ruled out every failure.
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

impl DataPath {
    /// Whether we can cut this packet up ourselves.
    pub(crate) fn can_segment(&self, skb: &Skb) -> bool {
        GsoLayout::of(skb).is_some_and(|gso| {
            let sges =
                1 + usize::from(skb.head().len() > gso.start() as usize) + skb.fragments().len();
            // A sum of pages that may still change would be wrong, so the stack must copy those,
            // unless the HCA sums what it reads.
            let in_hardware =
                (self.enhanced || gso.suits(&self.port.limits)) && !self.is_connected_mode();
            // Any packet whose segments fit datagrams may reach the HCA's driver as it is.
            let overwhelms_provider =
                self.enhanced && gso.is_big && u32::from(gso.size) < self.port.receive_mtu;
            sges <= self.port.send_queue_size(0).sges as usize
                && !overwhelms_provider
                && (in_hardware || !skb.is_volatile())
        })
    }
}

/// A packet that starts with a link header.
pub(super) struct Packet {
    pub(super) skb: Skb,
    gso: Option<GsoLayout>,
}

impl Packet {
    #[inline]
    pub(super) fn new(skb: Skb) -> Result<Self, Counter> {
        let gso = match skb.segmentation() {
            Some(_) => Some(GsoLayout::of(&skb).ok_or(Counter::TxMalformed)?),
            None => None,
        };
        Ok(Self { skb, gso })
    }

    /// The MTU that it needs.
    #[inline]
    pub(super) fn needs(&self) -> u32 {
        let whole = self.skb.len();
        let longest = self
            .gso
            .map_or(whole, |gso| whole.min(gso.start() + u32::from(gso.size)));
        longest.saturating_sub(LINK_HEADER_LEN as u32)
    }

    /// Whether it goes as datagrams of up to `mtu` even in connected mode. Only those get hardware
    /// timestamps, at either end, and PTP needs them.
    #[inline]
    pub(super) fn avoids_connections(&self, mtu: u32) -> bool {
        self.skb.wants_hardware_timestamp() && self.needs() <= mtu
    }

    /// How many packets it makes on the wire.
    #[inline]
    pub(super) fn segments(&self) -> u32 {
        self.gso.map_or(1, GsoLayout::count)
    }

    /// Whether it is ARP or neighbour discovery that gives our address.
    #[inline]
    pub(super) fn announces_us(&self) -> bool {
        let announces = |(header, payload)| {
            frame::announced_sender(LinkHeader::parse(header).protocol, payload)
        };
        self.skb
            .head()
            .split_first_chunk()
            .and_then(announces)
            .is_some()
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
        self.skb.len() <= WIRE_START + PREFIX as u32 && self.gso.is_none() && ring.is_busy()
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
            #[inline(always)]
            |cell: &mut [u8; PREFIX]| self.skb.copy_finished(WIRE_START, cell).ok_or(EINVAL),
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
            packets: 1,
            bytes: self.skb.len().saturating_sub(WIRE_START),
        };
        let Self { mut skb, gso } = self;
        let checksummed = hca.is_some_and(|hca| hca.send_checksum)
            && headers_to_finish(&skb).is_some_and(Headers::is_ipv4);
        if let Some(gso) = gso {
            (plan.start, plan.packets) = (gso.start(), gso.count());
            plan.bytes += (gso.count() - 1) * (gso.start() - WIRE_START);
        } else {
            if skb.fragments().len() >= ring.max_sge() {
                skb.linearize().map_err(|_| Counter::TxMapFailed)?;
            }
            if !checksummed {
                skb.finish_checksum(dev).map_err(|_| Counter::TxMalformed)?;
            }
            // A short head costs less to copy than to map.
            if skb.head().len() <= WIRE_START as usize + PREFIX {
                plan.start = skb.head().len() as u32;
            }
        }
        skb.timestamp(dev);

        let in_hardware = gso.zip(hca).is_some_and(|(gso, hca)| gso.suits(hca));
        let queued = match gso.filter(|_| !in_hardware) {
            Some(gso) => gso.queue(skb, ring, to, plan),
            None => ring.send(skb, to, plan, |skb, _, prefix| {
                let rest = plan.start..skb.len();
                let ((prefix, bytes), offload) = match gso {
                    None => {
                        let head = skb.head().get(WIRE_START as usize..plan.start as usize);
                        let copied = head
                            .and_then(|head| copy_to(prefix, head))
                            .map_or(0, |copy| copy.len());
                        let offload = if checksummed {
                            Offload::Checksum
                        } else {
                            Offload::None
                        };
                        ((copied, rest), offload)
                    }
                    Some(gso) => {
                        let (headers, size) = (WIRE_START as usize..gso.start() as usize, gso.size);
                        ((0, rest), Offload::Segment { headers, size })
                    }
                };
                Part {
                    prefix,
                    bytes,
                    offload,
                }
            }),
        };
        match queued {
            Ok(()) => Ok(plan),
            Err(error) if error == ENOMEM => Err(Counter::TxMapFailed),
            Err(_) => Err(Counter::TxFailed),
        }
    }
}
