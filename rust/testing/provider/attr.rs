// SPDX-License-Identifier: GPL-2.0

//! The plain values that pass between the RDMA core and a provider.

use kernel::prelude::*;

/// A global identifier, in network order.
pub type Gid = [u8; 16];

/// A management datagram, in network order.
pub type Mad = [u8; 256];

/// A global route header, in network order. Every UD receive buffer starts with room for one.
pub type Grh = [u8; 40];

/// The most entries in one work queue.
pub const MAX_QUEUE_DEPTH: u32 = 32768;

/// The most entries in one completion queue.
pub const MAX_CQ_DEPTH: u32 = 1 << 20;

/// What is fixed when a device is registered.
#[derive(Clone, Copy)]
pub struct DeviceAttr {
    /// The node GUID.
    pub guid: u64,
    /// The IEEE identifier of the vendor.
    pub vendor: u32,
    /// The number of ports.
    pub ports: u8,
    /// The ports are RoCE ports, not InfiniBand ones.
    pub ethernet: bool,
    /// Consumers give kernel addresses instead of mapping their buffers.
    pub virtual_dma: bool,
    /// A consumer that breaks a rule causes a kernel warning, beside the count and the log line.
    pub warn_on_misuse: bool,
    /// The most scatter-gather entries in a request on a QP.
    pub max_sge: u8,
    /// The most scatter-gather entries in a request on an SRQ, or `None` without SRQs.
    pub max_srq_sge: Option<u8>,
    /// The length of each port's P_Key table.
    pub pkeys: u16,
    /// The length of each port's GID table.
    pub gids: u8,
    /// The most multicast attachments.
    pub max_attachments: u32,
    /// The number of virtual functions.
    pub functions: u8,
    /// UD QPs make and verify the checksums of IPv4.
    pub checksum: bool,
    /// A QP that was not made for segmentation ignores a request for checksums, as on mlx5.
    pub checksum_needs_lso: bool,
    /// UD QPs can be made to segment TCP.
    pub tso: bool,
    /// UD QPs can be made not to receive their own multicasts.
    pub block_loopback: bool,
    /// Completion events can be moderated.
    pub moderation: bool,
    /// The most blocks of 64 bytes in a send queue, if it is sized as on mlx5.
    pub send_queue_blocks: Option<u32>,
    /// It has device-managed flow steering, so a UD QP can be marked as a network interface's.
    pub flow_steering: bool,
    /// It offers an IPoIB data path of its own, of the kind that hfi1 has.
    pub rdma_netdev: bool,
    /// The queues in each direction that it asks for there.
    pub netdev_queues: u32,
    /// As on mlx5, `ethtool -L` can give such a device more receive queues than a new one gets.
    pub netdev_channels: bool,
    /// The `enum rdma_driver_id` that it claims.
    pub driver_id: u32,
}

impl DeviceAttr {
    /// Returns `max_qp_wr`. Like mlx5, it assumes that a send takes four blocks.
    #[inline]
    pub(crate) fn queue_depth(&self) -> u32 {
        let claimed = self.send_queue_blocks.map(|blocks| blocks / 4);
        claimed.unwrap_or(u32::MAX).min(MAX_QUEUE_DEPTH)
    }

    /// Returns whether a send queue fits: a send takes 96 bytes and 16 for each SGE, in whole
    /// blocks, and the queue is a power of two.
    #[inline]
    pub(crate) fn fits_send_queue(&self, cap: &sys::ib_qp_cap) -> bool {
        let each = (96 + 16 * u64::from(cap.max_send_sge)).div_ceil(64);
        let needed = (each * u64::from(cap.max_send_wr)).next_power_of_two();
        self.send_queue_blocks
            .is_none_or(|blocks| needed <= blocks.into())
    }
}

/// What an administrator sets on a virtual function.
#[derive(Clone, Copy)]
pub enum FunctionChange {
    /// Whether its link is forced up or down, or follows the port's.
    Link(Option<bool>),
    /// Its node GUID.
    NodeGuid(u64),
    /// Its port GUID.
    PortGuid(u64),
}

