// SPDX-License-Identifier: GPL-2.0

//! The last step of a check: whether the largest packets get through, and the peer has our MTU.
//!
//! No message of IPoIB tells a peer's MTU. But the peer fragments a reply that exceeds it, which
//! shows in this host's count of reassembled packets.

use super::{
    probe::Probe,
    step::{Checked, Step},
};
use crate::advice;
use proto::frame::MAX_MTU;
use std::{io, time::Duration};

const TIMEOUT: Duration = Duration::from_millis(500);
/// How often a size is tried before its loss, or its fragments, are believed.
const TRIES: usize = 3;

/// What the earlier steps say of the size of packets.
pub(super) struct Limit {
    /// The interface's MTU.
    pub(super) interface: u32,
    /// The least of that, the transport's and the route's.
    pub(super) usable: u32,
    /// There is no gateway in between.
    pub(super) is_on_link: bool,
}

/// Together the tries outlast the second for which Linux may hold back a "port unreachable".
fn passes(probe: &mut Probe, size: u32) -> io::Result<bool> {
    for _ in 0..TRIES {
        if probe.is_answered(size, TIMEOUT)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a reply of this size comes in one piece. Others' fragments can hide that, but not feign it.
fn returns_whole(probe: &mut Probe, size: u32) -> bool {
    (0..TRIES).any(|_| {
        let before = probe.reassembled();
        matches!(probe.is_answered(size, TIMEOUT), Ok(true)) && probe.reassembled() == before
    })
}

/// The largest size for which `holds` is true, given that it is for `low` and is not for `high`.
fn largest(mut low: u32, mut high: u32, mut holds: impl FnMut(u32) -> bool) -> u32 {
    while low + 1 < high {
        let middle = (low + high) / 2;
        *(if holds(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

pub(super) fn check(probe: &mut Probe, limit: &Limit) -> Checked<Step> {
    let Limit {
        interface,
        usable,
        is_on_link,
    } = *limit;
    let unsent = |error| {
        let finding = format!("this host cannot send a packet of {usable} bytes: {error}");
        Step::pending("mtu", finding, advice::CHECK_SENDER)
    };
    if !passes(probe, usable).map_err(unsent)? {
        return Err(Step::pending(
            "mtu",
            format!("small packets pass, but those of {usable} bytes are lost"),
            "A port on the way has a smaller MTU than the partition, or a link damages long packets. \
             Compare \"ibportstate\" along \"ibtracert\", or lower this interface's MTU.",
        ));
    }
    if usable < interface {
        let finding =
            format!("only {usable} of the interface's {interface} bytes can be used to this peer");
        let advice =
            "Larger packets are fragmented or refused. Check the step above, and \"ip route get\".";
        return Ok(Step::warning("mtu", finding, advice));
    }
    if probe.reassembled().is_none() {
        let finding = format!(
            "packets of {usable} bytes arrive; to learn the peer's MTU too, this needs root or a \
             group in net.ipv4.ping_group_range, and /proc/net"
        );
        return Ok(Step::passed("mtu", finding));
    }
    let passed = Step::passed("mtu", format!("packets of {usable} bytes pass"));
    if !is_on_link {
        return Ok(passed);
    }
    let advice = "Give both hosts the same mode and MTU: \"ip -d link\" shows them.";
    let unequal = |theirs| format!("the peer's MTU is {theirs}, and ours is {usable}");
    if !returns_whole(probe, usable) {
        let theirs = largest(Probe::SMALLEST, usable, |size| returns_whole(probe, size));
        // On a host that gets fragments all the time, the search ends anywhere.
        if returns_whole(probe, theirs)
            && returns_whole(probe, theirs)
            && !returns_whole(probe, theirs + 1)
        {
            return Err(Step::broken("mtu", unequal(theirs), advice));
        }
    } else if usable < MAX_MTU && returns_whole(probe, usable + 1) {
        let theirs = largest(usable + 1, MAX_MTU + 1, |size| returns_whole(probe, size));
        return Ok(Step::warning("mtu", unequal(theirs), advice));
    }
    Ok(passed)
}
