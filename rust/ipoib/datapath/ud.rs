// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams on plain verbs: a queue's ring, and its account with byte queue limits.

use super::{
    packet::Packet,
    shared::{Fault, Shared},
    tag,
};
use crate::counters::Counter;
use kernel::{prelude::*, sync::Arc};
use kext::rcu::Reading;
use net::{skb::Skb, tx::Queue};
use rdma::{
    ah::Handles,
    cq::{Completion, Status},
    qp::Qp,
    send::{Plan, Recipient, SendRing},
};

/// Completed sends that have not been added to the counters.
#[derive(Default)]
struct CompletedSends {
    packets: u32,
    bytes: u32,
    /// Sent or failed, for byte queue limits.
    bql_packets: u32,
    bql_bytes: u32,
}

impl CompletedSends {
    #[inline(always)]
    fn add(&mut self, path: &Shared, rcu: &Reading, skb: Option<Skb>, plan: Plan) {
        self.bql_packets += 1;
        self.bql_bytes = self.bql_bytes.wrapping_add(plan.bytes);
        let Some(skb) = skb else {
            return path.counters.add(Counter::TxFailed, plan.packets);
        };
        self.packets += plan.packets;
        self.bytes = self.bytes.wrapping_add(plan.bytes);
        skb.consume(rcu);
    }
}

#[repr(align(64))]
pub(super) struct UdSender {
    pub(super) ring: SendRing<Skb>,
    /// If the ring has a chain to post, its bytes for byte queue limits. Copies are left out, since
    /// they may never complete.
    unposted: Option<u32>,
    completed: CompletedSends,
    stopped: bool,
}

impl UdSender {
    pub(super) fn new(
        path: &Shared,
        qp: &Arc<Qp>,
        depth: u32,
        handles: &Arc<Handles>,
    ) -> Result<KBox<Self>> {
        let mut this = Self {
            ring: SendRing::new(qp, depth, tag::DATAGRAM_SEND, Some(handles))?,
            unposted: None,
            completed: CompletedSends::default(),
            stopped: false,
        };
        if path.port.is_omni_path {
            this.ring.expect_any_order()?;
        }
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Queues a packet, or returns it if the ring has no room.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &Shared,
        queue: &Queue,
        packet: Packet,
        to: Recipient<'_>,
    ) -> Result<Option<Skb>, Counter> {
        let (limits, dev) = (&path.port.limits, queue.netdev());
        if packet.requests(Some(limits)) > self.ring.room() {
            return Ok(Some(packet.skb));
        }
        // Even a packet that the ring then drops may have broken it, which the flush reports.
        let unposted = self.unposted.get_or_insert(0);
        if packet.suits_copy(&self.ring) {
            let traffic = &path.counters.channel(queue.index()).as_datagrams;
            packet.copy(&mut self.ring, Some(to), queue, traffic)?;
        } else {
            *unposted += packet.queue(&mut self.ring, Some((to, limits)), dev)?.bytes;
        }
        Ok(None)
    }

    /// Posts what has been queued, and stops or wakes the queue. `waiting` says that packets wait
    /// for room.
    #[inline(always)]
    pub(super) fn flush(&mut self, path: &Shared, queue: &Queue, waiting: bool) {
        if let Some(bytes) = self.unposted.take() {
            if bytes > 0 {
                queue.sent(bytes);
            }
            self.ring.flush();
            if self.ring.has_refusals() {
                let done = |skb, plan| self.completed.add(path, queue.reading(), skb, plan);
                self.ring.retire_in_order(done);
                self.account(path, queue);
            }
            if self.ring.is_broken() {
                path.post(Fault::PostRefused);
            }
        }
        if waiting || self.ring.room() == 0 {
            self.stopped = true;
            queue.stop();
        } else if self.stopped && self.ring.room() * 3 >= self.ring.in_flight() {
            // A quarter of the ring is free.
            self.stopped = false;
            queue.wake();
        }
    }

    /// Frees what a completion covers. [`Self::account`] must follow a batch of these.
    #[inline]
    pub(super) fn complete(&mut self, path: &Shared, rcu: &Reading, completion: Completion<'_>) {
        let failed = completion.status() != Status::Success;
        let done = |skb, plan| self.completed.add(path, rcu, skb, plan);
        if self.ring.complete(completion, done) && failed {
            path.post(Fault::SendFailed);
        }
    }

    #[inline]
    pub(super) fn account(&mut self, path: &Shared, queue: &Queue) {
        let completed = core::mem::take(&mut self.completed);
        let traffic = &path.counters.channel(queue.index()).as_datagrams;
        traffic.add(completed.packets, completed.bytes);
        if completed.bql_packets > 0 {
            queue.completed(completed.bql_packets, completed.bql_bytes);
        }
    }
}
