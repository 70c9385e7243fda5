// SPDX-License-Identifier: GPL-2.0

//! The check of one of this node's links.

use super::{
    arp::{Census, Interface},
    ports::{self, WINDOW},
    request::Request,
    step::Step,
    walk,
};
use crate::{
    fabric::{counters::Counters, Fabric},
    host::Host,
    keyword::Mode,
    port::Port,
    rails,
    record::Link,
    stack::Device,
};
use proto::address::{Destination, Gid, LinkAddress};
use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    thread::sleep,
    time::{Duration, Instant},
};

const WHOSE: &str = "this node's";
/// The least time for which the fabric is asked, whatever the timeout.
const LEAST_TIME: Duration = Duration::from_secs(4);
const MOVE_ONE: &str =
    "Give one of the two another address. \"ibnetdiscover\" shows whose port a GUID is.";

/// The device of this node that has this link address, which is a bond rather than its member.
fn own_device(host: &Host, at: Destination) -> Option<&Device> {
    let has = |device: &&Device| {
        device
            .address
            .is_some_and(|it| LinkAddress::parse(&it).destination == at)
    };
    host.devices
        .iter()
        .filter(has)
        .min_by_key(|device| device.master.is_some())
}

/// Returns the steps "address" and "rails".
fn addresses(host: &Host, link: &Link) -> [Step; 2] {
    // A child shares its GUID, and so its link-local address, with its parent. That does no harm.
    let is_chosen = |address| !matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    let failed = host
        .addresses_of(link)
        .find(|it| it.is_duplicate && is_chosen(it.address));
    let failed = failed.map(|it| {
        let finding = format!(
            "{} is a duplicate IP address, so the kernel does not use it",
            it.address
        );
        Step::broken(
            "address",
            finding,
            "Find the other host that has it, and give one of the two another.",
        )
    });
    let [duplicate, rails] = ipv4_addresses(host, link);
    [failed.unwrap_or(duplicate), rails]
}

/// Returns those steps from asking who answers ARP for the link's own IPv4 addresses.
fn ipv4_addresses(host: &Host, link: &Link) -> [Step; 2] {
    let ipv4 = |address| match address {
        IpAddr::V4(it) => Some(it),
        IpAddr::V6(_) => None,
    };
    let ours = BTreeSet::from_iter(host.addresses_of(link).filter_map(|it| ipv4(it.address)));
    let device = rails::rail(host, link);
    let interface = device.and_then(|it| Interface::new(it, Ipv4Addr::UNSPECIFIED));
    let census = match interface
        .filter(|_| !ours.is_empty())
        .map(|it| Census::take(&it, ours.clone()))
    {
        Some(Ok(census)) => census,
        Some(Err(error)) => {
            return ["address", "rails"].map(|it| Step::skipped(it, error.to_string()))
        }
        None => {
            return ["address", "rails"].map(|it| Step::skipped(it, "a link has no IPv4 address"))
        }
    };
    let mut duplicate = Step::passed("address", "no other host answers ARP for its addresses");
    let mut rails = Step::passed("rails", "no other rail of this node answers ARP for them");
    for address in ours {
        for &at in census.owners(address) {
            match own_device(host, at) {
                None => {
                    let finding = format!(
                        "{address} is a duplicate IP address: {} has it too",
                        Census::describe(&[at])
                    );
                    duplicate = Step::broken("address", finding, MOVE_ONE);
                }
                // The kernel answers a request from 0.0.0.0 without the filters that a peer's meets.
                Some(other)
                    if at.gid.guid() != link.guid
                        && rails::answers_for(host, other, address.into()) =>
                {
                    let name = device.map_or(&link.name, |it| &it.name);
                    let finding = format!(
                        "two rails answer each other's ARP: {} answers for {address}, which {name} has, so peers send to the wrong port",
                        other.name
                    );
                    let advice = format!(
                        "Run \"{}\". {}",
                        rails::cure([name.as_str(), &other.name]),
                        rails::ROUTES
                    );
                    rails = Step::broken("rails", finding, advice);
                }
                Some(_) => {}
            }
        }
    }
    [duplicate, rails]
}

fn manager(fabric: &mut Fabric) -> Step {
    let lid = fabric.manager();
    match fabric.is_manager_alive() {
        true => Step::passed("manager", format!("the subnet manager answers at LID {lid}")),
        false => Step::broken(
            "manager",
            format!("the subnet manager has died: it does not answer at LID {lid}"),
            "Start it again, or look why no standby has taken over. Until then only hosts that have talked \
             can talk, and a link that goes down stays down.",
        ),
    }
}

/// The group's and the port's limits are there if they are known.
fn mtu(link: &Link, group: Option<u32>, port: Option<u32>) -> Step {
    let (name, mtu) = (&link.name, link.mtu);
    match (link.capped_mtu(), port) {
        (Some(wanted), _) => Step::broken(
            "mtu",
            format!("the MTU was set to {wanted}, but the broadcast group caps it at {mtu}"),
            // The kernel does not tell the driver of a request for the MTU that it already has.
            format!(
                "If every port and switch can carry 4096 bytes, give the partition \"mtu=5\" in partitions.conf, \
                 and restart OpenSM: a SIGHUP is not enough. To keep {mtu} instead, run \
                 \"ip link set {name} mtu 1500; ip link set {name} mtu {mtu}\"."
            ),
        ),
        (None, Some(port)) if link.mode == Mode::Datagram && group == Some(mtu) && mtu < port => {
            Step::passed("mtu", format!("the broadcast group caps the MTU at {mtu}, and the port allows {port}"))
        }
        _ => Step::passed("mtu", format!("the MTU is {mtu}")),
    }
}

pub(super) fn check(request: &Request<'_>, host: &Host, link: &Link) -> Vec<Step> {
    let mut steps = Vec::new();
    for step in [walk::link_step, walk::group_step] {
        let (Ok(step) | Err(step)) = step(link);
        let is_broken = step.is_broken();
        steps.push(step);
        if is_broken {
            return steps;
        }
    }
    let (port, lid) = (Port::of(link), link.lid.unwrap_or(0) as u16);
    let mut fabric = Fabric::open(&port, Instant::now() + request.timeout.max(LEAST_TIME));
    let mut counters = || {
        let ask = || {
            fabric
                .as_mut()
                .ok()?
                .counters(&[(lid, link.port as u8)])
                .pop()?
        };
        Counters::from_sysfs(&port).or_else(ask)
    };
    let (before, start) = (counters(), Instant::now());
    steps.extend(addresses(host, link));
    let readings = before.and_then(|before| {
        sleep(WINDOW.saturating_sub(start.elapsed()));
        Some((before, counters()?))
    });
    steps.push(ports::errors(WHOSE, readings));

    let (mut group_mtu, mut port_mtu) = (link.group_mtu, link.port_mtu);
    match &mut fabric {
        Ok(fabric) => {
            steps.push(manager(fabric));
            if steps.last().is_some_and(|it| !it.is_broken()) {
                let trained = fabric.trained(lid);
                steps.push(ports::speed(request, WHOSE, trained.as_ref()));
                group_mtu = group_mtu.or_else(|| fabric.group_mtu(Gid::broadcast(link.pkey)));
                port_mtu = port_mtu.or(trained.map(|it| it.mtu));
            }
        }
        Err(error) => {
            steps.extend(["manager", "speed"].map(|it| Step::skipped(it, error.to_string())))
        }
    }
    steps.push(mtu(link, group_mtu, port_mtu));
    steps
}
