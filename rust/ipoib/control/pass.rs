// SPDX-License-Identifier: GPL-2.0

//! What one pass of the control plane knows, and its way to the data path.

use crate::{interface::Interface, rx::Rx, settings::Settings, tx::Tx};
use core::fmt;
use kernel::prelude::*;
use kext::{param::Integer, trace};
use net::{Device, Level};
use proto::{
    address::Gid,
    diagnosis::Cause,
    time::{Failure, Time},
};

pub(super) struct Pass<'a> {
    pub(super) dev: &'a Device<Interface>,
    pub(super) now: Time,
    pub(super) settings: Settings,
    /// Whether the checks that are made once a second are due.
    pub(super) tick: bool,
    events: u32,
    next: Option<Time>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(dev: &'a Device<Interface>, now: Time) -> Self {
        Self {
            dev,
            now,
            settings: dev.settings(),
            tick: false,
            events: 0,
            next: None,
        }
    }

    /// Takes the events, and then the settings that they may be about.
    pub(super) fn take_events(&mut self) {
        self.events = self.dev.events.take();
        self.settings = self.dev.settings();
    }

    pub(super) fn has(&self, event: u32) -> bool {
        self.events & event != 0
    }

    /// Asks for another pass by `deadline`.
    pub(super) fn wake_at(&mut self, deadline: Option<Time>) {
        self.next = [self.next, deadline].into_iter().flatten().min();
    }

    /// How long until the next pass is due.
    pub(super) fn sleep_ms(&self) -> Option<u32> {
        self.next?.0.saturating_sub(self.now.0).try_into().ok()
    }

    /// Changes the settings, and has the upkeep job tell the stack what it must know.
    pub(super) fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.dev.settings.lock();
        change(&mut settings);
        self.settings = *settings;
        if settings.announce || settings.found != settings.shown {
            self.dev.port.shared.upkeep.wake();
        }
    }

    /// Works on the transmit path under its lock, then lets it send what it now can.
    pub(super) fn tx<R>(&self, work: impl FnOnce(&mut Tx) -> R) -> Option<R> {
        let mut guard = self.dev.lock_tx();
        let (tx, queue) = guard.get()?;
        let result = work(tx);
        tx.settle(self.dev, queue);
        Some(result)
    }

    /// Works on the receive path under its lock.
    pub(super) fn rx<R>(&self, work: impl FnOnce(&mut Rx) -> R) -> Option<R> {
        Option::as_mut(&mut self.dev.rx.lock()).map(work)
    }

    /// Traces a change of state, and logs it if `level` says so.
    pub(super) fn debug(&self, level: &Integer, line: fmt::Arguments<'_>) {
        trace::state(self.dev.name().as_c_str(), line);
        if level.get() > 0 {
            self.dev.log(Level::Info, line);
        }
    }

    pub(super) fn trace_sa<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        trace::sa(
            self.dev.name().as_c_str(),
            step,
            gid.to_bytes(),
            status(result),
        );
    }

    pub(super) fn trace_cm<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        trace::cm(
            self.dev.name().as_c_str(),
            step,
            gid.to_bytes(),
            status(result),
        );
    }
}

fn status<T>(result: &Result<T>) -> c_int {
    result.as_ref().map_or_else(|error| error.to_errno(), |_| 0)
}

/// What an error of `ib_core`'s SA client means.
pub(super) fn failure(error: Error) -> Failure {
    match error {
        _ if error == EAGAIN => Failure::NotReady,
        _ if error == EINVAL => Failure::Refused,
        _ if error == ETIMEDOUT => Failure::Silent,
        _ => Failure::Local,
    }
}

/// Logs a kind of request's failure once for each cause, until one succeeds.
#[derive(Default)]
pub(super) struct Complaint(Option<Failure>);

impl Complaint {
    pub(super) fn make(&mut self, pass: &Pass<'_>, failure: Failure, what: fmt::Arguments<'_>) {
        let why = match failure {
            Failure::NotReady => return,
            Failure::Refused => Cause::Refused,
            Failure::Silent => Cause::Silent,
            Failure::Local => Cause::Resources,
        };
        if self.0 != Some(failure)
            && pass.dev.log(
                Level::Warning,
                format_args!("cannot {what}: {why}; retrying"),
            )
        {
            self.0 = Some(failure);
        }
    }

    pub(super) fn withdraw(&mut self) {
        self.0 = None;
    }
}
