// SPDX-License-Identifier: GPL-2.0

//! The steps of a check that can be read from the state of the driver and the stack. Those that
//! involve the peer are in [`peer`].

mod peer;

use super::{
    arp::Interface,
    examine::{Hop, Way},
    mtu::Limit,
    step::{Checked, Step},
    target::Target,
};
use crate::{
    advice,
    exit::{Error, Result},
    host::Host,
    keyword::{LinkState, Membership, Mode},
    port::Port,
    record::{or_dash, Link},
    stack::{self, Route},
};
use proto::address::Guid;
use std::{
    io,
    net::{IpAddr, SocketAddr},
};

/// The states of a link whose port is ready, and that has not joined the broadcast group.
const JOIN_STATES: [LinkState; 6] = [
    LinkState::Joining,
    LinkState::NoGroup,
    LinkState::GroupMtu,
    LinkState::GroupRate,
    LinkState::SaRefused,
    LinkState::SaSilent,
];

/// What has come of a round's probe.
pub(super) struct Outcome {
    /// Whether the peer answered, or why this host could not send.
    pub(super) answer: io::Result<bool>,
    /// The neighbour table has refused an entry since the check began.
    pub(super) has_overflowed: bool,
}

/// The link's lack of carrier, as a broken step.
fn no_carrier(link: &Link, step: &'static str) -> Step {
    let (name, reason) = (&link.name, or_dash(&link.reason));
    let advice = link.advice.unwrap_or(advice::CHECK_MANAGER);
    let advice = advice.replace("NAME", name);
    match link.state {
        LinkState::Joining => Step::pending(step, format!("{name} is still {reason}"), advice),
        _ => Step::broken(step, format!("{name}: {reason}"), advice),
    }
}

pub(super) fn link_step(link: &Link) -> Checked<Step> {
    if !link.is_up() && !JOIN_STATES.contains(&link.state) {
        return Err(no_carrier(link, "link"));
    }
    let (name, hca, port) = (&link.name, &link.hca, link.port);
    let (lid, rate) = (or_dash(&link.lid), or_dash(&link.rate));
    let finding = format!("{name} on {hca} port {port}, LID {lid}, {rate}");
    Ok(Step::passed("link", finding))
}

pub(super) fn group_step(link: &Link) -> Checked<Step> {
    if !link.is_up() {
        return Err(no_carrier(link, "group"));
    }
    if let Some((why, advice)) = link.broadcast_error().map(advice::for_broadcast_group) {
        return Ok(Step::warning("group", why, advice));
    }
    for group in &link.groups {
        if let (Membership::Full, Some(error)) = (&group.membership, &group.last_error) {
            let (why, advice) = advice::for_group(error);
            let finding = format!("in the broadcast group, but not in {}; {why}", group.gid);
            return Ok(Step::warning("group", finding, advice));
        }
    }
    let (pkey, membership) = (link.pkey, or_dash(&link.membership));
    Ok(Step::passed(
        "group",
        format!("in the broadcast group of partition {pkey}, as a {membership} member"),
    ))
}

