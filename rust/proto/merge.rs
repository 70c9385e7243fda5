// SPDX-License-Identifier: GPL-2.0

//! Joining consecutive TCP segments into one packet, which is the reverse of [`crate::segment`].
//!
//! Segments are joined only if cutting the result up gives them back byte for byte, so a router may
//! forward it. That is GRO's rule too, and what is refused here can still go to GRO.

use crate::{
    frame::EtherType,
    segment::{checksum, sum, Headers, IPV4_LEN, IPV6_LEN},
};

const TCP_LEN: usize = 20;
const MAX_OPTIONS: usize = 40;
/// The options of nearly every segment: a timestamp and its padding.
const USUAL_OPTIONS: usize = 12;
const PUSH: u8 = 0x08;
const ACK: u8 = 0x10;

/// What a segment adds to a [`Run`].
#[derive(Clone, Copy)]
pub struct Payload {
    len: u16,
    push: bool,
}

/// The most that a run may come to.
#[derive(Clone, Copy)]
pub struct Limit {
    /// The length of the joined packet, with its IP header.
    pub bytes: u16,
    /// Its segments.
    pub segments: u16,
}

/// Consecutive segments of one connection, with data and no flag but ACK and PSH. All but the last
/// have the same size.
pub struct Run {
    protocol: EtherType,
    shape: Headers,
    /// The first segment's headers, each at the start of its array.
    ip: [u8; IPV6_LEN],
    tcp: [u8; TCP_LEN],
    options: [u8; MAX_OPTIONS],
    /// The sum of the pseudo-header, less its length.
    pseudo_header: u64,
    size: u16,
    /// How many segments the limit allows.
    most: u16,
    count: u16,
    /// The payload so far.
    len: u32,
    last: Payload,
}

/// The IPv4 IDs of the packets that have gone to GRO one by one, and perhaps some others.
///
/// GRO takes a packet that follows another with the same ID for a sign that the flow's ID is fixed,
/// and gives that ID to every segment when it forwards them. It looks only at the first ID of a
/// joined packet, so one that repeats an ID must not meet the earlier packet there.
#[derive(Default)]
pub struct SingleIds(u64);

impl SingleIds {
    /// The bit that stands for the ID of `packet`, or none.
    #[inline(always)]
    fn bit(protocol: EtherType, packet: &[u8]) -> u64 {
        match (protocol, packet.get(5)) {
            (EtherType::IPV4, Some(low_byte)) => 1 << (low_byte % 64),
            _ => 0,
        }
    }

    /// Notes a packet that goes to GRO by itself.
    #[inline(always)]
    pub fn add(&mut self, protocol: EtherType, packet: &[u8]) {
        self.0 |= Self::bit(protocol, packet);
    }

    /// Returns whether GRO must be flushed before it gets `run`, and if so forgets every ID.
    pub fn take_conflict(&mut self, run: &Run) -> bool {
        self.take_conflict_with(run.protocol, &run.ip)
    }

    /// The same for a packet of several segments.
    pub fn take_conflict_with(&mut self, protocol: EtherType, packet: &[u8]) -> bool {
        let conflicts = self.0 & Self::bit(protocol, packet) != 0;
        if conflicts {
            self.0 = 0;
        }
        conflicts
    }
}

#[inline(always)]
fn sequence(tcp: &[u8; TCP_LEN]) -> u32 {
    u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]])
}

impl Run {
    /// An empty run for segments like `first`, unless none could follow that. The caller must still
    /// offer `first` to [`Self::accepts`].
    pub fn new(protocol: EtherType, first: &[u8], limit: Limit) -> Option<Self> {
        let shape = Headers::parse(protocol, first).filter(|shape| !shape.is_udp())?;
        let (headers, payload) = first.split_at_checked(shape.size())?;
        let (ip, transport) = headers.split_at_checked(shape.checksum_place().0)?;
        let (tcp, options) = transport.split_first_chunk::<TCP_LEN>()?;
        let size = u16::try_from(payload.len()).ok()?;
        let room = limit.bytes.checked_sub(headers.len() as u16)?;
        let most = room.checked_div(size)?.min(limit.segments);
        if most < 2 || tcp[12] & 0x0f != 0 || tcp[13] != ACK {
            return None;
        }
        let mut this = Self {
            protocol,
            shape,
            ip: [0; IPV6_LEN],
            tcp: *tcp,
            options: [0; MAX_OPTIONS],
            pseudo_header: shape.pseudo_header(ip)?,
            size,
            most,
            count: 0,
            len: 0,
            last: Payload {
                len: size,
                push: false,
            },
        };
        this.ip.get_mut(..ip.len())?.copy_from_slice(ip);
        this.options
            .get_mut(..options.len())?
            .copy_from_slice(options);
        Some(this)
    }

