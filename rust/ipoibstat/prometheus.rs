// SPDX-License-Identifier: GPL-2.0

//! Metrics in the text format of Prometheus. node_exporter already has each interface's traffic.

use crate::{
    expect::Expectation,
    host::Host,
    keyword::{Connection, Driver, GroupState, Membership, PeerState},
    port::Port,
    record::{or_dash, Link},
};
use std::{fmt::Display, fs, io, path::Path};

/// The values of one metric for a link or a peer, each after the labels that tell it from the rest.
type Samples = Vec<(String, u64)>;

/// A label, with a comma before it.
fn label(name: &str, value: impl Display) -> String {
    let escaped = value.to_string().replace('\\', r"\\").replace('"', "\\\"");
    format!(",{name}=\"{}\"", escaped.replace('\n', r"\n"))
}

/// One sample with no labels of its own, unless the value is missing.
fn single(value: Option<u64>) -> Samples {
    Vec::from_iter(value.map(|value| (String::new(), value)))
}

fn by_cause<'a>(drops: impl Iterator<Item = (impl Display, &'a u64)>) -> Samples {
    let sample = |(cause, &count)| (label("cause", cause), count);
    drops.map(sample).collect()
}

/// How many of `found` are each of `states`.
fn by_state<'a, T: Display + PartialEq + 'a>(
    states: &[T],
    found: impl Iterator<Item = &'a T> + Clone,
) -> Samples {
    let count = |state| found.clone().filter(|it| *it == state).count() as u64;
    Vec::from_iter(states.iter().map(|it| (label("state", it), count(it))))
}

fn info(link: &Link) -> Samples {
    let labels = [
        label("hca", &link.hca),
        label("port", link.port),
        label("guid", link.guid),
        label("pkey", link.pkey),
        label("membership", or_dash(&link.membership)),
        label("mode", &link.mode),
        label("data_path", or_dash(&link.data_path)),
    ];
    vec![(labels.concat(), 1)]
}

/// Asking the port is a command to the card's firmware, so a link with carrier is spared that.
fn is_port_active(link: &Link) -> bool {
    link.is_up() || Port::of(link).is_active()
}

fn paths(link: &Link) -> Samples {
    use PeerState::{Resolved, Resolving, Stale, Unreachable};
    let found = link.peers.iter().map(|peer| &peer.state);
    by_state(&[Resolving, Resolved, Stale, Unreachable], found)
}

fn connections(link: &Link) -> Samples {
    use Connection::{BackingOff, Connecting, Open};
    let found = link.peers.iter().flat_map(|peer| &peer.connection);
    by_state(&[Connecting, Open, BackingOff], found)
}

fn bulk_connections(link: &Link) -> Samples {
    let counts = link.peers.iter().filter_map(|peer| peer.bulk_connections);
    single(Some(counts.sum()))
}

fn groups(link: &Link) -> Samples {
    use GroupState::{Failed, Joined, Joining};
    let groups = link.groups.iter();
    let full = groups.filter(|group| group.membership == Membership::Full);
    // A group that is being tried again would otherwise leave the count of failed ones for a moment.
    let found = full.map(|it| it.last_error.as_ref().map_or(&it.state, |_| &Failed));
    by_state(&[Joining, Joined, Failed], found)
}

/// The lines of the metric `ipoib_NAME` for each of `owners`, which come with their labels. A name
/// that ends in `_total` is a counter's.
fn family<T>(
    name: &str,
    help: &str,
    owners: &[(String, &T)],
    samples: fn(&T) -> Samples,
) -> String {
    let mut lines = String::new();
    for (owner, item) in owners {
        for (labels, value) in samples(item) {
            lines += &match owner.strip_prefix(',') {
                Some(owner) => format!("ipoib_{name}{{{owner}{labels}}} {value}\n"),
                None => format!("ipoib_{name} {value}\n"),
            };
        }
    }
    let kind = match name.ends_with("_total") {
        _ if lines.is_empty() => return lines,
        true => "counter",
        false => "gauge",
    };
    format!("# HELP ipoib_{name} {help}\n# TYPE ipoib_{name} {kind}\n{lines}")
}

