// SPDX-License-Identifier: GPL-2.0

//! Metrics in the text format of Prometheus. node_exporter already has each interface's traffic.

use crate::{
    host::{items, Host},
    show::cell,
};
use serde_json::Value;
use std::{collections::BTreeMap, fs, io, path::Path};

/// Each metric's name after `ipoib_`, and its help. Those that end in `_total` are counters.
const METRICS: [(&str, &str); 16] = [
    ("driver_loaded", "Whether the module ipoib_rs is loaded."),
    (
        "link_info",
        "Where an interface is on the fabric, and how it is set up.",
    ),
    (
        "link_state",
        "The state of an interface: up, down, or the reason why it has no carrier.",
    ),
    ("link_carrier", "Whether an interface has carrier."),
    ("link_rate_bytes_per_second", "The rate of the port's link."),
    ("link_mtu_bytes", "The MTU of an interface."),
    (
        "link_drops_total",
        "Packets that an interface dropped, by cause.",
    ),
    (
        "link_peers",
        "The peers of an interface, by the state of their paths.",
    ),
    (
        "link_connections",
        "The connections on which an interface sends, by state.",
    ),
    (
        "link_groups",
        "The multicast groups that an interface receives from, by state.",
    ),
    ("peer_transmit_packets_total", "Packets sent to a peer."),
    ("peer_transmit_bytes_total", "Bytes sent to a peer."),
    (
        "peer_receive_connected_packets_total",
        "Packets received from a peer on a connection.",
    ),
    (
        "peer_receive_connected_bytes_total",
        "Bytes received from a peer on a connection.",
    ),
    (
        "peer_reconnections_total",
        "Connections to a peer that followed the first.",
    ),
    (
        "peer_drops_total",
        "Packets for a peer that were dropped, by cause.",
    ),
];

type Labels<'a> = &'a [(&'a str, String)];

/// The lines of each metric, which must stand together.
#[derive(Default)]
struct Samples(BTreeMap<&'static str, String>);

impl Samples {
    /// Adds a sample, unless the value is missing.
    fn add(&mut self, metric: &'static str, labels: &[Labels<'_>], value: Option<u64>) {
        let Some(value) = value else {
            return;
        };
        let label = |(name, text): &(&str, String)| {
            let escaped = text
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            format!("{name}=\"{escaped}\"")
        };
        let mut labels = labels
            .concat()
            .iter()
            .map(label)
            .collect::<Vec<_>>()
            .join(",");
        if !labels.is_empty() {
            labels = format!("{{{labels}}}");
        }
        *self.0.entry(metric).or_default() += &format!("ipoib_{metric}{labels} {value}\n");
    }

    fn add_drops(&mut self, metric: &'static str, owner: Labels<'_>, drops: &Value) {
        for (cause, count) in drops.as_object().into_iter().flatten() {
            self.add(
                metric,
                &[owner, &[("cause", cause.clone())]],
                count.as_u64(),
            );
        }
    }

    /// Adds how many of `keywords` are each of `states`.
    fn add_census<'a>(
        &mut self,
        metric: &'static str,
        owner: Labels<'_>,
        states: &[&str],
        keywords: impl Iterator<Item = &'a Value> + Clone,
    ) {
        for &state in states {
            let count = keywords.clone().filter(|keyword| *keyword == state).count();
            self.add(
                metric,
                &[owner, &[("state", state.into())]],
                Some(count as u64),
            );
        }
    }

    fn add_link(&mut self, device: Labels<'_>, link: &Value) {
        let info = [
            "hca",
            "port",
            "guid",
            "pkey",
            "membership",
            "mode",
            "data_path",
        ];
        self.add(
            "link_info",
            &[device, &info.map(|name| (name, cell(&link[name])))],
            Some(1),
        );
        self.add(
            "link_state",
            &[device, &[("state", cell(&link["state"]))]],
            Some(1),
        );
        self.add(
            "link_carrier",
            &[device],
            Some((link["state"] == "up").into()),
        );
        self.add(
            "link_rate_bytes_per_second",
            &[device],
            link["mbps"].as_u64().map(|mbps| mbps * 125_000),
        );
        self.add("link_mtu_bytes", &[device], link["mtu"].as_u64());
        self.add_drops("link_drops_total", device, &link["drops"]);

        let peers = items(&link["peers"]).iter();
        let (paths, connections) = (
            peers.clone().map(|it| &it["state"]),
            peers.map(|it| &it["connection"]),
        );
        self.add_census(
            "link_peers",
            device,
            &["resolving", "resolved", "stale", "unreachable"],
            paths,
        );
        self.add_census(
            "link_connections",
            device,
            &["connecting", "open", "backing-off"],
            connections,
        );
        // A group that is being tried again would otherwise leave the count of failed ones for a moment.
        let failed = Value::from("failed");
        let groups = items(&link["groups"])
            .iter()
            .filter(|group| group["membership"] == "full");
        let groups = groups.map(|group| {
            if group["last_error"].is_string() {
                &failed
            } else {
                &group["state"]
            }
        });
        self.add_census(
            "link_groups",
            device,
            &["joining", "joined", "failed"],
            groups,
        );
    }

    fn add_peer(&mut self, device: Labels<'_>, peer: &Value) {
        let labels = [
            device,
            &["gid", "qpn"].map(|name| (name, cell(&peer[name]))),
        ]
        .concat();
        for (metric, field) in [
            ("peer_transmit_packets_total", "tx_packets"),
            ("peer_transmit_bytes_total", "tx_bytes"),
            ("peer_receive_connected_packets_total", "rx_connected"),
            ("peer_receive_connected_bytes_total", "rx_connected_bytes"),
            ("peer_reconnections_total", "reconnections"),
        ] {
            self.add(metric, &[&labels], peer[field].as_u64());
        }
        self.add_drops("peer_drops_total", &labels, &peer["drops"]);
    }
}

/// `host` is there if the driver is loaded. Series for each peer are many, so they are on request.
pub(crate) fn metrics(host: Option<&Host>, with_peers: bool) -> String {
    let mut samples = Samples::default();
    samples.add("driver_loaded", &[], Some(host.is_some().into()));
    for link in host.into_iter().flat_map(|host| &host.links) {
        let device = [("device", cell(&link["name"]))];
        samples.add_link(&device, link);
        for peer in items(&link["peers"]).iter().filter(|_| with_peers) {
            samples.add_peer(&device, peer);
        }
    }
    let family = |(name, help): (&str, &str)| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let lines = samples.0.get(name)?;
        Some(format!(
            "# HELP ipoib_{name} {help}\n# TYPE ipoib_{name} {kind}\n{lines}"
        ))
    };
    METRICS.into_iter().filter_map(family).collect()
}

/// Replaces a file so that the collector never reads half of it.
pub(crate) fn replace(file: &Path, text: &str) -> io::Result<()> {
    let cannot = |why| io::Error::other(format!("cannot write {}: {why}", file.display()));
    // A rename would also replace a device, such as /dev/null.
    if fs::metadata(file).is_ok_and(|old| !old.is_file()) {
        return Err(cannot("it is not a regular file".into()));
    }
    let mut new = file.as_os_str().to_owned();
    new.push(format!(".{}", std::process::id()));
    fs::write(&new, text)
        .and_then(|()| fs::rename(&new, file))
        .map_err(|error| {
            let _ = fs::remove_file(&new);
            cannot(error.to_string())
        })
}
