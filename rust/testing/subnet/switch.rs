// SPDX-License-Identifier: GPL-2.0

//! The switch: its forwarding tables, its management agent and its link-change trap.

use crate::{
    link::{Abilities, End, State},
    smp::{self, Answer, Attribute, Node, PKeys, Refusal, Request},
    wire::{class, header, method, Fields, Mad, FIRST_MULTICAST_LID},
};
use core::ops::DerefMut;

/// The most ports that it can have besides port 0.
pub const MAX_PORTS: usize = 16 * POSITIONS - 1;
/// The memory that [`Switch::new`] needs.
pub const TABLE_BYTES: usize = UNICAST_BYTES + POSITIONS * POSITION_BYTES;

/// The multicast LIDs that it can forward.
const MULTICAST_LIDS: u16 = 4096;
/// The unicast table has a port's number for each LID.
const UNICAST_BYTES: usize = FIRST_MULTICAST_LID as usize;
/// The multicast table has a mask of sixteen ports for each LID in each of its positions.
const POSITIONS: usize = 3;
const POSITION_BYTES: usize = 2 * MULTICAST_LIDS as usize;
/// The entry of the unicast table that leads nowhere.
const NO_PORT: u8 = 0xff;

/// A switch whose tables are in a `B`. The fabric keeps the ends of its links.
pub struct Switch<B> {
    /// Port 0, which has the switch's LID.
    pub management: End,
    node: Node,
    pkeys: PKeys,
    /// The unicast table and then the multicast table, as they are on the wire.
    tables: B,
    /// The highest LID that the unicast table is valid for.
    top: u16,
    life_time: u8,
    port_state_change: bool,
    /// A link has changed since SwitchInfo was last read, so that flag cannot be cleared yet.
    ///
    /// OpenSM clears it only after it has read the ports. A link that came up in between would
    /// stay in INIT for good if its trap was ignored.
    change_unread: bool,
    /// The subnet manager has a trap, and has not looked at the switch since.
    trap_pending: bool,
    traps: u64,
}

impl<B: DerefMut<Target = [u8]>> Switch<B> {
    /// A switch that forwards nothing yet. `tables` is [`TABLE_BYTES`] zeroes.
    pub fn new(node: Node, mut tables: B) -> Self {
        let mut management = End::default();
        management.train(Abilities::switch(), State::Active);
        tables
            .get_mut(..UNICAST_BYTES)
            .unwrap_or_default()
            .fill(NO_PORT);
        Self {
            management,
            node,
            pkeys: PKeys::default(),
            tables,
            top: 0,
            life_time: 0,
            port_state_change: false,
            change_unread: false,
            trap_pending: false,
            traps: 0,
        }
    }

    /// The entry of the unicast table for a LID. It may name no port that exists.
    #[inline]
    pub fn forward(&self, lid: u16) -> Option<u8> {
        let entry = self.tables.get(usize::from(lid)).copied();
        entry.filter(|_| lid <= self.top)
    }

    /// The numbers of the ports that get a multicast LID's packets, less port 0.
    pub fn members(&self, lid: u16) -> impl Iterator<Item = u8> {
        let index = lid.wrapping_sub(FIRST_MULTICAST_LID);
        let mut mask = 0u64;
        for position in (0..POSITIONS).filter(|_| index < MULTICAST_LIDS) {
            let at = UNICAST_BYTES + position * POSITION_BYTES + 2 * usize::from(index);
            mask |= u64::from(self.tables.be16(at)) << (16 * position);
        }
        mask &= !1;
        core::iter::from_fn(move || {
            let port = (mask != 0).then_some(mask.trailing_zeros() as u8)?;
            mask &= mask - 1;
            Some(port)
        })
    }

