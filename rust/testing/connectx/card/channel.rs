// SPDX-License-Identifier: GPL-2.0

//! The queues of enhanced IPoIB, and the objects that lead to them.
//!
//! An SQ sends in the name of the underlay QP that its TIS (transport interface, send) names. A TIR
//! (transport interface, receive) leads to one RQ, or by a hash to one of an RQT (RQ table).

use super::{
    objects::{Kind, Object, Objects},
    receive::{ring_of, ReceiveQueue},
    send::SendQueue,
};
use crate::{
    ifc::{layout::*, BigEndian},
    ip::Layout,
    rss::{self, Hash},
};
use anyhow::{ensure, Context, Result};
use std::collections::BTreeMap;

/// The states of an SQ, which are also those of an RQ.
const RESET: u32 = MLX5_SQC_STATE_RST;
const READY: u32 = MLX5_SQC_STATE_RDY;

pub struct Sq {
    pub queue: SendQueue,
    pub cq: u32,
    pub pd: u32,
    /// The control SQ of a channel has none, and carries only NOPs.
    pub underlay_qp: Option<u32>,
    state: u32,
}

pub struct Rq {
    pub queue: ReceiveQueue,
    pub cq: u32,
    state: u32,
}

#[derive(Default)]
pub struct Channels {
    pub sqs: BTreeMap<u32, Sq>,
    rqs: BTreeMap<u32, Rq>,
    /// The underlay QP of each TIS.
    tises: BTreeMap<u32, u32>,
    /// The context of each TIR.
    tirs: BTreeMap<u32, Vec<u8>>,
    rqts: BTreeMap<u32, Vec<u32>>,
}

fn rq_list(context: &[u8]) -> Result<Vec<u32>> {
    let len = get!(context, rqtc.rqt_actual_size) as usize;
    ensure!(len.is_power_of_two(), "an RQT has {len} entries");
    let entries = context[size_of::<rqtc>() / 8..].chunks_exact(4);
    Ok(entries.take(len).map(|entry| entry.be32(0)).collect())
}

fn as_objects(rqs: &[u32]) -> Vec<Object> {
    rqs.iter().map(|rq| (Kind::Rq, *rq)).collect()
}

fn change_state(state: &mut u32, expected: u32, new: u32) -> Result<()> {
    ensure!(
        *state == expected,
        "the queue is in state {state}, not {expected}"
    );
    *state = new;
    Ok(())
}

impl Channels {
    pub fn create_sq(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        let context = &from!(input, create_sq_in.ctx);
        let wq = &from!(context, sqc.wq);
        let tis = (get!(context, sqc.tis_lst_sz) > 0).then(|| get!(context, sqc.tis_num_0));
        let sq = Sq {
            queue: SendQueue::new(ring_of(wq)?, get64!(wq, wq.dbr_addr)),
            cq: get!(context, sqc.cqn),
            pd: get!(wq, wq.pd),
            underlay_qp: tis.and_then(|tis| self.tises.get(&tis).copied()),
            state: RESET,
        };
        let mut uses = vec![(Kind::Cq, sq.cq), (Kind::Pd, sq.pd)];
        uses.extend(tis.map(|tis| (Kind::Tis, tis)));
        let number = objects.create(Kind::Sq, &uses)?;
        self.sqs.insert(number, sq);
        Ok(number)
    }

    pub fn modify_sq(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let sq = self.sqs.get_mut(&number).context("the SQ does not exist")?;
        change_state(
            &mut sq.state,
            get!(input, modify_sq_in.sq_state),
            get!(input, modify_sq_in.ctx.state),
        )?;
        if sq.state == RESET {
            sq.queue.reset();
        }
        Ok(())
    }

    pub fn require_postable(&self, number: u32) -> Result<()> {
        let is_ready = self.sqs.get(&number).is_some_and(|sq| sq.state == READY);
        ensure!(
            is_ready,
            "{number:#x} is neither a QP nor an SQ that is ready"
        );
        Ok(())
    }

    pub fn create_rq(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        let wq = &from!(input, create_rq_in.ctx.wq);
        ensure!(
            get!(wq, wq.wq_type) == MLX5_WQ_TYPE_CYCLIC,
            "an RQ must be a ring"
        );
        let rq = Rq {
            queue: ReceiveQueue::from_context(wq)?,
            cq: get!(input, create_rq_in.ctx.cqn),
            state: RESET,
        };
        let number = objects.create(Kind::Rq, &[(Kind::Cq, rq.cq)])?;
        self.rqs.insert(number, rq);
        Ok(number)
    }

