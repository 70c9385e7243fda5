// SPDX-License-Identifier: GPL-2.0

//! The data path: the datagram queue pairs, the rings, and all that a packet meets.
//!
//! It knows nothing of the control plane but how to wake it. The control plane drives it through
//! the operations of [`ops`] and the methods of [`qps::DatagramQps`] and [`routes::Routes`], and
//! hears from it by [`Fault`]s and [`Report`]s.
//!
//! Its work is divided among *channels*. Each has a NAPI instance, completion queues on one
//! interrupt vector, and some of the connections. On plain verbs it also has a transmit queue with a
//! datagram queue pair. In enhanced mode the HCA's driver has the transmit queues and the datagrams.

mod backend;
mod connected;
mod enhanced;
mod lag;
mod lids;
mod ops;
mod packet;
mod qps;
mod rc;
mod routes;
mod rx;
mod shared;
mod steering;
mod tag;
mod tx;
mod ud;
mod whole;

pub(crate) use backend::Backend;
pub(crate) use lids::{LidSet, UnknownSender};
pub(crate) use ops::{Attachment, Handle};
pub(crate) use packet::MAX_SEGMENTS;
pub(crate) use rc::{TxConnection, DEPTH as CONNECTION_DEPTH};
pub(crate) use routes::{
    ConnectionId, ConnectionRoute, Lane, MissPolicy, NextHop, Report, Routes, Successor,
};
pub(crate) use rx::{LocalAddress, Service};
pub(crate) use shared::Fault;
pub(crate) use tag::{MARKER as DRAIN_MARKER, MAX_BULK_CONNECTIONS, MAX_CONNECTIONS};
pub(crate) use tx::{BroadcastParams, Tx};

use crate::port::{Port, MAX_CHANNELS};
use core::ops::Deref;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
};
use kext::sync::{CacheAligned, SpinLockBh, Waker};
use net::{
    napi::{Finished, Poll},
    tx::Locks,
};
use qps::DatagramQps;
use rx::Rx;
use shared::Shared;
use steering::Steering;

/// A channel's receive side, which is there while it has a completion queue to poll.
type RxLock = CacheAligned<SpinLockBh<Option<KBox<Rx>>>>;

/// All of an interface's data path but each queue's [`Tx`], which the network device keeps.
#[pin_data]
pub(crate) struct DataPath {
    #[pin]
    shared: Shared,
    rx: Pin<KBox<[RxLock; MAX_CHANNELS]>>,
    pub(crate) steering: Steering,
    #[pin]
    pub(crate) qps: DatagramQps,
    /// There while the queues run. The hot paths have references of their own.
    #[pin]
    routes: SpinLock<Option<Arc<Routes>>>,
    /// Runs [`Self::check_lag`].
    lag_timer: Waker,
}

impl Deref for DataPath {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl DataPath {
    pub(crate) fn new(
        port: Arc<Port>,
        backend: Backend,
        control: Waker,
        lag_timer: Waker,
    ) -> impl PinInit<Self, Error> {
        let none = |_| CacheAligned::pinned(kext::new_spinlock_bh!(None));
        try_pin_init!(Self {
            shared <- Shared::new(port, backend, control),
            rx: KBox::pin_init(pin_init::pin_init_array_from_fn(none), GFP_KERNEL)?,
            steering: Steering::new()?,
            qps <- DatagramQps::new(),
            routes <- new_spinlock!(None),
            lag_timer,
        }? Error)
    }

    #[inline]
    fn rx_lock(&self, channel: usize) -> &RxLock {
        &self.rx[channel % MAX_CHANNELS]
    }

    /// The table of routes, while the queues run.
    pub(crate) fn routes(&self) -> Option<Arc<Routes>> {
        self.routes.lock().clone()
    }

    /// The NAPI poll of one channel.
    #[inline]
    pub(crate) fn poll<'p>(&self, tx: Locks<'_, Tx>, mut poll: Poll<'p>) -> Finished<'p> {
        let mut rx = poll.reading().lock(self.rx_lock(poll.index()));
        let Some(rx) = &mut *rx else {
            return poll.finish(0, || false);
        };
        let work = rx.poll(self, tx, &mut poll);
        poll.finish(work, || rx.arm())
    }

    /// Ends a period of the lag timer, and returns the length of the next if there must be one. This
    /// is no job for the control plane, which may be waiting for the HCA's firmware.
    pub(crate) fn check_lag(&self) -> Option<u32> {
        let mut watching = false;
        for channel in 0..self.channel_count() {
            watching |= self.connections(channel).lock().check_lag();
        }
        watching.then_some(lag::PERIOD_MS)
    }
}
