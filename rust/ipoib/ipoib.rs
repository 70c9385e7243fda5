// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand (RFC 4391 and RFC 4755), in place of `ib_ipoib`.
//!
//! [`hca`] makes an [`interface`] for each port. [`tx`] and [`rx`] move its packets, [`control`]
//! talks to the fabric, and [`upkeep`] does what needs RTNL on the control plane's behalf.

#![forbid(unsafe_code)]

mod admin;
mod control;
mod counters;
mod hca;
mod interface;
mod params;
mod rx;
mod settings;
mod tag;
mod tx;
mod upkeep;

use interface::Interface;
use kernel::{
    debugfs::Dir,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kext::{
    sync::Waker,
    work::{Queue, Worker},
};
use net::{Family, FamilyRef, NameWatch};
use rdma::client::Registration;

module! {
    type: Module,
    name: "ipoib_rs",
    description: "IP over InfiniBand",
    license: "GPL",
}

const NAME: &CStr = c"ipoib_rs";

/// What all interfaces share.
#[pin_data]
struct Shared {
    /// Changed under RTNL.
    #[pin]
    ports: Mutex<KVec<Arc<hca::Port>>>,
    /// Runs the control planes. File systems write back over these links.
    queue: Arc<Queue>,
    upkeep: Waker,
    debugfs: Dir,
    family: FamilyRef<Interface>,
}

// Field order is teardown order.
struct Module {
    _client: Registration<hca::Client>,
    _status: net::status::Registration<Interface>,
    _names: NameWatch,
    _upkeep: Worker,
    _family: Family<Interface>,
}

impl kernel::Module for Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let selection = params::settle()?;
        let family = Family::new()?;
        if !family.has_kind() {
            pr_info!(
                "another module owns the link type ipoib, so only sysfs configures our links\n"
            );
        }
        let upkeep = kext::new_worker!(&Queue::new(c"ipoib_rs_upkeep")?)?;
        let queue = Queue::for_reclaim(NAME)?;
        let (waker, member) = (upkeep.waker(), family.share());
        // Whoever has the kind has the directory too.
        let debugfs = Dir::new(if family.has_kind() { c"ipoib" } else { NAME });
        let status = net::status::Registration::new(module, family.share())?;
        let names = NameWatch::new::<Interface>(upkeep.waker())?;
        let shared = pin_init!(Shared {
            ports <- new_mutex!(KVec::new()),
            queue,
            upkeep: waker,
            debugfs,
            family: member,
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        upkeep.start(KBox::new(upkeep::Upkeep(shared.clone()), GFP_KERNEL)?);

        let client = Registration::new(hca::Client {
            shared: shared.clone(),
            selection,
        })?;
        if !selection.is_empty() && shared.ports.lock().is_empty() {
            pr_warn!("ports= matches no port yet\n");
        }
        Ok(Self {
            _client: client,
            _status: status,
            _names: names,
            _upkeep: upkeep,
            _family: family,
        })
    }
}
