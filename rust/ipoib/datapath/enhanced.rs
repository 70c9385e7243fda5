// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams through the HCA's driver, the provider.
//!
//! A provider that is told of more packets to come waits for them before it rings the HCA's doorbell,
//! and has no call that only rings it. But the stack's next packet may be parked, dropped or sent on
//! a connection. So a datagram that comes with `more` is held back until the next one's way is known.
//! That costs instructions, and saves doorbells, which an instruction count cannot see.

use super::{
    packet::WIRE_START,
    routes::{Lookup, Route},
    shared::{Fault, Shared},
};
use crate::counters::Counter;
use net::{
    enhanced::Idle,
    skb::{List, Skb},
    tx::Queue,
};
use proto::address::Destination;
use rdma::ah::Ah;

/// The most datagrams for one doorbell. hfi1 does not ring when it stops a queue, and wakes the queue
/// only once half of `txqueuelen` has been sent, so a longer batch could wait for itself.
const MAX_BATCH: u32 = 8;

/// How many datagrams the provider has been given since one that came without `more`.
struct Batch(u32);

impl Batch {
    /// Counts a datagram, and returns whether the provider may wait for another.
    #[inline(always)]
    fn continues(&mut self, queue: &Queue, more: bool) -> bool {
        let more = more && self.0 + 1 < MAX_BATCH.min(queue.netdev().queue_length() / 2);
        self.0 = if more { self.0 + 1 } else { 0 };
        more
    }
}

/// Takes the software timestamp, unless the provider will.
#[inline(always)]
fn stamp(path: &Shared, queue: &Queue, skb: &mut Skb) {
    if !path.port.limits.netdev_timestamps {
        skb.timestamp(queue.netdev());
    }
}

pub(super) struct EnhancedSender {
    held: Option<(Skb, Destination)>,
    /// Finds its address handle again.
    lookup: Lookup,
    batch: Batch,
    /// Packets wait for the queue to run, and the control plane has been told.
    pub(super) is_waiting: bool,
}

impl EnhancedSender {
    pub(super) fn new(lookup: Lookup) -> Self {
        Self {
            held: None,
            lookup,
            batch: Batch(0),
            is_waiting: false,
        }
    }

    /// Sends the datagram that is held back, unless the provider has stopped the queue.
    #[inline(never)]
    fn send_held(&mut self, path: &Shared, queue: &Queue, more: bool) {
        let running = queue.provider();
        let is_stopped = matches!(running, Err(Idle::Stopped));
        let Some((skb, key)) = self.held.take_if(|_| !is_stopped) else {
            return;
        };
        let route = self.lookup.find(queue.reading(), &key);
        let sent = match (
            running,
            route.and_then(|(_, route)| route.next_hop.as_ref()),
        ) {
            (Ok(running), Some((ah, _))) => running.send(
                skb,
                ah.lend(),
                key.qpn.get(),
                self.batch.continues(queue, more),
            ),
            _ => false,
        };
        if !sent {
            path.counters.bump(Counter::TxLinkDown);
        }
    }

    /// Sends a datagram, or holds it back if there is `more`. Returns it if there is no room.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &Shared,
        queue: &Queue,
        mut skb: Skb,
        (route, ah): (&Route, &Ah),
        more: bool,
    ) -> Result<Option<Skb>, Counter> {
        if let Some((held, key)) = &mut self.held {
            // Within a run for one destination, the new datagram has found the handle for both.
            if let (true, Ok(running)) = (more && *key == route.key, queue.provider()) {
                stamp(path, queue, &mut skb);
                let (older, more) = (
                    core::mem::replace(held, skb),
                    self.batch.continues(queue, true),
                );
                let sent = running.send(older, ah.lend(), key.qpn.get(), more);
                return sent.then_some(None).ok_or(Counter::TxFailed);
            }
            // If this one fills the queue, the new one ends the batch when the queue runs again.
            self.send_held(path, queue, true);
        }
        let running = match queue.provider() {
            Ok(running) if self.held.is_none() => running,
            Err(Idle::Gone) => return Err(Counter::TxLinkDown),
            _ => return Ok(Some(skb)),
        };
        stamp(path, queue, &mut skb);
        if more {
            self.held = Some((skb, route.key));
            return Ok(None);
        }
        self.batch = Batch(0);
        let sent = running.send(skb, ah.lend(), route.key.qpn.get(), false);
        sent.then_some(None).ok_or(Counter::TxFailed)
    }

    /// Sends segments until the provider stops the queue, and returns how many and their bytes. The next
    /// one's way is known, so none is held back.
    #[inline(never)]
    pub(super) fn send_segments(
        &mut self,
        path: &Shared,
        queue: &Queue,
        segments: &mut List,
        (route, ah): (&Route, &Ah),
    ) -> (u32, u32) {
        self.send_held(path, queue, true);
        let (mut packets, mut bytes) = (0, 0);
        while let (Ok(running), true) = (queue.provider(), self.held.is_none()) {
            let Some(mut skb) = segments.pop() else {
                break;
            };
            stamp(path, queue, &mut skb);
            (packets, bytes) = (packets + 1, bytes + skb.len() - WIRE_START);
            let more = self.batch.continues(queue, !segments.is_empty());
            if !running.send(skb, ah.lend(), route.key.qpn.get(), more) {
                path.counters.bump(Counter::TxFailed);
            }
        }
        (packets, bytes)
    }

    /// Ends a batch. `waiting` says that other packets wait for the queue to run.
    #[inline(always)]
    pub(super) fn flush(&mut self, path: &Shared, queue: &Queue, waiting: bool) {
        if self.held.is_some() {
            self.send_held(path, queue, false);
        }
        let waiting = waiting || self.held.is_some();
        if waiting && !self.is_waiting {
            path.post(Fault::ProviderStopped);
        }
        self.is_waiting = waiting;
    }
}
