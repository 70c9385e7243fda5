// SPDX-License-Identifier: GPL-2.0

//! Whether one of a node's rails answers ARP for the address of another, as Linux does by default.

use crate::{host::Host, record::Link, stack::Device, sysctl};
use std::net::IpAddr;

/// What rails need besides [`cure`].
pub(crate) const ROUTES: &str = "Rails in one IP subnet also need a route for each source address, or all packets leave by the first.";

/// The device that has a link's addresses: its bond, or its own.
pub(crate) fn rail<'a>(host: &'a Host, link: &Link) -> Option<&'a Device> {
    let device = host.device_of(link)?;
    let bond = device.master.and_then(|it| host.device(it));
    bond.filter(|it| it.address.is_some()).or(Some(device))
}

/// Whether its settings let a device answer a peer that asks for `address`, which another one has.
pub(crate) fn answers_for(host: &Host, device: &Device, address: IpAddr) -> bool {
    let setting = |name| sysctl::of_interface(&device.name, name);
    let mut addresses = host.addresses.iter().filter(|it| it.device == device.index);
    // A strict filter drops a request from a subnet that the device is not in.
    let hears = setting("rp_filter") != 1 || addresses.any(|it| it.covers(address));
    hears && ![1, 2, 8].contains(&setting("arp_ignore")) && setting("arp_filter") == 0
}

/// The command with which each of these devices answers only for itself.
///
/// Rails in one IP subnet then receive packets whose answers leave by another, which a strict
/// `rp_filter` would drop.
pub(crate) fn cure<'a>(devices: impl IntoIterator<Item = &'a str>) -> String {
    let of_device = |name| {
        let is_strict = sysctl::of_interface(name, "rp_filter") == 1;
        let settings = ["arp_ignore=1", "arp_announce=2"]
            .into_iter()
            .chain(is_strict.then_some("rp_filter=2"));
        // sysctl takes a slash for a dot in a name.
        let name = name.replace('.', "/");
        settings.map(move |setting| format!(" net.ipv4.conf.{name}.{setting}"))
    };
    "sysctl -w".to_owned() + &devices.into_iter().flat_map(of_device).collect::<String>()
}
