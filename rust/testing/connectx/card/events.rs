// SPDX-License-Identifier: GPL-2.0

//! How the card reports events, and raises their interrupts.

use super::{
    eq::{Eq, Event},
    objects::Kind,
    vport::Change,
    Card,
};
use crate::{
    ifc::BigEndian,
    memory::{Pages, Ring},
    pci,
};
use anyhow::{ensure, Context, Result};
use std::io::Write;

/// Offsets in an entry.
const TYPE: usize = 1;
const SUBTYPE: usize = 3;
const COMMAND_SLOTS: usize = 32;
const PORT: usize = 40;
const QUEUE_NUMBER: usize = 56;
const OWNER: usize = 63;

fn entry(event: Event) -> [u8; 64] {
    let mut entry = [0; 64];
    entry[TYPE] = event as u8;
    entry
}

impl Card {
    pub(super) fn create_eq(&mut self, input: &[u8]) -> Result<u32> {
        let context = &bytes!(input, create_eq_in.eq_context_entry);
        let pages = Pages {
            addresses: &from!(input, create_eq_in.pas),
            log_size_in_4k: get!(context, eqc.log_page_size),
        };
        let eq = Eq {
            ring: Ring::new(pages, 0, get!(context, eqc.log_eq_size), 6)?,
            vector: get!(context, eqc.intr) as usize,
            types: bytes!(input, create_eq_in.event_bitmask).be64(0),
            producer: 0,
            consumer: 0,
            armed: false,
        };
        ensure!(eq.vector < pci::VECTORS, "there is no vector {}", eq.vector);
        let number = self
            .context
            .objects
            .create(Kind::Eq, &[(Kind::Uar, get!(context, eqc.uar_page))])?;
        self.context.eqs.insert(number, eq);
        Ok(number)
    }

    /// The driver's doorbell, which has the queue's number above its consumer counter.
    pub(super) fn update_eq(&mut self, doorbell: u32, arm: bool) -> Result<()> {
        // A queue that is being destroyed shares its vector, so its handler may still run.
        let Some(eq) = self.context.eqs.get_mut(&(doorbell >> 24)) else {
            return Ok(());
        };
        eq.consumer = doorbell & 0xff_ffff;
        eq.armed |= arm;
        self.interrupt_if_due(doorbell >> 24)
    }

    fn interrupt_if_due(&mut self, number: u32) -> Result<()> {
        let eq = self
            .context
            .eqs
            .get_mut(&number)
            .context("the EQ does not exist")?;
        if eq.armed && eq.unread() > 0 {
            eq.armed = false;
            if let Some(eventfd) = &mut self.vectors[eq.vector] {
                eventfd.write_all(&1u64.to_ne_bytes())?;
            }
        }
        Ok(())
    }

    fn push_event(&mut self, number: u32, mut entry: [u8; 64]) -> Result<()> {
        let eq = self
            .context
            .eqs
            .get_mut(&number)
            .context("the EQ does not exist")?;
        ensure!(eq.unread() < eq.ring.size(), "EQ {number:#x} overran");
        entry[OWNER] = eq.ring.owner(eq.producer);
        self.memory.hand_over(eq.ring.entry(eq.producer), &entry)?;
        eq.producer = eq.producer.wrapping_add(1);
        self.interrupt_if_due(number)
    }

    /// Gives an event to the queue that has asked for its type, if there is one.
    fn report(&mut self, event: Event, entry: [u8; 64]) -> Result<()> {
        let taker = self.context.eqs.iter().find(|(_, eq)| eq.takes(event));
        taker
            .map(|(number, _)| *number)
            .map_or(Ok(()), |number| self.push_event(number, entry))
    }

    pub(super) fn has_command_events(&self) -> bool {
        self.context.eqs.values().any(|eq| eq.takes(Event::Command))
    }

    pub(super) fn report_command(&mut self, slot: u32) -> Result<()> {
        let mut entry = entry(Event::Command);
        entry.put32(COMMAND_SLOTS, 1 << slot);
        self.report(Event::Command, entry)
    }

    pub(super) fn report_completion(&mut self, eq: u32, cq: u32) -> Result<()> {
        let mut entry = entry(Event::Completion);
        entry.put32(QUEUE_NUMBER, cq);
        self.push_event(eq, entry)
    }

    pub(super) fn report_qp_event(&mut self, event: Event, qp: u32) -> Result<()> {
        let mut entry = entry(event);
        entry.put32(QUEUE_NUMBER, qp);
        self.report(event, entry)
    }

    pub(super) fn report_port_change(&mut self, change: Change) {
        let mut entry = entry(Event::PortChange);
        entry[SUBTYPE] = change as u8;
        entry[PORT] = 1 << 4;
        let result = self.report(Event::PortChange, entry);
        self.check(result);
    }
}
