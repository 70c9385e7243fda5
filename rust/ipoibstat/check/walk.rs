// SPDX-License-Identifier: GPL-2.0

//! The steps of a check that can be read from the state of the driver and the stack.

use super::{
    mtu::Limit,
    step::{Checked, Step},
};
use crate::{
    advice,
    exit::{Error, Result},
    host::{items, text, Host},
    show::cell,
    stack::{self, Neighbour, Route},
};
use proto::address::{Gid, PKey};
use serde_json::Value;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The states of a link whose port is ready, and that has not joined the broadcast group.
const JOIN_STATES: [&str; 6] = [
    "joining",
    "no-broadcast-group",
    "group-mtu",
    "group-rate",
    "sa-refused",
    "sa-silent",
];

/// The group in which neighbour discovery asks for an address (RFC 4391, section 4).
fn solicited_node_group(address: Ipv6Addr, pkey: PKey) -> Gid {
    let bits = 0xff12_601b_0000_0000_0000_0001_ff00_0000 | (address.to_bits() & 0xff_ffff);
    Gid::from_bytes(bits.to_be_bytes()).in_partition(pkey)
}

pub(super) struct Walk<'a> {
    host: &'a Host,
    to: IpAddr,
    route: Option<Route>,
    /// The interface that leads to the peer, or that comes nearest to doing so.
    pub(super) link: &'a Value,
    pub(super) passed: Vec<Step>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(host: &'a Host, to: SocketAddr) -> Result<Self> {
        let (route, to) = (stack::route(to), to.ip());
        let fitness = |link: &&Value| {
            let is_routed = route
                .as_ref()
                .is_some_and(|route| host.carried_by(link)(route.device));
            let is_in_subnet = host.addresses_of(link).any(|ours| ours.covers(to));
            // Of a bond's links, only the active one sends.
            let has_peer = items(&link["peers"])
                .iter()
                .any(|peer| items(&peer["addresses"]).contains(&to.to_string().into()));
            (
                is_routed,
                is_in_subnet,
                link["state"] == "up",
                link["state"] != "down",
                has_peer,
            )
        };
        let link = host.links.iter().rev().max_by_key(fitness);
        let link = link.ok_or_else(|| Error::not_found("the interface has gone".into()))?;
        Ok(Self {
            host,
            to,
            route,
            link,
            passed: Vec::new(),
        })
    }

    fn field(&self, name: &str) -> String {
        cell(&self.link[name])
    }

    /// The link's lack of carrier, as a broken step.
    fn no_carrier(&self, step: &'static str) -> Step {
        let (name, reason) = (self.field("name"), self.field("reason"));
        let advice = self.link["advice"]
            .as_str()
            .unwrap_or(advice::CHECK_MANAGER)
            .replace("NAME", &name);
        match text(&self.link["state"]) {
            "joining" => Step::pending(step, format!("{name} is still {reason}"), advice),
            _ => Step::broken(step, format!("{name}: {reason}"), advice),
        }
    }

    fn link(&self) -> Checked<Step> {
        let state = text(&self.link["state"]);
        if state != "up" && !JOIN_STATES.contains(&state) {
            return Err(self.no_carrier("link"));
        }
        let [name, hca, port, lid, rate] =
            ["name", "hca", "port", "lid", "rate"].map(|it| self.field(it));
        Ok(Step::passed(
            "link",
            format!("{name} on {hca} port {port}, LID {lid}, {rate}"),
        ))
    }

    fn group(&self) -> Checked<Step> {
        if self.link["state"] != "up" {
            return Err(self.no_carrier("group"));
        }
        let has_failed =
            |group: &&Value| group["membership"] == "full" && group["last_error"].is_string();
        if let Some(group) = items(&self.link["groups"]).iter().find(has_failed) {
            let (why, advice) = advice::for_group(text(&group["last_error"]));
            let finding = format!(
                "in the broadcast group, but not in {}; {why}",
                cell(&group["gid"])
            );
            return Ok(Step::warning("group", finding, advice));
        }
        let [pkey, membership] = ["pkey", "membership"].map(|it| self.field(it));
        Ok(Step::passed(
            "group",
            format!("in the broadcast group of partition {pkey}, as a {membership} member"),
        ))
    }

    fn route(&self) -> Checked<Step> {
        let (to, name) = (self.to, self.field("name"));
        let mend = format!("Check the peer's address, and give {name} one in the same IP subnet or add a route: \"ip address\", \"ip route\".");
        let Some(route) = &self.route else {
            return Err(Step::broken(
                "route",
                format!("there is no route to {to}"),
                mend,
            ));
        };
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
        self.route.as_ref()?.gateway
    }

    /// Why neighbour discovery cannot be sent, if its group says so.
    fn unsolicited(&self, address: IpAddr) -> Option<Step> {
        let (IpAddr::V6(address), Some(pkey)) =
            (address, proto::text::number(self.field("pkey").as_bytes()))
        else {
            return None;
        };
        let gid = solicited_node_group(address, PKey::new(pkey as u16)).to_string();
        let group = items(&self.link["groups"])
            .iter()
            .find(|group| group["gid"] == gid)?;
        let (why, advice) = advice::for_group(group["last_error"].as_str()?);
        Some(Step::pending(
            "neighbour",
            format!("neighbour discovery needs the group {gid}, and {why}"),
            advice,
        ))
    }

    fn unanswered(&self, address: IpAddr) -> Step {
        let (protocol, pkey) = (
            if address.is_ipv4() {
                "ARP"
            } else {
                "neighbour discovery"
            },
            self.field("pkey"),
        );
        let others = format!(
            "it is down or has another address, it is not in partition {pkey}, or it gets no path \
             to us from the subnet manager"
        );
        let (causes, advice) = if self.link["membership"] == "limited" {
            (
                format!("this port is a limited member, and cannot reach another limited member. Or {others}"),
                "If ipoibstat on the peer also says \"limited member\", make one of the two ports a \
                 full member in partitions.conf, and send OpenSM a SIGHUP.",
            )
        } else {
            (
                others,
                "Run ipoibstat on the peer and compare the P_Key, and try \"sminfo\".",
            )
        };
        let finding = format!("{address} does not answer {protocol}: {causes}");
        Step::pending("neighbour", finding, advice)
    }

    fn neighbour(&mut self) -> Checked<&'a Neighbour> {
        let address = self.gateway().unwrap_or(self.to);
        let Some(neighbour) = self
            .host
            .neighbours_of(self.link)
            .find(|it| it.address == address)
        else {
            return Err(self
                .unsolicited(address)
                .unwrap_or_else(|| self.unanswered(address)));
        };
        let at = neighbour.at.destination;
        let finding = format!(
            "{address} is at GUID {}, queue pair {}",
            at.gid.guid(),
            at.qpn.get()
        );
        self.passed.push(Step::passed("neighbour", finding));
        Ok(neighbour)
    }

    fn path(&mut self, neighbour: &Neighbour) -> Checked<&'a Value> {
        let at = neighbour.at.destination;
        let is_neighbour =
            |peer: &&Value| peer["gid"] == at.gid.to_string() && peer["qpn"] == at.qpn.get();
        let Some(peer) = items(&self.link["peers"]).iter().find(is_neighbour) else {
            let advice = "Look for tx_table_full among the drops of ipoibstat, and for a firewall on this host.";
            return Err(Step::pending(
                "path",
                "the driver has taken no packet for it",
                advice,
            ));
        };
        let (why, advice) = advice::for_path(text(&peer["last_error"]));
        let way = format!("LID {}, {}", cell(&peer["lid"]), cell(&peer["rate"]));
        let is_failing = text(&peer["last_error"]).starts_with("sa-");
        self.passed.push(match text(&peer["state"]) {
            "stale" if is_failing => Step::warning(
                "path",
                format!("{way} is an old answer, since {why}"),
                advice,
            ),
            "resolved" | "stale" => Step::passed("path", way),
            _ => return Err(Step::pending("path", why, advice)),
        });
        Ok(peer)
    }

    fn connection(&self, neighbour: &Neighbour, peer: &Value) -> Checked<Step> {
        if self.link["mode"] != "connected" {
            return Ok(Step::skipped("connection", "datagram mode needs none"));
        }
        if !neighbour.at.connectable {
            let finding = "the peer takes no connections, so it gets datagrams";
            return Ok(Step::warning(
                "connection",
                finding,
                "Use one mode on all hosts of the partition.",
            ));
        }
        if peer["connection"] != "open" {
            let (why, advice) = advice::for_connection(text(&peer["last_error"]));
            return Err(Step::pending("connection", why, advice));
        }
        Ok(Step::passed(
            "connection",
            format!("open, after {} reconnections", cell(&peer["reconnections"])),
        ))
    }

    fn echo(&self, is_answered: Option<bool>) -> Checked<Step> {
        match is_answered {
            Some(true) => Ok(Step::passed("echo", format!("{} answers", self.to))),
            None => Ok(Step::skipped("echo", "this needs root, or a group in net.ipv4.ping_group_range")),
            Some(false) => Err(Step::pending(
                "echo",
                format!(
                    "{} does not answer ping: either it has gone since the steps above were resolved, \
                     or a firewall or a missing route back drops the packets",
                    self.to
                ),
                "Check the peer. After \"ip neigh flush\" here, another check tells the two apart.",
            )),
        }
    }

    /// Walks every step before the MTU, and returns what that should be. `is_answered` is there if a
    /// ping could be sent.
    pub(super) fn wholly(&mut self, is_answered: Option<bool>) -> Checked<Limit> {
        self.locally()?;
        let neighbour = self.neighbour()?;
        let peer = self.path(neighbour)?;
        self.passed.push(self.connection(neighbour, peer)?);
        self.passed.push(self.echo(is_answered)?);

        let size = |value: &Value| value.as_u64().and_then(|it| it.try_into().ok());
        let interface = size(&self.link["mtu"]).unwrap_or_default();
        let transport = size(&peer["connection_mtu"]).or(size(&self.link["group_mtu"]));
        let route = self.route.as_ref().and_then(|route| route.mtu);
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
