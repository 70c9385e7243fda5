// SPDX-License-Identifier: GPL-2.0

//! Getting answers from many peers at once.
//!
//! A probe is a ping if the caller may ping. Otherwise it is a datagram for a closed UDP port, which
//! a host answers with ICMP "port unreachable". Each has a socket of its own, because packets that
//! wait for a dead peer would fill the buffer of a shared one.

use crate::stack;
use rustix::{
    event::{poll, PollFd, PollFlags},
    io::Errno,
    net::{ipproto, socket, AddressFamily, SocketType},
};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::{AsFd, AsRawFd},
    sync::LazyLock,
    time::{Duration, Instant},
};

/// A size that every link carries whole.
pub(super) const SMALLEST: u32 = 68;
/// The size of the header of ICMP, and of UDP.
const HEADER: usize = 8;
/// The most sockets at once, which stays below the usual limit on open files.
const MAX_OPEN: usize = 512;
/// So many probes are sent together. The next wait for their answers, but not beyond a pause, so
/// that neither the peers' queues nor the SA get a burst.
const BURST: usize = 16;
const LEAST_PAUSE: Duration = Duration::from_millis(20);

/// An ICMP socket, for which the standard library has no type of its own. Root may have only raw
/// ones, and others never do.
fn icmp_socket(to: SocketAddr) -> Result<UdpSocket, Errno> {
    let (family, protocol) = match to {
        SocketAddr::V4(_) => (AddressFamily::INET, Some(ipproto::ICMP)),
        SocketAddr::V6(_) => (AddressFamily::INET6, Some(ipproto::ICMPV6)),
    };
    let opened = socket(family, SocketType::DGRAM, protocol);
    opened
        .or_else(|_| socket(family, SocketType::RAW, protocol))
        .map(Into::into)
}

pub(super) static MAY_PING: LazyLock<bool> =
    LazyLock::new(|| icmp_socket((Ipv4Addr::UNSPECIFIED, 0).into()).is_ok());

/// An echo request of `length` bytes. A raw socket gets every reply from its peer, so the data tells
/// this socket's from those of other programs, and of other probes to the same peer.
fn echo_request(socket: &UdpSocket, is_ipv4: bool, length: usize) -> Vec<u8> {
    let mut request = vec![if is_ipv4 { 8 } else { 128 }, 0, 0, 0, 0, 0, 0, 0];
    request.extend(std::process::id().to_be_bytes());
    request.extend(socket.as_raw_fd().to_be_bytes());
    // The zeroes that follow add nothing to the checksum. For IPv6 the kernel replaces it.
    let words = request
        .chunks(2)
        .map(|it| u32::from_be_bytes([0, 0, it[0], it[1]]));
    let sum = !((words.sum::<u32>() % 0xffff) as u16);
    request[2..4].copy_from_slice(&sum.to_be_bytes());
    request.resize(length, 0);
    request
}

/// What has come of the probes to one peer.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) sent: u32,
    pub(super) answered: u32,
    /// An answer came in fragments.
    pub(super) is_fragmented: bool,
}

struct Probe {
    socket: UdpSocket,
    is_ipv4: bool,
    request: Vec<u8>,
    tally: Tally,
    /// Nothing has come since the last send.
    is_awaited: bool,
}

