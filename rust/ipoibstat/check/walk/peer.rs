// SPDX-License-Identifier: GPL-2.0

//! The steps of a check from the neighbour table to the peer's answer.

use super::{Outcome, Walk};
use crate::{
    advice,
    check::{
        probe::MAY_PING,
        step::{Checked, Step},
    },
    keyword::{Connection, Driver, LastError, Membership, Mode, PeerState},
    neighbour::Neighbour,
    record::{or_dash, Peer},
};
use proto::address::{Gid, PKey};
use std::net::{IpAddr, Ipv6Addr};

/// The group in which neighbour discovery asks for an address (RFC 4391, section 4).
fn solicited_node_group(address: Ipv6Addr, pkey: PKey) -> Gid {
    let bits = 0xff12_601b_0000_0000_0000_0001_ff00_0000 | (address.to_bits() & 0xff_ffff);
    Gid::from_bytes(bits.to_be_bytes()).in_partition(pkey)
}

impl<'a> Walk<'a> {
    /// Why neighbour discovery cannot be sent, if its group says so.
    fn unsolicited(&self, address: IpAddr) -> Option<Step> {
        let IpAddr::V6(address) = address else {
            return None;
        };
        let gid = solicited_node_group(address, self.link.pkey);
        let group = self.link.groups.iter().find(|group| group.gid == gid)?;
        let (why, advice) = advice::for_group(group.last_error.as_ref()?);
        Some(Step::pending(
            "neighbour",
            format!("neighbour discovery needs the group {gid}, and {why}"),
            advice,
        ))
    }

    fn unanswered(&self, address: IpAddr) -> Step {
        let protocol = match address {
            IpAddr::V4(_) => "ARP",
            IpAddr::V6(_) => "neighbour discovery",
        };
        let pkey = self.link.pkey;
        Step::pending(
            "neighbour",
            format!(
                "{address} does not answer {protocol}: it is down or has another address, it is not \
                 in partition {pkey}, or it gets no path to us from the subnet manager"
            ),
            "Run ipoibstat on the peer and compare the P_Key, and try \"sminfo\".",
        )
    }

    fn next_hop(&self) -> IpAddr {
        self.gateway().unwrap_or(self.to)
    }

    pub(super) fn next_hop_entry(&self) -> Option<&'a Neighbour> {
        let mut neighbours = self.host.neighbours_of(self.link);
        neighbours.find(|it| it.address == self.next_hop())
    }

    pub(super) fn table_full(&self) -> Step {
        let version = if self.to.is_ipv4() { 4 } else { 6 };
        Step::pending(
            "neighbour",
            format!("this host's neighbour table is full, so it cannot resolve {}", self.next_hop()),
            format!(
                "Raise net.ipv{version}.neigh.default.gc_thresh3, and gc_thresh2 with it, above the \
                 number of neighbours of all network namespaces together."
            ),
        )
    }

    fn neighbour(&mut self) -> Checked<&'a Neighbour> {
        let address = self.next_hop();
        let neighbour = self.next_hop_entry().ok_or_else(|| {
            self.unsolicited(address)
                .unwrap_or_else(|| self.unanswered(address))
        })?;
        let at = neighbour.at.destination;
        if self.guid.is_some_and(|guid| guid != at.gid.guid()) {
            return Err(Step::broken(
                "neighbour",
                format!(
                    "{address} has moved to GUID {}, which is another port",
                    at.gid.guid()
                ),
                "Check again, which tries another address of the port that you named.",
            ));
        }
        let finding = format!(
            "{address} is at GUID {}, queue pair {}",
            at.gid.guid(),
            at.qpn.get()
        );
        self.passed.push(Step::passed("neighbour", finding));
        Ok(neighbour)
    }

    fn path(&mut self, neighbour: &Neighbour) -> Checked<&'a Peer> {
        let at = neighbour.at.destination;
        let is_neighbour = |peer: &&Peer| peer.destination() == at;
        let Some(peer) = self.link.peers.iter().find(is_neighbour) else {
            let advice = "Look for tx_table_full among the drops of ipoibstat, and for a firewall on this host.";
            return Err(Step::pending(
                "path",
                "the driver has taken no packet for it",
                advice,
            ));
        };
        let (why, advice) = advice::for_path(&peer.last_error);
        // The path's rate is left out, since a link can have trained again after the SA's answer.
        let way = format!("LID {}", or_dash(&peer.lid));
        let is_failing = matches!(
            peer.last_error,
            Some(LastError::SaRefused | LastError::SaSilent)
        );
        self.passed.push(match peer.state {
            PeerState::Stale if is_failing => Step::warning(
                "path",
                format!("{way} is an old answer, since {why}"),
                advice,
            ),
            PeerState::Resolved | PeerState::Stale => Step::passed("path", way),
            PeerState::Neighbour => Step::skipped("path", "ib_ipoib does not show its paths"),
            _ => return Err(Step::pending("path", why, advice)),
        });
        Ok(peer)
    }

    fn connection(&self, neighbour: &Neighbour, peer: &Peer) -> Checked<Step> {
        if self.link.mode != Mode::Connected {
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
        if self.link.driver == Driver::Stock {
            return Ok(Step::skipped(
                "connection",
                "ib_ipoib does not show its connections",
            ));
        }
        if peer.connection != Some(Connection::Open) {
            let (why, advice) = advice::for_connection(&peer.last_error);
            return Err(Step::pending("connection", why, advice));
        }
        Ok(Step::passed(
            "connection",
            format!("open, after {} reconnections", or_dash(&peer.reconnections)),
        ))
    }

    fn echo(&self, outcome: &Outcome) -> Checked<Step> {
        let to = self.to;
        let (probe, otherwise) = match *MAY_PING {
            true => ("ping", ""),
            false => (
                "a UDP probe",
                " If a firewall passes only ping, check as root or from a group in net.ipv4.ping_group_range.",
            ),
        };
        if matches!(outcome.answer, Ok(true)) {
            let finding = match *MAY_PING {
                true => format!("{to} answers"),
                false => format!("{to} answers {probe}"),
            };
            return Ok(Step::passed("echo", finding));
        }
        Err(Step::pending(
            "echo",
            format!(
                "{to} does not answer {probe}: either it has gone since the steps above were \
                 resolved, or a firewall or a missing route back drops the packets"
            ),
            format!(
                "Check the peer. After \"ip neigh flush to {}\" here, another check tells the two \
                 apart.{otherwise}",
                self.next_hop()
            ),
        ))
    }

    fn steps_to_peer(&mut self, outcome: &Outcome) -> Checked<&'a Peer> {
        let neighbour = self.neighbour()?;
        let peer = self.path(neighbour)?;
        self.passed.push(self.connection(neighbour, peer)?);
        self.passed.push(self.echo(outcome)?);
        Ok(peer)
    }

    /// Walks these steps, and returns the driver's record of the peer.
    ///
    /// Two limited members fail at whichever step has nothing left from when one was a full member.
    pub(super) fn peer(&mut self, outcome: &Outcome) -> Checked<&'a Peer> {
        self.steps_to_peer(outcome).map_err(|step| {
            let is_limited = self.link.membership == Some(Membership::Limited);
            if !is_limited || matches!(outcome.answer, Ok(true)) {
                return step;
            }
            step.with_cause(
                "this port is a limited member, and cannot reach another limited member",
                &advice::for_limited_member(self.link.pkey),
            )
        })
    }
}