    pub fn modify_rq(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let rq = self.rqs.get_mut(&number).context("the RQ does not exist")?;
        change_state(
            &mut rq.state,
            get!(input, modify_rq_in.rq_state),
            get!(input, modify_rq_in.ctx.state),
        )?;
        if rq.state == RESET {
            rq.queue.reset();
        }
        Ok(())
    }

    pub fn create_tis(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        let qp = get!(input, create_tis_in.ctx.underlay_qpn);
        let mut uses = vec![(
            Kind::TransportDomain,
            get!(input, create_tis_in.ctx.transport_domain),
        )];
        uses.extend((qp != 0).then_some((Kind::Qp, qp)));
        let number = objects.create(Kind::Tis, &uses)?;
        self.tises.insert(number, qp);
        Ok(number)
    }

    pub fn create_tir(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        let context = &bytes!(input, create_tir_in.ctx);
        let target = match get!(context, tirc.disp_type) {
            MLX5_TIRC_DISP_TYPE_DIRECT => (Kind::Rq, get!(context, tirc.inline_rqn)),
            _ => (Kind::Rqt, get!(context, tirc.indirect_table)),
        };
        let domain = (Kind::TransportDomain, get!(context, tirc.transport_domain));
        let number = objects.create(Kind::Tir, &[target, domain])?;
        self.tirs.insert(number, context.to_vec());
        Ok(number)
    }

    pub fn modify_tir(&mut self, number: u32, input: &[u8]) -> Result<()> {
        let context = self
            .tirs
            .get_mut(&number)
            .context("the TIR does not exist")?;
        let new = &bytes!(input, modify_tir_in.ctx);
        if get!(input, modify_tir_in.bitmask.hash) == 1 {
            set!(
                context,
                tirc {
                    rx_hash_fn: get!(new, tirc.rx_hash_fn),
                    rx_hash_symmetric: get!(new, tirc.rx_hash_symmetric)
                }
            );
            for field in [
                field!(tirc.rx_hash_toeplitz_key),
                field!(tirc.rx_hash_field_selector_outer),
            ] {
                context[field.bytes()].copy_from_slice(&new[field.bytes()]);
            }
        }
        Ok(())
    }

    pub fn create_rqt(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        let rqs = rq_list(&from!(input, create_rqt_in.rqt_context))?;
        let number = objects.create(Kind::Rqt, &as_objects(&rqs))?;
        self.rqts.insert(number, rqs);
        Ok(number)
    }

    pub fn modify_rqt(&mut self, objects: &mut Objects, number: u32, input: &[u8]) -> Result<()> {
        let rqs = rq_list(&from!(input, modify_rqt_in.ctx))?;
        objects.set_uses((Kind::Rqt, number), as_objects(&rqs))?;
        self.rqts.insert(number, rqs);
        Ok(())
    }

    pub fn forget(&mut self, (kind, number): Object) {
        match kind {
            Kind::Sq => _ = self.sqs.remove(&number),
            Kind::Rq => _ = self.rqs.remove(&number),
            Kind::Tis => _ = self.tises.remove(&number),
            Kind::Tir => _ = self.tirs.remove(&number),
            Kind::Rqt => _ = self.rqts.remove(&number),
            _ => {}
        }
    }

    /// The RQ to which a TIR gives a datagram, if that is ready, and the hash that chose it.
    pub fn choose_rq(
        &mut self,
        tir: u32,
        datagram: &[u8],
        layout: Option<&Layout>,
    ) -> Option<(&mut Rq, Hash)> {
        let tir = self.tirs.get(&tir)?;
        let hash = layout
            .map(|layout| rss::hash(tir, datagram, layout))
            .unwrap_or_default();
        let number = if get!(tir, tirc.disp_type) == MLX5_TIRC_DISP_TYPE_DIRECT {
            get!(tir, tirc.inline_rqn)
        } else {
            let table = self.rqts.get(&get!(tir, tirc.indirect_table))?;
            table[hash.value as usize % table.len()]
        };
        Some((
            self.rqs.get_mut(&number).filter(|rq| rq.state == READY)?,
            hash,
        ))
    }
}
