// SPDX-License-Identifier: GPL-2.0

//! The tags by which a completion finds its ring.

/// A channel's outgoing connections are numbered below this. An interface may have as many in all.
pub(crate) const MAX_CONNECTIONS: u16 = 4096;
/// A datagram was sent.
pub(crate) const DATAGRAM_SEND: u16 = MAX_CONNECTIONS;
/// A datagram came.
pub(crate) const DATAGRAM_RECEIVE: u16 = MAX_CONNECTIONS + 1;
/// A packet came on a connection.
pub(crate) const CONNECTED_RECEIVE: u16 = MAX_CONNECTIONS + 2;
/// An incoming connection has been drained.
pub(crate) const MARKER: u16 = MAX_CONNECTIONS + 3;
