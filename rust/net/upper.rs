// SPDX-License-Identifier: GPL-2.0

//! The devices stacked on ours: which of them stands for it, and which owns an IP address.

use crate::{Device, Driver};
use core::{mem::ManuallyDrop, net::IpAddr};
use kernel::{prelude::*, sync::rcu};

/// A counted reference to a device of any driver.
///
/// # Invariants
///
/// It owns one `dev_hold`.
pub struct AnyDevice(*mut sys::net_device);

impl AnyDevice {
    /// # Safety
    ///
    /// `raw` is live.
    unsafe fn hold(raw: *mut sys::net_device) -> Self {
        // SAFETY: The caller vouches for it.
        unsafe { sys::dev_hold(raw) };
        Self(raw)
    }
}

// SAFETY: By the invariant, and `drop` does not run.
unsafe impl kext::netdev::Held for AnyDevice {
    fn into_raw(self) -> *mut sys::net_device {
        ManuallyDrop::new(self).0
    }
}

impl Drop for AnyDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::dev_put(self.0) }
    }
}

struct Search {
    address: IpAddr,
    owner: Option<AnyDevice>,
}

/// Records `dev` and ends the walk if it has the address.
///
/// # Safety
///
/// RCU is held, `dev` is live under it, and `walk` carries a `Search`.
unsafe extern "C" fn visit(dev: *mut sys::net_device, walk: *mut sys::netdev_nested_priv) -> c_int {
    // SAFETY: RCU keeps the device, its namespace and its IPv4 state, and the search is lent to us.
    unsafe {
        let search = &mut *(*walk).data.cast::<Search>();
        let namespace = sys::dev_net(dev);
        let owns = match search.address {
            IpAddr::V4(address) => {
                let (ip, address) = (sys::__in_dev_get_rcu(dev), address.to_bits().to_be());
                let scope = sys::RT_SCOPE_HOST as c_int;
                !ip.is_null() && sys::inet_confirm_addr(namespace, ip, 0, address, scope) != 0
            }
            #[cfg(CONFIG_IPV6)]
            IpAddr::V6(address) => {
                let mut raw = sys::in6_addr::default();
                raw.in6_u.u6_addr8 = address.octets();
                sys::ipv6_chk_addr(namespace, &raw, dev, 1) != 0
            }
            #[cfg(not(CONFIG_IPV6))]
            IpAddr::V6(_) => false,
        };
        if owns {
            search.owner = Some(AnyDevice::hold(dev));
        }
        owns.into()
    }
}

impl<T: Driver> Device<T> {
    /// The bond that it is part of, or itself. A VRF is not a link, so it does not count.
    pub fn link_master(&self) -> AnyDevice {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is live, and RCU keeps its master.
        unsafe {
            let master = sys::netdev_master_upper_dev_get_rcu(self.as_raw());
            let is_link = !master.is_null() && !sys::netif_is_l3_master(master);
            AnyDevice::hold(if is_link { master } else { self.as_raw() })
        }
    }

    /// Itself or a device above it, whichever has `address`.
    pub fn address_owner(&self, address: IpAddr) -> Option<AnyDevice> {
        let mut search = Search {
            address,
            owner: None,
        };
        let mut walk = sys::netdev_nested_priv {
            flags: 0,
            data: (&raw mut search).cast(),
        };
        let _rcu = rcu::read_lock();
        // SAFETY: The device is live, RCU is held, and `walk` carries a `Search`.
        unsafe {
            if visit(self.as_raw(), &mut walk) == 0 {
                sys::netdev_walk_all_upper_dev_rcu(self.as_raw(), Some(visit), &mut walk);
            }
        }
        search.owner
    }
}
