// SPDX-License-Identifier: GPL-2.0

//! Cutting one large TCP or UDP packet into many: the headers of each, checksums included.
//!
//! Sums are of native-endian words, as the kernel's are. A ones' complement sum does not depend
//! on byte order (RFC 1071, section 2).

use crate::frame::EtherType;

const TCP: u8 = 6;
const UDP: u8 = 17;
pub(crate) const IPV4_LEN: usize = 20;
pub(crate) const IPV6_LEN: usize = 40;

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
pub(crate) fn sum(bytes: &[u8]) -> u64 {
    let words = bytes.chunks_exact(4).filter_map(|word| word.first_chunk());
    words.fold(0, |sum, word| {
        sum.wrapping_add(u32::from_ne_bytes(*word).into())
    })
}

/// Folds a sum into a checksum field, which is zero for bytes that include a right one.
#[inline]
pub(crate) fn checksum(sum: u64) -> [u8; 2] {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum.wrapping_add(carry.into());
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    (!sum.wrapping_add(carry.into())).to_ne_bytes()
}

impl Headers {
    /// The length of a plain IP header, and the protocol behind it. With options or extension headers
    /// the checksum may cover another address than the header's, so those are left to the stack.
    #[inline(always)]
    fn network(protocol: EtherType, packet: &[u8]) -> Option<(usize, u8)> {
        match (protocol, packet) {
            (EtherType::IPV4, [0x45, _, _, _, _, _, 0 | 0x40, 0, _, next, ..]) => {
                Some((IPV4_LEN, *next))
            }
            (EtherType::IPV6, [0x60..=0x6f, _, _, _, _, _, next, ..]) => Some((IPV6_LEN, *next)),
            _ => None,
        }
    }

    /// Where TCP starts, if it is directly behind a plain IP header.
    #[inline(always)]
    pub(crate) fn tcp_start(protocol: EtherType, packet: &[u8]) -> Option<usize> {
        // Every packet comes here, so the test that rules out most comes first.
        let next = packet.get(if protocol == EtherType::IPV4 { 9 } else { 6 })?;
        if *next != TCP {
            return None;
        }
        Self::network(protocol, packet).map(|(start, _)| start)
    }

    /// Reads TCP or UDP directly behind a plain IP header.
    #[inline]
    pub fn parse(protocol: EtherType, packet: &[u8]) -> Option<Self> {
        let (network, protocol) = Self::network(protocol, packet)?;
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

    /// The length that an IP header of this shape gives for its whole packet.
    #[inline]
    pub fn stated_len(self, ip: &[u8]) -> Option<usize> {
        let (place, header) = if self.is_ipv4() {
            (2, 0)
        } else {
            (4, IPV6_LEN)
        };
        Some(usize::from(u16::from_be_bytes(*ip.get(place..)?.first_chunk()?)) + header)
    }

    /// The sum of the pseudo-header that goes with an IP header, less its length.
    #[inline]
    pub(crate) fn pseudo_header(self, ip: &[u8]) -> Option<u64> {
        let addresses = ip.get(if self.is_ipv4() { 12 } else { 8 }..)?;
        Some(sum(addresses) + sum(&[0, 0, 0, self.protocol]))
    }

    /// Works out what all segments share, from the large packet's headers.
    #[inline]
    pub fn template(self, headers: &[u8]) -> Option<Template> {
        let (ip, transport) = headers
            .get(..self.size())?
            .split_at_checked(self.network.into())?;
        let pseudo_header = self.pseudo_header(ip)?;
        let (start, rest) = transport.split_first_chunk::<8>()?;
        let fixed = match rest.split_first_chunk::<12>() {
            Some((tcp, options)) => sum(&tcp[..4]) + sum(&[0, 0, tcp[10], tcp[11]]) + sum(options),
            None => 0,
        };
        let ip = ip.first_chunk::<IPV4_LEN>()?;
        Some(Template {
            headers: self,
            ip: sum(&[ip[0], ip[1], ip[6], ip[7], ip[8], ip[9], 0, 0]) + sum(&ip[12..]),
            transport: pseudo_header + sum(&start[..4]) + fixed,
        })
    }
}

/// The sums of the fields that are the same in every segment of a packet.
#[derive(Clone, Copy)]
pub struct Template {
    headers: Headers,
    /// It means nothing in IPv6.
    ip: u64,
    transport: u64,
}

impl Template {
    /// Turns a copy of the large packet's headers into those of one segment.
    #[inline(always)]
    pub fn adapt(&self, copy: &mut [u8], share: Share) -> Option<()> {
        let len = share.len.checked_add(self.headers.transport.into())?;
        let transport = if self.headers.is_ipv4() {
            let (ip, rest) = copy.split_first_chunk_mut::<IPV4_LEN>()?;
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(share.index);
            let total = len.checked_add(IPV4_LEN as u16)?;
            ip[2..4].copy_from_slice(&total.to_be_bytes());
            ip[4..6].copy_from_slice(&id.to_be_bytes());
            let changed = u64::from(total.to_be()) + u64::from(id.to_be());
            ip[10..12].copy_from_slice(&checksum(self.ip.wrapping_add(changed)));
            rest
        } else {
            let (ip, rest) = copy.split_first_chunk_mut::<IPV6_LEN>()?;
            ip[4..6].copy_from_slice(&len.to_be_bytes());
            rest
        };

        let length = u64::from(len.to_be());
        let so_far = self.transport.wrapping_add(length + u64::from(share.sum));
        if self.headers.is_udp() {
            let udp = transport.first_chunk_mut::<8>()?;
            udp[4..6].copy_from_slice(&len.to_be_bytes());
            // To UDP, zero means that there is no checksum.
            udp[6..].copy_from_slice(&match checksum(so_far.wrapping_add(length)) {
                [0, 0] => [0xff; 2],
                check => check,
            });
            return Some(());
        }
        const FIN_AND_PUSH: u8 = 0x09;
        let tcp = transport.first_chunk_mut::<20>()?;
        let sequence =
            u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]).wrapping_add(share.offset);
        let flags = if share.last {
            tcp[13]
        } else {
            tcp[13] & !FIN_AND_PUSH
        };
        let changed = u64::from(sequence.to_be())
            + u64::from(u32::from_ne_bytes([tcp[12], flags, tcp[14], tcp[15]]));
        tcp[4..8].copy_from_slice(&sequence.to_be_bytes());
        tcp[13] = flags;
        tcp[16..18].copy_from_slice(&checksum(so_far.wrapping_add(changed)));
        Some(())
    }
}
