// SPDX-License-Identifier: GPL-2.0

//! What the card does with QPs: it makes them, attaches them, and takes and ends their requests.

use super::{
    cq::{Cqe, Syndrome},
    eq::Event,
    objects::Kind,
    qp::{Attempts, Qp, Receives, Service, State},
    receive::{Buffer, ReceiveQueue},
    send::Wqe,
    Card, Timer,
};
use crate::ifc::BigEndian;
use anyhow::{ensure, Context, Result};
use std::time::Duration;

/// How soon a receive that is posted to a QP in error is flushed.
const FLUSH_INTERVAL: Duration = Duration::from_millis(5);

impl Card {
    pub(super) fn create_srq(&mut self, input: &[u8]) -> Result<u32> {
        let srq = ReceiveQueue::shared(&from!(input, create_rmp_in.ctx.wq))?;
        let number = self
            .context
            .objects
            .create(Kind::Srq, &[(Kind::Pd, srq.pd)])?;
        self.context.srqs.insert(number, srq);
        Ok(number)
    }

    pub(super) fn create_qp(&mut self, input: &[u8]) -> Result<u32> {
        let qp = Qp::new(input)?;
        let mut uses = Vec::new();
        if !matches!(qp.service, Service::Underlay | Service::Umr) {
            uses.push((Kind::Pd, qp.pd()));
        }
        if qp.service != Service::Underlay {
            uses.push((Kind::Cq, get!(qp.context, qpc.cqn_snd)));
            uses.push((Kind::Cq, get!(qp.context, qpc.cqn_rcv)));
        }
        if let Receives::Shared(srq) = qp.receives {
            uses.push((Kind::Srq, srq));
        }
        let number = self.context.objects.create(Kind::Qp, &uses)?;
        self.context.qps.insert(number, qp);
        Ok(number)
    }

    pub fn qp(&mut self, number: u32) -> Result<&mut Qp> {
        self.context
            .qps
            .get_mut(&number)
            .with_context(|| format!("QP {number:#x} does not exist"))
    }

    pub(super) fn reset_qp(&mut self, number: u32) -> Result<()> {
        self.stop_timer(Timer::Flush(number));
        self.stop_timer(Timer::Resend(number));
        let qp = self.qp(number)?;
        (qp.state, qp.attempts, qp.is_established) = (State::Reset, Attempts::default(), false);
        if let Some(sends) = &mut qp.sends {
            sends.reset();
        }
        if let Receives::PerQp(receives) = &mut qp.receives {
            receives.reset();
        }
        Ok(())
    }

    /// Puts a QP in error, which flushes both of its queues.
    pub fn fail_qp(&mut self, number: u32) -> Result<()> {
        let qp = self.qp(number)?;
        if std::mem::replace(&mut qp.state, State::Error) == State::Error {
            return Ok(());
        }
        let is_shared = matches!(qp.receives, Receives::Shared(_));
        self.flush_sends(number)?;
        if is_shared {
            return self.report_qp_event(Event::LastReceive, number);
        }
        self.flush_receives(number)
    }

    pub fn flush_sends(&mut self, number: u32) -> Result<()> {
        while let Some(wqe) = self.next_send(number)? {
            self.finish_send(number, &wqe, Err(Syndrome::Flushed))?;
        }
        Ok(())
    }

    pub fn flush_receives(&mut self, number: u32) -> Result<()> {
        while let Some(buffer) = self.take_receive(number)? {
            let cqe = self.received(number, &buffer, 0)?.failed(Syndrome::Flushed);
            self.finish_receive(number, cqe)?;
        }
        self.start_timer(Timer::Flush(number), FLUSH_INTERVAL);
        Ok(())
    }

    pub fn next_send(&self, number: u32) -> Result<Option<Wqe>> {
        let sends = self
            .context
            .qps
            .get(&number)
            .and_then(|qp| qp.sends.as_ref());
        sends.map_or(Ok(None), |sends| sends.peek(&self.memory, number))
    }

    /// Removes the oldest request from the send queue, and completes it if it failed or asks.
    pub fn finish_send(
        &mut self,
        number: u32,
        wqe: &Wqe,
        outcome: Result<(), Syndrome>,
    ) -> Result<()> {
        self.counters.send_wrs += 1;
        let qp = self.qp(number)?;
        qp.attempts = Attempts::default();
        qp.sends
            .as_mut()
            .context("the QP has no send queue")?
            .pop(wqe);
        let (cq, cqe) = (
            get!(qp.context, qpc.cqn_snd),
            Cqe::sent(number, wqe.opcode(), wqe.counter()),
        );
        match outcome {
            Ok(()) if wqe.is_signalled() => self.complete(cq, cqe),
            Ok(()) => Ok(()),
            Err(syndrome) => self.complete(cq, cqe.failed(syndrome)),
        }
    }

    pub fn take_receive(&mut self, number: u32) -> Result<Option<Buffer>> {
        let queue = match self.context.qps.get_mut(&number).map(|qp| &mut qp.receives) {
            Some(Receives::PerQp(queue)) => Some(queue),
            Some(Receives::Shared(srq)) => self.context.srqs.get_mut(srq),
            _ => None,
        };
        queue.map_or(Ok(None), |queue| {
            queue.take(&self.memory, &mut self.counters)
        })
    }

    /// Starts the completion of a receive.
    pub fn received(&mut self, number: u32, buffer: &Buffer, len: usize) -> Result<Cqe> {
        let srq = match self.qp(number)?.receives {
            Receives::Shared(srq) => srq,
            _ => 0,
        };
        Ok(Cqe::received(number, srq, buffer.counter, len))
    }

    pub fn finish_receive(&mut self, number: u32, cqe: Cqe) -> Result<()> {
        let cq = get!(self.qp(number)?.context, qpc.cqn_rcv);
        self.complete(cq, cqe)
    }

    /// Tells the driver of the first packet that an RC QP gets before it is ready to send.
    pub fn note_packet(&mut self, number: u32) -> Result<()> {
        let qp = self.qp(number)?;
        if qp.state == State::ReadyToReceive && !std::mem::replace(&mut qp.is_established, true) {
            self.report_qp_event(Event::Established, number)?;
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let service = self.qp(number)?.service;
        ensure!(
            matches!(service, Service::Ud | Service::Underlay),
            "a {service:?} QP cannot join a group"
        );
        let gid = bytes!(input, attach_to_mcg_in.multicast_gid).array(0);
        self.context.groups.entry(gid).or_default().insert(number);
        Ok(())
    }

    pub(super) fn detach(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let gid = bytes!(input, detach_from_mcg_in.multicast_gid).array(0);
        let group = self.context.groups.get_mut(&gid);
        ensure!(
            group.is_some_and(|qps| qps.remove(&number)),
            "QP {number:#x} is not in that group"
        );
        self.context.groups.retain(|_, qps| !qps.is_empty());
        Ok(())
    }
}
