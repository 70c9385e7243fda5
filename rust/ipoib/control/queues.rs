// SPDX-License-Identifier: GPL-2.0

//! An interface's running queues: all that is bound to its place in the P_Key table.

use super::{event, incoming::Incoming, pass::Pass};
use crate::{
    rx::Rx,
    tx::{channel, channel::Channels, Tx},
};
use kernel::{prelude::*, sync::Arc};
use kext::sync::Waker;
use proto::{link::Partition, text::Mode, time::Progress};
use rdma::{
    ah::Handles,
    cq::{Cq, Poller},
};

/// The requests in flight on all of an interface's connections together.
const CONNECTED_SENDS: u32 = 8192;

/// The completion queue of connections, which is made for the first of them.
pub(super) struct ConnectedCq {
    cq: Option<Arc<Cq>>,
    napi: Waker,
}

impl ConnectedCq {
    /// The most entries for each of its uses: sends, receives, markers, and a connection that
    /// is being closed.
    pub(super) fn share(pass: &Pass<'_>) -> u32 {
        pass.dev.port.limits.completions / 4
    }

    pub(super) fn get(&mut self, pass: &Pass<'_>) -> Result<&Arc<Cq>> {
        if self.cq.is_none() {
            let sends = CONNECTED_SENDS.min(Self::share(pass));
            let size = sends + channel::DEPTH + Incoming::completions(pass);
            let cq = Cq::new(&pass.dev.pd, size)?;
            let (poller, channels) = (Poller::new(&cq, self.napi.clone())?, Channels::new(sends)?);
            drop(pass.tx(|tx| core::mem::replace(&mut tx.channels, channels)));
            pass.rx(|rx| rx.connected_poller = Some(poller));
            // The first poll arms it.
            self.napi.wake();
            pass.dev.post(event::MODERATION);
            self.cq = Some(cq);
        }
        self.cq.as_ref().ok_or(ENOMEM)
    }
}

pub(super) struct Queues {
    incoming: Incoming,
    pub(super) connected: ConnectedCq,
    pub(super) handles: Arc<Handles>,
    progress: Progress,
}

impl Queues {
    pub(super) fn start(pass: &Pass<'_>, partition: Partition, napi: Waker) -> Result<Self> {
        let (dev, rings) = (pass.dev, pass.settings.rings);
        dev.qp.start_datagrams(&dev.port.verbs, partition.index)?;
        let tx = Tx::new(dev, rings.tx)?;
        let rx = Rx::new(dev, rings.rx, napi.clone())?;
        let this = Self {
            incoming: Incoming::new(pass, partition.pkey)?,
            connected: ConnectedCq { cq: None, napi },
            handles: tx.datagrams.handles().clone(),
            progress: Progress::default(),
        };
        *dev.rx.lock() = Some(rx);
        dev.lock_tx().replace(Some(tx));
        this.connected.napi.wake();
        Ok(this)
    }

    pub(super) fn stop(self, pass: &Pass<'_>) {
        // Out of the data path first, and then dropped outside its locks.
        let tx = pass.dev.lock_tx().replace(None);
        let rx = pass.dev.rx.lock().take();
        drop((self, tx, rx));
        // Their faults must not be held against the next queues.
        let faults = event::SEND_FAILED | event::BROKEN | event::FLUSHED | event::STALLED;
        pass.dev.events.raise(pass.dev.events.take() & !faults);
        pass.dev.qp.events();
    }

    pub(super) fn connected_cq(&self) -> Option<&Arc<Cq>> {
        self.connected.cq.as_ref()
    }

    /// Whether datagrams have been in flight for too long with none completing.
    pub(super) fn stalled(&mut self, pass: &Pass<'_>) -> bool {
        let counts = pass
            .tick
            .then(|| pass.tx(|tx| tx.datagrams.progress()))
            .flatten();
        counts.is_some_and(|(posted, completed)| self.progress.stalled(posted, completed, pass.now))
    }

    pub(super) fn end_incoming(&mut self, pass: &Pass<'_>) {
        self.incoming.end_all(pass);
    }

    pub(super) fn tend(&mut self, pass: &mut Pass<'_>) {
        let oversize = pass.tx(|tx| {
            tx.connected = pass.settings.mode == Mode::Connected;
            core::mem::take(&mut tx.oversize)
        });
        let mut oversize = oversize.unwrap_or_default();
        while let Some(skb) = oversize.pop() {
            let mtu = skb.note();
            skb.refuse_as_too_big(pass.dev, mtu);
        }
        self.incoming.tend(pass, &mut self.connected);
        self.handles.reap();
        pass.rx(|rx| rx.adaptive = pass.settings.coalescing.adaptive);
        if pass.tick {
            // One lost completion event would otherwise silence the interface for good.
            pass.rx(Rx::distrust);
            self.connected.napi.wake();
        }
    }
}
