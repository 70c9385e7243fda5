// SPDX-License-Identifier: GPL-2.0

//! Subnet management packets (IBA 14.2), and what all agents have in common. No M_Key is checked.

use crate::wire::{class, header, method, respond, Fields, Mad};

/// The data of a packet.
pub type Attribute = [u8; 64];

pub(crate) const NOTICE: u16 = 0x02;
pub(crate) const NODE_DESCRIPTION: u16 = 0x10;
pub(crate) const NODE_INFO: u16 = 0x11;
pub(crate) const SWITCH_INFO: u16 = 0x12;
pub(crate) const GUID_INFO: u16 = 0x14;
/// The id of the attribute PortInfo.
pub const PORT_INFO: u16 = 0x15;
pub(crate) const PKEY_TABLE: u16 = 0x16;
pub(crate) const UNICAST_TABLE: u16 = 0x19;
pub(crate) const MULTICAST_TABLE: u16 = 0x1b;
const SM_INFO: u16 = 0x20;

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
pub(crate) const DATA: usize = 64;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MAX_HOPS: usize = 63;

/// The bit of the status that marks a directed route's way back.
const RETURNING: u16 = 0x8000;

/// The status of a response that refuses.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    BadVersion = 0x04,
    Unsupported = 0x0c,
    InvalidValue = 0x1c,
}

pub(crate) type Answer = Result<Attribute, Refusal>;

pub(crate) struct Request {
    pub(crate) attribute: u16,
    pub(crate) modifier: u32,
    /// The new value, if the method is Set.
    pub(crate) set: Option<Attribute>,
}

/// Whether a packet follows a directed route, rather than a LID.
pub fn is_directed(mad: &Mad) -> bool {
    mad[header::CLASS] == class::SUBNET_DIRECTED
}

fn is_smp(mad: &Mad) -> bool {
    matches!(mad[header::CLASS], class::SUBNET | class::SUBNET_DIRECTED)
}

/// Whether a subnet management agent answers a packet. Any other is for the host.
pub fn is_for_agent(mad: &Mad) -> bool {
    is_smp(mad)
        && matches!(mad[header::METHOD], method::GET | method::SET)
        && mad.be16(header::ATTRIBUTE) != SM_INFO
}

/// The port that a request for PortInfo names. The rest of its modifier is flags.
pub fn named_port(mad: &Mad) -> Option<u8> {
    (mad.be16(header::ATTRIBUTE) == PORT_INFO).then_some(mad.be32(header::MODIFIER) as u8)
}

/// Turns a request into the response of `agent`.
pub(crate) fn answer(mad: &mut Mad, mut agent: impl FnMut(&Request) -> Answer) {
    let mut request = Request {
        attribute: mad.be16(header::ATTRIBUTE),
        modifier: mad.be32(header::MODIFIER),
        set: (mad[header::METHOD] == method::SET).then(|| mad.bytes(DATA)),
    };
    let (status, data) = match mad[header::CLASS_VERSION] {
        _ if !is_smp(mad) => (Refusal::Unsupported as u16, [0; 64]),
        1 => match agent(&request) {
            Ok(data) => (0, data),
            // The response to a Set that fails shows the values that stayed.
            Err(refusal) => {
                request.set = None;
                (refusal as u16, agent(&request).unwrap_or([0; 64]))
            }
        },
        _ => (Refusal::BadVersion as u16, [0; 64]),
    };
    let direction = if is_directed(mad) { RETURNING } else { 0 };
    respond(mad, status | direction);
    mad.put(DATA, &data);
}

/// What a directed-route packet does at the node that it has just entered.
#[derive(PartialEq, Eq)]
pub enum Hop {
    /// It is for this node.
    Arrived,
    /// It goes on by this port.
    LeaveBy(u8),
    /// It is dropped.
    Invalid,
}

