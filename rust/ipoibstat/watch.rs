// SPDX-License-Identifier: GPL-2.0

//! Following the driver: a line for each notification, and the rates of each interval.

use crate::{
    driver::{Family, Message, Monitor},
    exit::{try_print, Result},
    host::text,
    select::Selection,
    show, stack,
};
use proto::status::Record;
use rustix::io::Errno;
use serde_json::{json, Value};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

/// The packets and bytes received and sent so far, by interface. A peer also has its GUID and QPN.
type Counts = BTreeMap<(String, Option<(String, u64)>), [u64; 4]>;

/// Reads the counters of the links that have been selected, and of the peers that have been named.
fn counts(selection: &Selection, links: &[String]) -> Result<Counts> {
    let devices = stack::devices()?
        .into_iter()
        .filter(|device| links.contains(&device.name));
    let mut counts: Counts = devices
        .map(|device| ((device.name, None), device.traffic))
        .collect();
    if selection.names_peers() {
        for (_, peer) in Family::find()?.dump(Record::Peer.dump_command())? {
            let (link, number) = (text(&peer["interface"]), |name| {
                peer[name].as_u64().unwrap_or_default()
            });
            if selection.has_member(link, &peer) {
                let traffic = [
                    "rx_connected",
                    "rx_connected_bytes",
                    "tx_packets",
                    "tx_bytes",
                ]
                .map(number);
                counts.insert(
                    (
                        link.into(),
                        Some((text(&peer["guid"]).into(), number("qpn"))),
                    ),
                    traffic,
                );
            }
        }
    }
    Ok(counts)
}

fn rates(before: &Counts, after: &Counts, elapsed: Duration) -> Vec<Value> {
    let mut events = Vec::new();
    for (key @ (interface, peer), now) in after {
        let Some(then) = before.get(key) else {
            continue;
        };
        let mut event = json!({"event": "rate", "interface": interface});
        if let Some((guid, qpn)) = peer {
            (event["guid"], event["qpn"]) = (json!(guid), json!(qpn));
        }
        for (index, name) in ["rx_packets", "rx_bytes", "tx_packets", "tx_bytes"]
            .into_iter()
            .enumerate()
        {
            // A peer that was forgotten counts from zero again.
            let rate = now[index].saturating_sub(then[index]) as f64 / elapsed.as_secs_f64();
            event[format!("{name}_per_second")] = json!(rate.round() as u64);
        }
        events.push(event);
    }
    events
}

/// A notification as an event, if it is about something that has been selected.
fn event(selection: &Selection, (command, mut fields): Message) -> Option<Value> {
    let kinds = [
        (Record::Link, "link"),
        (Record::Peer, "peer"),
        (Record::Group, "group"),
    ];
    let (record, kind) = kinds
        .into_iter()
        .find(|(record, _)| record.notification() == command)?;
    let link = text(&fields["interface"]);
    let is_wanted = match record {
        Record::Link => selection.has_link(link),
        _ => selection.has_member(link, &fields),
    };
    fields["event"] = json!(kind);
    is_wanted.then_some(fields)
}

/// The present state of each link that has been selected, as an event.
fn present_links(selection: &Selection) -> Result<Vec<Value>> {
    let links = Family::find()?
        .dump(Record::Link.dump_command())?
        .into_iter();
    Ok(links
        .filter_map(|(_, link)| event(selection, (Record::Link.notification(), link)))
        .collect())
}

/// Returns whether anything still reads the output.
fn emit(events: Vec<Value>, json: bool) -> Result<bool> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let line = |mut event: Value| {
        event["time"] = json!(now.as_millis() as f64 / 1000.0);
        match json {
            true => format!("{event}\n"),
            false => show::event(&event, now),
        }
    };
    try_print(&events.into_iter().map(line).collect::<String>())
}

/// Runs until `count` intervals have passed. With an interval of zero it wakes only for a change.
pub(crate) fn run(
    selection: &Selection,
    interval: Duration,
    mut count: Option<u64>,
    json: bool,
) -> Result<()> {
    // This comes first, so that no change falls between the dump and the subscription.
    let monitor = Monitor::new()?;
    let (mut events, mut links) = (present_links(selection)?, Vec::new());
    let mut last: Option<(Instant, Counts)> = None;
    loop {
        let names = events
            .iter()
            .map(|event| text(&event["interface"]).to_owned());
        links.extend(names);
        links.sort();
        links.dedup();
        if !interval.is_zero() && last.as_ref().is_none_or(|(at, _)| at.elapsed() >= interval) {
            let after = counts(selection, &links)?;
            if let Some((at, before)) = &last {
                events.extend(rates(before, &after, at.elapsed()));
                count = count.map(|left| left - 1);
            }
            last = Some((Instant::now(), after));
        }
        if !emit(events, json)? || count == Some(0) {
            return Ok(());
        }
        events = match monitor.wait(
            last.as_ref()
                .map(|(at, _)| interval.saturating_sub(at.elapsed())),
        ) {
            Ok(messages) => messages
                .into_iter()
                .filter_map(|it| event(selection, it))
                .collect(),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => [
                vec![json!({"event": "overflow"})],
                present_links(selection)?,
            ]
            .concat(),
            Err(error) => return Err(error.into()),
        };
    }
}
