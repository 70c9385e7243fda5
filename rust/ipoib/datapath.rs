// SPDX-License-Identifier: GPL-2.0

//! The data path: the datagram queue pairs, the rings, and all that a packet meets.
//!
//! It knows nothing of the control plane but how to wake it. The control plane drives it through
//! the operations in [`ops`], and hears from it by [`Fault`]s and [`Report`]s.
//!
//! Its work is divided among *channels*. Each has a NAPI instance, completion queues on one
//! interrupt vector, and some of the connections. On plain verbs it also has a transmit queue with a
//! datagram queue pair. In enhanced mode the HCA's driver has the transmit queues and the datagrams.

mod enhanced;
mod lag;
mod lids;
mod ops;
mod parking;
mod qps;
mod rc;
mod routes;
mod rx;
mod segment;
mod steering;
mod tag;
mod tally;
mod tx;
mod ud;

pub(crate) use lids::{LidSet, UnknownSender};
pub(crate) use ops::Attachment;
pub(crate) use qps::default_rings;
pub(crate) use rc::{ConnectionId, TxConnection, DEPTH as CONNECTION_DEPTH};
pub(crate) use routes::{ConnectionRoute, MissPolicy, NextHop, Report};
pub(crate) use rx::LocalAddress;
pub(crate) use segment::MAX_SEGMENTS;
pub(crate) use tag::{MARKER as DRAIN_MARKER, MAX_CONNECTIONS};
pub(crate) use tx::{BroadcastParams, Tx};

use crate::{
    counters::{Counter, Counters},
    port::{Port, MAX_CHANNELS},
};
use core::ops::Deref;
use kernel::{
    impl_flags, new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
};
use kext::sync::{CacheAligned, Pending, SpinLockBh, Waker, Word};
use net::{
    napi::{Finished, Poll},
    skb::Skb,
    tx::{Locks, Queue},
    Feature, Features,
};
use proto::address::Qpn;
use qps::DatagramQp;
use rc::TxConnections;
use rdma::Pd;
use routes::Routes;
use rx::Rx;
use steering::Steering;

impl_flags!(
    /// A set of [`Fault`]s.
    #[derive(Clone, Copy)]
    pub(crate) struct Faults(u32);

    /// What can go wrong with datagrams.
    #[derive(Clone, Copy)]
    pub(crate) enum Fault {
        /// A datagram could not be sent, which stops its queue pair's sending.
        SendFailed = 1 << 0,
        /// A queue pair refused a post.
        PostRefused = 1 << 1,
        /// A queue pair is in the error state.
        QpError = 1 << 2,
        /// The stack's watchdog fired.
        TxTimeout = 1 << 3,
        /// No receive buffers could be made or posted.
        NoBuffers = 1 << 4,
        /// The broadcast group's MTU has outgrown the receive buffers.
        SmallBuffers = 1 << 5,
    }
);

/// The offloads that an interface has of its own. In enhanced mode any packet may go to the HCA's
/// driver, so it has only those of that driver.
pub(crate) fn features(port: &Port, enhanced: bool) -> Features {
    let (mut features, depth) = (Features::default(), default_rings(port).tx);
    if port.send_queue_size(depth).sges > 1 && depth >= MAX_SEGMENTS.into() {
        features = Feature::ScatterGather | Feature::TxChecksum | Feature::Segmentation;
    }
    if port.limits.checksum {
        features |= Feature::RxChecksum;
    }
    match enhanced {
        true => features & Feature::ScatterGather,
        false => features,
    }
}

/// The two halves of a channel, each under a lock of its own.
#[pin_data]
struct Channel {
    /// There while the channel has a completion queue to poll.
    #[pin]
    rx: SpinLockBh<Option<KBox<Rx>>>,
    #[pin]
    connections: SpinLockBh<TxConnections>,
}

impl Channel {
    fn new() -> impl PinInit<CacheAligned<Self>> {
        CacheAligned::pinned(pin_init!(Self {
            rx <- kext::new_spinlock_bh!(None),
            connections <- kext::new_spinlock_bh!(TxConnections::default()),
        }))
    }
}

/// All of an interface's data path but each queue's [`Tx`], which the network device keeps.
#[pin_data]
pub(crate) struct DataPath {
    #[pin]
    counters: Counters,
    /// The HCA's driver carries the datagrams.
    enhanced: bool,
    /// 1 in connected mode.
    connected_mode: Word,
    /// 1 if the traffic is to be sampled for adaptive moderation.
    adaptive: Word,
    /// The queue pair number in the link address, from registration on.
    qpn: Word,
    channels: Pin<KBox<[CacheAligned<Channel>; MAX_CHANNELS]>>,
    /// How many of them are in use.
    channel_count: Word,
    /// Channel 0 has this completion vector, and the others those after it.
    first_vector: u32,
    steering: Steering,
    /// The datagram queue pair of each channel that has one.
    #[pin]
    qps: Mutex<KVec<DatagramQp>>,
    /// There while the queues run. The hot paths have references of their own.
    #[pin]
    routes: SpinLock<Option<Arc<Routes>>>,
    /// 1 if some queue has counted packets that their peer's counters lack.
    has_tallies: CacheAligned<Word>,
    faults: Pending,
    stranded: enhanced::Stranded,
    control: Waker,
    /// Runs [`Self::check_lag`].
    lag_timer: Waker,
    pd: Arc<Pd>,
    port: Arc<Port>,
}

