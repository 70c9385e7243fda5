// SPDX-License-Identifier: GPL-2.0

//! From the attributes of the driver's messages to Rust values.

use netlink_packet_utils::{nla::NLA_HEADER_SIZE, DecodeError};
use proto::{
    address::{Gid, Guid, PKey},
    status::Field,
    text::digits,
};
use std::net::Ipv6Addr;

/// The payloads of one message's attributes, by number.
pub(crate) struct Attributes<'a>([Option<&'a [u8]>; Field::MAX as usize + 1]);

impl<'a> Attributes<'a> {
    /// Attributes that this version does not know are left out.
    pub(crate) fn parse(mut bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut table = [None; Field::MAX as usize + 1];
        while let [a, b, c, d, ..] = *bytes {
            let (length, kind) = (
                usize::from(u16::from_ne_bytes([a, b])),
                u16::from_ne_bytes([c, d]),
            );
            let payload = bytes
                .get(NLA_HEADER_SIZE..length)
                .ok_or("an attribute has a bad length")?;
            if let Some(slot) = table.get_mut(usize::from(kind)) {
                *slot = Some(payload);
            }
            bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(Self(table))
    }

    pub(crate) fn get<T: Attribute>(&self, field: Field) -> Option<T> {
        T::parse(self.0[field as usize].unwrap_or_default())
    }
}

/// A type that an attribute can hold.
pub(crate) trait Attribute: Sized {
    /// Reads a payload, which is empty if the message lacks the attribute.
    fn parse(bytes: &[u8]) -> Option<Self>;

    /// Whether the JSON leaves it out.
    fn is_absent(&self) -> bool {
        false
    }
}

impl<T: Attribute> Attribute for Option<T> {
    fn parse(bytes: &[u8]) -> Option<Self> {
        Some(T::parse(bytes))
    }

    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

/// A string without its terminator.
pub(crate) fn text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes.strip_suffix(&[0])?).ok()
}

fn hexadecimal(bytes: &[u8]) -> Option<u64> {
    digits(bytes.strip_prefix(b"0x")?.strip_suffix(&[0])?, 16)
}

/// Reads a GID. The usual form is worth a way of its own, since a dump has thousands.
fn gid(text: &str) -> Option<Gid> {
    let is_guid = |rest: &&str| rest.bytes().filter(|&it| it == b':').count() < 4;
    let usual = text
        .strip_prefix("fe80::")
        .filter(is_guid)
        .and_then(|guid| {
            guid.as_bytes()
                .split(|&it| it == b':')
                .try_fold(0_u64, |bits, group| Some((bits << 16) | digits(group, 16)?))
        });
    let bits = match usual {
        Some(guid) => (0xfe80 << 112) | u128::from(guid),
        None => text.parse::<Ipv6Addr>().ok()?.to_bits(),
    };
    Some(Gid::from_bytes(bits.to_be_bytes()))
}

macro_rules! attributes {
    ($($type:ty: |$bytes:ident| $value:expr,)*) => {$(
        impl Attribute for $type {
            fn parse($bytes: &[u8]) -> Option<Self> {
                Some($value)
            }
        }
    )*};
}

attributes! {
    u32: |bytes| u64::parse(bytes)?.try_into().ok()?,
    u64: |bytes| match bytes.try_into() {
        Ok(word) => u32::from_ne_bytes(word).into(),
        Err(_) => u64::from_ne_bytes(*bytes.first_chunk()?),
    },
    String: |bytes| String::from_utf8_lossy(bytes.strip_suffix(&[0])?).into(),
    Gid: |bytes| gid(text(bytes)?)?,
    Guid: |bytes| Guid(hexadecimal(bytes)?),
    PKey: |bytes| PKey::new(hexadecimal(bytes)?.try_into().ok()?),
}
