// SPDX-License-Identifier: GPL-2.0

//! The `header_ops` that have a [`Driver`] write its link header.

use crate::device::{read_address, Driver};
use core::marker::PhantomData;
use kernel::{prelude::*, ptr::project};

/// The one table that all of a driver's devices have. Dropping it sleeps, and takes RTNL.
///
/// On older kernels a bond or a team copies the pointer from its first member, and keeps it when
/// that has left. It would call into the unloaded module, so dropping this deletes it, as bonding
/// itself does when its last InfiniBand member is unregistered.
pub(crate) struct Table(pub(crate) &'static sys::header_ops);

impl Table {
    pub(crate) fn new<T: Driver>() -> Self {
        Self(&Ops::<T>::HEADER)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: The driver's own devices are gone, and bonds and teams may be unregistered so.
        unsafe { sys::sys_netdev_delete_by_header_ops(self.0) }
    }
}

/// The core calls these for a device of driver `T`, or for a bond over one.
struct Ops<T>(PhantomData<T>);

impl<T: Driver> Ops<T> {
    const LEN: usize = T::PROFILE.header_len as usize;

    const HEADER: sys::header_ops = {
        // SAFETY: A table of null pointers is valid.
        let mut ops: sys::header_ops = unsafe { core::mem::zeroed() };
        if T::HAS_WRITE_HEADER {
            // A neighbour's cache has room for 32 bytes in every configuration.
            assert!(size_of::<T::Address>() <= Self::LEN && Self::LEN <= 32);
            ops.create = Some(Self::create);
            ops.cache = Some(Self::cache);
            ops.cache_update = Some(Self::cache_update);
        }
        ops
    };

    /// # Safety
    ///
    /// `header` is valid for writing a header, and nothing else refers to those bytes.
    #[inline]
    unsafe fn write(header: *mut u8, to: &T::Address, protocol: u16) {
        // SAFETY: By this function's contract, there is room for a header.
        unsafe { header.write_bytes(0, Self::LEN) };
        // SAFETY: Those bytes are now initialised, and nothing else refers to them.
        let header = unsafe { core::slice::from_raw_parts_mut(header, Self::LEN) };
        T::write_header(to, protocol, header);
    }

    /// # Safety
    ///
    /// `skb` is lent for writing, and `to` is null or an address of a device of `T`.
    unsafe extern "C" fn create(
        skb: *mut sys::sk_buff,
        _dev: *mut sys::net_device,
        protocol: u16,
        to: *const c_void,
        _from: *const c_void,
        _len: c_uint,
    ) -> c_int {
        // SAFETY: The core lends the packet, and the reference ends before it is changed.
        let sys::sk_buff { data, head, .. } = unsafe { &*skb };
        // An unaddressed packet socket gives null, and a bond that is coming apart too little room.
        if to.is_null() || data.addr().wrapping_sub(head.addr()) < Self::LEN {
            return EINVAL.to_errno();
        }
        // SAFETY: `to` is not null, so it is an address of this device.
        let Ok(to) = (unsafe { read_address::<T>(to.cast()) }) else {
            return EINVAL.to_errno();
        };
        // SAFETY: The core lends the packet for writing, and it has the headroom.
        let header = unsafe { sys::skb_push(skb, Self::LEN as c_uint) };
        // SAFETY: `skb_push` has made room for a header, which nothing else has seen.
        unsafe { Self::write(header.cast(), &to, protocol) };
        Self::LEN as c_int
    }

    /// Writes the header that the stack then copies to each packet for a neighbour.
    ///
    /// # Safety
    ///
    /// `neighbour` is one of a device of `T`, its lock is held, and `cache` is its empty cache.
    unsafe extern "C" fn cache(
        neighbour: *const sys::neighbour,
        cache: *mut sys::hh_cache,
        protocol: sys::__be16,
    ) -> c_int {
        let address = project!(neighbour, .ha).cast();
        // SAFETY: The neighbour's lock guards its address, which has the device's length.
        let Ok(to) = (unsafe { read_address::<T>(address) }) else {
            return EINVAL.to_errno();
        };
        // SAFETY: This is only arithmetic on the pointer.
        let header = unsafe { sys::sys_hh_header(cache, Self::LEN as c_uint) };
        // SAFETY: The cache has room for a header there, and nobody reads it while it is empty.
        unsafe { Self::write(header.cast(), &to, u16::from_be(protocol)) };
        // SAFETY: The cache is live, and now holds a header of this length.
        unsafe { sys::sys_hh_publish(cache, Self::LEN as c_uint) };
        0
    }

    /// # Safety
    ///
    /// `cache` was filled by [`Self::cache`] and is locked for writing. `to` is an address.
    unsafe extern "C" fn cache_update(
        cache: *mut sys::hh_cache,
        _dev: *const sys::net_device,
        to: *const u8,
    ) {
        // SAFETY: This is only arithmetic on the pointer.
        let header = unsafe { sys::sys_hh_header(cache, Self::LEN as c_uint) }.cast::<u8>();
        // SAFETY: A header has room for an address, and readers retry if the lock was taken.
        unsafe { header.copy_from_nonoverlapping(to, size_of::<T::Address>()) };
    }
}
