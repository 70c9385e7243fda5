// SPDX-License-Identifier: GPL-2.0

//! The table of a device's operations.

use super::{
    objects::{AhObject, CqObject, PdObject, QpObject, SrqObject},
    Verbs,
};
use crate::{attr::DeviceAttr, Provider};
use kernel::prelude::*;

impl<P: Provider> Verbs<P> {
    pub(crate) fn table(module: &'static ThisModule, attr: &DeviceAttr) -> sys::ib_device_ops {
        let mut ops = sys::ib_device_ops {
            owner: module.as_ptr().cast(),
            driver_id: attr.driver_id,
            query_device: Some(Self::query_device),
            get_dev_fw_str: Some(Self::get_dev_fw_str),
            get_port_immutable: Some(Self::get_port_immutable),
            get_link_layer: Some(Self::get_link_layer),
            query_port: Some(Self::query_port),
            modify_port: Some(Self::modify_port),
            query_gid: Some(Self::query_gid),
            query_pkey: Some(Self::query_pkey),
            process_mad: Some(Self::process_mad),
            disassociate_ucontext: Some(Self::disassociate_ucontext),
            get_dma_mr: Some(Self::get_dma_mr),
            reg_user_mr: Some(Self::reg_user_mr),
            dereg_mr: Some(Self::dereg_mr),
            alloc_pd: Some(Self::alloc_pd),
            dealloc_pd: Some(Self::dealloc_pd),
            create_ah: Some(Self::create_ah),
            query_ah: Some(Self::query_ah),
            destroy_ah: Some(Self::destroy_ah),
            create_cq: Some(Self::create_cq),
            #[cfg(not(lacks = "pre_destroy_cq"))]
            pre_destroy_cq: Some(Self::pre_destroy_cq),
            destroy_cq: Some(Self::destroy_cq),
            create_qp: Some(Self::create_qp),
            modify_qp: Some(Self::modify_qp),
            query_qp: Some(Self::query_qp),
            destroy_qp: Some(Self::destroy_qp),
            attach_mcast: Some(Self::attach_mcast),
            detach_mcast: Some(Self::detach_mcast),
            post_send: Some(Self::post_send),
            post_recv: Some(Self::post_recv),
            poll_cq: Some(Self::poll_cq),
            req_notify_cq: Some(Self::req_notify_cq),
            size_ib_pd: size_of::<PdObject>(),
            size_ib_ah: size_of::<AhObject>(),
            size_ib_cq: size_of::<CqObject>(),
            size_ib_qp: size_of::<QpObject>(),
            size_ib_srq: size_of::<SrqObject>(),
            ..Default::default()
        };
        if attr.max_srq_sge.is_some() {
            ops.create_srq = Some(Self::create_srq);
            ops.destroy_srq = Some(Self::destroy_srq);
            ops.post_srq_recv = Some(Self::post_srq_recv);
        }
        if attr.moderation {
            ops.modify_cq = Some(Self::modify_cq);
        }
        if attr.rdma_netdev {
            ops.rdma_netdev_get_params = Some(Self::rdma_netdev_get_params);
        }
        if attr.functions > 0 {
            ops.set_vf_link_state = Some(Self::set_vf_link_state);
            ops.set_vf_guid = Some(Self::set_vf_guid);
        }
        ops
    }
}