/// What is fixed when a QP is made.
#[derive(Clone, Copy)]
pub struct QpInit {
    /// The transport.
    pub kind: QpKind,
    /// The port of QP0 or QP1, whose numbers are fixed.
    pub port: u8,
    /// It does not receive its own multicasts.
    pub block_loopback: bool,
}

/// The send that a QP is to carry out next.
#[derive(Clone, Copy)]
pub struct SendRequest {
    /// The length of the message.
    pub len: u32,
    /// It asks for a solicited event.
    pub solicited: bool,
    /// The adapter is to make its IP and transport checksums.
    pub checksum: bool,
    /// Where a datagram goes.
    pub address: Address,
    /// The QP that a datagram goes to.
    pub qpn: u32,
    /// The Q_Key of a datagram.
    pub qkey: u32,
    /// The P_Key index of a datagram from QP1.
    pub pkey_index: u16,
    /// The P_Key of a packet of the QP's network device. If that fails, the QP carries on.
    pub netdev_pkey: Option<u16>,
}

/// The most bytes of headers in a send that is to be segmented.
pub const MAX_HEADERS: usize = 128;

/// How a send is to be cut into packets.
#[derive(Clone, Copy)]
pub struct Segmentation {
    pub(crate) headers: [u8; MAX_HEADERS],
    pub(crate) len: u8,
    /// The most bytes of the send in one packet. It is not zero.
    pub size: u16,
}

impl Segmentation {
    /// Returns the headers, of which each packet starts with a copy.
    #[inline]
    pub fn headers(&self) -> &[u8] {
        self.headers.get(..self.len.into()).unwrap_or_default()
    }
}

/// The state of a port. Codes are those of `struct ib_port_attr`.
#[derive(Clone, Copy)]
pub struct PortAttr {
    /// The logical state.
    pub state: u8,
    /// The physical state.
    pub physical_state: u8,
    /// The code of the largest MTU.
    pub max_mtu: u8,
    /// The code of the MTU in use.
    pub active_mtu: u8,
    /// The largest packet in bytes, if no MTU code stands for it, and otherwise zero.
    pub physical_mtu: u32,
    /// The code of the link's width.
    pub width: u8,
    /// The code of a lane's speed.
    pub speed: u16,
    /// CapabilityMask.
    pub capabilities: u32,
    /// CapabilityMask2.
    pub capabilities2: u16,
    /// The base LID.
    pub lid: u16,
    /// The number of low LID bits that select a path.
    pub lmc: u8,
    /// The LID of the subnet manager.
    pub sm_lid: u16,
    /// The service level that reaches the subnet manager.
    pub sm_sl: u8,
    /// The exponent of the subnet's propagation delay.
    pub subnet_timeout: u8,
}

/// A change on a port.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum PortEvent {
    /// The port became active.
    Active = sys::IB_EVENT_PORT_ACTIVE,
    /// The port is no longer active.
    Error = sys::IB_EVENT_PORT_ERR,
    /// The LID or LMC changed.
    Lid = sys::IB_EVENT_LID_CHANGE,
    /// The P_Key table changed.
    PKey = sys::IB_EVENT_PKEY_CHANGE,
    /// The address of the subnet manager changed.
    Sm = sys::IB_EVENT_SM_CHANGE,
    /// The GID changed.
    Gid = sys::IB_EVENT_GID_CHANGE,
    /// The subnet manager asks clients to register again.
    Reregister = sys::IB_EVENT_CLIENT_REREGISTER,
}

/// An asynchronous event of a QP.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum QpEvent {
    /// The first message arrived in the ready-to-receive state.
    Established = sys::IB_EVENT_COMM_EST,
    /// The QP is in the error state and takes no more from its SRQ.
    LastWqe = sys::IB_EVENT_QP_LAST_WQE_REACHED,
}