impl DataPath {
    pub(crate) fn new(
        port: Arc<Port>,
        enhanced: bool,
        control: Waker,
        lag_timer: Waker,
    ) -> impl PinInit<Self, Error> {
        static INTERFACES: Atomic<u32> = Atomic::new(0);

        let channels = pin_init::pin_init_array_from_fn(|_| Channel::new());
        try_pin_init!(Self {
            counters <- Counters::new(),
            enhanced,
            connected_mode: Word::default(),
            adaptive: Word::default(),
            qpn: Word::default(),
            channels: KBox::pin_init(channels, GFP_KERNEL)?,
            channel_count: Word::default(),
            first_vector: INTERFACES.fetch_add(1, Relaxed),
            steering: Steering::new()?,
            qps <- new_mutex!(KVec::new()),
            routes <- new_spinlock!(None),
            has_tallies: CacheAligned::default(),
            faults: Pending::new(),
            stranded: enhanced::Stranded::new(),
            control,
            lag_timer,
            pd: Pd::new(port.verbs.device(), crate::NAME)?,
            port: port.clone(),
        }? Error)
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// Whether the HCA's driver carries the datagrams.
    pub(crate) fn is_enhanced(&self) -> bool {
        self.enhanced
    }

    /// What users call it.
    pub(crate) fn name(&self) -> &'static str {
        if self.enhanced {
            "enhanced"
        } else {
            "verbs"
        }
    }

    /// The queue pair number in the link address.
    #[inline]
    pub(crate) fn qpn(&self) -> Qpn {
        Qpn::new(self.qpn.get() as u32)
    }

    /// Records that number, once it is known.
    pub(crate) fn set_qpn(&self, qpn: Qpn) {
        self.qpn.set(qpn.get().into());
    }

    /// How many channels are in use.
    #[inline]
    pub(crate) fn channel_count(&self) -> usize {
        (self.channel_count.get() as usize).max(1)
    }

    /// The completion vector of a channel.
    pub(crate) fn vector(&self, channel: usize) -> u32 {
        self.first_vector.wrapping_add(channel as u32)
    }

    /// Joins it to the transmit locks of its device.
    #[inline]
    pub(crate) fn with<'a>(&'a self, tx: Locks<'a, Tx>) -> Handle<'a> {
        Handle { path: self, tx }
    }

    #[inline]
    fn channel(&self, index: usize) -> &Channel {
        &self.channels[index % MAX_CHANNELS]
    }

    #[inline]
    fn is_connected_mode(&self) -> bool {
        self.connected_mode.get() != 0
    }

    /// Tells the control plane of a fault, from any context.
    fn post(&self, fault: Fault) {
        self.faults.raise(fault as u32);
        self.control.wake();
    }

    /// Sends, parks or drops a packet, or gives it back if the HCA's driver has just stopped the
    /// queue. `tx` is there while the queues run.
    #[inline(always)]
    pub(crate) fn transmit(
        &self,
        tx: Option<&mut Tx>,
        queue: &Queue,
        skb: Skb,
        more: bool,
    ) -> Option<Skb> {
        let Some(tx) = tx else {
            self.counters.bump(Counter::TxLinkDown);
            return None;
        };
        tx.transmit(self, queue, skb, more)
    }

    pub(crate) fn transmit_timed_out(&self) {
        self.post(Fault::TxTimeout);
    }
}

/// A [`DataPath`] and its transmit locks, which together are the whole.
#[derive(Clone, Copy)]
pub(crate) struct Handle<'a> {
    path: &'a DataPath,
    tx: Locks<'a, Tx>,
}

impl Deref for Handle<'_> {
    type Target = DataPath;

    #[inline]
    fn deref(&self) -> &DataPath {
        self.path
    }
}

impl Handle<'_> {
    /// The NAPI poll of one channel.
    #[inline]
    pub(crate) fn poll<'p>(self, mut poll: Poll<'p>) -> Finished<'p> {
        let mut rx = poll.reading().lock(&self.channel(poll.index()).rx);
        let Some(rx) = &mut *rx else {
            return poll.finish(0, || false);
        };
        let work = rx.poll(self, &mut poll);
        poll.finish(work, || rx.arm())
    }
}
