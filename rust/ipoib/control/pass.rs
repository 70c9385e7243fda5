// SPDX-License-Identifier: GPL-2.0

//! One pass of the control plane: the time, the events and the state as it began, and its deadline.

use super::status_table::StatusWriter;
use crate::{
    counters::Counters,
    datapath::Handle,
    params,
    port::Port,
    state::{Config, Found, Shown, State},
};
use core::fmt;
use kernel::{impl_flags, prelude::*};
use kext::{
    param::Integer,
    sync::{Pending, Waker},
};
use net::{Level, Netdev};
use proto::{
    address::{Destination, Gid},
    bulk,
    handshake::Hello,
    text::Mode,
    time::Time,
};
use rdma::cm::PrivateData;

impl_flags!(
    /// A set of [`Change`]s.
    #[derive(Clone, Copy)]
    pub(crate) struct Changes(u32);

    /// What a pass can be told.
    #[derive(Clone, Copy)]
    pub(crate) enum Change {
        /// The port, or the administrator's choice of address, has changed.
        Port = 1 << 0,
        /// The port went down.
        PortDown = 1 << 1,
        /// A subnet manager took over.
        SubnetManager = 1 << 2,
        /// The stack's multicast list has changed.
        Multicast = 1 << 3,
        /// The administrator changed the interrupt moderation.
        Moderation = 1 << 4,
        /// The administrator switched bulk connections on or off.
        Bulk = 1 << 5,
    }
);

/// How often an interface that is up checks its health, and the least time between restarts.
pub(super) const TICK_MS: u32 = 1_000;
/// Sweeps in a row that find a destination unused before it is forgotten.
const IDLE_SWEEPS: u8 = 2;

/// How the control plane is woken, and wakes others.
pub(super) struct Signals {
    pub(super) changes: Pending,
    /// Has the worker make a pass.
    pub(super) waker: Waker,
    /// Wakes the job that tells the stack of what has been found.
    pub(super) rtnl_work: Waker,
}

pub(super) struct Pass<'a> {
    signals: &'a Signals,
    state: &'a State,
    pub(super) netdev: &'a Netdev,
    /// There if this is a child interface.
    pub(super) parent: Option<&'a Netdev>,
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
    /// Whether it has come across a bulk connection, in either direction.
    pub(super) has_bulk_connections: bool,
    changes: Changes,
    next: Option<Time>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        signals: &'a Signals,
        state: &'a State,
        datapath: Handle<'a>,
        parent: Option<&'a Netdev>,
        status: StatusWriter<'a>,
    ) -> Self {
        Self {
            signals,
            state,
            netdev: status.netdev,
            parent,
            datapath,
            port: &datapath.path.port,
            counters: &datapath.path.counters,
            waker: &signals.waker,
            now: status.now,
            status,
            config: state.config(),
            found: state.found(),
            shown: state.shown(),
            tick: false,
            has_bulk_connections: false,
            changes: Changes::empty(),
            next: None,
        }
    }

    /// Whether the parent receives for this interface, as on mlx5, and does not run.
    pub(super) fn needs_parent(&self) -> bool {
        let is_stopped = |parent: &Netdev| parent.provider().is_some_and(|it| !it.is_open());
        self.parent.is_some_and(is_stopped) && self.datapath.qps.provider_owns_qp()
    }

    /// Takes the changes, and then the configuration that they may be about.
    pub(super) fn take_changes(&mut self) {
        self.changes = Changes(self.signals.changes.take());
        self.config = self.state.config();
    }

    /// Leaves a change for the next pass.
    pub(super) fn post(&self, change: Change) {
        self.signals.changes.raise(change as u32);
        self.waker.wake();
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
        self.state.set_found(self.found);
        self.shown = self.state.shown();
        let (found, shown) = (&self.found, &self.shown);
        if (found.identity, found.start, found.moves) != (shown.identity, shown.start, shown.moves)
        {
            self.signals.rtnl_work.wake();
        }
    }

    /// Traces a change of state of the link, a path or a connection, and logs it on request.
    pub(super) fn debug(&self, line: fmt::Arguments<'_>) {
        self.log_state(&params::DEBUG, line);
    }

    /// Traces a change of state of a group, and logs it on request.
    pub(super) fn debug_group(&self, line: fmt::Arguments<'_>) {
        self.log_state(&params::MULTICAST_DEBUG, line);
    }

    fn log_state(&self, level: &Integer, line: fmt::Arguments<'_>) {
        trace::state(self.netdev.name().as_c_str(), line);
        if level.get() > 0 {
            self.netdev.log(Level::Info, line);
        }
    }

    pub(super) fn trace_sa<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        let name = self.netdev.name();
        trace::sa(name.as_c_str(), step, gid.to_bytes(), status(result));
    }

    pub(super) fn trace_cm<T>(&self, step: &CStr, gid: Gid, result: &Result<T>) {
        let name = self.netdev.name();
        trace::cm(name.as_c_str(), step, gid.to_bytes(), status(result));
    }

    /// Our private data, in a connection request or a reply. A bulk connection has a `lane`.
    pub(super) fn hello(&self, lane: Option<u8>) -> Result<PrivateData> {
        let mtu = self.port.connected_mtu().ok_or(EOPNOTSUPP)?;
        let qpn = self.datapath.qpn();
        let Some(lane) = lane else {
            return Ok(Hello { qpn, mtu }.to_bytes());
        };
        let hello = bulk::Hello {
            qpn,
            lane,
            connected_mode: self.config.mode == Mode::Connected,
            room: mtu.try_into()?,
        };
        Ok(hello.to_bytes())
    }

    /// Counts a sweep among a destination's `idle_sweeps`. If that makes it too old, removes its route
    /// and returns true.
    pub(super) fn expire(&self, key: Destination, idle_sweeps: &mut u8) -> bool {
        let is_old = *idle_sweeps + 1 >= IDLE_SWEEPS;
        // A packet may make a new route at once, which must not pass for the old one.
        if is_old && self.datapath.remove_route(key, true) {
            return true;
        }
        let used = self.datapath.routes().is_some_and(|it| it.sweep(&key));
        *idle_sweeps = if used { 0 } else { *idle_sweeps + 1 };
        *idle_sweeps >= IDLE_SWEEPS
    }
}

fn status<T>(result: &Result<T>) -> c_int {
    result.as_ref().map_or_else(|error| error.to_errno(), |_| 0)
}
