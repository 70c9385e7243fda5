// SPDX-License-Identifier: GPL-2.0

//! The settings of a node that will hurt in a cluster of a given size. Nothing here changes one.

use crate::{
    host::Host,
    neighbour::Table,
    port::{entries, Port},
    rails, sysctl,
};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
};

/// Room for the neighbours on the node's other networks.
const OTHER_NEIGHBOURS: u64 = 128;
/// A socket should hold what the link carries in this time, for which a busy host can keep it waiting.
const BUFFER_MICROSECONDS: u64 = 500;

/// Its fields are the keys of the JSON.
#[derive(Serialize)]
pub(crate) struct Setting {
    /// A line for a shell.
    pub(crate) cure: String,
    pub(crate) finding: String,
    pub(crate) subject: &'static str,
}

fn neighbour_table(host: &Host, nodes: u64, version: u8) -> io::Result<Option<Setting>> {
    let counts = |address: IpAddr| match address {
        IpAddr::V4(_) => version == 4,
        IpAddr::V6(it) => version == 6 && !it.is_unicast_link_local(),
    };
    let addresses = host.links.iter().flat_map(|link| host.addresses_of(link));
    let devices = BTreeSet::from_iter(
        addresses
            .filter(|it| counts(it.address))
            .map(|it| it.device),
    );
    let needed = nodes * devices.len().max((version == 4).into()) as u64;
    let [kept, soft, hard] = Table::read(version == 4)?.thresholds.map(u64::from);
    let harm = match needed {
        _ if needed == 0 => return Ok(None),
        _ if needed + OTHER_NEIGHBOURS > hard => format!("past gc_thresh3, {hard}, sends fail"),
        _ if needed > soft => format!("past gc_thresh2, {soft}, entries in use are thrown out"),
        _ if needed > kept => format!("past gc_thresh1, {kept}, idle entries expire, so each job starts with a storm of broadcasts"),
        _ => return Ok(None),
    };
    let least = (needed + OTHER_NEIGHBOURS).next_power_of_two();
    let values = (1..).zip([kept.max(least), soft.max(2 * least), hard.max(4 * least)]);
    let setting = |(n, value)| format!(" net.ipv{version}.neigh.default.gc_thresh{n}={value}");
    Ok(Some(Setting {
        subject: "neighbours",
        finding: format!("the IPv{version} neighbour table needs {needed} entries, and {harm}"),
        cure: "sysctl -w".to_owned() + &values.map(setting).collect::<String>(),
    }))
}

fn arp(host: &Host) -> Option<Setting> {
    let mut answering = BTreeSet::new();
    for link in host.links.iter().filter(|it| it.is_up()) {
        let rivals = host
            .links
            .iter()
            .filter(|it| it.is_up() && it.pkey == link.pkey && it.guid != link.guid);
        for rival in rivals.filter_map(|it| rails::rail(host, it)) {
            let mut addresses = host.addresses_of(link).filter(|it| it.address.is_ipv4());
            if addresses
                .any(|it| it.device != rival.index && rails::answers_for(host, rival, it.address))
            {
                answering.insert(rival.name.as_str());
            }
        }
    }
    let names = Vec::from_iter(answering.iter().copied()).join(", ");
    (!answering.is_empty()).then(|| Setting {
        subject: "rails",
        finding: format!("on one fabric, ARP for another rail's address is also answered by {names}, so peers send to the wrong port. {}", rails::ROUTES),
        cure: rails::cure(answering),
    })
}

/// Reads a list of CPUs such as "0-3,8".
fn cpus(path: impl AsRef<std::path::Path>) -> Vec<u32> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let text = sysctl::text(path).unwrap_or_default();
    text.split(',').filter_map(range).flatten().collect()
}

/// The CPU that takes an interrupt, unless that is not in use or is for the HCA's own events.
fn cpu_of(irq: u32) -> Option<u32> {
    if entries(format!("/proc/irq/{irq}")).any(|name| name.contains("async")) {
        return None;
    }
    // The effective CPU follows a new setting only at the next interrupt.
    match cpus(format!("/proc/irq/{irq}/smp_affinity_list"))[..] {
        [cpu] => Some(cpu),
        _ => cpus(format!("/proc/irq/{irq}/effective_affinity_list"))
            .first()
            .copied(),
    }
}

