// SPDX-License-Identifier: GPL-2.0

//! The tags by which a completion finds its ring.

/// The most outgoing connections of connected mode that an interface has.
pub(crate) const MAX_CONNECTIONS: u16 = 4096;
/// The most outgoing bulk connections that it has.
pub(crate) const MAX_BULK_CONNECTIONS: u16 = 2048;
/// A channel's outgoing connections of both kinds are numbered below this.
pub(crate) const CONNECTIONS: u16 = MAX_CONNECTIONS + MAX_BULK_CONNECTIONS;
/// A datagram was sent.
pub(crate) const DATAGRAM_SEND: u16 = CONNECTIONS;
/// A datagram came.
pub(crate) const DATAGRAM_RECEIVE: u16 = CONNECTIONS + 1;
/// A packet came on a connection.
pub(crate) const CONNECTED_RECEIVE: u16 = CONNECTIONS + 2;
/// An incoming connection has been drained.
pub(crate) const MARKER: u16 = CONNECTIONS + 3;
