// SPDX-License-Identifier: GPL-2.0

//! The state of this network namespace at one moment, with a JSON object for each interface.

use crate::{
    advice,
    driver::Family,
    stack::{self, Address, Device, Neighbour},
};
use proto::status::{self, Record};
use serde_json::{json, Map, Value};
use std::{collections::HashMap, io};

/// The attributes of a peer that count drops. They go in an object of their own, as a link's do.
const PEER_DROPS: [&str; 5] = [
    "tx_oversize",
    "tx_unresolved",
    "tx_backlog_full",
    "tx_map_failed",
    "tx_failed",
];

/// The items of an array, or none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or an empty one.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Why a link's rejoin of its broadcast group fails. It keeps carrier, but ARP may not reach it.
pub(crate) fn broadcast_error(link: &Value) -> Option<&str> {
    let is_broadcast = |group: &&Value| {
        let gid = text(&group["gid"]);
        gid.contains(":401b:") && gid.ends_with("::ffff:ffff")
    };
    items(&link["groups"]).iter().find(is_broadcast)?["last_error"].as_str()
}

fn append(link: &mut Value, list: &str, item: Value) {
    if let Some(list) = link[list].as_array_mut() {
        list.push(item);
    }
}

fn with_drops_apart(mut peer: Value) -> Value {
    let mut take = |cause: &str| peer.as_object_mut()?.remove_entry(cause);
    let drops: Map<_, _> = PEER_DROPS.into_iter().filter_map(&mut take).collect();
    peer["drops"] = drops.into();
    peer
}

/// Each link, with the records that follow it in the dump.
fn gather(messages: Vec<(u8, Value)>) -> Vec<Value> {
    let mut links: Vec<Value> = Vec::new();
    for (kind, mut item) in messages {
        match links.last_mut() {
            _ if kind == Record::Link as u8 => {
                if let Some(advice) = advice::for_link(text(&item["state"])) {
                    item["advice"] = json!(advice);
                }
                (item["peers"], item["groups"], item["drops"]) = (json!([]), json!([]), json!({}));
                links.push(item);
            }
            Some(link) if kind == Record::Peer as u8 => {
                append(link, "peers", with_drops_apart(item))
            }
            Some(link) if kind == Record::Group as u8 => append(link, "groups", item),
            Some(link) if kind == Record::Drops as u8 => {
                link["drops"][text(&item["name"])] = item["count"].clone()
            }
            _ => {}
        }
    }
    links
}

fn add_children(links: &mut [Value]) {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for child in links.iter() {
        let summary = json!({"name": child["name"], "pkey": child["pkey"]});
        children
            .entry(child["parent"].clone())
            .or_default()
            .push(summary);
    }
    for link in links {
        link["children"] = children.remove(&link["name"]).unwrap_or_default().into();
    }
}

pub(crate) struct Host {
    pub(crate) links: Vec<Value>,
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
        add_children(&mut links);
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
    fn add_addresses(&self, link: &mut Value) {
        let mut addresses: HashMap<_, Vec<_>> = HashMap::new();
        for Neighbour { address, at, .. } in self.neighbours_of(link) {
            let key = json!([at.destination.gid.to_string(), at.destination.qpn.get()]);
            addresses.entry(key).or_default().push(address.to_string());
        }
        for peer in link["peers"].as_array_mut().into_iter().flatten() {
            let key = json!([peer["gid"], peer["qpn"]]);
            peer["addresses"] = addresses.remove(&key).unwrap_or_default().into();
        }
    }

    pub(crate) fn device_of(&self, link: &Value) -> Option<&Device> {
        self.devices
            .iter()
            .find(|device| link["name"] == device.name)
    }

    /// A test for the devices whose packets a link carries: its own, and its bond.
    pub(crate) fn carried_by(&self, link: &Value) -> impl Fn(u32) -> bool + '_ {
        let device = self.device_of(link);
        move |index| {
            device.is_some_and(|device| device.index == index || device.master == Some(index))
        }
    }

    /// Whether any link carries the packets of the device with this index.
    pub(crate) fn carries(&self, device: u32) -> bool {
        self.links.iter().any(|link| self.carried_by(link)(device))
    }

    pub(crate) fn neighbours_of(&self, link: &Value) -> impl Iterator<Item = &Neighbour> {
        let is_carried = self.carried_by(link);
        self.neighbours
            .iter()
            .filter(move |neighbour| is_carried(neighbour.device))
    }

    pub(crate) fn addresses_of(&self, link: &Value) -> impl Iterator<Item = &Address> {
        let is_carried = self.carried_by(link);
        self.addresses
            .iter()
            .filter(move |address| is_carried(address.device))
    }
}
