// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/class/net/<name>/`.

use super::{children, mode, set_umcast};
use crate::interface::Interface;
use kernel::prelude::*;
use net::sysfs::{File, Sysfs};
use proto::text::{self, Mode};

impl Sysfs for Interface {
    const FILES: &'static [File<Self>] = &[
        File {
            name: c"pkey",
            present: |_| true,
            show: Some(|dev, out| writeln!(out, "{}", dev.state.shown().identity.pkey)),
            store: None,
        },
        File {
            name: c"mode",
            present: |_| true,
            show: Some(|dev, out| writeln!(out, "{}", dev.state.config().mode.name())),
            store: Some(|dev, rtnl, text| {
                mode::set(dev, rtnl, Mode::parse(text).ok_or(EINVAL)?).map_err(|refusal| refusal.0)
            }),
        },
        File {
            name: c"umcast",
            present: |_| true,
            show: Some(|dev, out| writeln!(out, "{}", u8::from(dev.state.config().umcast))),
            store: Some(|dev, rtnl, text| {
                set_umcast(dev, rtnl, text::number(text).ok_or(EINVAL)? != 0);
                Ok(())
            }),
        },
        File {
            name: c"no_carrier_reason",
            present: |_| true,
            show: Some(|dev, out| match dev.state.found().cause {
                Some(cause) => writeln!(out, "{cause}"),
                None => writeln!(out),
            }),
            store: None,
        },
        File {
            name: c"data_path",
            present: |_| true,
            show: Some(|dev, out| writeln!(out, "{}", dev.datapath.backend.name())),
            store: None,
        },
        File {
            name: c"create_child",
            present: |dev| dev.parent().is_none(),
            show: None,
            store: Some(children::create),
        },
        File {
            name: c"delete_child",
            present: |dev| dev.parent().is_none(),
            show: None,
            store: Some(children::delete),
        },
        File {
            name: c"parent",
            present: |dev| dev.parent().is_some(),
            show: Some(|dev, out| match dev.parent() {
                Some(parent) => writeln!(out, "{}", parent.netdev().name()),
                None => Ok(()),
            }),
            store: None,
        },
    ];
}
