// SPDX-License-Identifier: GPL-2.0

//! The stateless offloads: what a card does to the IP packet in an IPoIB datagram.

use crate::ifc::BigEndian;
use anyhow::{ensure, Context, Result};
use std::ops::Range;

/// The IPoIB header comes first.
pub const START: usize = 4;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// Where the parts of an IP packet are in its datagram.
pub struct Layout {
    pub version: u8,
    pub protocol: u8,
    pub is_fragment: bool,
    /// The source address and then the destination.
    pub addresses: Range<usize>,
    pub transport: usize,
}

/// The ones' complement sum of big-endian words.
pub fn sum(parts: &[&[u8]]) -> u16 {
    let mut total = 0u64;
    for part in parts {
        let words = part.chunks_exact(2);
        total += words
            .remainder()
            .first()
            .map_or(0, |last| u64::from(*last) << 8);
        total += words.map(|word| u64::from(word.be16(0))).sum::<u64>();
    }
    while total > 0xffff {
        total = (total >> 16) + (total & 0xffff);
    }
    total as u16
}

impl Layout {
    /// Returns `None` for ARP, and for anything that is too short.
    pub fn of(datagram: &[u8]) -> Option<Self> {
        let layout = match datagram.get(..2)?.be16(0) {
            0x0800 => Self::ipv4(datagram.get(START..START + 20)?),
            0x86dd => Self::ipv6(datagram)?,
            _ => return None,
        };
        (layout.addresses.end..=datagram.len())
            .contains(&layout.transport)
            .then_some(layout)
    }

    fn ipv4(header: &[u8]) -> Self {
        Self {
            version: 4,
            protocol: header[9],
            is_fragment: header.be16(6) & 0x3fff != 0,
            addresses: START + 12..START + 20,
            transport: START + usize::from(header[0] & 0xf) * 4,
        }
    }

    fn ipv6(datagram: &[u8]) -> Option<Self> {
        const HOP_BY_HOP: u8 = 0;
        const FRAGMENT: u8 = 44;
        const DESTINATION_OPTIONS: u8 = 60;

        let (mut protocol, mut transport) = (*datagram.get(START + 6)?, START + 40);
        while matches!(protocol, HOP_BY_HOP | DESTINATION_OPTIONS) {
            protocol = *datagram.get(transport)?;
            transport += (usize::from(*datagram.get(transport + 1)?) + 1) * 8;
        }
        Some(Self {
            version: 6,
            protocol,
            is_fragment: protocol == FRAGMENT,
            addresses: START + 8..START + 40,
            transport,
        })
    }

    /// Where the TCP or UDP checksum is, if the packet is whole and has one.
    fn checksum_field(&self, datagram: &[u8]) -> Option<usize> {
        let field = match self.protocol {
            TCP => self.transport + 16,
            UDP => self.transport + 6,
            _ => return None,
        };
        (!self.is_fragment && field + 2 <= datagram.len()).then_some(field)
    }

    /// The source port and then the destination.
    pub fn ports<'a>(&self, datagram: &'a [u8]) -> Option<&'a [u8]> {
        self.checksum_field(datagram)?;
        Some(&datagram[self.transport..][..4])
    }

    fn transport_sum(&self, datagram: &[u8]) -> u16 {
        let segment = &datagram[self.transport..];
        let len = (segment.len() as u16).to_be_bytes();
        sum(&[
            &datagram[self.addresses.clone()],
            &[0, self.protocol],
            &len,
            segment,
        ])
    }

    pub fn make_ip_checksum(&self, datagram: &mut [u8]) {
        if self.version == 4 {
            datagram.put16(START + 10, 0);
            datagram.put16(START + 10, !sum(&[&datagram[START..self.transport]]));
        }
    }

    /// The card makes the pseudo-header itself, and ignores what the field held.
    pub fn make_transport_checksum(&self, datagram: &mut [u8]) {
        if let Some(field) = self.checksum_field(datagram) {
            datagram.put16(field, 0);
            let checksum = !self.transport_sum(datagram);
            let means_none = checksum == 0 && self.protocol == UDP;
            datagram.put16(field, if means_none { 0xffff } else { checksum });
        }
    }

    pub fn checksums_are_right(&self, datagram: &[u8]) -> bool {
        (self.version == 6 || sum(&[&datagram[START..self.transport]]) == 0xffff)
            && self.checksum_field(datagram).is_some()
            && self.transport_sum(datagram) == 0xffff
    }
}

/// Large send offload: makes TCP segments of `mss` bytes, which still need their checksums.
pub fn segment(header: &[u8], payload: &[u8], mss: usize) -> Result<Vec<Vec<u8>>> {
    const FIN_PSH: u8 = 0x09;
    const CWR: u8 = 0x80;

    let layout = Layout::of(header).filter(|layout| layout.protocol == TCP);
    let layout = layout.context("an LSO header is not that of TCP")?;
    let tcp = layout.transport;
    let tcp_len = header
        .get(tcp + 12)
        .map(|offset| usize::from(offset >> 4) * 4);
    ensure!(
        tcp_len == Some(header.len() - tcp),
        "an LSO header does not end with TCP's"
    );
    ensure!(
        mss > 0 && !payload.is_empty(),
        "an LSO request has no MSS or no payload"
    );

    let make = |(index, data): (usize, &[u8])| {
        let mut datagram = [header, data].concat();
        let ip_len = (datagram.len() - START) as u16;
        if layout.version == 4 {
            datagram.put16(START + 2, ip_len);
            datagram.put16(START + 4, header.be16(START + 4).wrapping_add(index as u16));
        } else {
            datagram.put16(START + 4, ip_len - 40);
        }
        datagram.put32(
            tcp + 4,
            header.be32(tcp + 4).wrapping_add((index * mss) as u32),
        );
        if index > 0 {
            datagram[tcp + 13] &= !CWR;
        }
        if (index + 1) * mss < payload.len() {
            datagram[tcp + 13] &= !FIN_PSH;
        }
        datagram
    };
    Ok(payload.chunks(mss).enumerate().map(make).collect())
}
