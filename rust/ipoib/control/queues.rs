// SPDX-License-Identifier: GPL-2.0

//! An interface's running queues: all that is bound to its place in the P_Key table.

use super::{channels::Channels, incoming::Incoming, pass::Pass};
use crate::port::MAX_CHANNELS;
use kernel::{prelude::*, sync::Arc};
use proto::{link::Partition, time::Progress};
use rdma::ah::Handles;

/// How long to wait before looking again whether RCU has let go of removed routes.
const RECLAIM_MS: u32 = 50;
/// How long packets wait before they are offered to the HCA's driver again.
const RETRY_MS: u32 = 2;

pub(super) struct Queues {
    incoming: Incoming,
    pub(super) handles: Arc<Handles>,
    /// Packets wait for a queue that the HCA's driver has stopped.
    pub(super) has_waiting_packets: bool,
    progress: [Progress; MAX_CHANNELS],
}

impl Queues {
    pub(super) fn start(
        pass: &Pass<'_>,
        partition: Partition,
        channels: &mut Channels,
    ) -> Result<Self> {
        let start = || -> Result<_> {
            let (rings, napi) = (pass.config.rings, channels.instances());
            let handles = pass.datapath.start(partition.index, rings, napi)?;
            Ok((handles, Incoming::new(pass, partition.pkey)?))
        };
        let (handles, incoming) = start().inspect_err(|_| pass.datapath.stop())?;
        channels.restarted(pass);
        Ok(Self {
            incoming,
            handles,
            has_waiting_packets: false,
            progress: Default::default(),
        })
    }

    pub(super) fn stop(self, pass: &Pass<'_>) {
        pass.datapath.stop();
    }

    /// Whether some channel's datagrams have been in flight for too long with none completing.
    pub(super) fn stalled(&mut self, pass: &Pass<'_>) -> bool {
        let mut channels = (0..pass.datapath.channel_count()).zip(&mut self.progress);
        pass.tick
            && channels.any(|(channel, progress)| {
                let counts = pass.datapath.datagram_progress(channel);
                counts.is_some_and(|(posted, completed)| {
                    progress.stalled(posted, completed, pass.now)
                })
            })
    }

    pub(super) fn end_incoming(&mut self, pass: &Pass<'_>) {
        self.incoming.end_all(pass);
    }

    pub(super) fn service(&mut self, pass: &mut Pass<'_>, channels: &mut Channels) {
        self.incoming.service(pass, channels);
        self.has_waiting_packets = self.has_waiting_packets && pass.datapath.send_waiting_packets();
        pass.wake_at(self.has_waiting_packets.then_some(pass.now.after(RETRY_MS)));
        if let Some(routes) = pass.datapath.routes() {
            let mut oversize = routes.take_oversize();
            while let Some(skb) = oversize.pop() {
                let mtu = skb.note();
                skb.refuse_as_too_big(pass.netdev, mtu);
            }
            pass.wake_at(routes.reclaim().then_some(pass.now.after(RECLAIM_MS)));
        }
        self.handles.reap();
        if pass.tick {
            // One lost completion event would otherwise silence the interface for good.
            channels.poll_all(pass);
        }
    }
}
