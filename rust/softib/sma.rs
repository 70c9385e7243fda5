// SPDX-License-Identifier: GPL-2.0

//! The subnet management agents of the HCAs and the switch (IBA 14.2.5). No M_Key is checked.

use crate::{
    counters::Counter,
    fabric::{port::PKEYS, switch, Fabric, PortId, Queues, PORTS},
    link::State,
    port::raise,
    value::Guid,
    wire::{class, header, method, respond, Fields, FIRST_MULTICAST_LID, VENDOR},
};
use kernel::prelude::*;
use provider::{Mad, PortEvent};

/// Where the attribute is in an SMP.
pub(crate) const DATA: usize = 64;
type Data = [u8; 64];

/// The bit of the status that marks a directed-route response.
pub(crate) const RETURNING: u16 = 0x8000;

pub(crate) const NOTICE: u16 = 0x02;
const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const SWITCH_INFO: u16 = 0x12;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const UNICAST_TABLE: u16 = 0x19;
const MULTICAST_TABLE: u16 = 0x1b;
const SM_INFO: u16 = 0x20;

/// The 16-bit entries in one attribute.
const BLOCK: usize = 32;

/// The status of a response that refuses.
#[derive(Clone, Copy)]
enum Refusal {
    BadVersion = 0x04,
    Unsupported = 0x0c,
    InvalidValue = 0x1c,
}

type Answer = Result<Data, Refusal>;

/// The agent that is asked, with the link that the request came by.
#[derive(Clone, Copy)]
pub(crate) enum Agent {
    Hca(PortId),
    Switch(PortId),
}

/// Returns block `number` of a table.
fn block<T>(table: &mut [T], size: usize, number: u32) -> Result<&mut [T], Refusal> {
    let block = table.chunks_exact_mut(size).nth(number as usize);
    block.ok_or(Refusal::InvalidValue)
}

/// Makes an attribute of 16-bit entries. `entry` gets each item and the value it is set to, if any.
fn entries<T>(
    block: &mut [T],
    set: Option<&Data>,
    mut entry: impl FnMut(&mut T, Option<u16>) -> u16,
) -> Data {
    let mut data = [0; 64];
    for (item, at) in block.iter_mut().zip((0..data.len()).step_by(2)) {
        data.put16(at, entry(item, set.map(|set| set.be16(at))));
    }
    data
}

impl Fabric {
    /// Offers a MAD to the agent of an HCA, and returns whether it answered.
    pub(crate) fn hca_agent(
        &mut self,
        queues: &mut Queues<'_>,
        port: PortId,
        direct: bool,
        mad: &mut Mad,
    ) -> Result<bool> {
        let attribute = mad.be16(header::ATTRIBUTE);
        let subnet = matches!(mad[header::CLASS], class::SUBNET | class::SUBNET_DIRECTED);
        // SMInfo is for a subnet manager on this host.
        if !subnet || attribute == SM_INFO {
            return Ok(false);
        }
        if direct && attribute == PORT_INFO {
            self.count(port, Counter::LocalPortInfos);
            if !self[port].settings.local_port_info.0 {
                return Err(EOPNOTSUPP);
            }
        }
        Ok(self.answer(queues, Agent::Hca(port), mad))
    }

    /// Turns a Get or a Set into its response. Returns false for any other SMP.
    pub(crate) fn answer(&mut self, queues: &mut Queues<'_>, agent: Agent, mad: &mut Mad) -> bool {
        let data = mad.bytes(DATA);
        let set = match mad[header::METHOD] {
            method::GET => None,
            method::SET => Some(&data),
            _ => return false,
        };
        let modifier = mad.be32(header::MODIFIER);
        let mut attribute = |fabric: &mut Self, set| match (mad.be16(header::ATTRIBUTE), agent, set)
        {
            _ if mad[header::CLASS_VERSION] != 1 => Err(Refusal::BadVersion),
            (NODE_DESCRIPTION, _, None) => Ok(fabric.node_description(agent)),
            (NODE_INFO, _, None) => Ok(fabric.node_info(agent)),
            (GUID_INFO, ..) => fabric.guid_info(queues, agent, modifier, set),
            (PKEY_TABLE, ..) => fabric.pkey_table(queues, agent, modifier, set),
            // The rest of the modifier is flags.
            (PORT_INFO, Agent::Hca(via), _) => fabric.hca_port(queues, via, modifier as u8, set),
            (PORT_INFO, Agent::Switch(via), _) => {
                fabric.switch_port(queues, via, modifier as u8, set)
            }
            (SWITCH_INFO, Agent::Switch(_), _) => fabric.switch_info(set),
            (UNICAST_TABLE, Agent::Switch(_), _) => fabric.unicast_table(modifier, set),
            (MULTICAST_TABLE, Agent::Switch(_), _) => fabric.multicast_table(modifier, set),
            _ => Err(Refusal::Unsupported),
        };
        let (status, data) = match attribute(self, set) {
            Ok(data) => (0, data),
            // The response to a Set that fails shows the values that stayed.
            Err(refusal) => (refusal as u16, attribute(self, None).unwrap_or([0; 64])),
        };
        let directed = mad[header::CLASS] == class::SUBNET_DIRECTED;
        respond(mad, status | if directed { RETURNING } else { 0 });
        mad.put(DATA, &data);
        true
    }

