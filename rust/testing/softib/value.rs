// SPDX-License-Identifier: GPL-2.0

//! The values of configfs files, read as people type them.

use core::{fmt, net::Ipv6Addr};
use kernel::{prelude::*, str::kstrtobool_bytes};
use provider::{Gid, QpSet, Verb};
use subnet::{
    link::{Mtu, Speed, State, Width},
    wire::MASK_24,
};

/// Something that a file can be set to.
pub(crate) trait Value: Sized {
    /// Parses text that has no white space round it.
    fn parse(text: &str) -> Result<Self>;

    /// Writes text that parses to the same value.
    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

/// Displays a value.
pub(crate) struct Shown<T>(pub(crate) T);

impl<T: Value> fmt::Display for Shown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.show(f)
    }
}

/// Finds what a word stands for, in either case.
pub(crate) fn look_up<T: Copy>(words: &[(&str, T)], text: &str) -> Result<T> {
    let found = words
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or(EINVAL)
}

pub(crate) fn word_for<'a, T: PartialEq>(words: &[(&'a str, T)], value: &T) -> &'a str {
    let found = words.iter().find(|(_, other)| other == value);
    found.map_or("", |(word, _)| word)
}

/// Splits a word from the positive number that may follow it.
pub(crate) fn word_and_number(text: &str) -> Result<(&str, Option<u32>)> {
    let Some((word, number)) = text.split_once([' ', '\t']) else {
        return Ok((text, None));
    };
    Ok((
        word,
        Some(Number::<1, { u32::MAX }>::parse(number.trim())?.0),
    ))
}

impl<T: Value> Value for (T, Option<u32>) {
    fn parse(text: &str) -> Result<Self> {
        let (word, number) = word_and_number(text)?;
        Ok((T::parse(word)?, number))
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.show(f)?;
        self.1.map_or(Ok(()), |number| write!(f, " {number}"))
    }
}

impl Value for u32 {
    fn parse(text: &str) -> Result<Self> {
        Ok(Number::<0, { u32::MAX }>::parse(text)?.0)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

const QP_SETS: [(&str, QpSet); 4] = [
    ("none", QpSet::None),
    ("ud", QpSet::Ud),
    ("rc", QpSet::Rc),
    ("all", QpSet::All),
];

impl Value for QpSet {
    fn parse(text: &str) -> Result<Self> {
        look_up(&QP_SETS, text).or_else(|_| Ok(Self::Number(Number::<2, MASK_24>::parse(text)?.0)))
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(qpn) => write!(f, "{qpn:#x}"),
            _ => f.write_str(word_for(&QP_SETS, self)),
        }
    }
}

const VERBS: [(&str, Verb); 19] = [
    ("none", Verb::None),
    ("alloc_pd", Verb::AllocPd),
    ("create_cq", Verb::CreateCq),
    ("modify_cq", Verb::ModifyCq),
    ("create_srq", Verb::CreateSrq),
    ("create_qp", Verb::CreateQp),
    ("modify_qp", Verb::ModifyQp),
    ("query_qp", Verb::QueryQp),
    ("create_ah", Verb::CreateAh),
    ("attach_mcast", Verb::AttachMcast),
    ("query_port", Verb::QueryPort),
    ("post_send", Verb::PostSend),
    ("post_recv", Verb::PostRecv),
    ("any", Verb::Any),
    ("detach_mcast", Verb::DetachMcast),
    ("query_pkey", Verb::QueryPKey),
    ("query_gid", Verb::QueryGid),
    ("send_chain", Verb::SendChain),
    ("recv_chain", Verb::RecvChain),
];

impl Value for Verb {
    fn parse(text: &str) -> Result<Self> {
        look_up(&VERBS, text)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(word_for(&VERBS, self))
    }
}

/// A multicast group, written like an IPv6 address or as an IPoIB link address, or `all`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mgid(pub(crate) Option<Gid>);

impl Value for Mgid {
    fn parse(text: &str) -> Result<Self> {
        const LINK_ADDRESS: usize = 20;

        if text.eq_ignore_ascii_case("all") {
            return Ok(Self(None));
        }
        let mut gid = Gid::default();
        if text.split(':').count() == LINK_ADDRESS {
            for (byte, digits) in gid.iter_mut().rev().zip(text.rsplit(':')) {
                *byte = hex(digits)?.try_into()?;
            }
        } else {
            gid = text.parse::<Ipv6Addr>().map_err(|_| EINVAL)?.octets();
        }
        (gid[0] == 0xff).then_some(Self(Some(gid))).ok_or(EINVAL)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(gid) => write!(f, "{}", Ipv6Addr::from(gid)),
            None => f.write_str("all"),
        }
    }
}

fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or(text.strip_prefix("0X"))
}

/// Parses hexadecimal digits, which may have `0x` before them and colons among them.
fn hex(text: &str) -> Result<u64> {
    let digits = hex_digits(text).unwrap_or(text).chars();
    let mut digits = digits.filter(|digit| *digit != ':').peekable();
    digits.peek().ok_or(EINVAL)?;
    digits.try_fold(0u64, |value, digit| {
        let digit = digit.to_digit(16).ok_or(EINVAL)?;
        Ok(value.checked_mul(16).ok_or(ERANGE)? | u64::from(digit))
    })
}

/// A number from `MIN` to `MAX`, in decimal or with `0x`.
#[derive(Clone, Copy)]
pub(crate) struct Number<const MIN: u32, const MAX: u32>(pub(crate) u32);

impl<const MAX: u32> Default for Number<0, MAX> {
    fn default() -> Self {
        Self(0)
    }
}

impl<const MIN: u32, const MAX: u32> Value for Number<MIN, MAX> {
    fn parse(text: &str) -> Result<Self> {
        let value = match hex_digits(text) {
            Some(_) => hex(text)?,
            None => text.parse().map_err(|_| EINVAL)?,
        };
        let value = u32::try_from(value)
            .ok()
            .filter(|n| (MIN..=MAX).contains(n));
        value.map(Self).ok_or(ERANGE)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

/// On or off.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flag(pub(crate) bool);

impl Value for Flag {
    fn parse(text: &str) -> Result<Self> {
        // The kernel's parser looks at two characters at most, and would take 10 for 1.
        if text.len() > 1 && text.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(EINVAL);
        }
        kstrtobool_bytes(text.as_bytes()).map(Self)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", u8::from(self.0))
    }
}

/// A node or port GUID.
#[derive(Clone, Copy)]
pub(crate) struct Guid(pub(crate) u64);

impl Value for Guid {
    fn parse(text: &str) -> Result<Self> {
        // The ports take the next two.
        let guid = Some(hex(text)?).filter(|guid| (1..u64::MAX - 2).contains(guid));
        guid.map(Self).ok_or(EINVAL)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A mask in hexadecimal, or `auto`.
trait Mask: TryFrom<u64> + fmt::LowerHex {}

impl Mask for u16 {}
impl Mask for u32 {}

impl<T: Mask> Value for Option<T> {
    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(None);
        }
        Ok(Some(hex(text)?.try_into().map_err(|_| ERANGE)?))
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Some(mask) => write!(f, "{mask:#x}"),
            None => f.write_str("auto"),
        }
    }
}

/// Defines an enum whose variants are written as words, in either case.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$meta:meta])* $variant:ident $(= $code:literal)?: $word:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum $name {
            $($(#[$meta])* $variant $(= $code)?,)*
        }

        $crate::value::words_for!($name: $($variant $word),*);
    };
}
pub(crate) use words;

/// Lets the variants of an enum be written as words, in either case.
macro_rules! words_for {
    ($name:ident: $($variant:ident $word:literal),*) => {
        impl $crate::value::Value for $name {
            fn parse(text: &str) -> kernel::error::Result<Self> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })*
                Err(kernel::error::code::EINVAL)
            }

            fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    };
}
pub(crate) use words_for;

words_for!(Width: X1 "1x", X2 "2x", X4 "4x", X8 "8x", X12 "12x");
words_for!(Speed: Sdr "sdr", Ddr "ddr", Qdr "qdr", Fdr "fdr", Edr "edr", Hdr "hdr", Ndr "ndr", Xdr "xdr");
words_for!(Mtu: B256 "256", B512 "512", B1024 "1024", B2048 "2048", B4096 "4096", B10240 "10240");
words_for!(State: Down "down", Init "init", Armed "armed", Active "active");

/// Lets a value of each type be absent, which is written as `none`.
macro_rules! optional {
    ($($name:ident),*) => {$(
        impl Value for Option<$name> {
            fn parse(text: &str) -> Result<Self> {
                let is_given = !text.eq_ignore_ascii_case("none");
                is_given.then(|| $name::parse(text)).transpose()
            }

            fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self {
                    Some(value) => value.show(f),
                    None => f.write_str("none"),
                }
            }
        }
    )*};
}

optional!(Guid, Width, Speed);
