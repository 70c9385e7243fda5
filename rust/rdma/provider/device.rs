// SPDX-License-Identifier: GPL-2.0

//! Registration of a device, and the verbs that concern it or its ports.

use super::{
    dma::{Parent, LOCAL_KEY},
    objects::{AhObject, CqObject, PdObject, QpObject, SrqObject},
    tables::{self, add, DeviceId, QpId, Tables},
    Bus, DeviceAttr, FunctionChange, Mad, Provider, Queues, Verb, MAX_CQ_DEPTH, MAX_QPS,
    MAX_QUEUE_DEPTH,
};
use core::{cell::Cell, marker::PhantomData, ptr::NonNull};
use kernel::{
    bindings,
    error::{from_result, to_result},
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// An object that the core allocates, zeroed, with room for our part after its own.
#[repr(C)]
pub(super) struct Object<C, T> {
    core: C,
    ours: T,
}

impl<C, T> Object<C, T> {
    /// Returns the place of our part, given the core's.
    pub(super) fn ours(core: *mut C) -> *mut T {
        let offset = core::mem::offset_of!(Self, ours);
        core.wrapping_byte_add(offset).cast()
    }
}

/// Our part of a device.
pub(super) struct Adapter<P: Provider> {
    pub(super) bus: Arc<Bus<P>>,
    pub(super) id: DeviceId,
    pub(super) attr: DeviceAttr,
    pub(super) dma_offset: usize,
    /// The device was unregistered while objects were left, and those are no longer in the tables.
    /// Guarded by the bus's lock.
    abandoned: Cell<bool>,
}

type DeviceObject<P> = Object<sys::ib_device, Adapter<P>>;

/// Returns the `struct device` of a device, with which both views of its anonymous union start.
#[inline]
fn core_device(device: *mut sys::ib_device) -> *mut bindings::device {
    let offset = core::mem::offset_of!(sys::ib_device, __bindgen_anon_1);
    device.wrapping_byte_add(offset).cast()
}

impl<P: Provider> Adapter<P> {
    /// # Safety
    ///
    /// `device` must have been made by a [`Registration<P>`] and be live for `'a`.
    pub(super) unsafe fn of<'a>(device: *mut sys::ib_device) -> &'a Self {
        // SAFETY: Our part is written before the core learns of the device.
        unsafe { &*DeviceObject::<P>::ours(device) }
    }

    /// Calls `f` under the bus's lock.
    #[inline]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut P, &mut Tables<P>) -> Result<R>) -> Result<R> {
        self.bus.with(|provider, queues| {
            if self.abandoned.get() {
                return Err(ENODEV);
            }
            f(provider, queues.0)
        })
    }

    /// Fails if a fault strikes this call of a verb.
    pub(super) fn attempt(&self, verb: Verb) -> Result {
        self.with(|_, tables| tables.device(self.id).attempt(verb))
    }

    /// Checks the number of a port.
    pub(super) fn port(&self, port: u32) -> Result<u8> {
        let port = u8::try_from(port)?;
        let exists = (1..=self.attr.ports).contains(&port);
        exists.then_some(port).ok_or(EINVAL)
    }

    /// Takes the objects that consumers leaked out of the tables, so that nothing touches them.
    fn abandon(&self, count: u64) {
        self.bus.with(|_, Queues(tables)| {
            self.abandoned.set(true);
            let device = tables.device(self.id);
            device.misuse(fmt!("{count} objects outlive their device"));
        });
        // Each is freed outside the lock.
        while let Some(_qp) = self.bus.with(|provider, Queues(tables)| {
            let (index, _) = tables.qps.iter_mut().find(|(_, qp)| qp.device == self.id)?;
            provider.destroy_qp(QpId(index));
            tables.remove_qp(QpId(index))
        }) {}
        while let Some(_cq) = self.bus.with(|_, Queues(tables)| {
            let (index, _) = tables.cqs.iter_mut().find(|(_, cq)| cq.device == self.id)?;
            tables.remove_cq(index)
        }) {}
        while let Some(_srq) = self.bus.with(|_, Queues(tables)| {
            let srqs = &mut tables.srqs;
            let (index, _) = srqs.iter_mut().find(|(_, srq)| srq.device == self.id)?;
            srqs.remove(index)
        }) {}
        self.bus.wait_for_handlers();
    }
}

