// SPDX-License-Identifier: GPL-2.0

//! The control plane's side of the channels: their NAPI instances, and the completion queues of
//! their connections.

use super::{incoming::Incoming, pass::Pass, Change};
use crate::datapath::CONNECTION_DEPTH;
use kernel::{prelude::*, sync::Arc};
use net::napi::Napi;
use rdma::cq::Cq;

/// The requests in flight on all of a channel's connections together.
const CONNECTED_SENDS: u32 = 8192;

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
        pass.datapath.set_channel_count(instances.len())?;
        if instances.len() > 1 {
            pass.post(Change::Moderation);
        }
        Ok(Self(channels))
    }

    /// The most entries of a completion queue for each of its uses: sends, receives, markers, and
    /// a connection that is being closed.
    pub(super) fn cq_share(pass: &Pass<'_>) -> u32 {
        pass.port.limits.completions / 4
    }

    pub(super) fn instances(&self) -> impl Iterator<Item = &Napi> {
        self.0.iter().map(|channel| &channel.napi)
    }

    /// The completion queue for a connection on channel `index`.
    pub(super) fn connected_cq(&mut self, pass: &Pass<'_>, index: usize) -> Result<&Arc<Cq>> {
        let channel = self.0.get_mut(index).ok_or(EINVAL)?;
        let sends = CONNECTED_SENDS.min(Self::cq_share(pass));
        if channel.connected_cq.is_none() {
            let size = sends + CONNECTION_DEPTH + Incoming::completions(pass);
            let vector = pass.datapath.vector(index);
            channel.connected_cq = Some(Cq::new(pass.datapath.pd(), size, vector)?);
            pass.post(Change::Moderation);
        }
        let cq = channel.connected_cq.as_ref().ok_or(ENOMEM)?;
        if !channel.polled {
            pass.datapath
                .enable_connections(index, cq, sends, &channel.napi)?;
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
            if pass.datapath.distrust_events(index) {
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