    fn node_description(&self, agent: Agent) -> Data {
        let mut data = [0; 64];
        match agent {
            Agent::Hca(port) => data = self[port.hca()].name.unwrap_or(data),
            Agent::Switch(_) => data.put(0, b"softib switch"),
        }
        data
    }

    fn agent_guid(&self, agent: Agent) -> u64 {
        match agent {
            Agent::Hca(port) => self.port_guid(port),
            Agent::Switch(_) => switch::GUID,
        }
    }

    fn node_info(&self, agent: Agent) -> Data {
        let (node_type, ports, guid, local_port) = match agent {
            Agent::Hca(via) => {
                let ports = self[via.hca()].settings.ports.0 as u8;
                (1, ports, self.node_guid(via.hca()), via.number())
            }
            Agent::Switch(via) => (2, PORTS as u8, switch::GUID, via.switch_port()),
        };
        let mut data = [0; 64];
        // The base and class versions come first, and the node is a system of its own.
        data.put(0, &[1, 1, node_type, ports]);
        data.put(4, &guid.to_be_bytes());
        data.put(12, &guid.to_be_bytes());
        data.put(20, &self.agent_guid(agent).to_be_bytes());
        data.put16(28, PKEYS as u16);
        data.put(36, &((u32::from(local_port) << 24) | VENDOR).to_be_bytes());
        data
    }

    fn guid_info(
        &mut self,
        queues: &mut Queues<'_>,
        agent: Agent,
        block: u32,
        set: Option<&Data>,
    ) -> Answer {
        if block != 0 {
            return Err(Refusal::InvalidValue);
        }
        let mut data = [0; 64];
        data.put(0, &self.agent_guid(agent).to_be_bytes());
        if let Agent::Hca(port) = agent {
            // The first entry is read-only.
            if let Some(alias) = set.map(|guids| u64::from_be_bytes(guids.bytes(8))) {
                self.set_alias(queues, port, (alias != 0).then_some(Guid(alias)));
            }
            let alias = self[port].settings.alias.map_or(0, |guid| guid.0);
            data.put(8, &alias.to_be_bytes());
        }
        Ok(data)
    }

    fn pkey_table(
        &mut self,
        queues: &mut Queues<'_>,
        agent: Agent,
        modifier: u32,
        set: Option<&Data>,
    ) -> Answer {
        // The high half is a port of a switch. Only port 0 has a table, so others are out of range.
        let (table, number) = match agent {
            Agent::Hca(port) => (&mut self[port].pkeys, modifier & 0xffff),
            Agent::Switch(_) => (&mut self.switch.pkeys, modifier),
        };
        let mut changed = false;
        let data = entries(block(&mut table.0, BLOCK, number)?, set, |key, new| {
            changed |= new.is_some_and(|new| core::mem::replace(key, new) != new);
            *key
        });
        if let (Agent::Hca(port), true) = (agent, changed) {
            self.report_pkey_change(queues, port);
        }
        Ok(data)
    }

