// SPDX-License-Identifier: GPL-2.0

//! The interfaces of `ib_ipoib`, as far as rtnetlink and sysfs tell of them, and why a node runs it.

use crate::{
    keyword::{Driver, LinkState, Membership, Mode},
    port::Port,
    record::Link,
    stack::Device,
    sysctl,
};
use proto::address::{Gid, LinkAddress, PKey};
use std::{fs, path::Path};

/// The switch leaves the complaint of `modprobe` here when it falls back.
const FALLBACK: &str = "/run/ipoib-rs.fallback";
const SWITCH: &str = "/usr/lib/modprobe.d/ipoib-rs.conf";

/// Parts of that complaint, and what each means.
const CAUSES: [(&str, &str); 6] = [
    (
        "not found",
        "this kernel has no ipoib_rs; see \"dkms status\"",
    ),
    (
        "Key was rejected",
        "Secure Boot does not trust the key that signed ipoib_rs",
    ),
    (
        "key not available",
        "Secure Boot does not know the key that signed ipoib_rs",
    ),
    (
        "not permitted",
        "Secure Boot or module_blacklist= forbids ipoib_rs",
    ),
    (
        "Invalid argument",
        "ipoib_rs refused a parameter; see the kernel's log",
    ),
    (
        "Exec format",
        "ipoib_rs was built for another kernel or another ib_core",
    ),
];

/// The stand-in has the same name, but its parameters are a link to those of `ipoib_rs`.
pub(crate) fn is_loaded() -> bool {
    fs::symlink_metadata("/sys/module/ib_ipoib/parameters").is_ok_and(|it| it.is_dir())
}

fn why_loaded() -> String {
    match sysctl::text(FALLBACK) {
        Some(complaint) => match CAUSES.iter().find(|(part, _)| complaint.contains(part)) {
            Some((_, cause)) => format!("the switch fell back, since {cause} ({complaint})"),
            None => format!("the switch fell back ({complaint})"),
        },
        None if Path::new(SWITCH).exists() => {
            "it was loaded before the switch was installed, or from an initramfs that lacks the switch".into()
        }
        None => "the switch is not installed".into(),
    }
}

fn state(device: &Device, port: &Port, pkey: PKey, has_pkey: bool) -> (LinkState, Option<String>) {
    let (state, reason) = match () {
        () if !device.is_up => (LinkState::Down, "the interface is down".into()),
        () if device.has_carrier => return (LinkState::Up, None),
        () if !port.is_cabled() => (
            LinkState::CableOut,
            "the cable is out, or the link has not trained".into(),
        ),
        () if !port.is_active() => (
            LinkState::NoManager,
            "no subnet manager has activated the port".into(),
        ),
        () if !has_pkey => (
            LinkState::NoPKey,
            format!("P_Key {pkey} is not in the port's table"),
        ),
        () => (
            LinkState::Joining,
            "joining the broadcast group; ib_ipoib logs why that fails".into(),
        ),
    };
    (state, Some(reason))
}

/// The port that has the GUID. An alias is looked for only if it is no port's own.
fn port_with(ports: &[Port], gid: Gid) -> Option<&Port> {
    let has = |port: &Port, count| port.gids().take(count).any(|it| it.guid() == gid.guid());
    [1, usize::MAX]
        .into_iter()
        .find_map(|count| ports.iter().find(|port| has(port, count)))
}

fn link(device: &Device, devices: &[Device], ports: &[Port]) -> Option<Link> {
    let at = LinkAddress::parse(&device.address?).destination;
    let pkey = LinkAddress::parse(&device.broadcast?)
        .destination
        .gid
        .partition();
    let port = port_with(ports, at.gid)?;
    let is_full = port.find_pkey(pkey).map(|(_, is_full)| is_full);
    let (state, reason) = state(device, port, pkey, is_full.is_some());
    let (rate, mbps) = port.rate().filter(|_| port.is_cabled()).unzip();
    let parent = devices.iter().find(|it| Some(it.index) == device.parent);
    let causes = ["rx_dropped", "rx_errors", "tx_dropped", "tx_errors"].map(Into::into);
    Some(Link {
        advice: None,
        children: Vec::new(),
        data_path: None,
        driver: Driver::Stock,
        drops: causes.into_iter().zip(device.losses).collect(),
        fallback: Some(why_loaded()),
        gid: at.gid,
        group_mtu: None,
        groups: Vec::new(),
        guid: at.gid.guid(),
        hca: port.hca.clone(),
        ifindex: Some(device.index),
        lid: port.read("lid").filter(|_| port.is_active()),
        mbps,
        membership: is_full.map(|it| {
            if it {
                Membership::Full
            } else {
                Membership::Limited
            }
        }),
        mode: if device.is_connected {
            Mode::Connected
        } else {
            Mode::Datagram
        },
        mtu: device.mtu,
        name: device.name.clone(),
        parent: parent.map(|it| it.name.clone()),
        peers: Vec::new(),
        pkey,
        port: port.number,
        port_mtu: None,
        qpn: at.qpn.get(),
        rate,
        reason,
        state,
        wanted_mtu: None,
    })
}

/// The IPoIB interfaces among the devices that are not ours.
pub(crate) fn links(devices: &[Device], is_ours: impl Fn(&Device) -> bool) -> Vec<Link> {
    let ports = Port::all();
    let stock = devices
        .iter()
        .filter(|it| !it.is_of_other_kind && !is_ours(it));
    stock
        .filter_map(|device| link(device, devices, &ports))
        .collect()
}
