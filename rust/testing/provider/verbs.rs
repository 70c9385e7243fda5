// SPDX-License-Identifier: GPL-2.0

//! The verbs that concern a device or its ports.

mod netdev;
mod objects;
mod post;
mod qp;
mod table;

use crate::{
    adapter::Adapter,
    attr::{FunctionChange, Mad, MAX_CQ_DEPTH, MAX_QUEUE_DEPTH},
    fault::Verb,
    queues::Queues,
    tables::{add, MAX_QPS},
    Provider,
};
use core::marker::PhantomData;
use kernel::{
    error::from_result,
    prelude::*,
    time::{delay::fsleep, Delta},
};

/// The functions of `struct ib_device_ops`.
///
/// # Safety
///
/// Each of them may be called only as that operation of a device made by [`crate::Registration`], with
/// arguments that keep the operation's contract.
pub(crate) struct Verbs<P>(PhantomData<P>);

#[allow(clippy::missing_safety_doc)]
impl<P: Provider> Verbs<P> {
    unsafe extern "C" fn query_device(
        device: *mut sys::ib_device,
        out: *mut sys::ib_device_attr,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let attr = unsafe { Adapter::<P>::of(device) }.attr;
        // SAFETY: The core lends `out`, zeroed, for writing.
        let out = unsafe { &mut *out };
        out.sys_image_guid = attr.guid.to_be();
        out.vendor_id = attr.vendor;
        out.device_cap_flags = (sys::IB_DEVICE_RC_RNR_NAK_GEN
            | sys::IB_DEVICE_PORT_ACTIVE_EVENT
            | sys::IB_DEVICE_SYS_IMAGE_GUID) as u64;
        let flag = |has: bool, bit: u64| if has { bit } else { 0 };
        out.device_cap_flags |= flag(attr.checksum, sys::IB_DEVICE_UD_IP_CSUM as u64)
            | flag(
                attr.flow_steering,
                sys::IB_DEVICE_MANAGED_FLOW_STEERING as u64,
            );
        out.kernel_cap_flags = u64::from(sys::IBK_LOCAL_DMA_LKEY)
            | flag(attr.rdma_netdev, sys::IBK_RDMA_NETDEV_OPA.into())
            | flag(attr.tso, sys::IBK_UD_TSO.into())
            | flag(
                attr.block_loopback,
                sys::IBK_BLOCK_MULTICAST_LOOPBACK.into(),
            );
        out.max_qp = MAX_QPS.into();
        out.max_cq = MAX_QPS.into();
        out.max_pd = i32::MAX as u32;
        out.max_ah = i32::MAX as u32;
        out.max_qp_wr = attr.queue_depth();
        out.max_cqe = MAX_CQ_DEPTH;
        out.max_send_sge = attr.max_sge.into();
        out.max_recv_sge = attr.max_sge.into();
        // No RDMA read is carried out, but the connection manager refuses to negotiate above these.
        out.max_qp_rd_atom = 16;
        out.max_qp_init_rd_atom = 16;
        out.max_mcast_grp = attr.max_attachments;
        out.max_mcast_qp_attach = attr.max_attachments;
        out.max_total_mcast_qp_attach = attr.max_attachments;
        out.max_pkeys = attr.pkeys;
        if let Some(max_sge) = attr.max_srq_sge {
            out.max_srq = MAX_QPS.into();
            out.max_srq_wr = MAX_QUEUE_DEPTH;
            out.max_srq_sge = max_sge.into();
        }
        0
    }

    unsafe extern "C" fn get_dev_fw_str(_: *mut sys::ib_device, out: *mut c_char) {
        let version = b"0.0.0\0";
        // SAFETY: The core lends a buffer of `IB_FW_VERSION_NAME_MAX` bytes.
        unsafe { out.copy_from(version.as_ptr(), version.len()) };
    }

    unsafe extern "C" fn get_port_immutable(
        device: *mut sys::ib_device,
        _: u32,
        out: *mut sys::ib_port_immutable,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let attr = unsafe { Adapter::<P>::of(device) }.attr;
        // SAFETY: The core lends `out`, zeroed, for writing.
        let out = unsafe { &mut *out };
        out.pkey_tbl_len = attr.pkeys.into();
        out.gid_tbl_len = attr.gids.into();
        out.max_mad_size = size_of::<Mad>() as u32;
        out.core_cap_flags = match attr.ethernet {
            true => sys::SYS_CORE_PORT_ROCE,
            false => sys::SYS_CORE_PORT_IB,
        };
        0
    }

