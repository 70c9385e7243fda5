// SPDX-License-Identifier: GPL-2.0

//! From the names that people have in hand to interfaces and peers.

use crate::{
    exit::{Error, Result},
    host::{items, text, Host},
    stack,
};
use proto::address::{Gid, Guid, LinkAddress};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    thread::sleep,
    time::Duration,
};

pub(crate) const DISCARD_PORT: u16 = 9;
/// How often a new peer is looked for, and the pause between looks. ARP gives up after 3 s.
const RESOLVING: (u32, Duration) = (30, Duration::from_millis(100));

/// Every way to read a name as a port or a host. `0x5`, for one, is a LID and a GUID.
#[derive(Default)]
pub(crate) struct Name {
    pub(crate) lid: Option<u64>,
    pub(crate) guid: Option<Guid>,
    /// Written as an IPv6 address, or as part of a link address.
    pub(crate) gid: Option<Gid>,
    pub(crate) addresses: Vec<SocketAddr>,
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
            addresses: Vec::new(),
        };
        if this.lid.is_none() && this.guid.is_none() {
            this.addresses
                .extend((name, DISCARD_PORT).to_socket_addrs().into_iter().flatten());
        }
        this
    }

    fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|it| it.ip() == address)
    }

    /// Whether it names the port of a link or a peer.
    pub(crate) fn is_port_of(&self, item: &Value) -> bool {
        self.lid.is_some_and(|lid| item["lid"] == lid)
            || self
                .guid
                .is_some_and(|guid| item["guid"] == guid.to_string())
            || self.gid.is_some_and(|gid| item["gid"] == gid.to_string())
    }

    fn is_peer(&self, peer: &Value) -> bool {
        let mut addresses = items(&peer["addresses"])
            .iter()
            .filter_map(|it| text(it).parse().ok());
        self.is_port_of(peer) || addresses.any(|address| self.has_address(address))
    }
}

/// Sends an empty datagram, so that the stack and the driver look for the way to an address.
pub(crate) fn provoke(to: SocketAddr) {
    let any: IpAddr = match to {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    // The caller finds out from the tables whether it had any effect.
    let _ = UdpSocket::bind((any, 0)).and_then(|socket| socket.send_to(&[], to));
}

/// Whether `name` is the link's own, its HCA's, or `HCA:PORT`.
fn is_called(link: &Value, name: &str) -> bool {
    let hca = text(&link["hca"]);
    link["name"] == name
        || hca.eq_ignore_ascii_case(name)
        || format!("{hca}:{}", link["port"]).eq_ignore_ascii_case(name)
}

/// Interfaces by name, each whole or with the GIDs of some of its peers. An empty one has them all.
#[derive(Default)]
pub(crate) struct Selection(BTreeMap<String, Option<Vec<Value>>>);

impl Selection {
    /// Reads the host and finds each name there. A name that matches nothing is an error.
    pub(crate) fn resolve(names: &[String]) -> Result<(Host, Self)> {
        let (mut host, mut this) = (Host::read()?, Self::default());
        for name in names {
            if !this.add(&mut host, name)? {
                return Err(Error::not_found(format!(
                    "no interface of ipoib_rs matches \"{name}\", and no peer does; --check says why a peer is missing"
                )));
            }
        }
        if host.links.is_empty() {
            return Err(Error::not_found(
                "no interface of ipoib_rs in this network namespace".into(),
            ));
        }
        Ok((host, this))
    }

    /// Returns whether the name matches anything. A peer that is not known yet is looked for.
    fn add(&mut self, host: &mut Host, name: &str) -> Result<bool> {
        let is_device = host.devices.iter().any(|device| device.name == name);
        let found = self.add_links(host, |link| is_called(link, name));
        if found || is_device {
            return Ok(found);
        }
        let name = Name::parse(name);
        let is_ours = |link: &Value| {
            name.is_port_of(link)
                || host
                    .addresses_of(link)
                    .any(|it| name.has_address(it.address))
        };
        if self.add_links(host, is_ours) || self.add_peers(host, &name) {
            return Ok(true);
        }
        let is_on_link = |to: &&SocketAddr| {
            let route = stack::route(**to).filter(|route| route.gateway.is_none());
            route.is_some_and(|route| {
                host.links
                    .iter()
                    .any(|link| host.carried_by(link)(route.device))
            })
        };
        let Some(&to) = name.addresses.iter().find(is_on_link) else {
            return Ok(false);
        };
        provoke(to);
        for _ in 0..RESOLVING.0 {
            sleep(RESOLVING.1);
            *host = Host::read()?;
            if self.add_peers(host, &name) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add_links(&mut self, host: &Host, is_wanted: impl Fn(&Value) -> bool) -> bool {
        let mut found = false;
        for link in host.links.iter().filter(|link| is_wanted(link)) {
            self.0.insert(text(&link["name"]).into(), None);
            found = true;
        }
        found
    }

    fn add_peers(&mut self, host: &Host, name: &Name) -> bool {
        let mut found = false;
        for link in &host.links {
            for peer in items(&link["peers"])
                .iter()
                .filter(|peer| name.is_peer(peer))
            {
                if let Some(gids) = self
                    .0
                    .entry(text(&link["name"]).into())
                    .or_insert(Some(Vec::new()))
                {
                    gids.push(peer["gid"].clone());
                }
                found = true;
            }
        }
        found
    }

    pub(crate) fn has_link(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains_key(name)
    }

    /// Whether it has a peer or a group of that interface.
    pub(crate) fn has_member(&self, link: &str, item: &Value) -> bool {
        match self.0.get(link) {
            Some(Some(gids)) => gids.contains(&item["gid"]),
            _ => self.has_link(link),
        }
    }

    pub(crate) fn names_peers(&self) -> bool {
        self.0.values().any(Option::is_some)
    }

    /// Leaves out the links, peers and groups that it does not have.
    pub(crate) fn apply(&self, mut host: Host) -> Host {
        host.links.retain(|link| self.has_link(text(&link["name"])));
        for link in &mut host.links {
            let name = text(&link["name"]).to_owned();
            for list in ["peers", "groups"] {
                if let Some(list) = link[list].as_array_mut() {
                    list.retain(|item| self.has_member(&name, item));
                }
            }
        }
        host
    }
}
