// SPDX-License-Identifier: GPL-2.0

use kernel::{prelude::*, sync::Arc};
use rdma::{
    client::{Client, Query, Registration},
    Device, Pd,
};

/// Keeps a protection domain on each HCA that has an InfiniBand port.
struct Domains;

impl Client for Domains {
    const NAME: &'static CStr = c"domains";
    // Removing the HCA drops this, and then waits until nothing else holds the device.
    type Data = Arc<Pd>;
    type Netdev = net::upper::AnyDevice;

    fn add(&self, device: Device) -> Result<Arc<Pd>> {
        device.infiniband_ports().next().ok_or(EOPNOTSUPP)?;
        Pd::new(&device, Self::NAME)
    }

    fn find_netdev(_: &Arc<Pd>, _: &Query) -> Option<Self::Netdev> {
        None
    }
}

/// A module keeps the result for as long as it is loaded.
fn register() -> Result<Registration<Domains>> {
    Registration::new(Domains)
}