/// A device that the RDMA core knows. Dropping it removes the device, and may sleep.
///
/// # Invariants
///
/// `raw` is a `DeviceObject<P>` from the core's allocator with our part initialised, and it is
/// registered if `registered` is set.
pub struct Registration<P: Provider> {
    raw: NonNull<sys::ib_device>,
    registered: bool,
    /// This device holds its number on the bus.
    numbered: bool,
    parent: Parent,
    provider: PhantomData<P>,
}

// SAFETY: A device may be unregistered from any thread, and `&self` gives access to nothing.
unsafe impl<P: Provider> Send for Registration<P> {}
// SAFETY: As above.
unsafe impl<P: Provider> Sync for Registration<P> {}

impl<P: Provider> Registration<P> {
    /// Registers the device `name` as number `index` of a bus, below a platform device that is
    /// named after `driver`. May sleep.
    ///
    /// Clients attach, and use the provider, before this returns. Port events are reported only
    /// after it has returned.
    pub fn new(
        module: &'static ThisModule,
        bus: &Arc<Bus<P>>,
        index: usize,
        driver: &CStr,
        name: &CStr,
        attr: DeviceAttr,
    ) -> Result<Self> {
        let id = DeviceId::new(index).ok_or(EINVAL)?;
        let name_bytes = name.to_bytes();
        // The core takes a name with a percent sign for a format.
        if name_bytes.len() >= sys::IB_DEVICE_NAME_MAX as usize || name_bytes.contains(&b'%') {
            return Err(EINVAL);
        }
        if attr.ports == 0 || attr.pkeys > 256 {
            return Err(EINVAL);
        }
        if attr.virtual_dma && !cfg!(CONFIG_INFINIBAND_VIRT_DMA) {
            return Err(EOPNOTSUPP);
        }
        let parent = Parent::new(driver, index as i32)?;
        let (dma_device, dma_offset) = match attr.virtual_dma {
            true => (core::ptr::null_mut(), 0),
            false => (parent.as_raw(), parent.dma_offset()?),
        };

        let size = size_of::<DeviceObject<P>>();
        // SAFETY: The size covers a `struct ib_device`, and the initial namespace never goes.
        let raw = unsafe { sys::_ib_alloc_device(size, &raw mut sys::init_net) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The allocation is a `DeviceObject<P>` that nothing else knows yet.
        unsafe {
            DeviceObject::ours(raw).write(Adapter {
                bus: bus.clone(),
                id,
                attr,
                dma_offset,
                abandoned: Cell::new(false),
            });
            (*core_device(raw)).parent = parent.as_raw();
            (*raw).node_type = sys::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = attr.guid.to_be();
            (*raw).phys_port_cnt = attr.ports.into();
            (*raw).num_comp_vectors = 1;
            (*raw).local_dma_lkey = LOCAL_KEY;
            for (to, from) in (*raw).node_desc.iter_mut().zip(name_bytes) {
                *to = *from;
            }
            sys::ib_set_device_ops(raw, &Verbs::<P>::table(module, &attr));
        }
        // INVARIANT: Our part was just written.
        let mut this = Self {
            raw: device,
            registered: false,
            numbered: false,
            parent,
            provider: PhantomData,
        };

        this.numbered = bus.with(|_, Queues(tables)| {
            let device = tables.device(id);
            if device.taken {
                return false;
            }
            (device.taken, device.warn_on_misuse) = (true, attr.warn_on_misuse);
            true
        });
        if !this.numbered {
            return Err(EBUSY);
        }
        // SAFETY: The device is complete, and `parent` outlives its registration.
        to_result(unsafe { sys::ib_register_device(raw, name.as_char_ptr(), dma_device.cast()) })?;
        this.registered = true;
        bus.with(|_, Queues(tables)| tables.device(id).registered = Some(device));
        Ok(this)
    }
}

impl<P: Provider> Drop for Registration<P> {
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        // SAFETY: The device is live by the type invariant, until the end of this function.
        let adapter = unsafe { Adapter::<P>::of(raw) };
        let (bus, id) = (&adapter.bus, adapter.id);
        if self.registered {
            bus.with(|_, Queues(tables)| tables.device(id).registered = None);
            // SAFETY: The device is registered by the type invariant.
            unsafe { sys::ib_unregister_device(raw) };
        }
        let mut leaked = 0;
        if self.numbered {
            leaked = bus.with(|_, Queues(tables)| tables.device(id).objects);
            if leaked != 0 {
                adapter.abandon(leaked);
            }
            bus.with(|_, Queues(tables)| {
                *tables.device(id) = tables::Device::default();
                tables.summarise_faults();
            });
        }
        // SAFETY: The device is unregistered. Without objects no verb can be called, so our part can
        // go. Leaked ones point at the device and its parent, whose memory therefore stays.
        unsafe {
            if leaked == 0 {
                DeviceObject::<P>::ours(raw).drop_in_place();
            } else {
                bindings::get_device(core_device(raw));
                bindings::get_device(self.parent.as_raw());
            }
            sys::ib_dealloc_device(raw);
        }
    }
}

