// SPDX-License-Identifier: GPL-2.0

//! One port of an HCA: its state, its tables and its events.

use crate::{Device, Gid};
use core::ptr::{null, null_mut};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::Opaque,
};
use kext::netdev::{DeviceSize, RdmaNetdev, VfRequest};

/// What the verbs say of a port.
#[derive(Clone, Copy)]
pub struct State {
    /// The link is trained, whether or not a subnet manager has seen it.
    pub cabled: bool,
    /// A subnet manager has made it ready for traffic.
    pub active: bool,
    /// Its base LID.
    pub lid: u32,
    /// It has `2^lmc` LIDs.
    pub lmc: u8,
    /// The largest datagram that it can receive, in bytes.
    pub receive_mtu: u32,
    /// The largest that it can send. Omni-Path has an MTU of 10240, but hfi1's verbs round that down
    /// to a power of two.
    pub send_mtu: u32,
    /// The largest that the cable's other end takes too.
    pub active_mtu: u32,
    /// One bit of `enum ib_port_speed`.
    pub speed: u16,
    /// One bit of `enum ib_port_width`.
    pub width: u8,
}

/// A port that speaks InfiniBand or Omni-Path.
///
/// # Invariants
///
/// `number` is such a port of `device`.
#[derive(Clone)]
pub struct Port {
    device: Device,
    number: u32,
}

impl Device {
    /// Its ports, less those with another link layer.
    pub fn infiniband_ports(&self) -> impl Iterator<Item = Port> + '_ {
        let raw = self.as_raw();
        // SAFETY: A `Device` keeps its HCA, whose ports are fixed.
        let first = unsafe { sys::rdma_start_port(raw) };
        // SAFETY: A `Device` keeps its HCA, whose ports are fixed.
        let numbers = first..=unsafe { sys::rdma_end_port(raw) };
        // SAFETY: The device is live, and the number is in its range.
        let numbers = numbers.filter(move |&number| unsafe { sys::rdma_protocol_ib(raw, number) });
        numbers.map(|number| Port {
            device: self.clone(),
            number,
        })
    }
}

/// An entry of a port's P_Key table.
#[derive(Clone, Copy)]
pub struct PKeyEntry {
    /// Its place in the table.
    pub index: u16,
    /// Its key, whose top bit says that the port is a full member.
    pub key: u16,
}

/// The bit of a P_Key that a full member has.
const FULL_MEMBER: u16 = 0x8000;

impl Port {
    /// Its HCA.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether it speaks Omni-Path.
    pub fn is_omni_path(&self) -> bool {
        // SAFETY: By the invariant, the device is live and has this port.
        unsafe { sys::rdma_cap_opa_mad(self.device.as_raw(), self.number) }
    }

    /// Whether it has a connection manager.
    pub fn can_connect(&self) -> bool {
        // SAFETY: By the invariant, the device is live and has this port.
        unsafe { sys::rdma_cap_ib_cm(self.device.as_raw(), self.number) }
    }

    /// The HCA driver's own IPoIB data path, if it has one for this port.
    pub fn rdma_netdev(&self) -> Option<RdmaNetdev> {
        let hca = self.device.as_raw();
        let ask = self.device.ops().rdma_netdev_get_params?;
        let mut params = sys::rdma_netdev_alloc_params::default();
        // SAFETY: By the invariant the device is live and has this port, and `params` is writable.
        to_result(unsafe { ask(hca, self.number, sys::RDMA_NETDEV_IPOIB, &mut params) }).ok()?;
        let room = DeviceSize {
            private: params.sizeof_priv.try_into().ok()?,
            tx_queues: params.txqs,
            rx_queues: params.rxqs,
        };
        // SAFETY: The lease keeps the device, and its driver has just asked for this room.
        Some(unsafe { RdmaNetdev::new(hca, self.number, room, self.device.lease()) })
    }

