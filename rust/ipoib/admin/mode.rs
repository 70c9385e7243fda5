// SPDX-License-Identifier: GPL-2.0

//! Changing between datagram and connected mode.

use crate::{
    control::Changes,
    interface::{control_of, Interface},
    mtu,
    port::Port,
};
use kernel::prelude::*;
use net::{Device, Refusal, Rtnl};
use proto::{
    frame::{MIN_CONNECTED_MTU, MIN_MTU},
    text::Mode,
};

/// The MTU that connected mode starts with, if the HCA can do it.
pub(super) fn check_connected(port: &Port) -> Result<u32, Refusal> {
    port.connected_mtu()
        .ok_or(Refusal(EINVAL, c"This HCA cannot do connected mode"))
}

/// Changes the mode, whether the link is up or down. The MTU never exceeds what can be sent.
pub(super) fn set(dev: &Device<Interface>, rtnl: &Rtnl, mode: Mode) -> Result<(), Refusal> {
    match mode {
        _ if mode == dev.state.config().mode => {}
        Mode::Connected => {
            let mtu = check_connected(dev.port())?;
            dev.state.change_config(rtnl, |config| config.mode = mode);
            dev.set_min_mtu(rtnl, MIN_CONNECTED_MTU);
            control_of(dev).run_now(Changes::empty());
            mtu::impose(dev, rtnl, mtu);
        }
        Mode::Datagram => {
            let group_mtu = dev.state.found().identity.group_mtu;
            let mtu = dev.netdev().mtu();
            let limit = (mtu < group_mtu).then_some(mtu.max(MIN_MTU));
            dev.state.change_config(rtnl, |config| {
                (config.mode, config.datagram_mtu) = (mode, limit)
            });
            dev.set_min_mtu(rtnl, MIN_MTU);
            mtu::fit_to_group(dev, rtnl, group_mtu);
            control_of(dev).run_now(Changes::empty());
        }
    }
    Ok(())
}
