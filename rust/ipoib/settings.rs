// SPDX-License-Identifier: GPL-2.0

//! What the administrator, the control plane and the upkeep job tell each other.

use net::ethtool::{Coalescing, Rings};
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
}

/// How a child goes up and down with its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tie {
    /// It does as its parent does next.
    Follows,
    /// It has yet to follow its parent up or down.
    Lags { up: bool },
    /// It was raised while its parent was down, so its user does not depend on the parent.
    Independent,
    /// It has yet to be deleted.
    Doomed,
}

/// Which GUID goes in the link address.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    /// The port's own.
    Default,
    /// It came with the request for a new link, and is given up if the active port lacks it:
    /// systemd-networkd invents one for every child.
    Proposed(Guid),
    /// The administrator set it, so the link waits until the port has it.
    Fixed(Guid),
}

impl Choice {
    pub(crate) fn gid(self, default: Gid) -> Gid {
        match self {
            Self::Default => default,
            Self::Proposed(guid) | Self::Fixed(guid) => default.with_guid(guid),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) mode: Mode,
    /// Leave alone the groups that something else on the port has joined.
    pub(crate) umcast: bool,
    /// The administrator's limit on the MTU of datagram mode.
    pub(crate) datagram_mtu: u32,
    pub(crate) guid: Choice,
    pub(crate) rings: Rings,
    pub(crate) coalescing: Coalescing,
    pub(crate) tie: Tie,

    pub(crate) rate: Rate,
    /// As the control plane last saw it.
    pub(crate) found: Identity,
    /// As the stack knows it. Carrier waits until the two agree.
    pub(crate) shown: Identity,
    /// Peers have yet to be told that we moved.
    pub(crate) announce: bool,
    /// Why there is no carrier.
    pub(crate) cause: Option<Cause>,
}
