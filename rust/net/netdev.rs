// SPDX-License-Identifier: GPL-2.0

//! What can be done with a registered network device without knowing its driver.

use crate::rtnl::Rtnl;
use core::{fmt, ptr::NonNull};
use kernel::{
    impl_flags,
    prelude::*,
    ptr::project,
    types::{Opaque, ScopeGuard},
};

impl_flags!(
    /// A set of offloads.
    #[derive(Clone, Copy, Default)]
    pub struct Features(u64);

    /// An offload.
    #[derive(Clone, Copy)]
    pub enum Feature {
        /// Packets in several pieces.
        ScatterGather = sys::SYS_NETIF_F_SG,
        /// Finishing TCP and UDP checksums, over IPv4 and IPv6.
        TxChecksum = sys::SYS_NETIF_F_IP_CSUM | sys::SYS_NETIF_F_IPV6_CSUM,
        /// Verifying checksums.
        RxChecksum = sys::SYS_NETIF_F_RXCSUM,
        /// Segmenting UDP alone.
        UdpSegmentation = sys::SYS_NETIF_F_GSO_UDP_L4,
        /// Segmenting TCP and UDP, over IPv4 and IPv6.
        Segmentation = sys::SYS_NETIF_F_TSO | sys::SYS_NETIF_F_TSO6 | sys::SYS_NETIF_F_GSO_UDP_L4,
    }
);

/// The counters that `ip -s link` shows.
pub type Statistics = sys::rtnl_link_stats64;

/// A copy of a device's name, padded with zeroes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name([u8; 16]);

impl Name {
    /// The name, which need not be UTF-8.
    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    /// The same without its terminator.
    pub fn as_bytes(&self) -> &[u8] {
        self.as_c_str().to_bytes()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match core::str::from_utf8(self.as_bytes()) {
            Ok(name) => f.write_str(name),
            Err(_) => self.as_bytes().escape_ascii().fmt(f),
        }
    }
}

/// How much a log line matters.
#[derive(Clone, Copy)]
pub enum Level {
    /// Something is wrong.
    Warning,
    /// Something happened.
    Info,
}

/// A [`crate::Device`] of any driver. The lower parts of a driver take this, and so need not name
/// the type that holds them.
///
/// # Invariants
///
/// It satisfies the invariants of [`crate::Device`] for some driver.
#[repr(transparent)]
pub struct Netdev(Opaque<sys::net_device>);

// SAFETY: Each method takes or demands the lock that its fields need.
unsafe impl Sync for Netdev {}

