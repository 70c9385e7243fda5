// SPDX-License-Identifier: GPL-2.0

//! Reaching all peers side by side.
//!
//! Each round sends them a packet, which has the stack and the driver resolve what they lack, and
//! then looks at their state. That state outlasts a peer, so none passes unless it has answered.
//! The rounds end when no step may yet pass, or at the timeout.

use super::{
    examine::{self, Way},
    probe::{self, Plan},
    request::Request,
    target::Target,
    walk::{Outcome, Walk},
};
use crate::{exit::Result, host::Host, neighbour::Table};
use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// The first round waits this long for answers, and the fourth and later ones four times as long.
const ROUND: Duration = Duration::from_millis(250);

/// The host with only the interfaces that have been selected.
pub(super) fn read_host(request: &Request<'_>) -> Result<Host> {
    let mut host = Host::read_with_peers()?;
    host.links
        .retain(|link| request.selection.has_link(&link.name));
    Ok(host)
}

/// How often the neighbour tables of IPv6 and of IPv4 have been full.
fn overflows() -> Result<[u64; 2]> {
    Ok([Table::read(false)?.overflows, Table::read(true)?.overflows])
}

/// Probes each target once, and returns how far the way to it is open.
fn round(
    request: &Request<'_>,
    targets: &[Target],
    patience: Duration,
    overflows_before: [u64; 2],
) -> Result<Vec<Way>> {
    let host = read_host(request)?;
    // Nothing is sent where there is no carrier, or by another network.
    let is_open = |target: &Target| Ok(Walk::new(&host, *target)?.locally().is_ok());
    let open = targets.iter().map(is_open).collect::<Result<Vec<_>>>()?;
    let probed = targets.iter().zip(&open).filter(|(_, is_open)| **is_open);
    let packets = Vec::from_iter(probed.map(|(it, _)| (it.address, probe::SMALLEST)));
    let plan = Plan {
        tries: 1,
        is_counting: false,
        pause: Duration::ZERO,
        patience,
        until: Instant::now(),
    };
    let mut tallies = probe::exchange(&packets, plan).into_iter();

    let (host, overflows) = (read_host(request)?, overflows()?);
    let walk = |(target, is_open): (&Target, bool)| {
        let tally = is_open.then(|| tallies.next()).flatten().transpose();
        let table = usize::from(target.address.is_ipv4());
        let outcome = Outcome {
            answer: tally.map(|it| it.is_some_and(|it| it.answered > 0)),
            has_overflowed: overflows[table] > overflows_before[table],
        };
        Ok(Walk::new(&host, *target)?.wholly(&outcome))
    };
    targets.iter().zip(open).map(walk).collect()
}

/// Returns the way to each target, in their order.
pub(super) fn run(request: &Request<'_>, targets: &[Target]) -> Result<Vec<Way>> {
    let (start, overflows) = (Instant::now(), overflows()?);
    let mut ways = Vec::from_iter(targets.iter().map(|_| Way::default()));
    let (mut pending, mut settled) = (Vec::from_iter(0..targets.len()), Vec::new());
    let mut rounds = 0;
    while !pending.is_empty() {
        rounds += 1;
        let (begun, left) = (
            Instant::now(),
            request.timeout.saturating_sub(start.elapsed()),
        );
        let patience = left.clamp(ROUND, ROUND * rounds.min(4));
        let some = Vec::from_iter(pending.iter().map(|&index| targets[index]));
        let found = round(request, &some, patience, overflows)?;
        let (is_last, before) = (start.elapsed() >= request.timeout, settled.len());
        for (index, way) in std::mem::take(&mut pending).into_iter().zip(found) {
            match way.steps.last().is_some_and(|step| step.may_pass) && !is_last {
                true => pending.push(index),
                false => settled.push(index),
            }
            ways[index] = way;
        }
        // Those that have answered are examined once the others seem to be dead.
        if pending.is_empty() || settled.len() == before {
            let ready = ways
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| settled.contains(index));
            examine::run(request, start, ready.map(|(_, way)| way).collect());
            settled.clear();
        }
        if !pending.is_empty() {
            sleep(ROUND.saturating_sub(begun.elapsed()));
        }
    }
    Ok(ways)
}
