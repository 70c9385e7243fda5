// SPDX-License-Identifier: GPL-2.0

//! What the network stack knows, from rtnetlink: devices, addresses, routes and neighbours.

use crate::netlink::{self, malformed};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_packet_route::{
    address::{AddressAttribute, AddressMessage, AddressMessageBuffer},
    link::{LinkAttribute, LinkMessage, LinkMessageBuffer},
    neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourMessageBuffer},
    neighbour_table::{
        NeighbourTableAttribute, NeighbourTableMessage, NeighbourTableMessageBuffer,
    },
    route::{
        RouteAddress, RouteAttribute, RouteMessage, RouteMessageBuffer, RouteMetric, RouteType,
        RouteVia,
    },
    AddressFamily, RouteNetlinkMessage,
};
use netlink_packet_utils::{Parseable, ParseableParametrized};
use netlink_sys::protocols::NETLINK_ROUTE;
use proto::address::LinkAddress;
use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
};

fn dump(request: RouteNetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
    netlink::ask(NETLINK_ROUTE, NLM_F_DUMP, request)
}

/// A network device of any driver.
#[derive(Default)]
pub(crate) struct Device {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// The index of the bond or the VRF that it belongs to.
    pub(crate) master: Option<u32>,
    /// The packets and bytes received, and then those sent.
    pub(crate) traffic: [u64; 4],
}

pub(crate) fn devices() -> io::Result<Vec<Device>> {
    let parse = |answer: &Vec<u8>| {
        let message = LinkMessageBuffer::new_checked(answer).map_err(malformed)?;
        let mut device = Device {
            index: message.link_index(),
            ..Device::default()
        };
        // One at a time, so that an attribute that is newer than the library spoils no other.
        for attribute in message.attributes().flatten() {
            match LinkAttribute::parse_with_param(&attribute, AddressFamily::Unspec) {
                Ok(LinkAttribute::IfName(name)) => device.name = name,
                Ok(LinkAttribute::Controller(index)) => device.master = Some(index),
                Ok(LinkAttribute::Stats64(it)) => {
                    device.traffic = [it.rx_packets, it.rx_bytes, it.tx_packets, it.tx_bytes];
                }
                _ => {}
            }
        }
        Ok(device)
    };
    dump(RouteNetlinkMessage::GetLink(LinkMessage::default()))?
        .iter()
        .map(parse)
        .collect()
}

/// One of this host's own addresses.
pub(crate) struct Address {
    pub(crate) device: u32,
    pub(crate) address: IpAddr,
    prefix: u8,
}

impl Address {
    /// Whether `other` is in its IP subnet.
    pub(crate) fn covers(&self, other: IpAddr) -> bool {
        let common = match (self.address, other) {
            (IpAddr::V4(ours), IpAddr::V4(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(ours), IpAddr::V6(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common >= self.prefix.into()
    }
}

pub(crate) fn addresses() -> io::Result<Vec<Address>> {
    let parse = |answer: &Vec<u8>| {
        let message =
            AddressMessage::parse(&AddressMessageBuffer::new_checked(answer).ok()?).ok()?;
        let address = message
            .attributes
            .iter()
            .find_map(|attribute| match attribute {
                AddressAttribute::Address(address) => Some(*address),
                _ => None,
            })?;
        Some(Address {
            device: message.header.index,
            address,
            prefix: message.header.prefix_len,
        })
    };
    Ok(
        dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()))?
            .iter()
            .filter_map(parse)
            .collect(),
    )
}

/// An entry of the neighbour table that has an IPoIB link address.
pub(crate) struct Neighbour {
    pub(crate) device: u32,
    pub(crate) address: IpAddr,
    pub(crate) at: LinkAddress,
}

pub(crate) fn neighbours() -> io::Result<Vec<Neighbour>> {
    let parse = |answer: &Vec<u8>| {
        let message =
            NeighbourMessage::parse(&NeighbourMessageBuffer::new_checked(answer).ok()?).ok()?;
        let (mut address, mut at) = (None, None);
        for attribute in message.attributes {
            match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(it)) => {
                    address = Some(it.into())
                }
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(it)) => {
                    address = Some(it.into())
                }
                NeighbourAttribute::LinkLocalAddress(bytes) => at = bytes.try_into().ok(),
                _ => {}
            }
        }
        let at = LinkAddress::parse(&at?);
        let neighbour = Neighbour {
            device: message.header.ifindex,
            address: address?,
            at,
        };
        (!at.destination.gid.is_multicast()).then_some(neighbour)
    };
    Ok(dump(RouteNetlinkMessage::GetNeighbour(
        NeighbourMessage::default(),
    ))?
    .iter()
    .filter_map(parse)
    .collect())
}

/// How often the neighbour table of this address's IP version has had no room for an entry.
///
/// A send does not tell: raw and UDP sockets report success for such a packet over IPv4.
pub(crate) fn neighbour_overflows(address: IpAddr) -> io::Result<u64> {
    let mut request = NeighbourTableMessage::default();
    request.header.family = match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    };
    for answer in dump(RouteNetlinkMessage::GetNeighbourTable(request))? {
        let message = NeighbourTableMessageBuffer::new_checked(&answer).map_err(malformed)?;
        for attribute in message.attributes().flatten() {
            if let Ok(NeighbourTableAttribute::Stats(it)) = Parseable::parse(&attribute) {
                return Ok(it.table_fulls);
            }
        }
    }
    // A kernel with IPv6 disabled has no such table.
    Ok(0)
}

/// A UDP socket that is connected to an address.
pub(crate) fn udp_socket(to: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = match to {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(to)?;
    Ok(socket)
}

/// How the stack would send to an address.
#[derive(Default)]
pub(crate) struct Route {
    pub(crate) device: u32,
    pub(crate) gateway: Option<IpAddr>,
    /// The route's own MTU, or a path MTU that has been learnt.
    pub(crate) mtu: Option<u32>,
    /// The address is one of this host's.
    pub(crate) is_local: bool,
}

/// The route to an address. It is an error if there is none, or it refuses packets.
pub(crate) fn route(to: SocketAddr) -> io::Result<Route> {
    let mut request = RouteMessage::default();
    (
        request.header.address_family,
        request.header.destination_prefix_length,
    ) = match to {
        SocketAddr::V4(_) => (AddressFamily::Inet, 32),
        SocketAddr::V6(to) => {
            request.attributes.push(RouteAttribute::Oif(to.scope_id()));
            (AddressFamily::Inet6, 128)
        }
    };
    request
        .attributes
        .push(RouteAttribute::Destination(to.ip().into()));
    let answers = netlink::ask(
        NETLINK_ROUTE,
        NLM_F_ACK,
        RouteNetlinkMessage::GetRoute(request),
    )?;
    let answer = answers.first().ok_or(io::ErrorKind::InvalidData)?;
    let message = RouteMessageBuffer::new_checked(answer)
        .and_then(|buffer| RouteMessage::parse(&buffer))
        .map_err(malformed)?;

    let mut route = Route {
        is_local: message.header.kind == RouteType::Local,
        ..Route::default()
    };
    for attribute in message.attributes {
        match attribute {
            RouteAttribute::Oif(index) => route.device = index,
            RouteAttribute::Gateway(RouteAddress::Inet(it)) => route.gateway = Some(it.into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(it))
            | RouteAttribute::Via(RouteVia::Inet6(it)) => {
                route.gateway = Some(it.into());
            }
            RouteAttribute::Metrics(metrics) => {
                route.mtu = metrics.into_iter().find_map(|metric| match metric {
                    RouteMetric::Mtu(mtu) => Some(mtu),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    Ok(route)
}