    unsafe extern "C" fn get_link_layer(
        device: *mut sys::ib_device,
        _: u32,
    ) -> sys::rdma_link_layer {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        match unsafe { Adapter::<P>::of(device) }.attr.ethernet {
            true => sys::IB_LINK_LAYER_ETHERNET,
            false => sys::IB_LINK_LAYER_INFINIBAND,
        }
    }

    unsafe extern "C" fn query_port(
        device: *mut sys::ib_device,
        port: u32,
        out: *mut sys::ib_port_attr,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        // SAFETY: The core lends `out`, zeroed, for writing.
        let out = unsafe { &mut *out };
        let query = |provider: &mut P, queues: &mut Queues<'_, P>, device, port| {
            queues.0.device(adapter.id).attempt(Verb::QueryPort)?;
            let attr = provider.query_port(device, port);
            out.state = attr.state.into();
            out.phys_state = attr.physical_state;
            out.max_mtu = attr.max_mtu.into();
            out.active_mtu = attr.active_mtu.into();
            out.phys_mtu = attr.physical_mtu;
            out.active_width = attr.width;
            out.active_speed = attr.speed;
            out.port_cap_flags = attr.capabilities;
            out.port_cap_flags2 = attr.capabilities2;
            out.lid = attr.lid.into();
            out.lmc = attr.lmc & 7;
            out.sm_lid = attr.sm_lid.into();
            out.sm_sl = attr.sm_sl;
            out.subnet_timeout = attr.subnet_timeout;
            out.gid_tbl_len = adapter.attr.gids.into();
            out.pkey_tbl_len = adapter.attr.pkeys;
            out.max_msg_sz = 1 << 31;
            out.max_vl_num = 1;
            Ok(0)
        };
        from_result(|| adapter.with_port(port, query))
    }

    unsafe extern "C" fn modify_port(
        device: *mut sys::ib_device,
        port: u32,
        mask: c_int,
        change: *mut sys::ib_port_modify,
    ) -> c_int {
        if mask != 0 {
            return EOPNOTSUPP.to_errno();
        }
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        // SAFETY: The core lends `change`, which it has filled in.
        let change = unsafe { &*change };
        let (set, clear) = (change.set_port_cap_mask, change.clr_port_cap_mask);
        from_result(|| {
            adapter.with_port(port, |provider, _, device, port| {
                provider.modify_port(device, port, set, clear);
                Ok(0)
            })
        })
    }

    unsafe extern "C" fn query_gid(
        device: *mut sys::ib_device,
        port: u32,
        index: c_int,
        out: *mut sys::ib_gid,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        from_result(|| {
            adapter.attempt(Verb::QueryGid)?;
            let raw = adapter.with_port(port, |provider, _, device, port| {
                provider
                    .query_gid(device, port, index.try_into()?)
                    .ok_or(EINVAL)
            })?;
            // SAFETY: The core lends `out` for writing.
            unsafe { out.write(sys::ib_gid { raw }) };
            Ok(0)
        })
    }

    unsafe extern "C" fn query_pkey(
        device: *mut sys::ib_device,
        port: u32,
        index: u16,
        out: *mut u16,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        // SAFETY: The core lends `out` for writing.
        let (id, out) = (adapter.id, unsafe { &mut *out });
        let query = |provider: &mut P, queues: &mut Queues<'_, P>, device, port| {
            add(&mut queues.0.statistics(id).pkey_queries, 1);
            queues.0.device(id).attempt(Verb::QueryPKey)?;
            *out = provider.query_pkey(device, port, index).ok_or(EINVAL)?;
            Ok(queues.0.device(id).faults.pkey_delay)
        };
        from_result(|| {
            let delay = adapter.with_port(port, query)?;
            // Hardware asks its firmware, so the verb may sleep.
            if delay > 0 {
                fsleep(Delta::from_micros(delay.into()));
            }
            Ok(0)
        })
    }

    unsafe fn modify_function(
        device: *mut sys::ib_device,
        function: c_int,
        port: u32,
        change: FunctionChange,
    ) -> c_int {
        // SAFETY: Both callers pass on the device that the core gave to their verb.
        let adapter = unsafe { Adapter::<P>::of(device) };
        from_result(|| {
            let function = u8::try_from(function)?;
            if function >= adapter.attr.functions {
                return Err(EINVAL);
            }
            adapter.with_port(port, |provider, _, device, port| {
                provider.modify_function(device, port, function, change);
                Ok(0)
            })
        })
    }

    unsafe extern "C" fn set_vf_link_state(
        device: *mut sys::ib_device,
        function: c_int,
        port: u32,
        state: c_int,
    ) -> c_int {
        let forced = match state as u32 {
            sys::IFLA_VF_LINK_STATE_AUTO => None,
            sys::IFLA_VF_LINK_STATE_ENABLE => Some(true),
            sys::IFLA_VF_LINK_STATE_DISABLE => Some(false),
            _ => return EINVAL.to_errno(),
        };
        // SAFETY: The core passes a device that a `Registration<P>` made.
        unsafe { Self::modify_function(device, function, port, FunctionChange::Link(forced)) }
    }

    unsafe extern "C" fn set_vf_guid(
        device: *mut sys::ib_device,
        function: c_int,
        port: u32,
        guid: u64,
        kind: c_int,
    ) -> c_int {
        let change = match kind as u32 {
            sys::IFLA_VF_IB_NODE_GUID => FunctionChange::NodeGuid(guid),
            sys::IFLA_VF_IB_PORT_GUID => FunctionChange::PortGuid(guid),
            _ => return EINVAL.to_errno(),
        };
        // SAFETY: The core passes a device that a `Registration<P>` made.
        unsafe { Self::modify_function(device, function, port, change) }
    }

    unsafe extern "C" fn process_mad(
        device: *mut sys::ib_device,
        flags: c_int,
        port: u32,
        _: *const sys::ib_wc,
        _: *const sys::ib_grh,
        request: *const sys::ib_mad,
        reply: *mut sys::ib_mad,
        _: *mut usize,
        _: *mut u16,
    ) -> c_int {
        // SAFETY: The request is a MAD of the size that the port declared.
        let mut mad = unsafe { request.cast::<Mad>().read() };
        // The MAD layer never waives the M_Key check, and local callers always do.
        let direct = flags as u32 & sys::IB_MAD_IGNORE_MKEY != 0;
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        let replied = adapter.with_port(port, |provider, queues, device, port| {
            provider.process_mad(queues, device, port, direct, &mut mad)
        });
        (match replied {
            Ok(true) => {
                // SAFETY: The caller lends room for a MAD of the size that the port declared.
                unsafe { reply.cast::<Mad>().write(mad) };
                sys::IB_MAD_RESULT_SUCCESS | sys::IB_MAD_RESULT_REPLY
            }
            Ok(false) => sys::IB_MAD_RESULT_SUCCESS,
            Err(_) => sys::IB_MAD_RESULT_FAILURE,
        }) as c_int
    }

    /// There are no user contexts, but the core moves only devices with this between namespaces.
    extern "C" fn disassociate_ucontext(_: *mut sys::ib_ucontext) {}

    // There are no memory regions, but the core offers a device to kernel clients only if it has
    // these three operations.

    extern "C" fn get_dma_mr(_: *mut sys::ib_pd, _: c_int) -> *mut sys::ib_mr {
        EOPNOTSUPP.to_ptr()
    }

    extern "C" fn reg_user_mr(
        _: *mut sys::ib_pd,
        _: u64,
        _: u64,
        _: u64,
        _: c_int,
        #[cfg(not(lacks = "ib_dmah"))] _: *mut sys::ib_dmah,
        _: *mut sys::ib_udata,
    ) -> *mut sys::ib_mr {
        EOPNOTSUPP.to_ptr()
    }

    extern "C" fn dereg_mr(_: *mut sys::ib_mr, _: *mut sys::ib_udata) -> c_int {
        EOPNOTSUPP.to_errno()
    }
}
