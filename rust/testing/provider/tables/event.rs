// SPDX-License-Identifier: GPL-2.0

//! When things happen: the bus's clock and alarm, and the moment of a completion event.

use super::{add, Armed, Completion, Moderation, Notice, Tables};
use crate::{
    completion::Status,
    time::{Time, NEVER},
};

impl<P> Tables<P> {
    pub(crate) fn now(&self) -> Time {
        self.epoch.elapsed().as_nanos()
    }

    /// Has the alarm go off at `time` or before.
    pub(crate) fn wake_at(&mut self, time: Time) {
        if time < self.alarm {
            (self.alarm, self.alarm_moved) = (time, true);
        }
    }

    /// Does what has become due, and sets the alarm for the rest.
    pub(crate) fn expire(&mut self) {
        self.alarm = NEVER;
        self.release(None);
        let now = self.now();
        for _ in 0..self.moderated.len() {
            let index = self.moderated.pop();
            let Some((index, cq)) = index.and_then(|i| Some((i, self.cqs.get_mut(i)?))) else {
                continue;
            };
            let Moderation { pending, until, .. } = cq.moderation;
            cq.moderation.listed = pending > 0 && until > now;
            if cq.moderation.listed {
                self.moderated.push(index);
                self.wake_at(until);
            } else if pending > 0 {
                self.fire(index);
            }
        }
    }

    /// Sends a completion on its way to a CQ.
    #[inline]
    pub(crate) fn complete(&mut self, cq: u16, completion: Completion) {
        match self.holding {
            true => self.hold(cq, completion),
            false => self.publish(cq, completion),
        }
    }

    /// Adds a completion to a CQ, and starts its event if it is armed for it.
    #[inline(always)]
    pub(crate) fn publish(&mut self, index: u16, completion: Completion) {
        let Some(cq) = self.cqs.get_mut(index) else {
            return;
        };
        let device = cq.device;
        if cq.overrun || !cq.entries.push(completion) {
            if !core::mem::replace(&mut cq.overrun, true) {
                let depth = cq.entries.len();
                self.device(device)
                    .misuse(kernel::prelude::fmt!("overrun of a CQ of {depth} entries"));
                self.notices.push(Notice::Overrun(index));
            }
            return;
        }
        let failed = completion.status != Status::Success;
        let urgent = failed || completion.flags & Completion::SOLICITED != 0;
        if cq.armed == Armed::Any || (cq.armed == Armed::Solicited && urgent) {
            match cq.moderation.micros {
                0 => self.fire(index),
                _ => self.moderate(index),
            }
        }
        let statistics = self.statistics(device);
        add(&mut statistics.completions, 1);
        add(&mut statistics.error_completions, failed.into());
    }

    /// Counts a completion towards the event of an armed CQ that is moderated.
    fn moderate(&mut self, index: u16) {
        let Some(mut state) = self.cqs.get(index).map(|cq| cq.moderation) else {
            return;
        };
        state.pending = state.pending.saturating_add(1);
        if state.count != 0 && state.pending >= state.count {
            return self.fire(index);
        }
        if state.pending == 1 {
            state.until = self.now().saturating_add(Time::from(state.micros) * 1000);
            self.wake_at(state.until);
            if !core::mem::replace(&mut state.listed, true) {
                self.moderated.push(index);
            }
        }
        if let Some(cq) = self.cqs.get_mut(index) {
            cq.moderation = state;
        }
    }

    /// Disarms a CQ and makes its handler due.
    #[inline]
    fn fire(&mut self, index: u16) {
        let Some(cq) = self.cqs.get_mut(index) else {
            return;
        };
        cq.armed = Armed::No;
        cq.moderation.pending = 0;
        if !core::mem::replace(&mut cq.fired, true) {
            self.notices.push(Notice::Completion(index));
        }
    }
}