    /// What `packet` adds, if it is the next segment of a run that [`Self::is_open`]. All of its headers
    /// must be the first's, but for the lengths, the checksums, PSH and the two numbers that count up.
    ///
    /// Unless its TCP checksum is known to be right, `add_up` gives the ones' complement sum of bytes.
    #[inline(always)]
    pub fn accepts(
        &self,
        protocol: EtherType,
        packet: &[u8],
        add_up: Option<impl FnOnce(&[u8]) -> u32>,
    ) -> Option<Payload> {
        if protocol != self.protocol {
            return None;
        }
        let transport = match protocol {
            EtherType::IPV4 => self.behind_ipv4(packet)?,
            _ => self.behind_ipv6(packet)?,
        };
        let ((new, rest), old) = (transport.split_first_chunk::<TCP_LEN>()?, &self.tcp);
        let (options, payload) =
            rest.split_at_checked(usize::from(old[12] >> 2).wrapping_sub(TCP_LEN))?;
        let follows = (1..=self.size.into()).contains(&payload.len())
            && new[..4] == old[..4]
            && sequence(new) == sequence(old).wrapping_add(self.len)
            && new[8..12] == old[8..12]
            && (new[12], new[13] & !PUSH) == (old[12], ACK)
            && new[14..16] == old[14..16]
            && new[18..] == old[18..]
            && match <&[u8; USUAL_OPTIONS]>::try_from(options) {
                Ok(options) => *options == self.options[..USUAL_OPTIONS],
                Err(_) => self.options.starts_with(options),
            };
        let is_intact = |bytes| self.checksum(transport.len() as u16, bytes) == [0; 2];
        (follows && add_up.is_none_or(|add_up| is_intact(add_up(transport)))).then_some(Payload {
            len: payload.len() as u16,
            push: new[13] & PUSH != 0,
        })
    }

    /// What follows the header of an IPv4 packet, if that is right for the next segment.
    #[inline(always)]
    fn behind_ipv4<'a>(&self, packet: &'a [u8]) -> Option<&'a [u8]> {
        let ((new, rest), old) = (packet.split_first_chunk::<IPV4_LEN>()?, &self.ip);
        let id = u16::from_be_bytes([old[4], old[5]]).wrapping_add(self.count);
        let follows = new[..2] == old[..2]
            && usize::from(u16::from_be_bytes([new[2], new[3]])) == packet.len()
            && new[4..6] == id.to_be_bytes()
            && new[6..10] == old[6..10]
            && new[12..] == old[12..IPV4_LEN]
            && checksum(sum(new)) == [0; 2];
        follows.then_some(rest)
    }

    #[inline(always)]
    fn behind_ipv6<'a>(&self, packet: &'a [u8]) -> Option<&'a [u8]> {
        let ((new, rest), old) = (packet.split_first_chunk::<IPV6_LEN>()?, &self.ip);
        // The compiler would call `memcmp` for more than 16 bytes at a time.
        let follows = new[..4] == old[..4]
            && usize::from(u16::from_be_bytes([new[4], new[5]])) == rest.len()
            && new[6..8] == old[6..8]
            && new[8..24] == old[8..24]
            && new[24..] == old[24..];
        follows.then_some(rest)
    }

    /// The checksum of `len` bytes of TCP that add up to `bytes`.
    #[inline(always)]
    fn checksum(&self, len: u16, bytes: u32) -> [u8; 2] {
        let rest = u64::from(len.to_be()).wrapping_add(bytes.into());
        checksum(self.pseudo_header.wrapping_add(rest))
    }

    /// Counts a segment in.
    #[inline(always)]
    pub fn add(&mut self, payload: Payload) {
        self.count = self.count.wrapping_add(1);
        self.len = self.len.wrapping_add(payload.len.into());
        self.last = payload;
    }

    /// Whether another segment can follow.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.last.push && self.last.len == self.size && self.count < self.most
    }

    /// The protocol of its packets.
    pub fn protocol(&self) -> EtherType {
        self.protocol
    }

    /// The shape of their headers.
    #[inline(always)]
    pub fn shape(&self) -> Headers {
        self.shape
    }

    /// How many segments it has, and the payload of each but the last.
    pub fn segments(&self) -> (u16, u16) {
        (self.count, self.size)
    }

    /// Turns a copy of the first segment's headers into those of the joined packet. As in any packet that is
    /// yet to be segmented, the TCP checksum covers the pseudo-header alone.
    pub fn finish(&self, copy: &mut [u8]) -> Option<()> {
        let (ip, tcp) = copy
            .get_mut(..self.shape.size())?
            .split_at_mut_checked(self.shape.checksum_place().0)?;
        let len = u16::try_from(self.len + tcp.len() as u32).ok()?;
        let [high, low] = self.checksum(len, 0);
        let tcp = tcp.first_chunk_mut::<TCP_LEN>()?;
        tcp[16..18].copy_from_slice(&[!high, !low]);
        if self.last.push {
            tcp[13] |= PUSH;
        }
        if let Some(ip) = ip.first_chunk_mut::<IPV6_LEN>() {
            ip[4..6].copy_from_slice(&len.to_be_bytes());
            return Some(());
        }
        let ip = ip.first_chunk_mut::<IPV4_LEN>()?;
        ip[2..4].copy_from_slice(&len.checked_add(IPV4_LEN as u16)?.to_be_bytes());
        ip[10..12].fill(0);
        let check = checksum(sum(ip));
        ip[10..12].copy_from_slice(&check);
        Some(())
    }
}
