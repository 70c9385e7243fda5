// SPDX-License-Identifier: GPL-2.0

//! How faults strike verbs and hold completions back.

use super::{add, Completion, Device, DeviceId, Held, QpId, Tables};
use crate::{
    fault::{QpSet, Verb},
    time::{Time, NANOS_PER_MILLI, NEVER},
};
use kernel::prelude::*;

impl Device {
    /// Counts a call of a verb against the fault, and fails if its turn has come.
    #[inline]
    pub(crate) fn attempt(&mut self, verb: Verb) -> Result {
        let (failing, turn) = &mut self.faults.verb;
        if *failing != verb && !(*failing == Verb::Any && verb < Verb::Any) {
            return Ok(());
        }
        if let Some(left) = turn {
            *left = left.saturating_sub(1);
            if *left > 0 {
                return Ok(());
            }
            self.faults.verb = Default::default();
        }
        add(&mut self.statistics.failed_verbs, 1);
        Err(ENOMEM)
    }

    /// Returns the request at which a post is to fail, or null.
    ///
    /// `next` follows the chain that starts at `first`. `verbs` fail all and half of it.
    #[cold]
    pub(crate) fn refused<T>(
        &mut self,
        verbs: [Verb; 2],
        first: *const T,
        next: impl Fn(*const T) -> *const T,
    ) -> *const T {
        if first.is_null() {
            return core::ptr::null();
        }
        if self.attempt(verbs[0]).is_err() {
            return first;
        }
        let after = |request: &*const T| Some(next(*request)).filter(|next| !next.is_null());
        let chain = || core::iter::successors(Some(first), after);
        let half = chain().count() / 2;
        if half == 0 || self.attempt(verbs[1]).is_ok() {
            return core::ptr::null();
        }
        chain().nth(half).unwrap_or(core::ptr::null())
    }
}

impl<P> Tables<P> {
    /// Returns whether a fault keeps everything about a QP from its consumer.
    pub(crate) fn is_silent(&mut self, id: QpId) -> bool {
        let qp = self.qps.get(id.0).map(|qp| (qp.device, qp.kind, qp.qpn));
        qp.is_some_and(|(device, kind, qpn)| self.device(device).faults.silent.contains(kind, qpn))
    }

    /// Returns until when the faults hold a completion that is made now, if they do.
    fn held_until(&mut self, completion: &Completion) -> Option<Time> {
        if self.is_silent(completion.qp) {
            return Some(NEVER);
        }
        let qp = self.qps.get(completion.qp.0)?;
        let (device, kind, qpn) = (qp.device, qp.kind, qp.qpn);
        let (set, delay) = self.device(device).faults.held;
        let held = set.contains(kind, qpn) && completion.flags & Completion::RECEIVE == 0;
        // Whole milliseconds, so that one timer interrupt releases many.
        let after =
            |delay| (self.now() / NANOS_PER_MILLI + 1 + Time::from(delay)) * NANOS_PER_MILLI;
        held.then(|| delay.map_or(NEVER, after))
    }

    /// Holds a completion or adds it to its CQ, as the faults say.
    #[cold]
    pub(crate) fn hold(&mut self, cq: u16, completion: Completion) {
        let Some(until) = self.held_until(&completion) else {
            return self.publish(cq, completion);
        };
        if self.held.room() == 0 {
            if let Some(oldest) = self.held.pop() {
                self.publish(oldest.cq, oldest.completion);
            }
        }
        self.held.push(Held {
            completion,
            cq,
            until,
        });
        self.wake_at(until);
        if let Some(device) = self.cqs.get(cq).map(|cq| cq.device) {
            add(&mut self.statistics(device).held_completions, 1);
        }
    }

    /// Releases the completions that are due, after holding anew those of a `changed` device.
    pub(crate) fn release(&mut self, changed: Option<DeviceId>) {
        let now = self.now();
        for _ in 0..self.held.len() {
            let Some(mut held) = self.held.pop() else {
                break;
            };
            if self.cqs.get(held.cq).map(|cq| cq.device) == changed {
                held.until = self.held_until(&held.completion).unwrap_or(now);
            }
            if held.until <= now {
                self.publish(held.cq, held.completion);
            } else {
                self.held.push(held);
                self.wake_at(held.until);
            }
        }
    }

    /// Notes, where the data path looks, which faults any device has.
    pub(crate) fn summarise_faults(&mut self) {
        let faults = || self.devices.iter().map(|device| &device.faults);
        self.hard_irq = faults().any(|faults| faults.hard_irq);
        self.holding = faults().any(|faults| [faults.held.0, faults.silent] != [QpSet::None; 2]);
    }
}
