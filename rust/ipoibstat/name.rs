// SPDX-License-Identifier: GPL-2.0

//! The ways in which people name a port or a host.

use crate::{driver::Query, neighbour::Neighbour, record::Peer};
use proto::{
    address::{Gid, Guid, LinkAddress, PKey},
    status::Filter,
};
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
    pub(crate) pkey: Option<PKey>,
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

/// Reads a P_Key. It has four digits after `0x`, which tells it from a LID as that is mostly typed.
fn pkey(name: &str) -> Option<PKey> {
    let name = name.to_ascii_lowercase();
    let digits = name.strip_prefix("0x").filter(|it| it.len() == 4)?;
    u16::from_str_radix(digits, 16).ok().map(PKey::new)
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
            pkey: pkey(name),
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

    /// What to ask the driver for the peers that may have this name.
    pub(crate) fn queries(&self, neighbours: &[Neighbour]) -> Vec<Query> {
        let guids = self.guid.into_iter().chain(self.gid.map(Gid::guid));
        let ports = guids
            .map(|guid| (Filter::Guid, guid.0))
            .chain(self.lid.map(|lid| (Filter::Lid, lid)));
        let known = neighbours.iter().filter(|it| self.has_address(it.address));
        let known = known.map(|it| it.at.destination).map(|at| {
            vec![
                (Filter::Guid, at.gid.guid().0),
                (Filter::Qpn, at.qpn.get().into()),
            ]
        });
        ports.map(|filter| vec![filter]).chain(known).collect()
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
