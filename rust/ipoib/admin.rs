// SPDX-License-Identifier: GPL-2.0

//! What an administrator can ask of an interface.

pub(crate) mod children;
mod ethtool;
mod mode;
mod netlink;
mod status;
mod sysfs;

use crate::{
    control::Change,
    interface::{control_of, Interface},
    rtnl_work,
    state::GuidChoice,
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
    if dev.netdev().is_running() {
        return Err(EBUSY);
    }
    let guid = LinkAddress::parse(address).destination.gid.guid();
    let gid = dev.state.shown().identity.gid.with_guid(guid);
    if guid.0 == 0 || *address != dev.link_address(gid) {
        return Err(EINVAL);
    }
    let apply = |dev: &Device<Interface>| {
        dev.state
            .change_config(rtnl, |config| config.guid = GuidChoice::Fixed(guid));
        control_of(dev).run_now(Change::Port.into());
        // Only the MTU can fail, and the RTNL job tries that again.
        let _ = rtnl_work::show_identity(dev, rtnl);
    };
    apply(dev);
    if dev.parent().is_none() {
        for child in dev.siblings().children(rtnl) {
            apply(&child);
        }
    }
    Ok(())
}

fn set_umcast(dev: &Interface, rtnl: &Rtnl, on: bool) {
    dev.state.change_config(rtnl, |config| config.umcast = on);
    dev.control.post(Change::Multicast);
}
