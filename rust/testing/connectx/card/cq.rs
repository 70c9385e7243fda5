// SPDX-License-Identifier: GPL-2.0

//! Completion queues: their entries, arming and moderation.

use super::{objects::Kind, Card, Timer};
use crate::{
    ifc::BigEndian,
    memory::{Pages, Ring},
    packet::Headers,
    rss::Hash,
};
use anyhow::{ensure, Context, Result};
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

    fn is_error(&self) -> bool {
        self.0[TYPE_OWNER] >= SEND_FAILED
    }
}

pub struct Cq {
    ring: Ring,
    /// The address of the driver's consumer counter.
    record: u64,
    eq: u32,
    producer: u32,
    /// The consumer counter that the driver gave when it armed the queue.
    armed_at: Option<u32>,
    events: u32,
    /// An event waits for this many completions, or for this long after the first.
    moderation: (u32, Duration),
    is_moderating: bool,
}

fn moderation(context: &[u8]) -> (u32, Duration) {
    (
        get!(context, cqc.cq_max_count),
        Duration::from_micros(get64!(context, cqc.cq_period)),
    )
}

impl Card {
    pub(super) fn create_cq(&mut self, input: &[u8]) -> Result<u32> {
        let context = &bytes!(input, create_cq_in.cq_context);
        ensure!(
            get!(context, cqc.cqe_sz) == 0,
            "entries must be of 64 bytes"
        );
        let pages = Pages {
            addresses: &from!(input, create_cq_in.pas),
            log_size_in_4k: get!(context, cqc.log_page_size),
        };
        let cq = Cq {
            ring: Ring::new(pages, 0, get!(context, cqc.log_cq_size), 6)?,
            record: get64!(context, cqc.dbr_addr),
            eq: get!(context, cqc.c_eqn_or_apu_element),
            producer: 0,
            armed_at: None,
            events: 0,
            moderation: moderation(context),
            is_moderating: false,
        };
        let number = self
            .context
            .objects
            .create(Kind::Cq, &[(Kind::Eq, cq.eq)])?;
        self.context.cqs.insert(number, cq);
        Ok(number)
    }

    fn cq(&mut self, number: u32) -> Result<&mut Cq> {
        self.context
            .cqs
            .get_mut(&number)
            .with_context(|| format!("CQ {number:#x} does not exist"))
    }

    pub(super) fn modify_cq(&mut self, number: u32, input: &[u8]) -> Result<()> {
        const PERIOD_AND_COUNT: u8 = 0b11;

        ensure!(
            get!(input, modify_cq_in.op_mod) == 0,
            "a CQ cannot be resized"
        );
        // A change of the timer's mode alone has no effect here.
        let chosen = &bytes!(input, modify_cq_in.modify_field_select_resize_field_select);
        if chosen
            .last()
            .is_some_and(|fields| fields & PERIOD_AND_COUNT == 0)
        {
            return Ok(());
        }
        let (count, period) = moderation(&bytes!(input, modify_cq_in.cq_context));
        self.cq(number)?.moderation = (count, period);
        self.counters.cq_modifies += 1;
        self.counters.last_cq_count = count.into();
        self.counters.last_cq_period = period.as_micros() as u64;
        Ok(())
    }

    pub(super) fn arm_cq(&mut self, number: u32, doorbell: u32) -> Result<()> {
        const SOLICITED_ONLY: u32 = 1 << 24;

        ensure!(
            doorbell & SOLICITED_ONLY == 0,
            "a CQ cannot wait for solicited events"
        );
        let cq = self.cq(number)?;
        // The driver numbers its requests by the events that it has seen. If this one is behind,
        // the event that it asks for is on its way already.
        if (doorbell >> 28) & 3 == cq.events & 3 {
            cq.armed_at = Some(doorbell & 0xff_ffff);
        }
        self.notify(number)
    }

    pub fn complete(&mut self, number: u32, mut cqe: Cqe) -> Result<()> {
        self.counters.completions += 1;
        if cqe.is_error() {
            self.counters.error_completions += 1;
        } else {
            cqe.0.put64(TIMESTAMP, self.clock());
        }
        let cq = self
            .context
            .cqs
            .get_mut(&number)
            .context("the CQ does not exist")?;
        let unread = cq.producer.wrapping_sub(self.memory.record(cq.record)?) & 0xff_ffff;
        ensure!(unread < cq.ring.size(), "CQ {number:#x} overran");
        cqe.0[TYPE_OWNER] |= cq.ring.owner(cq.producer);
        self.memory.hand_over(cq.ring.entry(cq.producer), &cqe.0)?;
        cq.producer = cq.producer.wrapping_add(1);
        self.notify(number)
    }

    /// Raises the event of a queue that is armed and not empty, as soon as its moderation allows.
    fn notify(&mut self, number: u32) -> Result<()> {
        let cq = self.cq(number)?;
        let waiting = cq
            .armed_at
            .map_or(0, |at| cq.producer.wrapping_sub(at) & 0xff_ffff);
        let (count, period) = cq.moderation;
        if waiting == 0 {
            return Ok(());
        }
        if period.is_zero() || (1..=waiting).contains(&count) {
            return self.raise_completion_event(number);
        }
        if !std::mem::replace(&mut cq.is_moderating, true) {
            self.start_timer(Timer::Moderation(number), period);
        }
        Ok(())
    }

    pub fn end_moderation(&mut self, number: u32) -> Result<()> {
        match self.context.cqs.get(&number) {
            Some(cq) if cq.is_moderating => self.raise_completion_event(number),
            _ => Ok(()),
        }
    }

    fn raise_completion_event(&mut self, number: u32) -> Result<()> {
        self.stop_timer(Timer::Moderation(number));
        self.counters.cq_events += 1;
        let cq = self.cq(number)?;
        (cq.armed_at, cq.is_moderating) = (None, false);
        cq.events = cq.events.wrapping_add(1);
        let eq = cq.eq;
        self.report_completion(eq, number)
    }
}
