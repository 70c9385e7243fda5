// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` and the netdev netlink family read and set.

mod provider;
#[cfg(not(lacks = "queue_stats"))]
mod queue_stats;

use crate::{
    device::{Device, Driver},
    extack::{answer, Refusal},
    netdev::Statistics,
    rtnl::Rtnl,
};
use core::{marker::PhantomData, ops::Range};
use kernel::{error::from_result, prelude::*};

/// Depths of the two rings.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Rings {
    /// Receive buffers.
    pub rx: u32,
    /// Sends in flight.
    pub tx: u32,
}

/// Interrupt moderation.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Coalescing {
    /// The longest that a completion waits.
    pub usecs: u32,
    /// The most completions that wait.
    pub frames: u32,
    /// Whether the two follow the traffic instead.
    pub adaptive: bool,
}

impl Coalescing {
    fn of(raw: &sys::ethtool_coalesce) -> Self {
        Self {
            usecs: raw.rx_coalesce_usecs,
            frames: raw.rx_max_coalesced_frames,
            adaptive: raw.use_adaptive_rx_coalesce != 0,
        }
    }
}

/// A driver that answers `ethtool`.
pub trait Ethtool: Driver {
    /// The driver's version.
    const VERSION: &'static str;
    /// The names of its counters.
    const COUNTERS: &'static [&'static str];
    /// The names of its private flags.
    const FLAGS: &'static [&'static str] = &[];

    /// The driver's name.
    fn name() -> &'static str;

    /// The firmware's version, padded with zeroes.
    fn firmware(&self) -> [u8; 32];

    /// The name of the hardware on its bus.
    fn bus(&self) -> &[u8];

    /// Reads the counters, in the order of their names.
    fn counters(dev: &Device<Self>, values: &mut [u64]);

    /// The packets and bytes of some of its queues, including any that are no longer in use.
    fn queue_statistics(&self, queues: Range<usize>) -> Statistics;

    /// The link's speed in Mb/s. Only asked when there is carrier.
    fn speed(&self) -> Option<u32>;

    /// The depths in use, and the largest.
    fn rings(&self) -> (Rings, Rings);

    /// Changes the depths to ones no larger than the largest.
    fn set_rings(dev: &Device<Self>, rtnl: &Rtnl, rings: Rings) -> Result<(), Refusal>;

    /// The most channels that it can have. A channel is a queue in each direction.
    fn max_channels(dev: &Device<Self>) -> u32;

    /// Changes their number to another from one to the most. Not called under a provider.
    fn set_channels(dev: &Device<Self>, rtnl: &Rtnl, count: u32) -> Result;

    /// The moderation in use.
    fn coalescing(&self) -> Coalescing;

    /// Changes the moderation.
    fn set_coalescing(dev: &Device<Self>, rtnl: &Rtnl, new: Coalescing) -> Result<(), Refusal>;

    /// The provider has been given this moderation for its own queues. RTNL may not be held.
    fn follow_coalescing(&self, _new: Coalescing) {}

    /// The private flags that are on, each as the bit of its name's index.
    fn flags(&self) -> u32 {
        0
    }

    /// Changes them. RTNL may not be held.
    fn set_flags(&self, _flags: u32) {}
}

/// Copies as much of `text` as leaves a terminator, and zeroes the rest of `field`.
fn fill<'a>(field: &mut [u8; 32], text: impl IntoIterator<Item = &'a u8>) {
    let mut text = text.into_iter().take(31);
    *field = core::array::from_fn(|_| text.next().copied().unwrap_or(0));
}

/// The core calls these on a registered device of driver `T` and lends initialised structures.
/// A device that has [`Self::ETHTOOL`] takes no instance lock, so those run under RTNL.
pub(crate) struct Ops<T>(PhantomData<T>);

