// SPDX-License-Identifier: GPL-2.0

//! The completions of one poll: checking each packet, and giving it to the stack.

use super::merge::{link_header, Merger, COPY_BREAK, ROOM};
use crate::{
    counters::Counter,
    datapath::{
        lids::{Lids, UnknownSender},
        qps::DatagramQp,
        rc::TxConnections,
        routes::Routes,
        shared::{Fault, Shared},
        tx::Tx,
    },
};
use kernel::{
    prelude::*,
    sync::{lock, Arc},
};
use kext::sync::SpinLockBhBackend;
use net::{
    napi::Poll,
    pool::{CopyPool, Pool},
    skb::{Arrival, Audience, Merged, RxSkb},
    tx::{Guard, Locks},
    Feature,
};
use proto::{
    address::{Gid, Lid},
    bulk::{Form, Unsummed},
    frame::{self, EtherType, Grh, GRH_LEN, HEADER_LEN, LINK_HEADER_LEN},
    link::Endpoint,
    segment::Headers,
};
use rdma::{
    cq::{Completion, Status},
    recv::{Received, RecvRing},
};

/// Who we are on the fabric.
#[derive(Clone, Copy)]
pub(crate) struct LocalAddress {
    pub(crate) endpoint: Endpoint,
    pub(crate) broadcast: Gid,
    /// The largest payload of a datagram that a peer may send.
    pub(crate) mtu: u32,
    /// Each port has `2^lmc` LIDs.
    pub(crate) lmc: u8,
}

/// The receive side of the first datagram queue pair.
pub(crate) struct DatagramReceiver {
    pub(crate) local: Option<LocalAddress>,
    pub(crate) lids: Lids,
    /// There once the broadcast group has said how large its buffers must be.
    pub(crate) ring: Option<RecvRing<Pool>>,
    /// The numbers of all our datagram queue pairs.
    own_qpns: KVec<u32>,
    routes: Arc<Routes>,
}

impl DatagramReceiver {
    /// One that has no buffers yet.
    pub(crate) fn new(qps: &[DatagramQp], routes: &Arc<Routes>) -> Result<Self> {
        let mut own_qpns = KVec::with_capacity(qps.len(), GFP_KERNEL)?;
        for one in qps {
            own_qpns.push(one.qp.number(), GFP_KERNEL)?;
        }
        Ok(Self {
            local: None,
            lids: Lids::new()?,
            ring: None,
            own_qpns,
            routes: routes.clone(),
        })
    }
}

