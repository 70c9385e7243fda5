// SPDX-License-Identifier: GPL-2.0

//! Send queues, and the work requests in them.

use super::mkey::Segment;
use crate::{
    ifc::BigEndian,
    memory::{Memory, Ring},
};
use anyhow::{bail, ensure, Context, Result};

/// A work request is made of units of 16 bytes, and fills whole blocks of 64.
const UNIT: usize = 16;
pub const LOG_BLOCK: u32 = 6;
const BLOCK: usize = 1 << LOG_BLOCK;

const NOP: u8 = 0x00;
const SEND: u8 = 0x0a;
const LSO: u8 = 0x0e;

/// Offsets in a datagram's request, after the control segment.
const ADDRESS: usize = 16;
const AFTER_ADDRESS: usize = 64;
const CHECKSUM_FLAGS: usize = 84;
const MSS: usize = 86;
const HEADER_LEN: usize = 92;
const HEADER: usize = 94;

pub struct SendQueue {
    ring: Ring,
    /// The address of the driver's producer counter.
    record: u64,
    consumer: u16,
}

impl SendQueue {
    /// `records` is the address of the receive queue's counter, which that of the sends follows.
    pub fn new(ring: Ring, records: u64) -> Self {
        Self {
            ring,
            record: records + 4,
            consumer: 0,
        }
    }

    pub fn reset(&mut self) {
        self.consumer = 0;
    }

    /// The oldest request of queue `number`, which stays in the queue.
    pub fn peek(&self, memory: &Memory, number: u32) -> Result<Option<Wqe>> {
        let posted = usize::from((memory.record(self.record)? as u16).wrapping_sub(self.consumer));
        if posted == 0 {
            return Ok(None);
        }
        ensure!(
            posted <= self.ring.size() as usize,
            "send queue {number:#x} overran"
        );
        let block = |index: usize| {
            memory.array::<BLOCK>(self.ring.entry(u32::from(self.consumer) + index as u32))
        };
        let mut bytes = block(0)?.to_vec();
        let len = usize::from(bytes[7] & 0x3f) * UNIT;
        let is_next = bytes.be16(1) == self.consumer && bytes.be32(4) >> 8 == number;
        ensure!(
            is_next && (1..=posted * BLOCK).contains(&len),
            "send queue {number:#x} has a malformed request"
        );
        for index in 1..len.div_ceil(BLOCK) {
            bytes.extend(block(index)?);
        }
        bytes.truncate(len);
        Ok(Some(Wqe(bytes)))
    }

    pub fn pop(&mut self, wqe: &Wqe) {
        self.consumer = self
            .consumer
            .wrapping_add(wqe.0.len().div_ceil(BLOCK) as u16);
    }
}

/// A work request.
pub struct Wqe(Vec<u8>);

/// The segments that a queue's requests have before their data.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Connected,
    Datagram,
    /// A datagram with a segment that asks for offloads.
    Offloaded,
}

/// The address vector of a datagram.
pub struct Address<'a>(&'a [u8]);

impl Address<'_> {
    pub fn qkey(&self) -> u32 {
        self.0.be32(0)
    }
    pub fn qpn(&self) -> u32 {
        self.0.be32(8) & 0xff_ffff
    }
    pub fn service_level(&self) -> u8 {
        self.0[12] & 0xf
    }
    pub fn path_bits(&self) -> u8 {
        self.0[13] & 0x7f
    }
    pub fn dlid(&self) -> u16 {
        self.0.be16(14)
    }
    pub fn traffic_class(&self) -> u8 {
        self.0[26]
    }
    pub fn hop_limit(&self) -> u8 {
        self.0[27]
    }
    /// The index of the source GID, if the datagram has a GRH.
    pub fn gid_index(&self) -> Option<usize> {
        let word = self.0.be32(28);
        (word & (1 << 30) != 0).then_some((word >> 20) as usize & 0xff)
    }
    pub fn flow_label(&self) -> u32 {
        self.0.be32(28) & 0xf_ffff
    }
    pub fn dgid(&self) -> [u8; 16] {
        self.0.array(32)
    }
}

/// What a work request gives to send.
#[derive(Default)]
pub struct Message {
    pub bytes: Vec<u8>,
    pub wants_ip_checksum: bool,
    pub wants_transport_checksum: bool,
    /// For large send offload, the length of the header and the size of a segment.
    pub lso: Option<(usize, usize)>,
}

impl Wqe {
    pub fn opcode(&self) -> u8 {
        self.0[3]
    }

    pub fn counter(&self) -> u16 {
        self.0.be16(1)
    }

    pub fn is_signalled(&self) -> bool {
        self.0[11] & 0x08 != 0
    }

    pub fn is_nop(&self) -> bool {
        self.opcode() == NOP
    }

    pub fn address(&self) -> Result<Address<'_>> {
        self.0
            .get(ADDRESS..AFTER_ADDRESS)
            .map(Address)
            .context("a datagram has no address")
    }

    /// Starts a message from the offload segment, and returns where the data segments begin.
    fn offloads(&self, message: &mut Message) -> Result<usize> {
        let header = self
            .0
            .get(..HEADER)
            .map(|fixed| usize::from(fixed.be16(HEADER_LEN)));
        let header = header.and_then(|len| self.0.get(HEADER..HEADER + len));
        let header = header.context("a request ends within its offload segment")?;
        message.bytes.extend(header);
        message.wants_ip_checksum = self.0[CHECKSUM_FLAGS] & 0x40 != 0;
        message.wants_transport_checksum = self.0[CHECKSUM_FLAGS] & 0x80 != 0;
        message.lso = (self.opcode() == LSO).then(|| (header.len(), self.0.be16(MSS).into()));
        Ok((HEADER + header.len()).next_multiple_of(UNIT))
    }

    /// Returns the part of the message that is in the request, and the list of the rest.
    pub(super) fn parse(&self, format: Format) -> Result<(Message, Vec<Segment>)> {
        const INLINE: u32 = 1 << 31;

        let mut message = Message::default();
        let start = match (format, self.opcode()) {
            (Format::Connected, SEND) => UNIT,
            (Format::Datagram, SEND) => AFTER_ADDRESS,
            (Format::Offloaded, SEND | LSO) => self.offloads(&mut message)?,
            (_, opcode) => bail!("this queue has no operation {opcode:#x}"),
        };
        let data = self.0.get(start..).context("a request is too short")?;
        if !data.is_empty() && data.be32(0) & INLINE != 0 {
            let inline = data[4..].get(..(data.be32(0) & !INLINE) as usize);
            message
                .bytes
                .extend(inline.context("a request ends within its inline data")?);
            return Ok((message, Vec::new()));
        }
        Ok((
            message,
            data.chunks_exact(UNIT).map(Segment::parse).collect(),
        ))
    }
}