/// The part of an address that goes into a global route header.
#[derive(Clone, Copy)]
pub struct GlobalRoute {
    /// The destination.
    pub gid: Gid,
    /// The source, as an index into the port's GID table.
    pub source_index: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

/// An address vector.
#[derive(Clone, Copy, Default)]
pub struct Address {
    /// The destination LID.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source LID.
    pub path_bits: u8,
    /// The code of the highest rate to send at.
    pub static_rate: u8,
    /// The local port.
    pub port: u8,
    /// Present if packets carry a global route header.
    pub global: Option<GlobalRoute>,
}

impl Address {
    #[inline]
    pub(crate) fn from_c(attr: &sys::rdma_ah_attr) -> Result<Self> {
        if attr.type_ != sys::RDMA_AH_ATTR_TYPE_IB || attr.sl > 15 {
            return Err(EINVAL);
        }
        // SAFETY: The type, which was checked above, says that this member is in use.
        let ib = unsafe { sys::member!(rdma_ah_attr.ib).get(attr) };
        // SAFETY: Both members of the union are 16 plain bytes.
        let gid = unsafe { attr.grh.dgid.raw };
        let has_grh = u32::from(attr.ah_flags) & sys::IB_AH_GRH != 0;
        Ok(Self {
            lid: ib.dlid,
            sl: attr.sl,
            path_bits: ib.src_path_bits,
            static_rate: attr.static_rate,
            port: attr.port_num.try_into()?,
            global: has_grh.then_some(GlobalRoute {
                gid,
                source_index: attr.grh.sgid_index,
                flow_label: attr.grh.flow_label,
                hop_limit: attr.grh.hop_limit,
                traffic_class: attr.grh.traffic_class,
            }),
        })
    }

    #[inline]
    pub(crate) fn to_c(self) -> sys::rdma_ah_attr {
        let mut attr = sys::rdma_ah_attr {
            type_: sys::RDMA_AH_ATTR_TYPE_IB,
            sl: self.sl,
            static_rate: self.static_rate,
            port_num: self.port.into(),
            ..Default::default()
        };
        let ib = sys::ib_ah_attr {
            dlid: self.lid,
            src_path_bits: self.path_bits,
        };
        sys::member!(rdma_ah_attr.ib).set(&mut attr, ib);
        if let Some(route) = self.global {
            attr.ah_flags = sys::IB_AH_GRH as u8;
            attr.grh.dgid.raw = route.gid;
            attr.grh.sgid_index = route.source_index;
            attr.grh.flow_label = route.flow_label;
            attr.grh.hop_limit = route.hop_limit;
            attr.grh.traffic_class = route.traffic_class;
        }
        attr
    }
}

/// The transport of a QP.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum QpKind {
    /// QP0, for subnet management.
    Smi = sys::IB_QPT_SMI,
    /// QP1, for general services.
    Gsi = sys::IB_QPT_GSI,
    /// Unreliable datagram.
    Ud = sys::IB_QPT_UD,
    /// Reliable connection.
    Rc = sys::IB_QPT_RC,
}

impl QpKind {
    #[inline]
    pub(crate) fn from_c(kind: sys::ib_qp_type) -> Result<Self> {
        [Self::Smi, Self::Gsi, Self::Ud, Self::Rc]
            .into_iter()
            .find(|known| *known as u32 == kind)
            .ok_or(EOPNOTSUPP)
    }

    /// Returns whether this is QP0 or QP1.
    #[inline]
    pub fn is_management(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi)
    }
}

/// The state of a QP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum QpState {
    /// Takes no requests.
    #[default]
    Reset = sys::IB_QPS_RESET,
    /// Takes receives, but no packets.
    Init = sys::IB_QPS_INIT,
    /// Receives.
    ReadyToReceive = sys::IB_QPS_RTR,
    /// Receives and sends.
    ReadyToSend = sys::IB_QPS_RTS,
    /// Receives, and flushes sends.
    SendError = sys::IB_QPS_SQE,
    /// Flushes every request.
    Error = sys::IB_QPS_ERR,
}

