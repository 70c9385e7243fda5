// SPDX-License-Identifier: GPL-2.0

//! What this crate keeps for each device, and for all the devices of a driver.

use super::driver::Driver;
use crate::{enhanced::Saved, napi::Instance, tx::Slot};
use core::{
    cell::{Cell, UnsafeCell},
    marker::PhantomData,
    ptr::null_mut,
};
use kernel::{
    prelude::*,
    ptr::project,
    sync::{aref::ARef, atomic::AtomicFlag},
};
use kext::lease::Lease;

/// The C tables that the devices of a driver share.
///
/// # Invariants
///
/// `files` keeps `sysfs_group` valid. `kind` is null, or registered for as long as this exists.
pub(crate) struct FamilyData {
    pub(crate) header_ops: &'static sys::header_ops,
    pub(crate) sysfs_group: *const sys::attribute_group,
    pub(crate) kind: *const sys::rtnl_link_ops,
    pub(crate) _files: KBox<dyn Send + Sync>,
}

// SAFETY: The pointers are only compared, and handed to the core.
unsafe impl Send for FamilyData {}
// SAFETY: Nothing in it changes after it is made.
unsafe impl Sync for FamilyData {}

/// A counted reference to a [`crate::Family`].
///
/// # Invariants
///
/// The tables are those of driver `T`.
pub struct FamilyRef<T: Driver>(
    pub(crate) Lease<FamilyData>,
    pub(crate) PhantomData<fn(T) -> T>,
);

impl<T: Driver> Clone for FamilyRef<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// A device's data. Its private area starts with a pointer to this, or null. In a provider's area,
/// that is `clnt_priv`.
///
/// # Invariants
///
/// `provider` comes first. It is there once a provider has set the device up, and does not change
/// after that. `tx` has a slot for each transmit queue, which that queue's lock guards. RTNL guards
/// `napi` and `ops_locked`.
#[pin_data]
#[repr(C)]
pub(crate) struct Private<T: Driver> {
    pub(crate) provider: UnsafeCell<Option<KBox<Saved>>>,
    pub(crate) tx: KVVec<Slot<T::Tx>>,
    /// There while the device is up.
    pub(crate) napi: UnsafeCell<Option<KVec<Instance>>>,
    /// The holder of RTNL also has the instance lock, if the device's operations need it.
    pub(crate) ops_locked: Cell<bool>,
    /// `ndo_set_mac_address` is running, after which the core announces the address itself.
    pub(crate) setting_address: AtomicFlag,
    #[pin]
    pub(crate) driver: T,
    /// The core lets go of the parent at unregistration, which a [`super::Ref`] outlives.
    _parent: Option<ARef<kernel::device::Device>>,
    // Last, so that the family is not released while the driver's data exists.
    pub(crate) family: FamilyRef<T>,
}

impl<T: Driver> Private<T> {
    /// Where a device that was allocated for this driver keeps the pointer to its data.
    #[inline]
    fn slot(dev: *const sys::net_device) -> *mut *mut Self {
        crate::netdev::private_area(dev).cast()
    }

    /// Puts the data of `dev` in place. [`Self::destroy`] frees it.
    ///
    /// # Safety
    ///
    /// `dev` was allocated for this driver, has no data, and nothing else is using it.
    pub(crate) unsafe fn install(
        dev: *mut sys::net_device,
        driver: impl PinInit<T, Error>,
        parent: Option<ARef<kernel::device::Device>>,
        family: FamilyRef<T>,
    ) -> Result {
        // SAFETY: By this function's contract, the device is allocated and ours.
        let queues = unsafe { (*dev).num_tx_queues };
        let private = try_pin_init!(Self {
            provider: UnsafeCell::new(None),
            tx: kext::filled(queues as usize, Slot::default)?,
            napi: UnsafeCell::new(None),
            ops_locked: Cell::new(false),
            setting_address: AtomicFlag::new(false),
            driver <- driver,
            _parent: parent,
            family,
        });
        let private = KBox::try_pin_init(private, GFP_KERNEL)?;
        // SAFETY: The data is never moved out of its box.
        let private = KBox::into_raw(unsafe { Pin::into_inner_unchecked(private) });
        // SAFETY: By this function's contract the private area has room for the pointer, and is ours.
        unsafe { *Self::slot(dev) = private };
        Ok(())
    }