/// The lock that is kept across a run of send completions. It is never held while the stack runs,
/// since that may transmit.
enum Held<'a> {
    Nothing,
    Queue(Guard<'a, Tx>),
    Connections(lock::Guard<'a, TxConnections, SpinLockBhBackend>),
}

pub(super) struct Batch<'a, 'b> {
    pub(super) path: &'a Shared,
    tx: Locks<'a, Tx>,
    poll: &'a mut Poll<'b>,
    held: Held<'a>,
    copies: &'a mut CopyPool,
    merger: &'a mut Merger,
    /// Whether the completion at hand was the only one in its queue.
    pub(super) lone: bool,
    /// Receives seen, good or bad.
    pub(super) work: u32,
    packets: u32,
    bytes: u32,
    connected: u32,
    bulk: u32,
}

impl<'a, 'b> Batch<'a, 'b> {
    #[inline]
    pub(super) fn new(
        path: &'a Shared,
        tx: Locks<'a, Tx>,
        poll: &'a mut Poll<'b>,
        copies: &'a mut CopyPool,
        merger: &'a mut Merger,
    ) -> Self {
        Self {
            path,
            tx,
            poll,
            held: Held::Nothing,
            copies,
            merger,
            lone: false,
            work: 0,
            packets: 0,
            bytes: 0,
            connected: 0,
            bulk: 0,
        }
    }

    #[inline]
    pub(super) fn datagram_sent(&mut self, completion: Completion<'_>) {
        if !matches!(self.held, Held::Queue(_)) {
            self.unlock_tx();
            let guard = self.tx.lock(self.poll.index());
            self.held = guard.map_or(Held::Nothing, Held::Queue);
        }
        if let Held::Queue(guard) = &mut self.held {
            if let Some(sender) = guard.get().and_then(|(tx, _)| tx.ud()) {
                sender.complete(self.path, self.poll.reading(), completion);
            }
        }
    }

    #[inline]
    pub(super) fn connected_sent(&mut self, completion: Completion<'_>) {
        if !matches!(self.held, Held::Connections(_)) {
            self.unlock_tx();
            self.held = Held::Connections(self.path.connections(self.poll.index()).lock());
        }
        if let Held::Connections(connections) = &mut self.held {
            connections.complete(completion, self.tx.netdev(), &self.path.counters, self.poll);
        }
    }

    #[inline(always)]
    fn unlock_tx(&mut self) {
        if !matches!(self.held, Held::Nothing) {
            self.resume_tx();
        }
    }

    fn resume_tx(&mut self) {
        match core::mem::replace(&mut self.held, Held::Nothing) {
            Held::Nothing => {}
            Held::Queue(mut guard) => {
                if let Some((tx, queue)) = guard.get() {
                    tx.resume(self.path, queue);
                }
            }
            Held::Connections(mut connections) => connections.flush(&self.path.control),
        }
    }

    /// The message behind a receive completion. A failure is counted.
    #[inline(always)]
    pub(super) fn message<'r>(
        &mut self,
        ring: &'r mut RecvRing<Pool>,
        completion: Completion<'_>,
    ) -> Option<Received<'r, Pool>> {
        self.unlock_tx();
        self.work = self.work.wrapping_add(1);
        match completion.status() {
            Status::Success | Status::Flushed => {}
            Status::TooLong => self.path.counters.bump(Counter::RxOversize),
            Status::Failed => self.path.counters.bump(Counter::RxFailed),
        }
        ring.complete(completion)
    }

    #[inline(always)]
    pub(super) fn datagram(&mut self, receiver: &mut DatagramReceiver, completion: Completion<'_>) {
        let DatagramReceiver {
            local,
            lids,
            ring,
            own_qpns,
            routes,
        } = receiver;
        let Some(ring) = ring else {
            return;
        };
        let (path, origin) = (self.path, completion.origin());
        // Some HCAs leave a former ring's completions in the queue.
        if completion.status() == Status::Flushed && ring.owns(&completion) {
            path.post(Fault::QpError);
        }
        let Some(message) = &mut self.message(ring, completion) else {
            return;
        };
        let (Some(origin), Some(local)) = (origin, local.as_ref()) else {
            return;
        };
        let Some(&header) = message.head().get(GRH_LEN..).and_then(<[u8]>::first_chunk) else {
            return path.counters.bump(Counter::RxRunt);
        };
        let lid = Lid(origin.lid);
        let grh = || origin.has_grh.then(|| Grh::parse(message.head()))?;
        let mut audience = Audience::Host;
        if let Some(grh) = grh().filter(|grh| grh.destination.is_multicast()) {
            // The HCA may loop our own packets back. The stack has already done that.
            let ours = (local.endpoint.lid, local.endpoint.gid.guid());
            if (lid, grh.source.guid()) == ours && own_qpns.contains(&origin.qpn) {
                return;
            }
            audience = Audience::Broadcast;
            if grh.destination != local.broadcast {
                audience = Audience::Multicast;
                path.counters.bump(Counter::Multicast);
            }
        }
        let protocol = Some(EtherType::parse(&header)).filter(|it| it.can_announce());
        let sender = protocol.and_then(|it| frame::announced_sender(it, message.peek()));
        if let Some(peer) = sender {
            routes.heard(peer, lid);
        }
        // A port that has no route can still have a path in the cache.
        if !lids.known.contains(lid) {
            let gid = sender.map(|peer| peer.gid).or(grh().map(|grh| grh.source));
            if lids.report(UnknownSender { lid, gid }) {
                path.control.wake();
            }
        }
        let verified = origin.verified && self.tx.netdev().features().contains(Feature::RxChecksum);
        let len = message.left() as u32;
        let in_burst = self.merger.is_busy() || (!self.lone && len as usize > COPY_BREAK);
        if in_burst && audience == Audience::Host && len <= local.mtu {
            if let Some(()) = self.merger.take(self.poll, message, header, verified) {
                return self.count(1, len);
            }
        }
        self.deliver(message, header, 0, local.mtu, audience, verified);
    }

    /// A message on a connection, and its header. A failure is counted.
    #[inline(always)]
    fn headed<'r>(
        &mut self,
        ring: &'r mut RecvRing<Pool>,
        completion: Completion<'_>,
    ) -> Option<(Received<'r, Pool>, [u8; HEADER_LEN])> {
        let message = self.message(ring, completion)?;
        let Some(&header) = message.peek().first_chunk() else {
            self.path.counters.bump(Counter::RxRunt);
            return None;
        };
        Some((message, header))
    }

    /// Returns the packets and the bytes that the stack got, if any.
    #[inline(always)]
    pub(super) fn connected(
        &mut self,
        ring: &mut RecvRing<Pool>,
        mtu: u32,
        completion: Completion<'_>,
    ) -> Option<(u32, u32)> {
        let (message, header) = &mut self.headed(ring, completion)?;
        let delivered = self.deliver_finished(message, *header, mtu)?;
        self.connected += 1;
        Some(delivered)
    }

    /// The same for a bulk connection, where `mtu` limits each segment.
    #[inline(never)]
    pub(super) fn bulk(
        &mut self,
        ring: &mut RecvRing<Pool>,
        mtu: u32,
        completion: Completion<'_>,
    ) -> Option<(u32, u32)> {
        let (message, header) = &mut self.headed(ring, completion)?;
        let delivered = match Form::parse(header) {
            Form::Finished => self.deliver_finished(message, *header, mtu)?,
            form => self
                .deliver_unsummed(message, EtherType::parse(header), form, mtu)
                .map_err(|cause| self.path.counters.bump(cause))
                .ok()?,
        };
        self.bulk += delivered.0;
        Some(delivered)
    }

    /// Gives the stack a packet that came on a connection as a datagram would have carried it.
    #[inline(always)]
    fn deliver_finished(
        &mut self,
        message: &mut Received<'_, Pool>,
        header: [u8; HEADER_LEN],
        mtu: u32,
    ) -> Option<(u32, u32)> {
        let len = message.left().wrapping_sub(HEADER_LEN) as u32;
        let done = self.deliver(message, header, HEADER_LEN, mtu, Audience::Host, false);
        done.then_some((1, len))
    }

    /// Gives the stack TCP that came without a checksum, as GRO would have given it the segments.
    #[inline(always)]
    fn deliver_unsummed(
        &mut self,
        message: &mut Received<'_, Pool>,
        protocol: EtherType,
        form: Form,
        mtu: u32,
    ) -> Result<(u32, u32), Counter> {
        let len = message.left().saturating_sub(HEADER_LEN);
        let start = message.peek().get(HEADER_LEN..).unwrap_or_default();
        let packet = Unsummed::parse(protocol, form, start, len).ok_or(Counter::RxMalformed)?;
        if packet.longest() > mtu {
            return Err(Counter::RxOversize);
        }
        let Unsummed {
            headers,
            count,
            size,
            ..
        } = packet;
        self.merger.flush(self.poll);
        if count == 1 {
            self.merger.singles.add(protocol, start);
        } else if self.merger.singles.take_conflict_with(protocol, start) {
            self.poll.flush_gro();
        }
        let skb = self.build(message, protocol.header(), HEADER_LEN, headers.size());
        let mut skb = skb.map_err(|_| Counter::RxNoMemory)?;
        let copy = skb.head_mut().get_mut(LINK_HEADER_LEN..);
        copy.and_then(|it| packet.seed(it))
            .ok_or(Counter::RxMalformed)?;
        let (packets, ipv4) = (u32::from(count), headers.is_ipv4());
        let bytes = len as u32 + (packets - 1) * headers.size() as u32;
        self.count(packets, bytes);
        let arrival = Arrival {
            protocol: protocol.0,
            audience: Audience::Host,
            verified: true,
        };
        self.poll
            .receive_merged(skb, arrival, Merged { ipv4, count, size });
        Ok((packets, bytes))
    }

    #[inline(always)]
    fn count(&mut self, packets: u32, bytes: u32) {
        self.packets = self.packets.wrapping_add(packets);
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    /// Gives the stack the payload, which starts `skip` bytes into the message's pages.
    #[inline(always)]
    fn deliver(
        &mut self,
        message: &mut Received<'_, Pool>,
        header: [u8; HEADER_LEN],
        skip: usize,
        mtu: u32,
        audience: Audience,
        verified: bool,
    ) -> bool {
        let len = message.left().saturating_sub(skip) as u32;
        let protocol = EtherType::parse(&header);
        self.merger.flush(self.poll);
        let start = message.peek().get(skip..).unwrap_or_default();
        self.merger.singles.add(protocol, start);
        // GRO would pull these from the page one by one, at several times the cost.
        let headers = Headers::parse(protocol, start).map_or(0, Headers::size);
        let skb = match len {
            0 => Err(Counter::RxRunt),
            _ if len > mtu => Err(Counter::RxOversize),
            _ => self
                .build(message, header, skip, headers)
                .map_err(|_| Counter::RxNoMemory),
        };
        let skb = match skb {
            Ok(skb) => skb,
            Err(cause) => {
                self.path.counters.bump(cause);
                return false;
            }
        };
        self.count(1, len);
        let arrival = Arrival {
            protocol: protocol.0,
            audience,
            verified,
        };
        // A full segment may have more to come, which GRO can be told to wait for.
        let lone = self.lone && len as usize <= COPY_BREAK;
        self.poll.receive(skb, arrival, lone);
        true
    }

    /// Makes a packet of the payload, with at least its first `headers` bytes in the head.
    #[inline(always)]
    fn build(
        &mut self,
        message: &mut Received<'_, Pool>,
        header: [u8; HEADER_LEN],
        skip: usize,
        headers: usize,
    ) -> Result<RxSkb> {
        let is_small = message.left() <= skip + COPY_BREAK;
        let start = if is_small {
            message.left()
        } else {
            skip + headers
        };
        let copied = message.peek().get(skip..start).ok_or(EIO)?;
        let mut skb = self
            .poll
            .packet(ROOM, &link_header(header), copied)
            .ok_or(ENOMEM)?;
        if is_small {
            return Ok(skb);
        }
        let mut start = start as u32;
        // A socket is charged for whole pages, so a large one must be three eighths full.
        let large = message.page_size() > CopyPool::PAGE_SIZE;
        let least = if large {
            message.page_size() / 8 * 3
        } else {
            1
        };
        while message.left() >= least {
            let Some((page, end)) = message.take_page() else {
                break;
            };
            skb.append_page(page, core::mem::take(&mut start), end)?;
        }
        if message.left() > 0 {
            copy_pages(self.copies, message.pages(), start as usize, &mut skb)?;
        }
        Ok(skb)
    }

    /// Adds the batch to the counters, and gives DIM a sample if `polls` counts them.
    #[inline]
    pub(super) fn finish(&mut self, polls: Option<u16>) {
        self.unlock_tx();
        self.merger.flush(self.poll);
        let traffic = self.path.counters.channel(self.poll.index());
        traffic.received.add(self.packets, self.bytes);
        traffic.received_on_connections.add(self.connected);
        traffic.received_in_bulk.add(self.bulk);
        if let Some(polls) = polls {
            // The sender of a bulk connection has few completions but those of its sends.
            let (received, sent) = (traffic.received.get(), traffic.in_bulk.get());
            let (packets, bytes) = (
                received.0.wrapping_add(sent.0),
                received.1.wrapping_add(sent.1),
            );
            self.poll.sample(polls, packets, bytes);
        }
    }
}

/// Appends copies of `pages`, less their first `skip` bytes.
#[inline(never)]
fn copy_pages<'a>(
    copies: &mut CopyPool,
    pages: impl Iterator<Item = &'a [u8]>,
    mut skip: usize,
    skb: &mut RxSkb,
) -> Result {
    for bytes in pages {
        let bytes = bytes.get(core::mem::take(&mut skip)..).ok_or(EIO)?;
        for chunk in bytes.chunks(CopyPool::PAGE_SIZE) {
            skb.append_page(copies.copy(chunk)?, 0, chunk.len() as u32)?;
        }
    }
    Ok(())
}