impl<T: Ethtool> Ops<T> {
    pub(crate) const ETHTOOL: sys::ethtool_ops = sys::ethtool_ops {
        supported_coalesce_params: sys::SYS_ETHTOOL_COALESCE_RX_USECS
            | sys::SYS_ETHTOOL_COALESCE_RX_MAX_FRAMES
            | sys::SYS_ETHTOOL_COALESCE_USE_ADAPTIVE_RX,
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(sys::ethtool_op_get_link),
        get_ts_info: Some(sys::ethtool_op_get_ts_info),
        get_link_ksettings: Some(Self::get_link_ksettings),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_ethtool_stats),
        get_ringparam: Some(Self::get_ringparam),
        set_ringparam: Some(Self::set_ringparam),
        get_channels: Some(Self::get_channels),
        set_channels: Some(Self::set_channels),
        get_coalesce: Some(Self::get_coalesce),
        set_coalesce: Some(Self::set_coalesce),
        get_priv_flags: Some(Self::get_priv_flags),
        set_priv_flags: Some(Self::set_priv_flags),
        // SAFETY: A table of null pointers and clear flags is valid.
        ..unsafe { core::mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_drvinfo(dev: *mut sys::net_device, info: *mut sys::ethtool_drvinfo) {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: ethtool lends `info`, initialised, for writing.
        let info = unsafe { &mut *info };
        fill(&mut info.driver, T::name().as_bytes());
        fill(&mut info.version, T::VERSION.as_bytes());
        fill(&mut info.fw_version, &dev.firmware());
        fill(&mut info.bus_info, dev.bus());
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_link_ksettings(
        dev: *mut sys::net_device,
        settings: *mut sys::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: ethtool lends `settings`, initialised, for writing.
        let base = unsafe { &mut (*settings).base };
        (base.speed, base.duplex) = (u32::MAX, sys::DUPLEX_UNKNOWN as u8);
        if dev.netdev().has_carrier() {
            base.speed = dev.speed().unwrap_or(u32::MAX);
            base.duplex = sys::DUPLEX_FULL as u8;
            base.port = sys::PORT_OTHER as u8;
            base.autoneg = sys::AUTONEG_ENABLE as u8;
            base.phy_address = u8::MAX;
        }
        0
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_sset_count(_dev: *mut sys::net_device, set: c_int) -> c_int {
        Self::names(set as u32).map_or(EOPNOTSUPP.to_errno(), |names| names.len() as c_int)
    }

    fn names(set: u32) -> Option<&'static [&'static str]> {
        match set {
            sys::ETH_SS_STATS => Some(T::COUNTERS),
            sys::ETH_SS_PRIV_FLAGS => Some(T::FLAGS),
            _ => None,
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_strings(_dev: *mut sys::net_device, set: u32, names: *mut u8) {
        for (index, name) in Self::names(set).unwrap_or_default().iter().enumerate() {
            // SAFETY: The buffer has a zeroed field for each name that we counted.
            let field = unsafe { &mut *names.cast::<[u8; 32]>().wrapping_add(index) };
            fill(field, name.as_bytes());
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_priv_flags(dev: *mut sys::net_device) -> u32 {
        // SAFETY: ethtool passes a registered device of `T`.
        unsafe { Device::<T>::from_raw(dev) }.flags()
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn set_priv_flags(dev: *mut sys::net_device, flags: u32) -> c_int {
        // The ioctl passes on any bits.
        if flags.checked_shr(T::FLAGS.len() as u32).unwrap_or(0) != 0 {
            return EINVAL.to_errno();
        }
        // SAFETY: ethtool passes a registered device of `T`.
        unsafe { Device::<T>::from_raw(dev) }.set_flags(flags);
        0
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_ethtool_stats(
        dev: *mut sys::net_device,
        _request: *mut sys::ethtool_stats,
        values: *mut u64,
    ) {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: The core lends a zeroed value for each name that we counted.
        let values = unsafe { core::slice::from_raw_parts_mut(values, T::COUNTERS.len()) };
        T::counters(dev, values);
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_ringparam(
        dev: *mut sys::net_device,
        ring: *mut sys::ethtool_ringparam,
        _more: *mut sys::kernel_ethtool_ringparam,
        _extack: *mut sys::netlink_ext_ack,
    ) {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: ethtool lends `ring`, initialised, for writing.
        let ring = unsafe { &mut *ring };
        let (now, most) = dev.rings();
        (ring.rx_pending, ring.rx_max_pending) = (now.rx, most.rx);
        (ring.tx_pending, ring.tx_max_pending) = (now.tx, most.tx);
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn set_ringparam(
        dev: *mut sys::net_device,
        ring: *mut sys::ethtool_ringparam,
        _more: *mut sys::kernel_ethtool_ringparam,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: ethtool holds RTNL, and passes a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::under_rtnl(dev) };
        // SAFETY: ethtool lends `ring`, which it has filled in.
        let ring = unsafe { &*ring };
        let (rx, tx) = (ring.rx_pending, ring.tx_pending);
        let result = T::set_rings(dev, rtnl, Rings { rx, tx });
        // SAFETY: ethtool lends `extack`, which may be null.
        unsafe { answer(result, extack) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_channels(dev: *mut sys::net_device, out: *mut sys::ethtool_channels) {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: ethtool lends `out`, initialised, for writing.
        let out = unsafe { &mut *out };
        out.combined_count = dev.netdev().tx_queues() as u32;
        out.max_combined = match dev.netdev().provider() {
            Some(_) => out.combined_count,
            None => T::max_channels(dev),
        };
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn set_channels(
        dev: *mut sys::net_device,
        new: *mut sys::ethtool_channels,
    ) -> c_int {
        // SAFETY: ethtool holds RTNL, and passes a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::<T>::under_rtnl(dev) };
        // SAFETY: The core lends `new`, which it has filled in.
        let count = unsafe { (*new).combined_count };
        from_result(|| match count {
            0 => Err(EINVAL),
            _ if count as usize == dev.netdev().tx_queues() => Ok(0),
            _ if dev.netdev().provider().is_some() => Err(EOPNOTSUPP),
            _ => T::set_channels(dev, rtnl, count).map(|()| 0),
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_coalesce(
        dev: *mut sys::net_device,
        out: *mut sys::ethtool_coalesce,
        _more: *mut sys::kernel_ethtool_coalesce,
        _extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: ethtool passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        // SAFETY: ethtool lends `out`, initialised, for writing.
        let out = unsafe { &mut *out };
        let now = dev.coalescing();
        out.rx_coalesce_usecs = now.usecs;
        out.rx_max_coalesced_frames = now.frames;
        out.use_adaptive_rx_coalesce = now.adaptive.into();
        0
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn set_coalesce(
        dev: *mut sys::net_device,
        new: *mut sys::ethtool_coalesce,
        _more: *mut sys::kernel_ethtool_coalesce,
        extack: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: ethtool holds RTNL, and passes a registered device of `T`.
        let (dev, rtnl) = unsafe { Device::under_rtnl(dev) };
        // SAFETY: ethtool lends `new`, which it has filled in.
        let result = T::set_coalescing(dev, rtnl, Coalescing::of(unsafe { &*new }));
        // SAFETY: ethtool lends `extack`, which may be null.
        unsafe { answer(result, extack) }
    }
}
