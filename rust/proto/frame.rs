// SPDX-License-Identifier: GPL-2.0

//! Encapsulation (RFC 4391, sections 6 and 9), and the longer header that Linux sees.

use crate::address::{Destination, Gid, LinkAddress};

/// The header on the wire: an EtherType and two reserved bytes.
pub const HEADER_LEN: usize = 4;
/// The header in a socket buffer: the destination's link address, then the wire's header.
pub const LINK_HEADER_LEN: usize = LinkAddress::LEN + HEADER_LEN;
/// The global route header, for which every datagram receive leaves room.
pub const GRH_LEN: usize = 40;
/// The smallest MTU of datagram mode.
pub const MIN_MTU: u32 = 72;
/// The smallest MTU of connected mode, which is the least that IPv4 needs.
pub const MIN_CONNECTED_MTU: u32 = 68;
/// The largest MTU of connected mode.
pub const MAX_MTU: u32 = 65520;

/// What a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EtherType(pub u16);

/// The transports that may carry a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carriage {
    /// A connection or a datagram.
    Any,
    /// Address resolution comes before any connection (RFC 4755, section 2.1).
    DatagramOnly,
}

impl EtherType {
    /// Version 4 of the Internet Protocol.
    pub const IPV4: Self = Self(0x0800);
    const ARP: Self = Self(0x0806);
    const RARP: Self = Self(0x8035);
    pub(crate) const IPV6: Self = Self(0x86dd);
    const TIPC: Self = Self(0x88ca);

    /// Reads the wire's header. The reserved bytes are ignored.
    #[inline]
    pub fn parse(header: &[u8; HEADER_LEN]) -> Self {
        Self(u16::from_be_bytes([header[0], header[1]]))
    }

    /// The wire's header.
    #[inline]
    pub fn header(self) -> [u8; HEADER_LEN] {
        let [high, low] = self.0.to_be_bytes();
        [high, low, 0, 0]
    }

    /// Whether [`announced_sender`] can find anything in a packet of this protocol.
    #[inline]
    pub fn can_announce(self) -> bool {
        self == Self::ARP || self == Self::IPV6
    }

    /// How it is sent, or `None` for a protocol that IPoIB does not send.
    #[inline]
    pub fn carriage(self) -> Option<Carriage> {
        match self {
            Self::IPV4 | Self::IPV6 | Self::TIPC => Some(Carriage::Any),
            Self::ARP | Self::RARP => Some(Carriage::DatagramOnly),
            _ => None,
        }
    }
}

/// The header of a socket buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkHeader {
    /// The receiver.
    pub to: LinkAddress,
    /// The payload's protocol.
    pub protocol: EtherType,
}

impl LinkHeader {
    /// Reads the start of a socket buffer.
    #[inline]
    pub fn parse(bytes: &[u8; LINK_HEADER_LEN]) -> Self {
        let [address @ .., a, b, c, d] = bytes;
        Self {
            to: LinkAddress::parse(address),
            protocol: EtherType::parse(&[*a, *b, *c, *d]),
        }
    }

    /// Whether the packet goes by a connection in connected mode.
    #[inline]
    pub fn suits_connection(&self) -> bool {
        self.to.connectable
            && self.protocol.carriage() == Some(Carriage::Any)
            && !self.to.destination.gid.is_multicast()
    }

    /// Puts an address, flags and all, in front of the wire's header.
    #[inline]
    pub fn build(to: &[u8; LinkAddress::LEN], header: [u8; HEADER_LEN]) -> [u8; LINK_HEADER_LEN] {
        let mut bytes = [0; LINK_HEADER_LEN];
        bytes[..LinkAddress::LEN].copy_from_slice(to);
        bytes[LinkAddress::LEN..].copy_from_slice(&header);
        bytes
    }
}

/// The addresses in a global route header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    /// The sender's port.
    pub source: Gid,
    /// The receiver's port, or a group.
    pub destination: Gid,
}

impl Grh {
    /// Reads the start of a receive buffer.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            source: Gid::from_bytes(*bytes.get(8..)?.first_chunk()?),
            destination: Gid::from_bytes(*bytes.get(24..)?.first_chunk()?),
        })
    }
}

/// The link address that an ARP or neighbour discovery packet gives as its sender's own.
#[inline]
pub fn announced_sender(protocol: EtherType, payload: &[u8]) -> Option<Destination> {
    const ICMPV6: u8 = 58;
    const SOLICITATION: u8 = 135;
    const ADVERTISEMENT: u8 = 136;

    let address = match (protocol, payload) {
        // Hardware type 32 with 20-byte addresses; the sender's follows the operation.
        (EtherType::ARP, [0, 32, _, _, 20, _, _, _, address @ ..]) => address,
        (EtherType::IPV6, [_, _, _, _, _, _, ICMPV6, ..]) => match payload.get(40)? {
            // The first option: a source or target address of three units, with two pad bytes.
            &(SOLICITATION | ADVERTISEMENT) => match payload.get(64..)? {
                [1 | 2, 3, _, _, address @ ..] => address,
                _ => return None,
            },
            _ => return None,
        },
        _ => return None,
    };
    Some(LinkAddress::parse(address.first_chunk()?).destination)
}
