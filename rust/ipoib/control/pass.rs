// SPDX-License-Identifier: GPL-2.0

//! One pass of the control plane: the time, the events and the state as it began, and its deadline.

use super::{status_table::StatusWriter, Change, Changes, Context};
use crate::{
    counters::Counters,
    datapath::Handle,
    port::Port,
    state::{Config, Found, Shown},
};
use core::fmt;
use kernel::prelude::*;
use kext::{param::Integer, sync::Waker};
use net::{Level, Netdev};
use proto::{
    address::Gid,
    diagnosis::Cause,
    time::{Failure, Time},
};

pub(super) struct Pass<'a> {
    context: &'a Context<'a>,
    pub(super) netdev: &'a Netdev,
    pub(super) datapath: Handle<'a>,
    pub(super) port: &'a Port,
    pub(super) counters: &'a Counters,
    pub(super) status: StatusWriter<'a>,
    /// Asks for another pass at once.
    pub(super) waker: &'a Waker,
    pub(super) now: Time,
    pub(super) config: Config,
    /// Change it through [`Self::publish`].
    pub(super) found: Found,
    pub(super) shown: Shown,
    /// Whether the checks that are made once a second are due.
    pub(super) tick: bool,
    changes: Changes,
    next: Option<Time>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(context: &'a Context<'a>, now: Time) -> Self {
        Self {
            context,
            netdev: context.netdev,
            datapath: context.datapath,
            port: context.datapath.port(),
            counters: context.datapath.counters(),
            status: StatusWriter {
                table: &context.control.status,
                netdev: context.netdev,
                now,
            },
            waker: &context.control.waker,
            now,
            config: context.state.config(),
            found: context.state.found(),
            shown: context.state.shown(),
            tick: false,
            changes: Changes::empty(),
            next: None,
        }
    }

    /// The parent, if this is a child interface.
    pub(super) fn parent(&self) -> Option<&Netdev> {
        self.context.parent
    }

    /// Whether the parent receives for this interface, as on mlx5, and does not run.
    pub(super) fn needs_parent(&self) -> bool {
        let is_stopped = |parent: &Netdev| parent.provider().is_some_and(|it| !it.is_open());
        self.parent().is_some_and(is_stopped) && self.datapath.provider_owns_qp()
    }

    /// Takes the changes, and then the configuration that they may be about.
    pub(super) fn take_changes(&mut self) {
        self.changes = Changes(self.context.control.changes.take());
        self.config = self.context.state.config();
    }

    /// Leaves a change for the next pass.
    pub(super) fn post(&self, change: Change) {
        self.context.control.post(change);
    }

    pub(super) fn has(&self, change: Change) -> bool {
        self.changes.contains(change)
    }

    /// Asks for another pass by `deadline`.
    pub(super) fn wake_at(&mut self, deadline: Option<Time>) {
        self.next = [self.next, deadline].into_iter().flatten().min();
    }

    /// How long until the next pass is due.
    pub(super) fn sleep_ms(&self) -> Option<u32> {
        self.next?.0.saturating_sub(self.now.0).try_into().ok()
    }

    /// Changes what has been found, and has the RTNL job tell the stack what it must know.
    pub(super) fn publish(&mut self, change: impl FnOnce(&mut Found)) {
        change(&mut self.found);
        self.context.state.set_found(self.found);
        self.shown = self.context.state.shown();
        let (found, shown) = (&self.found, &self.shown);
        if (found.identity, found.start, found.moves) != (shown.identity, shown.start, shown.moves)
        {
            self.context.control.rtnl_work.wake();
        }
    }

    /// Traces a change of state, and logs it if `level` says so.
    pub(super) fn debug(&self, level: &Integer, line: fmt::Arguments<'_>) {
        trace::state(self.netdev.name().as_c_str(), line);
        if level.get() > 0 {
            self.netdev.log(Level::Info, line);
        }
    }

    pub(super) fn trace_sa<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        trace::sa(
            self.netdev.name().as_c_str(),
            step,
            gid.to_bytes(),
            status(result),
        );
    }

    pub(super) fn trace_cm<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        trace::cm(
            self.netdev.name().as_c_str(),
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
pub(super) struct LogOnce(Option<Failure>);

impl LogOnce {
    pub(super) fn log(&mut self, pass: &Pass<'_>, failure: Failure, what: fmt::Arguments<'_>) {
        let why = match failure {
            Failure::NotReady => return,
            Failure::Refused => Cause::Refused,
            Failure::Silent => Cause::Silent,
            Failure::Local => Cause::Resources,
        };
        if self.0 != Some(failure)
            && pass.netdev.log(
                Level::Warning,
                format_args!("cannot {what}: {why}; retrying"),
            )
        {
            self.0 = Some(failure);
        }
    }

    pub(super) fn reset(&mut self) {
        self.0 = None;
    }
}
