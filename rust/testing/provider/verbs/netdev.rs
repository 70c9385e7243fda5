// SPDX-License-Identifier: GPL-2.0

//! An IPoIB data path in the adapter, a `struct rdma_netdev`, of the kind that hfi1 has.
//!
//! It wraps the operations that the upper driver has put in a device. The upper driver makes a UD
//! QP, whose number is in the link address and on which multicast arrives. We send in that QP's name,
//! and take its unicast packets. [`Verbs`] states the contract of these functions.

#![allow(clippy::missing_safety_doc)]

use super::{objects::AhObject, Verbs};
use crate::{
    adapter::Adapter,
    attr::QpState,
    fault::Verb,
    queues::Queues,
    tables::{
        add,
        netdev::{Netdev, Packet},
        QpId, Tables,
    },
    Provider,
};
use core::{mem::replace, ptr::NonNull};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    ptr::project,
};

/// The private area of a device. The bus's lock guards `state`, and the rest is fixed after setup.
#[repr(C)]
struct Area {
    public: sys::rdma_netdev,
    upper: *const sys::net_device_ops,
    state: State,
}

/// It starts as zeroes.
struct State {
    /// The QP in whose name it sends, if that QP still names the device.
    qp: QpId,
    /// A copy of an entry of the P_Key table, which like hfi1 we renew only when we are told to.
    pkey: PKeyEntry,
    /// The same as it was when the device was opened.
    pkey_at_open: PKeyEntry,
    qkey: u32,
}

#[derive(Clone, Copy)]
struct PKeyEntry {
    index: u16,
    key: u16,
}

fn area(dev: *mut sys::net_device) -> *mut Area {
    dev.wrapping_byte_add(sys::SYS_NETDEV_PRIV).cast()
}

impl<P: Provider> Verbs<P> {
    const NETDEV_OPS: sys::net_device_ops = sys::net_device_ops {
        ndo_init: Some(Self::init_netdev),
        ndo_uninit: Some(Self::uninit_netdev),
        ndo_open: Some(Self::open_netdev),
        ndo_stop: Some(Self::stop_netdev),
        // SAFETY: A table of null pointers is valid.
        ..unsafe { core::mem::zeroed() }
    };

    const ETHTOOL_OPS: sys::ethtool_ops = sys::ethtool_ops {
        get_channels: Some(Self::get_channels),
        set_channels: Some(Self::set_channels),
        // SAFETY: A table of null pointers and clear flags is valid.
        ..unsafe { core::mem::zeroed() }
    };

    unsafe extern "C" fn get_channels(dev: *mut sys::net_device, out: *mut sys::ethtool_channels) {
        // SAFETY: The core lends `out` for writing.
        let out = unsafe { &mut *out };
        // SAFETY: The core passes a live device, and RTNL guards its numbers of queues.
        let read = |count: *const c_uint| unsafe { *count };
        out.max_rx = read(project!(dev, .num_rx_queues));
        out.rx_count = read(project!(dev, .real_num_rx_queues));
        out.tx_count = read(project!(dev, .real_num_tx_queues));
        out.max_tx = out.tx_count;
    }

    unsafe extern "C" fn set_channels(
        dev: *mut sys::net_device,
        wanted: *mut sys::ethtool_channels,
    ) -> c_int {
        // SAFETY: The core lends the request.
        let count = unsafe { (*wanted).rx_count };
        // SAFETY: The core passes a live device under RTNL.
        unsafe { sys::netif_set_real_num_rx_queues(dev, count) }
    }

    pub(crate) unsafe extern "C" fn rdma_netdev_get_params(
        device: *mut sys::ib_device,
        _: u32,
        kind: sys::rdma_netdev_t,
        out: *mut sys::rdma_netdev_alloc_params,
    ) -> c_int {
        if kind != sys::RDMA_NETDEV_IPOIB {
            return EOPNOTSUPP.to_errno();
        }
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let queues = unsafe { Adapter::<P>::of(device) }.attr.netdev_queues;
        let params = sys::rdma_netdev_alloc_params {
            sizeof_priv: size_of::<Area>(),
            txqs: queues,
            rxqs: queues,
            param: core::ptr::null_mut(),
            initialize_rdma_netdev: Some(Self::set_up_netdev),
        };
        // SAFETY: The core lends `out` for writing.
        unsafe { out.write(params) };
        0
    }

