// SPDX-License-Identifier: GPL-2.0

//! The ways in which a device can fail its consumers. The MAD layer's objects are spared.

use crate::attr::QpKind;

/// Some of the UD and RC QPs of a device.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum QpSet {
    /// No QP.
    #[default]
    None,
    /// Every UD QP.
    Ud,
    /// Every RC QP.
    Rc,
    /// Both of those.
    All,
    /// The QP with this number.
    Number(u32),
}

impl QpSet {
    /// Returns whether a QP is one of these.
    #[inline]
    pub fn contains(self, kind: QpKind, qpn: u32) -> bool {
        match self {
            Self::None => false,
            Self::Ud => kind == QpKind::Ud,
            Self::Rc => kind == QpKind::Rc,
            Self::All => !kind.is_management(),
            Self::Number(number) => number == qpn && !kind.is_management(),
        }
    }
}

/// Calls that can be made to fail. Most are named after their operation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Verb {
    #[default]
    None,
    AllocPd,
    CreateCq,
    ModifyCq,
    CreateSrq,
    CreateQp,
    ModifyQp,
    QueryQp,
    CreateAh,
    AttachMcast,
    QueryPort,
    PostSend,
    /// On a QP or an SRQ.
    PostRecv,
    /// All of those above.
    Any,
    DetachMcast,
    QueryPKey,
    QueryGid,
    /// A post of several sends, which takes the first half.
    SendChain,
    /// The same for receives.
    RecvChain,
}

/// What is wrong with a device.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The send completions of these QPs are held, for so many milliseconds or without end.
    pub held: (QpSet, Option<u32>),
    /// Every completion and event of these QPs is held.
    pub silent: QpSet,
    /// So many of the next completion events disarm their CQ but call no handler.
    pub lost_events: u32,
    /// Handlers are called in a hard interrupt, for every device of the bus.
    pub hard_irq: bool,
    /// This verb fails, at the call that counts the number down to zero or else at every call.
    pub verb: (Verb, Option<u32>),
    /// How many microseconds a P_Key query sleeps.
    pub pkey_delay: u32,
    /// Unless it is zero, the longest datagram that a post takes.
    pub refuse_over: u32,
    /// The reset of a UD QP sleeps.
    pub hold_reset: bool,
}
