// SPDX-License-Identifier: GPL-2.0

//! The datagram queue pairs.
//!
//! The first has its number in the link address, so it lasts as long as the interface and is the
//! only one that receives. Further channels have one each for sending, while the link is up. In
//! enhanced mode there is at most the first, and it only receives.

use super::{DataPath, Fault, Faults};
use crate::{params, port::Port};
use kernel::{prelude::*, sync::Arc};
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

/// The rings that the module parameters ask for, within the limits that the HCA advertises.
pub(crate) fn default_rings(port: &Port) -> Rings {
    let most = deepest_queue(port);
    Rings {
        rx: params::size(&params::RECEIVE_QUEUE).min(most),
        tx: params::size(&params::SEND_QUEUE).min(most),
    }
}

fn deepest_queue(port: &Port) -> u32 {
    port.limits.queue_depth.min(port.limits.completions / 2)
}

pub(super) struct DatagramQp {
    pub(super) qp: Arc<Qp>,
    pub(super) cq: Arc<Cq>,
    max_rings: Rings,
}

impl DatagramQp {
    /// The depth that an HCA advertises may hold only for sends of one SGE, as on mlx5, and nothing
    /// tells the true limit. So the send queue is halved until the HCA accepts it.
    fn first(path: &DataPath) -> Result<Self> {
        let port = path.port();
        let (rings, most) = (default_rings(port), deepest_queue(port));
        let mut max_rings = Rings {
            rx: rings.rx.max(DEEPEST.rx).min(most),
            tx: rings.tx.max(DEEPEST.tx).min(most),
        };
        let receive = Size {
            depth: max_rings.rx,
            sges: port.datagram_sges(),
        };
        let mut kind = Kind::IpDatagram(receive);
        if path.enhanced {
            (kind, max_rings.tx) = (Kind::SharedDatagram(receive), 0);
        }
        let cq = Cq::new(&path.pd, max_rings.rx + max_rings.tx, path.vector(0))?;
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

    fn for_sending(path: &DataPath, channel: usize, depth: u32) -> Result<Self> {
        let cq = Cq::new(&path.pd, depth, path.vector(channel))?;
        let (send, kind) = (path.port.send_queue_size(depth), Kind::SendingDatagram);
        Ok(Self {
            qp: Qp::new(&path.pd, &cq, send, kind, path.control.clone())?,
            cq,
            max_rings: Rings { rx: 0, tx: depth },
        })
    }
}

impl DataPath {
    /// Makes the first, and returns its number.
    pub(crate) fn make_first_qp(&self) -> Result<Qpn> {
        let first = DatagramQp::first(self)?;
        let number = Qpn::new(first.qp.number());
        self.qps.lock().push(first, GFP_KERNEL)?;
        Ok(number)
    }

    /// The deepest rings that there is room for, unless the HCA's driver has all the rings.
    pub(crate) fn max_rings(&self) -> Option<Rings> {
        Some(self.qps.lock().first()?.max_rings)
    }

    /// Whether the HCA's driver has taken the queue pair in the link address for itself, as mlx5 does.
    /// A child then receives on the queues of its parent.
    pub(crate) fn provider_owns_qp(&self) -> bool {
        self.qps.lock().is_empty()
    }

    /// Sets how many channels there are, while the queues are stopped. A failure changes nothing.
    pub(crate) fn set_channel_count(&self, count: usize) -> Result {
        let mut qps = self.qps.lock();
        if let (Some(first), false) = (qps.first(), self.enhanced) {
            let (depth, before) = (first.max_rings.tx, qps.len());
            let added = (before..count).try_for_each(|channel| -> Result {
                let qp = DatagramQp::for_sending(self, channel, depth)?;
                Ok(qps.push(qp, GFP_KERNEL)?)
            });
            qps.truncate(if added.is_ok() { count.max(1) } else { before });
            added?;
        }
        self.channel_count.set(count as u64);
        Ok(())
    }

    /// Takes the faults that have come since the last call.
    pub(crate) fn take_faults(&self) -> Faults {
        let mut faults = Faults(self.faults.take());
        for DatagramQp { qp, .. } in self.qps.lock().iter() {
            if qp.events().contains(qp::Event::Failed) {
                faults |= Fault::QpError;
            }
        }
        faults
    }

    /// Lets them send again after [`Fault::SendFailed`].
    pub(crate) fn resume_sending(&self) -> Result {
        let qps = self.qps.lock();
        qps.iter().try_for_each(|one| one.qp.resume_sending())
    }

    /// Holds the events of a channel's datagrams back for up to `usecs` or `frames`.
    pub(crate) fn moderate(&self, channel: usize, usecs: u16, frames: u16) -> Result {
        let qps = self.qps.lock();
        qps.get(channel)
            .ok_or(EOPNOTSUPP)?
            .cq
            .moderate(usecs, frames)
    }

    /// Gives them all the Q_Key. An HCA sends a controlled one only if it is the queue pair's own.
    pub(super) fn set_qkey(&self, qkey: u32) -> Result {
        let qps = self.qps.lock();
        qps.iter().try_for_each(|one| one.qp.set_qkey(qkey))
    }
}
