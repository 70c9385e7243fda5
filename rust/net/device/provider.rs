// SPDX-License-Identifier: GPL-2.0

//! The calls of a device's provider that need RTNL and the instance lock.

use super::{Device, Driver};
use crate::rtnl::Rtnl;
use kernel::{error::to_result, prelude::*, ptr::project};

impl<T: Driver> Device<T> {
    /// Tells the provider where its partition is in the P_Key table. hfi1 copies the entry, so it must
    /// be told again when that changes, which needs no stop.
    pub fn set_provider_pkey(&self, rtnl: &Rtnl, index: u16) {
        let Some(provider) = self.netdev().provider() else {
            return;
        };
        let _locked = self.lock_ops(rtnl);
        // SAFETY: By the invariant of `Provider`, the structure is filled in.
        if let Some(set_id) = unsafe { (*provider.rdma_netdev()).set_id } {
            // SAFETY: The device is the provider's, and the HCA checks the index.
            unsafe { set_id(self.as_raw(), index.into()) };
        }
    }

    /// Starts the provider's queues in a partition. The device must be up, or in [`Driver::open`].
    pub fn open_provider(&self, rtnl: &Rtnl, pkey_index: u16) -> Result {
        let (provider, raw) = (self.netdev().provider().ok_or(EOPNOTSUPP)?, self.as_raw());
        if !self.is_open(rtnl) || provider.is_open() {
            return Err(EINVAL);
        }
        let _locked = self.lock_ops(rtnl);
        self.set_provider_pkey(rtnl, pkey_index);
        if let Some(open) = provider.ops().ndo_open {
            // SAFETY: We hold the locks of `ndo_open`, and the provider is not open.
            to_result(unsafe { open(raw) })?;
        }
        // A send that sees it open then also sees all that it has set up, with no barrier of its own.
        // SAFETY: A task that holds RTNL may sleep.
        unsafe { sys::synchronize_net() };
        provider.saved.open.set(1);
        // SAFETY: The device is live, and the provider can now take packets.
        unsafe { sys::netif_tx_wake_all_queues(raw) };
        Ok(())
    }

    /// Stops the provider's queues, if they run. It follows [`Driver::stop`] by itself.
    ///
    /// hfi1 frees its unsent packets here though its DMA engines may still have them, so this is no
    /// cure for a provider that has stalled.
    pub fn stop_provider(&self, rtnl: &Rtnl) {
        let Some(provider) = self.netdev().provider().filter(|it| it.is_open()) else {
            return;
        };
        let _locked = self.lock_ops(rtnl);
        provider.saved.open.set(0);
        // A send that has seen it open runs with softirqs off, so this waits for it.
        // SAFETY: A task that holds RTNL may sleep.
        unsafe { sys::synchronize_net() };
        if let Some(stop) = provider.ops().ndo_stop {
            // SAFETY: We hold the locks of `ndo_stop`, the provider was open, and nothing sends.
            unsafe { stop(self.as_raw()) };
        }
    }

    /// Has the provider size its receive buffers for `mtu`, unless an earlier call asked for as much.
    /// That may restart its queues. The device's own MTU stays.
    pub fn grow_provider_mtu(&self, rtnl: &Rtnl, mtu: u16) -> Result {
        let (provider, raw) = (self.netdev().provider().ok_or(EOPNOTSUPP)?, self.as_raw());
        let grows = u32::from(mtu) > provider.saved.receive_mtu.get();
        let (Some(change), true) = (provider.ops().ndo_change_mtu, grows) else {
            return Ok(());
        };
        if !self.netdev().is_registered(rtnl) {
            return Err(ENODEV);
        }
        let (_locked, own) = (self.lock_ops(rtnl), self.netdev().mtu());
        // SAFETY: The device is registered, and we hold the locks of `ndo_change_mtu`.
        let result = to_result(unsafe { change(raw, mtu.into()) });
        let field = project!(mut raw, .mtu);
        // SAFETY: RTNL excludes other writers of the field, and its readers take no lock.
        unsafe { field.write_volatile(own) };
        result.map(|()| provider.saved.receive_mtu.set(mtu.into()))
    }
}
