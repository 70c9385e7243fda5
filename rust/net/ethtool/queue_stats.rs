// SPDX-License-Identifier: GPL-2.0

//! The counters of each queue, for the netdev netlink family.
//!
//! A provider does not share those of its queues, so its device shows only the totals.

use super::{Ethtool, Ops};
use crate::{device::Device, netdev::Statistics};
use kernel::prelude::*;

impl<T: Ethtool> Ops<T> {
    #[allow(clippy::needless_update, reason = "Red Hat reserves more members")]
    const QUEUES: sys::netdev_stat_ops = sys::netdev_stat_ops {
        get_queue_stats_rx: Some(Self::get_queue_stats_rx),
        get_queue_stats_tx: Some(Self::get_queue_stats_tx),
        get_base_stats: Some(Self::get_base_stats),
        // SAFETY: A table of null pointers is valid.
        ..unsafe { core::mem::zeroed() }
    };

    pub(crate) fn offer_queue_stats(dev: &mut sys::net_device) {
        dev.stat_ops = &Self::QUEUES;
    }

    /// # Safety
    ///
    /// `dev` is a registered device of `T`.
    unsafe fn of_queue(dev: *mut sys::net_device, queue: c_int) -> Option<Statistics> {
        // SAFETY: By this function's contract, the device is a registered one of `T`.
        let (dev, queue) = (unsafe { Device::<T>::from_raw(dev) }, queue as usize);
        let is_ours = dev.netdev().provider().is_none();
        is_ours.then(|| dev.queue_statistics(queue..queue.saturating_add(1)))
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_queue_stats_rx(
        dev: *mut sys::net_device,
        queue: c_int,
        out: *mut sys::netdev_queue_stats_rx,
    ) {
        // SAFETY: The netdev family passes a registered device of `T`.
        if let Some(counts) = unsafe { Self::of_queue(dev, queue) } {
            // SAFETY: The netdev family lends `out`, initialised, for writing.
            let out = unsafe { &mut *out };
            (out.packets, out.bytes) = (counts.rx_packets, counts.rx_bytes);
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_queue_stats_tx(
        dev: *mut sys::net_device,
        queue: c_int,
        out: *mut sys::netdev_queue_stats_tx,
    ) {
        // SAFETY: The netdev family passes a registered device of `T`.
        if let Some(counts) = unsafe { Self::of_queue(dev, queue) } {
            // SAFETY: The netdev family lends `out`, initialised, for writing.
            let out = unsafe { &mut *out };
            (out.packets, out.bytes) = (counts.tx_packets, counts.tx_bytes);
        }
    }

    /// Gives what no present queue accounts for.
    ///
    /// # Safety
    ///
    /// Only the core may call this, as the type describes.
    unsafe extern "C" fn get_base_stats(
        dev: *mut sys::net_device,
        rx: *mut sys::netdev_queue_stats_rx,
        tx: *mut sys::netdev_queue_stats_tx,
    ) {
        // SAFETY: The netdev family passes a registered device of `T`.
        let dev = unsafe { Device::<T>::from_raw(dev) };
        let rest = match dev.netdev().provider() {
            Some(_) => dev.totals(),
            None => dev.queue_statistics(dev.netdev().tx_queues()..usize::MAX),
        };
        // SAFETY: The netdev family lends `rx`, initialised, for writing.
        let rx = unsafe { &mut *rx };
        (rx.packets, rx.bytes) = (rest.rx_packets, rest.rx_bytes);
        // SAFETY: The netdev family lends `tx`, initialised, for writing.
        let tx = unsafe { &mut *tx };
        (tx.packets, tx.bytes) = (rest.tx_packets, rest.tx_bytes);
    }
}
