// SPDX-License-Identifier: GPL-2.0

//! What the network stack knows, from rtnetlink: devices, addresses and routes.

use crate::netlink::{self, malformed};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_packet_route::{
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressMessageBuffer},
    link::{
        InfoData, InfoIpoib, InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
        LinkMessageBuffer,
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

pub(crate) fn dump(request: RouteNetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
    netlink::ask(NETLINK_ROUTE, NLM_F_DUMP, request)
}

/// A network device of any driver.
#[derive(Default)]
pub(crate) struct Device {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// The index of the bond or the VRF that it belongs to.
    pub(crate) master: Option<u32>,
    /// The index of its parent, if that is in this namespace.
    pub(crate) parent: Option<u32>,
    pub(crate) is_up: bool,
    pub(crate) has_carrier: bool,
    pub(crate) mtu: u32,
    /// Its link address and its broadcast address, if they are those of InfiniBand.
    pub(crate) address: Option<[u8; LinkAddress::LEN]>,
    pub(crate) broadcast: Option<[u8; LinkAddress::LEN]>,
    /// It has a link kind other than `ipoib`, as a bond has.
    pub(crate) is_of_other_kind: bool,
    pub(crate) is_connected: bool,
    /// The packets and bytes received, and then those sent.
    pub(crate) traffic: [u64; 4],
    /// The packets dropped and the errors in receiving, and then those in sending.
    pub(crate) losses: [u64; 4],
}

impl Device {
    fn learn_kind(&mut self, info: LinkInfo) {
        match info {
            LinkInfo::Kind(kind) => self.is_of_other_kind = kind != InfoKind::Ipoib,
            LinkInfo::Data(InfoData::Ipoib(data)) => {
                self.is_connected = data.contains(&InfoIpoib::Mode(1));
            }
            _ => {}
        }
    }
}

fn device(answer: &Vec<u8>) -> io::Result<Device> {
    let message = LinkMessageBuffer::new_checked(answer).map_err(malformed)?;
    let flags = LinkFlags::from_bits_retain(message.flags());
    let mut device = Device {
        index: message.link_index(),
        is_up: flags.contains(LinkFlags::Up),
        has_carrier: flags.contains(LinkFlags::LowerUp),
        ..Device::default()
    };
    let mut is_parent_elsewhere = false;
    // One at a time, so that an attribute that is newer than the library spoils no other.
    for attribute in message.attributes().flatten() {
        match LinkAttribute::parse_with_param(&attribute, AddressFamily::Unspec) {
            Ok(LinkAttribute::IfName(name)) => device.name = name,
            Ok(LinkAttribute::Controller(index)) => device.master = Some(index),
            Ok(LinkAttribute::Link(index)) => device.parent = Some(index),
            Ok(LinkAttribute::LinkNetNsId(_)) => is_parent_elsewhere = true,
            Ok(LinkAttribute::Mtu(mtu)) => device.mtu = mtu,
            Ok(LinkAttribute::Address(bytes)) => device.address = bytes.try_into().ok(),
            Ok(LinkAttribute::Broadcast(bytes)) => device.broadcast = bytes.try_into().ok(),
            Ok(LinkAttribute::LinkInfo(all)) => {
                all.into_iter().for_each(|it| device.learn_kind(it))
            }
            Ok(LinkAttribute::Stats64(it)) => {
                device.traffic = [it.rx_packets, it.rx_bytes, it.tx_packets, it.tx_bytes];
                device.losses = [it.rx_dropped, it.rx_errors, it.tx_dropped, it.tx_errors];
            }
            _ => {}
        }
    }
    device
        .parent
        .take_if(|parent| is_parent_elsewhere || *parent == device.index);
    Ok(device)
}

pub(crate) fn devices() -> io::Result<Vec<Device>> {
    dump(RouteNetlinkMessage::GetLink(LinkMessage::default()))?
        .iter()
        .map(device)
        .collect()
}

/// One of this host's own addresses.
pub(crate) struct Address {
    pub(crate) device: u32,
    pub(crate) address: IpAddr,
    prefix: u8,
    /// Duplicate address detection has found another host with it.
    pub(crate) is_duplicate: bool,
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
            is_duplicate: message.header.flags.contains(AddressHeaderFlags::Dadfailed),
        })
    };
    Ok(
        dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()))?
            .iter()
            .filter_map(parse)
            .collect(),
    )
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
    pub(crate) source: Option<Ipv4Addr>,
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
            RouteAttribute::PrefSource(RouteAddress::Inet(it)) => route.source = Some(it),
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
