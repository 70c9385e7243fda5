// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to the network and RDMA cores, which `kernel::bindings` leaves opaque.
//!
//! The `*.list` files beside this one name what is bound. Only the wrapping crates use it.

// Only a newer rustc knows `unnecessary_transmutes`.
#![allow(unknown_lints)]
#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

mod member;

pub use member::Member;

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;

include!(concat!(env!("SYS_OUT"), "/bindings_generated.rs"));