    /// Asks the HCA for its state. May sleep.
    pub fn state(&self) -> Result<State> {
        let (device, mut attr) = (self.device.as_raw(), sys::ib_port_attr::default());
        // SAFETY: By the invariant the device is live and has this port, and `attr` is writable.
        to_result(unsafe { sys::ib_query_port(device, self.number, &mut attr) })?;
        // Only a port whose MTU may have no InfiniBand code gives it in bytes.
        let mtu = match attr.phys_mtu {
            0 => 128 << attr.max_mtu.min(5),
            bytes => bytes,
        };
        Ok(State {
            cabled: attr.state > sys::IB_PORT_DOWN,
            active: attr.state == sys::IB_PORT_ACTIVE,
            lid: attr.lid,
            lmc: attr.lmc,
            receive_mtu: mtu,
            send_mtu: 1 << mtu.ilog2(),
            active_mtu: 128 << attr.active_mtu.min(5),
            speed: attr.active_speed,
            width: attr.active_width,
        })
    }

    /// Asks the port's own management agent for the PortInfo attribute. May sleep.
    ///
    /// A virtual function has no such agent, and Omni-Path lays the attribute out differently.
    /// Nothing marks a virtual function of mlx4, whose hypervisor logs an error for each request.
    pub fn port_info(&self) -> Result<[u8; 64]> {
        let (device, number) = (self.device.as_raw(), self.number);
        // SAFETY: By the invariant, the device is live and has this port.
        let has_smi = unsafe { sys::rdma_cap_ib_smi(device, number) };
        if !has_smi || self.is_omni_path() || self.device.limits().is_vf {
            return Err(EOPNOTSUPP);
        }
        let process_mad = self.device.ops().process_mad.ok_or(EOPNOTSUPP)?;
        // Providers may map these for DMA, so they are not on the stack.
        let mut request = KBox::new(sys::ib_smp::default(), GFP_KERNEL)?;
        let mut reply = KBox::new(sys::ib_smp::default(), GFP_KERNEL)?;
        (request.base_version, request.class_version) = (1, 1);
        request.mgmt_class = sys::IB_MGMT_CLASS_SUBN_LID_ROUTED as u8;
        request.method = sys::IB_MGMT_METHOD_GET as u8;
        request.attr_id = sys::SYS_SMP_ATTR_PORT_INFO;
        request.attr_mod = number.to_be();
        let (mut size, mut pkey_index) = (size_of::<sys::ib_smp>(), 0);
        // SAFETY: Both buffers are whole MADs. A local request has no completion and no GRH.
        let result = unsafe {
            process_mad(
                device,
                sys::IB_MAD_IGNORE_MKEY as c_int,
                number,
                null(),
                null(),
                (&raw const *request).cast(),
                (&raw mut *reply).cast(),
                &mut size,
                &mut pkey_index,
            )
        } as u32;
        let answered = sys::IB_MAD_RESULT_SUCCESS | sys::IB_MAD_RESULT_REPLY;
        (result & answered == answered && reply.status == 0)
            .then_some(reply.data)
            .ok_or(EIO)
    }

    /// The first entry of its GID table. This may sleep.
    ///
    /// It comes from the HCA, because `ib_core`'s copy lacks the entry for a moment whenever a subnet
    /// manager has set the port up.
    pub fn default_gid(&self) -> Result<Gid> {
        let query = self.device.ops().query_gid.ok_or(EOPNOTSUPP)?;
        let mut gid = sys::ib_gid::default();
        // SAFETY: By the invariant the device is live and has this port, whose table is not empty.
        to_result(unsafe { query(self.device.as_raw(), self.number, 0, &mut gid) })?;
        // SAFETY: Both members of the union are 16 plain bytes.
        Ok(unsafe { gid.raw })
    }

    /// Whether `gid` is in its table.
    pub fn has_gid(&self, gid: Gid) -> bool {
        let (device, gid) = (self.device.as_raw(), sys::ib_gid { raw: gid });
        // SAFETY: By the invariant, the device is live and has this port.
        let entry = unsafe {
            sys::rdma_find_gid_by_port(device, &gid, sys::IB_GID_TYPE_IB, self.number, null_mut())
        };
        let Ok(entry) = from_err_ptr(entry.cast_mut()) else {
            return false;
        };
        // SAFETY: The search took this reference to the entry.
        unsafe { sys::rdma_put_gid_attr(entry) };
        true
    }

