// SPDX-License-Identifier: GPL-2.0

//! The faults that are set on the messages of the SA and the CM, and the messages that they hold.

use super::{datagram::Datagram, id::PortId};
use crate::value::{Flag, Mgid, Value};
use core::fmt;
use kernel::prelude::*;
use provider::{Grh, Mad, Time};

/// The most MADs that are held in the fabric. More are lost.
pub(crate) const MAX_HELD: usize = 1024;

/// What becomes of a message. Of two fates, the later one here wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    #[default]
    Pass,
    Duplicate,
    /// For so many milliseconds.
    Delay(u32),
    Hold,
    Lose,
    Refuse,
    Drop,
}

impl Fate {
    const WORDS: [(&str, Self); 6] = [
        ("pass", Self::Pass),
        ("duplicate", Self::Duplicate),
        ("hold", Self::Hold),
        ("lose", Self::Lose),
        ("refuse", Self::Refuse),
        ("drop", Self::Drop),
    ];

    /// Checks the fate of a message that has no refusal.
    pub(crate) fn unanswered(self) -> Result<Self> {
        (self != Self::Refuse).then_some(self).ok_or(EINVAL)
    }
}

impl Value for Fate {
    fn parse(text: &str) -> Result<Self> {
        match crate::value::word_and_number(text)? {
            (word, Some(millis)) if word.eq_ignore_ascii_case("delay") => Ok(Self::Delay(millis)),
            _ => crate::value::look_up(&Self::WORDS, text),
        }
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delay(millis) => write!(f, "delay {millis}"),
            _ => f.write_str(crate::value::word_for(&Self::WORDS, self)),
        }
    }
}

/// The fates of a port's exchanges with the SA, and of the CM messages that arrive at it.
#[derive(Clone, Copy, Default)]
pub(crate) struct MadFaults {
    pub(crate) sa_join: Fate,
    /// The joins for a send-only full member.
    pub(crate) sa_send_only: Fate,
    pub(crate) sa_leave: Fate,
    /// The only group whose joins and leaves those three strike.
    pub(crate) sa_group: Mgid,
    pub(crate) sa_path: Fate,
    /// A path query leaves, but its send fails after so many milliseconds or when the fault ends.
    pub(crate) fail_path_send: (Flag, Option<u32>),
    pub(crate) cm_req: Fate,
    pub(crate) cm_rep: Fate,
    pub(crate) cm_rtu: Fate,
    pub(crate) cm_rej: Fate,
    pub(crate) cm_dreq: Fate,
    pub(crate) cm_drep: Fate,
}

/// A MAD that has yet to arrive at a port, whose fault holds it.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub(crate) to: PortId,
    pub(crate) fate: Fate,
    pub(crate) until: Time,
    /// Without its payload and its global route header, which follow.
    pub(crate) packet: Datagram<'static>,
    pub(crate) grh: Option<Grh>,
    pub(crate) mad: Mad,
}