/// Joins the families of a table, in which each row has a name, its samples and its help.
macro_rules! families {
    (for $item:ident in $owners:expr; $($name:literal = $samples:expr, $help:literal;)*) => {
        [$(family($name, $help, &$owners, |$item| $samples)),*].concat()
    };
}

/// Series for each peer are many, so they are on request.
pub(crate) fn metrics(host: &Host, expectations: &[Expectation], with_peers: bool) -> String {
    let (mut links, mut peers) = (Vec::new(), Vec::new());
    for link in &host.links {
        let device = label("device", &link.name);
        for peer in link.peers.iter().filter(|_| with_peers) {
            let labels = label("gid", peer.gid) + &label("qpn", peer.qpn);
            peers.push((device.clone() + &labels, peer));
        }
        links.push((device, link));
    }
    let of_driver = families! { for is_loaded in [(String::new(), &host.family.is_some())];
        "driver_loaded" = single(Some(u64::from(*is_loaded))),
            "Whether the module ipoib_rs is loaded.";
    };
    let met = Vec::from_iter(
        expectations
            .iter()
            .map(|it| it.unmet(&host.links).is_none()),
    );
    let stated = expectations.iter().map(|it| label("expectation", it));
    let of_expectations = families! { for is_met in Vec::from_iter(stated.zip(&met));
        "expectation_met" = single(Some(u64::from(*is_met))),
            "Whether the node has what --expect states.";
    };
    let ours = Vec::from_iter(
        links
            .iter()
            .filter(|(_, it)| it.driver == Driver::Ours)
            .cloned(),
    );
    let of_links = families! { for link in links;
        "link_info" = info(link),
            "Where an interface is on the fabric, and how it is set up.";
        "link_driver" = vec![(label("driver", link.driver), 1)],
            "The driver of an interface.";
        "link_port_active" = single(Some(is_port_active(link).into())),
            "Whether the port of an interface is cabled and active, even if the interface is down.";
        "link_state" = vec![(label("state", &link.state), 1)],
            "The state of an interface: up, down, or the reason why it has no carrier.";
        "link_carrier" = single(Some(link.is_up().into())),
            "Whether an interface has carrier.";
        "link_rate_bytes_per_second" = single(link.mbps.map(|mbps| mbps * 125_000)),
            "The rate of the port's link.";
        "link_mtu_bytes" = single(Some(link.mtu.into())),
            "The MTU of an interface.";
        "link_drops_total" = by_cause(link.drops.iter()),
            "Packets that an interface dropped, by cause.";
    };
    let of_our_links = families! { for link in ours;
        "link_peers" = paths(link),
            "The peers of an interface, by the state of their paths.";
        "link_connections" = connections(link),
            "The connections on which an interface sends, by state.";
        "link_bulk_connections" = bulk_connections(link),
            "The open bulk connections from an interface to all its peers.";
        "link_groups" = groups(link),
            "The multicast groups that an interface receives from, by state.";
    };
    let of_peers = families! { for peer in peers;
        "peer_transmit_packets_total" = single(peer.tx_packets),
            "Packets sent to a peer.";
        "peer_transmit_bytes_total" = single(peer.tx_bytes),
            "Bytes sent to a peer.";
        "peer_receive_connected_packets_total" = single(peer.rx_connected),
            "Packets received from a peer on a connection.";
        "peer_receive_connected_bytes_total" = single(peer.rx_connected_bytes),
            "Bytes received from a peer on a connection.";
        "peer_reconnections_total" = single(peer.reconnections),
            "Connections to a peer that followed the first.";
        "peer_bulk_connections" = single(peer.bulk_connections),
            "The open bulk connections to a peer.";
        "peer_drops_total" = by_cause(peer.drops.iter()),
            "Packets for a peer that were dropped, by cause.";
    };
    of_driver + &of_expectations + &of_links + &of_our_links + &of_peers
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
