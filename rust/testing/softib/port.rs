// SPDX-License-Identifier: GPL-2.0

//! Reading and changing a port: its GUIDs, its P_Keys and its cable.

use crate::{
    fabric::{function::Listing, port::PKeyEntry, Fabric, PortId, Queues},
    value::{Flag, Guid},
};
use kernel::prelude::*;
use provider::{Gid, PortEvent};
use subnet::{link::State, wire::Fields};

impl Fabric {
    pub(crate) fn functions(&self, port: PortId) -> Listing {
        let count = self[port.hca()].settings.functions.0;
        Listing(self[port].functions, count as usize)
    }

    pub(crate) fn port_guid(&self, port: PortId) -> u64 {
        self.node_guid(port.hca())
            .wrapping_add(port.number().into())
    }

    /// Returns an entry of a port's GID table, unless it is empty.
    pub(crate) fn gid(&self, port: PortId, index: u8) -> Option<Gid> {
        let guid = match index {
            0 => self.port_guid(port),
            _ => self[port].settings.alias?.0,
        };
        let mut gid = Gid::default();
        gid.put(0, &self[port].end.prefix);
        gid.put(8, &guid.to_be_bytes());
        Some(gid)
    }

    /// Sets the second GUID of a port, and tells the host if that changes its GID table.
    pub(crate) fn set_alias(&mut self, queues: &mut Queues<'_>, port: PortId, alias: Option<Guid>) {
        let old = self.gid(port, 1);
        self[port].settings.alias = alias;
        if self.gid(port, 1) != old {
            raise(queues, port, PortEvent::Gid);
        }
    }

    /// Overwrites an entry of a port's P_Key table, until the subnet manager next writes it.
    pub(crate) fn set_pkey(
        &mut self,
        queues: &mut Queues<'_>,
        port: PortId,
        entry: PKeyEntry,
    ) -> Result {
        let key = self[port]
            .pkeys
            .0
            .get_mut(entry.index as usize)
            .ok_or(ERANGE)?;
        if core::mem::replace(key, entry.key) != entry.key {
            self.report_pkey_change(queues, port);
        }
        Ok(())
    }

    pub(crate) fn report_pkey_change(&self, queues: &mut Queues<'_>, port: PortId) {
        if self[port].settings.pkey_events.0 {
            raise(queues, port, PortEvent::PKey);
        }
    }

    /// Plugs a cable in or pulls it out.
    pub(crate) fn set_cable(&mut self, queues: &mut Queues<'_>, port: PortId, cable: Flag) {
        if core::mem::replace(&mut self[port].settings.cable, cable).0 != cable.0 {
            self.retrain(queues, port);
        }
    }

    /// Takes a link down, and brings it to INIT if it can come up.
    pub(crate) fn retrain(&mut self, queues: &mut Queues<'_>, id: PortId) {
        let port = &mut self[id];
        let was = port.end.state;
        let enabled = !port.end.disabled && !port.switch_end.disabled;
        let state = match port.present && port.settings.cable.0 && enabled {
            true => State::Init,
            false => State::Down,
        };
        port.end.train(port.settings.abilities, state);
        port.switch_end.train(port.settings.abilities.peer(), state);
        port.end.limits = port.faults.cable.limits;
        port.switch_end.limits = port.faults.cable.limits;
        if was == State::Active {
            raise(queues, id, PortEvent::Error);
        }
        if was != State::Down || state != State::Down {
            self.report_link_change(queues);
        }
    }
}

/// Tells a port's host of a change.
pub(crate) fn raise(queues: &mut Queues<'_>, port: PortId, event: PortEvent) {
    queues.port_event(port.hca().index(), port.number(), event);
}
