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

/// How an attribute is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Four or eight bytes in host order.
    Number,
    /// A string with a terminator.
    Text,
}

macro_rules! fields {
    ($($number:literal $variant:ident $name:literal $encoding:ident,)*) => {
        /// An attribute. The YAML specification describes each under its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        #[allow(missing_docs)]
        pub enum Field { $($variant = $number,)* }

        impl Field {
            /// The name and the encoding of attribute `number`.
            pub fn describe(number: u16) -> Option<(&'static str, Encoding)> {
                match number {
                    $($number => Some(($name, Encoding::$encoding)),)*
                    _ => None,
                }
            }
        }
    };
}

fields! {
    1 Name "name" Text,
    2 Parent "parent" Text,
    3 Hca "hca" Text,
    4 Port "port" Number,
    5 Guid "guid" Text,
    6 Gid "gid" Text,
    7 Qpn "qpn" Number,
    8 Lid "lid" Number,
    9 Rate "rate" Text,
    10 Mbps "mbps" Number,
    11 Mode "mode" Text,
    12 Mtu "mtu" Number,
    13 PKey "pkey" Text,
    14 State "state" Text,
    15 Reason "reason" Text,
    16 Transport "transport" Text,
    17 Connection "connection" Text,
    18 Membership "membership" Text,
    19 Count "count" Number,
    20 Interface "interface" Text,
    21 DataPath "data_path" Text,
    22 GroupMtu "group_mtu" Number,
    23 ConnectionMtu "connection_mtu" Number,
    24 Reconnections "reconnections" Number,
    25 LastError "last_error" Text,
    26 LastErrorAge "last_error_age" Number,
    27 TxPackets "tx_packets" Number,
    28 TxBytes "tx_bytes" Number,
    29 RxConnected "rx_connected" Number,
    30 RxConnectedBytes "rx_connected_bytes" Number,
    31 TxOversize "tx_oversize" Number,
    32 TxUnresolved "tx_unresolved" Number,
    33 TxBacklogFull "tx_backlog_full" Number,
    34 TxMapFailed "tx_map_failed" Number,
    35 TxFailed "tx_failed" Number,
}
