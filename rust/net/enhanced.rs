// SPDX-License-Identifier: GPL-2.0

//! Enhanced IPoIB: a device whose datagrams are carried by the HCA's driver, the *provider*.
//!
//! The provider owns the private area, which starts with a `struct rdma_netdev`, and the queues. It
//! receives without us. The driver above it gives it packets with their address handles, and tells
//! it which groups to receive.

use crate::{
    netdev::{private_area, Netdev, Statistics, TrackedRef},
    skb::Skb,
    tx::Queue,
};
use core::{cell::Cell, ptr::null};
use kernel::{error::to_result, prelude::*, ptr::project};
use kext::{
    netdev::{AhRef, RdmaNetdev},
    sync::Word,
};

/// What a provider has put in a device, before we put our own in its place.
///
/// # Invariants
///
/// Once the device is registered, `ops` is the provider's table and `ethtool` is its table or null.
/// Those stay valid while `offer` keeps the HCA. RTNL guards `receive_mtu`, and changes of `open`.
pub(crate) struct Saved {
    pub(crate) offer: RdmaNetdev,
    pub(crate) ops: *const sys::net_device_ops,
    /// The table that the core is given in place of `ops`.
    pub(crate) merged_ops: sys::net_device_ops,
    pub(crate) destructor: Option<unsafe extern "C" fn(*mut sys::net_device)>,
    pub(crate) ethtool: *const sys::ethtool_ops,
    /// The table that the core is given in place of `ethtool`.
    pub(crate) merged_ethtool: sys::ethtool_ops,
    /// 1 if its `ndo_open` has succeeded, and its `ndo_stop` has not been called since.
    pub(crate) open: Word,
    /// The receive queues that it gave the device when that was new.
    pub(crate) first_rx_queues: u32,
    /// The last MTU that it was given, or zero.
    pub(crate) receive_mtu: Cell<u32>,
}

impl Saved {
    pub(crate) fn new(offer: RdmaNetdev) -> Result<KBox<Self>> {
        let this = init!(Self {
            offer,
            ops: null(),
            merged_ops: sys::net_device_ops::default(),
            destructor: None,
            ethtool: null(),
            merged_ethtool: sys::ethtool_ops::default(),
            open: Word::default(),
            first_rx_queues: 0,
            receive_mtu: Cell::new(0),
        });
        KBox::init(this, GFP_KERNEL)
    }
}

/// Why a provider cannot take a packet on a queue.
#[derive(Clone, Copy)]
pub enum Idle {
    /// It has stopped the queue, and will wake it.
    Stopped,
    /// It is not open, or no longer has this queue.
    Gone,
}

/// The right to give a provider one packet.
///
/// # Invariants
///
/// The provider is open and runs `queue`, which is one of its own. That lasts until the next send
/// on the queue, since the provider is stopped or changed only with the queue's lock or a grace period.
pub struct Running<'a> {
    provider: Provider<'a>,
    queue: &'a Queue,
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        self.queue.lent.set(false);
    }
}

impl Running<'_> {
    /// Sends what follows the link address at the start of a packet. Returns false, and drops it, if
    /// its head is shorter than that or the handle is of another HCA.
    ///
    /// With `more` the provider may wait for the next packet before it tells the HCA of this one.
    #[inline(always)]
    pub fn send(self, mut skb: Skb, ah: AhRef<'_>, qpn: u32, more: bool) -> bool {
        // SAFETY: By the invariant of `Provider` the structure is filled in, and this stays.
        let send = unsafe { (*self.provider.rdma_netdev()).send };
        // SAFETY: By the invariant of `AhRef` the handle is live, and its device is fixed.
        let is_ours = unsafe { (*ah.as_raw()).device } == self.provider.saved.offer.port().0;
        let (Some(send), true) = (send, is_ours && skb.prepare_for(self.queue)) else {
            return false;
        };
        self.queue.set_more(more);
        // SAFETY: By the invariant the provider runs the packet's queue, whose lock we hold. The
        // handle is of its HCA, and the packet is ours to give.
        unsafe { send(self.queue.device(), skb.into_raw(), ah.as_raw(), qpn) };
        true
    }
}

/// The provider of one device.
///
/// # Invariants
///
/// `saved` belongs to `netdev`, whose private area the provider has set up.
#[derive(Clone, Copy)]
pub struct Provider<'a> {
    netdev: &'a Netdev,
    pub(crate) saved: &'a Saved,
}

impl Netdev {
    /// Its provider, if it has one.
    #[inline]
    pub fn provider(&self) -> Option<Provider<'_>> {
        let slot = private_area(self.as_raw()).cast::<*const Option<KBox<Saved>>>();
        // SAFETY: By the invariant of `Device`, the private area starts with a pointer to its data.
        let data = unsafe { *slot };
        // SAFETY: The data starts with this field, which does not change after registration.
        let saved = unsafe { &*data }.as_deref()?;
        Some(Provider {
            netdev: self,
            saved,
        })
    }
}