/// Follows a directed route through a node that the packet enters by `port` (IBA 14.2.2).
///
/// On a cable, the hop pointer is that cable's place in the path.
pub fn enter(mad: &mut Mad, port: u8) -> Hop {
    let (pointer, count) = (usize::from(mad[HOP_POINTER]), usize::from(mad[HOP_COUNT]));
    if !is_directed(mad) || count > MAX_HOPS || !(1..=count).contains(&pointer) {
        return Hop::Invalid;
    }
    let (path, next) = if mad.be16(header::STATUS) & RETURNING == 0 {
        mad.put(RETURN_PATH + pointer, &[port]);
        (INITIAL_PATH, pointer + 1)
    } else {
        (RETURN_PATH, pointer - 1)
    };
    if !(1..=count).contains(&next) {
        return Hop::Arrived;
    }
    mad[HOP_POINTER] = next as u8;
    Hop::LeaveBy(u8::from_be_bytes(mad.bytes(path + next)))
}

/// What the attributes NodeInfo and NodeDescription say of a node.
#[derive(Clone, Copy)]
pub struct Node {
    /// Its GUID. The node is a system of its own.
    pub guid: u64,
    /// How many ports it has, less a switch's management port.
    pub ports: u8,
    /// Its maker's OUI.
    pub vendor: u32,
    /// Its maker's number for it.
    pub device_id: u16,
    /// Its name.
    pub description: Attribute,
}

/// The length of a P_Key table.
pub const PKEYS: usize = 128;

impl Node {
    /// Returns NodeInfo, for a request that came by `local_port`.
    pub(crate) fn info(&self, is_switch: bool, port_guid: u64, local_port: u8) -> Attribute {
        let mut data = [0; 64];
        // The base and class versions come first.
        data.put(0, &[1, 1, 1 + u8::from(is_switch), self.ports]);
        data.put(4, &self.guid.to_be_bytes());
        data.put(12, &self.guid.to_be_bytes());
        data.put(20, &port_guid.to_be_bytes());
        data.put16(28, PKEYS as u16);
        data.put16(30, self.device_id);
        data.put(36, &self.vendor.to_be_bytes());
        data[36] = local_port;
        data
    }
}

/// Pads a node's name with zeroes.
pub fn description(text: &str) -> Attribute {
    let mut data = [0; 64];
    data.put(0, text.as_bytes());
    data
}

/// Gets or sets one block of a table that is kept as it is on the wire.
pub(crate) fn table_block(table: &mut [u8], number: u32, set: Option<Attribute>) -> Answer {
    let mut blocks = table.chunks_exact_mut(size_of::<Attribute>());
    let block = blocks.nth(number as usize).ok_or(Refusal::InvalidValue)?;
    if let Some(data) = set {
        block.put(0, &data);
    }
    Ok(block.bytes(0))
}

/// A table of P_Keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PKeys(pub [u16; PKEYS]);

impl Default for PKeys {
    fn default() -> Self {
        let mut keys = [0; PKEYS];
        keys[0] = 0xffff;
        Self(keys)
    }
}

impl PKeys {
    /// The key at `index`.
    #[inline]
    pub fn get(&self, index: u16) -> Option<u16> {
        self.0.get(usize::from(index)).copied()
    }

    /// Returns whether the entry at `index` lets in a packet with `key` (IBA 10.9.3).
    #[inline]
    pub fn admits(&self, index: u16, key: u16) -> bool {
        const FULL_MEMBER: u16 = 0x8000;

        let ours = self.get(index).unwrap_or(0);
        let partition = key & !FULL_MEMBER;
        partition != 0 && partition == ours & !FULL_MEMBER && (key | ours) & FULL_MEMBER != 0
    }

    pub(crate) fn block(&mut self, number: u32, set: Option<Attribute>) -> Answer {
        let mut data = [0; 64];
        let keys = self.0.chunks_exact_mut(data.len() / 2).nth(number as usize);
        for (index, key) in keys.ok_or(Refusal::InvalidValue)?.iter_mut().enumerate() {
            *key = set.map_or(*key, |set| set.be16(2 * index));
            data.put16(2 * index, *key);
        }
        Ok(data)
    }
}
