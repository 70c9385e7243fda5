// SPDX-License-Identifier: GPL-2.0

//! Every command that the card knows.

use super::{
    mkey::END_OF_LIST_KEY,
    objects::{Kind, Refusal},
    Card, Phase,
};
use crate::ifc::{layout::*, BigEndian};
use anyhow::{bail, ensure, Result};

/// Where a command that creates an object returns its number, and where most others name it.
const NUMBER: usize = 8;

impl Card {
    pub(super) fn execute(&mut self, opcode: u32, input: &[u8], output: &mut [u8]) -> Result<()> {
        match opcode {
            MLX5_CMD_OP_ENABLE_HCA | MLX5_CMD_OP_SET_ISSI => {}
            MLX5_CMD_OP_QUERY_ISSI => set!(
                output,
                query_issi_out {
                    supported_issi_dw0: 0b10
                }
            ),
            // The card keeps its state outside the guest, and so asks for no pages.
            MLX5_CMD_OP_QUERY_PAGES => {}
            // An older driver then gives it an empty list of them.
            MLX5_CMD_OP_MANAGE_PAGES => ensure!(
                get!(input, manage_pages_in.input_num_entries) == 0,
                "the card has asked for no pages"
            ),
            MLX5_CMD_OP_QUERY_HCA_CAP => self.query_capabilities(input, output)?,
            MLX5_CMD_OP_SET_HCA_CAP => self.set_capabilities(input)?,
            MLX5_CMD_OP_QUERY_ADAPTER => {
                set!(output, query_adapter_out { query_adapter_struct.ieee_vendor_id: 0x0002c9 });
                bytes!(
                    output,
                    query_adapter_out.query_adapter_struct.vsd_contd_psid
                )
                .put(0, b"EMULATED");
            }
            MLX5_CMD_OP_ACCESS_REG => self.vport.access_register(input, output)?,
            MLX5_CMD_OP_INIT_HCA => self.context.phase = Phase::Running,
            MLX5_CMD_OP_DISABLE_HCA => self.reset(),
            _ => {
                ensure!(self.is_running(), "the card is not initialised");
                self.execute_while_running(opcode, input, output)?;
            }
        }
        Ok(())
    }

    fn execute_while_running(
        &mut self,
        opcode: u32,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        if let Some(number) = self.create(opcode, input)? {
            output.put32(NUMBER, number);
            return Ok(());
        }
        let number = input.be32(NUMBER) & 0xff_ffff;
        if let Some(kind) = destroyed_by(opcode) {
            return self.destroy(kind, number);
        }
        let context = &mut self.context;
        match opcode {
            MLX5_CMD_OP_TEARDOWN_HCA => {
                context.phase = Phase::Starting;
                std::mem::take(&mut context.objects).require_none()?;
            }
            MLX5_CMD_OP_QUERY_SPECIAL_CONTEXTS => {
                set!(
                    output,
                    query_special_contexts_out {
                        terminate_scatter_list_mkey: END_OF_LIST_KEY
                    }
                );
            }
            MLX5_CMD_OP_QUERY_Q_COUNTER => {
                set!(
                    output,
                    query_q_counter_out {
                        out_of_buffer: self.counters.drop_no_buffer
                    }
                );
            }

            // `ethtool -S` asks for these. The card does not keep them, so they stay at zero.
            MLX5_CMD_OP_QUERY_VPORT_COUNTER => {}
            MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT => self.vport.query(output),
            MLX5_CMD_OP_MODIFY_HCA_VPORT_CONTEXT => self.vport.modify(input),
            MLX5_CMD_OP_QUERY_HCA_VPORT_GID => self.vport.query_gid(input, output)?,
            MLX5_CMD_OP_QUERY_HCA_VPORT_PKEY => self.vport.query_pkey(input, output)?,
            MLX5_CMD_OP_MAD_IFC => self.answer_local_mad(input, output),

            MLX5_CMD_OP_MODIFY_CQ => self.modify_cq(number, input)?,
            MLX5_CMD_OP_RST2INIT_QP
            | MLX5_CMD_OP_INIT2INIT_QP
            | MLX5_CMD_OP_INIT2RTR_QP
            | MLX5_CMD_OP_RTR2RTS_QP
            | MLX5_CMD_OP_RTS2RTS_QP
            | MLX5_CMD_OP_SQERR2RTS_QP => self.qp(number)?.advance(opcode, input)?,
            MLX5_CMD_OP_2ERR_QP => self.fail_qp(number)?,
            MLX5_CMD_OP_2RST_QP => self.reset_qp(number)?,
            MLX5_CMD_OP_QUERY_QP => self.qp(number)?.query(output),
            MLX5_CMD_OP_ATTACH_TO_MCG => self.attach(number, input)?,
            MLX5_CMD_OP_DETACH_FROM_MCG => self.detach(number, input)?,

            MLX5_CMD_OP_MODIFY_SQ => context.channels.modify_sq(number, input)?,
            MLX5_CMD_OP_MODIFY_RQ => context.channels.modify_rq(number, input)?,
            MLX5_CMD_OP_MODIFY_TIR => context.channels.modify_tir(number, input)?,
            MLX5_CMD_OP_MODIFY_RQT => {
                context
                    .channels
                    .modify_rqt(&mut context.objects, number, input)?
            }
            MLX5_CMD_OP_MODIFY_FLOW_TABLE => context.steering.modify_table(input)?,
            MLX5_CMD_OP_SET_FLOW_TABLE_ROOT => {
                context.steering.set_root(&context.objects, input)?
            }
            MLX5_CMD_OP_SET_FLOW_TABLE_ENTRY => {
                context.steering.set_entry(&mut context.objects, input)?
            }
            MLX5_CMD_OP_DELETE_FLOW_TABLE_ENTRY => {
                context.steering.delete_entry(&mut context.objects, input)?
            }
            MLX5_CMD_OP_DESTROY_FLOW_GROUP => context
                .steering
                .destroy_group(&mut context.objects, input)?,
            MLX5_CMD_OP_DESTROY_FLOW_TABLE => context
                .steering
                .destroy_table(&mut context.objects, input)?,
            _ => bail!("the card does not know it"),
        }
        Ok(())
    }

