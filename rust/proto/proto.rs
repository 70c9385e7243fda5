// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand without a kernel: wire formats, link rates, state machines and a table.
//!
//! Nothing here allocates, reads a clock or draws a random number. Each state machine is an enum
//! with a `step` function from an event to the next state and what the caller must do.

#![forbid(unsafe_code)]

pub mod address;
pub mod bulk;
pub mod diagnosis;
pub mod frame;
pub mod group;
pub mod handshake;
pub mod inbound;
pub mod link;
pub mod member_record;
pub mod merge;
pub mod outbound;
pub mod path;
pub mod ports;
pub mod rate;
pub mod segment;
pub mod status;
pub mod table;
pub mod text;
pub mod time;

/// The project's version, which the module, `ipoibstat` and the packages share.
pub const VERSION: &str = include_str!("../../VERSION").trim_ascii();
