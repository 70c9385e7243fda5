// SPDX-License-Identifier: GPL-2.0

//! What the command line asks of a check.

use crate::select::Selection;
use std::time::Duration;

pub(crate) struct Request<'a> {
    /// The interfaces by which to reach the peers.
    pub(crate) selection: &'a Selection,
    pub(crate) timeout: Duration,
    /// A link with this rate is good enough, even if both its ends support more.
    pub(crate) accepted_mbps: Option<u32>,
}
