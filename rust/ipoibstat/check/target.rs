// SPDX-License-Identifier: GPL-2.0

//! The IP address at which to check a peer that has been named in any way.

use crate::{
    arguments,
    exit::{Error, Result},
    host::Host,
    name::{Name, DISCARD_PORT},
    neighbour::Neighbour,
    record::Link,
    stack,
};
use proto::address::{Gid, Guid};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

/// The bit that RFC 4391, section 8, sets to make an interface identifier of a GUID.
const UNIVERSAL: u64 = 1 << 57;

fn on_device(address: IpAddr, device: u32) -> SocketAddr {
    match address {
        IpAddr::V6(it) if it.is_unicast_link_local() => {
            SocketAddrV6::new(it, DISCARD_PORT, 0, device).into()
        }
        _ => SocketAddr::new(address, DISCARD_PORT),
    }
}

/// An address that the neighbour table has for a port, IPv4 first.
fn known_address(host: &Host, guid: Guid) -> Option<SocketAddr> {
    let neighbours = host.links.iter().flat_map(|link| host.neighbours_of(link));
    let of_port = neighbours.filter(|it| it.at.destination.gid.guid() == guid);
    let Neighbour {
        address, device, ..
    } = of_port.min_by_key(|it| it.address)?;
    Some(on_device(*address, *device))
}

/// A link-local address on the first link that has carrier, or else on the first link.
fn on_first_link(host: &Host, address: Ipv6Addr) -> Option<SocketAddr> {
    let link = host.links.iter().min_by_key(|link| !link.is_up())?;
    Some(on_device(address.into(), host.device_of(link)?.index))
}

fn link_local(guid: Guid) -> Ipv6Addr {
    Ipv6Addr::from_bits((0xfe80 << 112) | u128::from(guid.0 | UNIVERSAL))
}

/// The GUID of the port that `name` stands for, unless it is an IP address or a host name.
fn guid_of(host: &Host, name: &Name) -> Option<Guid> {
    let ports = host.links.iter().flat_map(|link| {
        let peers = link.peers.iter().map(|peer| (peer.lid, peer.gid));
        peers.chain([(link.lid, link.gid)])
    });
    let named = ports.filter(|&(lid, gid)| name.is_port(lid, gid));
    let known = named.map(|(_, gid)| gid.guid()).find(|guid| guid.0 != 0);
    // A GID looks like a link-local address, and its bit is clear for a GUID that a vendor gave.
    let is_gid = |gid: &Gid| {
        let is_our_prefix = |link: &Link| link.gid.with_guid(gid.guid()) == *gid;
        gid.guid().0 & UNIVERSAL == 0
            && gid.guid().0 > u32::MAX.into()
            && host.links.iter().any(is_our_prefix)
    };
    let written = name.guid.filter(|guid| guid.0 > u32::MAX.into());
    known.or(written).or(name.gid.filter(is_gid).map(Gid::guid))
}

/// The first of a name's addresses that is routed over IPoIB. A host may be on other networks too.
fn routed_address(host: &Host, name: &Name) -> Option<SocketAddr> {
    let is_elsewhere =
        |to: &&SocketAddr| !stack::route(**to).is_ok_and(|route| host.carries(route.device));
    let address = match &name.addresses[..] {
        [only] => only,
        several => several.iter().min_by_key(is_elsewhere)?,
    };
    match address {
        SocketAddr::V6(to) if to.ip().is_unicast_link_local() && to.scope_id() == 0 => {
            on_first_link(host, *to.ip())
        }
        other => Some(*other),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) address: SocketAddr,
    /// The port that must have the address, if the peer was named by its port.
    pub(super) guid: Option<Guid>,
}

impl Target {
    pub(super) fn find(host: &Host, peer: &str, name: Name) -> Result<Self> {
        let guid = guid_of(host, &name);
        let address = match guid {
            Some(guid) => {
                known_address(host, guid).or_else(|| on_first_link(host, link_local(guid)))
            }
            None => routed_address(host, &name),
        };
        let address = address.ok_or_else(|| {
            let why = arguments::suggestion(peer).or(name.resolver_error.map(|it| it.to_string()));
            let why = why.map_or(String::new(), |why| format!(" ({why})"));
            Error::not_found(match name.lid {
                Some(lid) => format!("no peer is known at LID {lid}; \"smpquery nodeinfo {lid}\" gives the port GUID to check"),
                None => format!("\"{peer}\" is no interface, IP address, LID, GID or GUID, and no host has that name{why}"),
            })
        })?;
        Ok(Self { address, guid })
    }
}
