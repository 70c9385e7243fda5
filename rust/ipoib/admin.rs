// SPDX-License-Identifier: GPL-2.0

//! What an administrator can ask of an interface.

pub(crate) mod children;
pub(crate) mod debugfs;
mod ethtool;
pub(crate) mod mode;
mod netlink;
mod sysfs;

use crate::{
    control::{self, event},
    interface::{link_address, Interface},
    settings::Choice,
    upkeep,
};
use kernel::prelude::*;
use net::{Device, Rtnl};
use proto::address::LinkAddress;

/// Gives an interface, and a parent's children, another GUID. The rest of the address is fixed.
pub(crate) fn set_address(
    dev: &Device<Interface>,
    rtnl: &Rtnl,
    address: &[u8; LinkAddress::LEN],
) -> Result {
    if dev.is_running() {
        return Err(EBUSY);
    }
    let guid = LinkAddress::parse(address).destination.gid.guid();
    let gid = dev.settings().shown.gid.with_guid(guid);
    if guid.0 == 0 || *address != link_address(&dev.port, dev.qpn, gid) {
        return Err(EINVAL);
    }
    let apply = |dev: &Device<Interface>| {
        dev.settings.lock().guid = Choice::Fixed(guid);
        control::run_now(dev, event::SURVEY);
        upkeep::show_identity(dev, rtnl);
    };
    apply(dev);
    if dev.parent().is_none() {
        dev.port.children(rtnl).for_each(|child| apply(&child));
    }
    Ok(())
}

fn set_umcast(dev: &Interface, on: bool) {
    dev.settings.lock().umcast = on;
    dev.post(event::MULTICAST);
}
