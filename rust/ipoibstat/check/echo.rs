// SPDX-License-Identifier: GPL-2.0

//! Pinging a peer with packets of a chosen size.

use rustix::{
    io::Errno,
    net::{ipproto, socket, AddressFamily, SocketType},
};
use std::{
    fs, io,
    net::{SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

const ICMP_HEADER: usize = 8;

fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from_be_bytes([0, 0, pair[0], *pair.get(1).unwrap_or(&0)]);
    let sum: u32 = bytes.chunks(2).map(word).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded + (folded >> 16)) as u16)
}

pub(super) struct Echo {
    /// An ICMP socket, for which the standard library has no type of its own.
    socket: UdpSocket,
    to: SocketAddr,
    sequence: u16,
}

impl Echo {
    /// Gives nothing if the caller may not ping. Root may have only raw sockets, and others never do.
    pub(super) fn open(to: SocketAddr) -> io::Result<Option<Self>> {
        let (family, protocol) = match to {
            SocketAddr::V4(_) => (AddressFamily::INET, Some(ipproto::ICMP)),
            SocketAddr::V6(_) => (AddressFamily::INET6, Some(ipproto::ICMPV6)),
        };
        let opened = socket(family, SocketType::DGRAM, protocol)
            .or_else(|_| socket(family, SocketType::RAW, protocol));
        let socket = match opened {
            Err(Errno::PERM | Errno::ACCESS) => return Ok(None),
            other => UdpSocket::from(other?),
        };
        Ok(Some(Self {
            socket,
            to,
            sequence: 0,
        }))
    }

    /// An echo request of `length` bytes. Its data tells it from any other.
    fn request(&mut self, length: usize) -> Vec<u8> {
        let kind = if self.to.is_ipv4() { 8 } else { 128 };
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = vec![kind, 0, 0, 0, 0, 0];
        request.extend(self.sequence.to_be_bytes());
        request.extend(std::process::id().to_be_bytes());
        request.resize(length, 0);
        // For IPv6 the kernel replaces it.
        let sum = checksum(&request);
        request[2..4].copy_from_slice(&sum.to_be_bytes());
        request
    }

    /// Whether `packet` is the reply to `request`, or to an earlier one of the same size.
    fn is_reply(&self, packet: &[u8], request: &[u8]) -> bool {
        // A raw IPv4 socket puts the IP header in front.
        let start = packet.len().checked_sub(request.len());
        start.map(|start| &packet[start..]).is_some_and(|reply| {
            reply[0] == if self.to.is_ipv4() { 0 } else { 129 }
                && reply[ICMP_HEADER..] == request[ICMP_HEADER..]
        })
    }

    pub(super) fn is_answered(&mut self, length: usize, timeout: Duration) -> io::Result<bool> {
        let (request, deadline) = (self.request(length), Instant::now() + timeout);
        // This needs a route, so it waits until a packet is due.
        self.socket.connect(self.to)?;
        // An ICMP error for an earlier request would fail this one.
        self.socket.take_error()?;
        self.socket.send(&request)?;
        let mut packet = vec![0; 1 << 16];
        // A timeout of zero is refused, which ends the wait.
        while self
            .socket
            .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))
            .is_ok()
        {
            if self
                .socket
                .recv(&mut packet)
                .is_ok_and(|len| self.is_reply(&packet[..len], &request))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How many packets of its IP version this host has put together from fragments.
    pub(super) fn reassembled(&self) -> Option<u64> {
        if !self.to.is_ipv4() {
            let table = fs::read_to_string("/proc/net/snmp6").ok()?;
            return table
                .lines()
                .find_map(|line| line.strip_prefix("Ip6ReasmOKs"))?
                .trim()
                .parse()
                .ok();
        }
        let table = fs::read_to_string("/proc/net/snmp").ok()?;
        let mut rows = table.lines().map(str::split_whitespace);
        let (_, count) = rows
            .next()?
            .zip(rows.next()?)
            .find(|(name, _)| *name == "ReasmOKs")?;
        count.parse().ok()
    }
}
