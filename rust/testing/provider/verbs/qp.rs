// SPDX-License-Identifier: GPL-2.0

//! The verbs that create, change and destroy QPs. [`Verbs`] states their contract.

#![allow(clippy::missing_safety_doc)]

use super::{
    objects::{PdObject, QpObject},
    Verbs,
};
use crate::{
    adapter::Adapter,
    attr::{QpAttr, QpInit, QpKind, QpState},
    fault::Verb,
    queues::Queues,
    tables::{add, DeviceId, Qp, QpId, ReceiveQueue, SendQueue, Tables},
    Provider,
};
use core::{mem::replace, ptr::NonNull};
use kernel::{error::from_result, prelude::*};

const LSO: u32 = sys::IB_QP_CREATE_IPOIB_UD_LSO as u32;
const NO_LOOPBACK: u32 = sys::IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK as u32;
const NETIF: u32 = sys::IB_QP_CREATE_NETIF_QP as u32;
const NETDEV_USE: u32 = sys::IB_QP_CREATE_NETDEV_USE as u32;

impl<P> Tables<P> {
    fn count_qp(&mut self, device: DeviceId, change: i64, kind: QpKind) {
        self.count(device, change, kind.is_management(), |live| match kind {
            QpKind::Rc => &mut live.live_rc_qp,
            _ => &mut live.live_ud_qp,
        });
    }
}

impl<P: Provider> Verbs<P> {
    /// Checks what a consumer asks of a QP, and allocates its queues.
    unsafe fn new_qp(
        adapter: &Adapter<P>,
        raw: *mut sys::ib_qp,
        init: &sys::ib_qp_init_attr,
    ) -> Result<KBox<Qp>> {
        let kind = QpKind::from_c(init.qp_type)?;
        let offer = |has: bool, flag: u32| if has && kind == QpKind::Ud { flag } else { 0 };
        let offered = offer(adapter.attr.tso, LSO)
            | offer(adapter.attr.block_loopback, NO_LOOPBACK)
            | offer(adapter.attr.rdma_netdev, NETDEV_USE)
            | offer(adapter.attr.flow_steering, NETIF);
        if init.create_flags & !offered != 0 {
            return Err(EOPNOTSUPP);
        }
        adapter.attempt(Verb::CreateQp)?;
        let segmenting = init.create_flags & LSO != 0;
        let mut cap = init.cap;
        if !init.srq.is_null() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        if cap.max_send_wr.max(cap.max_recv_wr) > adapter.attr.queue_depth()
            || cap.max_send_sge.max(cap.max_recv_sge) > adapter.attr.max_sge.into()
            || cap.max_inline_data != 0
            || init.send_cq.is_null()
            || init.recv_cq.is_null()
        {
            return Err(EINVAL);
        }
        if !adapter.attr.fits_send_queue(&cap) {
            return Err(ENOMEM);
        }
        // SAFETY: The CQs of a new QP are live, and belong to the same device.
        let place = |cq| unsafe { Self::cq(cq) }.1;
        let (send_cq, receive_cq) = (place(init.send_cq), place(init.recv_cq));
        // SAFETY: The SRQ of a new QP is live, and belongs to the same device.
        let srq = NonNull::new(init.srq).map(|srq| unsafe { Self::srq(srq.as_ptr()) }.1);
        let qp = Qp {
            raw,
            device: adapter.id,
            kind,
            qpn: 0,
            segmenting,
            for_netdev: init.create_flags & NETDEV_USE != 0,
            netdev: None,
            cap,
            signal_all: init.sq_sig_type == sys::IB_SIGNAL_ALL_WR,
            send: SendQueue::new(cap.max_send_wr, cap.max_send_sge, segmenting)?,
            receive: ReceiveQueue::new(cap.max_recv_wr, cap.max_recv_sge)?,
            srq,
            send_cq,
            receive_cq,
            events: 0,
            events_held: false,
        };
        Ok(KBox::new(qp, GFP_KERNEL)?)
    }

