// SPDX-License-Identifier: GPL-2.0

//! A port that we serve, and the sizes that its HCA allows.

use crate::{params, path_cache::PathCache};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kext::netdev::{DeviceSize, RdmaNetdev};
use net::ethtool::Rings;
use proto::{
    address::{Destination, Gid, LinkAddress, Qpn},
    frame::{GRH_LEN, HEADER_LEN, MAX_MTU},
};
use rdma::{
    mad::Agent,
    qp::Size,
    recv::{Layout, MAX_SPILL},
    Limits,
};

/// The pages of a datagram's buffer. Where the machine's are larger, these are parts of them.
const DATAGRAM_PAGE: usize = 4 << 10;
/// The pages of a connection's buffer. Larger ones would cost a stream less, but a socket is charged
/// for all of a page, and so would hold fewer middling packets than with `ib_ipoib`.
const LARGE_PAGE: usize = 8 << 10;

/// The most channels of an interface. The stack keeps a qdisc for each queue, even one not in use.
pub(crate) const MAX_CHANNELS: usize = 16;

/// The room of a network device on plain verbs: a channel for each CPU.
pub(crate) fn plain_device_size() -> DeviceSize {
    let channels = kext::online_cpus().min(MAX_CHANNELS as u32);
    DeviceSize {
        private: 0,
        tx_queues: channels,
        rx_queues: channels,
    }
}

pub(crate) struct Port {
    pub(crate) verbs: rdma::port::Port,
    pub(crate) limits: Limits,
    /// The HCA's own data path, if it has one and that is wanted.
    pub(crate) rdma_netdev: Option<RdmaNetdev>,
    /// Asks the SA why a join was refused.
    pub(crate) agent: Agent,
    pub(crate) paths: Arc<PathCache>,
    /// The largest payload of a datagram that we can send.
    pub(crate) mtu: u32,
    /// The largest that a peer can send us, which on Omni-Path is more.
    pub(crate) receive_mtu: u32,
    pub(crate) is_omni_path: bool,
}

impl Port {
    pub(crate) fn new(verbs: rdma::port::Port) -> Result<Self> {
        let state = verbs.state()?;
        let payload = |mtu: u32| mtu.checked_sub(HEADER_LEN as u32).ok_or(EINVAL);
        Ok(Self {
            mtu: payload(state.send_mtu)?,
            receive_mtu: payload(state.receive_mtu)?,
            // No InfiniBand port has a larger MTU than this.
            is_omni_path: verbs.is_omni_path() || state.receive_mtu > 4096,
            agent: Agent::new(&verbs)?,
            paths: PathCache::new()?,
            limits: verbs.device().limits(),
            rdma_netdev: verbs.rdma_netdev().filter(|_| params::ENHANCED.get() != 0),
            verbs,
        })
    }

    /// The room of a child's network device, which suits either data path.
    pub(crate) fn child_device_size(&self) -> DeviceSize {
        let enhanced = self.rdma_netdev.as_ref().map(RdmaNetdev::device_size);
        plain_device_size().max(enhanced.unwrap_or_default())
    }

    /// The link address of one of its interfaces.
    pub(crate) fn link_address(&self, qpn: Qpn, gid: Gid) -> [u8; LinkAddress::LEN] {
        let address = LinkAddress {
            connectable: self.connected_mtu().is_some(),
            destination: Destination { gid, qpn },
        };
        address.to_bytes()
    }

    /// The rings that the module parameters ask for, within the limits that the HCA advertises.
    pub(crate) fn default_rings(&self) -> Rings {
        Rings {
            rx: params::size(&params::RECEIVE_QUEUE).min(self.deepest_queue()),
            tx: params::size(&params::SEND_QUEUE).min(self.deepest_queue()),
        }
    }

    pub(crate) fn deepest_queue(&self) -> u32 {
        self.limits.queue_depth.min(self.limits.completions / 2)
    }

    /// The size of a send queue. A packet has at most 17 fragments and a head.
    pub(crate) fn send_queue_size(&self, depth: u32) -> Size {
        let sges = self.limits.max_send_sge.min(18);
        Size { depth, sges }
    }

    /// A buffer for datagrams of up to `mtu` bytes. The headers land apart, so that the payload fits
    /// a page, or half of one at the usual MTU of 2044.
    ///
    /// A datagram that overran its buffer would stop the queue pair, so a longer one must find room
    /// too. Its end goes to a spill buffer, if the HCA has an SGE for that.
    pub(crate) fn datagram_layout(&self, mtu: u32) -> Layout {
        let (head, longest) = (GRH_LEN + HEADER_LEN, self.receive_mtu as usize);
        let half = Layout {
            head,
            pages: 1,
            page_size: DATAGRAM_PAGE / 2,
            spill: longest.saturating_sub(DATAGRAM_PAGE / 2),
        };
        let is_possible = half.spill <= MAX_SPILL && half.sges() <= self.limits.max_recv_sge;
        if is_possible && (mtu as usize) < half.page_size {
            return half;
        }
        Layout {
            head,
            pages: longest.div_ceil(DATAGRAM_PAGE),
            page_size: DATAGRAM_PAGE,
            spill: 0,
        }
    }

    /// The most SGEs in a datagram's buffer, at any MTU.
    pub(crate) fn datagram_sges(&self) -> u32 {
        let sges = |mtu| self.datagram_layout(mtu).sges();
        sges(0).max(sges(self.receive_mtu))
    }

    /// The most SGEs that a connection's buffer may have.
    fn connected_sges(&self) -> usize {
        match self.limits.shared_depth {
            0 => self.limits.max_recv_sge as usize,
            _ => self.limits.max_srq_sge as usize,
        }
    }

    /// The size of a connection's buffer. As in `ib_ipoib`, it is at most a single page for each SGE.
    fn connected_size(&self) -> usize {
        let pages = (MAX_MTU as usize).div_ceil(PAGE_SIZE);
        pages.min(self.connected_sges()) * PAGE_SIZE
    }

    /// A connection's buffer is a few large pages, since each page costs both us and the stack. None
    /// need be found in a poll: a message that cannot have one is copied to small pages.
    pub(crate) fn connected_layout(&self) -> Layout {
        let size = self.connected_size();
        // Where the machine's page is larger than ours, an HCA with few SGEs needs whole ones.
        let page_size = match size.div_ceil(LARGE_PAGE) <= self.connected_sges() {
            true => LARGE_PAGE,
            false => PAGE_SIZE,
        };
        Layout {
            head: 0,
            pages: size.div_ceil(page_size),
            page_size,
            spill: 0,
        }
    }

    /// The largest MTU of connected mode, if the port can do it. Like 65520, it is 16 short of its
    /// buffer.
    pub(crate) fn connected_mtu(&self) -> Option<u32> {
        let mtu = self.connected_size().checked_sub(16)?;
        self.verbs.can_connect().then_some(MAX_MTU.min(mtu as u32))
    }
}
