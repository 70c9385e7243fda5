// SPDX-License-Identifier: GPL-2.0

//! Misuse of a device that has a provider. It needs an HCA that offers enhanced mode.

use crate::{check, dummy::Dummy};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use net::{upper::AnyDevice, Device, Family, FamilyRef, Rtnl};
use rdma::client::{Client, Query, Registration};

struct Readdresser {
    family: FamilyRef<Dummy>,
    passed: Arc<AtomicFlag>,
}

impl Client for Readdresser {
    const NAME: &'static CStr = c"net_misuse";
    type Data = ();
    type Netdev = AnyDevice;

    fn add(&self, hca: rdma::Device) -> Result {
        let offer = hca.infiniband_ports().find_map(|port| port.rdma_netdev());
        let dev = Dummy::register(&self.family, Some(offer.ok_or(EOPNOTSUPP)?))?;
        let mut rtnl = Rtnl::lock();
        let new_guid = dev.set_addresses(&rtnl, &[2, 2, 2, 2, 2, 9], &[0xff; 6]);
        let new_number = dev.set_addresses(&rtnl, &[2, 2, 2, 9, 2, 9], &[0xff; 6]);
        self.passed
            .store(new_guid.is_ok() && new_number.is_err(), Relaxed);
        Device::unregister(&mut rtnl, [&*dev]);
        // Releasing RTNL waits for every reference to the device.
        drop(dev);
        Ok(())
    }

    fn find_netdev((): &(), _: &Query) -> Option<AnyDevice> {
        None
    }
}

/// hfi1 would keep a pointer to the device under the old number, even after the device is freed.
pub(crate) fn change_address(family: &Family<Dummy>) -> Result {
    let passed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
    drop(Registration::new(Readdresser {
        family: family.share(),
        passed: passed.clone(),
    })?);
    check(passed.load(Relaxed))
}
