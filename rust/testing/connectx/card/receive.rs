// SPDX-License-Identifier: GPL-2.0

//! Receive queues: those of QPs and of channels, which are rings, and shared ones, which are lists.

use super::mkey::{Segment, END_OF_LIST_KEY};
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
    pub(super) pd: u32,
    producer: u16,
    consumer: u16,
    /// In a shared queue, the index of the next entry. Each entry names the one after it.
    head: Option<u16>,
}

/// A receive request that has been taken from its queue.
pub struct Buffer {
    /// What the completion must report.
    pub counter: u16,
    pub(super) pd: u32,
    pub(super) segments: Vec<Segment>,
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

    pub fn shared(wq: &[u8]) -> Result<Self> {
        Ok(Self {
            head: Some(0),
            ..Self::from_context(wq)?
        })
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
