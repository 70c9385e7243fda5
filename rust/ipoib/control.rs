// SPDX-License-Identifier: GPL-2.0

//! The control plane: the one owner of an interface's joins, paths and connections.
//!
//! Callbacks only leave a result in a place made for it, or post a [`Change`], and wake the
//! worker. Each pass then looks at all that is under way and lets the state machines of `proto`
//! decide, so no event can be lost, be late, or fail for lack of memory. A pass never takes RTNL
//! and never waits for a peer or the SA, which is why `down` returns whatever they do.

mod attempt;
mod bulk;
mod channels;
mod diagnosis;
pub(crate) mod dump;
mod fabric;
mod group;
mod groups;
mod incoming;
mod lapses;
mod link;
mod moves;
mod outgoing;
mod pass;
mod paths;
mod peers;
mod queues;
pub(crate) mod rows;
mod sa;
pub(crate) mod status_table;
mod tree;

pub(crate) use pass::{Change, Changes};

use crate::{datapath::Handle, state::State};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex,
    time::{Instant, Monotonic},
};
use kext::{
    sync::{Pending, Waker},
    NoIo,
};
use link::LinkControl;
use net::{napi::Napi, Netdev, Rtnl};
use pass::{Pass, Signals};
use proto::time::Time;
use status_table::{StatusTable, StatusWriter};

/// An interface's control plane.
#[pin_data]
pub(crate) struct Control {
    #[pin]
    link: Mutex<LinkControl>,
    #[pin]
    status: StatusTable,
    signals: Signals,
    epoch: Instant<Monotonic>,
}

impl Control {
    pub(crate) fn new(waker: Waker, rtnl_work: Waker) -> impl PinInit<Self> {
        pin_init!(Self {
            link <- new_mutex!(LinkControl::default()),
            status <- StatusTable::new(),
            signals: Signals { changes: Pending::new(), waker, rtnl_work },
            epoch: Instant::now(),
        })
    }

    /// Asks for a pass, from any context.
    pub(crate) fn wake(&self) {
        self.signals.waker.wake();
    }

    /// Asks for a pass that looks at `changes`, from any context.
    pub(crate) fn post(&self, changes: impl Into<Changes>) {
        self.signals.changes.raise(changes.into().into());
        self.wake();
    }

    /// The time by the clock of its passes.
    pub(crate) fn now(&self) -> Time {
        Time(self.epoch.elapsed().as_millis().unsigned_abs())
    }

    /// Its groups and peers, for anyone to read.
    pub(crate) fn status(&self) -> &StatusTable {
        &self.status
    }
}

/// A control plane, and the other parts of its interface that it works on.
pub(crate) struct Context<'a> {
    pub(crate) control: &'a Control,
    pub(crate) datapath: Handle<'a>,
    pub(crate) state: &'a State,
    pub(crate) netdev: &'a Netdev,
    pub(crate) parent: Option<&'a Netdev>,
}

impl Context<'_> {
    /// Runs `work` as the owner. Memory reclaim may wait for the worker, and the worker for this lock.
    fn with<R>(&self, work: impl FnOnce(&mut LinkControl, &mut Pass<'_>) -> R) -> R {
        let _noio = NoIo::enter();
        let mut link = self.control.link.lock();
        let status = StatusWriter {
            table: &self.control.status,
            netdev: self.netdev,
            now: self.control.now(),
        };
        let signals = &self.control.signals;
        let mut pass = Pass::new(signals, self.state, self.datapath, self.parent, status);
        work(&mut link, &mut pass)
    }

    /// Makes a pass, and returns the milliseconds until the next is due.
    pub(crate) fn run(&self) -> Option<u32> {
        self.with(|link, pass| {
            link.run_pass(pass);
            pass.sleep_ms()
        })
    }

    /// Makes a pass without waiting for the worker, which then only has to set its timer.
    pub(crate) fn run_now(&self, changes: Changes) {
        self.control.signals.changes.raise(changes.into());
        self.with(LinkControl::run_pass);
        self.control.wake();
    }

    /// Starts the queues with a channel for each instance, if the port has the partition. Carrier
    /// comes later.
    pub(crate) fn open(&self, _: &Rtnl, instances: &[Napi]) -> Result {
        self.with(|link, pass| link.open(pass, instances))?;
        self.control.wake();
        Ok(())
    }

    pub(crate) fn close(&self, _: &Rtnl) {
        self.with(LinkControl::close);
    }

    /// Starts the queues of an open link afresh, with a channel for each instance. If the channels
    /// cannot be made, the old ones stay.
    pub(crate) fn set_channels(&self, _: &Rtnl, instances: &[Napi]) -> Result {
        let result = self.with(|link, pass| link.set_channels(pass, instances));
        self.control.wake();
        result
    }

    /// Starts the queues afresh, if they run. The link address stays.
    pub(crate) fn restart(&self, _: &Rtnl) -> Result {
        let result = self.with(LinkControl::restart);
        self.control.wake();
        result
    }
}
