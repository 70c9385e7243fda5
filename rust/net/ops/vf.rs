// SPDX-License-Identifier: GPL-2.0

//! The operations by which a physical function's device controls its virtual functions.

use super::Ops;
use crate::device::{Driver, Private};
use kernel::{error::from_result, prelude::*};
use kext::netdev::VfRequest;

impl<T: Driver> Ops<T> {
    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place.
    unsafe fn vf(dev: *mut sys::net_device, vf: c_int, request: VfRequest<'_>) -> c_int {
        // SAFETY: By this function's contract, the data is in place.
        let private = unsafe { Private::<T>::of(dev) };
        from_result(|| private.driver.virtual_function(vf, request).map(|()| 0))
    }

    /// # Safety
    ///
    /// `dev` is a registered device of `T`.
    pub(super) unsafe extern "C" fn set_vf_link_state(
        dev: *mut sys::net_device,
        vf: c_int,
        state: c_int,
    ) -> c_int {
        // SAFETY: rtnetlink passes a registered device of `T`, whose data is in place.
        unsafe { Self::vf(dev, vf, VfRequest::SetLinkState(state)) }
    }

    /// # Safety
    ///
    /// `dev` is a registered device of `T`.
    pub(super) unsafe extern "C" fn set_vf_guid(
        dev: *mut sys::net_device,
        vf: c_int,
        guid: u64,
        kind: c_int,
    ) -> c_int {
        // SAFETY: rtnetlink passes a registered device of `T`, whose data is in place.
        unsafe { Self::vf(dev, vf, VfRequest::SetGuid(guid, kind)) }
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place, and both GUIDs are lent for writing.
    pub(super) unsafe extern "C" fn get_vf_guid(
        dev: *mut sys::net_device,
        vf: c_int,
        node: *mut sys::ifla_vf_guid,
        port: *mut sys::ifla_vf_guid,
    ) -> c_int {
        // SAFETY: rtnetlink lends two separate, zeroed structures.
        let [node, port] = [node, port].map(|guid| unsafe { &mut *guid });
        // SAFETY: rtnetlink describes only a device whose data is in place.
        unsafe { Self::vf(dev, vf, VfRequest::GetGuids(node, port)) }
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place, and `config` is lent for writing.
    pub(super) unsafe extern "C" fn get_vf_config(
        dev: *mut sys::net_device,
        vf: c_int,
        config: *mut sys::ifla_vf_info,
    ) -> c_int {
        // SAFETY: rtnetlink lends an initialised structure.
        let request = VfRequest::GetConfig(unsafe { &mut *config });
        // SAFETY: rtnetlink describes only a device whose data is in place.
        unsafe { Self::vf(dev, vf, request) }
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place, and `statistics` is lent for writing.
    pub(super) unsafe extern "C" fn get_vf_stats(
        dev: *mut sys::net_device,
        vf: c_int,
        statistics: *mut sys::ifla_vf_stats,
    ) -> c_int {
        // SAFETY: rtnetlink lends a zeroed structure.
        let request = VfRequest::GetStats(unsafe { &mut *statistics });
        // SAFETY: rtnetlink describes only a device whose data is in place.
        unsafe { Self::vf(dev, vf, request) }
    }
}
