// SPDX-License-Identifier: GPL-2.0

//! What a driver implements, and the device that its methods are given.

use crate::{
    napi::{Finished, Poll},
    netdev::{Netdev, Statistics},
    rtnl::Rtnl,
    skb::Skb,
    tx::Queue,
};
use core::marker::PhantomData;
use kernel::{error::VTABLE_DEFAULT_ERROR, prelude::*};
use kext::netdev::VfRequest;

/// A network device of driver `T`, to whose data it dereferences.
///
/// # Invariants
///
/// It was registered by [`crate::UnregisteredDevice::register`], and its destructor has not run.
#[repr(transparent)]
pub struct Device<T: Driver>(pub(super) Netdev, PhantomData<T>);

/// What all devices of a driver have in common.
pub struct Profile {
    /// The `ARPHRD_` number.
    pub hardware_type: u16,
    /// The length of the header that [`Driver::write_header`] writes.
    pub header_len: u16,
    /// The smallest MTU that a device can be made with.
    pub min_mtu: u32,
    /// The largest MTU that reaches [`Driver::change_mtu`].
    pub max_mtu: u32,
    /// The most segments in a packet that the driver segments.
    pub max_segments: u16,
    /// How long a queue may stay stopped before [`Driver::transmit_timed_out`].
    pub watchdog_ms: u32,
}

/// A network driver. The value is one device's data.
///
/// Where a driver leaves out an optional method, the core is given no callback for it.
///
/// # Examples
///
/// ```ignore
#[cfg_attr(doc, doc = include_str!("../examples/sink.rs"))]
/// ```
#[vtable]
pub trait Driver: Send + Sync + Sized + 'static {
    /// A link address: an array of at most 32 bytes.
    type Address: AsRef<[u8]> + for<'a> TryFrom<&'a [u8]>;
    /// What the lock of each transmit queue guards.
    type Tx: Send;

    /// What all devices have in common.
    const PROFILE: Profile;

    /// Makes the queue on which the device receives, during registration, and returns the address
    /// that names it. This is not called under a provider that needs no such queue.
    fn make_own_queue(&self, _rtnl: &Rtnl) -> Result<Self::Address> {
        Err(EOPNOTSUPP)
    }

    /// The device is about to become visible with this address, which a provider may have changed.
    fn address_settled(&self, _address: &Self::Address) {}

    /// The device is going up.
    fn open(dev: &Device<Self>, rtnl: &Rtnl) -> Result;

    /// The device is going down. Afterwards its provider is stopped, and its NAPI instances end.
    fn stop(dev: &Device<Self>, rtnl: &Rtnl);

    /// The device is going away, or failed to register: drop every [`crate::Ref`] to it.
    fn uninit(&self, _rtnl: &Rtnl) {}

    /// Fills in a header, which must start with `to`. Runs in softirq context, and also for a bond
    /// over the device.
    fn write_header(_to: &Self::Address, _protocol: u16, _header: &mut [u8]) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Chooses a packet's queue, or leaves that to the stack. Only asked if there are several.
    fn select_queue(&self, _skb: &Skb) -> Option<usize> {
        None
    }

    /// Takes a packet. If `more`, another follows at once unless the queue stops.
    fn transmit(&self, tx: Option<&mut Self::Tx>, queue: &Queue, skb: Skb, more: bool);

    /// A queue has been stopped for too long. Runs in a timer.
    fn transmit_timed_out(&self);

    /// Receives packets within the poll's budget. Using all of it asks to be called again.
    fn poll<'a>(dev: &Device<Self>, poll: Poll<'a>) -> Finished<'a>;

    /// [`crate::napi::Napi::moderation`] has changed.
    fn moderation_advised(&self) {}

    /// The multicast list may have changed. Older kernels call this under a spinlock.
    fn multicast_changed(&self) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns the MTU to use when `wanted` is asked for.
    fn change_mtu(dev: &Device<Self>, rtnl: &Rtnl, wanted: u32) -> Result<u32>;

    /// The administrator gave it another address.
    fn change_address(_dev: &Device<Self>, _rtnl: &Rtnl, _address: &Self::Address) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Adds its counters to those of its provider, or to zeroes, in any context.
    fn statistics(&self, statistics: &mut Statistics);

    /// The device that this one sits on.
    fn lower(&self) -> Option<&Device<Self>> {
        None
    }

    /// Acts on virtual function `vf` of the hardware.
    fn virtual_function(&self, _vf: i32, _request: VfRequest<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}