    /// Asks the HCA for an entry of the P_Key table. `ib_core` does not check the index, so it must be
    /// within the table.
    fn query_pkey(&self, index: u16) -> Result<PKeyEntry> {
        let mut key = 0;
        // SAFETY: By the invariant, the device is live and has this port.
        to_result(unsafe {
            sys::ib_query_pkey(self.device.as_raw(), self.number, index, &mut key)
        })?;
        Ok(PKeyEntry { index, key })
    }

    /// The first entry of its P_Key table. This may sleep.
    pub fn first_pkey(&self) -> Result<u16> {
        Ok(self.query_pkey(0)?.key)
    }

    /// Where a partition is in `ib_core`'s copy of the table, as a full member if it is there twice.
    ///
    /// The copy is renewed only by an event, and `mlx5_ib` misses those that come while it registers
    /// a device. A table that the subnet manager writes just then stays unknown for good.
    pub fn find_cached_pkey(&self, pkey: u16) -> Option<PKeyEntry> {
        let (device, port) = (self.device.as_raw(), self.number);
        let (mut index, mut key) = (0, 0);
        // SAFETY: By the invariant, the device is live and has this port.
        to_result(unsafe { sys::ib_find_cached_pkey(device, port, pkey, &mut index) }).ok()?;
        // SAFETY: By the invariant the device is live and has this port, and the core checks the index.
        to_result(unsafe { sys::ib_get_cached_pkey(device, port, index.into(), &mut key) }).ok()?;
        Some(PKeyEntry { index, key })
    }

    /// The index of an empty entry of the P_Key table, with which a queue pair receives nothing. If the
    /// table is full, the entry is that of another partition than `pkey`. This may sleep.
    pub fn unused_pkey_index(&self, pkey: u16) -> Result<u16> {
        // SAFETY: By the invariant, the device is live and has this port.
        let len = unsafe { sys::sys_pkey_table_len(self.device.as_raw(), self.number) };
        let mut other = Err(ENOSPC);
        // Subnet managers fill the table from its start.
        for index in (0..len).rev() {
            match self.query_pkey(index)?.key & !FULL_MEMBER {
                0 => return Ok(index),
                key if key != pkey & !FULL_MEMBER => other = other.or(Ok(index)),
                _ => {}
            }
        }
        other
    }

    /// Where a partition is in the HCA's own table. Each entry costs a firmware command, so the table is searched
    /// only if the copy does not lead to the key. This may sleep.
    pub fn find_pkey(&self, pkey: u16) -> Result<Option<PKeyEntry>> {
        if let Some(cached) = self.find_cached_pkey(pkey) {
            let entry = self.query_pkey(cached.index)?;
            if entry.key | FULL_MEMBER == pkey | FULL_MEMBER {
                return Ok(Some(entry));
            }
        }
        let mut index = 0;
        // SAFETY: By the invariant, the device is live and has this port.
        let result =
            unsafe { sys::ib_find_pkey(self.device.as_raw(), self.number, pkey, &mut index) };
        match to_result(result) {
            Err(error) if error == ENOENT => Ok(None),
            Err(error) => Err(error),
            Ok(()) => self.query_pkey(index).map(Some),
        }
    }

    /// How many virtual functions the hardware has now, if its bus can tell.
    fn virtual_function_count(&self) -> Option<c_int> {
        let parent = self.device.placement().parent();
        if parent.is_null() {
            return None;
        }
        // SAFETY: The HCA keeps its parent, which never changes its bus.
        let bus = unsafe { (*parent).bus };
        // SAFETY: A device's bus is null, or a constant table that outlives it.
        let count = unsafe { bus.as_ref() }?.num_vf?;
        // SAFETY: The callback takes a live device of its own bus.
        Some(unsafe { count(parent) })
    }