    /// # Safety
    ///
    /// `dev` is a device of this driver whose data is in place for `'a`.
    #[inline]
    pub(crate) unsafe fn of<'a>(dev: *const sys::net_device) -> &'a Self {
        // SAFETY: By this function's contract, `install` has written the slot.
        let private = unsafe { *Self::slot(dev) };
        // SAFETY: By this function's contract, `destroy` does not free the data during `'a`.
        unsafe { &*private }
    }

    /// What its provider has put in the device.
    #[inline]
    pub(crate) fn saved(&self) -> Option<&Saved> {
        // SAFETY: By the invariant, the field is written only before anything else can look.
        unsafe { &*self.provider.get() }.as_deref()
    }

    /// Its provider's operations.
    pub(crate) fn provider_ops(&self) -> Option<&sys::net_device_ops> {
        // SAFETY: By the invariant of `Saved`, the table is valid while the device has it.
        self.saved().map(|saved| unsafe { &*saved.ops })
    }

    /// Ends the provider and frees the data if they are still there, once nothing can call either.
    ///
    /// # Safety
    ///
    /// `dev` was allocated for this driver, and nothing else is using it.
    pub(crate) unsafe extern "C" fn destroy(dev: *mut sys::net_device) {
        // SAFETY: By this function's contract, the slot exists and is ours.
        let private = unsafe { Self::slot(dev).replace(null_mut()) };
        if private.is_null() {
            return;
        }
        // SAFETY: The pointer came from `KBox::into_raw`, and the slot no longer has it.
        let private = unsafe { KBox::from_raw(private) };
        if let Some(destructor) = private.saved().and_then(|saved| saved.destructor) {
            // SAFETY: The provider has set the device up, and this runs once. The data still holds
            // the HCA, and the lower device whose resources the provider may share.
            unsafe { destructor(dev) };
        }
        const NO_OPS: &sys::net_device_ops = &{
            // SAFETY: A table of null pointers is valid.
            unsafe { core::mem::zeroed() }
        };
        // SAFETY: Nothing else uses the device, and it must not keep a table that is in the data.
        unsafe { (*dev).netdev_ops = NO_OPS };
    }
}

/// # Safety
///
/// `bytes` is readable for the length of an address.
pub(crate) unsafe fn read_address<T: Driver>(bytes: *const u8) -> Result<T::Address> {
    // SAFETY: By this function's contract, that many bytes are readable.
    let bytes = unsafe { core::slice::from_raw_parts(bytes, size_of::<T::Address>()) };
    bytes.try_into().map_err(|_| EINVAL)
}

/// # Safety
///
/// `dev` is a device of driver `T`, and the caller may write its addresses.
pub(crate) unsafe fn write_addresses<T: Driver>(
    dev: *mut sys::net_device,
    own: &T::Address,
    broadcast: &T::Address,
) {
    const { assert!(size_of::<T::Address>() <= 32) };
    let (own, broadcast) = (own.as_ref(), broadcast.as_ref());
    let len = size_of::<T::Address>();
    // SAFETY: The caller may write the address, and the field's 32 bytes are enough.
    unsafe { sys::dev_addr_mod(dev, 0, own.as_ptr().cast(), own.len().min(len)) };
    let field = project!(mut dev, .broadcast).cast::<u8>();
    // SAFETY: The caller may write the address, and the field's 32 bytes are enough.
    unsafe { field.copy_from_nonoverlapping(broadcast.as_ptr(), broadcast.len().min(len)) };
}
