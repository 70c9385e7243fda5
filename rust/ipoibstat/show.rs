// SPDX-License-Identifier: GPL-2.0

//! The text for people.

use crate::{
    advice,
    keyword::{DataPath, LinkState, Membership},
    lookup::Found,
    record::{or_dash, Child, Drops, Group, Link, Peer},
    tuning::Setting,
};

/// Aligned columns under `headings`, which are separated by spaces. No rows give no table.
fn table(indent: &str, headings: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![headings.split(' ').map(String::from).collect::<Vec<_>>()];
    lines.extend(rows);
    if lines.len() == 1 {
        return String::new();
    }
    let widest = |column: usize| lines.iter().map(|line| line[column].len()).max();
    let widths: Vec<_> = (0..lines[0].len()).filter_map(widest).collect();
    let line = |cells: &Vec<String>| {
        let pad = |(cell, &width)| format!("{cell:width$}  ");
        let padded: String = cells.iter().zip(&widths).map(pad).collect();
        format!("{indent}{}\n", padded.trim_end())
    };
    lines.iter().map(line).collect()
}

/// A table of a link under its title, or nothing if there are no items.
fn list<T>(title: &str, headings: &str, items: &[T], row: fn(&T) -> Vec<String>) -> String {
    match table("    ", headings, items.iter().map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("  {title}:\n{rows}"),
    }
}

/// The causes of drops that a link or a peer has had, with their counts.
fn drops(drops: &Drops) -> String {
    let counted = drops.iter().filter(|(_, count)| **count != 0);
    let drops: Vec<_> = counted.map(|(cause, n)| format!("{cause} {n}")).collect();
    match drops.is_empty() {
        true => "none".into(),
        false => drops.join(", "),
    }
}

fn child(child: &Child) -> Vec<String> {
    vec![child.name.clone(), child.pkey.to_string()]
}

fn addresses(peer: &Peer) -> String {
    let addresses: Vec<_> = peer.addresses.iter().map(ToString::to_string).collect();
    or_dash(&(!addresses.is_empty()).then(|| addresses.join(",")))
}

fn peer(peer: &Peer) -> Vec<String> {
    vec![
        peer.guid.to_string(),
        or_dash(&peer.lid),
        or_dash(&peer.rate),
        peer.state.to_string(),
        peer.transport.clone(),
        or_dash(&peer.connection),
        addresses(peer),
    ]
}

/// The table of the peers that have bulk connections.
fn bulk_connections(peers: &[Peer]) -> String {
    let users = Vec::from_iter(peers.iter().filter(|peer| peer.bulk_in_use().is_some()));
    list("bulk connections", "GUID OPEN ADDRESSES", &users, |peer| {
        let open = or_dash(&peer.bulk_connections);
        vec![peer.guid.to_string(), open, addresses(peer)]
    })
}

fn group(group: &Group) -> Vec<String> {
    let (membership, state) = (group.membership.to_string(), group.state.to_string());
    vec![
        group.gid.to_string(),
        or_dash(&group.lid),
        membership,
        state,
    ]
}

fn statistics(peer: &Peer) -> Vec<String> {
    let with_age = |error| format!("{error}, {} s ago", or_dash(&peer.last_error_age));
    vec![
        peer.guid.to_string(),
        or_dash(&peer.tx_packets),
        or_dash(&peer.tx_bytes),
        or_dash(&peer.rx_connected),
        or_dash(&peer.reconnections),
        or_dash(&peer.last_error.as_ref().map(with_age)),
        drops(&peer.drops),
    ]
}

fn link(link: &Link, with_statistics: bool) -> String {
    let Link {
        name,
        hca,
        port,
        guid,
        ..
    } = link;
    let mut text = match &link.state {
        state @ (LinkState::Up | LinkState::Down) => format!("{name}: {state}\n"),
        _ => format!("{name}: no carrier: {}\n", or_dash(&link.reason)),
    };
    if let Some(advice) = link.advice {
        text += &format!("  {}\n", advice.replace("NAME", name));
    }
    if let Some((why, advice)) = link.broadcast_error().map(advice::for_broadcast_group) {
        text += &format!("  {why}\n  {advice}\n");
    }
    let (lid, rate) = (or_dash(&link.lid), or_dash(&link.rate));
    text += &format!("  {hca} port {port}, GUID {guid}, LID {lid}, rate {rate}\n");
    text += &format!(
        "  {} mode, MTU {}, P_Key {}",
        link.mode, link.mtu, link.pkey
    );
    if let Some(parent) = &link.parent {
        text += &format!(", child of {parent}");
    }
    text += "\n";
    if let Some(why) = &link.fallback {
        text += &format!("  driver {}: {why}\n", link.driver);
    }
    if let Some(wanted) = link.capped_mtu() {
        text += &format!("  the broadcast group caps the MTU, which was set to {wanted}\n");
    }
    if link.membership == Some(Membership::Limited) {
        text += "  limited member: it reaches only the partition's full members\n";
    }
    if link.data_path == Some(DataPath::Enhanced) {
        text += "  enhanced mode: the HCA's driver carries the datagrams\n";
    }

    text += &format!("  drops: {}\n", drops(&link.drops));
    text += &list("children", "NAME PKEY", &link.children, child);
    let headings = "GUID LID RATE STATE TRANSPORT CONNECTION ADDRESSES";
    text += &list("peers", headings, &link.peers, peer);
    text += &list("groups", "GID LID MEMBERSHIP STATE", &link.groups, group);
    if with_statistics {
        let headings = "GUID TX_PACKETS TX_BYTES RX_CONNECTED RECONNECTIONS LAST_ERROR DROPS";
        text += &list("peer statistics", headings, &link.peers, statistics);
    }
    // This comes last, because scripts take a table to end where the next title that they know is.
    text + &bulk_connections(&link.peers)
}

pub(crate) fn links(links: &[Link], with_statistics: bool) -> String {
    let one = |it| link(it, with_statistics);
    links.iter().map(one).collect::<Vec<_>>().join("\n")
}

pub(crate) fn neighbours(neighbours: &[Found<'_>]) -> String {
    let row = |it: &Found<'_>| {
        vec![
            it.address.to_string(),
            it.guid.to_string(),
            it.interface.into(),
        ]
    };
    table("", "ADDRESS GUID INTERFACE", neighbours.iter().map(row))
}

pub(crate) fn settings(settings: &[Setting]) -> String {
    let one = |it: &Setting| format!("{}: {}\n    {}\n", it.subject, it.finding, it.cure);
    match settings {
        [] => "No setting that ipoibstat knows of will hurt at that size.\n".into(),
        _ => settings.iter().map(one).collect(),
    }
}
