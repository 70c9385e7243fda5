// SPDX-License-Identifier: GPL-2.0

//! A channel's NAPI poll: it receives packets, and hands send completions to the transmit path.

mod batch;
mod merge;

pub(crate) use batch::{DatagramReceiver, LocalAddress};

use super::{
    shared::{Fault, Shared},
    tag,
    tx::Tx,
};
use crate::counters::Counter;
use batch::Batch;
use kernel::{prelude::*, rbtree::RBTree};
use merge::Merger;
use net::{
    napi::Poll,
    pool::{CopyPool, Pool},
    tx::Locks,
};
use rdma::{
    cq::{Completion, Poller, QpId, Status},
    recv::{Counts, Layout, Queue, RecvRing},
};

/// The most rounds of one poll. Send completions use no budget, so this bounds them.
const ROUNDS: usize = 8;
/// The bytes of returned pages that a pool keeps, about what a busy TCP socket holds.
const SPARE_BYTES: u32 = 4 << 20;
/// The buffers that a shared receive queue starts with: 2 MiB. A sender that finds it empty waits and
/// tries again, so nothing is lost while it grows.
pub(super) const FIRST_SHARED: u16 = 32;
/// What one bulk connection adds to those, and each further one: all that a sender has in flight.
/// The first makes 8 MiB in all, which last a third of a millisecond at 200 Gb/s.
const BULK_BUFFERS: (usize, usize) = (96, 16);
/// The fewest buffers with which datagrams are received while memory is short.
pub(super) const FEWEST_DATAGRAMS: u16 = 16;

/// A ring with a page pool of its own, whose buffers are not posted yet.
pub(super) fn ring(
    path: &Shared,
    queue: Queue,
    layout: Layout,
    counts: Counts,
    tag: u16,
) -> Result<RecvRing<Pool>> {
    let target = path.port.verbs.device().dma_target();
    let pool = Pool::new(target, layout.page_size, SPARE_BYTES)?;
    RecvRing::new(queue, pool, layout, counts, tag)
}

/// What an incoming connection has seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct RxConnectionEvents {
    /// A message has come since the last look.
    pub(crate) active: bool,
    /// The packets that have gone to the stack since then, and their bytes.
    pub(crate) packets: u64,
    pub(crate) bytes: u64,
    pub(crate) failed: bool,
    /// Its [`super::tag::MARKER`] has completed.
    pub(crate) drained: bool,
}

/// What a connection carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    /// The packets of connected mode.
    Standard,
    /// Unsegmented TCP, from a peer that is in connected mode or not.
    Bulk { connected_mode: bool },
}

/// The receiving end of a connection, and what the control plane has yet to hear of it.
pub(super) struct RxConnection {
    /// Its own buffers, if there is no shared queue.
    pub(super) ring: Option<RecvRing<Pool>>,
    pub(super) service: Service,
    pub(super) events: RxConnectionEvents,
}

/// The receive side of connected mode.
pub(super) struct Connected {
    pub(super) connections: RBTree<QpId, RxConnection>,
    pub(super) shared: Option<RecvRing<Pool>>,
    mtu: u32,
}

#[repr(align(64))]
pub(super) struct Rx {
    polls: u16,
    /// Only channel 0 can have this.
    pub(super) datagrams: Option<DatagramReceiver>,
    copies: CopyPool,
    merger: Merger,
    pub(super) connected: Connected,
    /// There if the channel has a datagram queue pair.
    pub(super) datagram_poller: Option<Poller>,
    /// From the channel's first connection, in either direction.
    pub(super) connected_poller: Option<Poller>,
}