    fn hca_port(
        &mut self,
        queues: &mut Queues<'_>,
        via: PortId,
        number: u8,
        set: Option<&Data>,
    ) -> Answer {
        if u32::from(number) > self[via.hca()].settings.ports.0 {
            return Err(Refusal::InvalidValue);
        }
        let port = match number {
            0 => via,
            _ => PortId::new(via.hca(), number),
        };
        if let Some(info) = set {
            let end = &mut self[port].end;
            let old = *end;
            let orders = end.set_port_info(info).ok_or(Refusal::InvalidValue)?;
            // A subnet manager rewrites values that have not changed, and events cost hosts dearly.
            let events = [
                (end.prefix != old.prefix, PortEvent::Gid),
                ((end.lid, end.lmc) != (old.lid, old.lmc), PortEvent::Lid),
                (
                    (end.sm_lid, end.sm_sl) != (old.sm_lid, old.sm_sl),
                    PortEvent::Sm,
                ),
                (
                    end.state == State::Active && old.state != State::Active,
                    PortEvent::Active,
                ),
                (orders.reregister, PortEvent::Reregister),
            ];
            for (_, event) in events.into_iter().filter(|(due, _)| *due) {
                raise(queues, port, event);
            }
            if orders.retrain {
                self.retrain(queues, port);
            }
        }
        Ok(self[port].end.port_info(via.number()))
    }

    fn switch_port(
        &mut self,
        queues: &mut Queues<'_>,
        via: PortId,
        number: u8,
        set: Option<&Data>,
    ) -> Answer {
        if number == 0 {
            let end = &mut self.switch.management;
            if let Some(info) = set {
                end.set_port_info(info).ok_or(Refusal::InvalidValue)?;
                end.disabled = false;
            }
            return Ok(end.port_info(via.switch_port()));
        }
        let port = PortId::at_switch_port(number).ok_or(Refusal::InvalidValue)?;
        if let Some(info) = set {
            let orders = self[port].switch_end.set_port_info(info);
            if orders.ok_or(Refusal::InvalidValue)?.retrain {
                self.retrain(queues, port);
            }
        }
        Ok(self[port].switch_end.port_info(via.switch_port()))
    }

    fn switch_info(&mut self, set: Option<&Data>) -> Answer {
        const UNICAST_CAPACITY: usize = 0;
        const MULTICAST_CAPACITY: usize = 4;
        const TOP: usize = 6;
        const LIFE_TIME_CHANGE: usize = 11;
        const PORT_STATE_CHANGE: u8 = 1 << 2;

        let switch = &mut self.switch;
        switch.trap_pending = false;
        if let Some(info) = set {
            let top = Some(info.be16(TOP)).filter(|top| *top < FIRST_MULTICAST_LID);
            switch.top = top.ok_or(Refusal::InvalidValue)?;
            switch.life_time = info[LIFE_TIME_CHANGE] >> 3;
            // Writing 1 clears it.
            if info[LIFE_TIME_CHANGE] & PORT_STATE_CHANGE != 0 {
                switch.port_state_change = switch.change_unread;
            }
        } else {
            switch.change_unread = false;
        }
        let mut data = [0; 64];
        data.put16(UNICAST_CAPACITY, FIRST_MULTICAST_LID);
        data.put16(MULTICAST_CAPACITY, switch::MULTICAST_LIDS);
        data.put16(TOP, switch.top);
        data[LIFE_TIME_CHANGE] = switch.life_time << 3;
        if switch.port_state_change {
            data[LIFE_TIME_CHANGE] |= PORT_STATE_CHANGE;
        }
        Ok(data)
    }

    fn unicast_table(&mut self, number: u32, set: Option<&Data>) -> Answer {
        let block = block(&mut self.switch.unicast, size_of::<Data>(), number)?;
        if let Some(ports) = set {
            block.put(0, ports);
        }
        Ok(block.bytes(0))
    }

    fn multicast_table(&mut self, modifier: u32, set: Option<&Data>) -> Answer {
        // The top four bits pick sixteen ports, and the low nine a block of LIDs.
        let first_port = (modifier >> 28) * 16;
        if first_port as usize > PORTS {
            return Err(Refusal::InvalidValue);
        }
        let block = block(&mut self.switch.multicast, BLOCK, modifier & 0x1ff)?;
        Ok(entries(block, set, |mask, new| {
            if let Some(new) = new {
                *mask = (*mask & !(0xffff << first_port)) | (u64::from(new) << first_port);
            }
            (*mask >> first_port) as u16
        }))
    }
}
