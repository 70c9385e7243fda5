// SPDX-License-Identifier: GPL-2.0

//! `ndo_init` and `ndo_uninit`, and the table that a provider finds in a new device.
//!
//! A provider either replaces that table, as mlx5 does, or wraps it, as hfi1 does. One that wraps it
//! relies on the driver's own queue pair, and says so by calling the `ndo_init` that it found.

use super::Ops;
use crate::{
    device::{read_address, Driver, Private},
    rtnl::Rtnl,
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

impl<T: Driver> Ops<T> {
    /// The driver starts its own queues before it opens the provider, so only one call has work.
    pub(crate) const UNDER_PROVIDER: sys::net_device_ops = sys::net_device_ops {
        ndo_init: Some(Self::make_own_queue),
        ndo_uninit: Some(Self::ignore),
        ndo_open: Some(Self::succeed),
        ndo_stop: Some(Self::succeed),
        // SAFETY: A table of null pointers is valid.
        ..unsafe { core::mem::zeroed() }
    };

    extern "C" fn ignore(_: *mut sys::net_device) {}

    extern "C" fn succeed(_: *mut sys::net_device) -> c_int {
        0
    }

    /// # Safety
    ///
    /// RTNL is held, and `dev` is a device of `T` that is being registered.
    unsafe extern "C" fn make_own_queue(dev: *mut sys::net_device) -> c_int {
        if !T::HAS_MAKE_OWN_QUEUE {
            return 0;
        }
        // SAFETY: The data is in place before registration.
        let driver = &unsafe { Private::<T>::of(dev) }.driver;
        from_result(|| {
            // SAFETY: By this function's contract, RTNL is held.
            let address = driver.make_own_queue(unsafe { Rtnl::held() })?;
            let address = address.as_ref();
            let len = address.len().min(size_of::<T::Address>());
            // SAFETY: Nothing else sees the device yet, and it has room for an address.
            unsafe { sys::dev_addr_mod(dev, 0, address.as_ptr().cast(), len) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// RTNL is held, and `dev` is a device of `T` that is being registered.
    pub(super) unsafe extern "C" fn init(dev: *mut sys::net_device) -> c_int {
        // SAFETY: The data is in place before registration.
        let private = unsafe { Private::<T>::of(dev) };
        let init = match private.provider_ops() {
            Some(ops) => ops.ndo_init,
            None => Self::UNDER_PROVIDER.ndo_init,
        };
        from_result(|| {
            // SAFETY: This is the context of `ndo_init`, and a provider has set the device up.
            to_result(init.map_or(0, |init| unsafe { init(dev) }))?;
            // SAFETY: The device is live, and this pointer is fixed at its allocation.
            let field = unsafe { (*dev).dev_addr };
            // SAFETY: The field has room for an address, and RTNL keeps writers from it.
            if let Ok(address) = unsafe { read_address::<T>(field) } {
                private.driver.address_settled(&address);
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// RTNL is held, and `dev` is a device of `T` whose `ndo_init` has succeeded.
    pub(super) unsafe extern "C" fn uninit(dev: *mut sys::net_device) {
        // SAFETY: The core calls `ndo_uninit` before the destructor, so the data is in place.
        let private = unsafe { Private::<T>::of(dev) };
        // SAFETY: The core calls `ndo_uninit` under RTNL.
        private.driver.uninit(unsafe { Rtnl::held() });
        if let Some(uninit) = private.provider_ops().and_then(|ops| ops.ndo_uninit) {
            // SAFETY: This is the context of `ndo_uninit`, and the provider's `ndo_init` succeeded.
            unsafe { uninit(dev) };
        }
    }
}
