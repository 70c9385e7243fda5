// SPDX-License-Identifier: GPL-2.0

//! The `net_device_ops` that call a [`Driver`], and its provider where it has one.

mod setup;
mod vf;

use crate::{
    device::{read_address, Device, Driver, Private},
    netdev::Statistics,
    rtnl::Rtnl,
    skb::Skb,
    tx::Queue,
};
use core::{marker::PhantomData, mem::ManuallyDrop};
use kernel::{error::from_result, prelude::*, ptr::project, sync::atomic::Relaxed};

/// The entry of a table for a method that the driver may leave out.
macro_rules! optional {
    ($implemented:expr, $callback:expr) => {
        if $implemented {
            Some($callback)
        } else {
            None
        }
    };
}

/// The C tables of driver `T`. The core calls each function with a device of that driver whose
/// data is in place, in the context that `Documentation/networking/netdevices.rst` gives. Those
/// that can run before registration has succeeded show the driver no [`Device`].
pub(crate) struct Ops<T>(PhantomData<T>);

#[cfg(not(lacks = "rx_mode_result"))]
type RxModeResult = c_int;
#[cfg(all(lacks = "rx_mode_result", not(lacks = "set_rx_mode_async")))]
type RxModeResult = ();

impl<T: Driver> Ops<T> {
    /// For a device on a virtual function, which controls no other and keeps its address.
    pub(crate) const VF: sys::net_device_ops = sys::net_device_ops {
        ndo_init: Some(Self::init),
        ndo_uninit: Some(Self::uninit),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_select_queue: optional!(T::HAS_SELECT_QUEUE, Self::select_queue),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_tx_timeout: Some(Self::tx_timeout),
        #[cfg(not(lacks = "set_rx_mode_async"))]
        ndo_set_rx_mode_async: optional!(T::HAS_MULTICAST_CHANGED, Self::set_rx_mode_async),
        #[cfg(lacks = "set_rx_mode_async")]
        ndo_set_rx_mode: optional!(T::HAS_MULTICAST_CHANGED, Self::set_rx_mode),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_get_stats64: Some(Self::get_stats64),
        ndo_get_iflink: optional!(T::HAS_LOWER, Self::get_iflink),
        // SAFETY: A table of null pointers is valid.
        ..unsafe { core::mem::zeroed() }
    };

    pub(crate) const PF: sys::net_device_ops = sys::net_device_ops {
        ndo_set_mac_address: optional!(T::HAS_CHANGE_ADDRESS, Self::set_mac_address),
        ndo_set_vf_link_state: optional!(T::HAS_VIRTUAL_FUNCTION, Self::set_vf_link_state),
        ndo_set_vf_guid: optional!(T::HAS_VIRTUAL_FUNCTION, Self::set_vf_guid),
        ndo_get_vf_guid: optional!(T::HAS_VIRTUAL_FUNCTION, Self::get_vf_guid),
        ndo_get_vf_config: optional!(T::HAS_VIRTUAL_FUNCTION, Self::get_vf_config),
        ndo_get_vf_stats: optional!(T::HAS_VIRTUAL_FUNCTION, Self::get_vf_stats),
        ..Self::VF
    };

