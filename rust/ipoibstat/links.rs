// SPDX-License-Identifier: GPL-2.0

//! The driver's state as one JSON object for each interface.

use crate::{lookup::Neighbour, netlink};
use proto::status::{self, Encoding, Field, Record};
use serde_json::{json, Value};
use std::{collections::HashMap, io};

/// What to do about each cause of no carrier.
fn advice(state: &str) -> Option<&'static str> {
    Some(match state {
        "down" => "Bring it up with \"ip link set NAME up\".",
        "cable-out" => "Check the cable, and that the switch's port is enabled.",
        "no-subnet-manager" => "Start a subnet manager, such as opensm, on one node or switch.",
        "no-pkey" => "Add this port to the partition in the subnet manager's partitions.conf.",
        "no-guid" => "Have the subnet manager give the port this GUID, or set the link's address back.",
        "parent-down" => "Bring the parent interface up.",
        "no-broadcast-group" => "Give the partition the \"ipoib\" flag in partitions.conf.",
        "group-mtu" => "Lower the partition's \"mtu=\" in partitions.conf, or raise the port's MTU.",
        "group-rate" => "Check the cable and the link's width, or lower the partition's \"rate=\" in partitions.conf.",
        "sa-refused" => "Look in the subnet manager's log for this port's GUID.",
        "sa-silent" => "Check that the subnet manager is running: \"sminfo\".",
        "no-resources" => "Look in the kernel's log for errors of the HCA.",
        _ => return None,
    })
}

/// Attributes that this version does not know are left out.
fn object(attributes: &[(u16, Vec<u8>)]) -> Value {
    let fields = attributes.iter().filter_map(|(number, bytes)| {
        let (name, encoding) = Field::describe(*number)?;
        let value = match (encoding, bytes.len()) {
            (Encoding::Text, _) => json!(String::from_utf8_lossy(bytes.strip_suffix(&[0])?)),
            (Encoding::Number, 4) => json!(u32::from_ne_bytes(*bytes.first_chunk()?)),
            (Encoding::Number, _) => json!(u64::from_ne_bytes(*bytes.first_chunk()?)),
        };
        Some((name.to_owned(), value))
    });
    Value::Object(fields.collect())
}

fn append(link: &mut Value, list: &str, item: Value) {
    if let Some(list) = link[list].as_array_mut() {
        list.push(item);
    }
}

/// The interfaces of the caller's network namespace.
pub(crate) fn read(neighbours: &[Neighbour]) -> io::Result<Vec<Value>> {
    let messages =
        netlink::dump(status::FAMILY, status::DUMP).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("the module ipoib_rs is not loaded"),
            _ => error,
        })?;
    let mut addresses: HashMap<_, Vec<_>> = HashMap::new();
    for Neighbour { link, address, at } in neighbours {
        let key = json!([link, at.gid.to_string(), at.qpn.get()]);
        addresses.entry(key).or_default().push(address.to_string());
    }

    let mut links: Vec<Value> = Vec::new();
    for (kind, attributes) in messages {
        let mut item = object(&attributes);
        match links.last_mut() {
            _ if kind == Record::Link as u8 => {
                if let Some(advice) = item["state"].as_str().and_then(advice) {
                    item["advice"] = json!(advice);
                }
                (item["peers"], item["groups"], item["drops"]) = (json!([]), json!([]), json!({}));
                links.push(item);
            }
            Some(link) if kind == Record::Peer as u8 => {
                let key = json!([link["name"], item["gid"], item["qpn"]]);
                item["addresses"] = json!(addresses.remove(&key).unwrap_or_default());
                append(link, "peers", item);
            }
            Some(link) if kind == Record::Group as u8 => append(link, "groups", item),
            Some(link) if kind == Record::Drops as u8 => {
                link["drops"][item["name"].as_str().unwrap_or_default()] = item["count"].clone();
            }
            _ => {}
        }
    }

    let all = links.clone();
    for link in &mut links {
        let children = all.iter().filter(|child| child["parent"] == link["name"]);
        link["children"] = children
            .map(|child| json!({"name": child["name"], "pkey": child["pkey"]}))
            .collect();
    }
    Ok(links)
}

/// Whether `wanted` is the interface's name or its GUID.
pub(crate) fn is_called(link: &Value, wanted: &str) -> bool {
    let guid = proto::text::guid(wanted.as_bytes());
    link["name"] == wanted.trim() || guid.is_some_and(|guid| link["guid"] == guid.to_string())
}
