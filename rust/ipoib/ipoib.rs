// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand (RFC 4391 and RFC 4755), in place of `ib_ipoib`.
//!
//! Each of these modules uses only those on the lines below its own:
//!
//! - [`hca`] makes an interface for each port, and [`netdev`] takes the stack's calls.
//! - [`admin`] takes the administrator's.
//! - [`rtnl_work`] does what needs RTNL on the control plane's behalf.
//! - [`mtu`] chooses the MTU.
//! - [`interface`] owns the parts of an interface.
//! - [`control`] talks to the fabric.
//! - [`datapath`] moves packets.
//! - [`state`] and [`counters`] are shared records, and [`port`] has the limits.
//! - [`params`] and [`path_cache`] use no other.

#![forbid(unsafe_code)]

mod admin;
mod control;
mod counters;
mod datapath;
mod hca;
mod interface;
mod mtu;
mod netdev;
mod params;
mod path_cache;
mod port;
mod rtnl_work;
mod state;

use interface::{Interface, Registry};
use kernel::{debugfs::Dir, prelude::*};
use kext::{
    work::{Queue, Worker},
    Twin,
};
use net::{Family, NameWatch};
use params::NAME;
use rdma::client::Registration;
use rtnl_work::RtnlWork;

module! {
    type: Module,
    name: "ipoib_rs",
    description: "IP over InfiniBand",
    license: "GPL",
}

// Field order is teardown order.
struct Module {
    _stand_in: Option<Twin>,
    _client: Registration<hca::Client>,
    _status: net::status::Registration<Interface>,
    _names: NameWatch,
    _rtnl_work: Worker,
    _family: Family<Interface>,
}

impl kernel::Module for Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        if rdma::client::core_is_foreign() {
            pr_err!("ib_core is not the kernel's own, for which this module was built\n");
            return Err(ENOEXEC);
        }
        let selection = params::settle()?;
        let family = Family::new()?;
        if !family.has_kind() {
            // `ib_ipoib` takes any InfiniBand link for its own when it is asked for a child of one.
            if selection.is_empty() {
                pr_err!("ib_ipoib is loaded: unload it first, or choose our ports with ports=\n");
                return Err(EBUSY);
            }
            pr_warn!("ib_ipoib owns the link type ipoib: use only sysfs on our links, because it crashes on \"ip link add\" for them\n");
        }
        let rtnl_work = kext::new_worker!(&Queue::new(c"ipoib_rs_upkeep")?)?;
        let queue = Queue::for_reclaim(NAME)?;
        // Whoever has the kind has the directory too.
        let debugfs = Dir::new(if family.has_kind() { c"ipoib" } else { NAME });
        let status = net::status::Registration::new(module, family.share())?;
        let names = NameWatch::new::<Interface>(rtnl_work.waker())?;
        let registry = Registry::new(queue, rtnl_work.waker(), debugfs, family.share())?;
        rtnl_work.start(KBox::new(RtnlWork(registry.clone()), GFP_KERNEL)?);

        let client = Registration::new(hca::Client {
            registry: registry.clone(),
            selection,
        })?;
        if !selection.is_empty() && registry.ports().next().is_none() {
            pr_warn!("ports= matches no port yet\n");
        }
        let place = if params::stands_in() {
            " in place of ib_ipoib"
        } else {
            ""
        };
        pr_info!("version {} loaded{place}\n", proto::VERSION);
        Ok(Self {
            // The real ib_ipoib cannot be loaded while we have the kind, so that name is the stand-in's.
            _stand_in: family.has_kind().then(|| Twin(c"ib_ipoib")),
            _client: client,
            _status: status,
            _names: names,
            _rtnl_work: rtnl_work,
            _family: family,
        })
    }
}
