// SPDX-License-Identifier: GPL-2.0

//! Probing a peer without privilege, as traceroute does: a host answers a datagram for a closed
//! UDP port with ICMP "port unreachable".

use crate::stack;
use std::{
    io::{self, ErrorKind},
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

const UDP_HEADER: usize = 8;

/// Datagrams of one size. Each size has its own socket, so that no late answer counts for another.
pub(super) struct Datagrams {
    socket: UdpSocket,
    payload: Vec<u8>,
}

impl Datagrams {
    /// `length` is that of the IP payload.
    pub(super) fn open(to: SocketAddr, length: usize) -> io::Result<Self> {
        Ok(Self {
            socket: stack::udp_socket(to)?,
            payload: vec![0; length - UDP_HEADER],
        })
    }

    /// Sends one, and returns whether it or an earlier one is answered.
    pub(super) fn is_answered(&self, timeout: Duration) -> io::Result<bool> {
        let is_answer = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if self.socket.take_error()?.is_some_and(is_answer) {
            return Ok(true);
        }
        self.socket.send(&self.payload)?;
        self.socket.set_read_timeout(Some(timeout))?;
        Ok(self.socket.recv(&mut [0]).err().is_none_or(is_answer))
    }
}
