// SPDX-License-Identifier: GPL-2.0

//! An rtnetlink kind whose devices sit on another of the same kind.

use crate::{
    device::{Device, Private, Ref},
    ethtool::Ethtool,
    extack::{answer, Refusal},
    register::{allocate, UnregisteredDevice},
    rtnl::Rtnl,
};
use core::marker::PhantomData;
use kernel::{error::to_result, prelude::*, sync::rcu, types::Opaque};
use kext::netdev::DeviceSize;

/// The attributes of the kind: `IFLA_IPOIB_PKEY`, `IFLA_IPOIB_MODE` and `IFLA_IPOIB_UMCAST`.
#[derive(Clone, Copy)]
pub struct Attributes {
    /// The partition.
    pub pkey: Option<u16>,
    /// 0 for datagram mode and 1 for connected mode.
    pub mode: Option<u16>,
    /// Whether to leave alone the groups that user space has joined.
    pub umcast: Option<u16>,
}

/// How many there are. They are numbered from 1.
const COUNT: usize = 3;

/// A driver that `ip link` can configure.
pub trait Link: Ethtool {
    /// The name after `ip link add ... type`.
    const KIND: &'static CStr;

    /// The room that a device on top of this one needs.
    fn size_of_upper(&self) -> DeviceSize;

    /// Registers `unregistered` on top of `lower`.
    fn create(
        lower: &Device<Self>,
        rtnl: &Rtnl,
        unregistered: UnregisteredDevice<'_, Self>,
        request: Attributes,
    ) -> Result<(), Refusal>;

    /// Changes a device.
    fn change(dev: &Device<Self>, rtnl: &Rtnl, request: Attributes) -> Result<(), Refusal>;

    /// The attributes now.
    fn describe(&self) -> Attributes;
}

/// # Invariants
///
/// The table is registered.
pub(crate) struct Kind(Pin<KBox<Opaque<sys::rtnl_link_ops>>>);

// SAFETY: Only the core touches the table, under its own locks.
unsafe impl Send for Kind {}
// SAFETY: A shared reference gives only the address of the table.
unsafe impl Sync for Kind {}

impl Kind {
    pub(crate) fn register<T: Link>() -> Result<Self> {
        let ops = sys::rtnl_link_ops {
            kind: T::KIND.as_char_ptr(),
            alloc: Some(Ops::<T>::alloc),
            netns_refund: true,
            maxtype: COUNT as u32,
            policy: Ops::<T>::POLICY.as_ptr(),
            #[cfg(not(lacks = "newlink_params"))]
            newlink: Some(Ops::<T>::newlink),
            #[cfg(lacks = "newlink_params")]
            newlink: Some(Ops::<T>::newlink_without_params),
            changelink: Some(Ops::<T>::changelink),
            dellink: Some(Ops::<T>::dellink),
            get_size: Some(Ops::<T>::get_size),
            fill_info: Some(Ops::<T>::fill_info),
            get_link_net: Some(Ops::<T>::get_link_net),
            ..Default::default()
        };
        let ops = KBox::pin(Opaque::new(ops), GFP_KERNEL)?;
        // SAFETY: The table is pinned, and `drop` unregisters it.
        to_result(unsafe { sys::rtnl_link_register(ops.get()) })?;
        Ok(Self(ops))
    }

    pub(crate) fn as_raw(&self) -> *mut sys::rtnl_link_ops {
        self.0.get()
    }
}

impl Drop for Kind {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the table is registered.
        unsafe { sys::rtnl_link_unregister(self.as_raw()) }
    }
}

/// The core calls these under RTNL, with devices of this kind and attributes that have passed
/// the policy.
struct Ops<T>(PhantomData<T>);

