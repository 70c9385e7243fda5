// SPDX-License-Identifier: GPL-2.0

//! What an administrator has set on virtual functions. They carry no traffic.

use core::fmt;
use provider::FunctionChange;

pub(crate) const MAX_FUNCTIONS: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Function {
    link: Option<bool>,
    node_guid: u64,
    port_guid: u64,
}

impl Function {
    pub(crate) fn modify(&mut self, change: FunctionChange) {
        match change {
            FunctionChange::Link(link) => self.link = link,
            FunctionChange::NodeGuid(guid) => self.node_guid = guid,
            FunctionChange::PortGuid(guid) => self.port_guid = guid,
        }
    }
}

/// The functions of a port, and how many of them exist.
pub(crate) struct Listing(pub(crate) [Function; MAX_FUNCTIONS], pub(crate) usize);

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("vf state node_guid port_guid")?;
        for (number, function) in self.0.iter().take(self.1).enumerate() {
            let state = match function.link {
                None => "auto",
                Some(true) => "enable",
                Some(false) => "disable",
            };
            let (node, port) = (function.node_guid, function.port_guid);
            write!(f, "\n{number} {state} {node:#018x} {port:#018x}")?;
        }
        Ok(())
    }
}