    unsafe extern "C" fn set_up_netdev(
        device: *mut sys::ib_device,
        port: u32,
        raw: *mut sys::net_device,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The core passes a device that a `Registration<P>` made.
        let adapter = unsafe { Adapter::<P>::of(device) };
        from_result(|| {
            adapter.port(port)?;
            adapter.attempt(Verb::CreateQp)?;
            // SAFETY: The upper driver lends a device that nothing else sees yet.
            let dev = unsafe { &mut *raw };
            #[cfg(not(lacks = "priv_len"))]
            if (dev.priv_len as usize) < size_of::<Area>() {
                return Err(EINVAL);
            }
            let (upper, mtu) = (dev.netdev_ops, dev.mtu as c_int);
            if adapter.attr.netdev_channels {
                (dev.ethtool_ops, dev.real_num_rx_queues) = (&Self::ETHTOOL_OPS, 1);
            }
            (dev.netdev_ops, dev.needs_free_netdev) = (&Self::NETDEV_OPS, true);
            dev.priv_destructor = Some(Self::destroy_netdev);
            // SAFETY: The device is not registered yet, so its counters are still to be made.
            unsafe { sys::sys_netdev_use_tstats(raw) };
            // SAFETY: The private area is large enough, zeroed but for `clnt_priv`, and ours.
            let area = unsafe { &mut *area(raw) };
            area.upper = upper;
            area.public = sys::rdma_netdev {
                hca: device,
                port_num: port,
                mtu,
                set_id: Some(Self::set_pkey_index),
                send: Some(Self::send_packet),
                attach_mcast: Some(Self::attach_group),
                detach_mcast: Some(Self::detach_group),
                tx_timeout: Some(Self::note_timeout),
                ..area.public
            };
            Self::count_netdev(adapter, 1);
            Ok(0)
        })
    }

    fn count_netdev(adapter: &Adapter<P>, change: i64) {
        adapter.bus.with(|_, Queues(tables)| {
            tables.count(adapter.id, change, false, |live| &mut live.live_netdev);
        });
    }

    /// Returns the adapter of a device that [`Self::set_up_netdev`] has accepted.
    unsafe fn adapter_of<'a>(dev: *mut sys::net_device) -> &'a Adapter<P> {
        // SAFETY: The field was written at setup, and never changes.
        let device = unsafe { (*area(dev)).public.hca };
        // SAFETY: It is one of ours, and the upper driver ends its network devices before it goes.
        unsafe { Adapter::of(device) }
    }

    /// Calls `f` under the bus's lock, with the state of such a device.
    unsafe fn with_state<R>(
        dev: *mut sys::net_device,
        f: impl FnOnce(&mut P, &mut Tables<P>, &mut State) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: The caller passes a device that we have set up.
        let adapter = unsafe { Self::adapter_of(dev) };
        // SAFETY: The lock that guards the state is held, and the reference ends with the call.
        adapter.with(|provider, tables| f(provider, tables, unsafe { &mut (*area(dev)).state }))
    }

    /// Returns the operations that the upper driver had put in such a device.
    unsafe fn upper<'a>(dev: *mut sys::net_device) -> Option<&'a sys::net_device_ops> {
        // SAFETY: The field was written at setup, and never changes.
        let upper = unsafe { (*area(dev)).upper };
        // SAFETY: It is null or a static table of the driver that owns the device.
        unsafe { upper.as_ref() }
    }

    /// Finds the QP that the address of such a device names. It must have left the reset state.
    unsafe fn named_qp(dev: *mut sys::net_device) -> Result<(QpId, *mut sys::ib_qp)> {
        // SAFETY: The device is live, and this pointer is fixed at its allocation.
        let address = unsafe { (*dev).dev_addr };
        // SAFETY: A device has 32 bytes for its address.
        let qpn = u32::from_be_bytes(unsafe { address.cast::<[u8; 4]>().read() }) & 0xff_ffff;
        // SAFETY: The caller passes a device that we have set up.
        let adapter = unsafe { Self::adapter_of(dev) };
        adapter.with(|provider, tables| {
            let mut qps = tables.qps.iter_mut();
            let found =
                qps.find(|(_, qp)| (qp.device, qp.qpn) == (adapter.id, qpn) && qp.for_netdev);
            let (id, raw) = found
                .map(|(index, qp)| (QpId(index), qp.raw))
                .ok_or(EINVAL)?;
            let started = provider
                .query_qp(id)
                .is_some_and(|attr| attr.state != QpState::Reset);
            started.then_some((id, raw)).ok_or(EINVAL)
        })
    }

    unsafe extern "C" fn destroy_netdev(dev: *mut sys::net_device) {
        // SAFETY: The upper driver calls this once, for a device that we have set up.
        Self::count_netdev(unsafe { Self::adapter_of(dev) }, -1);
    }

    unsafe extern "C" fn init_netdev(dev: *mut sys::net_device) -> c_int {
        // SAFETY: The upper driver passes a device that we have set up.
        let init = unsafe { Self::upper(dev) }.and_then(|ops| ops.ndo_init);
        // SAFETY: We were called as `ndo_init` too.
        init.map_or(EINVAL.to_errno(), |init| unsafe { init(dev) })
    }

