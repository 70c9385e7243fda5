// SPDX-License-Identifier: GPL-2.0

//! What netlink shows of a peer or a group, in a dump and in a notification.
//!
//! A row holds only what is shown, so two that differ are worth a notification.

use core::fmt::Display;
use net::status::Value::{self, Number, Text};
use proto::{
    address::{Destination, Gid, Lid},
    diagnosis::LastError,
    group::{self, Group, Role},
    outbound,
    path::Path,
    rate::{Gbps, RateCode},
    status::{Field, Filter, Record},
    time::{Failure, Time},
};

/// The attributes of a message.
pub(crate) type Fields<'a> = &'a [(Field, Value<'a>)];

/// A number, or no attribute.
pub(crate) fn number(value: Option<impl Into<u64>>) -> Value<'static> {
    value.map_or(Value::None, |value| Number(value.into()))
}

/// Text, or no attribute.
pub(crate) fn text(value: &Option<impl Display>) -> Value<'_> {
    value.as_ref().map_or(Value::None, |value| Text(value))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PeerRow {
    pub(super) key: Destination,
    pub(super) state: &'static str,
    /// From the last answer.
    pub(super) path: Option<(Lid, RateCode)>,
    pub(super) connection: Option<&'static str>,
    /// There while the connection is open.
    pub(super) connection_mtu: Option<u32>,
    pub(super) reconnections: u32,
    pub(super) bulk_connections: u8,
    pub(super) last_error: Option<(Time, LastError)>,
}

impl PeerRow {
    /// The keyword for a path. `is_known` says that an earlier answer is in use.
    pub(super) fn state(path: Path, is_known: bool) -> &'static str {
        match path {
            Path::Known(_) => "resolved",
            _ if is_known => "stale",
            Path::Idle(0) | Path::Due(0) | Path::Asking(0) | Path::Resting(0, _) => "resolving",
            _ => "unreachable",
        }
    }

    /// The keyword for a connection, if one is wanted.
    pub(super) fn connection(phase: outbound::Phase) -> Option<&'static str> {
        match phase {
            outbound::Phase::Idle => None,
            outbound::Phase::Due(_) | outbound::Phase::Requested(_) => Some("connecting"),
            outbound::Phase::Resting(_) => Some("backing-off"),
            outbound::Phase::Open(_) => Some("open"),
        }
    }

    fn describe<R>(&self, now: Time, write: impl FnOnce(Fields<'_>) -> R) -> R {
        let mbps = self.path.and_then(|(_, rate)| rate.mbps());
        let transport = self.connection_mtu.map_or("UD", |_| "RC");
        let (failed_at, error) = self.last_error.unzip();
        let age = failed_at.map(|at| now.0.saturating_sub(at.0) / 1000);
        write(&[
            (Field::Guid, Text(&self.key.gid.guid())),
            (Field::Gid, Text(&self.key.gid)),
            (Field::Qpn, Number(self.key.qpn.get().into())),
            (Field::Lid, number(self.path.map(|(lid, _)| lid.0))),
            (Field::Rate, text(&mbps.map(Gbps))),
            (Field::Mbps, number(mbps)),
            (Field::State, Text(&self.state)),
            (Field::Transport, Text(&transport)),
            (Field::Connection, text(&self.connection)),
            (Field::ConnectionMtu, number(self.connection_mtu)),
            (Field::Reconnections, Number(self.reconnections.into())),
            (Field::BulkConnections, Number(self.bulk_connections.into())),
            (Field::LastError, text(&error.map(LastError::keyword))),
            (Field::LastErrorAge, number(age)),
        ])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupRow {
    gid: Gid,
    lid: Option<u16>,
    membership: &'static str,
    state: &'static str,
    /// There from a join that failed until one succeeds.
    last_error: Option<LastError>,
}

impl GroupRow {
    pub(super) fn new(gid: Gid, group: Group, lid: Option<u16>, failure: Option<Failure>) -> Self {
        Self {
            gid,
            lid,
            membership: match group.role() {
                Role::Full => "full",
                Role::SendOnly | Role::SendOnlyFull => "send-only",
            },
            state: match (group.phase(), failure) {
                (group::Phase::Member, _) => "joined",
                (group::Phase::Due | group::Phase::Joining, _) | (_, None) => "joining",
                (group::Phase::Idle | group::Phase::Resting(_), Some(_)) => "failed",
            },
            last_error: failure.and_then(LastError::of_request),
        }
    }

    fn describe<R>(&self, write: impl FnOnce(Fields<'_>) -> R) -> R {
        write(&[
            (Field::Gid, Text(&self.gid)),
            (Field::Lid, number(self.lid)),
            (Field::Membership, Text(&self.membership)),
            (Field::State, Text(&self.state)),
            (
                Field::LastError,
                text(&self.last_error.map(LastError::keyword)),
            ),
        ])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Row {
    Group(GroupRow),
    Peer(PeerRow),
}

impl Row {
    pub(crate) fn key(&self) -> Destination {
        match self {
            Self::Group(group) => Destination::group(group.gid),
            Self::Peer(peer) => peer.key,
        }
    }

    /// A peer's GUID, queue pair or LID. A group has none of them.
    pub(crate) fn value(&self, filter: Filter) -> Option<u64> {
        let Self::Peer(peer) = self else {
            return None;
        };
        match filter {
            Filter::Guid => Some(peer.key.gid.guid().0),
            Filter::Qpn => Some(peer.key.qpn.get().into()),
            Filter::Lid => peer.path.map(|(lid, _)| lid.0.into()),
        }
    }

    pub(crate) fn record(&self) -> Record {
        match self {
            Self::Group(_) => Record::Group,
            Self::Peer(_) => Record::Peer,
        }
    }

    /// The row as its last notification shows it.
    pub(super) fn forgotten(self) -> Self {
        let state = "forgotten";
        match self {
            Self::Group(group) => Self::Group(GroupRow { state, ..group }),
            Self::Peer(peer) => Self::Peer(PeerRow {
                state,
                connection: None,
                connection_mtu: None,
                bulk_connections: 0,
                ..peer
            }),
        }
    }

    /// Gives `write` its attributes.
    pub(crate) fn describe<R>(&self, now: Time, write: impl FnOnce(Fields<'_>) -> R) -> R {
        match self {
            Self::Group(group) => group.describe(write),
            Self::Peer(peer) => peer.describe(now, write),
        }
    }
}
