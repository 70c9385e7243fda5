// SPDX-License-Identifier: GPL-2.0

//! How many queues and NAPI instances a device has.

use super::{Device, Driver};
use crate::{
    napi::{self, Finished, Instance, Napi, Poll},
    rtnl::Rtnl,
};
use kernel::{error::to_result, prelude::*};

impl<T: Driver> napi::Handler for Device<T> {
    #[inline]
    unsafe fn poll(dev: *mut sys::net_device, poll: Poll<'_>) -> Finished<'_> {
        // SAFETY: `set_napi_count` made the instance for a device of `T`, which is still live.
        T::poll(unsafe { Self::from_raw(dev) }, poll)
    }

    unsafe fn moderation_advised(dev: *mut sys::net_device) {
        // SAFETY: `set_napi_count` made the instance for a device of `T`, which is still live.
        unsafe { Self::from_raw(dev) }.moderation_advised();
    }
}

impl<T: Driver> Device<T> {
    /// Whether it is between the start of [`Driver::open`] and the end of [`Driver::stop`].
    pub(crate) fn is_open(&self, _: &Rtnl) -> bool {
        // SAFETY: By the invariant of `Private`, RTNL guards the field.
        unsafe { &*self.private().napi.get() }.is_some()
    }

    /// Sets how many queues the stack uses in each direction. A provider chooses that itself.
    pub fn set_queue_count(&self, rtnl: &Rtnl, count: u32) -> Result {
        if self.netdev().provider().is_some() || !self.netdev().is_registered(rtnl) {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The device is registered and RTNL is held. The core checks the numbers.
        to_result(unsafe { sys::netif_set_real_num_queues(self.as_raw(), count, count) })
    }

    /// Has each NAPI instance report the interrupt of the provider's queue that `queue_of` gives for
    /// its index. The provider must be open.
    pub fn share_provider_irqs(&self, rtnl: &Rtnl, queue_of: fn(&T, usize) -> u32) {
        let _locked = self.lock_ops(rtnl);
        for index in 0.. {
            let queue = queue_of(self, index);
            // SAFETY: By the invariant of `Private` RTNL guards the field, and the reference ends
            // before the driver is called again.
            let instances = unsafe { &*self.private().napi.get() };
            let Some(instance) = instances.as_ref().and_then(|all| all.get(index)) else {
                return;
            };
            // SAFETY: We hold both locks.
            unsafe { instance.share_irq(queue) };
        }
    }

    /// Adds NAPI instances or ends the last ones, so that it has `count`, and returns their handles.
    /// They end even if it fails. The device must be up, or in [`Driver::open`].
    pub fn set_napi_count(&self, rtnl: &Rtnl, count: usize) -> Result<KVec<Napi>> {
        let _locked = self.lock_ops(rtnl);
        // SAFETY: By the invariant of `Private` RTNL guards the field, and nothing below calls the
        // driver on this task.
        let instances = unsafe { &mut *self.private().napi.get() };
        let instances = instances.as_mut().ok_or(ENETDOWN)?;
        instances.truncate(count);
        let has_queues = self.netdev().provider().is_none();
        for index in instances.len()..count {
            // SAFETY: We hold both locks, and no other instance has the index. The field is emptied
            // under them when the device goes down.
            let instance = unsafe { Instance::new::<Self>(self.netdev(), index, has_queues) }?;
            instances.push(instance, GFP_KERNEL)?;
        }
        let mut handles = KVec::with_capacity(count, GFP_KERNEL)?;
        for instance in instances {
            handles.push(instance.handle(), GFP_KERNEL)?;
        }
        Ok(handles)
    }
}
