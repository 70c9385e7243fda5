// SPDX-License-Identifier: GPL-2.0

//! The states of QPs, and the order in which their work is done.

use crate::fabric::{
    qp::{Attempts, Schedule},
    Fabric, PortId, Queues,
};
use kernel::prelude::*;
use provider::{Payload, QpAttr, QpEvent, QpId, QpKind, QpState, Status, Time, NEVER};

/// The work of one batch, after which receivers get a turn. It is a NAPI poll's budget.
const BATCH: u32 = 64;

/// The bytes of a long message that count as one more unit of work.
const BYTES_PER_UNIT: u32 = 8192;

impl Schedule {
    fn wait(&mut self, queues: &mut Queues<'_>, id: QpId, until: Time) {
        self.waiting.push(id);
        self.next_wake = self.next_wake.min(until);
        queues.wake_at(until);
    }
}

impl Fabric {
    pub(crate) fn modify(&mut self, queues: &mut Queues<'_>, id: QpId, attr: &QpAttr) -> Result {
        let qp = self.qp_mut(id).ok_or(EINVAL)?;
        let connecting = qp.kind == QpKind::Rc && attr.state == QpState::ReadyToReceive;
        if connecting && attr.address.port != attr.port {
            return Err(EINVAL);
        }
        let was = qp.attr.state;
        qp.attr = QpAttr {
            state: was,
            ..*attr
        };
        qp.port = PortId::new(qp.port.hca(), attr.port);
        self.set_state(queues, id, attr.state);
        Ok(())
    }

    /// Moves a QP to a state. What that flushes is flushed later, as on hardware.
    pub(crate) fn set_state(&mut self, queues: &mut Queues<'_>, id: QpId, state: QpState) {
        let Some(qp) = self.qp_mut(id).filter(|qp| qp.attr.state != state) else {
            return;
        };
        qp.attr.state = state;
        (qp.attempts, qp.failing) = (Attempts::default(), false);
        qp.established &= state != QpState::Reset;
        qp.last_wqe_due = state == QpState::Error && queues.has_srq(id);
        if qp.wake.take().is_some() {
            self.schedule.waiting.retain(|other| *other != id);
        }
        // The packets of a network device outlast a reset, and their doorbell has already rung.
        if let QpState::ReadyToSend | QpState::SendError | QpState::Error = state {
            self.make_ready(queues, id);
        }
    }

    #[inline]
    pub(crate) fn make_ready(&mut self, queues: &mut Queues<'_>, id: QpId) {
        if let Some(qp) = self.qp_mut(id).filter(|qp| !qp.ready && qp.wake.is_none()) {
            qp.ready = true;
            self.schedule.ready.push(id);
            queues.run_soon();
        }
    }

    /// Holds back a QP's sends for `delay` nanoseconds, or for [`NEVER`].
    pub(crate) fn pause(&mut self, queues: &mut Queues<'_>, id: QpId, delay: Time) {
        let until = queues.now().saturating_add(delay);
        if let Some(qp) = self.qp_mut(id) {
            qp.wake = Some(until);
            self.schedule.wait(queues, id, until);
        }
    }

    /// Ends the waits that are over, and with `endless` those that have no end too.
    pub(crate) fn wake(&mut self, queues: &mut Queues<'_>, endless: bool) {
        let now = queues.now();
        if now < self.schedule.next_wake && !endless {
            return queues.wake_at(self.schedule.next_wake);
        }
        self.schedule.next_wake = NEVER;
        for _ in 0..self.schedule.waiting.len() {
            let Some(id) = self.schedule.waiting.pop() else {
                break;
            };
            let Some(qp) = self.qp_mut(id) else {
                continue;
            };
            qp.wake
                .take_if(|until| *until <= now || (endless && *until == NEVER));
            match qp.wake {
                Some(until) => self.schedule.wait(queues, id, until),
                None => self.make_ready(queues, id),
            }
        }
    }

    /// Serves the QPs that are ready, in turn, until the work of one batch is done.
    pub(crate) fn run_batch(&mut self, queues: &mut Queues<'_>) {
        let mut budget = BATCH;
        while let Some(id) = self.schedule.ready.pop() {
            while let Some(work) = self.step(queues, id) {
                budget = budget.saturating_sub(work);
                if budget == 0 {
                    self.schedule.ready.push(id);
                    return queues.run_soon();
                }
            }
            if let Some(qp) = self.qp_mut(id) {
                qp.ready = false;
            }
        }
    }

    /// Does the next thing that a QP has to do, if there is one, and returns its units of work.
    #[inline]
    fn step(&mut self, queues: &mut Queues<'_>, id: QpId) -> Option<u32> {
        let qp = self.qp_mut(id).filter(|qp| qp.wake.is_none())?;
        match qp.attr.state {
            QpState::ReadyToSend => (),
            QpState::SendError => return queues.complete_send(id, Status::Flushed).then_some(1),
            QpState::Error => {
                if queues.complete_send(id, Status::Flushed) || queues.flush_receive(id) {
                    return Some(1);
                }
                if core::mem::take(&mut qp.last_wqe_due) {
                    queues.qp_event(id, QpEvent::LastWqe);
                }
                return None;
            }
            _ => return None,
        }

        let reliable = qp.kind == QpKind::Rc;
        let (management, payload) = (qp.kind.is_management(), Payload::Send(id));
        let work = |len: u32| 1 + len / BYTES_PER_UNIT;
        let (status, work) = match queues.next_send(id)? {
            Ok(send) if self.careful && !management => {
                let (status, packets) = self.send_carefully(queues, id, &send)?;
                let status = if send.netdev_pkey.is_some() {
                    Status::Success
                } else {
                    status
                };
                (status, work(send.len).max(packets))
            }
            Ok(send) if reliable => (
                self.send_reliable(queues, id, &send, payload)?,
                work(send.len),
            ),
            Ok(send) => (self.send_datagram(queues, id, &send, payload, false)?, 1),
            Err(status) => (status, 1),
        };
        queues.complete_send(id, status);
        if status != Status::Success {
            let state = match reliable {
                true => QpState::Error,
                false => QpState::SendError,
            };
            self.set_state(queues, id, state);
        }
        Some(work)
    }
}
