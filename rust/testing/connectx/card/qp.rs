// SPDX-License-Identifier: GPL-2.0

//! A queue pair: its attributes, its states and its queues.

use super::{
    objects::Refusal,
    receive::ReceiveQueue,
    send::{self, Format, SendQueue},
};
use crate::{
    ifc::{layout::*, Field},
    memory::{Pages, Ring},
};
use anyhow::{bail, ensure, Result};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Rc,
    Ud,
    /// It gives an enhanced interface its QPN and its groups, and has no queues of its own.
    Underlay,
    Qp0,
    Qp1,
    /// A UD QP through which mlx5_ib sends as QP1. It has one for each P_Key.
    Qp1Sender,
    /// An older mlx5_ib makes one at the start, to change memory keys. IPoIB gives it no work.
    Umr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    Error = 6,
}

pub(super) enum Receives {
    PerQp(ReceiveQueue),
    Shared(u32),
    None,
}

/// How an RC QP's oldest request is getting on.
#[derive(Default)]
pub struct Attempts {
    pub timeouts: u32,
    pub rnr_naks: u32,
    pub not_before: Option<Instant>,
}

pub struct Qp {
    pub service: Service,
    pub state: State,
    /// The QP context, which holds the attributes.
    pub context: Vec<u8>,
    pub(super) sends: Option<SendQueue>,
    pub(super) receives: Receives,
    pub attempts: Attempts,
    pub(super) is_established: bool,
}

fn service(context: &[u8]) -> Result<Service> {
    const ENHANCED: u32 = 2;

    Ok(match get!(context, qpc.st) {
        MLX5_QPC_ST_RC => Service::Rc,
        MLX5_QPC_ST_UD if get!(context, qpc.deth_sqpn) == 1 => Service::Qp1Sender,
        MLX5_QPC_ST_UD if get!(context, qpc.ulp_stateless_offload_mode) == ENHANCED => {
            Service::Underlay
        }
        MLX5_QPC_ST_UD => Service::Ud,
        MLX5_QPC_ST_QP0 => Service::Qp0,
        MLX5_QPC_ST_QP1 => Service::Qp1,
        MLX5_QPC_ST_REG_UMR => Service::Umr,
        other => bail!("there is no service type {other:#x}"),
    })
}

/// The attributes that a transition sets, always or because the driver selected them.
fn attributes(opcode: u32, selected: u32) -> Vec<Field> {
    let (pkey_index, qkey) = (
        field!(qpc.primary_address_path.pkey_index),
        field!(qpc.q_key),
    );
    let mut fields = match opcode {
        MLX5_CMD_OP_RST2INIT_QP => vec![pkey_index, qkey],
        MLX5_CMD_OP_INIT2RTR_QP => vec![
            field!(qpc.mtu),
            field!(qpc.remote_qpn),
            field!(qpc.next_rcv_psn),
            field!(qpc.min_rnr_nak),
            field!(qpc.primary_address_path.rlid),
            field!(qpc.primary_address_path.mlid),
            field!(qpc.primary_address_path.sl),
        ],
        MLX5_CMD_OP_RTR2RTS_QP => vec![
            field!(qpc.next_send_psn),
            field!(qpc.retry_count),
            field!(qpc.rnr_retry),
            field!(qpc.primary_address_path.ack_timeout),
        ],
        _ => Vec::new(),
    };
    let optional = [(4, pkey_index), (5, qkey), (6, field!(qpc.min_rnr_nak))];
    fields.extend(
        optional
            .iter()
            .filter(|(bit, _)| selected & (1 << bit) != 0)
            .map(|(_, field)| field),
    );
    fields
}

