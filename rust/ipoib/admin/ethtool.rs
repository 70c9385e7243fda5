// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` reads and sets.

use crate::{control, counters, interface::Interface, tx};
use kernel::prelude::*;
use net::{
    ethtool::{Coalescing, Ethtool, Rings},
    link::Refusal,
    Device, Rtnl,
};

impl Ethtool for Interface {
    const NAME: &'static str = "ipoib_rs";
    const COUNTERS: &'static [&'static str] = counters::NAMES;

    fn firmware(&self) -> [u8; 32] {
        self.port.verbs.device().firmware()
    }

    fn bus(&self) -> &[u8] {
        self.port.verbs.device().bus_name()
    }

    fn counter(&self, index: usize) -> u64 {
        self.counters.by_index(index)
    }

    fn speed(&self) -> Option<u32> {
        self.settings().rate.mbps()
    }

    fn rings(&self) -> (Rings, Rings) {
        (self.settings().rings, self.deepest)
    }

    fn set_rings(dev: &Device<Self>, rtnl: &Rtnl, rings: Rings) -> Result<(), Refusal> {
        // Fewer lose so much of a burst that TCP backs off for seconds. The module parameter, which
        // follows `ib_ipoib`, may have set fewer all the same.
        let least_rx = dev.settings().rings.rx.min(16);
        if rings.rx < least_rx || rings.tx < tx::MAX_SEGMENTS.into() {
            return Err(Refusal(
                EINVAL,
                c"The rings need at least 16 receives and 64 sends",
            ));
        }
        let old = core::mem::replace(&mut dev.settings.lock().rings, rings);
        if rings == old {
            return Ok(());
        }
        control::restart(dev, rtnl).map_err(|error| {
            dev.settings.lock().rings = old;
            // If this fails too, the control plane keeps trying.
            let _ = control::restart(dev, rtnl);
            Refusal(error, c"Cannot make rings of that size")
        })
    }

    fn coalescing(&self) -> Coalescing {
        self.settings().coalescing
    }

    fn set_coalescing(dev: &Device<Self>, _: &Rtnl, new: Coalescing) -> Result<(), Refusal> {
        let (Ok(usecs), Ok(frames)) = (new.usecs.try_into(), new.frames.try_into()) else {
            return Err(Refusal(EINVAL, c"rx-usecs and rx-frames go up to 65535"));
        };
        // Scripts set these on every HCA, so one that cannot moderate is no error.
        match dev.cq.moderate(usecs, frames) {
            Err(error) if error != EOPNOTSUPP => Err(Refusal(error, c"The HCA refused the values")),
            _ => {
                dev.settings.lock().coalescing = new;
                dev.post(control::event::MODERATION);
                Ok(())
            }
        }
    }
}
