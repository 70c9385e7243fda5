// SPDX-License-Identifier: GPL-2.0

//! From an IP address to a port GUID and back, by the kernel's neighbour table alone.

use crate::{
    exit::{Error, Result},
    host::Host,
    neighbour::Neighbour,
    record::as_text,
};
use proto::address::Guid;
use serde::Serialize;
use std::{fmt, net::IpAddr};

/// What to look up.
#[derive(Clone, Copy)]
pub(crate) enum Key {
    Address(IpAddr),
    Guid(Guid),
}

impl Key {
    /// Eight groups of two digits could be either, and are taken for a GUID.
    pub(crate) fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let guid = proto::text::guid(text.as_bytes()).map(Self::Guid);
        guid.or(text.trim().parse().ok().map(Self::Address))
            .ok_or("neither an IP address nor a port GUID")
    }

    fn matches(self, neighbour: &Neighbour) -> bool {
        match self {
            Self::Address(address) => neighbour.address == address,
            Self::Guid(guid) => neighbour.at.destination.gid.guid() == guid,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

/// A neighbour that has been found.
#[derive(Serialize)]
pub(crate) struct Found<'a> {
    pub(crate) address: IpAddr,
    #[serde(serialize_with = "as_text")]
    pub(crate) guid: Guid,
    pub(crate) interface: &'a str,
}

/// The neighbours on the host's links that match `key`, of which there is at least one.
pub(crate) fn find<'a>(host: &'a Host, key: &Key) -> Result<Vec<Found<'a>>> {
    let mut found = Vec::new();
    for link in &host.links {
        for Neighbour { address, at, .. } in host.neighbours_of(link).filter(|it| key.matches(it)) {
            found.push(Found {
                address: *address,
                guid: at.destination.gid.guid(),
                interface: &link.name,
            });
        }
    }
    if found.is_empty() {
        return Err(Error::not_found(format!(
            "no such neighbour is known: {key}; --check looks for it on the fabric"
        )));
    }
    Ok(found)
}