fn interrupts(port: &Port) -> Option<Setting> {
    let irqs = entries(port.device_path("msi_irqs")).flat_map(|name| name.parse());
    let irqs = BTreeMap::from_iter(irqs.filter_map(|irq| Some((irq, cpu_of(irq)?))));
    let (used, near) = (
        BTreeSet::from_iter(irqs.values()),
        cpus(port.device_path("local_cpulist")),
    );
    let first = used.first().filter(|_| !near.is_empty())?;
    let harm = if !used.iter().any(|cpu| near.contains(cpu)) {
        "go to CPUs of another NUMA node".into()
    } else if used.len() == 1 && irqs.len() > 1 && near.len() > 1 {
        format!("go to CPU {first}, which then limits all traffic")
    } else {
        return None;
    };
    let pairs = irqs.keys().zip(near.iter().cycle());
    let pairs = Vec::from_iter(pairs.map(|(irq, cpu)| format!("{irq}:{cpu}"))).join(" ");
    Some(Setting {
        subject: "interrupts",
        finding: format!("all {} interrupts of {} {harm}", irqs.len(), port.hca),
        cure: format!("for pair in {pairs}; do echo ${{pair#*:}} >/proc/irq/${{pair%:*}}/smp_affinity_list; done"),
    })
}

/// If the last number of any of these settings is below `least`, says so, and how to raise it.
fn raise(names: &[&str], least: u64) -> Option<(String, String)> {
    let low = |name: &&str| {
        let numbers = sysctl::numbers(name);
        let (last, others) = numbers.split_last().filter(|(&last, _)| last < least)?;
        let values = Vec::from_iter(others.iter().chain([&least]).map(u64::to_string)).join(" ");
        Some((
            format!("{name} allows {last}"),
            format!("{name}='{values}'"),
        ))
    };
    let (findings, settings): (Vec<_>, Vec<_>) = names.iter().filter_map(low).unzip();
    (!findings.is_empty()).then(|| {
        (
            findings.join(", "),
            format!("sysctl -w {}", settings.join(" ")),
        )
    })
}

fn socket_buffers(host: &Host) -> Option<Setting> {
    let mbps = host.links.iter().filter_map(|link| link.mbps).max()?;
    let bytes = (mbps * BUFFER_MICROSECONDS / 8).next_power_of_two();
    let names = [
        "net.ipv4.tcp_rmem",
        "net.ipv4.tcp_wmem",
        "net.core.rmem_max",
        "net.core.wmem_max",
    ];
    let (low, cure) = raise(&names, bytes)?;
    let finding = format!(
        "to fill {} Gb/s a socket buffer needs {bytes} bytes, and {low}",
        mbps / 1000
    );
    Some(Setting {
        subject: "buffers",
        finding,
        cure,
    })
}

fn listen_backlog(nodes: u64) -> Option<Setting> {
    let names = ["net.core.somaxconn", "net.ipv4.tcp_max_syn_backlog"];
    let (low, cure) = raise(&names, nodes.next_power_of_two())?;
    let finding = format!("{nodes} nodes may connect to one server at once, and {low}");
    Some(Setting {
        subject: "backlog",
        finding,
        cure,
    })
}

pub(crate) fn hurting(host: &Host, nodes: u64) -> io::Result<Vec<Setting>> {
    let hcas = BTreeMap::from_iter(host.links.iter().map(|link| (&link.hca, Port::of(link))));
    let mut settings = vec![
        neighbour_table(host, nodes, 4)?,
        neighbour_table(host, nodes, 6)?,
        arp(host),
    ];
    settings.extend(hcas.values().map(interrupts));
    settings.extend([socket_buffers(host), listen_backlog(nodes)]);
    Ok(settings.into_iter().flatten().collect())
}
