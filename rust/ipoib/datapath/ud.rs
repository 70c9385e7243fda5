// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams on plain verbs: a queue's ring, and its account with byte queue limits.

use super::{segment::Packet, tag, tx::Outcome, DataPath, Fault};
use crate::counters::Counter;
use kernel::{prelude::*, sync::Arc};
use net::{napi::Poll, skb::Skb, tx::Queue};
use rdma::{
    ah::Handles,
    cq::{Completion, Status},
    qp::Qp,
    send::{Recipient, SendRing},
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
    pub(super) fn new(qp: &Arc<Qp>, depth: u32, handles: &Arc<Handles>) -> Result<KBox<Self>> {
        let this = Self {
            ring: SendRing::new(qp, depth, tag::DATAGRAM_SEND, Some(handles))?,
            unposted: None,
            completed: CompletedSends::default(),
            stopped: false,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Queues a packet, if the ring has room.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &DataPath,
        queue: &Queue,
        packet: Packet,
        to: Recipient<'_>,
    ) -> Result<Outcome, Counter> {
        let (limits, dev) = (&path.port.limits, queue.netdev());
        if packet.requests(Some(limits)) > self.ring.room_for(to.ah) {
            return Ok(Outcome::NoRoom(packet.skb));
        }
        // Even a packet that the ring then drops may have broken it, which the flush reports.
        let unposted = self.unposted.get_or_insert(0);
        if packet.suits_copy(&self.ring) {
            let traffic = &path.counters.channel(queue.index()).as_datagrams;
            packet.copy(&mut self.ring, Some(to), queue, traffic)?;
        } else {
            *unposted += packet.queue(&mut self.ring, Some((to, limits)), dev)?.bytes;
        }
        Ok(Outcome::Taken)
    }

    /// Posts what has been queued, and stops or wakes the queue. `waiting` says that packets wait
    /// for room.
    #[inline(always)]
    pub(super) fn flush(&mut self, path: &DataPath, queue: &Queue, waiting: bool) {
        if let Some(bytes) = self.unposted.take() {
            if bytes > 0 {
                queue.sent(bytes);
            }
            self.ring.flush();
            path.counters
                .add(Counter::TxFailed, self.ring.take_refused_copies());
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
    pub(super) fn complete(
        &mut self,
        path: &DataPath,
        poll: &mut Poll<'_>,
        completion: Completion<'_>,
    ) {
        let (completed, failed) = (&mut self.completed, completion.status() != Status::Success);
        let ours = self.ring.complete(completion, |skb, plan, sent| {
            completed.bql_packets += 1;
            completed.bql_bytes = completed.bql_bytes.wrapping_add(plan.bytes);
            let Some(skb) = skb.filter(|_| sent) else {
                return path.counters.add(Counter::TxFailed, plan.packets);
            };
            completed.packets += plan.packets;
            completed.bytes = completed.bytes.wrapping_add(plan.bytes);
            skb.consume(poll.reading());
        });
        if ours && failed {
            path.post(Fault::SendFailed);
        }
    }

    #[inline]
    pub(super) fn account(&mut self, path: &DataPath, queue: &Queue) {
        let completed = core::mem::take(&mut self.completed);
        let traffic = &path.counters.channel(queue.index()).as_datagrams;
        traffic.add(completed.packets, completed.bytes);
        if completed.bql_packets > 0 {
            queue.completed(completed.bql_packets, completed.bql_bytes);
        }
    }
}
