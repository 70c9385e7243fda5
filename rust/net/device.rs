// SPDX-License-Identifier: GPL-2.0

//! A registered network device, with its driver's data.

mod driver;
mod private;
mod provider;
mod queues;

pub use driver::{Device, Driver, Profile};
pub use private::FamilyRef;
pub(crate) use private::{read_address, write_addresses, FamilyData, Private};

use crate::{
    netdev::{Netdev, Statistics, TrackedRef},
    rtnl::Rtnl,
    tx,
};
use core::{marker::PhantomData, ops::Deref};
use kernel::{
    error::to_result,
    prelude::*,
    ptr::project,
    sync::atomic::Relaxed,
    types::{Opaque, ScopeGuard},
};

// SAFETY: `T` is `Sync`, and each method takes or demands the lock that its fields need.
unsafe impl<T: Driver> Sync for Device<T> {}

impl<T: Driver> Deref for Device<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.private().driver
    }
}

impl<T: Driver> Device<T> {
    /// # Safety
    ///
    /// `raw` satisfies the invariants for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(raw: *const sys::net_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and by this function's contract the device is live for `'a`.
        unsafe { &*raw.cast() }
    }

    /// The device of a callback that runs under RTNL, and the proof of that.
    ///
    /// # Safety
    ///
    /// For `'a`, `raw` satisfies the invariants and the current task holds RTNL.
    pub(crate) unsafe fn under_rtnl<'a>(raw: *const sys::net_device) -> (&'a Self, &'a Rtnl) {
        // SAFETY: By this function's contract, the device satisfies the invariants.
        let dev = unsafe { Self::from_raw(raw) };
        // SAFETY: By this function's contract, RTNL is held.
        (dev, unsafe { Rtnl::held() })
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::net_device {
        self.0.as_raw()
    }

    /// The same device, without its driver's type.
    #[inline]
    pub fn netdev(&self) -> &Netdev {
        &self.0
    }

    #[inline]
    pub(crate) fn private(&self) -> &Private<T> {
        // SAFETY: By the invariant, the data is in place.
        unsafe { Private::of(self.as_raw()) }
    }

    /// Takes a reference. Unregistration does not finish while one exists.
    pub fn hold(&self) -> Ref<T> {
        // SAFETY: By the invariant, the device is live.
        Ref(unsafe { TrackedRef::new(self.as_raw()) }, PhantomData)
    }

    /// The locks of its transmit queues.
    #[inline]
    pub fn tx(&self) -> tx::Locks<'_, T::Tx> {
        let private = self.private();
        // SAFETY: By the invariant of `Private`, each of this device's queues guards its slot.
        unsafe { tx::Locks::new(self.netdev(), &private.tx, private.saved().is_none()) }
    }

    /// Its provider's counters and the driver's, added up.
    pub fn totals(&self) -> Statistics {
        let provider = self.netdev().provider();
        let mut totals = provider.map_or_else(Statistics::default, |it| it.statistics());
        self.statistics(&mut totals);
        totals
    }

    /// Records that the caller has the instance lock, if the device's operations need it, until the
    /// result is dropped. The core takes it around most callbacks.
    pub(crate) fn assume_ops_locked<'a>(&'a self, _: &'a Rtnl) -> impl Sized + 'a {
        let locked = &self.private().ops_locked;
        ScopeGuard::new_with_data(locked.replace(true), |before| locked.set(before))
    }

    /// Takes the instance lock, if the device's operations need it and this task does not have it.
    pub(crate) fn lock_ops<'a>(&'a self, rtnl: &'a Rtnl) -> impl Sized + 'a {
        let lock = (!self.private().ops_locked.get()).then(|| {
            // SAFETY: By the invariant, the device is live.
            unsafe { sys::netdev_lock_ops(self.as_raw()) };
            // SAFETY: The lock was taken above, and the raw pointer keeps the guard on this task.
            ScopeGuard::new_with_data(self.as_raw(), |raw| unsafe { sys::netdev_unlock_ops(raw) })
        });
        (self.assume_ops_locked(rtnl), lock)
    }

    /// Changes the MTU as an administrator would, through [`Driver::change_mtu`].
    pub fn set_mtu(&self, rtnl: &Rtnl, mtu: u16) -> Result {
        // IPv4 would take a new reference to a device that is going away, and never drop it.
        if !self.netdev().is_registered(rtnl) {
            return Err(ENODEV);
        }
        let _locked = self.lock_ops(rtnl);
        // SAFETY: The device is registered, and we hold the locks of its operations.
        to_result(unsafe { sys::netif_set_mtu(self.as_raw(), mtu.into()) })
    }

    /// Sets the smallest MTU that the core accepts and shows.
    pub fn set_min_mtu(&self, _: &Rtnl, mtu: u32) {
        let field = project!(mut self.as_raw(), .min_mtu);
        // SAFETY: The device is live, RTNL keeps other writers out, and readers take no lock.
        unsafe { field.write_volatile(mtu) }
    }

    /// Brings it up or takes it down, as an administrator would.
    ///
    /// Only whoever took RTNL has `&mut`, so this cannot happen inside a callback, where the core
    /// may be walking a list of closing devices that this one is on.
    pub fn set_running(&self, rtnl: &mut Rtnl, up: bool) -> Result {
        if !self.netdev().is_registered(rtnl) {
            return Err(ENODEV);
        }
        // SAFETY: By the invariant, the device is live.
        let flags = unsafe { sys::netif_get_flags(self.as_raw()) } & !sys::IFF_UP;
        let flags = if up { flags | sys::IFF_UP } else { flags };
        // SAFETY: The device is registered, RTNL is held, and the extack may be null.
        to_result(unsafe { sys::dev_change_flags(self.as_raw(), flags, core::ptr::null_mut()) })
    }

    /// Replaces its own address and its broadcast address. If either changes, the neighbour tables,
    /// upper devices and netlink listeners are told.
    ///
    /// A provider finds the device by the queue pair number in bytes 1 to 3 of its address, so under
    /// one a change of those is refused.
    pub fn set_addresses(&self, rtnl: &Rtnl, own: &T::Address, broadcast: &T::Address) -> Result {
        let raw = self.as_raw();
        // SAFETY: Both fields have room for an address, and RTNL keeps other writers from them.
        let read = |field: *const u8| unsafe { read_address::<T>(field) };
        // SAFETY: By the invariant the device is live, and this pointer is fixed at its allocation.
        let old = read(unsafe { (*raw).dev_addr })?;
        if self.netdev().provider().is_some() && old.as_ref().get(1..4) != own.as_ref().get(1..4) {
            return Err(EINVAL);
        }
        let old_broadcast = read(project!(raw, .broadcast).cast())?;
        if old.as_ref() == own.as_ref() && old_broadcast.as_ref() == broadcast.as_ref() {
            return Ok(());
        }
        let _ops_locked = self.lock_ops(rtnl);
        let locked = self.netdev().lock_addresses();
        // SAFETY: The device is this driver's, and we hold RTNL and the address lock.
        unsafe { write_addresses::<T>(raw, own, broadcast) };
        drop(locked);
        if self.netdev().is_registered(rtnl) && !self.private().setting_address.load(Relaxed) {
            // SAFETY: The device is registered, RTNL is held, and the event has no more to say.
            unsafe { sys::call_netdevice_notifiers(sys::NETDEV_CHANGEADDR as c_ulong, raw) };
        }
        Ok(())
    }

    /// Sends a gratuitous ARP and an unsolicited neighbour advertisement for each address.
    pub fn announce(&self, rtnl: &Rtnl) {
        if self.netdev().is_registered(rtnl) {
            let locked = self.lock_ops(rtnl);
            // This has the stack notice a new carrier now. Until it does, it drops packets.
            // SAFETY: The device is registered, and we hold the locks of its operations.
            unsafe { sys::ethtool_op_get_link(self.as_raw()) };
            drop(locked);
            // SAFETY: The device is registered and RTNL is held.
            unsafe { sys::__netdev_notify_peers(self.as_raw()) };
        }
    }

    /// Unregisters devices together. Drop the references before RTNL, which waits for them.
    ///
    /// Only whoever took RTNL has `&mut`, so this cannot happen inside a callback.
    pub fn unregister<'a>(rtnl: &mut Rtnl, devices: impl IntoIterator<Item = &'a Self>) {
        let list = Opaque::<sys::list_head>::uninit();
        let head = list.get();
        let empty = sys::list_head {
            next: head,
            prev: head,
        };
        // SAFETY: `head` points to `list`, which nothing else has seen.
        unsafe { head.write(empty) };
        for device in devices {
            if device.netdev().is_registered(rtnl) {
                // SAFETY: The device is registered and RTNL is held. `list` stays in place until it
                // is emptied below, and queueing a device twice only moves it.
                unsafe { sys::unregister_netdevice_queue(device.as_raw(), head) };
            }
        }
        // SAFETY: RTNL is held, and the list has only registered devices.
        unsafe { sys::unregister_netdevice_many(head) };
    }
}

/// A counted reference to a [`Device`].
///
/// # Invariants
///
/// The device is a `Device<T>`. The reference keeps its destructor from running.
pub struct Ref<T: Driver>(TrackedRef, PhantomData<fn() -> T>);

// SAFETY: `Device` is `Sync`, and any task may drop the reference.
unsafe impl<T: Driver> Send for Ref<T> {}
// SAFETY: A shared reference gives only the `Device`, which is `Sync`.
unsafe impl<T: Driver> Sync for Ref<T> {}

impl<T: Driver> Deref for Ref<T> {
    type Target = Device<T>;

    #[inline]
    fn deref(&self) -> &Device<T> {
        // SAFETY: By the invariant it is a `Device<T>`, which lasts as long as this reference.
        unsafe { Device::from_raw(self.0.as_raw()) }
    }
}
