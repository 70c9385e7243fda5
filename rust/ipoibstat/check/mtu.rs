// SPDX-License-Identifier: GPL-2.0

//! Whether the largest packets get through to each peer, and the peer has our MTU.
//!
//! No message of IPoIB tells a peer's MTU. But the peer fragments a reply that exceeds it.

use super::{
    probe::{self, Plan, Tally, MAY_PING},
    step::Step,
};
use crate::advice;
use proto::frame::MAX_MTU;
use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

/// What the earlier steps say of the size of packets.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    /// The interface's MTU.
    pub(super) interface: u32,
    /// The least of that, the transport's and the route's.
    pub(super) usable: u32,
    /// What the port allows, if the broadcast group alone keeps the interface from that.
    pub(super) uncapped: Option<u32>,
    /// There is no gateway in between.
    pub(super) is_on_link: bool,
}

/// The tries outlast the second for which Linux may hold back a "port unreachable", and are enough
/// that a link which loses some packets of every size seldom loses them all.
fn send(packets: &[(SocketAddr, u32)], until: Instant) -> Vec<io::Result<Tally>> {
    let (pause, patience) = (Duration::from_millis(150), Duration::from_secs(1));
    probe::exchange(
        packets,
        Plan {
            tries: 10,
            is_counting: false,
            pause,
            patience,
            until,
        },
    )
}

fn is_whole(tally: &io::Result<Tally>) -> bool {
    tally
        .as_ref()
        .is_ok_and(|it| it.answered > 0 && !it.is_fragmented)
}

/// Finds the MTU of each peer, given a size whose reply comes whole and one whose reply does not.
fn search(mut bounds: Vec<(SocketAddr, u32, u32)>, until: Instant) -> Vec<u32> {
    loop {
        let open = Vec::from_iter(bounds.iter_mut().filter(|(_, low, high)| low + 1 < *high));
        if open.is_empty() {
            return bounds.into_iter().map(|(_, low, _)| low).collect();
        }
        let packets = Vec::from_iter(open.iter().map(|(to, low, high)| (*to, (low + high) / 2)));
        for ((_, low, high), tally) in open.into_iter().zip(send(&packets, until)) {
            let middle = (*low + *high) / 2;
            *(if is_whole(&tally) { low } else { high }) = middle;
        }
    }
}

/// The step for a peer whose MTU is not found to differ from ours.
fn judge(limit: &Limit, tally: &io::Result<Tally>) -> Step {
    let Limit {
        interface, usable, ..
    } = *limit;
    match tally {
        Err(error) => {
            let finding = format!("this host cannot send a packet of {usable} bytes: {error}");
            Step::broken("mtu", finding, advice::CHECK_SENDER)
        }
        Ok(tally) if tally.answered == 0 => Step::broken(
            "mtu",
            format!("small packets pass, but those of {usable} bytes are lost"),
            "A port on the way has a smaller MTU than the partition, or a link damages long packets. \
             Compare \"ibportstate\" along \"ibtracert\", or lower this interface's MTU.",
        ),
        Ok(_) if usable < interface => Step::warning(
            "mtu",
            format!("only {usable} of the interface's {interface} bytes can be used to this peer"),
            "Larger packets are fragmented or refused. Check the step above, and \"ip route get\".",
        ),
        Ok(_) if !*MAY_PING => Step::passed(
            "mtu",
            format!(
                "packets of {usable} bytes arrive; to learn the peer's MTU too, this needs root or a \
                 group in net.ipv4.ping_group_range"
            ),
        ),
        Ok(_) => {
            let capped = |most| format!("; the broadcast group caps the MTU, and the port allows {most}");
            let capped = limit.uncapped.map(capped).unwrap_or_default();
            Step::passed("mtu", format!("packets of {usable} bytes pass{capped}"))
        }
    }
}

pub(super) fn check(peers: &[(SocketAddr, Limit)], until: Instant) -> Vec<Step> {
    let full = send(
        &Vec::from_iter(peers.iter().map(|(to, it)| (*to, it.usable))),
        until,
    );
    let mut steps = Vec::from_iter(
        peers
            .iter()
            .zip(&full)
            .map(|((_, limit), tally)| judge(limit, tally)),
    );

    // Each of these has a peer's index, and the bounds of its MTU.
    let (mut unequal, mut no_smaller) = (Vec::new(), Vec::new());
    for (
        index,
        &(
            to,
            Limit {
                usable, is_on_link, ..
            },
        ),
    ) in peers.iter().enumerate()
    {
        match *MAY_PING && is_on_link && !steps[index].is_fault() {
            true if !is_whole(&full[index]) => unequal.push((index, (to, probe::SMALLEST, usable))),
            true if usable < MAX_MTU => no_smaller.push((index, (to, usable + 1, MAX_MTU + 1))),
            _ => {}
        }
    }
    let larger = send(
        &Vec::from_iter(no_smaller.iter().map(|&(_, (to, size, _))| (to, size))),
        until,
    );
    unequal.extend(
        no_smaller
            .into_iter()
            .zip(larger)
            .filter(|(_, it)| is_whole(it))
            .map(|(it, _)| it),
    );

    let (indices, bounds): (Vec<_>, _) = unequal.into_iter().unzip();
    for (index, theirs) in indices.into_iter().zip(search(bounds, until)) {
        let ours = peers[index].1.usable;
        let finding = format!("the peer's MTU is {theirs}, and ours is {ours}");
        let advice = "Give both hosts the same mode and MTU: \"ip -d link\" shows them.";
        steps[index] = match theirs < ours {
            true => Step::broken("mtu", finding, advice),
            false => Step::warning("mtu", finding, advice),
        };
    }
    steps
}