impl Qp {
    pub(super) fn new(input: &[u8]) -> Result<Self> {
        const OWN: u32 = 0;
        const SHARED: u32 = 1;

        let context = bytes!(input, create_qp_in.qpc).to_vec();
        let service = service(&context)?;
        let (mut sends, mut receives) = (None, Receives::None);
        if service != Service::Underlay {
            let pages = Pages {
                addresses: &from!(input, create_qp_in.pas),
                log_size_in_4k: get!(context, qpc.log_page_size),
            };
            let records = get64!(context, qpc.dbr_addr);
            let mut offset = 0;
            match get!(context, qpc.rq_type) {
                OWN => {
                    let log_stride = get!(context, qpc.log_rq_stride) + 4;
                    let ring = Ring::new(pages, 0, get!(context, qpc.log_rq_size), log_stride)?;
                    offset = u64::from(ring.size()) << log_stride;
                    receives =
                        Receives::PerQp(ReceiveQueue::new(ring, records, get!(context, qpc.pd)));
                }
                SHARED => receives = Receives::Shared(get!(context, qpc.srqn_rmpn_xrqn)),
                _ => {}
            }
            if get!(context, qpc.no_sq) == 0 {
                let log_size = get!(context, qpc.log_sq_size);
                sends = Some(SendQueue::new(
                    Ring::new(pages, offset, log_size, send::LOG_BLOCK)?,
                    records,
                ));
            }
        }
        Ok(Self {
            service,
            state: State::Reset,
            context,
            sends,
            receives,
            attempts: Attempts::default(),
            is_established: false,
        })
    }

    pub fn pd(&self) -> u32 {
        get!(self.context, qpc.pd)
    }

    pub fn pkey_index(&self) -> u32 {
        get!(self.context, qpc.primary_address_path.pkey_index)
    }

    pub fn qkey(&self) -> u32 {
        get!(self.context, qpc.q_key)
    }

    pub fn has_offloads(&self) -> bool {
        get!(self.context, qpc.ulp_stateless_offload_mode) != 0
    }

    pub fn format(&self) -> Format {
        match self.service {
            Service::Rc => Format::Connected,
            _ if self.has_offloads() => Format::Offloaded,
            _ => Format::Datagram,
        }
    }

    pub fn can_receive(&self) -> bool {
        matches!(
            self.state,
            State::ReadyToReceive | State::ReadyToSend | State::SendError
        )
    }

    pub(super) fn require_postable(&self) -> Result<()> {
        ensure!(self.service != Service::Umr, "the card has no UMR");
        let is_early = matches!(
            self.state,
            State::Reset | State::Init | State::ReadyToReceive
        );
        ensure!(
            !is_early,
            "a send was posted to a QP in the state {:?}",
            self.state
        );
        Ok(())
    }

    /// Makes one of the transitions that lead to RTS.
    pub(super) fn advance(&mut self, opcode: u32, input: &[u8]) -> Result<()> {
        self.state = match (opcode, self.state) {
            (MLX5_CMD_OP_RST2INIT_QP, State::Reset) | (MLX5_CMD_OP_INIT2INIT_QP, State::Init) => {
                State::Init
            }
            (MLX5_CMD_OP_INIT2RTR_QP, State::Init) => State::ReadyToReceive,
            (MLX5_CMD_OP_RTR2RTS_QP, State::ReadyToReceive)
            | (MLX5_CMD_OP_RTS2RTS_QP, State::ReadyToSend)
            | (MLX5_CMD_OP_SQERR2RTS_QP, State::SendError) => State::ReadyToSend,
            // The driver cannot know that a packet has just made the QP fail.
            (MLX5_CMD_OP_RTR2RTS_QP | MLX5_CMD_OP_RTS2RTS_QP, State::SendError | State::Error) => {
                bail!(Refusal::BadQpState)
            }
            (_, state) => bail!("the QP is in the state {state:?}"),
        };
        // Every transition's input has the same layout.
        let new = &bytes!(input, rst2init_qp_in.qpc);
        for field in attributes(opcode, get!(input, rst2init_qp_in.opt_param_mask)) {
            field.set(&mut self.context, field.get(new));
        }
        Ok(())
    }

    pub(super) fn query(&self, output: &mut [u8]) {
        let context = &mut bytes!(output, query_qp_out.qpc);
        context.copy_from_slice(&self.context);
        set!(context, qpc { state: self.state, primary_address_path.vhca_port_num: 1 });
    }
}
