// SPDX-License-Identifier: GPL-2.0

//! The provider side of the verbs, for adapters that are made of software.
//!
//! A work request lends the adapter memory, and a completion hands the consumer a value that it
//! may use as a pointer, so neither can be left to safe code. This crate therefore owns the work
//! and completion queues, and a [`Provider`] moves data between them through [`Queues`]. It can
//! touch a buffer only while its request is outstanding, and complete a request only once.
//!
//! The adapters of one provider sit on one [`Bus`], under one lock. Consumers' handlers are called
//! later, from the bus's own context, and never from inside a verb.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

#![warn(clippy::multiple_unsafe_ops_per_block)]

mod adapter;
mod attr;
mod bus;
mod completion;
mod dma;
mod fault;
mod queues;
mod registration;
mod ring;
mod tables;
mod time;
mod verbs;

pub use attr::*;
pub use bus::Bus;
pub use completion::{Origin, Status};
pub use fault::{Faults, QpSet, Verb};
pub use queues::{Payload, Queues, ReceiveError};
pub use registration::Registration;
pub use ring::Ring;
pub use tables::{QpId, Statistics, MAX_DEVICES, MAX_QPS};
pub use time::{Time, NANOS_PER_MILLI, NEVER};

use kernel::prelude::*;

/// The prefix of this crate's log lines.
const __LOG_PREFIX: &[u8] = b"rdma\0";

/// The behaviour of a set of adapters.
///
/// Every method runs under the bus's lock, with interrupts off. `device` is the number given to
/// [`Registration::new`], and `port` counts from 1 and exists on that device.
pub trait Provider: Send + Unpin + Sized + 'static {
    /// Describes a port.
    fn query_port(&self, device: usize, port: u8) -> PortAttr;

    /// Returns an entry of a port's GID table, which is all zero if it is empty.
    fn query_gid(&self, device: usize, port: u8, index: u8) -> Option<Gid>;

    /// Changes a virtual function, which exists.
    fn modify_function(&mut self, device: usize, port: u8, function: u8, change: FunctionChange);

    /// Returns an entry of a port's P_Key table.
    fn query_pkey(&self, device: usize, port: u8, index: u16) -> Option<u16>;

    /// Sets and clears bits of a port's capability mask.
    fn modify_port(&mut self, device: usize, port: u8, set: u32, clear: u32);

    /// Offers a management datagram to the adapter's own agents, which answer in place.
    ///
    /// `direct` means that the caller is not the MAD layer. Returns whether `mad` is now a reply;
    /// otherwise the MAD layer passes the request to its other agents.
    fn process_mad(
        &mut self,
        queues: &mut Queues<'_, Self>,
        device: usize,
        port: u8,
        direct: bool,
        mad: &mut Mad,
    ) -> Result<bool>;

    /// Adopts a new QP, in the reset state, and returns its number.
    fn create_qp(&mut self, qp: QpId, device: usize, init: QpInit) -> Result<u32>;

    /// Returns the current attributes of a QP.
    fn query_qp(&self, qp: QpId) -> Option<&QpAttr>;

    /// Replaces the attributes of a QP. The transition is one that the specification allows.
    fn modify_qp(&mut self, queues: &mut Queues<'_, Self>, qp: QpId, attr: &QpAttr) -> Result;

    /// Forgets a QP. Its identifier may be given to the next one.
    fn destroy_qp(&mut self, qp: QpId);

    /// Attaches a UD QP to a multicast group.
    fn attach_multicast(&mut self, qp: QpId, gid: &Gid, lid: u16) -> Result;

    /// Detaches a UD QP from a multicast group.
    fn detach_multicast(&mut self, qp: QpId, gid: &Gid, lid: u16) -> Result;

    /// Reports new sends on a QP, or new receives on one in the error state.
    fn doorbell(&mut self, queues: &mut Queues<'_, Self>, qp: QpId);

    /// Does a bounded amount of work, after [`Queues::run_soon`].
    fn run(&mut self, queues: &mut Queues<'_, Self>);

    /// Does what has become due, and calls [`Queues::wake_at`] again for what has not.
    fn expire(&mut self, queues: &mut Queues<'_, Self>);
}
