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
use net::{link::Link, Device, Refusal, Rtnl, UnregisteredDevice};
use proto::{
    address::{LinkAddress, PKey},
    text::Mode,
};

/// `IFLA_IPOIB_PKEY`, `IFLA_IPOIB_MODE` and `IFLA_IPOIB_UMCAST`.
type Request = [Option<u16>; 3];

fn parse_mode(value: Option<u16>) -> Result<Option<Mode>, Refusal> {
    match value {
        None => Ok(None),
        Some(0) => Ok(Some(Mode::Datagram)),
        Some(1) => Ok(Some(Mode::Connected)),
        Some(_) => Err(Refusal(
            EINVAL,
            c"The mode is neither datagram nor connected",
        )),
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
    type Attributes = Request;

    fn size_of_upper(&self) -> DeviceSize {
        self.port().child_device_size()
    }

    fn create(
        parent: &Device<Self>,
        rtnl: &Rtnl,
        unregistered: UnregisteredDevice<'_, Self>,
        request @ [pkey, new_mode, _]: Request,
    ) -> Result<(), Refusal> {
        if parent.parent().is_some() {
            return Err(Refusal(EINVAL, c"A child cannot have children"));
        }
        let pkey = pkey.map_or(parent.state.shown().identity.pkey, PKey::new);
        if !pkey.is_valid() {
            return Err(Refusal(EINVAL, c"P_Keys 0 and 0x8000 name no partition"));
        }
        let new_mode = parse_mode(new_mode)?.unwrap_or(Mode::Datagram);
        if new_mode == Mode::Connected {
            mode::check_connected(parent.port())?;
        }
        let mtu = unregistered.mtu();
        if mtu.is_some_and(|mtu| !mtu::is_allowed(parent.port(), new_mode, mtu)) {
            return Err(Refusal(
                EINVAL,
                c"The port cannot have that MTU in this mode",
            ));
        }
        let guid = LinkAddress::parse(&unregistered.address().map_err(explain)?)
            .destination
            .gid
            .guid();
        let guid = if guid.0 == 0 {
            parent.state.config().guid
        } else {
            GuidChoice::Proposed(guid)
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
    fn change(
        dev: &Device<Self>,
        rtnl: &Rtnl,
        [_, new_mode, umcast]: Request,
    ) -> Result<(), Refusal> {
        if let Some(new_mode) = parse_mode(new_mode)? {
            mode::set(dev, rtnl, new_mode)?;
        }
        if let Some(umcast) = umcast {
            set_umcast(dev, rtnl, umcast != 0);
        }
        Ok(())
    }

    fn describe(&self) -> Request {
        let config = self.state.config();
        let connected = config.mode == Mode::Connected;
        [
            self.state.shown().identity.pkey.get(),
            connected.into(),
            config.umcast.into(),
        ]
        .map(Some)
    }
}
