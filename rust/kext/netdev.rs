// SPDX-License-Identifier: GPL-2.0

//! The few things about a network device that the RDMA core gives or asks for.

use core::marker::PhantomData;
use kernel::sync::Arc;

pub use sys::{ifla_vf_guid as VfGuid, ifla_vf_info as VfConfig, ifla_vf_stats as VfStats};

/// Where a new network device belongs.
///
/// # Invariants
///
/// For `'a`, `parent` is null or a live device and `namespace` is a live network namespace.
pub struct Placement<'a> {
    parent: *mut sys::device,
    namespace: *mut sys::net,
    _owner: PhantomData<&'a ()>,
}

impl Placement<'_> {
    /// Describes a place.
    ///
    /// # Safety
    ///
    /// The arguments satisfy the invariants.
    pub unsafe fn new(parent: *mut sys::device, namespace: *mut sys::net) -> Self {
        Self {
            parent,
            namespace,
            _owner: PhantomData,
        }
    }

    /// The same namespace, for a virtual device.
    pub fn without_parent(self) -> Self {
        Self {
            parent: core::ptr::null_mut(),
            ..self
        }
    }

    /// The device on the bus, or null.
    pub fn parent(&self) -> *mut sys::device {
        self.parent
    }

    /// The network namespace.
    pub fn namespace(&self) -> *mut sys::net {
        self.namespace
    }
}

/// The room that a network device is allocated with.
#[derive(Clone, Copy, Default)]
pub struct DeviceSize {
    /// The bytes of its private area.
    pub private: u32,
    /// Its transmit queues.
    pub tx_queues: u32,
    /// Its receive queues.
    pub rx_queues: u32,
}

impl DeviceSize {
    /// The room that suffices for both.
    pub fn max(self, other: Self) -> Self {
        Self {
            private: self.private.max(other.private),
            tx_queues: self.tx_queues.max(other.tx_queues),
            rx_queues: self.rx_queues.max(other.rx_queues),
        }
    }
}

/// An HCA driver's offer to be the data path of a port's IPoIB devices: a `struct rdma_netdev`.
///
/// # Invariants
///
/// `owner` keeps `hca` registered. That has the port, and its driver needs `room` for a device there.
#[derive(Clone)]
pub struct RdmaNetdev {
    hca: *mut sys::ib_device,
    port: u32,
    room: DeviceSize,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: The pointer is only handed to the RDMA core and to the HCA's driver, which lock for it.
unsafe impl Send for RdmaNetdev {}
// SAFETY: Nothing in it changes after it is made.
unsafe impl Sync for RdmaNetdev {}

impl RdmaNetdev {
    /// Describes an offer.
    ///
    /// # Safety
    ///
    /// The arguments satisfy the invariants.
    pub unsafe fn new(
        hca: *mut sys::ib_device,
        port: u32,
        room: DeviceSize,
        owner: Arc<dyn Send + Sync>,
    ) -> Self {
        Self {
            hca,
            port,
            room,
            _owner: owner,
        }
    }

    /// The HCA, and the number of the port.
    #[inline]
    pub fn port(&self) -> (*mut sys::ib_device, u32) {
        (self.hca, self.port)
    }

    /// What the HCA's driver asks for.
    pub fn device_size(&self) -> DeviceSize {
        self.room
    }
}

/// An address handle that is lent to an HCA's driver for one send.
///
/// # Invariants
///
/// The handle is live for `'a`.
#[derive(Clone, Copy)]
pub struct AhRef<'a>(*mut sys::ib_ah, PhantomData<&'a ()>);

impl AhRef<'_> {
    /// Lends a handle.
    ///
    /// # Safety
    ///
    /// `raw` satisfies the invariant.
    #[inline]
    pub unsafe fn new(raw: *mut sys::ib_ah) -> Self {
        Self(raw, PhantomData)
    }

    /// The handle.
    #[inline]
    pub fn as_raw(self) -> *mut sys::ib_ah {
        self.0
    }
}

/// A counted reference to a network device of any driver.
///
/// # Safety
///
/// `into_raw` returns a live device, with a reference that the caller may `dev_put`.
pub unsafe trait Held {
    /// Gives the reference away.
    fn into_raw(self) -> *mut sys::net_device;
}

/// A request about one virtual function.
pub enum VfRequest<'a> {
    /// Set whether its link follows the port's.
    SetLinkState(i32),
    /// Set a GUID of the given rtnetlink type.
    SetGuid(u64, i32),
    /// Read its node GUID and its port GUID.
    GetGuids(&'a mut VfGuid, &'a mut VfGuid),
    /// Read its configuration.
    GetConfig(&'a mut VfConfig),
    /// Read its counters.
    GetStats(&'a mut VfStats),
}
