// SPDX-License-Identifier: GPL-2.0

//! The MTU that the administrator, the mode and the broadcast group allow together.

use crate::{interface::Interface, port::Port};
use kernel::prelude::*;
use net::{Device, Rtnl};
use proto::{frame::MIN_MTU, text::Mode};

/// Whether an administrator may ask for `mtu` in `mode`.
pub(crate) fn is_allowed(port: &Port, mode: Mode, mtu: u32) -> bool {
    match mode {
        Mode::Datagram => (MIN_MTU..=port.mtu).contains(&mtu),
        Mode::Connected => port.connected_mtu().is_some_and(|most| mtu <= most),
    }
}

/// The MTU to use when the administrator asks for `wanted`.
pub(crate) fn choose(dev: &Interface, rtnl: &Rtnl, wanted: u32) -> Result<u32> {
    let mode = dev.state.config().mode;
    if !is_allowed(dev.port(), mode, wanted) {
        return Err(EINVAL);
    }
    if mode == Mode::Connected {
        return Ok(wanted);
    }
    dev.state
        .change_config(rtnl, |config| config.datagram_mtu = Some(wanted));
    Ok(wanted.min(dev.state.found().identity.group_mtu))
}

/// Sets an MTU of our own choice, which must not be remembered as the administrator's.
pub(crate) fn impose(dev: &Device<Interface>, rtnl: &Rtnl, mtu: u32) {
    let limit = dev.state.config().datagram_mtu;
    if let Err(error) = dev.set_mtu(rtnl, mtu.try_into().unwrap_or(u16::MAX)) {
        dev.netdev()
            .warn(format_args!("cannot set the MTU to {mtu}: {error:?}"));
    }
    dev.state
        .change_config(rtnl, |config| config.datagram_mtu = limit);
}

/// In datagram mode, makes the MTU as large as the group and the administrator allow.
pub(crate) fn fit_to_group(dev: &Device<Interface>, rtnl: &Rtnl, group_mtu: u32) {
    let config = dev.state.config();
    if config.mode == Mode::Datagram {
        let wanted = config.datagram_mtu.unwrap_or(dev.port().mtu);
        impose(dev, rtnl, wanted.min(group_mtu));
    }
}

/// In enhanced mode, has the HCA's driver receive datagrams of `mtu`, whatever the mode and the MTU.
///
/// On mlx5 a child receives into its parent's buffers, and resizing those interrupts the parent. So
/// they only ever grow after the first join.
pub(crate) fn fit_provider(dev: &Device<Interface>, rtnl: &Rtnl, mtu: u32) -> Result {
    let Ok(mtu @ 1..) = u16::try_from(mtu) else {
        return Ok(());
    };
    let mut devices = [dev.parent(), Some(dev)].into_iter().flatten();
    devices.try_for_each(|dev| dev.grow_provider_mtu(rtnl, mtu))
}
