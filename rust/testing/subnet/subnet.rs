// SPDX-License-Identifier: GPL-2.0

//! What a subnet manager sees and sets on both test fabrics: ports, the switch, and their agents.
//!
//! It uses only `core`, so that `softib` can run it in the kernel and the emulated ConnectX on the host.

#![forbid(unsafe_code)]

pub mod cable;
pub mod hca;
pub mod link;
pub mod smp;
pub mod switch;
pub mod wire;
