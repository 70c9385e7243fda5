// SPDX-License-Identifier: GPL-2.0

//! Receive queues: those of QPs and of channels, which are rings, and shared ones, which are lists.

use super::{command::END_OF_LIST_KEY, cq::Syndrome, mkey::Segment, objects::Kind, Card};
use crate::{
    counters::Counters,
    ifc::BigEndian,
    memory::{Memory, Pages, Ring},
};
use anyhow::{ensure, Result};

pub struct ReceiveQueue {
    ring: Ring,
    /// The address of the driver's producer counter.
    record: u64,
    pd: u32,
    producer: u16,
    consumer: u16,
    /// In a shared queue, the index of the next entry. Each entry names the one after it.
    head: Option<u16>,
}

/// A receive request that has been taken from its queue.
pub struct Buffer {
    /// What the completion must report.
    pub counter: u16,
    pd: u32,
    segments: Vec<Segment>,
}

/// Makes the ring that a work queue's context describes.
pub fn ring_of(wq: &[u8]) -> Result<Ring> {
    let pages = Pages {
        addresses: &from!(wq, wq.pas),
        log_size_in_4k: get!(wq, wq.log_wq_pg_sz),
    };
    Ring::new(pages, 0, get!(wq, wq.log_wq_sz), get!(wq, wq.log_wq_stride))
}

impl ReceiveQueue {
    pub fn new(ring: Ring, record: u64, pd: u32) -> Self {
        Self {
            ring,
            record,
            pd,
            producer: 0,
            consumer: 0,
            head: None,
        }
    }

    pub fn from_context(wq: &[u8]) -> Result<Self> {
        Ok(Self::new(
            ring_of(wq)?,
            get64!(wq, wq.dbr_addr),
            get!(wq, wq.pd),
        ))
    }

    pub fn reset(&mut self) {
        (self.producer, self.consumer) = (0, 0);
    }

    /// Takes the oldest request. Only now does the card see, and count, those that are new.
    pub fn take(&mut self, memory: &Memory, counters: &mut Counters) -> Result<Option<Buffer>> {
        let producer = memory.record(self.record)? as u16;
        counters.recv_wrs += u64::from(producer.wrapping_sub(self.producer));
        self.producer = producer;
        let posted = producer.wrapping_sub(self.consumer);
        if posted == 0 {
            return Ok(None);
        }
        ensure!(
            u32::from(posted) <= self.ring.size(),
            "a receive queue overran"
        );
        let counter = self.head.unwrap_or(self.consumer);
        let mut entry = vec![0; self.ring.stride()];
        memory.read(self.ring.entry(counter.into()), &mut entry)?;
        self.consumer = self.consumer.wrapping_add(1);
        let mut units = entry.chunks_exact(16);
        if self.head.is_some() {
            self.head = units.next().map(|link| link.be16(2));
        }
        let segments = units
            .map(Segment::parse)
            .take_while(|segment| segment.key != END_OF_LIST_KEY);
        Ok(Some(Buffer {
            counter,
            pd: self.pd,
            segments: segments.collect(),
        }))
    }
}

impl Card {
    pub(super) fn create_srq(&mut self, input: &[u8]) -> Result<u32> {
        let mut srq = ReceiveQueue::from_context(&from!(input, create_rmp_in.ctx.wq))?;
        srq.head = Some(0);
        let number = self
            .context
            .objects
            .create(Kind::Srq, &[(Kind::Pd, srq.pd)])?;
        self.context.srqs.insert(number, srq);
        Ok(number)
    }

    /// Writes a message to a buffer. A bad key or address also counts as a broken rule.
    pub fn fill(&mut self, buffer: &Buffer, message: &[u8]) -> Result<(), Syndrome> {
        let mut rest = message;
        for segment in &buffer.segments {
            if rest.is_empty() {
                break;
            }
            match self.scatter(buffer.pd, *segment, rest) {
                Ok(left) => rest = left,
                Err(error) => {
                    self.check(Err(error));
                    return Err(Syndrome::LocalProtection);
                }
            }
        }
        rest.is_empty().then_some(()).ok_or(Syndrome::LocalLength)
    }
}