    /// Returns the number of the new object, or `None` if this command makes none.
    fn create(&mut self, opcode: u32, input: &[u8]) -> Result<Option<u32>> {
        let context = &mut self.context;
        let objects = &mut context.objects;
        let number = match opcode {
            MLX5_CMD_OP_ALLOC_UAR => objects.create(Kind::Uar, &[]),
            MLX5_CMD_OP_ALLOC_PD => objects.create(Kind::Pd, &[]),
            MLX5_CMD_OP_ALLOC_TRANSPORT_DOMAIN => objects.create(Kind::TransportDomain, &[]),
            MLX5_CMD_OP_ALLOC_Q_COUNTER => objects.create(Kind::QueueCounter, &[]),
            MLX5_CMD_OP_CREATE_MKEY => self.create_mkey(input),
            MLX5_CMD_OP_CREATE_EQ => self.create_eq(input),
            MLX5_CMD_OP_CREATE_CQ => self.create_cq(input),
            MLX5_CMD_OP_CREATE_RMP => self.create_srq(input),
            MLX5_CMD_OP_CREATE_QP => self.create_qp(input),
            // mlx5_ib makes these for itself, and nothing is ever received through them.
            MLX5_CMD_OP_ALLOC_XRCD => objects.create(Kind::XrcDomain, &[]),
            MLX5_CMD_OP_CREATE_XRC_SRQ => objects.create(Kind::XrcSrq, &[]),

            MLX5_CMD_OP_CREATE_SQ => context.channels.create_sq(objects, input),
            MLX5_CMD_OP_CREATE_RQ if self.refuses_rqs => bail!(Refusal::LimitReached),
            MLX5_CMD_OP_CREATE_RQ => context.channels.create_rq(objects, input),
            MLX5_CMD_OP_CREATE_TIS => context.channels.create_tis(objects, input),
            MLX5_CMD_OP_CREATE_TIR => context.channels.create_tir(objects, input),
            MLX5_CMD_OP_CREATE_RQT => context.channels.create_rqt(objects, input),
            MLX5_CMD_OP_CREATE_FLOW_TABLE => context.steering.create_table(objects, input),
            MLX5_CMD_OP_CREATE_FLOW_GROUP => context.steering.create_group(objects, input),
            _ => return Ok(None),
        };
        number.map(Some)
    }

    fn destroy(&mut self, kind: Kind, number: u32) -> Result<()> {
        if kind == Kind::Qp {
            let is_attached = self
                .context
                .groups
                .values()
                .any(|qps| qps.contains(&number));
            ensure!(!is_attached, "QP {number:#x} is still attached to a group");
            self.reset_qp(number)?;
        }
        let context = &mut self.context;
        context.objects.destroy((kind, number))?;
        match kind {
            Kind::Mkey => _ = context.mkeys.remove(&number),
            Kind::Eq => _ = context.eqs.remove(&number),
            Kind::Cq => _ = context.cqs.remove(&number),
            Kind::Srq => _ = context.srqs.remove(&number),
            Kind::Qp => _ = context.qps.remove(&number),
            _ => context.channels.forget((kind, number)),
        }
        Ok(())
    }
}

fn destroyed_by(opcode: u32) -> Option<Kind> {
    Some(match opcode {
        MLX5_CMD_OP_DEALLOC_UAR => Kind::Uar,
        MLX5_CMD_OP_DEALLOC_PD => Kind::Pd,
        MLX5_CMD_OP_DEALLOC_TRANSPORT_DOMAIN => Kind::TransportDomain,
        MLX5_CMD_OP_DEALLOC_Q_COUNTER => Kind::QueueCounter,
        MLX5_CMD_OP_DEALLOC_XRCD => Kind::XrcDomain,
        MLX5_CMD_OP_DESTROY_XRC_SRQ => Kind::XrcSrq,
        MLX5_CMD_OP_DESTROY_MKEY => Kind::Mkey,
        MLX5_CMD_OP_DESTROY_EQ => Kind::Eq,
        MLX5_CMD_OP_DESTROY_CQ => Kind::Cq,
        MLX5_CMD_OP_DESTROY_RMP => Kind::Srq,
        MLX5_CMD_OP_DESTROY_QP => Kind::Qp,
        MLX5_CMD_OP_DESTROY_SQ => Kind::Sq,
        MLX5_CMD_OP_DESTROY_RQ => Kind::Rq,
        MLX5_CMD_OP_DESTROY_TIS => Kind::Tis,
        MLX5_CMD_OP_DESTROY_TIR => Kind::Tir,
        MLX5_CMD_OP_DESTROY_RQT => Kind::Rqt,
        _ => return None,
    })
}