impl<T: Link> Ops<T> {
    const POLICY: &'static [sys::nla_policy; COUNT + 1] = &[sys::nla_policy {
        type_: sys::NLA_U16 as u8,
        // SAFETY: Every field of `nla_policy` is valid as zero, which asks for no check.
        ..unsafe { core::mem::zeroed() }
    }; COUNT + 1];

    /// # Safety
    ///
    /// `data` is null or the attributes that the core has parsed for a device of this kind.
    unsafe fn request(data: *mut *mut sys::nlattr) -> Attributes {
        let [pkey, mode, umcast] = [1, 2, 3].map(|number| {
            // SAFETY: The array has an entry for each number up to `maxtype`.
            let attribute = (!data.is_null()).then(|| unsafe { *data.wrapping_add(number) })?;
            // SAFETY: An attribute that has passed the policy is at least two bytes long.
            (!attribute.is_null()).then(|| unsafe { sys::nla_get_u16(attribute) })
        });
        Attributes { pkey, mode, umcast }
    }

    /// The index of the lower device, if the request names one.
    ///
    /// # Safety
    ///
    /// `attributes` are those of a link request that has passed rtnetlink's policy.
    unsafe fn lower_index(attributes: *mut *mut sys::nlattr) -> Option<c_int> {
        // SAFETY: The array has an entry for each link attribute.
        let link = unsafe { *attributes.wrapping_add(sys::IFLA_LINK as usize) };
        // SAFETY: rtnetlink's policy has checked that the attribute is four bytes long.
        (!link.is_null()).then(|| unsafe { sys::nla_get_u32(link) } as c_int)
    }

    /// The room for a device on top of ours with `index`. rtnetlink allocates a device before it
    /// says in which namespace to look for that, so the result suits the match in each of them.
    fn size_above(_: &Rtnl, index: c_int) -> DeviceSize {
        let mut room = DeviceSize::default();
        let mut namespace = core::ptr::null_mut();
        let _namespaces = rcu::read_lock();
        loop {
            // SAFETY: RCU has been held since the call that gave the last namespace.
            namespace = unsafe { sys::sys_next_net_rcu(namespace) };
            if namespace.is_null() {
                return room;
            }
            // SAFETY: RCU keeps the namespace, RTNL is held, and the kind is a C string.
            let lower = unsafe { sys::sys_link_of_kind(namespace, index, T::KIND.as_char_ptr()) };
            if !lower.is_null() {
                // SAFETY: A listed device of our kind is a registered one of `T`, which RTNL keeps.
                room = room.max(unsafe { Device::<T>::from_raw(lower) }.size_of_upper());
            }
        }
    }

    /// Ignores the numbers of queues in the request.
    ///
    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn alloc(
        attributes: *mut *mut sys::nlattr,
        name: *const c_char,
        origin: u8,
        _tx_queues: c_uint,
        _rx_queues: c_uint,
    ) -> *mut sys::net_device {
        // SAFETY: rtnetlink allocates a device under RTNL.
        let rtnl = unsafe { Rtnl::held() };
        // SAFETY: rtnetlink has checked the attributes.
        let index = unsafe { Self::lower_index(attributes) };
        let room = index.map(|index| Self::size_above(rtnl, index));
        // SAFETY: rtnetlink has copied the name to a buffer of `IFNAMSIZ` bytes.
        unsafe { allocate::<T>(name, origin, room.unwrap_or_default()) }
    }

    /// The namespace in which the index of `IFLA_LINK` is to be looked up.
    ///
    /// # Safety
    ///
    /// Only rtnetlink may call this, under RTNL or RCU, with a device of this kind.
    unsafe extern "C" fn get_link_net(dev: *const sys::net_device) -> *mut sys::net {
        // SAFETY: A device that rtnetlink describes has its data in place.
        let lower = unsafe { Private::<T>::of(dev) }.driver.lower();
        // SAFETY: Both devices are live, and the caller's lock keeps their namespaces.
        unsafe { sys::dev_net(lower.map_or(dev, |lower| lower.as_raw())) }
    }

    /// # Safety
    ///
    /// The parameters are those of `newlink`.
    unsafe fn find_lower(params: *mut sys::rtnl_newlink_params) -> Result<Ref<T>, Refusal> {
        // SAFETY: By this function's contract, rtnetlink lends the parameters.
        let attributes = unsafe { (*params).tb };
        // SAFETY: rtnetlink has checked the attributes.
        let index = unsafe { Self::lower_index(attributes) };
        let index = index.ok_or(Refusal(EINVAL, c"A parent link is required"))?;
        // SAFETY: By this function's contract, rtnetlink lends the parameters.
        let namespace = unsafe { sys::rtnl_newlink_link_net(params) };
        // SAFETY: rtnetlink holds the namespace and RTNL, and the kind is a C string.
        let lower = unsafe { sys::sys_link_of_kind(namespace, index, T::KIND.as_char_ptr()) };
        if lower.is_null() {
            return Err(Refusal(ENODEV, c"The parent is not a link of this type"));
        }
        // SAFETY: A listed device of our kind is a registered one of `T`.
        Ok(unsafe { Device::<T>::from_raw(lower) }.hold())
    }

    /// # Safety
    ///
    /// The arguments are those of `newlink`.
    unsafe fn create(
        dev: *mut sys::net_device,
        params: *mut sys::rtnl_newlink_params,
    ) -> Result<(), Refusal> {
        // SAFETY: rtnetlink calls `newlink` under RTNL.
        let rtnl = unsafe { Rtnl::held() };
        // SAFETY: By this function's contract, these are the arguments of `newlink`.
        let lower = unsafe { Self::find_lower(params) }?;
        // SAFETY: By this function's contract, rtnetlink lends the parameters.
        let data = unsafe { (*params).data };
        // SAFETY: rtnetlink has parsed `data` for this device.
        let request = unsafe { Self::request(data) };
        // SAFETY: `dev` is new from `alloc`, and rtnetlink keeps it until `newlink` returns.
        let new = unsafe { UnregisteredDevice::borrowed(dev, &lower.private().family, rtnl) };
        T::create(&lower, rtnl, new, request)
    }

    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn newlink(
        dev: *mut sys::net_device,
        params: *mut sys::rtnl_newlink_params,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: These are the arguments of `newlink`.
        let mut result = unsafe { Self::create(dev, params) };
        // SAFETY: The device is not freed before RTNL is released, and RTNL guards its state.
        let registered = unsafe { sys::sys_netdev_is_registered(dev) };
        // The core frees the device if we fail and takes it for registered if we succeed, so its
        // state is made to match the result.
        if registered && result.is_err() {
            // SAFETY: The device is registered and RTNL is held.
            unsafe { sys::unregister_netdevice_queue(dev, core::ptr::null_mut()) };
        } else if !registered && result.is_ok() {
            result = Err(Refusal(ENODEV, c"The link was not made"));
        }
        // SAFETY: rtnetlink lends `extack`, which may be null.
        unsafe { answer(result, extack) }
    }

    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn changelink(
        dev: *mut sys::net_device,
        _tb: *mut *mut sys::nlattr,
        data: *mut *mut sys::nlattr,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: rtnetlink has parsed `data` for this device.
        let request = unsafe { Self::request(data) };
        // SAFETY: rtnetlink holds RTNL, and a listed device of our kind is a registered one of `T`.
        let (dev, rtnl) = unsafe { Device::under_rtnl(dev) };
        let result = T::change(dev, rtnl, request);
        // SAFETY: rtnetlink lends `extack`, which may be null.
        unsafe { answer(result, extack) }
    }

    /// A device that sits on hardware goes only with that hardware.
    ///
    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn dellink(dev: *mut sys::net_device, list: *mut sys::list_head) {
        // SAFETY: A listed device of our kind is a registered one of `T`, whose data is in place.
        if unsafe { Private::<T>::of(dev) }.driver.lower().is_some() {
            // SAFETY: rtnetlink holds RTNL, the device is registered, and `list` is its batch.
            unsafe { sys::unregister_netdevice_queue(dev, list) };
        }
    }

    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn get_size(_dev: *const sys::net_device) -> usize {
        // SAFETY: `nla_total_size` is only arithmetic.
        COUNT * unsafe { sys::nla_total_size(size_of::<u16>() as c_int) } as usize
    }

    /// # Safety
    ///
    /// Only rtnetlink may call this, as the type describes.
    unsafe extern "C" fn fill_info(skb: *mut sys::sk_buff, dev: *const sys::net_device) -> c_int {
        // SAFETY: A device that rtnetlink describes has its data in place.
        let now = unsafe { Private::<T>::of(dev) }.driver.describe();
        // SAFETY: rtnetlink lends the message for writing.
        let put = |number, value| unsafe { sys::nla_put_u16(skb, number, value) };
        let values = (1..).zip([now.pkey, now.mode, now.umcast]);
        let mut results = values.filter_map(|(number, value)| Some(put(number, value?)));
        results.find(|&error| error != 0).unwrap_or(0)
    }

    /// # Safety
    ///
    /// These are the arguments and the context of an older kernel's `newlink`.
    #[cfg(lacks = "newlink_params")]
    unsafe extern "C" fn newlink_without_params(
        link_net: *mut sys::net,
        dev: *mut sys::net_device,
        tb: *mut *mut sys::nlattr,
        data: *mut *mut sys::nlattr,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        let mut params = sys::rtnl_newlink_params { link_net, tb, data };
        // SAFETY: The requirement is the same.
        unsafe { Self::newlink(dev, &mut params, extack) }
    }
}
