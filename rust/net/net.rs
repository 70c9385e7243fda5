// SPDX-License-Identifier: GPL-2.0

//! Network devices for drivers written in safe Rust.
//!
//! A driver implements [`Driver`] and its companion traits, makes a [`Family`], and registers
//! devices from [`UnregisteredDevice`]s. Calling contexts are types: [`Rtnl`] proves that RTNL is held,
//! [`tx::Queue`] the transmit lock, and [`napi::Poll`] a NAPI poll.
//!
//! The modules are layers. `netdev`, [`tx`], [`skb`], [`napi`], [`pool`] and [`enhanced`] know
//! nothing of drivers. `device` joins a driver's data to a device. The others hold the C tables that
//! call a driver.

#![warn(clippy::multiple_unsafe_ops_per_block)]

mod device;
pub mod enhanced;
pub mod ethtool;
mod extack;
mod family;
mod header;
pub mod link;
pub mod napi;
mod netdev;
mod ops;
mod page;
pub mod pool;
mod register;
mod rename;
mod rtnl;
pub mod skb;
pub mod status;
pub mod sysfs;
pub mod tx;
pub mod upper;

pub use device::{Device, Driver, FamilyRef, Profile, Ref};
pub use extack::{invalid, Refusal};
pub use family::Family;
pub use netdev::{Feature, Features, Level, Name, Netdev, Statistics};
pub use register::{Setup, UnregisteredDevice};
pub use rename::NameWatch;
pub use rtnl::{restart, Rtnl};

/// The milliseconds between sweeps of the ARP cache for idle entries.
pub fn arp_sweep_ms() -> u32 {
    let interval = kernel::ptr::project!(&raw const sys::arp_tbl, .gc_interval);
    // SAFETY: The table is static, and sysctl writes this word whole.
    let jiffies = unsafe { interval.read_volatile() };
    // SAFETY: The conversion is only arithmetic.
    unsafe { sys::jiffies_to_msecs(jiffies as usize) }
}

/// Whether the current task may administer the networks of the whole host.
pub fn caller_is_administrator() -> bool {
    // SAFETY: `capable` only reads the current task's credentials.
    unsafe { sys::capable(sys::SYS_CAP_NET_ADMIN) }
}
