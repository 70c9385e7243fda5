// SPDX-License-Identifier: GPL-2.0

//! Cutting one large TCP or UDP packet into many: the headers of each, checksums included.
//!
//! Sums are of native-endian words, as the kernel's are. A ones' complement sum does not depend
//! on byte order (RFC 1071, section 2).

use crate::frame::EtherType;

const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;

/// The shape of a packet's IP and transport headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    network: u8,
    transport: u8,
    protocol: u8,
}

/// One segment's share of the payload.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// How many segments come before it.
    pub index: u16,
    /// How many bytes they carry.
    pub offset: u32,
    /// How many it carries.
    pub len: u16,
    /// Whether it is the last.
    pub last: bool,
    /// The ones' complement sum of its bytes.
    pub sum: u32,
}

/// Adds up bytes whose count is a multiple of four.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let words = bytes.chunks_exact(4).filter_map(|word| word.first_chunk());
    words.fold(0, |sum, word| {
        sum.wrapping_add(u32::from_ne_bytes(*word).into())
    })
}

#[inline]
fn checksum(sum: u64) -> [u8; 2] {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum.wrapping_add(carry.into());
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    (!sum.wrapping_add(carry.into())).to_ne_bytes()
}

impl Headers {
    /// Reads TCP or UDP directly behind a plain IP header. With options or extension headers the
    /// checksum may cover another address than the header's, so those are left to the stack.
    #[inline]
    pub fn parse(protocol: EtherType, packet: &[u8]) -> Option<Self> {
        let (network, protocol) = match (protocol, packet) {
            (EtherType::IPV4, [0x45, _, _, _, _, _, 0 | 0x40, 0, _, next, ..]) => (IPV4_LEN, *next),
            (EtherType::IPV6, [0x60..=0x6f, _, _, _, _, _, next, ..]) => (IPV6_LEN, *next),
            _ => return None,
        };
        let transport = match protocol {
            TCP => Some((packet.get(network + 12)? >> 4) * 4).filter(|&len| len >= 20)?,
            UDP => 8,
            _ => return None,
        };
        let headers = Self {
            network: network as u8,
            transport,
            protocol,
        };
        (headers.size() <= packet.len()).then_some(headers)
    }

    /// The length of both headers.
    #[inline]
    pub fn size(self) -> usize {
        usize::from(self.network) + usize::from(self.transport)
    }

    /// Whether the IP version is 4.
    #[inline]
    pub fn is_ipv4(self) -> bool {
        usize::from(self.network) == IPV4_LEN
    }

    /// Whether the transport is UDP.
    #[inline]
    pub fn is_udp(self) -> bool {
        self.protocol == UDP
    }

    /// Where the transport's header starts, and where its checksum is in it.
    #[inline]
    pub fn checksum_place(self) -> (usize, usize) {
        (self.network.into(), if self.is_udp() { 6 } else { 16 })
    }

    /// Turns a copy of the large packet's headers into those of one segment.
    #[inline]
    pub fn adapt(self, copy: &mut [u8], share: Share) -> Option<()> {
        let (network, transport) = copy
            .get_mut(..self.size())?
            .split_at_mut_checked(self.network.into())?;
        let len = share.len.checked_add(self.transport.into())?;
        let addresses = if let Some(ip) = network.first_chunk_mut::<IPV6_LEN>() {
            ip[4..6].copy_from_slice(&len.to_be_bytes());
            sum(&ip[8..])
        } else {
            let ip = network.first_chunk_mut::<IPV4_LEN>()?;
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(share.index);
            ip[2..4].copy_from_slice(&len.checked_add(IPV4_LEN as u16)?.to_be_bytes());
            ip[4..6].copy_from_slice(&id.to_be_bytes());
            ip[10..12].fill(0);
            let check = checksum(sum(ip));
            ip[10..12].copy_from_slice(&check);
            sum(&ip[12..])
        };

        if let Some(tcp) = transport.first_chunk_mut::<20>() {
            const FIN_AND_PUSH: u8 = 0x09;
            let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
            tcp[4..8].copy_from_slice(&sequence.wrapping_add(share.offset).to_be_bytes());
            if !share.last {
                tcp[13] &= !FIN_AND_PUSH;
            }
        } else {
            transport.first_chunk_mut::<8>()?[4..6].copy_from_slice(&len.to_be_bytes());
        }
        let (_, field) = self.checksum_place();
        *transport.get_mut(field..)?.first_chunk_mut()? = [0; 2];
        let [high, low] = len.to_be_bytes();
        let rest = sum(&[0, self.protocol, high, low]).wrapping_add(share.sum.into());
        // To UDP, zero means that there is no checksum.
        *transport.get_mut(field..)?.first_chunk_mut()? =
            match checksum(addresses.wrapping_add(rest).wrapping_add(sum(transport))) {
                [0, 0] if self.is_udp() => [0xff; 2],
                check => check,
            };
        Some(())
    }
}
