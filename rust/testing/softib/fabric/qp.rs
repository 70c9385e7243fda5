// SPDX-License-Identifier: GPL-2.0

//! A QP, and the lists of those that have work.

use super::id::PortId;
use kernel::prelude::*;
use provider::{QpAttr, QpId, QpInit, QpKind, Ring, Time, MAX_QPS, NEVER};

/// How often the message at the head of a send queue has been sent again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempts {
    pub(crate) after_timeout: u8,
    pub(crate) after_rnr: u8,
    /// The acknowledgement's time ran out with no retry left.
    pub(crate) exhausted: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Qp {
    pub(crate) kind: QpKind,
    pub(crate) qpn: u32,
    pub(crate) port: PortId,
    pub(crate) attr: QpAttr,
    pub(crate) attempts: Attempts,
    pub(crate) block_loopback: bool,
    /// A message has arrived since the QP was reset.
    pub(crate) established: bool,
    /// Its next send has left, and is to complete with an error.
    pub(crate) failing: bool,
    /// Set while the QP is in [`Schedule::waiting`].
    pub(crate) wake: Option<Time>,
    /// The QP is in [`Schedule::ready`], or being served.
    pub(crate) ready: bool,
    pub(crate) last_wqe_due: bool,
}

impl Qp {
    pub(crate) fn new(init: QpInit, qpn: u32, port: PortId) -> Self {
        Self {
            kind: init.kind,
            block_loopback: init.block_loopback,
            qpn,
            port,
            attr: QpAttr {
                port: port.number(),
                ..Default::default()
            },
            attempts: Attempts::default(),
            established: false,
            failing: false,
            wake: None,
            ready: false,
            last_wqe_due: false,
        }
    }
}

/// The QPs that have work. Each ring has room for all of them.
pub(crate) struct Schedule {
    pub(crate) ready: Ring<QpId>,
    pub(crate) waiting: Ring<QpId>,
    /// No wait ends before this.
    pub(crate) next_wake: Time,
}

impl Schedule {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            ready: Ring::new(MAX_QPS.into())?,
            waiting: Ring::new(MAX_QPS.into())?,
            next_wake: NEVER,
        })
    }

    pub(crate) fn forget(&mut self, id: QpId) {
        self.ready.retain(|other| *other != id);
        self.waiting.retain(|other| *other != id);
    }
}
