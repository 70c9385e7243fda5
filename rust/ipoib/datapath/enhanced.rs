// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams through the HCA's driver, the provider.
//!
//! A provider that is told of more packets to come waits for them before it rings the HCA's doorbell,
//! and has no call that only rings it. But the stack's next packet may be parked, dropped or sent on
//! a connection. So a datagram that comes with `more` is held back until the next one's way is known.

use super::{tx::Outcome, DataPath, Handle};
use crate::counters::Counter;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};
use net::{
    enhanced::{Idle, Provider},
    skb::Skb,
    tx::Queue,
};
use rdma::{ah::Hold, send::Recipient};

/// The most datagrams for one doorbell. hfi1 does not ring when it stops a queue, and wakes the queue
/// only once half of `txqueuelen` has been sent, so a longer batch could wait for itself.
const MAX_BATCH: u32 = 8;

/// Takes the software transmit timestamp, unless the provider will.
#[inline(always)]
pub(super) fn timestamp(path: &DataPath, queue: &Queue, skb: &mut Skb) {
    if !path.port.limits.netdev_timestamps {
        skb.timestamp(queue.netdev());
    }
}

pub(super) struct EnhancedSender {
    /// The datagram that is held back, and the queue pair that it goes to.
    held: Option<(Skb, u32)>,
    held_ah: Hold,
    /// How many datagrams the provider has been given since one that came without `more`.
    batched: u32,
}

impl EnhancedSender {
    pub(super) fn new(held_ah: Hold) -> Self {
        Self {
            held: None,
            held_ah,
            batched: 0,
        }
    }

    /// Whether it holds nothing back.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.held.is_none()
    }

    /// Sends the datagram that is held back, unless the provider has stopped the queue.
    #[inline(never)]
    fn send_held(&mut self, path: &DataPath, provider: Provider<'_>, queue: &Queue, more: bool) {
        let running = match provider.running(queue) {
            Err(Idle::Stopped) => return,
            other => other.ok(),
        };
        let most = MAX_BATCH.min(queue.netdev().queue_length() / 2);
        let more = more && self.batched + 1 < most;
        self.batched = if more { self.batched + 1 } else { 0 };
        let sent = match (running, self.held.take(), self.held_ah.get()) {
            (Some(running), Some((skb, qpn)), Some(ah)) => running.send(skb, (ah, qpn), more),
            _ => false,
        };
        if !sent {
            path.counters.bump(Counter::TxLinkDown);
        }
        self.held_ah.set(None);
    }

    /// Sends a datagram, or holds it back if there is `more`.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        mut skb: Skb,
        to: Recipient<'_>,
        more: bool,
    ) -> Result<Outcome, Counter> {
        let provider = queue.netdev().provider().ok_or(Counter::TxLinkDown)?;
        if self.held.is_some() {
            // If this one fills the queue, the new one ends the batch when the queue runs again.
            self.send_held(path, provider, queue, true);
        }
        let running = match provider.running(queue) {
            Ok(running) if self.held.is_none() => running,
            Err(Idle::Gone) => return Err(Counter::TxLinkDown),
            _ => return Ok(Outcome::NoRoom(skb)),
        };
        timestamp(path, queue, &mut skb);
        if more {
            self.held = Some((skb, to.qpn));
            self.held_ah.set(Some(to.ah));
            return Ok(Outcome::Taken);
        }
        self.batched = 0;
        let sent = running.send(skb, (to.ah.lend(), to.qpn), false);
        sent.then_some(Outcome::Taken).ok_or(Counter::TxFailed)
    }

    /// Ends a batch. `waiting` says that other packets wait for the queue to run.
    #[inline(always)]
    pub(super) fn flush(&mut self, path: &DataPath, queue: &Queue, waiting: bool) {
        if let (Some(_), Some(provider)) = (&self.held, queue.netdev().provider()) {
            self.send_held(path, provider, queue, false);
        }
        if waiting || self.held.is_some() {
            path.stranded.raise(path);
        }
    }
}

/// Whether some queue has packets that wait for the provider. It does not tell us when it wakes a
/// queue, so the control plane tries them again unless a new packet comes first.
pub(super) struct Stranded(Atomic<u32>);

impl Stranded {
    const NONE: u32 = 0;
    const SOME: u32 = 1;
    /// The control plane is trying them, and needs no wake-up to try again.
    const TRYING: u32 = 2;

    pub(super) fn new() -> Self {
        Self(Atomic::new(Self::NONE))
    }

    #[cold]
    fn raise(&self, path: &DataPath) {
        if self.0.xchg(Self::SOME, Full) == Self::NONE {
            path.control.wake();
        }
    }
}

impl Handle<'_> {
    /// Sends what waits for the provider, and returns whether some of it must wait longer.
    pub(crate) fn retry_stranded(self) -> bool {
        let state = &self.stranded.0;
        if state.load(Relaxed) == Stranded::NONE {
            return false;
        }
        state.xchg(Stranded::TRYING, Full);
        self.each_tx(|_| {});
        state
            .cmpxchg(Stranded::TRYING, Stranded::NONE, Full)
            .is_err()
    }
}
