// SPDX-License-Identifier: GPL-2.0

//! InfiniBand identifiers and the IPoIB link address (RFC 4391, sections 4 and 9.1.1).

use core::fmt;

/// A port's address within its subnet. Omni-Path uses all 32 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lid(pub u32);

impl Lid {
    /// Whether both belong to one port, on a subnet that gives each port `2^lmc` LIDs.
    pub fn same_port(self, other: Self, lmc: u8) -> bool {
        (self.0 ^ other.0) >> (lmc & 7) == 0
    }
}

/// A 24-bit queue pair number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Qpn(u32);

impl Qpn {
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);

    /// Takes the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & 0xff_ffff)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// Whether an interface could own it: 0 and 1 belong to management.
    pub fn is_ordinary(self) -> bool {
        self.0 > 1 && self != Self::MULTICAST
    }
}

/// A partition. The membership bit is always set, as it is in a multicast GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PKey(u16);

impl PKey {
    /// What an empty slot of a P_Key table holds.
    pub const INVALID: Self = Self::new(0);

    /// The partition that `value` names, as a full or a limited member.
    pub const fn new(value: u16) -> Self {
        Self(value | 0x8000)
    }

    /// The full member's key.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Whether it names a partition at all.
    pub fn is_valid(self) -> bool {
        self != Self::INVALID
    }
}

impl fmt::Display for PKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

/// A port's globally unique identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guid(pub u64);

/// Text that is made a digit at a time and written once. A status dump has thousands of GUIDs and
/// GIDs, for which the library's formatting is a large part of the work.
struct HexText {
    bytes: [u8; 40],
    len: usize,
}

impl HexText {
    const EMPTY: Self = Self {
        bytes: [0; 40],
        len: 0,
    };

    fn push(&mut self, byte: u8) {
        if let Some(place) = self.bytes.get_mut(self.len) {
            *place = byte;
            self.len += 1;
        }
    }

    fn push_digits(&mut self, value: u64, count: u32) {
        for digit in (0..count).rev() {
            self.push(b"0123456789abcdef"[(value >> (4 * digit)) as usize & 0xf]);
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.bytes.get(..self.len).unwrap_or_default();
        f.write_str(core::str::from_utf8(text).unwrap_or_default())
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = HexText::EMPTY;
        text.push(b'0');
        text.push(b'x');
        text.push_digits(self.0, 16);
        text.write(f)
    }
}

/// A subnet prefix and a GUID, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gid(u128);

impl Gid {
    const PKEY_SHIFT: u32 = 80;
    const SCOPE: u128 = 0xf << 112;

    /// Reads network byte order.
    #[inline]
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// Writes network byte order.
    #[inline]
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// The link-local broadcast group of a partition.
    pub fn broadcast(pkey: PKey) -> Self {
        Self(0xff12_401b_0000_0000_0000_0000_ffff_ffff).in_partition(pkey)
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.0 >> 120 == 0xff
    }

    /// The low half.
    pub fn guid(self) -> Guid {
        Guid(self.0 as u64)
    }

    /// The same prefix with another GUID.
    pub fn with_guid(self, guid: Guid) -> Self {
        Self((self.0 >> 64 << 64) | u128::from(guid.0))
    }

    /// The partition of an IPoIB multicast group.
    pub fn partition(self) -> PKey {
        PKey::new((self.0 >> Self::PKEY_SHIFT) as u16)
    }

    /// The same IPoIB multicast group in another partition.
    pub fn in_partition(self, pkey: PKey) -> Self {
        let others = self.0 & !(0xffff << Self::PKEY_SHIFT);
        Self(others | (u128::from(pkey.get()) << Self::PKEY_SHIFT))
    }

    /// Whether it is a link-local group with the signature of IPv4 or IPv6, whose low byte is
    /// the same in both.
    pub fn is_ipoib_group(self) -> bool {
        const FIXED: u128 = (0xfff0_00ff << 96) | Gid::SCOPE;
        self.0 & FIXED == Self::broadcast(PKey::INVALID).0 & FIXED
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = core::net::Ipv6Addr::from_bits(self.0);
        // Nearly every port has the default prefix, whose zeroes are then the longest run.
        let [0xfe80, 0, 0, 0, guid @ ..] = address.segments() else {
            return address.fmt(f);
        };
        if guid[0] == 0 {
            return address.fmt(f);
        }
        let mut text = HexText::EMPTY;
        b"fe80:".iter().for_each(|&byte| text.push(byte));
        for group in guid {
            text.push(b':');
            text.push_digits(group.into(), group.checked_ilog2().unwrap_or(0) / 4 + 1);
        }
        text.write(f)
    }
}

/// Where a datagram goes: a link address without its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The port or the group.
    pub gid: Gid,
    /// The queue pair at that port.
    pub qpn: Qpn,
}

impl Destination {
    /// Every member of a multicast group.
    pub fn group(gid: Gid) -> Self {
        Self {
            gid,
            qpn: Qpn::MULTICAST,
        }
    }
}

/// The 20-byte hardware address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkAddress {
    /// The owner accepts reliable connections (RFC 4755, section 3.1).
    pub connectable: bool,
    /// The owner's datagram queue pair.
    pub destination: Destination,
}

impl LinkAddress {
    /// Its length in bytes.
    pub const LEN: usize = 20;
    const RC: u8 = 0x80;

    /// Reads the wire format. Reserved flags are ignored.
    #[inline]
    pub fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let [flags, a, b, c, gid @ ..] = *bytes;
        Self {
            connectable: flags & Self::RC != 0,
            destination: Destination {
                gid: Gid::from_bytes(gid),
                qpn: Qpn(u32::from_be_bytes([0, a, b, c])),
            },
        }
    }

    /// Writes the wire format.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&self.destination.qpn.0.to_be_bytes());
        bytes[0] = if self.connectable { Self::RC } else { 0 };
        bytes[4..].copy_from_slice(&self.destination.gid.to_bytes());
        bytes
    }

    /// The broadcast address of a partition.
    pub fn broadcast(pkey: PKey) -> Self {
        Self {
            connectable: false,
            destination: Destination::group(Gid::broadcast(pkey)),
        }
    }
}
