// SPDX-License-Identifier: GPL-2.0

//! The control plane's side of the channels: their NAPI instances, and the completion queues of
//! their connections.

use super::pass::{Change, Pass};
use crate::{datapath::CONNECTION_DEPTH, params};
use kernel::{prelude::*, sync::Arc};
use net::napi::Napi;
use rdma::cq::Cq;

/// The requests in flight on all of a channel's connections together.
const CONNECTED_SENDS: u32 = 8192;
/// The most connections that an interface accepts on a shared receive queue.
const MAX_SHARING: u32 = 4096;
/// The buffers of a connection that has its own: 4 MiB.
const OWN_DEPTH: u32 = 64;

/// How deep the queues of connections are, and how many connections an interface accepts.
pub(super) struct Sizes {
    sends: u32,
    pub(super) shared_depth: u32,
    pub(super) sharing: u32,
    pub(super) own_depth: u32,
    pub(super) owning: u32,
}

impl Sizes {
    pub(super) fn of(pass: &Pass<'_>) -> Self {
        let limits = &pass.port.limits;
        // A completion queue has four uses: sends, receives, markers, and a connection that is being
        // closed.
        let share = limits.completions / 4;
        let depth = params::size(&params::RECEIVE_QUEUE).min(share);
        let own_depth = depth.min(OWN_DEPTH).min(limits.queue_depth);
        Self {
            sends: CONNECTED_SENDS.min(share),
            shared_depth: depth.min(limits.shared_depth),
            sharing: MAX_SHARING.min(share),
            own_depth,
            owning: params::size(&params::UNSHARED_CONNECTIONS)
                .min(share.checked_div(own_depth).unwrap_or(0)),
        }
    }

    /// The most completions that one channel's connections can have outstanding.
    fn completions(&self) -> u32 {
        // Half as many bulk connections are accepted besides.
        let (sharing, owning) = (self.sharing * 3 / 2, self.owning * 3 / 2);
        let receives = (self.shared_depth + sharing).max((owning + 1) * self.own_depth);
        self.sends + CONNECTION_DEPTH + receives
    }
}

struct Channel {
    napi: Napi,
    /// It is made for the first connection, and then stays until the link goes down: on hfi1,
    /// destroying one waits for a workqueue that a worker for memory reclaim must not wait for.
    connected_cq: Option<Arc<Cq>>,
    /// Whether the running queues poll it.
    polled: bool,
}

/// The channels of a link that is up.
pub(super) struct Channels(KVec<Channel>);

impl Channels {
    /// Gives the data path, whose queues are stopped, a channel for each instance.
    pub(super) fn new(pass: &Pass<'_>, instances: &[Napi]) -> Result<Self> {
        let mut channels = KVec::with_capacity(instances.len(), GFP_KERNEL)?;
        for napi in instances {
            channels.push_within_capacity(Channel {
                napi: napi.clone(),
                connected_cq: None,
                polled: false,
            })?;
        }
        pass.datapath
            .qps
            .set_channel_count(&pass.datapath, instances.len())?;
        if instances.len() > 1 {
            pass.post(Change::Moderation);
        }
        Ok(Self(channels))
    }

    pub(super) fn instances(&self) -> impl Iterator<Item = &Napi> {
        self.0.iter().map(|channel| &channel.napi)
    }

    /// The completion queue for a connection on channel `index`.
    pub(super) fn connected_cq(&mut self, pass: &Pass<'_>, index: usize) -> Result<&Arc<Cq>> {
        let channel = self.0.get_mut(index).ok_or(EINVAL)?;
        let sizes = Sizes::of(pass);
        if channel.connected_cq.is_none() {
            let size = sizes.completions();
            let vector = pass.datapath.qps.vector(index);
            channel.connected_cq = Some(Cq::new(&pass.datapath.pd, size, vector)?);
            pass.post(Change::Moderation);
        }
        let cq = channel.connected_cq.as_ref().ok_or(ENOMEM)?;
        if !channel.polled {
            pass.datapath
                .enable_connections(index, cq, sizes.sends, &channel.napi)?;
            // The first poll arms it.
            channel.napi.kick();
            channel.polled = true;
        }
        Ok(cq)
    }

    /// The queues have been made afresh, and poll no connections yet.
    pub(super) fn restarted(&mut self, pass: &Pass<'_>) {
        for channel in &mut self.0 {
            channel.polled = false;
        }
        self.poll_all(pass);
    }

    /// Has every completion queue polled and armed, whether or not an event came.
    pub(super) fn poll_all(&self, pass: &Pass<'_>) {
        for (index, napi) in self.instances().enumerate() {
            if pass.datapath.expect_completions(index) {
                napi.kick();
            }
        }
    }

    /// The moderation that suits the traffic of a channel.
    pub(super) fn advised_moderation(&self, index: usize) -> Option<(u16, u16)> {
        Some(self.0.get(index)?.napi.moderation())
    }

    /// Moderates the events of a channel's connections, if it has any.
    pub(super) fn moderate(&self, index: usize, usecs: u16, frames: u16) -> Result {
        let cq = self.0.get(index).and_then(|it| it.connected_cq.as_ref());
        cq.map_or(Ok(()), |cq| cq.moderate(usecs, frames))
    }
}
