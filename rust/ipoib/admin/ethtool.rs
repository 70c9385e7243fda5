// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` reads and sets.

use crate::{
    control::Change,
    counters,
    datapath::MAX_SEGMENTS,
    interface::{control_of, Interface},
    params,
    port::MAX_CHANNELS,
};
use core::ops::Range;
use kernel::prelude::*;
use net::{
    ethtool::{Coalescing, Ethtool, Rings},
    invalid, Device, Refusal, Rtnl, Statistics,
};

/// Gives a link that is up `count` channels, or else goes back to those that it had.
fn restart_with_channels(dev: &Device<Interface>, rtnl: &Rtnl, count: u32) -> Result {
    let (old, new) = (dev.datapath.channel_count(), count as usize);
    let change = || {
        let instances = dev.set_napi_count(rtnl, old.max(new))?;
        dev.set_queue_count(rtnl, old.max(new) as u32)?;
        let restart_with =
            |count| control_of(dev).set_channels(rtnl, instances.get(..count).ok_or(EINVAL)?);
        let result = restart_with(new);
        if result.is_err() {
            // If this fails too, the control plane keeps trying.
            let _ = restart_with(old);
        }
        result
    };
    let (result, count) = (change(), dev.datapath.channel_count());
    // These only give back what is not in use, which needs no memory.
    let _ = dev.set_queue_count(rtnl, count as u32);
    let _ = dev.set_napi_count(rtnl, count);
    result
}

impl Ethtool for Interface {
    const VERSION: &'static str = proto::VERSION;
    const COUNTERS: &'static [&'static str] = counters::NAMES;
    const FLAGS: &'static [&'static str] = &["bulk-connections"];

    fn name() -> &'static str {
        match params::stands_in() {
            true => "ipoib_rs[ib_ipoib]",
            false => "ipoib_rs",
        }
    }

    fn firmware(&self) -> [u8; 32] {
        self.port().verbs.device().firmware()
    }

    fn bus(&self) -> &[u8] {
        self.port().verbs.device().bus_name()
    }

    fn counters(dev: &Device<Self>, values: &mut [u64]) {
        let provider = dev.netdev().provider().map(|it| it.statistics());
        dev.datapath
            .counters
            .read_all(provider.unwrap_or_default(), values);
    }

    fn queue_statistics(&self, queues: Range<usize>) -> Statistics {
        self.datapath.counters.traffic(queues)
    }

    fn speed(&self) -> Option<u32> {
        self.state.found().rate.mbps()
    }

    fn rings(&self) -> (Rings, Rings) {
        match self.datapath.qps.max_rings() {
            Some(most) => (self.state.config().rings, most),
            None => Default::default(),
        }
    }

    fn set_rings(dev: &Device<Self>, rtnl: &Rtnl, rings: Rings) -> Result<(), Refusal> {
        // Fewer lose so much of a burst that TCP backs off for seconds. The module parameter, which
        // follows `ib_ipoib`, may have set fewer all the same.
        let least_rx = dev.state.config().rings.rx.min(16);
        // In enhanced mode the sends are not ours, and the most that we offer is zero.
        let least_tx = dev.rings().1.tx.min(MAX_SEGMENTS.into());
        if rings.rx < least_rx || rings.tx < least_tx {
            return invalid(c"The rings need at least 16 receives and 64 sends");
        }
        let old = dev.state.config().rings;
        if rings == old {
            return Ok(());
        }
        let restart_with = |rings| {
            dev.state.change_config(rtnl, |config| config.rings = rings);
            control_of(dev).restart(rtnl)
        };
        if let Err(error) = restart_with(rings) {
            // If this fails too, the control plane keeps trying.
            let _ = restart_with(old);
            return Err(Refusal(error, c"Cannot make rings of that size"));
        }
        Ok(())
    }

    fn max_channels(dev: &Device<Self>) -> u32 {
        dev.netdev().max_queues().0.min(MAX_CHANNELS) as u32
    }

    fn set_channels(dev: &Device<Self>, rtnl: &Rtnl, count: u32) -> Result {
        let result = match dev.netdev().is_running() {
            true => restart_with_channels(dev, rtnl, count),
            false => dev.set_queue_count(rtnl, count),
        };
        let count = dev.netdev().tx_queues() as u32;
        dev.state
            .change_config(rtnl, |config| config.channels = count);
        result
    }

    fn coalescing(&self) -> Coalescing {
        self.state.config().coalescing.unwrap_or_default()
    }

    fn set_coalescing(dev: &Device<Self>, _: &Rtnl, new: Coalescing) -> Result<(), Refusal> {
        let (Ok(usecs), Ok(frames)) = (new.usecs.try_into(), new.frames.try_into()) else {
            return invalid(c"rx-usecs and rx-frames go up to 65535");
        };
        // Scripts set these on every HCA, so one that cannot moderate is no error.
        match dev.datapath.qps.moderate(0, usecs, frames) {
            Err(error) if error != EOPNOTSUPP => Err(Refusal(error, c"The HCA refused the values")),
            _ => {
                dev.follow_coalescing(new);
                Ok(())
            }
        }
    }

    fn follow_coalescing(&self, new: Coalescing) {
        self.state.tune(|config| config.coalescing = Some(new));
        self.control.post(Change::Moderation);
    }

    fn flags(&self) -> u32 {
        self.state.config().bulk.into()
    }

    fn set_flags(&self, flags: u32) {
        if flags != self.flags() {
            self.state.tune(|config| config.bulk = flags != 0);
            self.control.post(Change::Bulk);
        }
    }
}
