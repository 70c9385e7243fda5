// SPDX-License-Identifier: GPL-2.0

//! Safe InfiniBand verbs, for consumers and providers.

pub mod provider;

/// The prefix of this crate's log lines.
#[allow(dead_code)]
const __LOG_PREFIX: &[u8] = b"rdma\0";
