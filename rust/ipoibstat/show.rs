// SPDX-License-Identifier: GPL-2.0

//! The text for people.

use crate::{
    advice,
    keyword::{DataPath, LinkState, Membership},
    lookup::Found,
    record::{or_dash, Child, Group, Link, Peer},
    table::Table,
    tuning::Setting,
};
use std::fmt::Display;

/// A table of a link under its title, or nothing if there are no items.
fn list<T>(title: &str, headings: &str, items: &[T], row: fn(&mut Table, &T)) -> String {
    match items {
        [] => String::new(),
        _ => format!("  {title}:\n") + &Table::of(headings, items, row).text("    "),
    }
}

/// The causes of drops that a link or a peer has had, with their counts.
fn drops<'a>(drops: impl Iterator<Item = (impl Display, &'a u64)>) -> String {
    let counted = drops.filter(|(_, count)| **count != 0);
    let drops: Vec<_> = counted.map(|(cause, n)| format!("{cause} {n}")).collect();
    match drops.is_empty() {
        true => "none".into(),
        false => drops.join(", "),
    }
}

fn child(row: &mut Table, child: &Child) {
    row.cell(&child.name).cell(child.pkey);
}

fn peer(row: &mut Table, peer: &Peer) {
    row.cell(peer.guid)
        .cells(peer.lid)
        .cells(&peer.rate)
        .cell(&peer.state);
    row.cell(&peer.transport)
        .cells(&peer.connection)
        .cells(&peer.addresses);
}

/// The table of the peers that have bulk connections.
fn bulk_connections(peers: &[Peer]) -> String {
    let users = Vec::from_iter(peers.iter().filter(|peer| peer.bulk_in_use().is_some()));
    list(
        "bulk connections",
        "GUID OPEN ADDRESSES",
        &users,
        |row, peer| {
            row.cell(peer.guid)
                .cells(peer.bulk_connections)
                .cells(&peer.addresses);
        },
    )
}

fn group(row: &mut Table, group: &Group) {
    row.cell(group.gid)
        .cells(group.lid)
        .cell(&group.membership)
        .cell(&group.state);
}

fn statistics(row: &mut Table, peer: &Peer) {
    let with_age = |error| format!("{error}, {} s ago", or_dash(&peer.last_error_age));
    row.cell(peer.guid)
        .cells(peer.tx_packets)
        .cells(peer.tx_bytes);
    row.cells(peer.rx_connected).cells(peer.reconnections);
    row.cells(peer.last_error.as_ref().map(with_age))
        .cell(drops(peer.drops.iter()));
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

    text += &format!("  drops: {}\n", drops(link.drops.iter()));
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
    let table = Table::of("ADDRESS GUID INTERFACE", neighbours, |row, it| {
        row.cell(it.address).cell(it.guid).cell(it.interface);
    });
    table.text("")
}

pub(crate) fn settings(settings: &[Setting]) -> String {
    let one = |it: &Setting| format!("{}: {}\n    {}\n", it.subject, it.finding, it.cure);
    match settings {
        [] => "No setting that ipoibstat knows of will hurt at that size.\n".into(),
        _ => settings.iter().map(one).collect(),
    }
}
