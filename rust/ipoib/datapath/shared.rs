// SPDX-License-Identifier: GPL-2.0

//! What all the queues of an interface share, and how they tell the control plane of a fault.

use super::{backend::Backend, rc::TxConnections};
use crate::{
    counters::Counters,
    port::{Port, MAX_CHANNELS},
};
use kernel::{impl_flags, prelude::*, sync::Arc};
use kext::sync::{CacheAligned, Pending, SpinLockBh, Waker, Word};
use proto::address::Qpn;
use rdma::Pd;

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
        /// Packets wait for a queue that the HCA's driver has stopped. It does not tell us when it
        /// wakes one, so the control plane offers them again unless a new packet comes first.
        ProviderStopped = 1 << 6,
    }
);

#[pin_data]
pub(crate) struct Shared {
    #[pin]
    pub(crate) counters: Counters,
    pub(crate) backend: Backend,
    /// 1 in connected mode.
    pub(super) connected_mode: Word,
    /// 1 if bulk connections may be opened.
    pub(super) bulk: Word,
    /// The largest payload of a datagram that a peer may send, as of the last broadcast join.
    pub(super) receive_mtu: Word,
    /// 1 if the traffic is to be sampled for adaptive moderation.
    pub(super) adaptive: Word,
    /// The queue pair number in the link address, from registration on.
    qpn: Word,
    /// How many channels are in use.
    pub(super) channel_count: Word,
    connections: Pin<KBox<[CacheAligned<SpinLockBh<TxConnections>>; MAX_CHANNELS]>>,
    faults: Pending,
    pub(super) control: Waker,
    pub(crate) pd: Arc<Pd>,
    pub(crate) port: Arc<Port>,
}

impl Shared {
    pub(super) fn new(
        port: Arc<Port>,
        backend: Backend,
        control: Waker,
    ) -> impl PinInit<Self, Error> {
        let none = |_| CacheAligned::pinned(kext::new_spinlock_bh!(TxConnections::default()));
        try_pin_init!(Self {
            counters <- Counters::new(),
            backend,
            connected_mode: Word::default(),
            bulk: Word::default(),
            receive_mtu: Word::default(),
            adaptive: Word::default(),
            qpn: Word::default(),
            channel_count: Word::default(),
            connections: KBox::pin_init(pin_init::pin_init_array_from_fn(none), GFP_KERNEL)?,
            faults: Pending::new(),
            control,
            pd: Pd::new(port.verbs.device(), crate::params::NAME)?,
            port: port.clone(),
        }? Error)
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

    #[inline]
    pub(crate) fn channel_count(&self) -> usize {
        (self.channel_count.get() as usize).max(1)
    }

    /// The outgoing connections of a channel.
    #[inline]
    pub(super) fn connections(&self, channel: usize) -> &SpinLockBh<TxConnections> {
        &self.connections[channel % MAX_CHANNELS]
    }

    #[inline]
    pub(super) fn is_connected_mode(&self) -> bool {
        self.connected_mode.get() != 0
    }

    /// Tells the control plane of a fault, from any context.
    pub(crate) fn post(&self, fault: Fault) {
        self.faults.raise(fault as u32);
        self.control.wake();
    }

    pub(super) fn take_posted(&self) -> Faults {
        Faults(self.faults.take())
    }
}
