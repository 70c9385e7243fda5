// SPDX-License-Identifier: GPL-2.0

//! The faults of peers that can be reached: their MTU, packet loss, duplicates and their ports.

use super::{
    arp::{Census, Interface},
    mtu::{self, Limit},
    ports,
    probe::{self, Plan, Tally, MAY_PING},
    request::Request,
    step::{Step, NEEDS_ROOT},
};
use crate::{exit::joined, fabric::Fabric, port::Port};
use proto::address::Guid;
use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::{Duration, Instant},
};

/// The pings that count losses, for all peers together, and the least and the most for each.
const PINGS: (usize, usize, usize) = (4000, 10, 400);
/// How long after the last ping an answer still counts.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time for all this, whatever the timeout.
const LEAST_TIME: Duration = Duration::from_secs(3);

/// The port of the peer or of its gateway, and the local port that leads there.
pub(super) struct Hop {
    pub(super) from: Port,
    pub(super) guid: Guid,
    pub(super) lid: Option<u16>,
    /// How to ask for its IPv4 address, and that address.
    pub(super) arp: Option<(Interface, Ipv4Addr)>,
}

/// The way to a peer, as far as it is open.
#[derive(Default)]
pub(super) struct Way {
    /// The name of the interface.
    pub(super) link: String,
    pub(super) steps: Vec<Step>,
    /// The steps that a report has only if they find something.
    pub(super) further: Vec<Step>,
    pub(super) hop: Option<Hop>,
    /// There if the peer has answered.
    pub(super) reached: Option<(SocketAddr, Limit)>,
}

fn loss(tally: Tally) -> Step {
    let lost = tally.sent - tally.answered;
    let finding = format!("{lost} of {} pings were lost", tally.sent);
    let advice =
        "InfiniBand loses no packets while it is sound. Look at the drops that ipoibstat shows on \
                  both nodes, and run \"ibqueryerrors\" for the links between them. A firewall that \
                  limits the rate of pings has the same effect.";
    match lost {
        0 => Step::passed("loss", finding),
        1 => Step::warning("loss", finding, advice),
        _ => Step::broken(
            "loss",
            format!(
                "packet loss of {:.1}%: {finding}",
                100.0 * f64::from(lost) / f64::from(tally.sent)
            ),
            advice,
        ),
    }
}

fn losses(peers: &[(SocketAddr, Limit)], until: Instant) -> Vec<Step> {
    // A host limits the rate of its answers to UDP probes.
    if !*MAY_PING {
        return vec![Step::skipped("loss", NEEDS_ROOT); peers.len()];
    }
    let tries = (PINGS.0 / peers.len().max(1)).clamp(PINGS.1, PINGS.2) as u32;
    let plan = Plan {
        tries,
        is_counting: true,
        pause: Duration::ZERO,
        patience: PATIENCE,
        until,
    };
    let packets = Vec::from_iter(peers.iter().map(|(to, _)| (*to, probe::SMALLEST)));
    let step = |tally: std::io::Result<_>| {
        tally.map_or_else(|error| Step::skipped("loss", error.to_string()), loss)
    };
    probe::exchange(&packets, plan)
        .into_iter()
        .map(step)
        .collect()
}

/// Steps, each with the index of its way.
type Findings = Vec<(usize, Step)>;

/// The hops that have a key, by that, each with the index of its way.
fn grouped<'a, K: Ord, T>(
    ways: &'a [&mut Way],
    split: impl Fn(&'a Way, &'a Hop) -> Option<(K, T)>,
) -> BTreeMap<K, Vec<(usize, T)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, way) in ways.iter().enumerate() {
        if let Some((key, item)) = way.hop.as_ref().and_then(|hop| split(way, hop)) {
            groups.entry(key).or_default().push((index, item));
        }
    }
    groups
}

fn duplicates(interface: &Interface, hops: &[(usize, Ipv4Addr)]) -> Findings {
    let census = Census::take(
        interface,
        hops.iter().map(|(_, address)| *address).collect(),
    );
    let step = |address| {
        match census.as_ref().map(|it| it.owners(address)) {
        Err(error) => Step::skipped("address", error.to_string()),
        Ok([] | [_]) => Step::passed("address", format!("only one port has {address}")),
        Ok(owners) => Step::broken(
            "address",
            format!(
                "{} answer ARP for {address}: it is a duplicate IP address, or those are rails of one node that answer each other's ARP",
                Census::describe(owners)
            ),
            "\"ibnetdiscover\" shows whose GUIDs those are. Run \"ipoibstat --check\" there.",
        ),
    }
    };
    hops.iter()
        .map(|&(index, address)| (index, step(address)))
        .collect()
}

fn peer_ports(
    request: &Request<'_>,
    from: &Port,
    hops: &[(usize, &Hop)],
    until: Instant,
) -> Findings {
    let ports = BTreeMap::from_iter(hops.iter().map(|(_, hop)| (hop.guid.0, hop.lid)));
    let steps = Fabric::open(from, until).map(|mut it| ports::of_peers(request, &mut it, &ports));
    let of = |guid: Guid| match &steps {
        Ok(steps) => steps.get(&guid.0).cloned().unwrap_or_default(),
        Err(error) => ["speed", "errors"]
            .map(|name| Step::skipped(name, error.to_string()))
            .into(),
    };
    hops.iter()
        .flat_map(|&(index, hop)| of(hop.guid).into_iter().map(move |step| (index, step)))
        .collect()
}

/// Adds the remaining steps to each way. They are cut short so that a check which began at `start`
/// ends within twice its timeout.
pub(super) fn run(request: &Request<'_>, start: Instant, mut ways: Vec<&mut Way>) {
    let now = Instant::now();
    let until = (start + request.timeout.mul_f32(1.5)).max(now + LEAST_TIME);
    let fabric_until = until.min(now + request.timeout.max(LEAST_TIME));
    let reached = Vec::from_iter(ways.iter().filter_map(|way| way.reached));
    let by_interface = grouped(&ways, |_, hop| hop.arp);
    let by_port = grouped(&ways, |way, hop| way.reached.map(|_| (&hop.from, hop)));

    let (mtus, losses, findings) = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (interface, hops) in &by_interface {
            threads.push(scope.spawn(|| duplicates(interface, hops)));
        }
        for (from, hops) in &by_port {
            threads.push(scope.spawn(|| peer_ports(request, from, hops, fabric_until)));
        }
        let (mtus, losses) = (mtu::check(&reached, until), losses(&reached, until));
        (
            mtus,
            losses,
            Vec::from_iter(threads.into_iter().flat_map(joined)),
        )
    });
    for (index, step) in findings {
        ways[index].further.push(step);
    }
    let reached = ways.iter_mut().filter(|way| way.reached.is_some());
    for (way, (mtu, loss)) in reached.zip(mtus.into_iter().zip(losses)) {
        way.steps.push(mtu);
        way.further.push(loss);
    }
}
