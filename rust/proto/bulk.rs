// SPDX-License-Identifier: GPL-2.0

//! Bulk connections, on which TCP crosses unsegmented and unsummed: their handshake, their messages,
//! and when to ask for one. `Documentation/bulk.md` specifies them.

use crate::{
    address::Qpn,
    frame::{EtherType, HEADER_LEN},
    segment::{self, Headers},
    time::Time,
};

/// The most connections to one peer. Each is a *lane*, which carries a fixed share of the flows.
pub const LANES: usize = 8;
/// The most segments that one message can stand for.
pub const MAX_SEGMENTS: u32 = 64;

/// The service on which the interface with datagram queue pair `qpn` listens.
pub fn service_id(qpn: Qpn) -> u64 {
    0x1000_5253_0000_0000 | u64::from(qpn.get())
}

/// The private data of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The sender's datagram queue pair.
    pub qpn: Qpn,
    /// A request replaces the same peer's connection with this number.
    pub lane: u8,
    /// The requester is in connected mode, so its segments may be larger than datagrams.
    pub connected_mode: bool,
    /// The longest IP packet that the sender can receive in one message.
    pub room: u16,
}

impl Hello {
    const VERSION: u8 = 1;
    /// Less would not hold the largest datagram.
    const LEAST_ROOM: u16 = 10240;

    /// Reads a request. The reply tells a requester of a later version to use ours.
    pub fn parse_request(data: [u8; 8]) -> Option<Self> {
        let [version, a, b, c, lane, flags, high, low] = data;
        let this = Self {
            qpn: Qpn::new(u32::from_be_bytes([0, a, b, c])),
            lane,
            connected_mode: flags & 1 != 0,
            room: u16::from_be_bytes([high, low]),
        };
        (version >= Self::VERSION && this.qpn.is_ordinary() && usize::from(lane) < LANES)
            .then_some(this)
    }

    /// Reads the reply to a request of ours.
    pub fn parse_reply(data: [u8; 8]) -> Option<Self> {
        Self::parse_request(data)
            .filter(|it| data[0] == Self::VERSION && it.room >= Self::LEAST_ROOM)
    }

    /// Writes either.
    pub fn to_bytes(self) -> [u8; 8] {
        let ([_, a, b, c], [high, low]) = (self.qpn.get().to_be_bytes(), self.room.to_be_bytes());
        let flags = self.connected_mode.into();
        [Self::VERSION, a, b, c, self.lane, flags, high, low]
    }
}

/// The lane of a packet's flow, if it is TCP. Both directions have the same. The hash has no key, since
/// a collision only makes two flows share a connection.
#[inline(always)]
pub fn lane_of(protocol: EtherType, packet: &[u8]) -> Option<usize> {
    /// 2³² divided by the golden ratio, which spreads consecutive ports evenly.
    const MULTIPLIER: u32 = 0x9e37_79b9;

    let [a, b, c, d] = *packet
        .get(Headers::tcp_start(protocol, packet)?..)?
        .first_chunk()?;
    // Linux gives the clients of a server every second port.
    let ports = (u32::from(u16::from_be_bytes([a, b])) + u32::from(u16::from_be_bytes([c, d]))) / 2;
    Some((ports.wrapping_mul(MULTIPLIER) >> (u32::BITS - LANES.ilog2())) as usize)
}

/// What a message's header says of its packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It is as a datagram would have carried it.
    Finished,
    /// It is one TCP segment, whose checksum has been left out.
    Unsummed,
    /// It is TCP without a checksum, and stands for segments with this much payload, which is over 1.
    Whole(u16),
}

impl Form {
    /// Reads the wire's header.
    #[inline]
    pub fn parse(header: &[u8; HEADER_LEN]) -> Self {
        match u16::from_be_bytes([header[2], header[3]]) {
            0 => Self::Finished,
            1 => Self::Unsummed,
            size => Self::Whole(size),
        }
    }

    /// Writes it into the wire's header.
    #[inline]
    pub fn write(self, header: &mut [u8; HEADER_LEN]) {
        let field = match self {
            Self::Finished => 0,
            Self::Unsummed => 1,
            Self::Whole(size) => size,
        };
        header[2..].copy_from_slice(&field.to_be_bytes());
    }
}

/// A TCP packet whose checksum is left for later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsummed {
    /// The shape of its headers.
    pub headers: Headers,
    /// How many segments it stands for.
    pub count: u16,
    /// The payload of each but the last.
    pub size: u16,
    /// What its checksum field holds until the checksum is finished: the sum of the pseudo-header.
    seed: [u8; 2],
}

impl Unsummed {
    /// Checks a packet of `len` bytes that begins with `start`. Nothing in it is trusted.
    #[inline]
    pub fn parse(protocol: EtherType, form: Form, start: &[u8], len: usize) -> Option<Self> {
        let headers = Headers::parse(protocol, start).filter(|it| !it.is_udp())?;
        let (ip, _) = start.split_at_checked(headers.checksum_place().0)?;
        let payload = u16::try_from(len)
            .ok()?
            .checked_sub(headers.size() as u16)?;
        let (count, size) = match form {
            Form::Whole(size @ 1..) if size < payload => (payload.div_ceil(size), size),
            _ => (1, payload),
        };
        let length = u64::from(((len - ip.len()) as u16).to_be());
        let [high, low] = segment::checksum(headers.pseudo_header(ip)? + length);
        (headers.stated_len(ip)? == len && u32::from(count) <= MAX_SEGMENTS).then_some(Self {
            headers,
            count,
            size,
            seed: [!high, !low],
        })
    }

    /// The MTU that its segments need.
    #[inline]
    pub fn longest(&self) -> u32 {
        self.headers.size() as u32 + u32::from(self.size)
    }

    fn field(&self) -> core::ops::Range<usize> {
        let (start, offset) = self.headers.checksum_place();
        start + offset..start + offset + 2
    }

    /// Whether finishing the checksum of `packet` as it stands would give a right one.
    #[inline]
    pub fn is_seeded(&self, packet: &[u8]) -> bool {
        packet.get(self.field()) == Some(&self.seed)
    }

    /// Makes that true.
    #[inline]
    pub fn seed(&self, packet: &mut [u8]) -> Option<()> {
        packet.get_mut(self.field())?.copy_from_slice(&self.seed);
        Some(())
    }
}

/// How long a peer is left alone after its bulk connections have come to nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rest {
    until: Option<Time>,
    /// Setbacks since a connection last worked well.
    setbacks: u8,
}

impl Rest {
    /// The peer refused: it has another driver, wants none, or has no room. This lasts 1 to 17 minutes.
    pub fn refused(&mut self, now: Time, entropy: u32) {
        self.start(now, 64_000 << self.setbacks.min(4), entropy);
    }

    /// A request went unanswered, or a connection broke. This lasts 1 to 64 seconds. The lanes that
    /// one fault breaks count once.
    pub fn failed(&mut self, now: Time, entropy: u32) {
        if self.until(now).is_none() {
            self.start(now, 1_000 << self.setbacks.min(6), entropy);
        }
    }

    /// Hosts that failed together must not return together.
    fn start(&mut self, now: Time, ms: u32, entropy: u32) {
        self.until = Some(now.after(ms - entropy % (ms / 16)));
        self.setbacks = self.setbacks.saturating_add(1);
    }

    /// A connection has worked for some time.
    pub fn forgive(&mut self) {
        self.setbacks = 0;
    }

    /// When the peer may be asked again, unless it may now.
    pub fn until(&self, now: Time) -> Option<Time> {
        self.until.filter(|&until| now < until)
    }
}
