// SPDX-License-Identifier: GPL-2.0

//! Turning a packet into the messages of a bulk connection, with neither segments nor a checksum.

use super::packet::{copy_to, headers_to_finish, queue_error, Gso, Packet, WIRE_START};
use crate::counters::Counter;
use kernel::prelude::*;
use kext::dma::Source;
use net::{skb::Skb, Netdev};
use proto::{
    bulk::{Form, Unsummed},
    frame::{LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
    segment::Share,
};
use rdma::send::{Offload, Part, Plan, SendRing};

/// How many of its segments fit a message of `room` bytes. Only BIG TCP, a forwarded packet of nearly
/// 64 KiB or a peer with small buffers makes that fewer than all.
#[inline]
fn segments_in_message(gso: Gso, room: u16) -> u32 {
    let payload = u32::from(room).saturating_sub(gso.headers.size() as u32);
    payload.checked_div(gso.size.into()).unwrap_or(1).max(1)
}

/// How many messages of `room` bytes a packet becomes.
#[inline]
pub(super) fn requests(packet: &Packet, room: u16) -> u32 {
    match packet.gso {
        // The header has no way to give a size of one byte.
        Some(gso) if gso.size > 1 => gso.count().div_ceil(segments_in_message(gso, room)),
        _ => packet.requests(None),
    }
}

/// The length of a segment's headers, if its checksum can be left out. The peer takes such a segment
/// for sound, so finishing the checksum must be certain to give a right one.
#[inline]
fn unsummed_headers(skb: &Skb) -> Option<usize> {
    let headers = headers_to_finish(skb)?;
    let (link, start) = skb.head().split_first_chunk()?;
    let (protocol, len) = (LinkHeader::parse(link).protocol, skb.len() as usize);
    let packet = Unsummed::parse(protocol, Form::Unsummed, start, len - LINK_HEADER_LEN)?;
    packet.is_seeded(start).then_some(headers.size())
}

/// Queues a packet on a ring that has room for its [`requests`].
#[inline(never)]
pub(super) fn queue(
    packet: Packet,
    room: u16,
    ring: &mut SendRing<Skb>,
    dev: &Netdev,
) -> Result<Plan, Counter> {
    // The prefix and the rest of the head take an SGE each.
    let has_sges = packet.skb.fragments().len() + 2 <= ring.max_sge();
    let (gso, headers) = match (packet.gso, has_sges) {
        (Some(gso), _) if gso.size > 1 => (Some(gso), Some(gso.headers.size())),
        (None, true) => (None, unsummed_headers(&packet.skb)),
        _ => (None, None),
    };
    let Some(headers) = headers else {
        return packet.queue(ring, None, dev);
    };
    let (prefix_len, start) = (HEADER_LEN + headers, (LINK_HEADER_LEN + headers) as u32);
    let plan = Plan {
        requests: requests(&packet, room),
        start,
        packets: packet.segments(),
        bytes: packet.skb.len() - start + packet.segments() * prefix_len as u32,
    };
    let mut skb = packet.skb;
    let len = skb.len() as usize - LINK_HEADER_LEN;
    skb.timestamp(dev);
    let queued = ring.send(skb, None, plan, |skb, index, prefix| {
        let mut write = || {
            let prefix = copy_to(prefix, skb.head().get(WIRE_START as usize..start as usize)?)?;
            let (header, headers) = prefix.split_first_chunk_mut()?;
            let Some(gso) = gso else {
                Form::Unsummed.write(header);
                return Some(start..skb.len());
            };
            Form::Whole(gso.size).write(header);
            if plan.requests == 1 && gso.headers.stated_len(headers) == Some(len) {
                return Some(start..skb.len());
            }
            let (segments, size) = (segments_in_message(gso, room), u32::from(gso.size));
            let offset = index * segments * size;
            let len = skb.len().checked_sub(start + offset)?.min(segments * size);
            let share = Share {
                index: (index * segments) as u16,
                offset,
                len: len as u16,
                last: index + 1 == plan.requests,
                sum: 0,
            };
            gso.headers.template(headers)?.adapt(headers, share)?;
            Some(start + offset..start + offset + len)
        };
        // `Gso::of` and the connection's MTU have ruled out every failure.
        let bytes = write();
        Part {
            prefix: bytes.as_ref().map_or(0, |_| prefix_len),
            bytes: bytes.unwrap_or_default(),
            offload: Offload::None,
        }
    });
    queued.map(|()| plan).map_err(queue_error)
}
