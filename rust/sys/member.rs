// SPDX-License-Identifier: GPL-2.0

//! Members that bindgen would put in anonymous unions, whose numbers differ between kernels.

use core::marker::PhantomData;

/// A member of type `T` in the structure `S`, as [`member!`] gives it.
///
/// # Invariants
///
/// An `S` has an aligned `T` at this offset, and stays valid whatever is written there.
pub struct Member<S, T>(usize, PhantomData<fn(S) -> T>);

/// The [`Member`] that `SYS_MEMBER` has declared in a header, as in `member!(sk_buff.dev)`.
#[macro_export]
macro_rules! member {
    ($structure:ident.$member:ident) => {
        ::kernel::macros::paste! {
            $crate::Member::<$crate::$structure, $crate::[<sys_ $structure _ $member>]>::__new(
                $crate::[<SYS_OFFSET_ $structure _ $member>],
            )
        }
    };
}

impl<S, T> Member<S, T> {
    /// Only [`member!`] may call this, since it takes the type and the offset from the C compiler.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn __new(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    /// Where it lies in a structure.
    #[inline(always)]
    pub const fn of(self, structure: *const S) -> *mut T {
        structure.cast_mut().wrapping_byte_add(self.0).cast()
    }

    /// Reads it.
    ///
    /// # Safety
    ///
    /// If it shares a union, that holds a valid `T`.
    #[inline(always)]
    pub unsafe fn get(self, structure: &S) -> T {
        // SAFETY: By the invariant it is within the structure, and the caller vouches for its value.
        unsafe { self.of(structure).read() }
    }

    /// Writes it.
    #[inline(always)]
    pub const fn set(self, structure: &mut S, value: T) {
        // SAFETY: By the invariant it is within the structure, which is ours to change.
        unsafe { self.of(&raw mut *structure).write(value) }
    }
}
