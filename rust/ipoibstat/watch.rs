// SPDX-License-Identifier: GPL-2.0

//! Following the driver: a line for each notification, and the rates of each interval.

use crate::{
    driver::{Family, Monitor},
    event::{Event, Rates},
    exit::{try_print, Result},
    host::Host,
    record::{Link, Message, Record},
    select::Selection,
    stack,
};
use proto::status::Record as Kind;
use rustix::io::Errno;
use std::{
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

const POLLING: Duration = Duration::from_secs(1);

/// The packets and bytes received and sent so far, by interface. A peer also has its GUID and QPN.
type Counts = BTreeMap<(String, Option<(String, u32)>), [u64; 4]>;

/// Events, each with the name of its interface.
type Events = Vec<(Option<String>, Event)>;

/// Reads the counters of the links that have been selected, and of the peers that have been named.
fn counts(selection: &Selection, links: &BTreeSet<String>) -> Result<Counts> {
    let devices = stack::devices()?
        .into_iter()
        .filter(|device| links.contains(&device.name));
    let mut counts: Counts = devices
        .map(|device| ((device.name, None), device.traffic))
        .collect();
    if let Some(family) = Family::find_if_loaded()?.filter(|_| selection.names_peers()) {
        family.dump(Kind::Peer.dump_command(), &[], |message| {
            let (Some(link), Record::Peer(it)) = message else {
                return;
            };
            if selection.has_member(&link, it.gid) {
                let traffic = [
                    it.rx_connected,
                    it.rx_connected_bytes,
                    it.tx_packets,
                    it.tx_bytes,
                ];
                let key = (link, Some((it.guid.to_string(), it.qpn)));
                counts.insert(key, traffic.map(Option::unwrap_or_default));
            }
        })?;
    }
    Ok(counts)
}

fn rates(before: &Counts, after: &Counts, elapsed: Duration) -> Events {
    let mut events = Vec::new();
    for (key @ (interface, peer), now) in after {
        let Some(then) = before.get(key) else {
            continue;
        };
        // A peer that was forgotten counts from zero again.
        let rise = |index: usize| now[index].saturating_sub(then[index]) as f64;
        let rate = |index| (rise(index) / elapsed.as_secs_f64()).round() as u64;
        let (guid, qpn) = peer.clone().unzip();
        let rates = Rates {
            guid,
            qpn,
            rx_packets_per_second: rate(0),
            rx_bytes_per_second: rate(1),
            tx_packets_per_second: rate(2),
            tx_bytes_per_second: rate(3),
        };
        events.push((Some(interface.clone()), Event::Rate(rates)));
    }
    events
}

/// The messages that are about something that has been selected, as events.
fn changes(selection: &Selection, messages: Vec<Message>) -> Events {
    let change = |(interface, record): Message| {
        let link = interface.as_deref()?;
        let is_wanted = match &record {
            Record::Link(_) | Record::Carrier(_) => selection.has_link(link),
            Record::Peer(peer) => selection.has_member(link, peer.gid),
            Record::Group(group) => selection.has_member(link, group.gid),
            Record::Drops { .. } | Record::Unknown => false,
        };
        is_wanted.then(|| (interface, Event::Change(record.into())))
    };
    messages.into_iter().filter_map(change).collect()
}

/// The present state of each link that has been selected, as an event.
fn present_links(selection: &Selection) -> Result<Events> {
    let message = |link: Link| (Some(link.name.clone()), Record::Link(link));
    Ok(changes(
        selection,
        Host::read()?.links.into_iter().map(message).collect(),
    ))
}

/// Where changes come from. `ib_ipoib` announces none, so its links are read again at an interval.
enum Source {
    Notifications(Monitor),
    /// The last line of each link.
    Polling(BTreeMap<Option<String>, String>),
}

impl Source {
    /// The state of each link, less those that have not changed since they were last polled.
    fn links(&mut self, selection: &Selection) -> Result<Events> {
        let mut events = present_links(selection)?;
        if let Self::Polling(seen) = self {
            events.retain(|(name, event)| {
                let line = event.text(None, Duration::ZERO);
                seen.insert(name.clone(), line.clone()) != Some(line)
            });
        }
        Ok(events)
    }

    /// The changes that come next, or none after `timeout`.
    fn wait(&mut self, selection: &Selection, timeout: Option<Duration>) -> Result<Events> {
        let Self::Notifications(monitor) = self else {
            sleep(timeout.map_or(POLLING, |it| it.min(POLLING)));
            return self.links(selection);
        };
        match monitor.wait(timeout) {
            Ok(messages) => Ok(changes(selection, messages)),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => {
                let overflow = [(None, Event::Overflow)].into_iter();
                Ok(overflow.chain(self.links(selection)?).collect())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Returns whether anything still reads the output.
fn emit(events: Events, json: bool) -> Result<bool> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let format = if json { Event::json } else { Event::text };
    let line = |(interface, event): &(Option<String>, _)| format(event, interface.as_deref(), now);
    try_print(&events.iter().map(line).collect::<String>())
}

/// Runs until `count` intervals have passed. With an interval of zero it wakes only for a change.
pub(crate) fn run(
    selection: &Selection,
    has_our_links: bool,
    interval: Duration,
    mut count: Option<u64>,
    json: bool,
) -> Result<()> {
    // This comes first, so that no change falls between the dump and the subscription.
    let mut source = match has_our_links {
        true => Source::Notifications(Monitor::new()?),
        false => Source::Polling(BTreeMap::new()),
    };
    let (mut events, mut links) = (source.links(selection)?, BTreeSet::new());
    let mut last: Option<(Instant, Counts)> = None;
    loop {
        links.extend(events.iter().filter_map(|(name, _)| name.clone()));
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
        let elapsed = last.as_ref().map(|(at, _)| at.elapsed());
        events = source.wait(selection, elapsed.map(|it| interval.saturating_sub(it)))?;
    }
}
