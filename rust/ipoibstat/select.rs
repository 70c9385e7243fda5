// SPDX-License-Identifier: GPL-2.0

//! From the names that people have in hand to interfaces and peers.

use crate::{
    exit::{Error, Result},
    host::Host,
    keyword::{LinkState, PeerState},
    name::Name,
    record::{Link, Peer},
    stack,
};
use proto::address::Gid;
use std::{collections::BTreeMap, net::SocketAddr, thread::sleep, time::Duration};

/// How often a new peer is looked for, and the pause between looks. ARP gives up after 3 s.
const RESOLVING: (u32, Duration) = (30, Duration::from_millis(100));

/// Whether `name` is the link's own, its HCA's, or `HCA:PORT`.
fn is_called(link: &Link, name: &str) -> bool {
    link.name == name
        || link.hca.eq_ignore_ascii_case(name)
        || format!("{}:{}", link.hca, link.port).eq_ignore_ascii_case(name)
}

/// The names of the links for which `is_wanted` is true.
fn link_names(host: &Host, is_wanted: impl Fn(&Link) -> bool) -> Vec<String> {
    let wanted = host.links.iter().filter(|link| is_wanted(link));
    wanted.map(|link| link.name.clone()).collect()
}

/// Each peer that has this name, with its link.
fn peers<'a>(host: &'a Host, name: &'a Name) -> impl Iterator<Item = (&'a Link, &'a Peer)> {
    let of_link = |link: &'a Link| link.peers.iter().map(move |peer| (link, peer));
    let all = host.links.iter().flat_map(of_link);
    all.filter(|(_, peer)| name.is_peer(peer))
}

/// Has the driver resolve a peer whose address is on one of the links, and reads the host again.
fn look_for(host: &mut Host, name: &Name) -> Result<()> {
    let is_on_link = |to: &&SocketAddr| {
        stack::route(**to).is_ok_and(|route| route.gateway.is_none() && host.carries(route.device))
    };
    let Some(&to) = name.addresses.iter().find(is_on_link) else {
        return Ok(());
    };
    stack::udp_socket(to)
        .and_then(|socket| socket.send(&[]))
        .map_err(|error| Error::not_found(format!("cannot send to {}: {error}", to.ip())))?;
    for _ in 0..RESOLVING.0 {
        sleep(RESOLVING.1);
        *host = Host::read()?;
        if peers(host, name).any(|(_, peer)| peer.state != PeerState::Resolving) {
            break;
        }
    }
    Ok(())
}

fn no_match(name: &str) -> Error {
    Error::not_found(format!(
        "no interface of ipoib_rs matches \"{name}\", and no peer does; --check says why a peer is missing"
    ))
}

/// What one argument stands for.
enum Named {
    Links(Vec<String>),
    Peer(Name),
}

impl Named {
    fn find(host: &Host, argument: &str) -> Result<Self> {
        let links = link_names(host, |link| is_called(link, argument));
        if !links.is_empty() {
            return Ok(Self::Links(links));
        }
        if host.devices.iter().any(|device| device.name == argument) {
            return Err(no_match(argument));
        }
        let name = Name::parse(argument);
        let links = link_names(host, |link| {
            let mut addresses = host.addresses_of(link);
            name.is_port(link.lid, link.gid) || addresses.any(|it| name.has_address(it.address))
        });
        Ok(match links.is_empty() {
            true => Self::Peer(name),
            false => Self::Links(links),
        })
    }

    /// Whether one of the links has carrier, or the driver has a path to the peer.
    fn is_usable(&self, host: &Host) -> bool {
        match self {
            Self::Links(names) => host
                .links
                .iter()
                .any(|it| it.is_up() && names.contains(&it.name)),
            Self::Peer(name) => peers(host, name)
                .any(|(_, peer)| matches!(peer.state, PeerState::Resolved | PeerState::Stale)),
        }
    }
}

/// What the command line names. An empty one has every interface.
#[derive(Default)]
pub(crate) struct Selection {
    /// Interfaces by name, each whole or with the GIDs of some of its peers.
    links: BTreeMap<String, Option<Vec<Gid>>>,
    named: Vec<Named>,
}

impl Selection {
    /// Finds each name among the interfaces and their peers. One that matches nothing is an error.
    pub(crate) fn resolve(host: &mut Host, names: &[String]) -> Result<Self> {
        let mut this = Self::default();
        for argument in names {
            let named = Named::find(host, argument)?;
            if let Named::Peer(name) = &named {
                if peers(host, name).next().is_none() {
                    look_for(host, name)?;
                }
                peers(host, name).next().ok_or_else(|| no_match(argument))?;
            }
            this.add(host, named);
        }
        Ok(this)
    }

    /// Selects the interfaces among `names`, and returns the other names too.
    pub(crate) fn of_links(host: &Host, names: &[String]) -> Result<(Self, Vec<String>)> {
        let (mut this, mut others) = (Self::default(), Vec::new());
        for argument in names {
            match Named::find(host, argument)? {
                Named::Peer(_) => others.push(argument.clone()),
                links => this.add(host, links),
            }
        }
        Ok((this, others))
    }

    fn add(&mut self, host: &Host, named: Named) {
        match &named {
            Named::Links(names) => self.links.extend(names.iter().map(|it| (it.clone(), None))),
            Named::Peer(name) => {
                for (link, peer) in peers(host, name) {
                    let entry = self.links.entry(link.name.clone());
                    if let Some(gids) = entry.or_insert(Some(Vec::new())) {
                        gids.push(peer.gid);
                    }
                }
            }
        }
        self.named.push(named);
    }

    /// Whether each name stands for something usable, an interface has carrier, and each that is
    /// up is in its broadcast group. Others may be down, as an HCA's spare port is.
    pub(crate) fn is_healthy(&self, host: &Host) -> bool {
        let is_joined = |link: &Link| link.is_up() && link.broadcast_error().is_none();
        let mut links = host.links.iter();
        self.named.iter().all(|named| named.is_usable(host))
            && links.clone().any(is_joined)
            && links.all(|link| is_joined(link) || link.state == LinkState::Down)
    }

    pub(crate) fn has_link(&self, name: &str) -> bool {
        self.links.is_empty() || self.links.contains_key(name)
    }

    /// Whether it has the peer or the group of that interface with this GID.
    pub(crate) fn has_member(&self, link: &str, gid: Gid) -> bool {
        match self.links.get(link) {
            Some(Some(gids)) => gids.contains(&gid),
            _ => self.has_link(link),
        }
    }

    pub(crate) fn names_peers(&self) -> bool {
        self.named.iter().any(|it| matches!(it, Named::Peer(_)))
    }

    /// Leaves out the links, peers and groups that it does not have.
    pub(crate) fn apply(&self, mut host: Host) -> Host {
        host.links.retain(|link| self.has_link(&link.name));
        for link in &mut host.links {
            link.peers.retain(|it| self.has_member(&link.name, it.gid));
            link.groups.retain(|it| self.has_member(&link.name, it.gid));
        }
        host
    }
}