impl Probe {
    /// `size` is that of the IP packet.
    fn open(&(to, size): &(SocketAddr, u32)) -> io::Result<Self> {
        let is_ipv4 = to.is_ipv4();
        let length = size.max(SMALLEST) as usize - if is_ipv4 { 20 } else { 40 };
        let (socket, request) = if *MAY_PING {
            let socket = icmp_socket(to)?;
            socket.connect(to)?;
            syscalls::report_fragments(socket.as_fd(), is_ipv4)?;
            let request = echo_request(&socket, is_ipv4, length);
            (socket, request)
        } else {
            (stack::udp_socket(to)?, vec![0; length - HEADER])
        };
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            is_ipv4,
            request,
            tally: Tally::default(),
            is_awaited: false,
        })
    }

    fn send(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        // An ICMP error for an earlier one would fail this.
        if self.tally.sent > self.tally.answered {
            self.collect(buffer);
        }
        match self.socket.send(&self.request) {
            // Earlier ones are still waiting for the peer.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(_) => self.tally.sent += 1,
        }
        self.is_awaited = true;
        Ok(())
    }

    fn is_reply(&self, packet: &[u8]) -> bool {
        // A raw IPv4 socket puts the IP header in front.
        let start = if self.is_ipv4 && packet.first() == Some(&0x45) {
            20
        } else {
            0
        };
        let reply = packet.get(start..).unwrap_or_default();
        reply.first() == Some(&if self.is_ipv4 { 0 } else { 129 })
            && reply.get(HEADER..) == Some(&self.request[HEADER..])
    }

    /// Takes what has arrived.
    fn collect(&mut self, buffer: &mut [u8]) {
        loop {
            let is_answer = match syscalls::receive(self.socket.as_fd(), buffer) {
                Ok((length, is_fragmented)) if !*MAY_PING || self.is_reply(&buffer[..length]) => {
                    self.tally.is_fragmented |= is_fragmented;
                    true
                }
                Ok(_) => continue,
                Err(error) => !*MAY_PING && error.kind() == io::ErrorKind::ConnectionRefused,
            };
            if !is_answer {
                return;
            }
            self.tally.answered = self.tally.sent.min(self.tally.answered + 1);
            self.is_awaited = false;
        }
    }
}

/// Takes answers until no probe is `lacking` one, or the time is up.
fn wait(
    probes: &mut [io::Result<Probe>],
    lacking: impl Fn(&Probe) -> bool,
    time: Duration,
    buffer: &mut [u8],
) {
    let deadline = Instant::now() + time;
    loop {
        let waiting = Vec::from_iter(probes.iter_mut().flatten().filter(|it| lacking(it)));
        let mut files = Vec::from_iter(
            waiting
                .iter()
                .map(|it| PollFd::new(&it.socket, PollFlags::IN)),
        );
        let ms = deadline
            .saturating_duration_since(Instant::now())
            .as_millis() as i32;
        if files.is_empty() || poll(&mut files, ms).unwrap_or(0) == 0 {
            return;
        }
        let is_ready = Vec::from_iter(files.iter().map(|it| !it.revents().is_empty()));
        let ready = waiting
            .into_iter()
            .zip(is_ready)
            .filter(|(_, is_ready)| *is_ready);
        ready.for_each(|(probe, _)| probe.collect(buffer));
        if ms == 0 {
            return;
        }
    }
}

/// How to probe.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// How many probes each peer gets.
    pub(super) tries: u32,
    /// Whether a peer gets them all, even once it has answered.
    pub(super) is_counting: bool,
    /// The longest wait for answers before the next try.
    pub(super) pause: Duration,
    /// The same after the last.
    pub(super) patience: Duration,
    /// No further try starts after this.
    pub(super) until: Instant,
}

fn exchange_some(packets: &[(SocketAddr, u32)], plan: Plan) -> Vec<io::Result<Tally>> {
    let mut probes = Vec::from_iter(packets.iter().map(Probe::open));
    let buffer = &mut vec![0; 1 << 16];
    let pause = LEAST_PAUSE.max(plan.pause / packets.len().div_ceil(BURST) as u32);
    for _ in (0..plan.tries).take_while(|&tried| tried == 0 || Instant::now() < plan.until) {
        for burst in probes.chunks_mut(BURST) {
            for slot in &mut *burst {
                let probe = slot
                    .as_mut()
                    .ok()
                    .filter(|it| plan.is_counting || it.tally.answered == 0);
                if let Some(Err(error)) = probe.map(|it| it.send(buffer)) {
                    *slot = Err(error);
                }
            }
            wait(burst, |it| it.is_awaited, pause, buffer);
        }
    }
    let wanted = |it: &Probe| if plan.is_counting { it.tally.sent } else { 1 };
    wait(
        &mut probes,
        |it| it.tally.answered < wanted(it),
        plan.patience,
        buffer,
    );
    probes.into_iter().map(|it| Ok(it?.tally)).collect()
}

/// Sends IP packets of these sizes to these addresses. An error says why this host could not send.
pub(super) fn exchange(packets: &[(SocketAddr, u32)], plan: Plan) -> Vec<io::Result<Tally>> {
    packets
        .chunks(MAX_OPEN)
        .flat_map(|some| exchange_some(some, plan))
        .collect()
}
