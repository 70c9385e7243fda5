// SPDX-License-Identifier: GPL-2.0

//! Putting requests to the subnet management agents, and acting on what they have changed.

use crate::{
    counters::Counter,
    fabric::{Fabric, PortId, Queues, VENDOR},
    port::raise,
    value::Guid,
};
use kernel::prelude::*;
use provider::{Mad, PortEvent};
use subnet::{
    hca::{Agent, Change},
    smp::{self, Node},
};

impl Fabric {
    /// Offers a MAD to the agent of an HCA, and returns whether it answered.
    pub(crate) fn hca_agent(
        &mut self,
        queues: &mut Queues<'_>,
        via: PortId,
        direct: bool,
        mad: &mut Mad,
    ) -> Result<bool> {
        if !smp::is_for_agent(mad) {
            return Ok(false);
        }
        let named = smp::named_port(mad);
        if direct && named.is_some() {
            self.count(via, Counter::LocalPortInfos);
            if !self[via].settings.local_port_info.0 {
                return Err(EOPNOTSUPP);
            }
        }
        let id = match named {
            None | Some(0) => via,
            Some(number) => PortId::new(via.hca(), number),
        };
        let node = Node {
            guid: self.node_guid(via.hca()),
            ports: self[via.hca()].settings.ports.0 as u8,
            vendor: VENDOR,
            device_id: 0,
            description: self[via.hca()].name.unwrap_or([0; 64]),
        };
        let port_guid = self.port_guid(via);
        let port = &mut self[id];
        let mut aliases = [port.settings.alias.map_or(0, |guid| guid.0)];
        let agent = Agent {
            node,
            local_port: via.number(),
            port_guid,
            aliases: &mut aliases,
            pkeys: &mut port.pkeys,
            end: &mut port.end,
        };
        agent.answer(mad, |change| match change {
            Change::Gid => raise(queues, id, PortEvent::Gid),
            Change::Lid => raise(queues, id, PortEvent::Lid),
            Change::Manager => raise(queues, id, PortEvent::Sm),
            Change::Active => raise(queues, id, PortEvent::Active),
            Change::Reregister => raise(queues, id, PortEvent::Reregister),
            Change::PKey if port.settings.pkey_events.0 => raise(queues, id, PortEvent::PKey),
            Change::PKey => {}
        });
        port.settings.alias = (aliases != [0]).then_some(Guid(aliases[0]));
        if core::mem::take(&mut port.end.must_retrain) {
            self.retrain(queues, id);
        }
        Ok(true)
    }

    /// Offers a MAD to the agent of the switch, and returns whether it answered.
    pub(crate) fn switch_agent(
        &mut self,
        queues: &mut Queues<'_>,
        via: PortId,
        mad: &mut Mad,
    ) -> bool {
        if !smp::is_for_agent(mad) {
            return false;
        }
        let named = smp::named_port(mad).and_then(PortId::at_switch_port);
        let (switch, end) = self.switch_and_end(named);
        switch.answer(mad, via.switch_port(), end);
        if let Some(port) =
            named.filter(|&port| core::mem::take(&mut self[port].switch_end.must_retrain))
        {
            self.retrain(queues, port);
        }
        true
    }
}
