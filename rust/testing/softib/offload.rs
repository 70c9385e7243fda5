// SPDX-License-Identifier: GPL-2.0

//! Checksums and TCP segmentation for IPoIB datagrams.
//!
//! Like the least capable hardware, this knows only TCP and UDP directly in IPv4. Anything else is
//! sent as it is, whatever its request asks for, and is never reported as verified.

use crate::{
    counters::Counter,
    fabric::{Fabric, Queues},
};
use core::ops::Range;
use provider::{QpId, SendRequest, Status};
use subnet::wire::Fields;

const ETHERTYPE_IPV4: u16 = 0x0800;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// Offsets in a packet, which starts with the four bytes of IPoIB.
const IP: usize = 4;
const IP_LENGTH: usize = IP + 2;
const IP_IDENTIFICATION: usize = IP + 4;
const IP_FRAGMENT: usize = IP + 6;
const IP_PROTOCOL: usize = IP + 9;
const IP_CHECKSUM: usize = IP + 10;
const IP_ADDRESSES: usize = IP + 12;

/// Offsets in a TCP header.
const TCP_SEQUENCE: usize = 4;
const TCP_DATA_OFFSET: usize = 12;
const TCP_FLAGS: usize = 13;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// Returns the Internet checksum (RFC 1071) of `bytes`, with `more` added, as it is in memory.
fn checksum(bytes: &[u8], more: u128) -> [u8; 2] {
    let word = |bytes: &[u8], at| u128::from(u64::from_ne_bytes(bytes.bytes(at)));
    let blocks = bytes.chunks_exact(64);
    let mut last = [0; 64];
    last.put(0, blocks.remainder());
    let add =
        |sum: u128, block: &[u8]| (0..8).fold(sum, |sum, i| sum.wrapping_add(word(block, i * 8)));
    let sum = add(blocks.fold(more, add), &last);
    let (sum, carry) = (sum as u64).overflowing_add((sum >> 64) as u64);
    // The sum in ones' complement is the remainder, except that only zeros add up to zero.
    let folded = match sum.wrapping_add(carry.into()) {
        0 => 0,
        sum => (sum - 1) % 0xffff + 1,
    };
    (!(folded as u16)).to_ne_bytes()
}

/// Returns where the IPv4 header of a packet ends, if it has one.
fn ip_end(packet: &[u8]) -> Option<usize> {
    let [first] = packet.bytes(IP);
    let end = IP + usize::from(first & 15) * 4;
    (packet.be16(0) == ETHERTYPE_IPV4 && (0x45..=0x4f).contains(&first) && end <= packet.len())
        .then_some(end)
}

/// The TCP segment or UDP datagram in a packet that is no fragment.
struct Transport {
    bytes: Range<usize>,
    protocol: u8,
    /// Where its checksum is in the packet.
    field: usize,
}

impl Transport {
    fn find(packet: &[u8]) -> Option<Self> {
        let bytes = ip_end(packet)?..IP + usize::from(packet.be16(IP_LENGTH));
        let [protocol] = packet.bytes(IP_PROTOCOL);
        let (field, header) = match protocol {
            TCP => (16, 20),
            UDP => (6, 8),
            _ => return None,
        };
        let whole = packet.be16(IP_FRAGMENT) & 0x3fff == 0;
        (whole && packet.get(bytes.clone())?.len() >= header).then_some(Self {
            field: bytes.start + field,
            bytes,
            protocol,
        })
    }

    fn checksum(&self, packet: &[u8]) -> [u8; 2] {
        let [high, low] = (self.bytes.len() as u16).to_be_bytes();
        let pseudo_header = u128::from(u64::from_ne_bytes(packet.bytes(IP_ADDRESSES)))
            + u128::from(u32::from_ne_bytes([0, self.protocol, high, low]));
        checksum(
            packet.get(self.bytes.clone()).unwrap_or_default(),
            pseudo_header,
        )
    }
}

