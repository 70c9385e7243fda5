// SPDX-License-Identifier: GPL-2.0

//! Plugging an HCA in, switching it on and off, and taking it out.

use crate::{
    counters::Counters,
    fabric::{
        hca::{Dma, Hca, LinkLayer, MAX_ATTACHMENTS},
        port::Port,
        Fabric, HcaId, Queues, GIDS, PORTS_PER_HCA, SWITCH_GUID, VENDOR,
    },
};
use kernel::prelude::*;
use provider::DeviceAttr;
use subnet::{
    link::{End, State},
    smp::{PKeys, PKEYS},
};

impl Fabric {
    pub(crate) fn node_guid(&self, hca: HcaId) -> u64 {
        let settings = &self[hca].settings;
        // A subnet manager remembers how many ports a GUID has, so that is part of it.
        let serial = (u64::from(settings.ports.0) << 16) | ((hca.index() as u64 + 1) << 8);
        let default = (u64::from(VENDOR) << 40) | serial;
        settings.node_guid.map_or(default, |guid| guid.0)
    }

    /// Exchanges `hca` for the first empty place.
    pub(crate) fn add_hca(&mut self, hca: &mut Hca) -> Result<HcaId> {
        let id = HcaId::all().find(|id| self[*id].name.is_none());
        let id = id.ok_or(ENOSPC)?;
        core::mem::swap(&mut self[id], hca);
        Ok(id)
    }

    /// Empties the place of a disabled HCA, and returns it to be freed outside the lock.
    pub(crate) fn remove_hca(&mut self, queues: &mut Queues<'_>, hca: HcaId) -> Hca {
        queues.change_faults(hca.index(), |faults| *faults = Default::default());
        for port in hca.ports() {
            self[port] = Port::default();
        }
        self.choose_path();
        self.release_mads(queues);
        core::mem::take(&mut self[hca])
    }

    /// Fixes the settings of an HCA, and returns what to register it with.
    pub(crate) fn enable_hca(&mut self, hca: HcaId) -> Result<DeviceAttr> {
        let guid = self.node_guid(hca);
        let others = HcaId::all().filter(|other| self[*other].enabled);
        let near = |other: u64| other.abs_diff(guid) <= PORTS_PER_HCA.into();
        if near(SWITCH_GUID) || others.map(|other| self.node_guid(other)).any(near) {
            return Err(EEXIST);
        }
        self[hca].enabled = true;
        self.choose_path();
        self[hca].counters = Counters::default();
        for port in hca.ports() {
            let port = &mut self[port];
            port.end.train(port.settings.abilities, State::Down);
        }
        let settings = self[hca].settings;
        Ok(DeviceAttr {
            guid,
            vendor: VENDOR,
            ports: settings.ports.0 as u8,
            ethernet: settings.link_layer == LinkLayer::Ethernet,
            virtual_dma: settings.dma == Dma::Virtual,
            warn_on_misuse: settings.warn_on_misuse.0,
            max_sge: settings.max_sge.0 as u8,
            max_srq_sge: settings.srq.0.then_some(settings.max_srq_sge.0 as u8),
            pkeys: PKEYS as u16,
            gids: GIDS,
            max_attachments: MAX_ATTACHMENTS as u32,
            functions: settings.functions.0 as u8,
            checksum: settings.checksum.0,
            checksum_needs_lso: settings.checksum_needs_lso.0,
            tso: settings.tso.0,
            block_loopback: settings.block_loopback.0,
            moderation: settings.moderation.0,
            send_queue_blocks: Some(settings.send_queue_blocks.0).filter(|&blocks| blocks != 0),
            flow_steering: settings.flow_steering.0,
            rdma_netdev: settings.enhanced.0,
            netdev_queues: settings.netdev_queues.0,
            netdev_channels: settings.netdev_channels.0,
            driver_id: settings.driver_id as u32,
        })
    }

    /// Lets the links of an HCA come up, once the core can take its events.
    pub(crate) fn connect_hca(&mut self, queues: &mut Queues<'_>, hca: HcaId) {
        let settings = self[hca].settings;
        for port in hca.ports().take(settings.ports.0 as usize) {
            self[port].present = settings.link_layer == LinkLayer::InfiniBand;
            self.retrain(queues, port);
        }
    }

    /// Powers off an HCA that the core has let go of.
    pub(crate) fn disable_hca(&mut self, queues: &mut Queues<'_>, hca: HcaId) {
        for port in hca.ports() {
            self[port].present = false;
            self.retrain(queues, port);
            self[port].end = End::default();
            self[port].pkeys = PKeys::default();
        }
        self[hca].enabled = false;
        self.choose_path();
    }
}