    pub(crate) unsafe extern "C" fn create_qp(
        raw: *mut sys::ib_qp,
        init: *mut sys::ib_qp_init_attr,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a new object of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(raw) };
        // SAFETY: The core lends `init`, which it has filled in.
        let init = unsafe { &*init };
        from_result(|| {
            // SAFETY: The core has checked that the CQs and the SRQ of `init` are live.
            let qp = unsafe { Self::new_qp(adapter, raw, init) }?;
            let (kind, cq) = (qp.kind, qp.receive_cq);
            let port = match kind.is_management() {
                true => adapter.port(init.port_num)?,
                false => 0,
            };
            let steerable = init.create_flags & NETIF != 0;
            let init = QpInit {
                kind,
                port,
                block_loopback: init.create_flags & NO_LOOPBACK != 0,
            };
            let mut qp = Some(qp);
            adapter.with(|provider, tables| {
                let id = QpId(tables.qps.insert(&mut qp)?);
                let number = match provider.create_qp(id, adapter.id.index(), init) {
                    Ok(number) => number,
                    Err(error) => {
                        // It is freed outside the lock.
                        qp = tables.qps.remove(id.0);
                        return Err(error);
                    }
                };
                tables.qps.get_mut(id.0).ok_or(EINVAL)?.qpn = number;
                // SAFETY: The core allocated a `QpObject`, which no consumer knows yet.
                unsafe { QpObject::ours(raw).write(id) };
                // The MAD layer uses the numbers of its QPs as indices.
                let number = match kind {
                    QpKind::Smi => 0,
                    QpKind::Gsi => 1,
                    _ => number.clamp(2, 0xff_fffe),
                };
                // SAFETY: No consumer knows the QP yet, and its number is for the provider to set.
                unsafe { (*raw).qp_num = number };
                tables.count_qp(adapter.id, 1, kind);
                add(
                    &mut tables.statistics(adapter.id).netif_qps,
                    steerable.into(),
                );

                // Only now does it show that the PD and the CQ are the MAD layer's.
                if kind.is_management() {
                    // SAFETY: The core has named the PD of the QP.
                    let management = PdObject::ours(unsafe { (*raw).pd });
                    // SAFETY: The PD outlives the QP, and the lock is held.
                    if !unsafe { management.replace(true) } {
                        add(&mut tables.statistics(adapter.id).live_pd, -1);
                    }
                    let cq = tables.cqs.get_mut(cq).ok_or(EINVAL)?;
                    if !replace(&mut cq.management, true) {
                        add(&mut tables.statistics(adapter.id).live_cq, -1);
                    }
                }
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn modify_qp(
        qp: *mut sys::ib_qp,
        change: *mut sys::ib_qp_attr,
        mask: c_int,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        // SAFETY: The QP is live, and its type never changes.
        let kind = unsafe { (*qp).qp_type };
        // SAFETY: The core lends `change`, which it has filled in.
        let change = unsafe { &*change };
        let mask = mask as u32;
        let resets = mask & sys::IB_QP_STATE != 0 && change.qp_state == sys::IB_QPS_RESET;
        if resets && kind == sys::IB_QPT_UD {
            adapter.wait_to_reset();
        }
        let modify = |provider: &mut P, tables: &mut Tables<P>| {
            if mask & (!sys::IB_QP_ATTR_STANDARD_BITS | sys::IB_QP_ALT_PATH) != 0 {
                return Err(EOPNOTSUPP);
            }
            if mask & sys::IB_QP_PORT != 0 {
                adapter.port(change.port_num)?;
            }
            let old = *provider.query_qp(id).ok_or(EINVAL)?;
            let mut new = old.modified(change, mask)?;
            let (from, to) = (old.state as u32, new.state as u32);
            // SAFETY: Both states and the type are valid, so the table look-up stays in bounds.
            if !unsafe { sys::ib_modify_qp_is_ok(from, to, kind, mask) }
                || (mask & sys::IB_QP_CUR_STATE != 0 && change.cur_qp_state != from)
                || (mask & sys::IB_QP_PATH_MTU != 0 && new.path_mtu == 0)
                || new.pkey_index >= adapter.attr.pkeys
            {
                return Err(EINVAL);
            }
            if !QpKind::from_c(kind)?.is_management() {
                tables.device(adapter.id).attempt(Verb::ModifyQp)?;
            }
            if new.state == QpState::Reset {
                new = QpAttr {
                    port: old.port,
                    ..Default::default()
                };
            }
            provider.modify_qp(&mut Queues(tables), id, &new)?;
            if new.state == QpState::Reset {
                tables.reset_qp(id);
            }
            Ok(0)
        };
        from_result(|| adapter.with(modify))
    }

    pub(crate) unsafe extern "C" fn query_qp(
        raw: *mut sys::ib_qp,
        out: *mut sys::ib_qp_attr,
        _: c_int,
        init: *mut sys::ib_qp_init_attr,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(raw) };
        let query = |provider: &mut P, tables: &mut Tables<P>| {
            tables.device(adapter.id).attempt(Verb::QueryQp)?;
            let (attr, qp) = provider
                .query_qp(id)
                .zip(tables.qps.get(id.0))
                .ok_or(EINVAL)?;
            // SAFETY: The core lends `out` for writing.
            unsafe { out.write(attr.to_c(qp.cap)) };
            // SAFETY: The QP is live, and the fields that are read below never change.
            let sys::ib_qp {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                ..
            } = unsafe { *raw };
            let made = sys::ib_qp_init_attr {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap: qp.cap,
                sq_sig_type: match qp.signal_all {
                    true => sys::IB_SIGNAL_ALL_WR,
                    false => sys::IB_SIGNAL_REQ_WR,
                },
                qp_type: qp.kind as u32,
                port_num: attr.port.into(),
                ..Default::default()
            };
            // SAFETY: The core lends `init` for writing.
            unsafe { init.write(made) };
            Ok(0)
        };
        from_result(|| adapter.with(query))
    }

    pub(crate) unsafe extern "C" fn destroy_qp(
        qp: *mut sys::ib_qp,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        from_result(|| {
            let _freed_outside_the_lock = adapter.with(|provider, tables| {
                let qp = tables.remove_qp(id).ok_or(EINVAL)?;
                if qp.netdev.is_some() {
                    tables
                        .device(adapter.id)
                        .misuse(fmt!("a QP is destroyed under its network device"));
                }
                provider.destroy_qp(id);
                tables.count_qp(adapter.id, -1, qp.kind);
                Ok(qp)
            })?;
            adapter.bus.wait_for_handlers();
            Ok(0)
        })
    }

    pub(crate) unsafe extern "C" fn attach_mcast(
        qp: *mut sys::ib_qp,
        gid: *mut sys::ib_gid,
        lid: u16,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        // SAFETY: The core lends the GID. It may lie in a link address, so it is read as bytes.
        let gid = unsafe { gid.cast::<crate::Gid>().read() };
        from_result(|| {
            adapter.attempt(Verb::AttachMcast)?;
            adapter.with(|provider, _| provider.attach_multicast(id, &gid, lid).and(Ok(0)))
        })
    }

    pub(crate) unsafe extern "C" fn detach_mcast(
        qp: *mut sys::ib_qp,
        gid: *mut sys::ib_gid,
        lid: u16,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        // SAFETY: The core lends the GID. It may lie in a link address, so it is read as bytes.
        let gid = unsafe { gid.cast::<crate::Gid>().read() };
        from_result(|| {
            adapter.attempt(Verb::DetachMcast)?;
            adapter.with(|provider, _| provider.detach_multicast(id, &gid, lid).and(Ok(0)))
        })
    }
}
