// SPDX-License-Identifier: GPL-2.0

//! What an interface knows of the fabric: all that is bound to its LID and GID.

use super::{
    channels::Channels,
    groups::Groups,
    moves::MoveDetector,
    pass::{Pass, TICK_MS},
    paths::Paths,
    peers::Peers,
    sa::Requester,
};
use crate::{
    datapath::{BroadcastParams, LocalAddress, Routes},
    path_cache::Source,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    address::{Gid, PKey},
    frame::HEADER_LEN,
    link::Endpoint,
    time::Time,
};
use rdma::{ah::Handles, multicast::Record};

/// The most reports that one pass takes, so that a flood of them cannot hold up the rest of it.
const REPORTS_EACH_PASS: usize = 1024;

pub(super) struct Fabric {
    pub(super) peers: Peers,
    pub(super) groups: Groups,
    moves: MoveDetector,
    local: LocalAddress,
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
        let requester = Requester {
            gid: endpoint.gid,
            pkey,
        };
        let sweep_ms = net::arp_sweep_ms().max(TICK_MS);
        let cache = pass.port.paths.share(Source {
            gid: endpoint.gid,
            lid: endpoint.lid,
            pkey,
        })?;
        Ok(Self {
            peers: Peers::new(Paths::new(requester, cache), lmc),
            groups: Groups::new(pass.now, requester, any_partition),
            moves: MoveDetector::new(requester, endpoint.lid, lmc),
            local: LocalAddress {
                endpoint,
                broadcast: Gid::broadcast(pkey),
                mtu: 0,
                lmc,
            },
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

    /// Hands the data path's reports to those they concern.
    fn take_reports(&mut self, pass: &Pass<'_>, routes: &Routes) {
        for _ in 0..REPORTS_EACH_PASS {
            let Some((key, report)) = routes.take_report() else {
                return;
            };
            let known = match key.gid.is_multicast() {
                true => self.groups.report(pass, key.gid),
                false => self.peers.report(pass, key, report),
            };
            if known.is_err() {
                pass.datapath.remove_route(key, false);
            }
        }
        pass.waker.wake();
    }

    /// Gives the data path the parameters of the broadcast group. A failure restarts the queues.
    fn adopt(&mut self, pass: &mut Pass<'_>, broadcast: &Record) -> Result {
        let port = pass.port;
        let mtu = broadcast.mtu().map_or(0, |mtu| mtu - HEADER_LEN as u32);
        self.local.mtu = mtu.min(port.receive_mtu);
        pass.datapath
            .fill_datagram_queue(self.local.mtu, pass.config.rings.rx)?;
        let params = BroadcastParams {
            pkey: self.local.broadcast.partition(),
            qkey: broadcast.qkey(),
            mtu: mtu.min(port.mtu),
        };
        let provider = pass.netdev.provider();
        let receive_mtu = provider.map_or(0, |_| self.local.mtu);
        pass.publish(|found| {
            (found.identity.group_mtu, found.identity.receive_mtu) = (params.mtu, receive_mtu)
        });
        let fixed_qkey = provider.and(port.limits.netdev_qkey);
        if let Some(fixed) = fixed_qkey.filter(|&fixed| fixed != params.qkey) {
            pass.netdev.warn(format_args!(
                "the partition's Q_Key is {:#x}, but this HCA's enhanced mode receives only \
                     {fixed:#x}; load the module with ipoib_enhanced=0",
                params.qkey
            ));
        }
        pass.datapath.set_broadcast(params, self.local);
        Ok(())
    }

    /// Returns whether the broadcast group has just been joined.
    pub(super) fn update(
        &mut self,
        pass: &mut Pass<'_>,
        handles: &Arc<Handles>,
        channels: &mut Channels,
    ) -> bool {
        let sweep = pass.now >= self.sweep_at;
        if sweep {
            self.sweep_at = pass.now.after(self.sweep_ms);
        }
        pass.wake_at(Some(self.sweep_at));
        pass.datapath
            .routes()
            .inspect(|it| self.take_reports(pass, it));
        let joined = self.groups.update_joins(pass, handles, sweep);
        let Some(broadcast) = self.groups.broadcast() else {
            return false;
        };
        if joined || sweep {
            self.moves.refresh(pass, &self.peers);
        }
        if joined && self.adopt(pass, &broadcast).is_err() {
            return false;
        }
        let class = broadcast.traffic_class();
        self.peers.take_news(pass, sweep);
        let learn = |pass: &Pass<'_>, lid| self.moves.learn(pass, lid);
        self.peers
            .resolve_and_connect(pass, handles, channels, class, learn);
        self.moves.identify(pass, &mut self.peers, class);
        joined
    }
}
