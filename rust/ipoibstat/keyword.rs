// SPDX-License-Identifier: GPL-2.0

//! The keywords in the driver's records, which ipoibstat(8) explains.

use crate::attribute::{text, Attribute};
use serde::Serialize;
use std::fmt;

macro_rules! keywords {
    ($($name:ident { $($variant:ident $keyword:literal),* })*) => {$(
        #[derive(PartialEq, Serialize)]
        pub(crate) enum $name {
            $(#[serde(rename = $keyword)] $variant,)*
            /// A keyword of a newer driver, which is shown as it came.
            #[serde(untagged)]
            Unknown(String),
        }

        impl Attribute for $name {
            fn parse(bytes: &[u8]) -> Option<Self> {
                Some(match text(bytes)? {
                    $($keyword => Self::$variant,)*
                    other => Self::Unknown(other.into()),
                })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

keywords! {
    LinkState {
        Up "up", Down "down", CableOut "cable-out", NoManager "no-subnet-manager", NoPKey "no-pkey",
        NoGuid "no-guid", ParentDown "parent-down", Joining "joining", NoGroup "no-broadcast-group",
        GroupMtu "group-mtu", GroupRate "group-rate", SaRefused "sa-refused", SaSilent "sa-silent",
        NoResources "no-resources"
    }
    PeerState {
        Resolving "resolving", Resolved "resolved", Stale "stale", Unreachable "unreachable",
        Forgotten "forgotten", Neighbour "neighbour"
    }
    GroupState { Joining "joining", Joined "joined", Failed "failed", Forgotten "forgotten" }
    Connection { Connecting "connecting", Open "open", BackingOff "backing-off" }
    Membership { Full "full", Limited "limited", SendOnly "send-only" }
    Transport { Datagram "UD", Reliable "RC" }
    Mode { Datagram "datagram", Connected "connected" }
    DataPath { Verbs "verbs", Enhanced "enhanced" }
    LastError {
        SaRefused "sa-refused", SaSilent "sa-silent", NoResources "no-resources",
        Rejected "connection-rejected", Unanswered "connection-unanswered",
        Malformed "connection-malformed", Closed "connection-closed", Failed "connection-failed",
        Stalled "connection-stalled"
    }
}

/// The driver of a link.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) enum Driver {
    #[default]
    #[serde(rename = "ipoib_rs")]
    Ours,
    #[serde(rename = "ib_ipoib")]
    Stock,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
