// SPDX-License-Identifier: GPL-2.0

//! Allocating a device and registering it.

use crate::{
    device::{read_address, write_addresses, Device, Driver, FamilyRef, Private, Ref},
    enhanced::Saved,
    ethtool::{self, Ethtool},
    netdev::{Feature, Features, Netdev},
    ops::Ops,
    rtnl::Rtnl,
};
use kernel::{error::to_result, prelude::*, time::msecs_to_jiffies};
use kext::netdev::{DeviceSize, Placement, RdmaNetdev};

/// Allocates a device with at least `room`, or gives null.
///
/// # Safety
///
/// `name` is a C string of fewer than 16 bytes.
pub(crate) unsafe fn allocate<T: Driver>(
    name: *const c_char,
    origin: u8,
    room: DeviceSize,
) -> *mut sys::net_device {
    let private = room
        .private
        .clamp(size_of::<*mut Private<T>>() as u32, c_int::MAX as u32);
    let [tx, rx] = [room.tx_queues, room.rx_queues].map(|count| count.clamp(1, u16::MAX.into()));
    // SAFETY: By this function's contract the name fits, and `prepare` gets the new device.
    let raw = unsafe {
        sys::alloc_netdev_mqs(private as c_int, name, origin, Some(prepare::<T>), tx, rx)
    };
    // SAFETY: The device is new, if there is one.
    if let Some(dev) = unsafe { raw.as_mut() } {
        // Not every kernel records the size of the private area, and this member is the link layer's.
        dev.ml_priv = core::ptr::without_provenance_mut(private as usize);
    }
    raw
}

/// Fills in what the core checks a creation request against.
///
/// # Safety
///
/// `dev` was allocated for this driver, and nothing else is using it.
unsafe extern "C" fn prepare<T: Driver>(dev: *mut sys::net_device) {
    const { assert!(size_of::<T::Address>() <= 32) };
    // SAFETY: The core passes a new device that nothing else sees.
    let dev = unsafe { &mut *dev };
    // SAFETY: This only clears flags of the device.
    unsafe { sys::netif_keep_dst(dev) };
    // SAFETY: This only sets limits of the device.
    unsafe { sys::netif_set_tso_max_segs(dev, T::PROFILE.max_segments.into()) };
    // SAFETY: This only sets limits of the device. An administrator may then turn BIG TCP on.
    unsafe { sys::netif_set_tso_max_size(dev, sys::SYS_GSO_MAX_SIZE) };
    dev.type_ = T::PROFILE.hardware_type;
    dev.addr_len = size_of::<T::Address>() as u8;
    dev.hard_header_len = T::PROFILE.header_len;
    (dev.min_mtu, dev.max_mtu) = (T::PROFILE.min_mtu, T::PROFILE.max_mtu);
    dev.watchdog_timeo = msecs_to_jiffies(T::PROFILE.watchdog_ms) as c_int;
    dev.tx_queue_len = 1000;
    dev.flags |= sys::IFF_BROADCAST | sys::IFF_MULTICAST;
    dev.needs_free_netdev = true;
    // Netpoll would call the driver with interrupts off, which its locks do not allow for.
    // SAFETY: This only sets a flag of the device.
    unsafe { sys::sys_netdev_disable_netpoll(dev) };
}

/// What a device starts with.
pub struct Setup<T: Driver> {
    /// Its address.
    pub address: T::Address,
    /// Its broadcast address.
    pub broadcast: T::Address,
    /// Its MTU.
    pub mtu: u16,
    /// The smallest MTU that it accepts.
    pub min_mtu: u32,
    /// Which port of its hardware it is, from 0.
    pub port: u16,
    /// What it offers besides what its provider does. All but scatter-gather can be switched off.
    pub features: Features,
    /// Who is to carry its datagrams, if not the driver. See [`UnregisteredDevice::suits`].
    pub provider: Option<RdmaNetdev>,
    /// Whether it sits on a virtual function, so that it cannot control one or change its address.
    pub is_vf: bool,
}

/// A device that is not registered yet.
///
/// # Invariants
///
/// `raw` came from `allocate::<T>`, and nothing else sees it. Its private area is null until
/// [`Self::register`] fills it.
pub struct UnregisteredDevice<'a, T: Driver> {
    raw: *mut sys::net_device,
    family: FamilyRef<T>,
    /// Whether we free it on failure. The core frees those that rtnetlink made.
    owned: bool,
    _rtnl: &'a Rtnl,
}

