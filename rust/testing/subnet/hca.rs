// SPDX-License-Identifier: GPL-2.0

//! The subnet management agent of an HCA (IBA 14.2.5).

use crate::{
    link::{End, State},
    smp::{self, Answer, Attribute, Node, PKeys, Refusal, Request},
    wire::{Fields, Mad},
};

/// What a request has changed, and the host must be told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The subnet's prefix or an alias GUID.
    Gid,
    /// The LID or the LMC.
    Lid,
    /// The subnet manager's address.
    Manager,
    /// The port has become active.
    Active,
    /// The subnet manager asks clients to register again.
    Reregister,
    /// The P_Key table.
    PKey,
}

/// The agent, with the port that one request is about.
pub struct Agent<'a> {
    /// The HCA.
    pub node: Node,
    /// The port by which the request came.
    pub local_port: u8,
    /// The GUID of that port.
    pub port_guid: u64,
    /// Its other GUIDs, of which there are at most seven. Zero is none.
    pub aliases: &'a mut [u64],
    /// Its P_Keys.
    pub pkeys: &'a mut PKeys,
    /// Its end of the link, or that of the port which [`smp::named_port`] gives.
    pub end: &'a mut End,
}

impl Agent<'_> {
    /// Turns a request into its response. A subnet manager rewrites values that have not changed,
    /// and events cost hosts dearly, so `notify` hears only of real changes.
    pub fn answer(mut self, mad: &mut Mad, mut notify: impl FnMut(Change)) {
        smp::answer(mad, |request| self.attribute(request, &mut notify));
    }

    fn attribute(&mut self, request: &Request, notify: &mut impl FnMut(Change)) -> Answer {
        match (request.attribute, request.set) {
            (smp::NODE_DESCRIPTION, None) => Ok(self.node.description),
            (smp::NODE_INFO, None) => Ok(self.node.info(false, self.port_guid, self.local_port)),
            (smp::GUID_INFO, _) if request.modifier != 0 => Err(Refusal::InvalidValue),
            (smp::GUID_INFO, set) => Ok(self.guids(set, notify)),
            (smp::PKEY_TABLE, set) => {
                let old = *self.pkeys;
                // The high half is a port of a switch.
                let block = self.pkeys.block(request.modifier & 0xffff, set)?;
                if *self.pkeys != old {
                    notify(Change::PKey);
                }
                Ok(block)
            }
            (smp::PORT_INFO, _) if request.modifier as u8 > self.node.ports => {
                Err(Refusal::InvalidValue)
            }
            (smp::PORT_INFO, set) => {
                set.map_or(Ok(()), |info| self.set_port_info(&info, notify))?;
                let guids = 1 + self.aliases.len() as u8;
                Ok(self.end.port_info(self.local_port, guids))
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    /// The first entry is the port's own, and read-only.
    fn guids(&mut self, set: Option<Attribute>, notify: &mut impl FnMut(Change)) -> Attribute {
        let mut data = [0; 64];
        let mut changed = false;
        data.put(0, &self.port_guid.to_be_bytes());
        for (alias, at) in self.aliases.iter_mut().zip((8..).step_by(8)) {
            let new = set.map_or(*alias, |set| u64::from_be_bytes(set.bytes(at)));
            changed |= core::mem::replace(alias, new) != new;
            data.put(at, &new.to_be_bytes());
        }
        if changed {
            notify(Change::Gid);
        }
        data
    }

    fn set_port_info(
        &mut self,
        info: &Attribute,
        notify: &mut impl FnMut(Change),
    ) -> Result<(), Refusal> {
        let old = *self.end;
        self.end.set_port_info(info)?;
        let new = &*self.end;
        for (happened, change) in [
            (new.prefix != old.prefix, Change::Gid),
            ((new.lid, new.lmc) != (old.lid, old.lmc), Change::Lid),
            (
                (new.sm_lid, new.sm_sl) != (old.sm_lid, old.sm_sl),
                Change::Manager,
            ),
            (
                new.state == State::Active && old.state != State::Active,
                Change::Active,
            ),
            (new.must_reregister(info), Change::Reregister),
        ] {
            if happened {
                notify(change);
            }
        }
        Ok(())
    }
}
