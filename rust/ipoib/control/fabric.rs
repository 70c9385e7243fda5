// SPDX-License-Identifier: GPL-2.0

//! What an interface knows of the fabric: all that is bound to its LID and GID.

use super::{
    channels::Channels, groups::Groups, moves::MoveDetector, pass::Pass, paths::Paths,
    peers::Peers, queues::Queues,
};
use crate::{
    counters::Counter,
    datapath::{BroadcastParams, LocalAddress, Report},
    path_cache::Source,
};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source as _;
use net::Level;
use proto::{
    address::{Destination, Gid, PKey},
    frame::{LinkHeader, HEADER_LEN},
    link::Endpoint,
    time::Time,
};
use rdma::{
    multicast::Record,
    path::{Ends, Query, Target},
};

/// Sweeps in a row that find a destination unused before it is forgotten.
const IDLE_SWEEPS: u8 = 2;

/// As whom we speak to the subnet administrator.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) gid: Gid,
    pub(super) pkey: PKey,
}

impl Identity {
    /// Asks for the path to a port, and counts the query.
    pub(super) fn query_path(
        self,
        pass: &Pass<'_>,
        destination: Target,
        traffic_class: u8,
    ) -> Result<Query> {
        let ends = Ends {
            source: self.gid.to_bytes(),
            destination,
            pkey: self.pkey.get(),
            traffic_class,
        };
        let query = Query::new(&pass.port.verbs, &ends, pass.waker.clone())?;
        pass.counters.bump(Counter::PathQueries);
        Ok(query)
    }
}

/// How long a destination has been unused.
#[derive(Default)]
pub(super) struct Age(u8);

impl Age {
    /// Counts a sweep. If that makes it too old, removes its route and returns true.
    pub(super) fn sweep(&mut self, pass: &Pass<'_>, key: &Destination) -> bool {
        let idle = self.0.saturating_add(1);
        let used = pass.datapath.age_route(*key, idle >= IDLE_SWEEPS);
        self.0 = if used { 0 } else { idle };
        self.0 >= IDLE_SWEEPS
    }
}

pub(super) struct Fabric {
    pub(super) peers: Peers,
    pub(super) groups: Groups,
    moves: MoveDetector,
    local: LocalAddress,
    lmc: u8,
    /// The datagram rings have their handle for markers.
    has_loopback: bool,
    sweep_ms: u32,
    sweep_at: Time,
}

impl Fabric {
    /// `any_partition` says that the stack's multicast list may name a former partition.
    pub(super) fn new(
        pass: &Pass<'_>,
        pkey: PKey,
        endpoint: Endpoint,
        lmc: u8,
        any_partition: bool,
    ) -> Result<Self> {
        let identity = Identity {
            gid: endpoint.gid,
            pkey,
        };
        let sweep_ms = net::arp_sweep_ms().max(super::TICK_MS);
        let cache = pass.port.paths.share(Source {
            gid: endpoint.gid,
            lid: endpoint.lid,
            pkey,
        })?;
        Ok(Self {
            peers: Peers::new(Paths::new(identity, cache), lmc),
            groups: Groups::new(pass.now, identity, any_partition),
            moves: MoveDetector::new(identity, endpoint.lid, lmc),
            local: LocalAddress {
                endpoint,
                broadcast: Gid::broadcast(pkey),
                mtu: 0,
            },
            lmc,
            has_loopback: false,
            sweep_ms,
            sweep_at: pass.now.after(sweep_ms),
        })
    }

    /// Leaves the groups and closes the connections.
    pub(super) fn leave(self, pass: &Pass<'_>) {
        pass.datapath.clear_broadcast();
        self.peers.close(pass);
        pass.status.clear();
    }

    /// Hands the data path's reports to those they concern. The bound keeps a flood of them from
    /// holding up the rest of the pass.
    fn take_reports(&mut self, pass: &Pass<'_>) {
        for _ in 0..64 {
            let mut reports: [Option<(Destination, Report)>; 16] = [None; 16];
            let count = pass.datapath.take_reports(&mut reports);
            for (key, report) in reports.into_iter().flatten() {
                let known = match key.gid.is_multicast() {
                    true => self.groups.report(pass, key.gid),
                    false => self.peers.report(pass, key, report),
                };
                if known.is_err() {
                    pass.datapath.remove_route(key);
                }
            }
            if count != reports.len() {
                return;
            }
        }
        pass.waker.wake();
    }

