// SPDX-License-Identifier: GPL-2.0

//! The work that needs RTNL and has no caller who holds it.
//!
//! `ndo_stop` waits for the control plane under RTNL, so the control plane never takes RTNL. It
//! leaves a note in the settings and wakes this job, which nothing under RTNL waits for.

use crate::{
    admin,
    interface::{link_address, Interface},
    settings::Tie,
    Shared,
};
use kernel::sync::Arc;
use kext::work::Job;
use net::{Device, Level, Rtnl};
use proto::address::LinkAddress;

pub(crate) struct Upkeep(pub(crate) Arc<Shared>);

impl Job for Upkeep {
    fn run(&self) -> Option<u32> {
        let rtnl = Rtnl::lock();
        let ports = (0..usize::MAX).map_while(|index| self.0.ports.lock().get(index).cloned());
        for port in ports {
            port.interfaces(&rtnl).for_each(|dev| tend(&dev, &rtnl));
        }
        None
    }
}

fn tend(dev: &Device<Interface>, rtnl: &Rtnl) {
    show_identity(dev, rtnl);
    if core::mem::take(&mut dev.settings.lock().announce) {
        dev.announce(rtnl);
    }
    match dev.settings().tie {
        Tie::Doomed => Device::unregister(rtnl, [dev]),
        Tie::Lags { up } => {
            dev.settings.lock().tie = Tie::Follows;
            if let Err(error) = dev.set_running(rtnl, up) {
                dev.log(
                    Level::Warning,
                    format_args!("cannot follow its parent: {error:?}"),
                );
            }
        }
        Tie::Follows | Tie::Independent => {}
    }
}

/// Gives the stack the addresses and the MTU that the control plane found.
pub(crate) fn show_identity(dev: &Device<Interface>, rtnl: &Rtnl) {
    let settings = dev.settings();
    let found = settings.found;
    if found == settings.shown {
        return;
    }
    let own = link_address(&dev.port, dev.qpn, found.gid);
    dev.set_addresses(rtnl, &own, &LinkAddress::broadcast(found.pkey).to_bytes());
    admin::mode::fit_mtu(dev, rtnl, found.group_mtu);
    dev.settings.lock().shown = found;
    dev.waker.wake();
}
