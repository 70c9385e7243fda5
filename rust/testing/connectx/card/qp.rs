// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their states, their groups, and flushing them.

use super::{
    cq::{Cqe, Syndrome},
    eq::Event,
    objects::{Kind, Refusal},
    receive::{Buffer, ReceiveQueue},
    send::{self, Format, SendQueue, Wqe},
    Card, Timer,
};
use crate::{
    ifc::{layout::*, BigEndian, Field},
    memory::{Pages, Ring},
};
use anyhow::{bail, ensure, Context, Result};
use std::time::{Duration, Instant};

/// How soon a receive that is posted to a QP in error is flushed.
const FLUSH_INTERVAL: Duration = Duration::from_millis(5);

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

enum Receives {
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
    sends: Option<SendQueue>,
    receives: Receives,
    pub attempts: Attempts,
    is_established: bool,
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
    fn new(input: &[u8]) -> Result<Self> {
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

impl Card {
    pub(super) fn create_qp(&mut self, input: &[u8]) -> Result<u32> {
        let qp = Qp::new(input)?;
        let mut uses = Vec::new();
        if !matches!(qp.service, Service::Underlay | Service::Umr) {
            uses.push((Kind::Pd, qp.pd()));
        }
        if qp.service != Service::Underlay {
            uses.push((Kind::Cq, get!(qp.context, qpc.cqn_snd)));
            uses.push((Kind::Cq, get!(qp.context, qpc.cqn_rcv)));
        }
        if let Receives::Shared(srq) = qp.receives {
            uses.push((Kind::Srq, srq));
        }
        let number = self.context.objects.create(Kind::Qp, &uses)?;
        self.context.qps.insert(number, qp);
        Ok(number)
    }

    pub fn qp(&mut self, number: u32) -> Result<&mut Qp> {
        self.context
            .qps
            .get_mut(&number)
            .with_context(|| format!("QP {number:#x} does not exist"))
    }

    pub(super) fn reset_qp(&mut self, number: u32) -> Result<()> {
        self.stop_timer(Timer::Flush(number));
        self.stop_timer(Timer::Resend(number));
        let qp = self.qp(number)?;
        (qp.state, qp.attempts, qp.is_established) = (State::Reset, Attempts::default(), false);
        if let Some(sends) = &mut qp.sends {
            sends.reset();
        }
        if let Receives::PerQp(receives) = &mut qp.receives {
            receives.reset();
        }
        Ok(())
    }

    /// Puts a QP in error, which flushes both of its queues.
    pub fn fail_qp(&mut self, number: u32) -> Result<()> {
        let qp = self.qp(number)?;
        if std::mem::replace(&mut qp.state, State::Error) == State::Error {
            return Ok(());
        }
        let is_shared = matches!(qp.receives, Receives::Shared(_));
        self.flush_sends(number)?;
        if is_shared {
            return self.report_qp_event(Event::LastReceive, number);
        }
        self.flush_receives(number)
    }

    pub fn flush_sends(&mut self, number: u32) -> Result<()> {
        while let Some(wqe) = self.next_send(number)? {
            self.finish_send(number, &wqe, Err(Syndrome::Flushed))?;
        }
        Ok(())
    }

    pub fn flush_receives(&mut self, number: u32) -> Result<()> {
        while let Some(buffer) = self.take_receive(number)? {
            let cqe = self.received(number, &buffer, 0)?.failed(Syndrome::Flushed);
            self.finish_receive(number, cqe)?;
        }
        self.start_timer(Timer::Flush(number), FLUSH_INTERVAL);
        Ok(())
    }

    pub fn next_send(&self, number: u32) -> Result<Option<Wqe>> {
        let sends = self
            .context
            .qps
            .get(&number)
            .and_then(|qp| qp.sends.as_ref());
        sends.map_or(Ok(None), |sends| sends.peek(&self.memory, number))
    }

    /// Removes the oldest request from the send queue, and completes it if it failed or asks.
    pub fn finish_send(
        &mut self,
        number: u32,
        wqe: &Wqe,
        outcome: Result<(), Syndrome>,
    ) -> Result<()> {
        self.counters.send_wrs += 1;
        let qp = self.qp(number)?;
        qp.attempts = Attempts::default();
        qp.sends
            .as_mut()
            .context("the QP has no send queue")?
            .pop(wqe);
        let (cq, cqe) = (
            get!(qp.context, qpc.cqn_snd),
            Cqe::sent(number, wqe.opcode(), wqe.counter()),
        );
        match outcome {
            Ok(()) if wqe.is_signalled() => self.complete(cq, cqe),
            Ok(()) => Ok(()),
            Err(syndrome) => self.complete(cq, cqe.failed(syndrome)),
        }
    }

    pub fn take_receive(&mut self, number: u32) -> Result<Option<Buffer>> {
        let queue = match self.context.qps.get_mut(&number).map(|qp| &mut qp.receives) {
            Some(Receives::PerQp(queue)) => Some(queue),
            Some(Receives::Shared(srq)) => self.context.srqs.get_mut(srq),
            _ => None,
        };
        queue.map_or(Ok(None), |queue| {
            queue.take(&self.memory, &mut self.counters)
        })
    }

    /// Starts the completion of a receive.
    pub fn received(&mut self, number: u32, buffer: &Buffer, len: usize) -> Result<Cqe> {
        let srq = match self.qp(number)?.receives {
            Receives::Shared(srq) => srq,
            _ => 0,
        };
        Ok(Cqe::received(number, srq, buffer.counter, len))
    }

    pub fn finish_receive(&mut self, number: u32, cqe: Cqe) -> Result<()> {
        let cq = get!(self.qp(number)?.context, qpc.cqn_rcv);
        self.complete(cq, cqe)
    }

    /// Tells the driver of the first packet that an RC QP gets before it is ready to send.
    pub fn note_packet(&mut self, number: u32) -> Result<()> {
        let qp = self.qp(number)?;
        if qp.state == State::ReadyToReceive && !std::mem::replace(&mut qp.is_established, true) {
            self.report_qp_event(Event::Established, number)?;
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let service = self.qp(number)?.service;
        ensure!(
            matches!(service, Service::Ud | Service::Underlay),
            "a {service:?} QP cannot join a group"
        );
        let gid = bytes!(input, attach_to_mcg_in.multicast_gid).array(0);
        self.context.groups.entry(gid).or_default().insert(number);
        Ok(())
    }

    pub(super) fn detach(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let gid = bytes!(input, detach_from_mcg_in.multicast_gid).array(0);
        let group = self.context.groups.get_mut(&gid);
        ensure!(
            group.is_some_and(|qps| qps.remove(&number)),
            "QP {number:#x} is not in that group"
        );
        self.context.groups.retain(|_, qps| !qps.is_empty());
        Ok(())
    }
}
