// SPDX-License-Identifier: GPL-2.0

//! From the names that people have in hand to interfaces and peers.

use crate::{
    arguments,
    driver::Query,
    exit::{joined, Error, Result},
    host::Host,
    keyword::{LinkState, PeerState},
    name::Name,
    record::{Link, Peer},
    stack,
};
use proto::address::Gid;
use std::{
    collections::BTreeMap,
    net::SocketAddr,
    thread::{self, sleep},
    time::Duration,
};

/// How often a new peer is looked for, and the pause between looks. ARP gives up after 3 s.
const RESOLVING: (u32, Duration) = (30, Duration::from_millis(100));
/// The threads that ask for the addresses of a list of hosts.
const RESOLVERS: usize = 16;
/// Past this many dumps of a few peers, one of all costs less.
const MAX_QUERIES: usize = 16;

/// Whether `name` is that of the link, its bond or its HCA, or is `HCA:PORT` or `HCA/PORT`.
fn is_called(host: &Host, link: &Link, name: &str) -> bool {
    let master = host.device_of(link).and_then(|it| host.device(it.master?));
    let (hca, port) = name.rsplit_once([':', '/']).unwrap_or((name, ""));
    link.name == name
        || master.is_some_and(|master| master.name == name)
        || link.hca.eq_ignore_ascii_case(name)
        || (link.hca.eq_ignore_ascii_case(hca) && port.parse() == Ok(link.port))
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

/// Reads the peers that are named, or all of them if an interface or nothing is.
fn read_peers(host: &mut Host, named: &[Named]) -> Result<()> {
    let queries = |named: &Named| match named {
        Named::Links(_) => vec![Query::new()],
        Named::Peer(name) => name.queries(&host.neighbours),
    };
    let mut queries = Vec::from_iter(named.iter().flat_map(queries));
    if named.is_empty() || queries.len() > MAX_QUERIES || queries.contains(&Query::new()) {
        queries = vec![Query::new()];
    }
    Ok(host.read_peers(&queries)?)
}

/// Has the driver resolve a peer whose address is on one of the links, and reads the host again.
fn look_for(host: &mut Host, name: &Name, all: &[Named]) -> Result<()> {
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
        read_peers(host, all)?;
        if peers(host, name).any(|(_, peer)| peer.state != PeerState::Resolving) {
            break;
        }
    }
    Ok(())
}

fn no_match(name: &str) -> Error {
    Error::not_found(format!(
        "no interface of ipoib_rs matches \"{name}\", and no peer does; {}",
        arguments::suggestion(name).unwrap_or("--check says why a peer is missing".into())
    ))
}

/// What one argument stands for.
pub(crate) enum Named {
    Links(Vec<String>),
    Peer(Name),
}

impl Named {
    /// Finds each argument. A name server may be slow, so several are asked about at once.
    pub(crate) fn find_all(host: &Host, arguments: &[String]) -> Vec<Result<Self>> {
        let find = |part: &[String]| Vec::from_iter(part.iter().map(|it| Self::find(host, it)));
        if arguments.len() < RESOLVERS {
            return find(arguments);
        }
        thread::scope(|scope| {
            let parts = arguments.chunks(arguments.len().div_ceil(RESOLVERS));
            let threads = Vec::from_iter(parts.map(|part| scope.spawn(move || find(part))));
            threads.into_iter().flat_map(joined).collect()
        })
    }

    fn find(host: &Host, argument: &str) -> Result<Self> {
        let links = link_names(host, |link| is_called(host, link, argument));
        if !links.is_empty() {
            return Ok(Self::Links(links));
        }
        if host.devices.iter().any(|device| device.name == argument) {
            return Err(no_match(argument));
        }
        let name = Name::parse(argument);
        let links = link_names(host, |link| {
            let mut addresses = host.addresses_of(link);
            name.is_port(link.lid, link.gid)
                || name.pkey == Some(link.pkey)
                || addresses.any(|it| name.has_address(it.address))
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
            Self::Peer(name) => peers(host, name).any(|(_, peer)| {
                matches!(
                    peer.state,
                    PeerState::Resolved | PeerState::Stale | PeerState::Neighbour
                )
            }),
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
    /// Finds each name among the interfaces and their peers, and has the host read the peers that
    /// are wanted. A name that matches nothing is an error.
    pub(crate) fn resolve(host: &mut Host, names: &[String]) -> Result<Self> {
        let found = Named::find_all(host, names)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let mut this = Self::default();
        read_peers(host, &found)?;
        for (argument, named) in names.iter().zip(&found) {
            match named {
                Named::Peer(name) if peers(host, name).next().is_none() => {
                    look_for(host, name, &found)?;
                    peers(host, name).next().ok_or_else(|| no_match(argument))?;
                }
                _ => {}
            }
        }
        found.into_iter().for_each(|named| this.add(host, named));
        Ok(this)
    }

    /// Selects the interfaces among `names`, and returns the other names too.
    pub(crate) fn of_links(host: &Host, names: &[String]) -> Result<(Self, Vec<(String, Name)>)> {
        let (mut this, mut others) = (Self::default(), Vec::new());
        for (argument, named) in names.iter().zip(Named::find_all(host, names)) {
            match named? {
                Named::Peer(name) => others.push((argument.clone(), name)),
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
