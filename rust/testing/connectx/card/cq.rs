// SPDX-License-Identifier: GPL-2.0

//! Completion queues and their entries.

use crate::{ifc::BigEndian, memory::Ring, packet::Headers, rss::Hash};
use std::time::Duration;

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalProtection = 0x04,
    Flushed = 0x05,
    RemoteInvalidRequest = 0x12,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    RnrRetriesExceeded = 0x16,
}

/// Offsets in an entry.
const RSS_HASH: usize = 12;
const RSS_HASH_TYPE: usize = 16;
const PATH_BITS: usize = 17;
const CHECKSUM: usize = 20;
const SLID: usize = 22;
const SOURCE: usize = 24;
const VERDICT: usize = 28;
const SRQ: usize = 32;
const PKEY: usize = 36;
const BYTE_COUNT: usize = 44;
const TIMESTAMP: usize = 48;
const SYNDROME: usize = 55;
const OPCODE_QPN: usize = 56;
const COUNTER: usize = 60;
const TYPE_OWNER: usize = 63;

/// The types of entry.
const SENT: u8 = 0x00;
const RECEIVED: u8 = 0x20;
const SEND_FAILED: u8 = 0xd0;
const RECEIVE_FAILED: u8 = 0xe0;

/// A completion queue entry in the making.
pub struct Cqe([u8; 64]);

impl Cqe {
    fn new(kind: u8, opcode_qpn: u32, counter: u16) -> Self {
        let mut entry = [0; 64];
        entry.put32(OPCODE_QPN, opcode_qpn);
        entry.put16(COUNTER, counter);
        entry[TYPE_OWNER] = kind;
        Self(entry)
    }

    pub fn sent(qpn: u32, opcode: u8, counter: u16) -> Self {
        Self::new(SENT, (u32::from(opcode) << 24) | qpn, counter)
    }

    /// `srq` is zero for a queue that is not shared.
    pub fn received(qpn: u32, srq: u32, counter: u16, len: usize) -> Self {
        let mut cqe = Self::new(RECEIVED, qpn, counter);
        cqe.0.put32(SRQ, srq);
        cqe.0.put32(BYTE_COUNT, len as u32);
        cqe
    }

    pub fn failed(mut self, syndrome: Syndrome) -> Self {
        self.0[SYNDROME] = syndrome as u8;
        self.0[TYPE_OWNER] = if self.0[TYPE_OWNER] == SENT {
            SEND_FAILED
        } else {
            RECEIVE_FAILED
        };
        self
    }

    pub fn set_sender(&mut self, headers: &Headers, path_bits: u8) {
        let flags = (u32::from(headers.grh.is_some()) << 4) | u32::from(headers.service_level);
        self.0.put32(SOURCE, (flags << 24) | headers.source_qpn);
        self.0.put16(SLID, headers.slid);
        self.0.put32(PKEY, headers.pkey.into());
        self.0[PATH_BITS] = path_bits;
    }

    pub fn set_checksums_verified(&mut self) {
        const LAYERS_2_3_AND_4: u8 = 0b111;
        self.0[VERDICT] = LAYERS_2_3_AND_4;
    }

    pub fn set_sum_and_hash(&mut self, sum: u16, hash: Hash) {
        self.0.put16(CHECKSUM, sum);
        self.0.put32(RSS_HASH, hash.value);
        self.0[RSS_HASH_TYPE] = hash.kind;
    }

    pub(super) fn set_timestamp(&mut self, clock: u64) {
        self.0.put64(TIMESTAMP, clock);
    }

    pub(super) fn is_error(&self) -> bool {
        self.0[TYPE_OWNER] >= SEND_FAILED
    }

    /// The finished entry, with the ownership bit that its place in the ring calls for.
    pub(super) fn into_entry(mut self, owner: u8) -> [u8; 64] {
        self.0[TYPE_OWNER] |= owner;
        self.0
    }
}

pub struct Cq {
    pub(super) ring: Ring,
    /// The address of the driver's consumer counter.
    pub(super) record: u64,
    pub(super) eq: u32,
    pub(super) producer: u32,
    /// The consumer counter that the driver gave when it armed the queue.
    pub(super) armed_at: Option<u32>,
    pub(super) events: u32,
    /// An event waits for this many completions, or for this long after the first.
    pub(super) moderation: (u32, Duration),
    pub(super) is_moderating: bool,
}
