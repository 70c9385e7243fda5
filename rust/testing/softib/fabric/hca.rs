// SPDX-License-Identifier: GPL-2.0

//! A host channel adapter: its settings, its QP numbers and its multicast attachments.

use super::{function::MAX_FUNCTIONS, id::PORTS_PER_HCA};
use crate::{
    counters::Counters,
    value::{words, Flag, Guid, Number},
};
use kernel::prelude::*;
use provider::{Gid, QpId, MAX_QPS};
use subnet::wire::{Fields, MASK_24};

/// The most multicast attachments on an HCA.
pub(crate) const MAX_ATTACHMENTS: usize = 8192;

/// Every HCA starts here, so that QPs of different hosts share numbers as they do on hardware.
const FIRST_QPN: u32 = 0x48;

words! {
    LinkLayer {
        #[default]
        InfiniBand: "infiniband",
        Ethernet: "ethernet",
    }
}

words! {
    /// What the addresses in work requests are.
    Dma {
        #[default]
        Real: "real",
        Virtual: "virtual",
    }
}

words! {
    /// The driver that an HCA claims to have, with its code in `enum rdma_driver_id`.
    DriverId {
        #[default]
        Unknown = 0: "unknown",
        Mlx4 = 2: "mlx4",
    }
}

/// What an administrator sets on an HCA before enabling it.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) ports: Number<1, { PORTS_PER_HCA as u32 }>,
    pub(crate) node_guid: Option<Guid>,
    pub(crate) link_layer: LinkLayer,
    pub(crate) dma: Dma,
    pub(crate) srq: Flag,
    pub(crate) warn_on_misuse: Flag,
    /// The MAD layer sends with two entries.
    pub(crate) max_sge: Number<2, 64>,
    pub(crate) max_srq_sge: Number<1, 64>,
    pub(crate) checksum: Flag,
    pub(crate) checksum_needs_lso: Flag,
    pub(crate) tso: Flag,
    pub(crate) block_loopback: Flag,
    pub(crate) moderation: Flag,
    pub(crate) functions: Number<0, { MAX_FUNCTIONS as u32 }>,
    pub(crate) send_queue_blocks: Number<0, { 1 << 20 }>,
    pub(crate) flow_steering: Flag,
    pub(crate) enhanced: Flag,
    pub(crate) netdev_queues: Number<1, 256>,
    pub(crate) netdev_channels: Flag,
    pub(crate) driver_id: DriverId,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ports: Number(1),
            node_guid: None,
            link_layer: LinkLayer::default(),
            dma: Dma::default(),
            srq: Flag(true),
            warn_on_misuse: Flag(true),
            max_sge: Number(32),
            max_srq_sge: Number(32),
            checksum: Flag(false),
            checksum_needs_lso: Flag(false),
            tso: Flag(false),
            block_loopback: Flag(false),
            moderation: Flag(false),
            functions: Number(0),
            send_queue_blocks: Number(0),
            flow_steering: Flag(false),
            enhanced: Flag(false),
            netdev_queues: Number(4),
            netdev_channels: Flag(false),
            driver_id: DriverId::default(),
        }
    }
}

/// A QP's attachment to a multicast group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attachment {
    pub(crate) lid: u16,
    pub(crate) gid: u128,
    pub(crate) qp: QpId,
}

impl Attachment {
    pub(crate) fn new(qp: QpId, gid: &Gid, lid: u16) -> Self {
        let gid = u128::from_ne_bytes(*gid);
        Self { lid, gid, qp }
    }
}

/// An HCA, or by default an empty place for one.
#[derive(Default)]
pub(crate) struct Hca {
    /// The NodeDescription, if the place is taken.
    pub(crate) name: Option<[u8; 64]>,
    /// The settings are fixed.
    pub(crate) enabled: bool,
    pub(crate) settings: Settings,
    pub(crate) counters: Counters,
    /// Sorted, so that those of one group are neighbours.
    pub(crate) attachments: VVec<Attachment>,
    /// QPs, with their numbers, by the low bits of those numbers.
    qps: VVec<Option<(u32, QpId)>>,
    next_qpn: u32,
}

impl Hca {
    /// Allocates an HCA. May sleep, as may dropping it.
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        let name = name.to_bytes();
        let mut description = [0; 64];
        if name.len() >= description.len() {
            return Err(ENAMETOOLONG);
        }
        let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        if !name.iter().all(allowed) {
            return Err(EINVAL);
        }
        description.put(0, name);
        Ok(Self {
            name: Some(description),
            attachments: VVec::with_capacity(MAX_ATTACHMENTS, GFP_KERNEL)?,
            qps: VVec::from_elem(None, MAX_QPS.into(), GFP_KERNEL)?,
            ..Self::default()
        })
    }

    fn slot(qpn: u32) -> usize {
        qpn as usize % usize::from(MAX_QPS)
    }

    /// Gives a QP a number that has not been used for as long as possible.
    pub(crate) fn add_qp(&mut self, qp: QpId) -> Result<u32> {
        for _ in 0..=MAX_QPS {
            // The last number stands for a multicast group.
            if !(FIRST_QPN..MASK_24).contains(&self.next_qpn) {
                self.next_qpn = FIRST_QPN;
            }
            let qpn = self.next_qpn;
            self.next_qpn = qpn.wrapping_add(1);
            if let Some(slot @ None) = self.qps.get_mut(Self::slot(qpn)) {
                *slot = Some((qpn, qp));
                return Ok(qpn);
            }
        }
        Err(ENOMEM)
    }

    pub(crate) fn remove_qp(&mut self, qpn: u32, qp: QpId) {
        if let Some(slot) = self.qps.get_mut(Self::slot(qpn)) {
            *slot = None;
        }
        self.attachments.retain(|attachment| attachment.qp != qp);
    }

    pub(crate) fn find_qp(&self, qpn: u32) -> Option<QpId> {
        let (number, qp) = (*self.qps.get(Self::slot(qpn))?)?;
        (number == qpn).then_some(qp)
    }

    /// Attaches a QP. Doing it again changes nothing (IBA 11.3.1).
    pub(crate) fn attach(&mut self, attachment: Attachment) -> Result {
        let Err(place) = self.attachments.binary_search(&attachment) else {
            return Ok(());
        };
        let inserted = self.attachments.insert_within_capacity(place, attachment);
        inserted.map_err(|_| ENOMEM)
    }

    pub(crate) fn detach(&mut self, attachment: Attachment) -> Result {
        let place = self.attachments.binary_search(&attachment);
        self.attachments.remove(place.map_err(|_| EINVAL)?)?;
        Ok(())
    }
}