impl Netdev {
    /// # Safety
    ///
    /// `raw` satisfies the invariant for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(raw: *const sys::net_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and by this function's contract the device is live for `'a`.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::net_device {
        self.0.get()
    }

    /// Its index in its network namespace.
    pub fn index(&self) -> u32 {
        let index = project!(self.as_raw(), .ifindex);
        // SAFETY: By the invariant the device is live. The core writes this word whole.
        unsafe { index.read_volatile() as u32 }
    }

    /// Its name now.
    pub fn name(&self) -> Name {
        let name = project!(self.as_raw(), .name);
        // SAFETY: By the invariant the device is live. A rename may tear the copy, which is only bytes.
        let mut name = unsafe { name.read_volatile() };
        // A rename can leave the end of a longer name behind the terminator.
        let end = name.iter_mut().skip_while(|byte| **byte != 0);
        end.for_each(|byte| *byte = 0);
        Name(name)
    }

    /// Logs a line under its name, unless the network's rate limit is spent. Says whether it did.
    pub fn log(&self, level: Level, line: fmt::Arguments<'_>) -> bool {
        // SAFETY: `net_ratelimit` locks its own state, and works in any context.
        if unsafe { sys::net_ratelimit() } == 0 {
            return false;
        }
        let level = match level {
            Level::Warning => c"\x014",
            Level::Info => c"\x016",
        };
        // SAFETY: By the invariant the device is live, and its data holds the parent whose name is
        // printed too. The last argument is a pointer to `fmt::Arguments`.
        unsafe {
            sys::sys_netdev_log(level.as_char_ptr(), self.as_raw(), (&raw const line).cast())
        };
        true
    }

    /// Logs a warning as [`Self::log`] does.
    pub fn warn(&self, line: fmt::Arguments<'_>) -> bool {
        self.log(Level::Warning, line)
    }

    /// Whether it is administratively up.
    pub fn is_running(&self) -> bool {
        // SAFETY: By the invariant, the device is live.
        unsafe { sys::netif_running(self.as_raw()) }
    }

    /// Whether it has not begun to go away.
    pub fn is_registered(&self, _: &Rtnl) -> bool {
        // SAFETY: By the invariant the device is live, and RTNL guards the step from this state.
        unsafe { sys::sys_netdev_is_registered(self.as_raw()) }
    }

    /// Its `txqueuelen`.
    #[inline]
    pub fn queue_length(&self) -> u32 {
        let length = project!(self.as_raw(), .tx_queue_len);
        // SAFETY: By the invariant the device is live, and the core writes this word whole.
        unsafe { length.read_volatile() }
    }

    /// Whether it has carrier.
    pub fn has_carrier(&self) -> bool {
        // SAFETY: By the invariant, the device is live.
        unsafe { sys::netif_carrier_ok(self.as_raw()) }
    }

    /// Raises or lowers carrier.
    pub fn set_carrier(&self, on: bool) {
        let set = if on {
            sys::netif_carrier_on
        } else {
            sys::netif_carrier_off
        };
        // SAFETY: By the invariant the device is live, and both functions work in any context.
        unsafe { set(self.as_raw()) }
    }

    /// The features now in use.
    #[inline]
    pub fn features(&self) -> Features {
        let features = project!(self.as_raw(), .features);
        // SAFETY: By the invariant the device is live. The core reads this word without a lock, too.
        Features(unsafe { features.read_volatile() })
    }

    /// The longest packet that it may join from segments. It is zero if the device is not to merge
    /// packets, or is to keep them apart in a list.
    pub fn merge_limit(&self) -> u16 {
        let dev = self.as_raw();
        // SAFETY: By the invariant, the device is live.
        if !unsafe { sys::sys_netdev_merges(dev) } {
            return 0;
        }
        // SAFETY: By the invariant the device is live, and the core writes these words whole.
        let read = |size: *const u32| unsafe { size.read_volatile() };
        let ipv6 = read(project!(dev, .gro_max_size));
        let ipv4 = read(sys::member!(net_device.gro_ipv4_max_size).of(dev));
        ipv6.min(ipv4).saturating_sub(1).min(u16::MAX.into()) as u16
    }

    /// Its MTU.
    pub fn mtu(&self) -> u32 {
        let mtu = project!(self.as_raw(), .mtu);
        // SAFETY: By the invariant the device is live. The core reads this word without a lock, too.
        unsafe { mtu.read_volatile() }
    }

    /// How many transmit queues the stack uses.
    #[inline]
    pub fn tx_queues(&self) -> usize {
        let count = project!(self.as_raw(), .real_num_tx_queues);
        // SAFETY: By the invariant the device is live. The core reads this word without a lock, too.
        unsafe { count.read_volatile() as usize }
    }

    /// How many queues it was allocated with: transmit, and receive.
    pub fn max_queues(&self) -> (usize, usize) {
        // SAFETY: By the invariant the device is live, and the number is fixed at its allocation.
        let tx = unsafe { (*self.as_raw()).num_tx_queues };
        // SAFETY: By the invariant the device is live, and the number is fixed at its allocation.
        let rx = unsafe { (*self.as_raw()).num_rx_queues };
        (tx as usize, rx as usize)
    }

    /// Takes the spinlock that guards its addresses, until the result is dropped.
    pub(crate) fn lock_addresses(&self) -> impl Sized + '_ {
        // SAFETY: By the invariant, the device is live.
        unsafe { sys::netif_addr_lock_bh(self.as_raw()) };
        // SAFETY: The lock was taken above, and the raw pointer keeps the guard on this task.
        ScopeGuard::new_with_data(self.as_raw(), |raw| unsafe {
            sys::netif_addr_unlock_bh(raw)
        })
    }

    /// Shows `visit` each multicast address, under a spinlock.
    pub fn for_each_multicast(&self, mut visit: impl FnMut(&[u8])) {
        let _locked = self.lock_addresses();
        // SAFETY: By the invariant the device is live, and the length is fixed at its allocation.
        let len = usize::from(unsafe { (*self.as_raw()).addr_len });
        let head = project!(mut self.as_raw(), .mc.list);
        // SAFETY: The address lock guards the list, so its head and its nodes are live.
        let next = |node: *mut sys::list_head| unsafe { (*node).next };
        let mut node = next(head);
        while node != head {
            #[allow(clippy::multiple_unsafe_ops_per_block, reason = "one macro")]
            // SAFETY: Each node but the head is the `list` of an address.
            let entry = unsafe { kernel::container_of!(node, sys::netdev_hw_addr, list) };
            // SAFETY: The address lock guards the entry.
            let address = unsafe { &(*entry).addr };
            visit(&address[..len]);
            node = next(node);
        }
    }
}

/// A counted reference to a device of any driver. A kernel that tracks such references reports
/// where this one was taken if it is never dropped.
///
/// # Invariants
///
/// It owns the `netdev_hold` of `raw` that filled in `tracker`.
pub(crate) struct TrackedRef {
    raw: NonNull<sys::net_device>,
    tracker: Opaque<sys::netdevice_tracker>,
}

// A tracker may move, as `new` says.
impl Unpin for TrackedRef {}

impl TrackedRef {
    /// Takes a reference, in any context.
    ///
    /// # Safety
    ///
    /// `raw` is a live device.
    pub(crate) unsafe fn new(raw: *mut sys::net_device) -> Self {
        // A tracker is a pointer to the kernel's record, or nothing, so it may move.
        let tracker = Opaque::zeroed();
        // SAFETY: By this function's contract, the device is live. If there is no memory for the
        // record, the reference is still counted.
        unsafe { sys::netdev_hold(raw, tracker.get(), kernel::bindings::GFP_ATOMIC) };
        // SAFETY: By this function's contract the device is live, so it is not null.
        let raw = unsafe { NonNull::new_unchecked(raw) };
        Self { raw, tracker }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::net_device {
        self.raw.as_ptr()
    }
}

impl Drop for TrackedRef {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference and its tracker are ours.
        unsafe { sys::netdev_put(self.as_raw(), self.tracker.get()) }
    }
}

/// What `netdev_priv` gives.
#[inline]
pub(crate) fn private_area(dev: *const sys::net_device) -> *mut c_void {
    dev.cast_mut()
        .wrapping_byte_add(sys::SYS_NETDEV_PRIV)
        .cast()
}
