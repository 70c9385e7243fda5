// SPDX-License-Identifier: GPL-2.0

//! The text for people.

use crate::{
    advice,
    host::{broadcast_error, items, text},
};
use serde_json::Value;
use std::time::Duration;

/// A value without quotes, or a dash for none.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Aligned columns, each headed by its field's name in capitals. No rows give no table.
fn table(indent: &str, rows: &[Value], fields: &[&str]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut lines = vec![fields
        .iter()
        .map(|field| field.to_uppercase())
        .collect::<Vec<_>>()];
    lines.extend(
        rows.iter()
            .map(|row| fields.iter().map(|&field| cell(&row[field])).collect()),
    );
    let widest = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..fields.len()).map(widest).collect();
    let line = |cells: &Vec<String>| {
        let padded: Vec<_> = cells
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        format!("{indent}{}\n", padded.join("  ").trim_end())
    };
    lines.iter().map(line).collect()
}

/// The causes of drops that a link or a peer has had, with their counts.
fn drops(item: &Value) -> String {
    let counts = item["drops"].as_object().into_iter().flatten();
    let counted = counts.filter(|(_, count)| **count != 0);
    let drops: Vec<_> = counted
        .map(|(cause, count)| format!("{cause} {count}"))
        .collect();
    match drops.is_empty() {
        true => "none".into(),
        false => drops.join(", "),
    }
}

fn peer_statistics(link: &Value) -> String {
    let row = |peer: &Value| {
        let mut row = peer.clone();
        row["drops"] = drops(peer).into();
        if let Some(error) = peer["last_error"].as_str() {
            row["last_error"] = format!("{error}, {} s ago", peer["last_error_age"]).into();
        }
        row
    };
    let rows: Vec<_> = items(&link["peers"]).iter().map(row).collect();
    let fields = [
        "guid",
        "tx_packets",
        "tx_bytes",
        "rx_connected",
        "reconnections",
        "last_error",
        "drops",
    ];
    match rows.is_empty() {
        true => String::new(),
        false => format!("  peer statistics:\n{}", table("    ", &rows, &fields)),
    }
}

fn link(link: &Value) -> String {
    let [name, hca, port, guid, lid, rate, mode, mtu, pkey, reason] = [
        "name", "hca", "port", "guid", "lid", "rate", "mode", "mtu", "pkey", "reason",
    ]
    .map(|field| cell(&link[field]));
    let state = match link["state"].as_str() {
        Some(state @ ("up" | "down")) => state.into(),
        _ => format!("no carrier: {reason}"),
    };
    let mut text = format!("{name}: {state}\n");
    if let Some(advice) = link["advice"].as_str() {
        text += &format!("  {}\n", advice.replace("NAME", &name));
    }
    if let Some((why, advice)) = broadcast_error(link).map(advice::for_broadcast_group) {
        text += &format!("  {why}\n  {advice}\n");
    }
    text += &format!("  {hca} port {port}, GUID {guid}, LID {lid}, rate {rate}\n");
    text += &format!("  {mode} mode, MTU {mtu}, P_Key {pkey}");
    if let Some(parent) = link["parent"].as_str() {
        text += &format!(", child of {parent}");
    }
    text += "\n";
    if link["membership"] == "limited" {
        text += "  limited member: it reaches only the partition's full members\n";
    }
    if link["data_path"] == "enhanced" {
        text += "  enhanced mode: the HCA's driver carries the datagrams\n";
    }

    text += &format!("  drops: {}\n", drops(link));
    for (list, fields) in [
        ("children", &["name", "pkey"][..]),
        (
            "peers",
            &[
                "guid",
                "lid",
                "rate",
                "state",
                "transport",
                "connection",
                "addresses",
            ],
        ),
        ("groups", &["gid", "lid", "membership", "state"]),
    ] {
        let rows = table("    ", items(&link[list]), fields);
        if !rows.is_empty() {
            text += &format!("  {list}:\n{rows}");
        }
    }
    text
}

pub(crate) fn links(links: &[Value], with_statistics: bool) -> String {
    let one = |it: &Value| match with_statistics {
        true => link(it) + &peer_statistics(it),
        false => link(it),
    };
    links.iter().map(one).collect::<Vec<_>>().join("\n")
}

pub(crate) fn neighbours(neighbours: &[Value]) -> String {
    table("", neighbours, &["address", "guid", "interface"])
}

fn check(report: &Value) -> String {
    let [peer, address] = ["peer", "address"].map(|field| text(&report[field]));
    let steps = items(&report["steps"]);
    let name = if peer == address || address.is_empty() {
        peer.into()
    } else {
        format!("{peer} ({address})")
    };
    let mut lines = match steps.last().filter(|_| report["ok"] == false) {
        Some(last) => format!("{name}: broken at {}\n", text(&last["step"])),
        None => format!("{name}: ok\n"),
    };
    for step in steps {
        let [name, result, finding] = ["step", "result", "finding"].map(|field| text(&step[field]));
        lines += &format!("  {name:10}  {result:7}  {finding}\n");
        if let Some(advice) = step["advice"].as_str() {
            lines += &format!("{:23}{advice}\n", "");
        }
    }
    lines
}

pub(crate) fn checks(reports: &[Value]) -> String {
    reports.iter().map(check).collect::<Vec<_>>().join("\n")
}

/// One line of `--watch`, after the time of day in UTC.
pub(crate) fn event(event: &Value, now: Duration) -> String {
    let field = |name: &str| cell(&event[name]);
    let optional = |label: &str, name: &str| match event[name].is_null() {
        true => String::new(),
        false => format!("{label}{}", field(name)),
    };
    let rate = |way: &str| {
        let bytes = event[format!("{way}_bytes_per_second")]
            .as_f64()
            .unwrap_or_default();
        format!(
            "{way} {:.1} Mb/s, {} packets/s",
            bytes / 125e3,
            field(&format!("{way}_packets_per_second"))
        )
    };
    let (name, state, error) = (
        field("interface"),
        field("state"),
        optional(", last error ", "last_error"),
    );
    let line = match text(&event["event"]) {
        "link" if state == "up" || state == "down" => format!("{name} link {state}"),
        "link" => format!("{name} link has no carrier: {}", field("reason")),
        "peer" => {
            let (lid, connection) = (
                optional(", LID ", "lid"),
                optional(", connection ", "connection"),
            );
            format!(
                "{name} peer {} {state}{lid}{connection}{error}",
                field("guid")
            )
        }
        "group" => format!(
            "{name} group {} {state}, {}{error}",
            field("gid"),
            field("membership")
        ),
        "rate" => format!(
            "{name}{} {}; {}",
            optional(" peer ", "guid"),
            rate("rx"),
            rate("tx")
        ),
        _ => "some changes were lost, because they came too fast".into(),
    };
    let seconds = now.as_secs();
    let (hour, minute) = (seconds / 3600 % 24, seconds / 60 % 60);
    format!(
        "{hour:02}:{minute:02}:{:02}.{:03}Z {line}\n",
        seconds % 60,
        now.subsec_millis()
    )
}
