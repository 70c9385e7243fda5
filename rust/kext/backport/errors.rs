// SPDX-License-Identifier: GPL-2.0

//! The errors of networking.

use kernel::{bindings, error::Error, ffi::c_int};

macro_rules! errors {
    ($($name:ident)*) => {$(
        #[doc = concat!("The error `", stringify!($name), "`.")]
        // SAFETY: An `Error` is a negative errno and nothing else; `transmute` checks the size.
        pub const $name: Error = unsafe {
            core::mem::transmute::<c_int, Error>(-(bindings::$name as c_int))
        };
    )*};
}

errors!(ECONNRESET EDESTADDRREQ ENAMETOOLONG ENETDOWN ENETRESET);
errors!(ENOBUFS ENOTCONN ENOTUNIQ EOPNOTSUPP EPROTO);
#[cfg(lacks = "EMSGSIZE")]
errors!(EMSGSIZE);
