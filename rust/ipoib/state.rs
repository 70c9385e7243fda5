// SPDX-License-Identifier: GPL-2.0

//! What the administrator, the control plane and the RTNL job tell each other.
//!
//! Each has a record that anyone may copy. The RTNL job writes the administrator's too.

use kernel::{new_spinlock, prelude::*, sync::SpinLock};
use net::{
    ethtool::{Coalescing, Rings},
    Rtnl,
};
use proto::{
    address::{Gid, Guid, Lid, PKey},
    diagnosis::Cause,
    link::Partition,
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

/// What the HCA's driver must be open for in enhanced mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) partition: Partition,
    /// Counts the transmit timeouts after which it must be restarted. It wraps.
    pub(crate) restarts: u32,
    /// It must be told of a change of this, and stay open.
    pub(crate) membership: Option<Membership>,
}

impl Start {
    /// Whether an HCA's driver that is open for `self` can stay open for `other`.
    pub(crate) fn continues_as(self, other: Self) -> bool {
        (self.partition, self.restarts) == (other.partition, other.restarts)
    }
}

/// What kind of member of a partition a port is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membership {
    Full,
    Limited,
}

impl Membership {
    /// What users call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Limited => "limited",
        }
    }
}

/// What the last survey saw of the port. The status dump shows it without asking the HCA.
#[derive(Clone, Copy, Default)]
pub(crate) struct PortStatus {
    pub(crate) cabled: bool,
    /// There while the port is active.
    pub(crate) lid: Option<Lid>,
    /// There while the port is in the interface's partition.
    pub(crate) membership: Option<Membership>,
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
    /// The MTU of datagram mode, if one has been set. The broadcast group caps it.
    pub(crate) datagram_mtu: Option<u32>,
    pub(crate) guid: GuidChoice,
    pub(crate) rings: Rings,
    /// How many channels it has on plain verbs.
    pub(crate) channels: u32,
    /// There once it has been set. Until then bulk connections are moderated adaptively.
    pub(crate) coalescing: Option<Coalescing>,
    /// Whether to open and accept bulk connections.
    pub(crate) bulk: bool,
}

/// What the control plane has found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) identity: Identity,
    pub(crate) port: PortStatus,
    pub(crate) rate: Rate,
    /// The active port lacked a [`GuidChoice::Proposed`], so its own GUID is in use.
    pub(crate) proposal_abandoned: bool,
    /// How often the link has come up at another LID or GID than before. It wraps.
    pub(crate) moves: u32,
    /// There while the link is up in enhanced mode and the port has its partition.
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
    /// The HCA's driver has had the first open that a child on mlx5 needs.
    pub(crate) has_started: bool,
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
            port: PortStatus::default(),
            rate: Rate::default(),
            proposal_abandoned: false,
            moves: 0,
            start: None,
            cause: Some(Cause::Down),
        };
        let shown = Shown {
            identity,
            start: None,
            has_started: false,
            moves: 0,
        };
        pin_init!(Self {
            config <- new_spinlock!(config),
            found <- new_spinlock!(found),
            shown <- new_spinlock!(shown),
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

    /// Only for `ethtool`, whose calls on mlx5 hold the device's own lock in place of RTNL.
    pub(crate) fn tune(&self, change: impl FnOnce(&mut Config)) {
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