    unsafe extern "C" fn uninit_netdev(dev: *mut sys::net_device) {
        // SAFETY: The upper driver passes a device that we have set up.
        if let Some(uninit) = unsafe { Self::upper(dev) }.and_then(|ops| ops.ndo_uninit) {
            // SAFETY: We were called as `ndo_uninit` too.
            unsafe { uninit(dev) };
        }
    }

    /// Makes the QP that the address names send and receive for the device.
    unsafe fn bind_netdev(dev: *mut sys::net_device) -> Result {
        // SAFETY: The caller passes a device that we have set up.
        unsafe { Self::adapter_of(dev) }.attempt(Verb::ModifyQp)?;
        // SAFETY: The caller passes a device that we have set up.
        let (id, _) = unsafe { Self::named_qp(dev) }?;
        // SAFETY: The device is being opened, and `stop_netdev` takes this out of the tables.
        let mut netdev = Some(unsafe { Netdev::new(dev) }?);
        let bind = |_: &mut P, tables: &mut Tables<P>, state: &mut State| {
            let qp = tables.qps.get_mut(id.0).filter(|qp| qp.netdev.is_none());
            qp.ok_or(EBUSY)?.netdev = netdev.take();
            (state.qp, state.pkey_at_open) = (id, state.pkey);
            Ok(())
        };
        // SAFETY: The caller passes a device that we have set up.
        unsafe { Self::with_state(dev, bind) }
    }

    unsafe extern "C" fn open_netdev(dev: *mut sys::net_device) -> c_int {
        from_result(|| {
            // SAFETY: The upper driver passes a device that we have set up.
            let upper = unsafe { Self::upper(dev) }.ok_or(EINVAL)?;
            let (open, stop) = upper.ndo_open.zip(upper.ndo_stop).ok_or(EINVAL)?;
            // SAFETY: We were called as `ndo_open` too.
            to_result(unsafe { open(dev) })?;
            // SAFETY: The upper driver passes a device that we have set up.
            let bound = unsafe { Self::bind_netdev(dev) };
            if bound.is_err() {
                // SAFETY: The upper driver's `ndo_open` has succeeded, under the same locks.
                unsafe { stop(dev) };
            }
            bound.map(|()| 0)
        })
    }

    unsafe extern "C" fn stop_netdev(dev: *mut sys::net_device) -> c_int {
        // SAFETY: The upper driver passes a device that we have set up.
        let adapter = unsafe { Self::adapter_of(dev) };
        // SAFETY: The field was written at setup, and never changes.
        let port = unsafe { (*area(dev)).public.port_num } as u8;
        // SAFETY: The device is live.
        let is_up = unsafe { sys::netif_running(dev) };
        let unbind = |provider: &mut P, tables: &mut Tables<P>, state: &mut State| {
            tables.arrivals.forget(dev);
            let qp = tables.qps.get_mut(state.qp.0).ok_or(EINVAL)?;
            let netdev = qp
                .netdev
                .take_if(|netdev| netdev.dev == dev)
                .ok_or(EINVAL)?;
            // hfi1 would now free packets that its DMA engines still have. No upper driver can avoid
            // that when the link is taken down or changes its partition.
            let PKeyEntry { index, key } = state.pkey_at_open;
            let now = provider.query_pkey(adapter.id.index(), port, index);
            let same_partition = now.is_some_and(|now| (now ^ key) & 0x7fff == 0);
            if is_up && same_partition && netdev.next_send().is_some() {
                tables
                    .device(adapter.id)
                    .misuse(fmt!("a network device is stopped with packets in flight"));
            }
            Ok(netdev)
        };
        // SAFETY: The upper driver passes a device that we have set up.
        if unsafe { Self::with_state(dev, unbind) }.is_err() {
            return 0;
        }
        // SAFETY: The upper driver passes a device that we have set up.
        let stop = unsafe { Self::upper(dev) }.and_then(|ops| ops.ndo_stop);
        // SAFETY: We were called as `ndo_stop` too, after an `ndo_open` that succeeded.
        stop.map_or(0, |stop| unsafe { stop(dev) })
    }

    unsafe extern "C" fn set_pkey_index(dev: *mut sys::net_device, index: c_int) {
        // SAFETY: The upper driver passes a device that we have set up.
        let device = unsafe { Self::adapter_of(dev) }.id.index();
        // SAFETY: The field was written at setup, and never changes.
        let port = unsafe { (*area(dev)).public.port_num } as u8;
        let set = |provider: &mut P, _: &mut Tables<P>, state: &mut State| {
            let index = index as u16;
            let key = provider.query_pkey(device, port, index).ok_or(EINVAL)?;
            Ok(replace(&mut state.pkey, PKeyEntry { index, key }))
        };
        // SAFETY: The upper driver passes a device that we have set up.
        let _ = unsafe { Self::with_state(dev, set) };
    }

