// SPDX-License-Identifier: GPL-2.0

//! Our part of a device, through which each verb reaches the bus.

use crate::{
    attr::DeviceAttr,
    bus::Bus,
    fault::Verb,
    queues::Queues,
    tables::{add, DeviceId, QpId, Tables},
    Provider,
};
use core::cell::Cell;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// An object that the core allocates, zeroed, with room for our part after its own.
#[repr(C)]
pub(crate) struct Object<C, T> {
    core: C,
    ours: T,
}

impl<C, T> Object<C, T> {
    /// Returns the place of our part, given the core's.
    pub(crate) fn ours(core: *mut C) -> *mut T {
        let offset = core::mem::offset_of!(Self, ours);
        core.wrapping_byte_add(offset).cast()
    }
}

/// The core's part of a PD, an address handle, a CQ, an SRQ or a QP.
pub(crate) trait OnDevice {
    /// Returns the place where it names its device.
    fn device(this: *mut Self) -> *mut *mut sys::ib_device;
}

macro_rules! on_device {
    ($($name:ident)*) => {$(
        impl OnDevice for sys::$name {
            #[inline]
            fn device(this: *mut Self) -> *mut *mut sys::ib_device {
                kernel::ptr::project!(mut this, .device)
            }
        }
    )*};
}

on_device!(ib_pd ib_ah ib_cq ib_srq ib_qp);

/// Our part of a device.
pub(crate) struct Adapter<P: Provider> {
    pub(crate) bus: Arc<Bus<P>>,
    pub(crate) id: DeviceId,
    pub(crate) attr: DeviceAttr,
    pub(crate) dma_offset: usize,
    /// The device was unregistered while objects were left, and those are no longer in the tables.
    /// Guarded by the bus's lock.
    abandoned: Cell<bool>,
}

pub(crate) type DeviceObject<P> = Object<sys::ib_device, Adapter<P>>;

impl<P: Provider> Adapter<P> {
    pub(crate) fn new(bus: Arc<Bus<P>>, id: DeviceId, attr: DeviceAttr, dma_offset: usize) -> Self {
        Self {
            bus,
            id,
            attr,
            dma_offset,
            abandoned: Cell::new(false),
        }
    }

    /// # Safety
    ///
    /// `device` must have been made by a [`crate::Registration<P>`] and be live for `'a`.
    pub(crate) unsafe fn of<'a>(device: *mut sys::ib_device) -> &'a Self {
        // SAFETY: Our part is written before the core learns of the device.
        unsafe { &*DeviceObject::<P>::ours(device) }
    }

    /// Returns the device of an object.
    ///
    /// # Safety
    ///
    /// `object` must be one that the core has passed to a verb of `P`, and be live for `'a`.
    #[inline]
    pub(crate) unsafe fn owning<'a, C: OnDevice>(object: *mut C) -> &'a Self {
        // SAFETY: The core names an object's device before it calls any verb with the object.
        let device = unsafe { *C::device(object) };
        // SAFETY: The core called a verb of `P` through that device, which outlives its objects.
        unsafe { Self::of(device) }
    }

    /// Calls `f` under the bus's lock.
    #[inline]
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut P, &mut Tables<P>) -> Result<R>) -> Result<R> {
        self.bus.with(|provider, queues| {
            if self.abandoned.get() {
                return Err(ENODEV);
            }
            f(provider, queues.0)
        })
    }

    /// Calls `f` under the bus's lock, with the device's number and a checked port number.
    pub(crate) fn with_port<R>(
        &self,
        port: u32,
        f: impl FnOnce(&mut P, &mut Queues<'_, P>, usize, u8) -> Result<R>,
    ) -> Result<R> {
        let (index, port) = (self.id.index(), self.port(port)?);
        self.with(|provider, tables| f(provider, &mut Queues(tables), index, port))
    }

    /// Fails if a fault strikes this call of a verb.
    pub(crate) fn attempt(&self, verb: Verb) -> Result {
        self.with(|_, tables| tables.device(self.id).attempt(verb))
    }

    /// Sleeps while a fault holds resets.
    pub(crate) fn wait_to_reset(&self) {
        let mut first = true;
        let mut held = |_: &mut P, tables: &mut Tables<P>| {
            let device = tables.device(self.id);
            let counts = core::mem::take(&mut first) && device.faults.hold_reset;
            add(&mut device.statistics.held_resets, counts.into());
            Ok(device.faults.hold_reset)
        };
        while self.with(&mut held) == Ok(true) {
            fsleep(Delta::from_millis(10));
        }
    }

    /// Checks the number of a port.
    pub(crate) fn port(&self, port: u32) -> Result<u8> {
        let port = u8::try_from(port)?;
        let exists = (1..=self.attr.ports).contains(&port);
        exists.then_some(port).ok_or(EINVAL)
    }

    /// Takes the objects that consumers leaked out of the tables, so that nothing touches them.
    pub(crate) fn abandon(&self, count: u64) {
        self.bus.with(|_, Queues(tables)| {
            self.abandoned.set(true);
            let device = tables.device(self.id);
            device.misuse(fmt!("{count} objects outlive their device"));
        });
        // Each is freed outside the lock.
        while let Some(_qp) = self.bus.with(|provider, Queues(tables)| {
            let (index, _) = tables.qps.iter_mut().find(|(_, qp)| qp.device == self.id)?;
            provider.destroy_qp(QpId(index));
            tables.remove_qp(QpId(index))
        }) {}
        while let Some(_cq) = self.bus.with(|_, Queues(tables)| {
            let (index, _) = tables.cqs.iter_mut().find(|(_, cq)| cq.device == self.id)?;
            tables.remove_cq(index)
        }) {}
        while let Some(_srq) = self.bus.with(|_, Queues(tables)| {
            let srqs = &mut tables.srqs;
            let (index, _) = srqs.iter_mut().find(|(_, srq)| srq.device == self.id)?;
            srqs.remove(index)
        }) {}
        self.bus.wait_for_handlers();
    }
}
