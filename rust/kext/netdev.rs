// SPDX-License-Identifier: GPL-2.0

//! The few things about a network device that the RDMA core gives or asks for.

use core::marker::PhantomData;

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

    /// The device on the bus, or null.
    pub fn parent(&self) -> *mut sys::device {
        self.parent
    }

    /// The network namespace.
    pub fn namespace(&self) -> *mut sys::net {
        self.namespace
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
