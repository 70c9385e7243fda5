// SPDX-License-Identifier: GPL-2.0

//! The ways in which people name a port or a host.

use crate::record::Peer;
use proto::address::{Gid, Guid, LinkAddress};
use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs},
};

/// The UDP port to which probes go (RFC 863).
pub(crate) const DISCARD_PORT: u16 = 9;

/// Every way to read a name as a port or a host. `0x5`, for one, is a LID and a GUID.
#[derive(Default)]
pub(crate) struct Name {
    pub(crate) lid: Option<u64>,
    pub(crate) guid: Option<Guid>,
    /// Written as an IPv6 address, or as part of a link address.
    pub(crate) gid: Option<Gid>,
    pub(crate) addresses: Vec<SocketAddr>,
    /// Why the resolver gave no address, if it was asked.
    pub(crate) resolver_error: Option<io::Error>,
}

fn link_address(name: &str) -> Option<LinkAddress> {
    let bytes: Option<Vec<_>> = name
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16).ok())
        .collect();
    Some(LinkAddress::parse(&bytes?.try_into().ok()?))
}

impl Name {
    /// This asks the resolver, unless the name is a number or a GUID.
    pub(crate) fn parse(name: &str) -> Self {
        let gid = name
            .parse()
            .ok()
            .map(|it: Ipv6Addr| Gid::from_bytes(it.octets()));
        let mut this = Self {
            lid: proto::text::number(name.as_bytes()),
            guid: proto::text::guid(name.as_bytes()),
            gid: gid.or(link_address(name).map(|it| it.destination.gid)),
            ..Self::default()
        };
        if this.lid.is_none() && this.guid.is_none() {
            match (name, DISCARD_PORT).to_socket_addrs() {
                Ok(addresses) => this.addresses.extend(addresses),
                Err(error) => this.resolver_error = Some(error),
            }
        }
        this
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|it| it.ip() == address)
    }

    /// Whether it names the port that has this LID and GID.
    pub(crate) fn is_port(&self, lid: Option<u64>, gid: Gid) -> bool {
        (lid.is_some() && self.lid == lid) || self.guid == Some(gid.guid()) || self.gid == Some(gid)
    }

    pub(crate) fn is_peer(&self, peer: &Peer) -> bool {
        self.is_port(peer.lid, peer.gid) || peer.addresses.iter().any(|&it| self.has_address(it))
    }
}
