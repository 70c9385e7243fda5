// SPDX-License-Identifier: GPL-2.0

//! The driver's records. Their fields are the keys of the JSON, which has them in alphabetical order.

use crate::{
    attribute::{Attribute, Attributes},
    keyword::{
        Connection, DataPath, Driver, GroupState, LastError, LinkState, Membership, Mode,
        PeerState, Transport,
    },
    netlink::malformed,
};
use netlink_packet_generic::GenlBuffer;
use proto::{
    address::{Destination, Gid, Guid, LinkAddress, PKey, Qpn},
    status::{Field, Record as Kind},
};
use serde::{Serialize, Serializer};
use std::{collections::BTreeMap, fmt::Display, io, net::IpAddr};

/// The counts of a link's dropped packets, by cause.
pub(crate) type Drops = BTreeMap<String, u64>;

/// Writes a value to the JSON as a string.
pub(crate) fn as_text<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

/// A value as text, or a dash for none.
pub(crate) fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

/// Defines structures. A field with `= Attribute` is read from that, and any other starts empty.
macro_rules! records {
    (@read $attributes:ident) => { Default::default() };
    (@read $attributes:ident $field:ident) => { $attributes.get(Field::$field)? };
    ($($(#[$doc:meta])* $record:ident {
        $($(#[$meta:meta])* $name:ident: $type:ty $(= $field:ident)?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Serialize)]
        pub(crate) struct $record {$(
            $(#[$meta])*
            $(#[doc = stringify!($field)] #[serde(skip_serializing_if = "Attribute::is_absent")])?
            pub(crate) $name: $type,
        )*}

        impl $record {
            /// Gives nothing if an attribute that is not optional is missing or malformed.
            fn parse(attributes: &Attributes<'_>) -> Option<Self> {
                Some(Self { $($name: records!(@read attributes $($field)?),)* })
            }
        }
    )*};
}

records! {
    Link {
        #[serde(skip_serializing_if = "Option::is_none")] advice: Option<&'static str>,
        children: Vec<Child>,
        data_path: Option<DataPath> = DataPath,
        driver: Driver,
        drops: Drops,
        #[serde(skip_serializing_if = "Option::is_none")] fallback: Option<String>,
        #[serde(serialize_with = "as_text")] gid: Gid = Gid,
        group_mtu: Option<u32> = GroupMtu,
        groups: Vec<Group>,
        #[serde(serialize_with = "as_text")] guid: Guid = Guid,
        hca: String = Hca,
        #[serde(skip)] ifindex: Option<u32> = Ifindex,
        lid: Option<u64> = Lid,
        mbps: Option<u64> = Mbps,
        membership: Option<Membership> = Membership,
        mode: Mode = Mode,
        mtu: u32 = Mtu,
        name: String = Name,
        parent: Option<String> = Parent,
        peers: Vec<Peer>,
        #[serde(serialize_with = "as_text")] pkey: PKey = PKey,
        port: u32 = Port,
        port_mtu: Option<u32> = PortMtu,
        qpn: u32 = Qpn,
        rate: Option<String> = Rate,
        reason: Option<String> = Reason,
        state: LinkState = State,
        wanted_mtu: Option<u32> = WantedMtu,
    }
    /// The notification of a link has only these.
    Carrier {
        reason: Option<String> = Reason,
        state: LinkState = State,
    }
    Peer {
        addresses: Vec<IpAddr>,
        bulk_connections: Option<u64> = BulkConnections,
        connection: Option<Connection> = Connection,
        connection_mtu: Option<u32> = ConnectionMtu,
        drops: PeerDrops,
        #[serde(serialize_with = "as_text")] gid: Gid = Gid,
        #[serde(serialize_with = "as_text")] guid: Guid = Guid,
        last_error: Option<LastError> = LastError,
        last_error_age: Option<u64> = LastErrorAge,
        lid: Option<u64> = Lid,
        mbps: Option<u64> = Mbps,
        qpn: u32 = Qpn,
        rate: Option<String> = Rate,
        reconnections: Option<u64> = Reconnections,
        rx_connected: Option<u64> = RxConnected,
        rx_connected_bytes: Option<u64> = RxConnectedBytes,
        state: PeerState = State,
        transport: Transport = Transport,
        tx_bytes: Option<u64> = TxBytes,
        tx_packets: Option<u64> = TxPackets,
    }
    Group {
        #[serde(serialize_with = "as_text")] gid: Gid = Gid,
        last_error: Option<LastError> = LastError,
        lid: Option<u64> = Lid,
        membership: Membership = Membership,
        state: GroupState = State,
    }
}

#[derive(Serialize)]
pub(crate) struct Child {
    pub(crate) name: String,
    #[serde(serialize_with = "as_text")]
    pub(crate) pkey: PKey,
}

impl Link {
    pub(crate) fn is_up(&self) -> bool {
        self.state == LinkState::Up
    }

    /// The MTU that has been set, if the broadcast group allows less.
    pub(crate) fn capped_mtu(&self) -> Option<u32> {
        self.wanted_mtu
            .filter(|&wanted| self.group_mtu.is_some_and(|group| group < wanted))
    }

    /// Why its rejoin of the broadcast group fails. It keeps carrier, but ARP may not reach it.
    pub(crate) fn broadcast_error(&self) -> Option<&LastError> {
        let is_broadcast = |group: &&Group| group.gid == Gid::broadcast(group.gid.partition());
        self.groups.iter().find(is_broadcast)?.last_error.as_ref()
    }
}

impl Peer {
    /// What the neighbour table tells of a peer, which is all that is known under `ib_ipoib`.
    pub(crate) fn of_neighbour(at: LinkAddress, mode: &Mode) -> Self {
        let is_connected = at.connectable && *mode == Mode::Connected;
        Self {
            addresses: Vec::new(),
            bulk_connections: None,
            connection: None,
            connection_mtu: None,
            drops: PeerDrops::default(),
            gid: at.destination.gid,
            guid: at.destination.gid.guid(),
            last_error: None,
            last_error_age: None,
            lid: None,
            mbps: None,
            qpn: at.destination.qpn.get(),
            rate: None,
            reconnections: None,
            rx_connected: None,
            rx_connected_bytes: None,
            state: PeerState::Neighbour,
            transport: if is_connected {
                Transport::Reliable
            } else {
                Transport::Datagram
            },
            tx_bytes: None,
            tx_packets: None,
        }
    }

    pub(crate) fn destination(&self) -> Destination {
        Destination {
            gid: self.gid,
            qpn: Qpn::new(self.qpn),
        }
    }

    /// How many bulk connections to the peer are open, if any are.
    pub(crate) fn bulk_in_use(&self) -> Option<u64> {
        self.bulk_connections.filter(|&count| count != 0)
    }
}

/// The attributes of a peer that count drops, and the names of their causes.
const PEER_DROPS: [(Field, &str); 5] = [
    (Field::TxBacklogFull, "tx_backlog_full"),
    (Field::TxFailed, "tx_failed"),
    (Field::TxMapFailed, "tx_map_failed"),
    (Field::TxOversize, "tx_oversize"),
    (Field::TxUnresolved, "tx_unresolved"),
];

/// The counts of a peer's dropped packets, in that order.
#[derive(Default)]
pub(crate) struct PeerDrops([Option<u64>; PEER_DROPS.len()]);

impl PeerDrops {
    /// Each cause that has been given, with its count.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, &u64)> {
        let causes = PEER_DROPS.iter().zip(&self.0);
        causes.filter_map(|((_, cause), count)| Some((*cause, count.as_ref()?)))
    }
}

impl Serialize for PeerDrops {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

/// The content of one message. Its JSON is that of an event of `--watch`.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
#[allow(clippy::large_enum_variant, reason = "nearly every record is a peer")]
pub(crate) enum Record {
    Link(Link),
    #[serde(rename = "link")]
    Carrier(Carrier),
    Peer(Peer),
    Group(Group),
    Drops {
        cause: String,
        count: u64,
    },
    /// A kind of record that only a newer driver has.
    Unknown,
}

/// A record and the name of its interface, which the dump of every kind leaves out.
pub(crate) type Message = (Option<String>, Record);

fn record(command: u8, attributes: &Attributes<'_>) -> Option<Record> {
    let is = |kind: Kind| command == kind as u8 || command == kind.dump_command();
    Some(if is(Kind::Link) {
        Record::Link(Link::parse(attributes)?)
    } else if command == Kind::Link.notification() {
        Record::Carrier(Carrier::parse(attributes)?)
    } else if is(Kind::Peer) || command == Kind::Peer.notification() {
        let mut peer = Peer::parse(attributes)?;
        peer.drops = PeerDrops(PEER_DROPS.map(|(field, _)| attributes.get(field)));
        Record::Peer(peer)
    } else if is(Kind::Group) || command == Kind::Group.notification() {
        Record::Group(Group::parse(attributes)?)
    } else if is(Kind::Drops) {
        let (cause, count) = (attributes.get(Field::Name)?, attributes.get(Field::Count)?);
        Record::Drops { cause, count }
    } else {
        Record::Unknown
    })
}

pub(crate) fn parse(payload: &[u8]) -> io::Result<Message> {
    let message = GenlBuffer::new_checked(payload).map_err(malformed)?;
    let attributes = Attributes::parse(message.payload()).map_err(malformed)?;
    let incomplete = || malformed("a record of the driver lacks an attribute".into());
    let record = record(message.cmd(), &attributes).ok_or_else(incomplete)?;
    Ok((attributes.get(Field::Interface), record))
}
