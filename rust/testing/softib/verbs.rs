// SPDX-License-Identifier: GPL-2.0

//! The fabric as the verbs see it.

use crate::fabric::{hca::Attachment, qp::Qp, Fabric, HcaId, PortId, Queues, GIDS};
use kernel::prelude::*;
use provider::{FunctionChange, Gid, Mad, PortAttr, Provider, QpAttr, QpId, QpInit, QpKind};
use subnet::{link::End, wire::OMNI_PATH_MTU};

fn port_id(device: usize, port: u8) -> PortId {
    PortId::new(HcaId::new(device), port)
}

impl Provider for Fabric {
    fn query_port(&self, device: usize, port: u8) -> PortAttr {
        let port = &self[port_id(device, port)];
        let mut attr = port_attr(&port.end);
        if !port.settings.verbs_speed.0 {
            attr.speed = 0;
        }
        attr
    }

    fn query_gid(&self, device: usize, port: u8, index: u8) -> Option<Gid> {
        (index < GIDS).then(|| self.gid(port_id(device, port), index).unwrap_or_default())
    }

    fn modify_function(&mut self, device: usize, port: u8, function: u8, change: FunctionChange) {
        if let Some(function) = self[port_id(device, port)]
            .functions
            .get_mut(usize::from(function))
        {
            function.modify(change);
        }
    }

    fn query_pkey(&self, device: usize, port: u8, index: u16) -> Option<u16> {
        self[port_id(device, port)].pkeys.get(index)
    }

    fn modify_port(&mut self, device: usize, port: u8, set: u32, clear: u32) {
        let capabilities = &mut self[port_id(device, port)].end.host_capabilities;
        *capabilities = (*capabilities | set) & !clear;
    }

    fn process_mad(
        &mut self,
        queues: &mut Queues<'_>,
        device: usize,
        port: u8,
        direct: bool,
        mad: &mut Mad,
    ) -> Result<bool> {
        let port = port_id(device, port);
        Ok(self.count_errors(queues, port, mad) || self.hca_agent(queues, port, direct, mad)?)
    }

    fn create_qp(&mut self, id: QpId, device: usize, init: QpInit) -> Result<u32> {
        let port = port_id(device, init.port);
        let claim = |place: &mut Option<QpId>, qpn| match *place.get_or_insert(id) == id {
            true => Ok(qpn),
            false => Err(EBUSY),
        };
        let qpn = match init.kind {
            QpKind::Smi => claim(&mut self[port].qp0, 0)?,
            QpKind::Gsi => claim(&mut self[port].qp1, 1)?,
            QpKind::Ud | QpKind::Rc => self[port.hca()].add_qp(id)?,
        };
        *self.qp_slot(id).ok_or(EINVAL)? = Some(Qp::new(init, qpn, port));
        Ok(qpn)
    }

    fn query_qp(&self, id: QpId) -> Option<&QpAttr> {
        self.qp(id).map(|qp| &qp.attr)
    }

    fn modify_qp(&mut self, queues: &mut Queues<'_>, id: QpId, attr: &QpAttr) -> Result {
        self.modify(queues, id, attr)
    }

    fn destroy_qp(&mut self, id: QpId) {
        let Some(qp) = self.qp_slot(id).and_then(Option::take) else {
            return;
        };
        self.schedule.forget(id);
        match qp.kind {
            QpKind::Smi => self[qp.port].qp0 = None,
            QpKind::Gsi => self[qp.port].qp1 = None,
            QpKind::Ud | QpKind::Rc => self[qp.port.hca()].remove_qp(qp.qpn, id),
        }
    }

    fn attach_multicast(&mut self, id: QpId, gid: &Gid, lid: u16) -> Result {
        let hca = self.qp(id).ok_or(EINVAL)?.port.hca();
        self[hca].attach(Attachment::new(id, gid, lid))
    }

    fn detach_multicast(&mut self, id: QpId, gid: &Gid, lid: u16) -> Result {
        let hca = self.qp(id).ok_or(EINVAL)?.port.hca();
        self[hca].detach(Attachment::new(id, gid, lid))
    }

    #[inline]
    fn doorbell(&mut self, queues: &mut Queues<'_>, id: QpId) {
        self.make_ready(queues, id);
    }

    fn run(&mut self, queues: &mut Queues<'_>) {
        self.run_batch(queues);
    }

    fn expire(&mut self, queues: &mut Queues<'_>) {
        self.wake(queues, false);
        self.release_mads(queues);
    }
}

fn port_attr(end: &End) -> PortAttr {
    let (capabilities, capabilities2, speed) = end.as_driver_sees();
    PortAttr {
        state: end.state as u8,
        physical_state: end.physical_state(),
        max_mtu: end.abilities.mtu.code(),
        active_mtu: end.mtu,
        physical_mtu: if end.has_omni_path_mtu() {
            OMNI_PATH_MTU
        } else {
            0
        },
        width: end.width() as u8,
        speed: speed as u16,
        capabilities,
        capabilities2,
        lid: end.lid,
        lmc: end.lmc,
        sm_lid: end.sm_lid,
        sm_sl: end.sm_sl,
        subnet_timeout: end.subnet_timeout,
    }
}
