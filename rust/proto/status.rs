// SPDX-License-Identifier: GPL-2.0

//! The generic netlink family through which `ipoibstat` reads the driver's state.
//!
//! A dump gives, for each interface in the caller's namespace, a [`Record::Link`] and then the
//! records that belong to it. The numbers here are a stable interface: only add to them, and to
//! `Documentation/netlink/specs/ipoib_rs.yaml`.

/// The family's name.
pub const FAMILY: &core::ffi::CStr = c"ipoib_rs";
/// The command that dumps every kind of record. Each message's command is its [`Record`].
pub const DUMP: u8 = 1;
/// Every command: [`DUMP`], and the [`Record::dump_command`] of each kind.
pub const COMMANDS: &[u8] = &[DUMP, 2, 3, 4, 5];

/// The multicast group that is told of changes.
pub const MONITOR: &core::ffi::CStr = c"monitor";

/// The command of a message in the dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Record {
    /// An interface.
    Link = 1,
    /// A port that it sends to.
    Peer,
    /// A multicast group.
    Group,
    /// A cause of drops, and their count.
    Drops,
}

impl Record {
    /// The command that dumps this kind alone, for tools that expect one kind of answer. The
    /// messages then have that command, and each has a [`Field::Interface`].
    pub fn dump_command(self) -> u8 {
        match self {
            Self::Link => 5,
            other => other as u8,
        }
    }

    /// The command of a message to [`MONITOR`] about a link, a peer or a group.
    pub fn notification(self) -> u8 {
        self as u8 + 5
    }
}

/// An attribute, which the YAML specification describes under its name. A number has four or eight
/// bytes in host order, and a string has a terminator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
#[allow(missing_docs)]
pub enum Field {
    Name = 1,
    Parent = 2,
    Hca = 3,
    Port = 4,
    Guid = 5,
    Gid = 6,
    Qpn = 7,
    Lid = 8,
    Rate = 9,
    Mbps = 10,
    Mode = 11,
    Mtu = 12,
    PKey = 13,
    State = 14,
    Reason = 15,
    Transport = 16,
    Connection = 17,
    Membership = 18,
    Count = 19,
    Interface = 20,
    DataPath = 21,
    GroupMtu = 22,
    ConnectionMtu = 23,
    Reconnections = 24,
    LastError = 25,
    LastErrorAge = 26,
    TxPackets = 27,
    TxBytes = 28,
    RxConnected = 29,
    RxConnectedBytes = 30,
    TxOversize = 31,
    TxUnresolved = 32,
    TxBacklogFull = 33,
    TxMapFailed = 34,
    TxFailed = 35,
    Ifindex = 36,
    BulkConnections = 37,
    PortMtu = 38,
    WantedMtu = 39,
}

impl Field {
    /// The attribute with the highest number.
    pub const MAX: Self = Self::WantedMtu;
}

/// An attribute of a request, which has 64 bits. The dump has only the peers that match each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
#[allow(missing_docs)]
pub enum Filter {
    Guid = 40,
    Qpn = 41,
    Lid = 42,
}
