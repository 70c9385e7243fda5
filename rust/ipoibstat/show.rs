// SPDX-License-Identifier: GPL-2.0

//! The text for people.

use serde_json::Value;

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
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
    text += &format!("  {hca} port {port}, GUID {guid}, LID {lid}, rate {rate}\n");
    text += &format!("  {mode} mode, MTU {mtu}, P_Key {pkey}");
    if let Some(parent) = link["parent"].as_str() {
        text += &format!(", child of {parent}");
    }
    text += "\n";
    if link["data_path"] == "enhanced" {
        text += "  enhanced mode: the HCA's driver carries the datagrams\n";
    }

    let drops = link["drops"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, count)| **count != 0);
    let drops: Vec<_> = drops
        .map(|(cause, count)| format!("{cause} {count}"))
        .collect();
    text += &format!(
        "  drops: {}\n",
        if drops.is_empty() {
            "none".into()
        } else {
            drops.join(", ")
        }
    );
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

pub(crate) fn links(links: &[Value]) -> String {
    links.iter().map(link).collect::<Vec<_>>().join("\n")
}

pub(crate) fn neighbours(neighbours: &[Value]) -> String {
    table("", neighbours, &["address", "guid", "interface"])
}