pub(super) struct Walk<'a> {
    host: &'a Host,
    address: SocketAddr,
    to: IpAddr,
    /// The port that must have that address, if one was named.
    guid: Option<Guid>,
    route: io::Result<Route>,
    /// The interface that leads to the peer, or that comes nearest to doing so.
    pub(super) link: &'a Link,
    passed: Vec<Step>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(host: &'a Host, target: Target) -> Result<Self> {
        let to = target.address.ip();
        let route = stack::route(target.address);
        let fitness = |link: &&Link| {
            let is_routed = route
                .as_ref()
                .is_ok_and(|route| host.carried_by(link)(route.device));
            let is_in_subnet = host.addresses_of(link).any(|ours| ours.covers(to));
            // Of a bond's links, only the active one sends.
            let has_peer = link.peers.iter().any(|peer| peer.addresses.contains(&to));
            let is_open = link.state != LinkState::Down;
            (is_routed, is_in_subnet, link.is_up(), is_open, has_peer)
        };
        let link = host.links.iter().rev().max_by_key(fitness);
        let link = link.ok_or_else(|| Error::not_found("the interface has gone".into()))?;
        Ok(Self {
            host,
            address: target.address,
            to,
            guid: target.guid,
            route,
            link,
            passed: Vec::new(),
        })
    }

    fn route(&self) -> Checked<Step> {
        let (to, name) = (self.to, &self.link.name);
        let mend = format!("Check the peer's address, and give {name} one in the same IP subnet or add a route: \"ip address\", \"ip route\".");
        let route = self.route.as_ref().map_err(|error| {
            Step::broken(
                "route",
                format!("there is no route to {to}: {error}"),
                &mend,
            )
        })?;
        if route.is_local {
            return Err(Step::broken(
                "route",
                format!("{to} is this host's own address"),
                "Name another host.",
            ));
        }
        if !self.host.carried_by(self.link)(route.device) {
            let device = self.host.device(route.device);
            let other = device.map_or("another device", |device| &device.name);
            let is_in_subnet = self.host.addresses_of(self.link).any(|it| it.covers(to));
            let is_rail = is_in_subnet && device.is_some_and(|it| it.address.is_some());
            return Err(Step::broken(
                "route",
                format!("the route to {to} leads through {other}, not {name}"),
                match is_rail {
                    true => format!("A check takes the first rail of an IP subnet. To test {name}, check its address from the peer."),
                    false => mend,
                },
            ));
        }
        Ok(Step::passed(
            "route",
            match route.gateway {
                Some(gateway) => {
                    format!("through the gateway {gateway}, which the next three steps are about")
                }
                None => format!("{to} is on the link"),
            },
        ))
    }

    /// Walks the steps that involve no peer.
    pub(super) fn locally(&mut self) -> Checked<()> {
        self.passed.push(link_step(self.link)?);
        self.passed.push(group_step(self.link)?);
        self.passed.push(self.route()?);
        Ok(())
    }

    fn gateway(&self) -> Option<IpAddr> {
        self.route.as_ref().ok()?.gateway
    }

    /// The port that has answered ARP or neighbour discovery.
    fn hop(&self) -> Option<Hop> {
        let (neighbour, route) = (self.next_hop_entry()?, self.route.as_ref().ok()?);
        let at = neighbour.at.destination;
        let peer = self.link.peers.iter().find(|peer| peer.destination() == at);
        let interface = self.host.device(route.device).zip(route.source);
        let interface = interface.and_then(|(device, source)| Interface::new(device, source));
        Some(Hop {
            from: Port::of(self.link),
            guid: at.gid.guid(),
            lid: peer.and_then(|peer| peer.lid?.try_into().ok()),
            arp: match neighbour.address {
                IpAddr::V4(address) => interface.zip(Some(address)),
                IpAddr::V6(_) => None,
            },
        })
    }

    /// Walks every step before the MTU, or up to the first that is broken.
    pub(super) fn wholly(mut self, outcome: &Outcome) -> Way {
        let ended = self.up_to_mtu(outcome);
        let has_hop = self.passed.iter().any(|step| step.name == "neighbour");
        let (hop, reached) = (
            has_hop.then(|| self.hop()).flatten(),
            ended.as_ref().ok().copied(),
        );
        self.passed.extend(ended.err());
        Way {
            link: self.link.name.clone(),
            steps: self.passed,
            further: Vec::new(),
            hop,
            reached: reached.map(|limit| (self.address, limit)),
        }
    }

    /// Returns what the MTU should be.
    fn up_to_mtu(&mut self, outcome: &Outcome) -> Checked<Limit> {
        self.locally()?;
        if outcome.has_overflowed && self.next_hop_entry().is_none() {
            return Err(self.table_full());
        }
        if let Err(error) = &outcome.answer {
            // The route has refused a packet, so it has not passed after all.
            self.passed.pop();
            let finding = format!("this host cannot send to {}: {error}", self.to);
            return Err(Step::pending("route", finding, advice::CHECK_SENDER));
        }
        let peer = self.peer(outcome)?;

        let interface = self.link.mtu;
        let transport = peer.connection_mtu.or(self.link.group_mtu);
        let route = self.route.as_ref().ok().and_then(|route| route.mtu);
        let is_capped = self.link.mode == Mode::Datagram && self.link.group_mtu == Some(interface);
        Ok(Limit {
            interface,
            usable: [transport, route]
                .into_iter()
                .flatten()
                .fold(interface, u32::min),
            uncapped: self
                .link
                .port_mtu
                .filter(|&most| is_capped && most > interface),
            is_on_link: self.gateway().is_none(),
        })
    }
}
