// SPDX-License-Identifier: GPL-2.0

//! Values as an administrator types them.

use crate::address::Guid;

/// How unicast IP travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Unreliable datagrams (RFC 4391).
    Datagram,
    /// Reliable connections to the peers that accept them (RFC 4755).
    Connected,
}

impl Mode {
    /// Reads a name, in either case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        [Self::Datagram, Self::Connected].into_iter().find(|mode| {
            text.trim_ascii()
                .eq_ignore_ascii_case(mode.name().as_bytes())
        })
    }

    /// The name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Datagram => "datagram",
            Self::Connected => "connected",
        }
    }
}

/// Reads digits, and nothing else, in base `radix`.
#[inline]
pub fn digits(text: &[u8], radix: u32) -> Option<u64> {
    text.first()?;
    text.iter().try_fold(0u64, |value, &byte| {
        let digit = char::from(byte).to_digit(radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })
}

/// Reads a number written as in C: decimal, `0x` hexadecimal or `0` octal.
pub fn number(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii();
    match text.strip_prefix(b"+").unwrap_or(text) {
        [b'0', b'x' | b'X', hex @ ..] => digits(hex, 16),
        octal @ [b'0', ..] => digits(octal, 8),
        decimal => digits(decimal, 10),
    }
}

/// Reads a GUID: `0x` and up to 16 digits, or all 16 digits, whole or in equal groups between
/// colons.
pub fn guid(text: &[u8]) -> Option<Guid> {
    let text = text.trim_ascii();
    let (prefixed, text) = match text {
        [b'0', b'x' | b'X', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    let mut groups = text.split(|&byte| byte == b':');
    let value = match (groups.clone().count(), text.len()) {
        (1, 16) => digits(text, 16)?,
        (1, ..16) if prefixed => digits(text, 16)?,
        (count @ (4 | 8), _) => groups.try_fold(0, |value, group| {
            let part = digits(group, 16).filter(|_| group.len() == 16 / count)?;
            Some((value << (64 / count)) | part)
        })?,
        _ => return None,
    };
    (value != 0).then_some(Guid(value))
}
