// SPDX-License-Identifier: GPL-2.0

//! How the card fills completion queues, and when their events are due.

use super::{
    cq::{Cq, Cqe},
    objects::Kind,
    Card, Timer,
};
use crate::memory::{Pages, Ring};
use anyhow::{ensure, Context, Result};
use std::time::Duration;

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
            cqe.set_timestamp(self.clock());
        }
        let cq = self
            .context
            .cqs
            .get_mut(&number)
            .context("the CQ does not exist")?;
        let unread = cq.producer.wrapping_sub(self.memory.record(cq.record)?) & 0xff_ffff;
        ensure!(unread < cq.ring.size(), "CQ {number:#x} overran");
        let entry = cqe.into_entry(cq.ring.owner(cq.producer));
        self.memory.hand_over(cq.ring.entry(cq.producer), &entry)?;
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