impl QpState {
    #[inline]
    fn from_c(state: sys::ib_qp_state) -> Result<Self> {
        use QpState::*;
        [Reset, Init, ReadyToReceive, ReadyToSend, SendError, Error]
            .into_iter()
            .find(|known| *known as u32 == state)
            .ok_or(EOPNOTSUPP)
    }

    /// Returns whether packets are taken in.
    #[inline]
    pub fn receives(self) -> bool {
        matches!(
            self,
            Self::ReadyToReceive | Self::ReadyToSend | Self::SendError
        )
    }
}

/// The attributes of a QP that can be modified.
#[derive(Clone, Copy, Default)]
pub struct QpAttr {
    /// The state.
    pub state: QpState,
    /// The local port.
    pub port: u8,
    /// The index of the P_Key in that port's table.
    pub pkey_index: u16,
    /// The Q_Key of a datagram QP.
    pub qkey: u32,
    /// Where the other end of a connection is.
    pub address: Address,
    /// The QP at the other end.
    pub remote_qpn: u32,
    /// The code of the path's MTU.
    pub path_mtu: u8,
    /// The sequence number of the next packet sent.
    pub send_psn: u32,
    /// The sequence number of the next packet expected.
    pub receive_psn: u32,
    /// The exponent of the time to wait for an acknowledgement; 0 is for ever.
    pub timeout: u8,
    /// How often a lost message is sent again.
    pub retries: u8,
    /// How often a message is sent again after a receiver-not-ready NAK; 7 is for ever.
    pub rnr_retries: u8,
    /// The code of the delay that this QP's receiver-not-ready NAKs ask for.
    pub rnr_timer: u8,
}

impl QpAttr {
    /// Returns these attributes with those that `mask` selects taken from `new`.
    #[inline]
    pub(crate) fn modified(mut self, new: &sys::ib_qp_attr, mask: u32) -> Result<Self> {
        macro_rules! take {
            ($($bit:ident: $field:ident = $value:expr;)*) => {
                $(if mask & sys::$bit != 0 { self.$field = $value; })*
            };
        }
        let at_most = |value: u8, limit: u8| (value <= limit).then_some(value).ok_or(EINVAL);
        take! {
            IB_QP_STATE: state = QpState::from_c(new.qp_state)?;
            IB_QP_PORT: port = new.port_num.try_into()?;
            IB_QP_PKEY_INDEX: pkey_index = new.pkey_index;
            IB_QP_QKEY: qkey = new.qkey;
            IB_QP_AV: address = Address::from_c(&new.ah_attr)?;
            IB_QP_DEST_QPN: remote_qpn = new.dest_qp_num;
            IB_QP_PATH_MTU: path_mtu = at_most(new.path_mtu.try_into()?, 5)?;
            IB_QP_SQ_PSN: send_psn = new.sq_psn;
            IB_QP_RQ_PSN: receive_psn = new.rq_psn;
            IB_QP_TIMEOUT: timeout = at_most(new.timeout, 31)?;
            IB_QP_RETRY_CNT: retries = at_most(new.retry_cnt, 7)?;
            IB_QP_RNR_RETRY: rnr_retries = at_most(new.rnr_retry, 7)?;
            IB_QP_MIN_RNR_TIMER: rnr_timer = at_most(new.min_rnr_timer, 31)?;
        }
        Ok(self)
    }

    #[inline]
    pub(crate) fn to_c(self, cap: sys::ib_qp_cap) -> sys::ib_qp_attr {
        sys::ib_qp_attr {
            qp_state: self.state as u32,
            cur_qp_state: self.state as u32,
            port_num: self.port.into(),
            pkey_index: self.pkey_index,
            qkey: self.qkey,
            ah_attr: self.address.to_c(),
            dest_qp_num: self.remote_qpn,
            path_mtu: self.path_mtu.into(),
            sq_psn: self.send_psn,
            rq_psn: self.receive_psn,
            timeout: self.timeout,
            retry_cnt: self.retries,
            rnr_retry: self.rnr_retries,
            min_rnr_timer: self.rnr_timer,
            cap,
            ..Default::default()
        }
    }
}
