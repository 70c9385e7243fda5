// SPDX-License-Identifier: GPL-2.0

//! Getting an answer from a peer: by ping if the caller may, and otherwise by UDP.

use super::{echo::Echo, udp::Datagrams};
use crate::stack;
use std::{
    collections::btree_map::{BTreeMap, Entry},
    io,
    net::SocketAddr,
    time::Duration,
};

/// What has come of a round's probe.
pub(super) struct Outcome {
    /// Whether the peer answered, or why this host could not send.
    pub(super) answer: io::Result<bool>,
    pub(super) is_ping: bool,
    /// The neighbour table has refused an entry since the check began.
    pub(super) has_overflowed: bool,
}

enum Method {
    Ping(Echo),
    /// The sockets are by the length of the IP payload.
    Udp(BTreeMap<usize, Datagrams>),
}

pub(super) struct Probe {
    to: SocketAddr,
    method: Method,
    overflows_before: u64,
}

impl Probe {
    /// A size that every link carries whole.
    pub(super) const SMALLEST: u32 = 68;

    /// Sends nothing yet.
    pub(super) fn new(to: SocketAddr) -> io::Result<Self> {
        Ok(Self {
            to,
            method: Echo::open(to)?.map_or(Method::Udp(BTreeMap::new()), Method::Ping),
            overflows_before: stack::neighbour_overflows(to.ip())?,
        })
    }

    /// Sends an IP packet of `size` bytes, and waits for the answer. The error is the send's.
    pub(super) fn is_answered(&mut self, size: u32, timeout: Duration) -> io::Result<bool> {
        let ip_header = if self.to.is_ipv4() { 20 } else { 40 };
        let length = (size.max(Self::SMALLEST) - ip_header) as usize;
        match &mut self.method {
            Method::Ping(echo) => echo.is_answered(length, timeout),
            Method::Udp(sockets) => match sockets.entry(length) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Datagrams::open(self.to, length)?),
            }
            .is_answered(timeout),
        }
    }

    pub(super) fn outcome(&self, answer: io::Result<bool>) -> io::Result<Outcome> {
        Ok(Outcome {
            answer,
            is_ping: matches!(self.method, Method::Ping(_)),
            has_overflowed: stack::neighbour_overflows(self.to.ip())? > self.overflows_before,
        })
    }

    /// How many packets this host has reassembled, if answers are as large as their probes.
    pub(super) fn reassembled(&self) -> Option<u64> {
        match &self.method {
            Method::Ping(echo) => echo.reassembled(),
            Method::Udp(_) => None,
        }
    }
}
