// SPDX-License-Identifier: GPL-2.0

//! The state of this network namespace at one moment.

use crate::{
    advice,
    driver::Family,
    record::{Child, Link, Message, Record},
    stack::{self, Address, Device, Neighbour},
};
use proto::status;
use std::{collections::BTreeMap, io};

/// Each link, with its children and the records that follow it in the dump.
fn gather(messages: Vec<Message>) -> Vec<Link> {
    let (mut links, mut children) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (_, record) in messages {
        match (record, links.last_mut()) {
            (Record::Link(link), _) => {
                if let Some(parent) = link.parent.clone() {
                    let (name, pkey) = (link.name.clone(), link.pkey);
                    let siblings = children.entry(parent).or_default();
                    siblings.push(Child { name, pkey });
                }
                links.push(link);
            }
            (Record::Peer(peer), Some(link)) => link.peers.push(peer),
            (Record::Group(group), Some(link)) => link.groups.push(group),
            (Record::Drops { cause, count }, Some(link)) => {
                link.drops.extend([(cause.into(), count)])
            }
            _ => {}
        }
    }
    for link in &mut links {
        link.advice = advice::for_link(&link.state);
        link.children = children.remove(&link.name).unwrap_or_default();
    }
    links
}

pub(crate) struct Host {
    pub(crate) links: Vec<Link>,
    pub(crate) devices: Vec<Device>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) neighbours: Vec<Neighbour>,
}

impl Host {
    pub(crate) fn read() -> io::Result<Self> {
        let mut links = gather(Family::find()?.dump(status::DUMP)?);
        let host = Self {
            links: Vec::new(),
            devices: stack::devices()?,
            addresses: stack::addresses()?,
            neighbours: stack::neighbours()?,
        };
        links.iter_mut().for_each(|link| host.add_addresses(link));
        Ok(Self { links, ..host })
    }

    pub(crate) fn read_if_loaded() -> io::Result<Option<Self>> {
        match Self::read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Gives each peer of a link its IP addresses.
    fn add_addresses(&self, link: &mut Link) {
        let mut addresses: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Neighbour { address, at, .. } in self.neighbours_of(link) {
            let key = (at.destination.gid, at.destination.qpn.get());
            addresses.entry(key).or_default().push(*address);
        }
        for peer in &mut link.peers {
            peer.addresses = addresses.remove(&(peer.gid, peer.qpn)).unwrap_or_default();
        }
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