fn ip_checksum(packet: &[u8]) -> Option<[u8; 2]> {
    Some(checksum(packet.get(IP..ip_end(packet)?)?, 0))
}

/// Makes both checksums of a packet, whatever their fields hold.
fn fill(packet: &mut [u8]) -> Option<()> {
    ip_end(packet)?;
    packet.put16(IP_CHECKSUM, 0);
    packet.put(IP_CHECKSUM, &ip_checksum(packet)?);
    let transport = Transport::find(packet)?;
    packet.put16(transport.field, 0);
    let sum = match transport.checksum(packet) {
        [0, 0] if transport.protocol == UDP => [0xff; 2],
        sum => sum,
    };
    packet.put(transport.field, &sum);
    Some(())
}

/// Returns whether a packet has both checksums, and they are right.
pub(crate) fn verify(packet: &[u8]) -> bool {
    Transport::find(packet).is_some_and(|transport| {
        (transport.protocol != UDP || packet.be16(transport.field) != 0)
            && ip_checksum(packet) == Some([0; 2])
            && transport.checksum(packet) == [0; 2]
    })
}

/// Returns where the TCP header starts, if `headers` ends where that does.
fn tcp_start(headers: &[u8]) -> Option<usize> {
    let start = ip_end(headers).filter(|_| headers.bytes(IP_PROTOCOL) == [TCP])?;
    let len = usize::from(*headers.get(start + TCP_DATA_OFFSET)? >> 4) * 4;
    (len >= 20 && start + len == headers.len()).then_some(start)
}

/// Makes the headers of a whole send those of segment `number`, `offset` bytes into the data.
fn adjust(packet: &mut [u8], tcp: usize, number: u32, offset: usize, last: bool) {
    let identification = packet.be16(IP_IDENTIFICATION).wrapping_add(number as u16);
    let sequence = packet.be32(tcp + TCP_SEQUENCE).wrapping_add(offset as u32);
    let [mut flags] = packet.bytes(tcp + TCP_FLAGS);
    if number > 0 {
        flags &= !TCP_CWR;
    }
    if !last {
        flags &= !TCP_FIN_PSH;
    }
    packet.put16(IP_LENGTH, packet.len().saturating_sub(IP) as u16);
    packet.put16(IP_IDENTIFICATION, identification);
    packet.put(tcp + TCP_SEQUENCE, &sequence.to_be_bytes());
    packet.put(tcp + TCP_FLAGS, &[flags]);
}

impl Fabric {
    /// Sends a datagram by way of `buffer`. Returns how it ended and how many packets it made.
    pub(crate) fn send_offloaded(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
        buffer: &mut [u8],
    ) -> Option<(Status, u32)> {
        let (from, len) = (self.qp(id)?.port, send.len as usize);
        let cut = queues.segmentation(id);
        let (headers, size) = cut
            .as_ref()
            .map_or((&[][..], len), |cut| (cut.headers(), cut.size.into()));
        let tcp = tcp_start(headers);
        if cut.is_some() && tcp.is_none() {
            return Some((Status::LocalOperation, 0));
        }
        let Some(message) = buffer.get_mut(..headers.len().saturating_add(len)) else {
            return Some((Status::LocalLength, 0));
        };
        queues.read_send(id, message.get_mut(headers.len()..)?);
        if cut.is_some() {
            self.count(from, Counter::TsoSends);
        }

        // Each packet's headers overwrite the end of the one before, which has left.
        let (mut offset, mut packets) = (0, 0);
        loop {
            let end = len.min(offset + size);
            let packet = message.get_mut(offset..headers.len() + end)?;
            if let Some(tcp) = tcp {
                packet.put(0, headers);
                adjust(packet, tcp, packets, offset, end == len);
            }
            if send.checksum && fill(packet).is_some() {
                self.count(from, Counter::ChecksumsMade);
            }
            let status = self.send_faulty_datagram(queues, id, send, packet)?;
            (offset, packets) = (end, packets + 1);
            if end == len || status != Status::Success {
                return Some((status, packets));
            }
        }
    }
}