    /// Acts on one of its virtual functions.
    pub fn virtual_function(&self, vf: i32, request: VfRequest<'_>) -> Result {
        let (device, port) = (self.device.as_raw(), self.number);
        // mlx5 takes the number for an index unchecked.
        if !(0..self.virtual_function_count().unwrap_or(c_int::MAX)).contains(&vf) {
            return Err(EINVAL);
        }
        to_result(match request {
            // SAFETY: By the invariant the device has this port, and the function was found in range.
            VfRequest::SetLinkState(state) => unsafe {
                sys::ib_set_vf_link_state(device, vf, port, state)
            },
            // SAFETY: By the invariant the device has this port, and the function was found in range.
            VfRequest::SetGuid(guid, kind) => unsafe {
                sys::ib_set_vf_guid(device, vf, port, guid, kind)
            },
            // SAFETY: By the invariant the device has this port, and the function was found in range.
            VfRequest::GetGuids(node, own) => unsafe {
                sys::ib_get_vf_guid(device, vf, port, node, own)
            },
            // SAFETY: By the invariant the device has this port, and the function was found in range.
            VfRequest::GetConfig(config) => unsafe {
                sys::ib_get_vf_config(device, vf, port, config)
            },
            // SAFETY: By the invariant the device has this port, and the function was found in range.
            VfRequest::GetStats(stats) => unsafe { sys::ib_get_vf_stats(device, vf, port, stats) },
        })
    }
}

/// What can happen to a port. The core has refreshed its caches by the time that we hear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// It stopped being active.
    Down,
    /// Its state, LID, speed or one of its tables changed.
    Changed,
    /// A subnet manager took over, which may know nothing of what we told the last.
    NewManager,
}

/// Hears of a port's events, in process context.
pub trait Observer: Send + Sync + 'static {
    /// Something happened. This must not wait for RTNL or drop the [`Subscription`].
    fn event(&self, event: Event);
}

#[repr(C)]
struct Handler<T> {
    raw: Opaque<sys::ib_event_handler>,
    port: Port,
    observer: T,
}

/// Delivers a port's events until it is dropped.
pub struct Subscription<T: Observer>(Pin<KBox<Handler<T>>>);

// SAFETY: `T` is `Send` and `Sync`, and only the core touches the C structure.
unsafe impl<T: Observer> Send for Subscription<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Observer> Sync for Subscription<T> {}

impl<T: Observer> Subscription<T> {
    /// Starts to deliver.
    pub fn new(port: Port, observer: T) -> Result<Self> {
        let handler = Handler {
            raw: Opaque::new(sys::ib_event_handler {
                device: port.device.as_raw(),
                handler: Some(Self::deliver),
                ..Default::default()
            }),
            port,
            observer,
        };
        let handler = KBox::pin(handler, GFP_KERNEL)?;
        // SAFETY: The structure is pinned, and `drop` unregisters it.
        unsafe { sys::ib_register_event_handler(handler.raw.get()) };
        Ok(Self(handler))
    }

    /// # Safety
    ///
    /// Only the core may call this, for a registered `Handler`.
    unsafe extern "C" fn deliver(raw: *mut sys::ib_event_handler, event: *mut sys::ib_event) {
        // SAFETY: `raw` starts a `Handler`, whose unregistration waits for this call.
        let handler = unsafe { &*raw.cast::<Handler<T>>() };
        // SAFETY: The core lends the event for this call.
        let event = unsafe { &*event };
        let kind = match event.event {
            // This one names no port.
            sys::IB_EVENT_DEVICE_SPEED_CHANGE => return handler.observer.event(Event::Changed),
            sys::IB_EVENT_PORT_ERR => Event::Down,
            sys::IB_EVENT_PORT_ACTIVE
            | sys::IB_EVENT_LID_CHANGE
            | sys::IB_EVENT_PKEY_CHANGE
            | sys::IB_EVENT_GID_CHANGE => Event::Changed,
            sys::IB_EVENT_SM_CHANGE | sys::IB_EVENT_CLIENT_REREGISTER => Event::NewManager,
            _ => return,
        };
        // SAFETY: Events of those kinds name a port.
        if unsafe { event.element.port_num } == handler.port.number {
            handler.observer.event(kind);
        }
    }
}

impl<T: Observer> Drop for Subscription<T> {
    fn drop(&mut self) {
        // SAFETY: `new` registered the handler. This waits for a delivery in progress.
        unsafe { sys::ib_unregister_event_handler(self.0.raw.get()) }
    }
}