/// The functions of `struct ib_device_ops`.
///
/// # Safety
///
/// Each of them may be called only as that operation of a device made by [`Registration<P>`], with
/// arguments that keep the operation's contract. This is "the contract" in their comments.
pub(super) struct Verbs<P>(PhantomData<P>);

#[allow(clippy::missing_safety_doc)]
impl<P: Provider> Verbs<P> {
    fn table(module: &'static ThisModule, attr: &DeviceAttr) -> sys::ib_device_ops {
        let mut ops = sys::ib_device_ops {
            owner: module.as_ptr().cast(),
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
        if attr.functions > 0 {
            ops.set_vf_link_state = Some(Self::set_vf_link_state);
            ops.set_vf_guid = Some(Self::set_vf_guid);
        }
        ops
    }

    /// Calls `f` under the bus's lock, with the device's number and a checked port number.
    unsafe fn with_port<R>(
        device: *mut sys::ib_device,
        port: u32,
        f: impl FnOnce(&mut P, &mut Queues<'_, P>, usize, u8) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: The caller passes on the device of a verb.
        let adapter = unsafe { Adapter::<P>::of(device) };
        let (index, port) = (adapter.id.index(), adapter.port(port)?);
        adapter.with(|provider, tables| f(provider, &mut Queues(tables), index, port))
    }

    unsafe extern "C" fn query_device(
        device: *mut sys::ib_device,
        out: *mut sys::ib_device_attr,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: By the contract; the core has zeroed `out`.
        let (attr, out) = unsafe { (Adapter::<P>::of(device).attr, &mut *out) };
        out.sys_image_guid = attr.guid.to_be();
        out.vendor_id = attr.vendor;
        out.device_cap_flags = (sys::IB_DEVICE_RC_RNR_NAK_GEN
            | sys::IB_DEVICE_PORT_ACTIVE_EVENT
            | sys::IB_DEVICE_SYS_IMAGE_GUID) as u64;
        let flag = |has: bool, bit: u64| if has { bit } else { 0 };
        out.device_cap_flags |= flag(attr.checksum, sys::IB_DEVICE_UD_IP_CSUM as u64);
        out.kernel_cap_flags = u64::from(sys::IBK_LOCAL_DMA_LKEY)
            | flag(attr.tso, sys::IBK_UD_TSO.into())
            | flag(
                attr.block_loopback,
                sys::IBK_BLOCK_MULTICAST_LOOPBACK.into(),
            );
        out.max_qp = MAX_QPS.into();
        out.max_cq = MAX_QPS.into();
        out.max_pd = i32::MAX as u32;
        out.max_ah = i32::MAX as u32;
        out.max_qp_wr = MAX_QUEUE_DEPTH;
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
        // SAFETY: By the contract, `out` has room for `IB_FW_VERSION_NAME_MAX` bytes.
        unsafe { out.copy_from(version.as_ptr(), version.len()) };
    }

    unsafe extern "C" fn get_port_immutable(
        device: *mut sys::ib_device,
        _: u32,
        out: *mut sys::ib_port_immutable,
    ) -> c_int {
        // SAFETY: By the contract.
        let (attr, out) = unsafe { (Adapter::<P>::of(device).attr, &mut *out) };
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
        // SAFETY: By the contract.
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
        // SAFETY: By the contract; the core has zeroed `out`.
        let (adapter, out) = unsafe { (Adapter::<P>::of(device), &mut *out) };
        let query = |provider: &mut P, queues: &mut Queues<'_, P>, device, port| {
            queues.0.device(adapter.id).attempt(Verb::QueryPort)?;
            let attr = provider.query_port(device, port);
            out.state = attr.state.into();
            out.phys_state = attr.physical_state;
            out.max_mtu = attr.max_mtu.into();
            out.active_mtu = attr.active_mtu.into();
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
        // SAFETY: By the contract.
        from_result(|| unsafe { Self::with_port(device, port, query) })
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
        // SAFETY: By the contract.
        from_result(|| unsafe {
            let (set, clear) = ((*change).set_port_cap_mask, (*change).clr_port_cap_mask);
            Self::with_port(device, port, |provider, _, device, port| {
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
        // SAFETY: By the contract.
        from_result(|| unsafe {
            Adapter::<P>::of(device).attempt(Verb::QueryGid)?;
            Self::with_port(device, port, |provider, _, device, port| {
                (*out).raw = provider
                    .query_gid(device, port, index.try_into()?)
                    .ok_or(EINVAL)?;
                Ok(0)
            })
        })
    }

    unsafe extern "C" fn query_pkey(
        device: *mut sys::ib_device,
        port: u32,
        index: u16,
        out: *mut u16,
    ) -> c_int {
        // SAFETY: By the contract.
        let (id, out) = unsafe { (Adapter::<P>::of(device).id, &mut *out) };
        let query = |provider: &mut P, queues: &mut Queues<'_, P>, device, port| {
            add(&mut queues.0.statistics(id).pkey_queries, 1);
            queues.0.device(id).attempt(Verb::QueryPKey)?;
            *out = provider.query_pkey(device, port, index).ok_or(EINVAL)?;
            Ok(queues.0.device(id).faults.pkey_delay)
        };
        from_result(|| {
            // SAFETY: By the contract.
            let delay = unsafe { Self::with_port(device, port, query) }?;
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
        // SAFETY: The caller passes on the device of a verb.
        from_result(|| unsafe {
            let function = u8::try_from(function)?;
            if function >= Adapter::<P>::of(device).attr.functions {
                return Err(EINVAL);
            }
            Self::with_port(device, port, |provider, _, device, port| {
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
        // SAFETY: By the contract.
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
        // SAFETY: By the contract.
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
        // SAFETY: By the contract, both buffers hold a MAD of the size that the port declared.
        let mut mad = unsafe { request.cast::<Mad>().read() };
        // The MAD layer never waives the M_Key check, and local callers always do.
        let direct = flags as u32 & sys::IB_MAD_IGNORE_MKEY != 0;
        // SAFETY: By the contract.
        let replied = unsafe {
            Self::with_port(device, port, |provider, queues, device, port| {
                provider.process_mad(queues, device, port, direct, &mut mad)
            })
        };
        (match replied {
            Ok(true) => {
                // SAFETY: As for `request`.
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
        _: *mut sys::ib_dmah,
        _: *mut sys::ib_udata,
    ) -> *mut sys::ib_mr {
        EOPNOTSUPP.to_ptr()
    }

    extern "C" fn dereg_mr(_: *mut sys::ib_mr, _: *mut sys::ib_udata) -> c_int {
        EOPNOTSUPP.to_errno()
    }
}
