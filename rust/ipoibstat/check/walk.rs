// SPDX-License-Identifier: GPL-2.0

//! The steps of a check that can be read from the state of the driver and the stack. Those that
//! involve the peer are in [`peer`].

mod peer;

use super::{
    mtu::Limit,
    probe::Outcome,
    step::{Checked, Step},
    target::Target,
};
use crate::{
    advice,
    exit::{Error, Result},
    host::Host,
    keyword::{LinkState, Membership},
    record::{or_dash, Link},
    stack::{self, Route},
};
use proto::address::Guid;
use std::{io, net::IpAddr};

/// The states of a link whose port is ready, and that has not joined the broadcast group.
const JOIN_STATES: [LinkState; 6] = [
    LinkState::Joining,
    LinkState::NoGroup,
    LinkState::GroupMtu,
    LinkState::GroupRate,
    LinkState::SaRefused,
    LinkState::SaSilent,
];

pub(super) struct Walk<'a> {
    host: &'a Host,
    to: IpAddr,
    /// The port that must have that address, if one was named.
    guid: Option<Guid>,
    route: io::Result<Route>,
    /// The interface that leads to the peer, or that comes nearest to doing so.
    pub(super) link: &'a Link,
    pub(super) passed: Vec<Step>,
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
            to,
            guid: target.guid,
            route,
            link,
            passed: Vec::new(),
        })
    }

    /// The link's lack of carrier, as a broken step.
    fn no_carrier(&self, step: &'static str) -> Step {
        let (name, reason) = (&self.link.name, or_dash(&self.link.reason));
        let advice = self.link.advice.unwrap_or(advice::CHECK_MANAGER);
        let advice = advice.replace("NAME", name);
        match self.link.state {
            LinkState::Joining => Step::pending(step, format!("{name} is still {reason}"), advice),
            _ => Step::broken(step, format!("{name}: {reason}"), advice),
        }
    }

    fn link(&self) -> Checked<Step> {
        if !self.link.is_up() && !JOIN_STATES.contains(&self.link.state) {
            return Err(self.no_carrier("link"));
        }
        let (name, hca, port) = (&self.link.name, &self.link.hca, self.link.port);
        let (lid, rate) = (or_dash(&self.link.lid), or_dash(&self.link.rate));
        let finding = format!("{name} on {hca} port {port}, LID {lid}, {rate}");
        Ok(Step::passed("link", finding))
    }

    fn group(&self) -> Checked<Step> {
        if !self.link.is_up() {
            return Err(self.no_carrier("group"));
        }
        if let Some((why, advice)) = self.link.broadcast_error().map(advice::for_broadcast_group) {
            return Ok(Step::warning("group", why, advice));
        }
        for group in &self.link.groups {
            if let (Membership::Full, Some(error)) = (&group.membership, &group.last_error) {
                let (why, advice) = advice::for_group(error);
                let finding = format!("in the broadcast group, but not in {}; {why}", group.gid);
                return Ok(Step::warning("group", finding, advice));
            }
        }
        let (pkey, membership) = (self.link.pkey, or_dash(&self.link.membership));
        Ok(Step::passed(
            "group",
            format!("in the broadcast group of partition {pkey}, as a {membership} member"),
        ))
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
            let device = self
                .host
                .devices
                .iter()
                .find(|device| device.index == route.device);
            let other = device.map_or("another device", |device| &device.name);
            return Err(Step::broken(
                "route",
                format!("the route to {to} leads through {other}, not {name}"),
                mend,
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
        for step in [Self::link, Self::group, Self::route] {
            self.passed.push(step(self)?);
        }
        Ok(())
    }

    fn gateway(&self) -> Option<IpAddr> {
        self.route.as_ref().ok()?.gateway
    }

    /// Walks every step before the MTU, and returns what that should be.
    pub(super) fn wholly(&mut self, outcome: &Outcome) -> Checked<Limit> {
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
        Ok(Limit {
            interface,
            usable: [transport, route]
                .into_iter()
                .flatten()
                .fold(interface, u32::min),
            is_on_link: self.gateway().is_none(),
        })
    }
}
