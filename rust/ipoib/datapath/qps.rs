// SPDX-License-Identifier: GPL-2.0

//! The datagram queue pairs.
//!
//! The first has its number in the link address, so it lasts as long as the interface and is the
//! only one that receives. Further channels have one each for sending, while the link is up. In
//! enhanced mode there is at most the first, and it only receives.

use super::{
    backend::Backend,
    shared::{Fault, Faults, Shared},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use net::ethtool::Rings;
use proto::address::Qpn;
use rdma::{
    cq::Cq,
    qp::{self, Kind, Qp, Size},
};

/// How deep `ethtool -G` can make the rings, unless a module parameter asks for more. A queue
/// pair cannot be resized and its number is in the link address, so it is made this large.
const DEEPEST: Rings = Rings { rx: 1024, tx: 512 };
/// No HCA is asked for a shorter send queue than this, unless that is all it offers.
const SHALLOWEST_TX: u32 = 128;

pub(super) struct DatagramQp {
    pub(super) qp: Arc<Qp>,
    pub(super) cq: Arc<Cq>,
    max_rings: Rings,
}

impl DatagramQp {
    /// The depth that an HCA advertises may hold only for sends of one SGE, as on mlx5, and nothing
    /// tells the true limit. So the send queue is halved until the HCA accepts it.
    fn first(path: &Shared, vector: u32) -> Result<Self> {
        let port = &path.port;
        let (rings, most) = (port.default_rings(), port.deepest_queue());
        let mut max_rings = Rings {
            rx: rings.rx.max(DEEPEST.rx).min(most),
            tx: rings.tx.max(DEEPEST.tx).min(most),
        };
        let receive = Size {
            depth: max_rings.rx,
            sges: port.datagram_sges(),
        };
        let kind;
        (kind, max_rings.tx) = match path.backend {
            Backend::Verbs => (Kind::IpDatagram(receive), max_rings.tx),
            Backend::Enhanced => (Kind::SharedDatagram(receive), 0),
        };
        let cq = Cq::new(&path.pd, max_rings.rx + max_rings.tx, vector)?;
        let qp = loop {
            let send = port.send_queue_size(max_rings.tx.max(1));
            match Qp::new(&path.pd, &cq, send, kind, path.control.clone()) {
                Err(error) if [ENOMEM, EINVAL].contains(&error) && send.depth > SHALLOWEST_TX => {
                    max_rings.tx = (send.depth / 2).max(SHALLOWEST_TX);
                }
                result => break result?,
            }
        };
        Ok(Self { qp, cq, max_rings })
    }

    fn for_sending(path: &Shared, vector: u32, depth: u32) -> Result<Self> {
        let cq = Cq::new(&path.pd, depth, vector)?;
        let (send, kind) = (path.port.send_queue_size(depth), Kind::SendingDatagram);
        Ok(Self {
            qp: Qp::new(&path.pd, &cq, send, kind, path.control.clone())?,
            cq,
            max_rings: Rings { rx: 0, tx: depth },
        })
    }
}

/// The datagram queue pair of each channel that has one.
#[pin_data]
pub(crate) struct DatagramQps {
    #[pin]
    pub(super) all: Mutex<KVec<DatagramQp>>,
    /// Channel 0 has this completion vector, and the others those after it.
    first_vector: u32,
}

impl DatagramQps {
    pub(super) fn new() -> impl PinInit<Self> {
        static INTERFACES: Atomic<u32> = Atomic::new(0);

        pin_init!(Self {
            all <- new_mutex!(KVec::new()),
            first_vector: INTERFACES.fetch_add(1, Relaxed),
        })
    }

    /// The completion vector of a channel.
    pub(crate) fn vector(&self, channel: usize) -> u32 {
        self.first_vector.wrapping_add(channel as u32)
    }

    /// Makes the first, and returns its number.
    pub(crate) fn make_first(&self, path: &Shared) -> Result<Qpn> {
        let first = DatagramQp::first(path, self.vector(0))?;
        let number = Qpn::new(first.qp.number());
        self.all.lock().push(first, GFP_KERNEL)?;
        Ok(number)
    }

    /// The deepest rings that there is room for, unless the HCA's driver has all the rings.
    pub(crate) fn max_rings(&self) -> Option<Rings> {
        Some(self.all.lock().first()?.max_rings)
    }

    /// Whether the HCA's driver has taken the queue pair in the link address for itself, as mlx5 does.
    /// A child then receives on the queues of its parent.
    pub(crate) fn provider_owns_qp(&self) -> bool {
        self.all.lock().is_empty()
    }

    /// Sets how many channels there are, while the queues are stopped. A failure changes nothing.
    pub(crate) fn set_channel_count(&self, path: &Shared, count: usize) -> Result {
        let mut qps = self.all.lock();
        let (before, wanted) = (qps.len(), path.backend.rings(count));
        let depth = qps.first().map_or(0, |first| first.max_rings.tx);
        let added = (before..wanted).try_for_each(|channel| -> Result {
            let qp = DatagramQp::for_sending(path, self.vector(channel), depth)?;
            Ok(qps.push(qp, GFP_KERNEL)?)
        });
        qps.truncate(if added.is_ok() { wanted.max(1) } else { before });
        added.map(|()| path.channel_count.set(count as u64))
    }

    /// Takes the faults that have come since the last call.
    pub(crate) fn take_faults(&self, path: &Shared) -> Faults {
        let mut faults = path.take_posted();
        for DatagramQp { qp, .. } in self.all.lock().iter() {
            if qp.events().contains(qp::Event::Failed) {
                faults |= Fault::QpError;
            }
        }
        faults
    }

    /// Lets them send again after [`Fault::SendFailed`].
    pub(crate) fn resume_sending(&self) -> Result {
        let qps = self.all.lock();
        qps.iter().try_for_each(|one| one.qp.resume_sending())
    }

    /// Holds the events of a channel's datagrams back for up to `usecs` or `frames`.
    pub(crate) fn moderate(&self, channel: usize, usecs: u16, frames: u16) -> Result {
        let qps = self.all.lock();
        let one = qps.get(channel).ok_or(EOPNOTSUPP)?;
        one.cq.moderate(usecs, frames)
    }

    /// Gives them all the Q_Key. An HCA sends a controlled one only if it is the queue pair's own.
    pub(super) fn set_qkey(&self, qkey: u32) -> Result {
        let qps = self.all.lock();
        qps.iter().try_for_each(|one| one.qp.set_qkey(qkey))
    }
}
