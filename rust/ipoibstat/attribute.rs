// SPDX-License-Identifier: GPL-2.0

//! From the attributes of the driver's messages to Rust values.

use netlink_packet_utils::{
    nla::{NlasIterator, NLA_HEADER_SIZE},
    DecodeError,
};
use proto::{
    address::{Gid, Guid, PKey},
    status::Field,
    text::number,
};
use std::net::Ipv6Addr;

/// The payloads of one message's attributes, by number.
pub(crate) struct Attributes<'a>([Option<&'a [u8]>; Field::MAX as usize + 1]);

impl<'a> Attributes<'a> {
    /// Attributes that this version does not know are left out.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut table = [None; Field::MAX as usize + 1];
        for attribute in NlasIterator::new(bytes) {
            let attribute = attribute?;
            let length = attribute.length().into();
            if let Some(slot) = table.get_mut(usize::from(attribute.kind())) {
                *slot = attribute.into_inner().get(NLA_HEADER_SIZE..length);
            }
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
    Gid: |bytes| Gid::from_bytes(text(bytes)?.parse::<Ipv6Addr>().ok()?.octets()),
    Guid: |bytes| Guid(number(bytes.strip_suffix(&[0])?)?),
    PKey: |bytes| PKey::new(number(bytes.strip_suffix(&[0])?)?.try_into().ok()?),
}
