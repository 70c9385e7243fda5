// SPDX-License-Identifier: GPL-2.0

//! One line of `--watch`, as text or as JSON.

use crate::{
    keyword::LinkState,
    record::{or_dash, Carrier, Link, Peer, Record},
};
use serde::Serialize;
use serde_json::json;
use std::{fmt::Display, time::Duration};

/// The traffic of a link, or of the peer with that GUID and QPN.
#[derive(Serialize)]
pub(crate) struct Rates {
    pub(crate) guid: Option<String>,
    pub(crate) qpn: Option<u32>,
    pub(crate) rx_packets_per_second: u64,
    pub(crate) rx_bytes_per_second: u64,
    pub(crate) tx_packets_per_second: u64,
    pub(crate) tx_bytes_per_second: u64,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub(crate) enum Event {
    Rate(Rates),
    Overflow,
    #[serde(untagged)]
    Change(Box<Record>),
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a Event,
    interface: Option<&'a str>,
    time: f64,
}

fn optional(label: &str, value: &Option<impl Display>) -> String {
    let with_label = |value| format!("{label}{value}");
    value.as_ref().map(with_label).unwrap_or_default()
}

fn change(record: &Record) -> String {
    match record {
        Record::Link(Link { state, reason, .. }) | Record::Carrier(Carrier { state, reason }) => {
            match state {
                LinkState::Up | LinkState::Down => format!(" link {state}"),
                _ => format!(" link has no carrier: {}", or_dash(reason)),
            }
        }
        Record::Peer(peer) => {
            let lid = optional(", LID ", &peer.lid);
            let connection = optional(", connection ", &peer.connection);
            let error = optional(", last error ", &peer.last_error);
            let bulk = optional(", bulk connections ", &peer.bulk_in_use());
            let Peer { guid, state, .. } = peer;
            format!(" peer {guid} {state}{lid}{connection}{error}{bulk}")
        }
        Record::Group(it) => {
            let error = optional(", last error ", &it.last_error);
            format!(" group {} {}, {}{error}", it.gid, it.state, it.membership)
        }
        Record::Drops { .. } | Record::Unknown => String::new(),
    }
}

impl Event {
    /// The line is a flat object with sorted keys, so it has no lists, no drops and no nulls.
    pub(crate) fn json(&self, interface: Option<&str>, now: Duration) -> String {
        let mut line = json!(Line {
            event: self,
            interface,
            time: now.as_millis() as f64 / 1000.0,
        });
        if let Some(object) = line.as_object_mut() {
            object.retain(|_, value| value.is_string() || value.is_number());
        }
        format!("{line}\n")
    }

    /// The line starts with the time of day in UTC.
    pub(crate) fn text(&self, interface: Option<&str>, now: Duration) -> String {
        let rate =
            |bytes, packets| format!("{:.1} Mb/s, {packets} packets/s", bytes as f64 / 125e3);
        let what = match self {
            Self::Change(record) => change(record),
            Self::Rate(it) => {
                let rx = rate(it.rx_bytes_per_second, it.rx_packets_per_second);
                let tx = rate(it.tx_bytes_per_second, it.tx_packets_per_second);
                format!("{} rx {rx}; tx {tx}", optional(" peer ", &it.guid))
            }
            Self::Overflow => "some changes were lost, because they came too fast".into(),
        };
        let name = interface.unwrap_or_default();
        let (seconds, ms) = (now.as_secs(), now.subsec_millis());
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        format!("{hour:02}:{minute:02}:{second:02}.{ms:03}Z {name}{what}\n")
    }
}
