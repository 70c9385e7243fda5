// SPDX-License-Identifier: GPL-2.0

//! What the administrator, the control plane and the RTNL job tell each other.
//!
//! Each of the three has a record that it alone writes, and that anyone may copy.

use kernel::{new_spinlock, prelude::*, sync::SpinLock};
use net::{
    ethtool::{Coalescing, Rings},
    Rtnl,
};
use proto::{
    address::{Gid, Guid, PKey},
    diagnosis::Cause,
    rate::Rate,
    text::Mode,
};

/// What the fabric decides about an interface, and the stack must be told under RTNL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) gid: Gid,
    pub(crate) pkey: PKey,
    /// The largest payload of a datagram in the broadcast group.
    pub(crate) group_mtu: u32,
    /// In enhanced mode, the largest that a peer may send, or zero until the group has been joined.
    pub(crate) receive_mtu: u32,
}

/// One start of the queues in enhanced mode, for which the HCA's driver must be opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) pkey_index: u16,
    /// Counts the starts, so that the HCA's driver is restarted with the queues. It wraps.
    pub(crate) serial: u32,
}

/// Which GUID goes in the link address.
#[derive(Clone, Copy)]
pub(crate) enum GuidChoice {
    /// The port's own.
    Default,
    /// It came with the request for a new link, and is given up if the active port lacks it:
    /// systemd-networkd invents one for every child.
    Proposed(Guid),
    /// The administrator set it, so the link waits until the port has it.
    Fixed(Guid),
}

impl GuidChoice {
    pub(crate) fn gid(self, default: Gid) -> Gid {
        match self {
            Self::Default => default,
            Self::Proposed(guid) | Self::Fixed(guid) => default.with_guid(guid),
        }
    }
}

/// What the administrator has chosen.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub(crate) mode: Mode,
    /// Leave alone the groups that something else on the port has joined.
    pub(crate) umcast: bool,
    /// The limit on the MTU of datagram mode.
    pub(crate) datagram_mtu: u32,
    pub(crate) guid: GuidChoice,
    pub(crate) rings: Rings,
    /// How many channels it has on plain verbs.
    pub(crate) channels: u32,
    pub(crate) coalescing: Coalescing,
}

/// What the control plane has found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) identity: Identity,
    pub(crate) rate: Rate,
    /// The active port lacked a [`GuidChoice::Proposed`], so its own GUID is in use.
    pub(crate) proposal_abandoned: bool,
    /// How often the link has come up at another LID or GID than before. It wraps.
    pub(crate) moves: u32,
    /// There while the queues run in enhanced mode.
    pub(crate) start: Option<Start>,
    /// Why there is no carrier.
    pub(crate) cause: Option<Cause>,
}

/// What the RTNL job has told the stack.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    /// Carrier waits until this is the identity that was found.
    pub(crate) identity: Identity,
    /// What the HCA's driver is open for. Joins and carrier wait until this is what was found.
    pub(crate) start: Option<Start>,
    /// The moves that peers have been told of.
    pub(crate) moves: u32,
}

#[pin_data]
pub(crate) struct State {
    #[pin]
    config: SpinLock<Config>,
    #[pin]
    found: SpinLock<Found>,
    #[pin]
    shown: SpinLock<Shown>,
}

impl State {
    /// The state of a link that is down, and that the stack knows by `identity`.
    pub(crate) fn new(config: Config, identity: Identity) -> impl PinInit<Self> {
        let found = Found {
            identity,
            rate: Rate::default(),
            proposal_abandoned: false,
            moves: 0,
            start: None,
            cause: Some(Cause::Down),
        };
        pin_init!(Self {
            config <- new_spinlock!(config),
            found <- new_spinlock!(found),
            shown <- new_spinlock!(Shown { identity, start: None, moves: 0 }),
        })
    }

    pub(crate) fn config(&self) -> Config {
        *self.config.lock()
    }

    pub(crate) fn found(&self) -> Found {
        *self.found.lock()
    }

    pub(crate) fn shown(&self) -> Shown {
        *self.shown.lock()
    }

    pub(crate) fn change_config(&self, _: &Rtnl, change: impl FnOnce(&mut Config)) {
        change(&mut self.config.lock());
    }

    /// Only for the control plane, under its mutex.
    pub(crate) fn set_found(&self, found: Found) {
        *self.found.lock() = found;
    }

    pub(crate) fn change_shown(&self, _: &Rtnl, change: impl FnOnce(&mut Shown)) {
        change(&mut self.shown.lock());
    }
}
