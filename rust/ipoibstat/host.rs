// SPDX-License-Identifier: GPL-2.0

//! The state of this network namespace at one moment.

use crate::{
    advice,
    driver::{Family, Query},
    keyword::Driver,
    neighbour::{self, Neighbour},
    record::{Child, Link, Peer, Record},
    stack::{self, Address, Device},
    stock,
};
use proto::status::{self, Filter};
use std::{collections::BTreeMap, io};

/// Each link, with the groups and the drops that follow it in the dump.
fn links_without_peers(family: &Family) -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    // No peer has queue pair 0.
    family.dump(status::DUMP, &[(Filter::Qpn, 0)], |(_, record)| {
        match (record, links.last_mut()) {
            (Record::Link(link), _) => links.push(link),
            (Record::Group(group), Some(link)) => link.groups.push(group),
            (Record::Drops { cause, count }, Some(link)) => link.drops.extend([(cause, count)]),
            _ => {}
        }
    })?;
    Ok(links)
}

fn add_children_and_advice(links: &mut [Link]) {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for link in &*links {
        if let Some(parent) = link.parent.clone() {
            let (name, pkey) = (link.name.clone(), link.pkey);
            children
                .entry(parent)
                .or_default()
                .push(Child { name, pkey });
        }
    }
    for link in links {
        link.advice = advice::for_link(&link.state);
        link.children = children.remove(&link.name).unwrap_or_default();
    }
}

#[derive(Default)]
pub(crate) struct Host {
    /// There if `ipoib_rs` is loaded.
    pub(crate) family: Option<Family>,
    pub(crate) links: Vec<Link>,
    pub(crate) devices: Vec<Device>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) neighbours: Vec<Neighbour>,
}

impl Host {
    /// Reads the links of both drivers, without their peers, of which there can be thousands.
    pub(crate) fn read() -> io::Result<Self> {
        let (family, devices) = (Family::find_if_loaded()?, stack::devices()?);
        let links = family
            .as_ref()
            .map_or(Ok(Vec::new()), links_without_peers)?;
        let mut host = Self {
            family,
            links,
            devices,
            addresses: stack::addresses()?,
            neighbours: neighbour::all()?,
        };
        if stock::is_loaded() {
            let is_ours =
                |device: &Device| host.links.iter().any(|it| it.ifindex == Some(device.index));
            let links = stock::links(&host.devices, is_ours);
            host.links.extend(links);
        }
        add_children_and_advice(&mut host.links);
        Ok(host)
    }

    pub(crate) fn read_with_peers() -> io::Result<Self> {
        let mut host = Self::read()?;
        host.read_peers(&[Query::new()])?;
        Ok(host)
    }

    /// Gives the links at least those of their peers that match any of the queries.
    pub(crate) fn read_peers(&mut self, queries: &[Query]) -> io::Result<()> {
        let mut links = std::mem::take(&mut self.links);
        for (family, query) in self
            .family
            .iter()
            .flat_map(|it| queries.iter().map(move |query| (it, query)))
        {
            family.dump(
                status::Record::Peer.dump_command(),
                query,
                |(name, record)| {
                    let link = links.iter_mut().find(|it| Some(&it.name) == name.as_ref());
                    if let (Record::Peer(peer), Some(link)) = (record, link) {
                        link.peers.push(peer);
                    }
                },
            )?;
        }
        links.iter_mut().for_each(|link| self.add_neighbours(link));
        self.links = links;
        Ok(())
    }

    /// Puts a link's peers in order, each once and with its IP addresses.
    fn add_neighbours(&self, link: &mut Link) {
        let mut peers = std::mem::take(&mut link.peers);
        if link.driver == Driver::Stock {
            peers.extend(
                self.neighbours_of(link)
                    .map(|it| Peer::of_neighbour(it.at, &link.mode)),
            );
        }
        peers.sort_unstable_by_key(Peer::destination);
        peers.dedup_by_key(|peer| peer.destination());
        for Neighbour { address, at, .. } in self.neighbours_of(link) {
            if let Ok(index) = peers.binary_search_by_key(&at.destination, Peer::destination) {
                peers[index].addresses.push(*address);
            }
        }
        link.peers = peers;
    }

    pub(crate) fn device(&self, index: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.index == index)
    }

    /// The name serves only with a driver that gives no index, because a rename can change it.
    pub(crate) fn device_of(&self, link: &Link) -> Option<&Device> {
        self.devices.iter().find(|device| match link.ifindex {
            Some(index) => device.index == index,
            None => device.name == link.name,
        })
    }

    /// A test for the devices whose packets a link carries: its own, and its bond.
    pub(crate) fn carried_by(&self, link: &Link) -> impl Fn(u32) -> bool + '_ {
        let device = self.device_of(link);
        move |index| {
            device.is_some_and(|device| device.index == index || device.master == Some(index))
        }
    }

    /// Whether any link carries the packets of the device with this index.
    pub(crate) fn carries(&self, device: u32) -> bool {
        self.links.iter().any(|link| self.carried_by(link)(device))
    }

    pub(crate) fn neighbours_of(&self, link: &Link) -> impl Iterator<Item = &Neighbour> {
        let is_carried = self.carried_by(link);
        self.neighbours
            .iter()
            .filter(move |neighbour| is_carried(neighbour.device))
    }

    pub(crate) fn addresses_of(&self, link: &Link) -> impl Iterator<Item = &Address> {
        let is_carried = self.carried_by(link);
        self.addresses
            .iter()
            .filter(move |address| is_carried(address.device))
    }
}
