// SPDX-License-Identifier: GPL-2.0

//! Sets of named bits, with the operations that the other crates use.

/// Declares a set and the enumeration of its members.
#[macro_export]
macro_rules! impl_flags {
    (
        $(#[$set_attr:meta])* $set_vis:vis struct $set:ident($bits:ty);
        $(#[$attr:meta])* $vis:vis enum $member:ident {
            $($(#[$doc:meta])* $name:ident = $value:expr,)+
        }
    ) => {
        $(#[$set_attr])*
        #[repr(transparent)]
        $set_vis struct $set($bits);

        $(#[$attr])*
        #[repr($bits)]
        $vis enum $member {
            $($(#[$doc])* $name = $value,)+
        }

        #[allow(dead_code, unreachable_pub)]
        impl $set {
            /// The set with no member.
            pub const fn empty() -> Self {
                Self(0)
            }

            /// Whether it has all the bits of `member`.
            pub fn contains(self, member: $member) -> bool {
                !self.0 & member as $bits == 0
            }

            /// Whether the two sets share a bit.
            pub fn contains_any(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }
        }

        impl From<$member> for $set {
            fn from(member: $member) -> Self {
                Self(member as $bits)
            }
        }

        impl From<$set> for $bits {
            fn from(set: $set) -> Self {
                set.0
            }
        }

        impl core::ops::BitOr for $member {
            type Output = $set;

            fn bitor(self, other: Self) -> $set {
                $set::from(self) | other
            }
        }

        impl core::ops::Not for $member {
            type Output = $set;

            fn not(self) -> $set {
                $set(($(Self::$name as $bits)|+) & !(self as $bits))
            }
        }

        impl<T: Into<$set>> core::ops::BitAnd<T> for $set {
            type Output = Self;

            fn bitand(self, other: T) -> Self {
                Self(self.0 & other.into().0)
            }
        }

        impl<T: Into<$set>> core::ops::BitOr<T> for $set {
            type Output = Self;

            fn bitor(self, other: T) -> Self {
                Self(self.0 | other.into().0)
            }
        }

        impl<T: Into<$set>> core::ops::BitOrAssign<T> for $set {
            fn bitor_assign(&mut self, other: T) {
                *self = *self | other;
            }
        }
    };
}
