// SPDX-License-Identifier: GPL-2.0

//! The faults that are set on a port.

use super::mad_faults;
use crate::value::{Flag, Number, Value};
use kernel::prelude::*;
use provider::{QpSet, Time};
use subnet::{cable::Damage, wire::MAX_MTU};

/// The QPs that a fault strikes, and how many more times if there is a limit.
pub(crate) type Strikes = (QpSet, Option<u32>);

pub(crate) fn spend(strikes: &mut Strikes) {
    if let Some(left) = &mut strikes.1 {
        *left = left.saturating_sub(1);
        if *left == 0 {
            *strikes = Strikes::default();
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Faults {
    /// RC messages to this port wait.
    pub(crate) rc_stall: Flag,
    /// Until then, RC messages to this port find no receive buffer.
    pub(crate) rc_empty_until: Option<Time>,
    /// The sends of these QPs wait.
    pub(crate) hold_sends: QpSet,
    /// Datagrams with this service level wait, and others overtake them.
    pub(crate) hold_sl: Option<ServiceLevel>,
    /// Sends that fail.
    pub(crate) send_error: Strikes,
    /// Sends whose last byte changes on the way.
    pub(crate) corrupt: Strikes,
    /// Unless it is zero, the longest payload that gets through.
    pub(crate) drop_over: Number<0, { MAX_MTU as u32 }>,
    pub(crate) cable: Damage,
    pub(crate) management: mad_faults::MadFaults,
}

impl Faults {
    /// Returns whether a fault can strike what this port sends.
    pub(crate) fn strike_sends(&self) -> bool {
        let sets = [self.hold_sends, self.send_error.0, self.corrupt.0];
        sets != [QpSet::None; 3]
            || self.drop_over.0 != 0
            || self.hold_sl.is_some()
            || self.cable.loss != 0
    }

    pub(crate) fn too_long(&self, len: u32) -> bool {
        (1..len).contains(&self.drop_over.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ServiceLevel(pub(crate) u8);

impl Value for Option<ServiceLevel> {
    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        Ok(Some(ServiceLevel(Number::<0, 15>::parse(text)?.0 as u8)))
    }

    fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Some(ServiceLevel(level)) => write!(f, "{level}"),
            None => f.write_str("none"),
        }
    }
}
