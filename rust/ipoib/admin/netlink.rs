// SPDX-License-Identifier: GPL-2.0

//! `ip link add ... type ipoib` and `ip link set ... type ipoib`.

use super::{mode, set_umcast};
use crate::{
    interface::{Interface, Origin},
    mtu,
    state::GuidChoice,
};
use kernel::prelude::*;
use kext::netdev::DeviceSize;
use net::{
    invalid,
    link::{Attributes, Link},
    Device, Refusal, Rtnl, UnregisteredDevice,
};
use proto::{
    address::{Guid, LinkAddress, PKey},
    text::Mode,
};

fn parse_mode(value: Option<u16>) -> Result<Option<Mode>, Refusal> {
    match value {
        None => Ok(None),
        Some(0) => Ok(Some(Mode::Datagram)),
        Some(1) => Ok(Some(Mode::Connected)),
        Some(_) => invalid(c"The mode is neither datagram nor connected"),
    }
}

fn explain(error: Error) -> Refusal {
    let reason = match error {
        _ if error == ENOSPC => c"The port has no room for another interface",
        _ if error == ENOMEM => c"Out of memory, in the host or the HCA",
        _ if error == EEXIST => c"The name is in use",
        _ => c"Cannot make the link's queues or register it",
    };
    Refusal(error, reason)
}

impl Link for Interface {
    const KIND: &'static CStr = c"ipoib";

    fn size_of_upper(&self) -> DeviceSize {
        self.port().child_device_size()
    }

    fn create(
        parent: &Device<Self>,
        rtnl: &Rtnl,
        unregistered: UnregisteredDevice<'_, Self>,
        request: Attributes,
    ) -> Result<(), Refusal> {
        if parent.parent().is_some() {
            return invalid(c"A child cannot have children");
        }
        let parents = parent.state.shown().identity.pkey;
        let pkey = request.pkey.map_or(parents, PKey::new);
        if !pkey.is_valid() {
            return invalid(c"P_Keys 0 and 0x8000 name no partition");
        }
        let new_mode = parse_mode(request.mode)?.unwrap_or(Mode::Datagram);
        if new_mode == Mode::Connected {
            mode::check_connected(parent.port())?;
        }
        let mtu = unregistered.mtu();
        if mtu.is_some_and(|mtu| !mtu::is_allowed(parent.port(), new_mode, mtu)) {
            return invalid(c"The port cannot have that MTU in this mode");
        }
        let address = LinkAddress::parse(&unregistered.address().map_err(explain)?);
        let guid = match address.destination.gid.guid() {
            Guid(0) => parent.state.config().guid,
            guid => GuidChoice::Proposed(guid),
        };
        let origin = Origin::Netlink(parent.hold());
        let dev = Interface::create(parent.siblings(), rtnl, unregistered, origin, pkey, guid)
            .map_err(explain)?;
        Self::change(&dev, rtnl, request)?;
        // A change of mode sets the MTU, so the one that was asked for comes after it.
        let Some(mtu) = mtu else {
            return Ok(());
        };
        dev.set_mtu(rtnl, mtu.try_into().unwrap_or(u16::MAX))
            .map_err(|error| Refusal(error, c"Cannot set the MTU"))
    }

    /// The P_Key is ignored: tools send back all that they read.
    fn change(dev: &Device<Self>, rtnl: &Rtnl, request: Attributes) -> Result<(), Refusal> {
        if let Some(new_mode) = parse_mode(request.mode)? {
            mode::set(dev, rtnl, new_mode)?;
        }
        if let Some(umcast) = request.umcast {
            set_umcast(dev, rtnl, umcast != 0);
        }
        Ok(())
    }

    fn describe(&self) -> Attributes {
        let config = self.state.config();
        Attributes {
            pkey: Some(self.state.shown().identity.pkey.get()),
            mode: Some((config.mode == Mode::Connected).into()),
            umcast: Some(config.umcast.into()),
        }
    }
}
