// SPDX-License-Identifier: GPL-2.0

//! One card: what it holds, and its life from power-on to reset.

// The parts of a card, which know nothing of `Card`.
mod channel;
pub mod cq;
mod eq;
mod mkey;
mod objects;
pub mod qp;
pub mod receive;
pub mod send;
mod steering;
mod vport;

// The operations on a whole `Card`.
mod agent;
mod bar;
mod buffers;
mod capabilities;
mod command;
mod completions;
mod events;
mod mailbox;
mod work;

pub use bar::Doorbell;

use crate::{counters::Counters, memory::Memory, packet::Gid, pci};
use anyhow::Result;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    time::{Duration, Instant},
};

/// After this many, violations are only counted.
const MAX_REPORTS: u64 = 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// After power-on or a reset, until the driver gives the address of its command queue.
    #[default]
    Disabled,
    /// The card takes commands, and has no objects.
    Starting,
    /// From `INIT_HCA` to `TEARDOWN_HCA`.
    Running,
    /// After a fatal error. Only a reset ends it.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// A CQ's moderation period has ended.
    Moderation(u32),
    /// A QP in error may have new receives to flush, since posting one rings no doorbell.
    Flush(u32),
    /// An RC QP has waited for an acknowledgement, or for the time that an RNR NAK asked.
    Resend(u32),
}

/// All that a reset clears. Each table is indexed by the number that the driver was given.
#[derive(Default)]
pub struct Context {
    phase: Phase,
    command_queue: u64,
    /// The general capabilities, if the driver has changed them.
    capabilities: Option<Vec<u8>>,
    objects: objects::Objects,
    eqs: BTreeMap<u32, eq::Eq>,
    cqs: BTreeMap<u32, cq::Cq>,
    mkeys: BTreeMap<u32, mkey::Mkey>,
    srqs: BTreeMap<u32, receive::ReceiveQueue>,
    pub qps: BTreeMap<u32, qp::Qp>,
    pub groups: BTreeMap<Gid, BTreeSet<u32>>,
    pub channels: channel::Channels,
    pub steering: steering::Steering,
    timers: BTreeSet<(Instant, Timer)>,
}

pub struct Card {
    index: usize,
    powered_on: Instant,
    pub memory: Memory,
    /// An eventfd for each MSI-X vector that is enabled.
    pub vectors: [Option<File>; pci::VECTORS],
    /// Whether the card offers enhanced IPoIB.
    pub enhanced: bool,
    /// Whether it offers checksums and LSO on plain verbs.
    pub offloads: bool,
    /// Whether it lets a QP have 16 RDMA reads outstanding, as real cards do, rather than one.
    pub reads: bool,
    pub cable: bool,
    pub damage: subnet::cable::Damage,
    /// A fault: it has no room for another receive queue of enhanced IPoIB.
    pub refuses_rqs: bool,
    pub vport: vport::Vport,
    pub context: Context,
    pub counters: Counters,
    pub violations: u64,
}

impl Card {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            powered_on: Instant::now(),
            memory: Memory::default(),
            vectors: Default::default(),
            enhanced: true,
            offloads: true,
            reads: true,
            cable: true,
            damage: Default::default(),
            refuses_rqs: false,
            vport: vport::Vport::new(index),
            context: Context::default(),
            counters: Counters::default(),
            violations: 0,
        }
    }

    pub fn uptime_ms(&self) -> u64 {
        self.powered_on.elapsed().as_millis() as u64
    }

    pub fn is_running(&self) -> bool {
        self.context.phase == Phase::Running
    }

    /// Forgets every object, and all that the subnet manager has set.
    pub fn reset(&mut self) {
        self.context = Context::default();
        self.vport.reset();
    }

    /// Stops as if the firmware had crashed. The driver finds that out from the health buffer.
    pub fn fail(&mut self) {
        self.reset();
        self.context.phase = Phase::Failed;
    }

    /// Makes this a card that no test has used.
    pub fn replace(&mut self) {
        self.vport = vport::Vport::new(self.index);
        self.counters = Counters::default();
        [self.enhanced, self.offloads, self.reads, self.cable] = [true; 4];
        self.refuses_rqs = false;
        self.damage = Default::default();
    }

    /// Records an error as a broken rule, which fails the run.
    pub fn check(&mut self, result: Result<()>) {
        let Err(error) = result else { return };
        self.violations += 1;
        if self.violations <= MAX_REPORTS {
            eprintln!("connectx: card {}: {error:#}", self.index);
        }
    }

    /// The free-running clock, which counts nanoseconds.
    fn clock(&self) -> u64 {
        self.powered_on.elapsed().as_nanos() as u64
    }

    /// Starts a timer, and returns when it is due.
    pub fn start_timer(&mut self, timer: Timer, delay: Duration) -> Instant {
        let due = Instant::now() + delay;
        self.context.timers.insert((due, timer));
        due
    }

    fn stop_timer(&mut self, timer: Timer) {
        self.context.timers.retain(|(_, other)| *other != timer);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.context.timers.first().map(|(due, _)| *due)
    }

    pub fn take_timer(&mut self, now: Instant) -> Option<Timer> {
        self.next_timer().filter(|due| *due <= now)?;
        self.context.timers.pop_first().map(|(_, timer)| timer)
    }

    /// How many objects of a consumer exist. Those of the MAD layer are left out.
    pub fn live(&self, name: &str) -> Option<u64> {
        let qps = |service| {
            self.context
                .qps
                .values()
                .filter(|qp| qp.service == service)
                .count()
        };
        let ud = qps(qp::Service::Ud) + qps(qp::Service::Underlay);
        let attachments: usize = self.context.groups.values().map(BTreeSet::len).sum();
        let count = match name {
            "live_ud_qp" => ud,
            "live_rc_qp" => qps(qp::Service::Rc),
            "live_mcast" => attachments,
            "live_objects" => ud + qps(qp::Service::Rc) + attachments,
            _ => return None,
        };
        Some(count as u64)
    }
}
