// SPDX-License-Identifier: GPL-2.0

//! `ethtool` on a device whose provider has a table of its own.
//!
//! The provider keeps its rings, channels, moderation, timestamps, firmware and link settings.
//! The name, the version, the private flags and the first counters are the driver's.
//! These callbacks may run without RTNL.

use super::{fill, Coalescing, Ethtool, Ops};
use crate::{device::Device, enhanced::Saved, netdev::Netdev};
use kernel::prelude::*;

/// Goes before the name of a provider's counter that the driver has too.
const PREFIX: &[u8] = b"hca_";

/// The provider's own table.
///
/// # Safety
///
/// `dev` is a registered device for `'a`.
unsafe fn table<'a>(dev: *mut sys::net_device) -> Option<&'a sys::ethtool_ops> {
    // SAFETY: By this function's contract, the device is registered.
    let provider = unsafe { Netdev::from_raw(dev) }.provider()?;
    // SAFETY: By the invariant of `Saved`, the pointer is null or valid while the device has it.
    unsafe { provider.saved.ethtool.as_ref() }
}

/// The size of one of the provider's sets of strings, or an error.
///
/// # Safety
///
/// The caller is an `ethtool` callback of `dev`.
unsafe fn count(dev: *mut sys::net_device, set: c_int) -> c_int {
    // SAFETY: ethtool passes only registered devices.
    let count = unsafe { table(dev) }.and_then(|table| table.get_sset_count);
    // SAFETY: By this function's contract, this is the context that the callback expects.
    count.map_or(EOPNOTSUPP.to_errno(), |count| unsafe { count(dev, set) })
}

impl<T: Ethtool> Ops<T> {
    /// Stands in for the table of a provider that has none.
    pub(crate) const EMPTY: sys::ethtool_ops = sys::ethtool_ops {
        get_link: None,
        // SAFETY: A table of null pointers and clear flags is valid.
        ..unsafe { core::mem::zeroed() }
    };

    /// Saves the provider's table, and returns the one to use in its place.
    pub(crate) fn merge(
        saved: &mut Saved,
        theirs: &'static sys::ethtool_ops,
    ) -> *const sys::ethtool_ops {
        saved.ethtool = theirs;
        saved.merged_ethtool = sys::ethtool_ops {
            get_drvinfo: Some(Self::describe_both),
            // A child on mlx5 has none.
            get_link_ksettings: theirs
                .get_link_ksettings
                .or(Self::ETHTOOL.get_link_ksettings),
            get_sset_count: Some(Self::count_both),
            get_strings: Some(Self::name_both),
            get_ethtool_stats: Some(Self::read_both),
            get_priv_flags: Self::ETHTOOL.get_priv_flags,
            set_priv_flags: Self::ETHTOOL.set_priv_flags,
            set_coalesce: theirs.set_coalesce.and(Some(Self::coalesce_both)),
            ..*theirs
        };
        &raw const saved.merged_ethtool
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn describe_both(dev: *mut sys::net_device, info: *mut sys::ethtool_drvinfo) {
        // SAFETY: These are the arguments and the context that the callback expects.
        unsafe { Self::get_drvinfo(dev, info) };
        // SAFETY: ethtool passes only registered devices.
        let Some(describe) = unsafe { table(dev) }.and_then(|table| table.get_drvinfo) else {
            return;
        };
        let mut theirs = sys::ethtool_drvinfo::default();
        // SAFETY: This is the context that the callback expects, and the structure is ours to lend.
        unsafe { describe(dev, &mut theirs) };
        // SAFETY: ethtool lends `info` for writing.
        unsafe { (*info).fw_version = theirs.fw_version };
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn coalesce_both(
        dev: *mut sys::net_device,
        new: *mut sys::ethtool_coalesce,
        more: *mut sys::kernel_ethtool_coalesce,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: ethtool passes only registered devices.
        let Some(set) = unsafe { table(dev) }.and_then(|table| table.set_coalesce) else {
            return EOPNOTSUPP.to_errno();
        };
        // SAFETY: These are the arguments and the context that the callback expects.
        let result = unsafe { set(dev, new, more, extack) };
        if result == 0 {
            // SAFETY: ethtool lends `new`, which it has filled in.
            let new = Coalescing::of(unsafe { &*new });
            // SAFETY: ethtool passes a registered device of `T`.
            unsafe { Device::<T>::from_raw(dev) }.follow_coalescing(new);
        }
        result
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn count_both(dev: *mut sys::net_device, set: c_int) -> c_int {
        // SAFETY: This is an ethtool callback of `dev`.
        let theirs = unsafe { count(dev, set) };
        match set as u32 {
            sys::ETH_SS_STATS => theirs.max(0) + T::COUNTERS.len() as c_int,
            sys::ETH_SS_PRIV_FLAGS => T::FLAGS.len() as c_int,
            _ => theirs,
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn name_both(dev: *mut sys::net_device, set: u32, names: *mut u8) {
        // SAFETY: The core's buffer starts with room for the driver's names of this set.
        unsafe { Self::get_strings(dev, set, names) };
        // mlx5 names the flags of its Ethernet devices, which it has no call to read or set here.
        if set == sys::ETH_SS_PRIV_FLAGS {
            return;
        }
        let ours = Self::names(set).unwrap_or_default();
        // SAFETY: This is an ethtool callback of `dev`.
        let count = unsafe { count(dev, set as c_int) };
        // SAFETY: ethtool passes only registered devices.
        let name = unsafe { table(dev) }.and_then(|table| table.get_strings);
        let (Some(name), Ok(count @ 1..)) = (name, usize::try_from(count)) else {
            return;
        };
        let theirs = names.cast::<[u8; 32]>().wrapping_add(ours.len());
        // SAFETY: The rest of the buffer has room for the names that the provider counted, under
        // the lock that is still held.
        unsafe { name(dev, set, theirs.cast()) };
        // SAFETY: The core zeroed that many fields, and the provider has finished with them.
        for field in unsafe { core::slice::from_raw_parts_mut(theirs, count) } {
            let name = CStr::from_bytes_until_nul(field).map(CStr::to_bytes);
            if let Some(same) = ours.iter().find(|ours| Ok(ours.as_bytes()) == name) {
                fill(field, [PREFIX, same.as_bytes()].into_iter().flatten());
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn read_both(
        dev: *mut sys::net_device,
        request: *mut sys::ethtool_stats,
        values: *mut u64,
    ) {
        // SAFETY: The core's buffer starts with room for the driver's values.
        unsafe { Self::get_ethtool_stats(dev, request, values) };
        // SAFETY: This is an ethtool callback of `dev`.
        let count = unsafe { count(dev, sys::ETH_SS_STATS as c_int) };
        // SAFETY: ethtool passes only registered devices.
        let read = unsafe { table(dev) }.and_then(|table| table.get_ethtool_stats);
        if let (Some(read), 1..) = (read, count) {
            // SAFETY: The rest of the buffer has room for the values that the provider counted.
            unsafe { read(dev, request, values.wrapping_add(T::COUNTERS.len())) };
        }
    }
}