    /// # Safety
    ///
    /// `dev` is a registered device of `T` that is down, and the locks of its operations are held.
    unsafe extern "C" fn open(dev: *mut sys::net_device) -> c_int {
        // SAFETY: The core calls `ndo_open` under RTNL, on a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::<T>::under_rtnl(dev) };
        let _locked = dev.assume_ops_locked(rtnl);
        // SAFETY: By the invariant of `Private`, RTNL guards the field.
        unsafe { *dev.private().napi.get() = Some(KVec::new()) };
        let result = T::open(dev, rtnl);
        if result.is_err() {
            Self::end_queues(dev, rtnl);
        }
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// `dev` is a registered device of `T`, and the locks of its operations are held.
    unsafe extern "C" fn stop(dev: *mut sys::net_device) -> c_int {
        // SAFETY: The core calls `ndo_stop` under RTNL, on a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::<T>::under_rtnl(dev) };
        let _locked = dev.assume_ops_locked(rtnl);
        T::stop(dev, rtnl);
        Self::end_queues(dev, rtnl);
        0
    }

    fn end_queues(dev: &Device<T>, rtnl: &Rtnl) {
        dev.stop_provider(rtnl);
        // SAFETY: By the invariant of `Private`, RTNL guards the field.
        drop(unsafe { dev.private().napi.get().replace(None) });
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` that is about to be given `skb`, and RCU is held.
    unsafe extern "C" fn select_queue(
        dev: *mut sys::net_device,
        skb: *mut sys::sk_buff,
        subordinate: *mut sys::net_device,
    ) -> u16 {
        // SAFETY: The core transmits only on a registered device, and RCU keeps it.
        let device = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: The core lends the packet, and it is not dropped here.
        let chosen = device.select_queue(&ManuallyDrop::new(unsafe { Skb::from_raw(skb) }));
        match chosen.and_then(|queue| queue.checked_rem(device.netdev().tx_queues())) {
            Some(queue) => queue as u16,
            // SAFETY: These are the arguments and the context of `ndo_select_queue`.
            None => unsafe { sys::netdev_pick_tx(dev, skb, subordinate) },
        }
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` that is up, `raw` is given to us, and one of its queues is locked.
    unsafe extern "C" fn start_xmit(
        raw: *mut sys::sk_buff,
        dev: *mut sys::net_device,
    ) -> sys::netdev_tx_t {
        // SAFETY: The core transmits only on a device that is up, so its data is in place.
        let private = unsafe { Private::<T>::of(dev) };
        // SAFETY: The packet is ours now. The core shares none with a device that lacks
        // `IFF_TX_SKB_SHARING`.
        let skb = unsafe { Skb::from_raw(raw) };
        // The core locks the queue of the first packet of a batch, and `tc` may have changed another's.
        // SAFETY: The device is live, and has a queue for each slot. Softirqs are off.
        let is_locked = |_: &_| unsafe { sys::sys_holds_tx_lock(dev, skb.queue() as c_uint) };
        let Some(slot) = private.tx.get(skb.queue()).filter(is_locked) else {
            // SAFETY: The device is live.
            unsafe { sys::dev_core_stats_tx_dropped_inc(dev) };
            return sys::NETDEV_TX_OK;
        };
        // SAFETY: The core holds the lock of the packet's queue until we return.
        let queue = unsafe { Queue::held(dev, skb.queue() as u16, private.saved().is_none()) };
        // SAFETY: By the invariant of `Private`, that lock guards the slot.
        let tx = unsafe { &mut *slot.get() }.as_deref_mut();
        let more = queue.read_more();
        private.driver.transmit(tx, &queue, skb, more);
        sys::NETDEV_TX_OK
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place.
    unsafe extern "C" fn tx_timeout(dev: *mut sys::net_device, queue: c_uint) {
        // SAFETY: The watchdog holds a reference to a device that was registered.
        let device = unsafe { Device::<T>::from_raw(dev) };
        let provider = device.netdev().provider();
        // SAFETY: By the invariant of `Provider`, the structure is filled in.
        if let Some(report) = provider.and_then(|it| unsafe { (*it.rdma_netdev()).tx_timeout }) {
            // SAFETY: These are the arguments and the context of `ndo_tx_timeout`.
            unsafe { report(dev, queue) };
        }
        device.transmit_timed_out();
    }

    /// # Safety
    ///
    /// `dev` is a registered device of `T`.
    unsafe extern "C" fn set_rx_mode(dev: *mut sys::net_device) {
        // SAFETY: The core reports a change only for a device of `T` that is up.
        unsafe { Device::<T>::from_raw(dev) }.multicast_changed();
    }

    /// Leaves the copies of the lists unread: a driver reads the device's own when it is ready to.
    ///
    /// # Safety
    ///
    /// `dev` is a registered device of `T`.
    #[cfg(not(lacks = "set_rx_mode_async"))]
    unsafe extern "C" fn set_rx_mode_async(
        dev: *mut sys::net_device,
        _unicast: *mut sys::netdev_hw_addr_list,
        _multicast: *mut sys::netdev_hw_addr_list,
    ) -> RxModeResult {
        // SAFETY: The requirement is the same.
        unsafe { Self::set_rx_mode(dev) };
        Default::default()
    }

    /// # Safety
    ///
    /// RTNL is held, and `dev` is a registered device of `T`.
    unsafe extern "C" fn change_mtu(dev: *mut sys::net_device, wanted: c_int) -> c_int {
        let field = project!(mut dev, .mtu);
        // SAFETY: The core calls `ndo_change_mtu` under RTNL, on a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::<T>::under_rtnl(dev) };
        let _locked = dev.assume_ops_locked(rtnl);
        from_result(|| {
            let mtu = T::change_mtu(dev, rtnl, wanted as u32)?.min(T::PROFILE.max_mtu);
            // SAFETY: RTNL excludes other writers of the field, and its readers take no lock.
            unsafe { field.write_volatile(mtu) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// RTNL is held, `dev` is a registered device of `T`, and `address` is a `sockaddr_storage`.
    unsafe extern "C" fn set_mac_address(dev: *mut sys::net_device, address: *mut c_void) -> c_int {
        // SAFETY: The core calls `ndo_set_mac_address` under RTNL, on a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::<T>::under_rtnl(dev) };
        let _locked = dev.assume_ops_locked(rtnl);
        let bytes = address.cast::<u8>().wrapping_add(size_of::<u16>());
        from_result(|| {
            // SAFETY: A `sockaddr_storage` is a family, and then room for any link address.
            let address = unsafe { read_address::<T>(bytes) }?;
            dev.private().setting_address.store(true, Relaxed);
            let result = T::change_address(dev, rtnl, &address);
            dev.private().setting_address.store(false, Relaxed);
            result.map(|()| 0)
        })
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place, and `statistics` is lent for writing.
    unsafe extern "C" fn get_stats64(dev: *mut sys::net_device, statistics: *mut Statistics) {
        // SAFETY: The core asks only of a registered device, and until it calls the destructor.
        let totals = unsafe { Device::<T>::from_raw(dev) }.totals();
        // SAFETY: `dev_get_stats` lends the structure for writing. It may be in a netlink message,
        // which aligns it to four bytes only.
        unsafe { statistics.write_unaligned(totals) };
    }

    /// # Safety
    ///
    /// `dev` is a device of `T` whose data is in place.
    unsafe extern "C" fn get_iflink(dev: *const sys::net_device) -> c_int {
        // SAFETY: The core asks only until it calls the destructor, so the data is in place.
        let lower = unsafe { Private::<T>::of(dev) }.driver.lower();
        let index = project!(lower.map_or(dev, |lower| lower.as_raw()), .ifindex);
        // SAFETY: Both devices are live, and the core writes this word whole.
        unsafe { index.read_volatile() }
    }
}
