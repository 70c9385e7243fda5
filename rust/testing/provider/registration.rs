// SPDX-License-Identifier: GPL-2.0

//! Registration of a device.

use crate::{
    adapter::{Adapter, DeviceObject},
    attr::DeviceAttr,
    bus::Bus,
    dma::{Parent, LOCAL_KEY},
    queues::Queues,
    tables::{self, DeviceId},
    verbs::Verbs,
    Provider,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// A device that the RDMA core knows. Dropping it removes the device, and may sleep.
///
/// # Invariants
///
/// `raw` is a `DeviceObject<P>` from the core's allocator with our part initialised, and it is
/// registered if `registered` is set.
pub struct Registration<P: Provider> {
    raw: NonNull<sys::ib_device>,
    registered: bool,
    /// This device holds its number on the bus.
    numbered: bool,
    parent: Parent,
    provider: PhantomData<P>,
}

// SAFETY: A device may be unregistered from any thread, and `&self` gives access to nothing.
unsafe impl<P: Provider> Send for Registration<P> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<P: Provider> Sync for Registration<P> {}

impl<P: Provider> Registration<P> {
    /// Registers the device `name` as number `index` of a bus, below a platform device that is
    /// named after `driver`. May sleep.
    ///
    /// Clients attach, and use the provider, before this returns. Port events are reported only
    /// after it has returned.
    pub fn new(
        module: &'static ThisModule,
        bus: &Arc<Bus<P>>,
        index: usize,
        driver: &CStr,
        name: &CStr,
        attr: DeviceAttr,
    ) -> Result<Self> {
        let id = DeviceId::new(index).ok_or(EINVAL)?;
        let name_bytes = name.to_bytes();
        // The core takes a name with a percent sign for a format.
        if name_bytes.len() >= sys::IB_DEVICE_NAME_MAX as usize || name_bytes.contains(&b'%') {
            return Err(EINVAL);
        }
        if attr.ports == 0 || attr.pkeys > 256 {
            return Err(EINVAL);
        }
        if attr.virtual_dma && !cfg!(CONFIG_INFINIBAND_VIRT_DMA) {
            return Err(EOPNOTSUPP);
        }
        let parent = Parent::new(driver, index as i32)?;
        let (dma_device, dma_offset) = match attr.virtual_dma {
            true => (core::ptr::null_mut(), 0),
            false => (parent.as_raw(), parent.dma_offset()?),
        };

        // SAFETY: The size covers a `struct ib_device`.
        let raw = unsafe { sys::sys_ib_alloc_device(size_of::<DeviceObject<P>>()) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        let adapter = Adapter::new(bus.clone(), id, attr, dma_offset);
        // SAFETY: The allocation is a `DeviceObject<P>` that nothing else knows yet.
        unsafe { DeviceObject::ours(raw).write(adapter) };
        // SAFETY: The core has initialised the generic device, and nothing else knows it yet.
        unsafe { (*sys::member!(ib_device.dev).of(raw)).parent = parent.as_raw() };
        // SAFETY: The core has initialised its part, and nothing else knows it yet.
        let core = unsafe { &mut *raw };
        core.node_type = sys::RDMA_NODE_IB_CA as u8;
        core.node_guid = attr.guid.to_be();
        core.phys_port_cnt = attr.ports.into();
        core.num_comp_vectors = 1;
        core.local_dma_lkey = LOCAL_KEY;
        for (to, from) in core.node_desc.iter_mut().zip(name_bytes) {
            *to = *from;
        }
        // SAFETY: The device is not registered yet, and the table is copied.
        unsafe { sys::ib_set_device_ops(raw, &Verbs::<P>::table(module, &attr)) };
        // INVARIANT: Our part was just written.
        let mut this = Self {
            raw: device,
            registered: false,
            numbered: false,
            parent,
            provider: PhantomData,
        };

        this.numbered = bus.with(|_, Queues(tables)| {
            let device = tables.device(id);
            if device.taken {
                return false;
            }
            (device.taken, device.warn_on_misuse) = (true, attr.warn_on_misuse);
            true
        });
        if !this.numbered {
            return Err(EBUSY);
        }
        // SAFETY: The device is complete, and `parent` outlives its registration.
        to_result(unsafe { sys::ib_register_device(raw, name.as_char_ptr(), dma_device.cast()) })?;
        this.registered = true;
        bus.with(|_, Queues(tables)| tables.device(id).registered = Some(device));
        Ok(this)
    }
}

impl<P: Provider> Drop for Registration<P> {
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        // SAFETY: The device is live by the type invariant, until the end of this function.
        let adapter = unsafe { Adapter::<P>::of(raw) };
        let (bus, id) = (&adapter.bus, adapter.id);
        if self.registered {
            bus.with(|_, Queues(tables)| tables.device(id).registered = None);
            // SAFETY: The device is registered by the type invariant.
            unsafe { sys::ib_unregister_device(raw) };
        }
        let mut leaked = 0;
        if self.numbered {
            leaked = bus.with(|_, Queues(tables)| tables.device(id).objects);
            if leaked != 0 {
                adapter.abandon(leaked);
            }
            bus.with(|_, Queues(tables)| {
                *tables.device(id) = tables::Device::default();
                tables.summarise_faults();
            });
        }
        if leaked == 0 {
            // SAFETY: The device is unregistered and has no objects, so no verb can use our part.
            unsafe { DeviceObject::<P>::ours(raw).drop_in_place() };
        } else {
            // Leaked objects point at the device and its parent, whose memory therefore stays.
            for device in [sys::member!(ib_device.dev).of(raw), self.parent.as_raw()] {
                // SAFETY: We still hold a reference to each.
                unsafe { sys::get_device(device) };
            }
        }
        // SAFETY: By the type invariant it came from the core's allocator, and it is unregistered.
        unsafe { sys::ib_dealloc_device(raw) };
    }
}
