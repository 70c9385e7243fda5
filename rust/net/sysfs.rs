// SPDX-License-Identifier: GPL-2.0

//! A driver's own files under `/sys/class/net/<name>/`.

use crate::{
    device::{Device, Driver, Private},
    rtnl::Rtnl,
};
use core::fmt;
use kernel::{
    error::from_result, page::PAGE_SIZE, prelude::*, str::Formatter, sync::LockClassKey,
    types::Opaque,
};

/// Writes a file's contents.
pub type Show<T> = fn(&T, &mut dyn fmt::Write) -> fmt::Result;
/// Acts on a write, under RTNL.
pub type Store<T> = fn(&Device<T>, &Rtnl, &[u8]) -> Result;

/// One file. Anyone may read it if it can show, and root may write it if it can store.
pub struct File<T: Driver> {
    /// Its name.
    pub name: &'static CStr,
    /// Whether a device has it.
    pub present: fn(&T) -> bool,
    /// How it is read.
    pub show: Option<Show<T>>,
    /// How it is written.
    pub store: Option<Store<T>>,
}

/// A driver with files.
pub trait Sysfs: Driver {
    /// The files. They exist before udev hears of the device.
    const FILES: &'static [File<Self>];
}

#[repr(C)]
struct Entry<T: Driver> {
    attribute: Opaque<sys::device_attribute>,
    file: &'static File<T>,
    _key: Pin<KBox<LockClassKey>>,
}

/// # Invariants
///
/// `group` points into `_list`, which points into `_entries`. None changes or moves.
pub(crate) struct Files<T: Driver> {
    group: KBox<sys::attribute_group>,
    _list: KVec<*mut sys::attribute>,
    _entries: KVec<Entry<T>>,
}

// SAFETY: The pointers lead to what it owns, and a `File` holds only a name and functions.
unsafe impl<T: Driver> Send for Files<T> {}
// SAFETY: By the invariant, nothing in it changes.
unsafe impl<T: Driver> Sync for Files<T> {}

impl<T: Sysfs> Files<T> {
    pub(crate) fn new() -> Result<Self> {
        let mut entries = KVec::new();
        for file in T::FILES {
            let key = KBox::pin_init(LockClassKey::new_dynamic(), GFP_KERNEL)?;
            let mut attribute = sys::device_attribute::default();
            attribute.attr.name = file.name.as_char_ptr();
            attribute.attr.mode = file.show.map_or(0, |_| 0o444) | file.store.map_or(0, |_| 0o200);
            // SAFETY: It only assigns to the attribute, which is ours.
            unsafe {
                sys::sys_device_attr_set(&mut attribute, Some(Self::show), Some(Self::store))
            };
            // SAFETY: The key is registered, and lives as long as the attribute.
            unsafe { sys::sys_sysfs_attr_set_key(&mut attribute.attr, key.as_ptr().cast()) };
            let entry = Entry {
                attribute: Opaque::new(attribute),
                file,
                _key: key,
            };
            entries.push(entry, GFP_KERNEL)?;
        }
        let mut list = KVec::new();
        for entry in &entries {
            list.push(core::ptr::from_ref(entry).cast_mut().cast(), GFP_KERNEL)?;
        }
        list.push(core::ptr::null_mut(), GFP_KERNEL)?;
        let mut group = KBox::new(sys::attribute_group::default(), GFP_KERNEL)?;
        // SAFETY: It only assigns to the group, which is ours.
        unsafe { sys::sys_attr_group_set(&mut *group, list.as_mut_ptr(), Some(Self::is_visible)) };
        Ok(Self {
            group,
            _list: list,
            _entries: entries,
        })
    }
}

/// Sysfs calls these with an attribute that starts an `Entry<T>`, and a device of driver `T`
/// whose data is in place.
impl<T: Driver> Files<T> {
    pub(crate) fn as_raw(&self) -> *const sys::attribute_group {
        &*self.group
    }

    /// # Safety
    ///
    /// The arguments are those of a callback.
    unsafe fn resolve(
        dev: *mut sys::device,
        attribute: *mut sys::device_attribute,
    ) -> (*const sys::net_device, &'static File<T>) {
        #[allow(clippy::multiple_unsafe_ops_per_block, reason = "one macro")]
        // SAFETY: Only network devices have this group, so `dev` is embedded in one.
        let dev = unsafe { kernel::container_of!(dev, sys::net_device, dev) };
        // SAFETY: By the invariant, each attribute of the group starts an entry.
        (dev, unsafe { (*attribute.cast::<Entry<T>>()).file })
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for one of these files.
    unsafe extern "C" fn is_visible(
        kobject: *mut sys::kobject,
        attribute: *mut sys::attribute,
        _index: c_int,
    ) -> sys::umode_t {
        #[allow(clippy::multiple_unsafe_ops_per_block, reason = "one macro")]
        // SAFETY: Only devices have this group, so the object is embedded in one.
        let dev = unsafe { kernel::container_of!(kobject, sys::device, kobj) };
        // SAFETY: Sysfs passes one of this group's attributes, and a device that has the group.
        let (dev, file) = unsafe { Self::resolve(dev, attribute.cast()) };
        // SAFETY: A device gets the group only after its data is in place.
        if !(file.present)(&unsafe { Private::<T>::of(dev) }.driver) {
            return 0;
        }
        // SAFETY: By the invariant, the attribute is live and does not change.
        unsafe { (*attribute).mode }
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for one of these files.
    unsafe extern "C" fn show(
        dev: *mut sys::device,
        attribute: *mut sys::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: Sysfs passes one of this group's attributes, and a device that has the group.
        let (dev, file) = unsafe { Self::resolve(dev, attribute) };
        // SAFETY: Removing the device's files waits for this call, and precedes the destructor.
        let driver = &unsafe { Private::<T>::of(dev) }.driver;
        // SAFETY: Sysfs lends a zeroed page, and wants less than all of it.
        let page = unsafe { core::slice::from_raw_parts_mut(page, PAGE_SIZE - 1) };
        let mut text = Formatter::new(page);
        match file.show.map(|show| show(driver, &mut text)) {
            Some(Ok(())) => text.bytes_written().min(PAGE_SIZE - 1) as isize,
            _ => EIO.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for one of these files.
    unsafe extern "C" fn store(
        dev: *mut sys::device,
        attribute: *mut sys::device_attribute,
        text: *const c_char,
        len: usize,
    ) -> isize {
        // SAFETY: Sysfs passes one of this group's attributes, and a device that has the group.
        let (dev, file) = unsafe { Self::resolve(dev, attribute) };
        // SAFETY: Sysfs lends the `len` bytes that were written.
        let text = unsafe { core::slice::from_raw_parts(text, len) };
        from_result(|| {
            // Unregistration holds RTNL while it waits for this call, so we must not wait for RTNL.
            let rtnl = Rtnl::lock_or_restart()?;
            // SAFETY: The open file keeps the device, and RTNL guards its state.
            if !unsafe { sys::sys_netdev_is_registered(dev) } {
                return Err(EPERM);
            }
            // SAFETY: It is a device of `T` that is registered, and RTNL keeps it so.
            let dev = unsafe { Device::from_raw(dev) };
            file.store.ok_or(EIO)?(dev, &rtnl, text)?;
            Ok(len as isize)
        })
    }
}
