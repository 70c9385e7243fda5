// SPDX-License-Identifier: GPL-2.0

//! From an IP address to a port GUID and back, by the kernel's neighbour table.

use proto::address::{Destination, Guid, LinkAddress};
use serde_json::{json, Value};
use std::{io, net::IpAddr, process::Command};

/// An entry of the neighbour table that has an IPoIB link address.
pub(crate) struct Neighbour {
    pub(crate) link: String,
    pub(crate) address: IpAddr,
    pub(crate) at: Destination,
}

impl Neighbour {
    fn parse(entry: &Value) -> Option<Self> {
        let bytes = entry["lladdr"]
            .as_str()?
            .split(':')
            .map(|byte| u8::from_str_radix(byte, 16).ok());
        Some(Self {
            link: entry["dev"].as_str()?.to_owned(),
            address: entry["dst"].as_str()?.parse().ok()?,
            at: LinkAddress::parse(&bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?)
                .destination,
        })
    }
}

pub(crate) fn neighbours() -> io::Result<Vec<Neighbour>> {
    let output = Command::new("ip")
        .args(["-json", "neighbour", "show"])
        .output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run ip: {error}")))?;
    let entries: Vec<Value> = serde_json::from_slice(&output.stdout)?;
    Ok(entries.iter().filter_map(Neighbour::parse).collect())
}

/// What to look up.
#[derive(Clone)]
pub(crate) enum Key {
    Address(IpAddr),
    Guid(Guid),
}

impl Key {
    /// Eight groups of two digits could be either, and are taken for a GUID.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let guid = proto::text::guid(text.as_bytes()).map(Self::Guid);
        guid.or(text.trim().parse().ok().map(Self::Address))
            .ok_or("neither an IP address nor a port GUID")
    }
}

/// The neighbours on `links` that match `key`.
pub(crate) fn find(neighbours: &[Neighbour], links: &[Value], key: &Key) -> Vec<Value> {
    let found = neighbours.iter().filter(|neighbour| {
        links.iter().any(|link| link["name"] == neighbour.link)
            && match *key {
                Key::Address(address) => neighbour.address == address,
                Key::Guid(guid) => neighbour.at.gid.guid() == guid,
            }
    });
    let describe = |Neighbour { link, address, at }: &Neighbour| json!({"address": address.to_string(), "guid": at.gid.guid().to_string(), "interface": link});
    found.map(describe).collect()
}