impl Rx {
    /// One that has nothing to poll yet.
    pub(super) fn new(path: &Shared) -> Result<KBox<Self>> {
        let this = Self {
            polls: 0,
            datagrams: None,
            copies: CopyPool::new(SPARE_BYTES)?,
            merger: Merger::default(),
            connected: Connected {
                connections: RBTree::new(),
                shared: None,
                mtu: path.port.connected_mtu().unwrap_or(0),
            },
            datagram_poller: None,
            connected_poller: None,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn poll(&mut self, path: &Shared, tx: Locks<'_, Tx>, poll: &mut Poll<'_>) -> u32 {
        if poll.is_busy() {
            self.expect_completions();
        }
        let budget = poll.budget();
        let mut batch = Batch::new(path, tx, poll, &mut self.copies, &mut self.merger);
        let mut more = true;
        for _ in 0..ROUNDS {
            if !more || batch.work >= budget {
                break;
            }
            more = false;
            if let Some(poller) = &mut self.connected_poller {
                // Half, so that a flood of one kind cannot starve the other.
                let limit = (budget - batch.work).div_ceil(2).min(Poller::BATCH);
                let completions = poller.poll(limit);
                more = completions.len() == limit as usize;
                batch.lone = completions.len() == 1 && !more;
                completions.for_each(|completion| self.connected.complete(&mut batch, completion));
            }
            if let Some(poller) = &mut self.datagram_poller {
                let limit = (budget - batch.work).min(Poller::BATCH);
                let completions = poller.poll(limit);
                more |= completions.len() == limit as usize;
                batch.lone = completions.len() == 1 && !more;
                for completion in completions {
                    match (completion.tag(), &mut self.datagrams) {
                        (tag::DATAGRAM_RECEIVE, Some(receiver)) => {
                            batch.datagram(receiver, completion)
                        }
                        _ => batch.datagram_sent(completion),
                    }
                }
            }
            // A shared queue that refuses buffers is offered them again at the next poll.
            if let Some(shared) = &mut self.connected.shared {
                let _ = shared.top_up();
            }
            let ring = self.datagrams.as_mut().and_then(|it| it.ring.as_mut());
            if ring.is_some_and(|ring| ring.top_up().is_err()) {
                path.post(Fault::PostRefused);
            }
        }
        let work = if more { budget } else { batch.work };
        let sampled = path.adaptive.get() != 0 && work < budget;
        if sampled {
            self.polls = self.polls.wrapping_add(1);
        }
        batch.finish(sampled.then_some(self.polls));
        work
    }

    fn pollers(&mut self) -> impl Iterator<Item = &mut Poller> {
        let connected = self.connected_poller.iter_mut();
        Iterator::chain(connected, &mut self.datagram_poller)
    }

    /// Asks for the next completion events. Returns whether to poll again regardless.
    #[inline]
    pub(super) fn arm(&mut self) -> bool {
        self.pollers()
            .fold(false, |missed, poller| poller.arm() | missed)
    }

    /// Makes the next poll look at the completion queues even if no event came.
    pub(super) fn expect_completions(&mut self) {
        self.pollers().for_each(Poller::expect_completions);
    }
}

impl Connected {
    /// A message holds its buffer from its first packet on, and one from a peer that dies never ends.
    /// So the shared queue has a buffer for each connection, besides those that traffic asks for.
    pub(super) fn fit_shared_queue(&mut self) {
        if let Some(shared) = &mut self.shared {
            let all = || self.connections.values();
            let bulk = all().filter(|it| it.service != Service::Standard).count();
            let (first, further) = BULK_BUFFERS;
            let for_bulk = bulk
                .checked_sub(1)
                .map_or(0, |others| first + others * further);
            shared.reserve(usize::from(FIRST_SHARED) + all().count() + for_bulk);
            // What fails here is tried again by later polls.
            let _ = shared.refill();
        }
    }

    #[inline]
    fn complete(&mut self, batch: &mut Batch<'_, '_>, completion: Completion<'_>) {
        let tag = completion.tag();
        if tag < tag::CONNECTIONS {
            return batch.connected_sent(completion);
        }
        let Some(connection) = self.connections.get_mut(&completion.qp()) else {
            return self.orphan(batch, completion);
        };
        if tag == tag::MARKER {
            connection.events.drained = true;
            return batch.path.control.wake();
        }
        let mut failed = completion.status() != Status::Success;
        let has_own = connection.ring.is_some();
        if let Some(ring) = connection.ring.as_mut().or(self.shared.as_mut()) {
            failed = failed && (!has_own || ring.owns(&completion));
            let delivered = match connection.service {
                Service::Standard => batch.connected(ring, self.mtu, completion),
                Service::Bulk { connected_mode } => {
                    let datagram_mtu = batch.path.receive_mtu.get() as u32;
                    let mtu = if connected_mode {
                        self.mtu
                    } else {
                        datagram_mtu
                    };
                    batch.bulk(ring, mtu, completion)
                }
            };
            if let Some((packets, bytes)) = delivered {
                let events = &mut connection.events;
                events.packets = events.packets.wrapping_add(packets.into());
                events.bytes = events.bytes.wrapping_add(bytes.into());
            }
            failed |= has_own && ring.top_up().is_err();
        }
        connection.events.active = true;
        if failed && !core::mem::replace(&mut connection.events.failed, true) {
            batch.path.control.wake();
        }
    }

    /// The buffer of a connection that is gone must still return to the shared queue. Nothing says
    /// any longer how to read its message, so that is dropped.
    #[cold]
    fn orphan(&mut self, batch: &mut Batch<'_, '_>, completion: Completion<'_>) {
        if let Some(ring) = self.shared.as_mut().filter(|ring| ring.owns(&completion)) {
            if batch.message(ring, completion).is_some() {
                batch.path.counters.bump(Counter::RxFailed);
            }
        }
    }
}