impl Queue {
    /// Asks whether its device's provider can take a packet.
    #[inline(always)]
    pub fn provider(&self) -> Result<Running<'_>, Idle> {
        let provider = self.netdev().provider().filter(|it| it.is_open());
        let provider = provider.ok_or(Idle::Gone)?;
        // A provider stops every queue while it lowers their number, and that waits a grace period.
        if self.is_stopped() {
            return Err(Idle::Stopped);
        }
        if self.index() >= self.netdev().tx_queues() {
            return Err(Idle::Gone);
        }
        // A second right would outlast a send that stops the queue.
        if self.lent.replace(true) {
            return Err(Idle::Stopped);
        }
        let queue = self;
        Ok(Running { provider, queue })
    }
}

impl<'a> Provider<'a> {
    #[inline]
    pub(crate) fn rdma_netdev(self) -> *mut sys::rdma_netdev {
        private_area(self.netdev.as_raw()).cast()
    }

    pub(crate) fn ops(self) -> &'a sys::net_device_ops {
        // SAFETY: By the invariant of `Saved`, the table is valid while the device has it.
        unsafe { &*self.saved.ops }
    }

    /// Whether its queues run.
    #[inline]
    pub fn is_open(self) -> bool {
        self.saved.open.get() != 0
    }

    /// Whether it has its own handler for transmit timeouts, and so needs no restart after one.
    pub fn handles_timeouts(self) -> bool {
        // SAFETY: By the invariant the provider has filled in the structure, and leaves this alone.
        unsafe { (*self.rdma_netdev()).tx_timeout }.is_some()
    }

    /// Sets the largest payload that it sends in one datagram.
    pub fn set_send_mtu(self, mtu: u16) {
        let field = project!(mut self.rdma_netdev(), .mtu);
        // SAFETY: The field is for the upper driver to write, and the provider reads it whole.
        unsafe { field.write_volatile(mtu.into()) }
    }

    /// Has it receive a group's packets until the result is dropped. With the broadcast group comes
    /// the Q_Key of all datagrams. May sleep.
    pub fn attach(self, gid: [u8; 16], lid: u16, qkey: Option<u32>) -> Result<Attachment> {
        // SAFETY: By the invariant the provider has filled in the structure, and leaves this alone.
        let attach = unsafe { (*self.rdma_netdev()).attach_mcast }.ok_or(EOPNOTSUPP)?;
        let (dev, hca) = (self.netdev.as_raw(), self.saved.offer.port().0);
        let (mut raw, has_qkey) = (sys::ib_gid { raw: gid }, qkey.is_some().into());
        // SAFETY: The device and its HCA are live, and the GID is only read.
        to_result(unsafe { attach(dev, hca, &mut raw, lid, has_qkey, qkey.unwrap_or(0)) })?;
        Ok(Attachment {
            // SAFETY: By the invariant of `Netdev`, the device is live.
            dev: unsafe { TrackedRef::new(dev) },
            gid,
            lid,
        })
    }

    /// What it has counted, in any context.
    pub fn statistics(self) -> Statistics {
        let (dev, mut out) = (self.netdev.as_raw(), Statistics::default());
        // SAFETY: By the invariant of `Netdev` the device is live, and this was fixed at its setup.
        let per_cpu = unsafe { sys::sys_netdev_has_tstats(dev) };
        let counters = project!(dev, .stats);
        match self.ops().ndo_get_stats64 {
            // SAFETY: The device is the provider's, and the structure is zeroed, as it expects.
            Some(read) => unsafe { read(dev, &mut out) },
            // SAFETY: Registration has allocated these counters, which last as long as the data.
            None if per_cpu => unsafe { sys::dev_get_tstats64(dev, &mut out) },
            // SAFETY: The device is live, and each of its counters is read whole.
            None => unsafe { sys::netdev_stats_to_stats64(&mut out, counters) },
        }
        out
    }
}

/// A provider's subscription to the packets of a group. Dropping it may sleep.
///
/// # Invariants
///
/// `dev` satisfies the invariants of [`Netdev`].
pub struct Attachment {
    dev: TrackedRef,
    gid: [u8; 16],
    lid: u16,
}

// SAFETY: Any task may detach a group, and drop the reference.
unsafe impl Send for Attachment {}

impl Drop for Attachment {
    fn drop(&mut self) {
        let dev = self.dev.as_raw();
        // SAFETY: By the invariant it is a `Netdev`, which our reference keeps.
        let netdev = unsafe { Netdev::from_raw(dev) };
        let Some(provider) = netdev.provider() else {
            return;
        };
        let (hca, mut gid) = (provider.saved.offer.port().0, sys::ib_gid { raw: self.gid });
        // SAFETY: By the invariant of `Provider`, the structure is filled in.
        let Some(detach) = (unsafe { (*provider.rdma_netdev()).detach_mcast }) else {
            return;
        };
        // SAFETY: The device and its HCA are live, and the GID is only read.
        if let Err(error) = to_result(unsafe { detach(dev, hca, &mut gid, self.lid) }) {
            let group = core::net::Ipv6Addr::from(self.gid);
            netdev.warn(format_args!(
                "the HCA's driver cannot detach the group {group}: {error:?}"
            ));
        }
    }
}
