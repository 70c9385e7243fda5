// SPDX-License-Identifier: GPL-2.0

//! Why a link has no carrier, and why a path, a join or a connection has failed.
//!
//! A refused join does not say what was wrong. The group's own record does, so we ask for that
//! and compare it with the port.

use crate::{
    address::{Guid, PKey},
    member_record::Answer,
    rate::{Gbps, Rate},
    time::Failure,
};
use core::fmt;

/// What stands between a link and carrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It is administratively down.
    Down,
    /// The port has no physical link.
    CableOut,
    /// The port has a link, and nobody has configured it.
    NoManager,
    /// The port is not in the partition.
    NoPKey(PKey),
    /// The port does not have the address that the administrator chose.
    NoGuid(Guid),
    /// It receives on its parent's queues, and those do not run.
    ParentDown,
    /// Nothing is wrong yet.
    Joining,
    /// The SA shows us no broadcast group. OpenSM also hides one from a port that it does not
    /// count as a member of the partition.
    NoGroup(PKey),
    /// The group's MTU and the port's, in bytes.
    Mtu(u32, u32),
    /// The group's rate and the port's, in Mb/s.
    Rate(u32, u32),
    /// The join was refused for a reason that we cannot see.
    Refused,
    /// The join was not answered, or not by an SA.
    Silent,
    /// This host ran out of something.
    Resources,
}

impl Cause {
    /// Explains a refusal by the broadcast group's record, on a port of that MTU and rate.
    pub fn of_refusal(answer: Answer, pkey: PKey, port_mtu: u32, port_rate: Rate) -> Self {
        match answer {
            Answer::NoRecord => Self::NoGroup(pkey),
            Answer::NoAdministrator => Self::Silent,
            Answer::Found { mtu, .. } if mtu <= 5 && (128 << mtu) > port_mtu => {
                Self::Mtu(128 << mtu, port_mtu)
            }
            Answer::Found { rate, .. } if port_rate.cap(rate) != rate => {
                Self::Rate(rate.mbps().unwrap_or(0), port_rate.mbps().unwrap_or(0))
            }
            Answer::Found { .. } | Answer::Refused => Self::Refused,
        }
    }

    /// A word for programs.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::CableOut => "cable-out",
            Self::NoManager => "no-subnet-manager",
            Self::NoPKey(_) => "no-pkey",
            Self::NoGuid(_) => "no-guid",
            Self::ParentDown => "parent-down",
            Self::Joining => "joining",
            Self::NoGroup(_) => "no-broadcast-group",
            Self::Mtu(..) => "group-mtu",
            Self::Rate(..) => "group-rate",
            Self::Refused => "sa-refused",
            Self::Silent => "sa-silent",
            Self::Resources => "no-resources",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Down => f.write_str("the interface is down"),
            Self::CableOut => f.write_str("the cable is out, or the link has not trained"),
            Self::NoManager => f.write_str("no subnet manager has activated the port"),
            Self::NoPKey(pkey) => write!(f, "P_Key {pkey} is not in the port's table"),
            Self::NoGuid(guid) => write!(f, "GUID {guid} is not in the port's table"),
            Self::ParentDown => f.write_str("the parent interface, which receives for it, is down"),
            Self::Joining => f.write_str("joining the broadcast group"),
            Self::NoGroup(pkey) => write!(
                f,
                "partition {pkey} has no broadcast group, or the SA does not admit this port to it"
            ),
            Self::Mtu(group, port) => {
                write!(f, "the group's MTU, {group}, is above the port's, {port}")
            }
            Self::Rate(group, port) => {
                write!(
                    f,
                    "the group's rate, {}, is above the port's, {}",
                    Gbps(group),
                    Gbps(port)
                )
            }
            Self::Refused => f.write_str("the SA refused"),
            Self::Silent => f.write_str("the SA does not answer"),
            Self::Resources => f.write_str("out of memory or HCA resources"),
        }
    }
}

/// What last went wrong with a peer or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastError {
    /// The SA refused the path query or the join.
    SaRefused,
    /// The SA did not answer.
    SaSilent,
    /// This host lacked memory, or its HCA refused a verb.
    Resources,
    /// The peer rejected the connection request.
    Rejected,
    /// The peer did not answer the request.
    Unanswered,
    /// The peer's reply made no sense.
    Malformed,
    /// The peer disconnected.
    Disconnected,
    /// A send on the connection failed.
    SendFailed,
    /// The connection stopped completing sends.
    Stalled,
}

impl LastError {
    /// The error of a request to the SA, unless the request was only put off.
    pub fn of_request(failure: Failure) -> Option<Self> {
        match failure {
            Failure::NotReady => None,
            Failure::Refused => Some(Self::SaRefused),
            Failure::Silent => Some(Self::SaSilent),
            Failure::Local => Some(Self::Resources),
        }
    }

    /// A word for programs.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::SaRefused => "sa-refused",
            Self::SaSilent => "sa-silent",
            Self::Resources => "no-resources",
            Self::Rejected => "connection-rejected",
            Self::Unanswered => "connection-unanswered",
            Self::Malformed => "connection-malformed",
            Self::Disconnected => "connection-closed",
            Self::SendFailed => "connection-failed",
            Self::Stalled => "connection-stalled",
        }
    }
}