impl<'a, T: Ethtool> UnregisteredDevice<'a, T> {
    /// Allocates a device. `name` may hold a `%d`. With no place, it has no device on a bus and
    /// is in the first namespace.
    pub fn new(
        family: &FamilyRef<T>,
        rtnl: &'a Rtnl,
        name: &CStr,
        place: Option<&'a Placement<'_>>,
        room: DeviceSize,
    ) -> Result<Self> {
        // The core treats a longer name as a bug.
        if name.count_bytes() >= 16 {
            return Err(EINVAL);
        }
        // SAFETY: `name` is a C string that fits.
        let raw = unsafe { allocate::<T>(name.as_char_ptr(), sys::NET_NAME_UNKNOWN as u8, room) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The device is new, and only our `drop` frees it.
        let mut this = unsafe { Self::borrowed(raw, family, rtnl) };
        this.owned = true;
        this.fields_mut().rtnl_link_ops = family.0.kind;
        if let Some(place) = place {
            this.fields_mut().dev.parent = place.parent();
            // SAFETY: The device is new, and `place` keeps the namespace until it is registered.
            unsafe { sys::dev_net_set(raw, place.namespace()) };
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// `raw` satisfies the invariants, and stays allocated for `'a`.
    pub(crate) unsafe fn borrowed(
        raw: *mut sys::net_device,
        family: &FamilyRef<T>,
        rtnl: &'a Rtnl,
    ) -> Self {
        Self {
            raw,
            family: family.clone(),
            owned: false,
            _rtnl: rtnl,
        }
    }

    fn fields(&self) -> &sys::net_device {
        // SAFETY: By the invariant, the device is live and nothing else sees it.
        unsafe { &*self.raw }
    }

    fn fields_mut(&mut self) -> &mut sys::net_device {
        // SAFETY: By the invariant, the device is live and nothing else sees it.
        unsafe { &mut *self.raw }
    }

    /// The address that its creator asked for, or zeroes.
    pub fn address(&self) -> Result<T::Address> {
        // SAFETY: `alloc_netdev_mqs` gives a device 32 bytes for its address.
        unsafe { read_address::<T>(self.fields().dev_addr) }
    }

    /// The MTU that its creator asked for, which is within the driver's [`crate::Profile`].
    pub fn mtu(&self) -> Option<u32> {
        Some(self.fields().mtu).filter(|&mtu| mtu != 0)
    }

    /// Whether it can be given to the provider of `offer`, on top of `lower` if it has that.
    ///
    /// mlx5 takes its second device for a child of the first. It looks the parent's index up in the
    /// child's namespace, and writes to the private area of whatever it finds there. It also indexes a
    /// child's channels with those of the parent, though a child gets only as many as any new device.
    pub fn suits(&self, offer: &RdmaNetdev, lower: Option<&Netdev>) -> bool {
        // SAFETY: Both devices are live, and RTNL keeps them in their namespaces.
        let namespace = |dev: *mut sys::net_device| unsafe { sys::dev_net(dev) };
        let suits_parent = match lower {
            None => self.fields().ifindex == 0,
            Some(lower) => lower.provider().is_some_and(|provider| {
                // SAFETY: The device is live, and RTNL guards the number.
                let rx_queues = unsafe { (*lower.as_raw()).real_num_rx_queues };
                provider.saved.offer.port() == offer.port()
                    && namespace(lower.as_raw()) == namespace(self.raw)
                    && rx_queues <= provider.saved.first_rx_queues
            }),
        };
        let (dev, room) = (self.fields(), offer.device_size());
        suits_parent
            && dev.ml_priv.addr() >= room.private as usize
            && dev.num_tx_queues >= room.tx_queues
            && dev.num_rx_queues >= room.rx_queues
    }

    /// Has the provider set the device up, and takes back the tables that it has replaced.
    ///
    /// # Safety
    ///
    /// The device's data is in place, and has no provider.
    unsafe fn start_provider(&mut self, offer: RdmaNetdev, ops: &sys::net_device_ops) -> Result {
        // SAFETY: By this function's contract the data is in place, and only `register` frees it.
        let private = unsafe { Private::<T>::of(self.raw) };
        if !self.suits(&offer, private.driver.lower().map(Device::netdev)) {
            return Err(EINVAL);
        }
        // hfi1 uses all the queues that it finds, even more than it can number.
        let room = offer.device_size();
        // SAFETY: The device is live and not registered, so this needs no lock. The core checks the
        // numbers.
        to_result(unsafe {
            sys::netif_set_real_num_queues(self.raw, room.tx_queues, room.rx_queues)
        })?;
        let ((hca, port), mut saved) = (offer.port(), Saved::new(offer)?);
        // mlx5 asks the HCA for the queue pair number that it finds in the address.
        let zeroes = [0u8; 32];
        // SAFETY: Nothing else sees the device, and `prepare` saw that an address is no longer.
        unsafe { sys::dev_addr_mod(self.raw, 0, zeroes.as_ptr().cast(), size_of::<T::Address>()) };
        let dev = self.fields_mut();
        dev.netdev_ops = &Ops::<T>::UNDER_PROVIDER;
        let (name, origin, ours) = (dev.name.as_ptr(), dev.name_assign_type, dev.ethtool_ops);
        let kind = sys::RDMA_NETDEV_IPOIB;
        // SAFETY: The offer keeps the HCA, and the device is new and has the room that it needs.
        to_result(unsafe { sys::rdma_init_netdev(hca, port, kind, name, origin, None, self.raw) })?;

        let dev = self.fields_mut();
        (saved.ops, saved.destructor) = (dev.netdev_ops, dev.priv_destructor);
        saved.first_rx_queues = dev.real_num_rx_queues;
        saved.merged_ops = *ops;
        // SAFETY: A provider's table is static, and the offer keeps its module.
        unsafe { sys::sys_inherit_timestamping(&mut saved.merged_ops, saved.ops) };
        dev.netdev_ops = &saved.merged_ops;
        // SAFETY: A provider's table is static, and the offer keeps its module.
        let theirs = unsafe { dev.ethtool_ops.as_ref() }.filter(|_| dev.ethtool_ops != ours);
        dev.ethtool_ops = match theirs {
            Some(theirs) => ethtool::Ops::<T>::merge(&mut saved, theirs),
            // Our own callbacks rely on RTNL, which the core would no longer hold for them.
            // SAFETY: The device is live.
            None if unsafe { sys::netdev_need_ops_lock(dev) } => {
                ethtool::Ops::<T>::merge(&mut saved, &ethtool::Ops::<T>::EMPTY)
            }
            None => ours,
        };
        // SAFETY: Nothing else sees the device, and no reference to the field exists.
        unsafe { *private.provider.get() = Some(saved) };
        Ok(())
    }

    /// Sets all that the core reads at registration.
    ///
    /// # Safety
    ///
    /// The device's data is in place, and has no provider.
    unsafe fn configure(&mut self, setup: Setup<T>) -> Result {
        let dev = self.fields_mut();
        (dev.mtu, dev.ethtool_ops) = (setup.mtu.into(), &ethtool::Ops::<T>::ETHTOOL);
        let ops = match setup.is_vf {
            true => &Ops::<T>::VF,
            false => &Ops::<T>::PF,
        };
        dev.netdev_ops = ops;
        match setup.provider {
            // SAFETY: This function's contract is the same.
            Some(offer) => unsafe { self.start_provider(offer, ops) }?,
            // SAFETY: By the invariant the device is live and not registered, so this needs no lock.
            None => to_result(unsafe { sys::netif_set_real_num_queues(self.raw, 1, 1) })?,
        }
        // SAFETY: By the invariant, it is a device of `T` that nothing else sees.
        unsafe { write_addresses::<T>(self.raw, &setup.address, &setup.broadcast) };
        // SAFETY: By the invariant, the device is live.
        unsafe { sys::netif_carrier_off(self.raw) };
        // The device's data will keep the family, and so this group.
        let (sysfs_group, header_ops) = (self.family.0.sysfs_group, self.family.0.header_ops);
        let dev = self.fields_mut();
        dev.priv_destructor = Some(Private::<T>::destroy);
        dev.header_ops = header_ops;
        #[cfg(not(lacks = "queue_stats"))]
        ethtool::Ops::<T>::offer_queue_stats(dev);
        dev.sysfs_groups[0] = sysfs_group;
        (dev.mtu, dev.min_mtu, dev.max_mtu) = (setup.mtu.into(), setup.min_mtu, T::PROFILE.max_mtu);
        (dev.dev_port, dev.dev_id) = (setup.port, setup.port);
        dev.hw_features |= u64::from(setup.features & !Feature::ScatterGather);
        dev.features |= dev.hw_features | u64::from(setup.features);
        dev.features |= sys::SYS_NETIF_F_HIGHDMA | sys::SYS_NETIF_F_VLAN_CHALLENGED;
        Ok(())
    }

    /// Makes it visible, with no carrier. Without a provider it starts with one queue each way.
    pub fn register(mut self, setup: Setup<T>, driver: impl PinInit<T, Error>) -> Result<Ref<T>> {
        let (raw, parent) = (self.raw, self.fields().dev.parent);
        // SAFETY: A parent came from a `Placement`, which keeps it for as long as `self` exists.
        let hold = || unsafe { kernel::device::Device::get_device(parent.cast()) };
        let parent = (!parent.is_null()).then(hold);
        // SAFETY: By the invariant, it is a device of `T` with no data, and nothing else sees it.
        unsafe { Private::install(raw, driver, parent, self.family.clone()) }?;
        // SAFETY: The data has just been put in place, with no provider.
        let configured = unsafe { self.configure(setup) };
        // SAFETY: The device is complete, and RTNL is held.
        let register = |()| to_result(unsafe { sys::register_netdevice(raw) });
        if let Err(error) = configured.and_then(register) {
            // After a notifier's refusal the destructor runs when RTNL is released. After other
            // failures it may have run, or never will.
            // SAFETY: The device is not freed before RTNL is released, and RTNL guards its state.
            if !unsafe { sys::sys_netdev_is_unregistering(raw) } {
                // SAFETY: The core has let go of the device, and a second call does nothing.
                unsafe { Private::<T>::destroy(raw) };
            }
            return Err(error);
        }
        self.owned = false;
        // SAFETY: It is now a registered device of `T`, and RTNL keeps it so.
        Ok(unsafe { Device::<T>::from_raw(raw) }.hold())
    }
}

impl<T: Driver> Drop for UnregisteredDevice<'_, T> {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: By the invariant it is not registered, `owned` says that it is ours, and RTNL is held.
            unsafe { sys::free_netdev(self.raw) }
        }
    }
}