    /// Notes that a link came or went, and returns trap 128 (IBA 14.3.6) if one must be sent.
    ///
    /// OpenSM ignores a switch that sends many traps, so none is sent while the last has yet to
    /// start a sweep: that sweep will see this change too.
    pub fn link_changed(&mut self, manager_is_reachable: bool) -> Option<Mad> {
        const URGENT_GENERIC_NOTICE_FROM_SWITCH: [u8; 4] = [0x81, 0, 0, 2];
        const LINK_STATE_CHANGE: u16 = 128;

        (self.port_state_change, self.change_unread) = (true, true);
        let was_pending = core::mem::replace(&mut self.trap_pending, manager_is_reachable);
        if was_pending || !manager_is_reachable {
            return None;
        }
        self.traps = self.traps.wrapping_add(1);
        let mut mad = [0; size_of::<Mad>()];
        mad[header::BASE_VERSION] = 1;
        mad[header::CLASS] = class::SUBNET;
        mad[header::CLASS_VERSION] = 1;
        mad[header::METHOD] = method::TRAP;
        mad.put(header::TRANSACTION, &self.traps.to_be_bytes());
        mad.put16(header::ATTRIBUTE, smp::NOTICE);
        mad.put(smp::DATA, &URGENT_GENERIC_NOTICE_FROM_SWITCH);
        mad.put16(smp::DATA + 4, LINK_STATE_CHANGE);
        // The issuer, and then the switch that the notice is about.
        mad.put16(smp::DATA + 6, self.management.lid);
        mad.put16(smp::DATA + 10, self.management.lid);
        Some(mad)
    }

    /// Turns a request that came by `local_port` into its response. `named` is the switch's end of
    /// the link that [`smp::named_port`] gives, if there is one.
    pub fn answer(&mut self, mad: &mut Mad, local_port: u8, mut named: Option<&mut End>) {
        smp::answer(mad, |request| {
            self.attribute(request, local_port, named.as_deref_mut())
        });
    }

    fn attribute(&mut self, request: &Request, local_port: u8, named: Option<&mut End>) -> Answer {
        let modifier = request.modifier;
        match (request.attribute, request.set) {
            (smp::NODE_DESCRIPTION, None) => Ok(self.node.description),
            (smp::NODE_INFO, None) => Ok(self.node.info(true, self.node.guid, local_port)),
            (smp::GUID_INFO, _) => {
                let mut guids = [0; 64];
                guids.put(0, &self.node.guid.to_be_bytes());
                smp::table_block(&mut guids, modifier, None)
            }
            // The high half is a port. Only port 0 has a table, so the others are out of range.
            (smp::PKEY_TABLE, set) => self.pkeys.block(modifier, set),
            (smp::PORT_INFO, set) => {
                let end = match modifier as u8 {
                    0 => &mut self.management,
                    _ => named.ok_or(Refusal::InvalidValue)?,
                };
                set.map_or(Ok(()), |info| end.set_port_info(&info))?;
                // The management port has no link to disable.
                end.disabled &= modifier as u8 != 0;
                Ok(end.port_info(local_port, 1))
            }
            (smp::SWITCH_INFO, set) => self.switch_info(set),
            (smp::UNICAST_TABLE, set) => {
                let table = self.tables.get_mut(..UNICAST_BYTES).unwrap_or_default();
                smp::table_block(table, modifier, set)
            }
            (smp::MULTICAST_TABLE, set) => {
                // The top four bits pick sixteen ports, and the low nine a block of LIDs.
                let position = (modifier >> 28) as usize;
                let tables = self.tables.get_mut(UNICAST_BYTES..).unwrap_or_default();
                let table = tables.chunks_exact_mut(POSITION_BYTES).nth(position);
                let table = table.filter(|_| 16 * position <= self.node.ports.into());
                smp::table_block(table.unwrap_or_default(), modifier & 0x1ff, set)
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    fn switch_info(&mut self, set: Option<Attribute>) -> Answer {
        const UNICAST_CAPACITY: usize = 0;
        const MULTICAST_CAPACITY: usize = 4;
        const TOP: usize = 6;
        const LIFE_TIME_CHANGE: usize = 11;
        const PORT_STATE_CHANGE: u8 = 1 << 2;

        self.trap_pending = false;
        if let Some(info) = set {
            let top = Some(info.be16(TOP)).filter(|top| *top < FIRST_MULTICAST_LID);
            self.top = top.ok_or(Refusal::InvalidValue)?;
            self.life_time = info[LIFE_TIME_CHANGE] >> 3;
            // Writing 1 clears it.
            if info[LIFE_TIME_CHANGE] & PORT_STATE_CHANGE != 0 {
                self.port_state_change = self.change_unread;
            }
        } else {
            self.change_unread = false;
        }
        let mut data = [0; 64];
        data.put16(UNICAST_CAPACITY, FIRST_MULTICAST_LID);
        data.put16(MULTICAST_CAPACITY, MULTICAST_LIDS);
        data.put16(TOP, self.top);
        data[LIFE_TIME_CHANGE] = self.life_time << 3;
        if self.port_state_change {
            data[LIFE_TIME_CHANGE] |= PORT_STATE_CHANGE;
        }
        Ok(data)
    }
}