    /// Answers the packets that were too large to go without their connections.
    fn refuse_unconnected(&mut self, pass: &Pass<'_>) {
        let mut packets = pass.datapath.take_unconnected();
        while let Some(skb) = packets.pop() {
            if let Some(header) = skb.head().first_chunk().map(LinkHeader::parse) {
                self.peers.refuse(pass, header.to.destination, skb);
            }
        }
    }

    /// Gives the data path the parameters of the broadcast group. A failure restarts the queues.
    fn adopt(&mut self, pass: &mut Pass<'_>, broadcast: &Record) -> Result {
        let port = pass.port;
        let mtu = broadcast
            .mtu()
            .unwrap_or(0)
            .saturating_sub(HEADER_LEN as u32);
        self.local.mtu = mtu.min(port.receive_mtu);
        pass.datapath
            .fill_datagram_queue(self.local.mtu, pass.config.rings.rx)?;
        let params = BroadcastParams {
            pkey: self.local.broadcast.partition(),
            qkey: broadcast.qkey(),
            mtu: mtu.min(port.mtu),
            lmc: self.lmc,
        };
        let enhanced = pass.datapath.is_enhanced();
        let receive_mtu = if enhanced { self.local.mtu } else { 0 };
        pass.publish(|found| {
            (found.identity.group_mtu, found.identity.receive_mtu) = (params.mtu, receive_mtu)
        });
        let fixed_qkey = port.limits.netdev_qkey.filter(|_| enhanced);
        if let Some(fixed) = fixed_qkey.filter(|&fixed| fixed != params.qkey) {
            pass.netdev.log(
                Level::Warning,
                format_args!(
                    "the partition's Q_Key is {:#x}, but this HCA's enhanced mode receives only \
                     {fixed:#x}; load the module with ipoib_enhanced=0",
                    params.qkey
                ),
            );
        }
        pass.datapath.set_broadcast(params, self.local);
        Ok(())
    }

    /// Lets the datagram rings send markers. After a failure, the next pass tries again.
    fn give_loopback(&mut self, pass: &Pass<'_>, queues: &Queues, broadcast: &Record) {
        let (lid, level) = (self.local.endpoint.lid.0, broadcast.service_level());
        let ah = queues
            .handles
            .for_loopback(&pass.port.verbs, lid, level)
            .and_then(|ah| Ok(Arc::new(ah, GFP_KERNEL)?))
            .ok();
        self.has_loopback = ah.is_some();
        pass.datapath.set_loopback(ah.zip(Some(broadcast.qkey())));
    }

    /// Returns whether the broadcast group has just been joined.
    pub(super) fn reconcile(
        &mut self,
        pass: &mut Pass<'_>,
        queues: &Queues,
        channels: &mut Channels,
    ) -> bool {
        let sweep = pass.now >= self.sweep_at;
        if sweep {
            self.sweep_at = pass.now.after(self.sweep_ms);
        }
        pass.wake_at(Some(self.sweep_at));
        self.take_reports(pass);
        let joined = self.groups.reconcile(pass, &queues.handles, sweep);
        let Some(broadcast) = self.groups.broadcast() else {
            return false;
        };
        if (joined || !self.has_loopback) && !pass.datapath.is_enhanced() {
            self.give_loopback(pass, queues, &broadcast);
        }
        if joined || sweep {
            self.moves.refresh(pass, &self.peers);
        }
        if joined && self.adopt(pass, &broadcast).is_err() {
            return false;
        }
        self.refuse_unconnected(pass);
        let class = broadcast.traffic_class();
        self.peers
            .reconcile(pass, queues, channels, &mut self.moves, class, sweep);
        self.moves.identify(pass, &mut self.peers, class);
        joined
    }
}
