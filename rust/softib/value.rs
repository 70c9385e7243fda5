// SPDX-License-Identifier: GPL-2.0

//! The values of configfs files, read as people type them.

use core::fmt;
use kernel::{prelude::*, str::kstrtobool_bytes};

/// Something that a file can be set to.
pub(crate) trait Value: Sized {
    /// Parses text that has no white space round it.
    fn parse(text: &str) -> Result<Self>;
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
}

impl<const MIN: u32, const MAX: u32> fmt::Display for Number<MIN, MAX> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u8::from(self.0).fmt(f)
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
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A mask in hexadecimal, or `auto`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mask<T>(pub(crate) Option<T>);

impl<T: TryFrom<u64>> Value for Mask<T> {
    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self(None));
        }
        Ok(Self(Some(hex(text)?.try_into().map_err(|_| ERANGE)?)))
    }
}

impl<T: fmt::LowerHex> fmt::Display for Mask<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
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

        impl $crate::value::Value for $name {
            fn parse(text: &str) -> kernel::error::Result<Self> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })*
                Err(kernel::error::code::EINVAL)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    };
}
pub(crate) use words;
