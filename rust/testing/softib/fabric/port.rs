// SPDX-License-Identifier: GPL-2.0

//! A port of an HCA, with its cable and the switch port at the other end.

use super::{
    faults::Faults,
    function::{Function, MAX_FUNCTIONS},
};
use crate::value::{Flag, Guid, Number, Value};
use kernel::prelude::*;
use provider::QpId;
use subnet::link::{Abilities, End};
use subnet::smp::PKeys;

/// An index in a table of P_Keys and the key to put there.
pub(crate) struct PKeyEntry {
    pub(crate) index: u32,
    pub(crate) key: u16,
}

impl Value for PKeyEntry {
    fn parse(text: &str) -> Result<Self> {
        let (index, key) = text.split_once([' ', '\t']).ok_or(EINVAL)?;
        Ok(Self {
            index: u32::parse(index)?,
            key: Number::<0, 0xffff>::parse(key.trim())?.0 as u16,
        })
    }

    fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} {:#06x}", self.index, self.key)
    }
}

/// What an administrator sets on a port.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// These take effect when the link next comes up.
    pub(crate) abilities: Abilities,
    pub(crate) cable: Flag,
    pub(crate) alias: Option<Guid>,
    /// The agent answers a request for PortInfo that does not come through the MAD layer.
    pub(crate) local_port_info: Flag,
    /// The port query of the verbs knows the speed.
    pub(crate) verbs_speed: Flag,
    /// The host is told when the P_Key table changes.
    pub(crate) pkey_events: Flag,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            abilities: Abilities::default(),
            cable: Flag(true),
            alias: None,
            local_port_info: Flag(true),
            verbs_speed: Flag(true),
            pkey_events: Flag(true),
        }
    }
}

#[derive(Default)]
pub(crate) struct Port {
    pub(crate) settings: Settings,
    pub(crate) faults: Faults,
    /// The port exists on a registered InfiniBand HCA.
    pub(crate) present: bool,
    pub(crate) end: End,
    pub(crate) switch_end: End,
    pub(crate) pkeys: PKeys,
    pub(crate) functions: [Function; MAX_FUNCTIONS],
    pub(crate) qp0: Option<QpId>,
    pub(crate) qp1: Option<QpId>,
}