    unsafe extern "C" fn note_timeout(dev: *mut sys::net_device, _queue: c_uint) {
        // SAFETY: The upper driver passes a device that we have set up.
        let adapter = unsafe { Self::adapter_of(dev) };
        adapter.bus.with(|_, Queues(tables)| {
            add(&mut tables.statistics(adapter.id).netdev_timeouts, 1);
        });
    }

    unsafe extern "C" fn send_packet(
        dev: *mut sys::net_device,
        skb: *mut sys::sk_buff,
        ah: *mut sys::ib_ah,
        qpn: u32,
    ) -> c_int {
        // SAFETY: The upper driver passes a device that we have set up.
        let adapter = unsafe { Self::adapter_of(dev) };
        // SAFETY: The packet is ours now.
        let &sys::sk_buff {
            len, queue_mapping, ..
        } = unsafe { &*skb };
        let mtu = project!(area(dev), .public.mtu);
        // SAFETY: The area is live, and the upper driver writes this word whole.
        let fits = i64::from(len) <= i64::from(unsafe { mtu.read_volatile() }) + 4;
        // SAFETY: This reads a flag of this CPU, where softirqs are off.
        let more = unsafe { sys::netdev_xmit_more() };
        let send = |provider: &mut P, tables: &mut Tables<P>, state: &mut State| {
            let packet = Packet {
                skb: NonNull::new(skb),
                len,
                // SAFETY: The handle is live for this call, and the lock that guards it is held.
                address: unsafe { (*AhObject::ours(ah)).address },
                qpn,
                qkey: state.qkey,
                pkey: state.pkey.key,
            };
            let netdev = tables
                .qps
                .get_mut(state.qp.0)
                .and_then(|qp| qp.netdev.as_mut());
            let netdev = netdev
                .filter(|netdev| netdev.dev == dev && fits)
                .ok_or(EINVAL)?;
            // SAFETY: The packet is ours and has `len` bytes, and the stack chose one of the queues.
            let Some(rang) = (unsafe { netdev.push(queue_mapping.into(), packet, more) }) else {
                tables
                    .device(adapter.id)
                    .misuse(fmt!("a packet is sent on a queue that is stopped"));
                return Err(ENOSPC);
            };
            add(&mut tables.statistics(adapter.id).netdev_sends, 1);
            add(
                &mut tables.statistics(adapter.id).netdev_doorbells,
                rang.into(),
            );
            if rang {
                provider.doorbell(&mut Queues(tables), state.qp);
            }
            Ok(())
        };
        // SAFETY: The upper driver passes a device that we have set up.
        if unsafe { Self::with_state(dev, send) }.is_err() {
            // SAFETY: The packet is still ours, and this call suits any context.
            unsafe { sys::dev_kfree_skb_any(skb) };
            // SAFETY: The device is live.
            unsafe { sys::dev_core_stats_tx_dropped_inc(dev) };
        }
        0
    }

    unsafe extern "C" fn attach_group(
        dev: *mut sys::net_device,
        _: *mut sys::ib_device,
        gid: *mut sys::ib_gid,
        lid: u16,
        set_qkey: c_int,
        qkey: u32,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The upper driver passes a device that we have set up.
            let (_, qp) = unsafe { Self::named_qp(dev) }?;
            if set_qkey != 0 {
                let mut attr = sys::ib_qp_attr {
                    qkey,
                    ..Default::default()
                };
                // SAFETY: The upper driver keeps its QP while it calls us, and the mask names no pointer.
                to_result(unsafe { sys::ib_modify_qp(qp, &mut attr, sys::IB_QP_QKEY as c_int) })?;
                // SAFETY: The upper driver passes a device that we have set up.
                unsafe { Self::with_state(dev, |_, _, state| Ok(replace(&mut state.qkey, qkey))) }?;
            }
            // SAFETY: The upper driver keeps its QP while it calls us, and lends the GID.
            Ok(unsafe { sys::ib_attach_mcast(qp, gid, lid) })
        })
    }

    unsafe extern "C" fn detach_group(
        dev: *mut sys::net_device,
        _: *mut sys::ib_device,
        gid: *mut sys::ib_gid,
        lid: u16,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The upper driver passes a device that we have set up.
            let (_, qp) = unsafe { Self::named_qp(dev) }.inspect_err(|_| {
                // SAFETY: The upper driver passes a device that we have set up.
                let adapter = unsafe { Self::adapter_of(dev) };
                adapter.bus.with(|_, Queues(tables)| {
                    let what = fmt!("a group is detached from a QP that has been reset");
                    tables.device(adapter.id).misuse(what);
                });
            })?;
            // SAFETY: The upper driver keeps its QP while it calls us, and lends the GID.
            Ok(unsafe { sys::ib_detach_mcast(qp, gid, lid) })
        })
    }
}
