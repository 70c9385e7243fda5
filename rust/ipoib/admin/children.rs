// SPDX-License-Identifier: GPL-2.0

//! Children made through sysfs, and how all children follow their parent.

use crate::{
    interface::{Interface, Origin},
    settings::Tie,
};
use core::fmt::Write;
use kernel::{prelude::*, str::Formatter};
use net::{Blank, Device, Ref, Rtnl};
use proto::address::PKey;

/// An interface has gone up or down.
pub(crate) fn went(dev: &Device<Interface>, rtnl: &Rtnl, up: bool) {
    if let Some(parent) = dev.parent() {
        let alone = up && !parent.is_running();
        let tie = &mut dev.settings.lock().tie;
        if *tie != Tie::Doomed {
            *tie = if alone {
                Tie::Independent
            } else {
                Tie::Follows
            };
        }
        return;
    }
    for child in dev.port.children(rtnl) {
        let tie = &mut child.settings.lock().tie;
        if matches!(tie, Tie::Follows | Tie::Lags { .. }) {
            *tie = Tie::Lags { up };
            dev.port.shared.upkeep.wake();
        }
    }
}

fn find(parent: &Interface, rtnl: &Rtnl, pkey: PKey) -> Option<Ref<Interface>> {
    let mut children = parent.port.children(rtnl);
    children.find(|child| {
        matches!(child.origin, Origin::Sysfs(_)) && child.settings().found.pkey == pkey
    })
}

/// Reads a P_Key as it was written, if the writer may make and delete children.
fn written_key(text: &[u8]) -> Result<u16> {
    let key = proto::text::number(text).ok_or(EINVAL)?.try_into()?;
    net::caller_is_administrator().then_some(key).ok_or(EPERM)
}

pub(super) fn create(parent: &Device<Interface>, rtnl: &Rtnl, text: &[u8]) -> Result {
    let key = written_key(text)?;
    let (pkey, settings) = (PKey::new(key), parent.settings());
    if !pkey.is_valid() {
        return Err(EINVAL);
    }
    match find(parent, rtnl, pkey) {
        Some(child) if child.settings().tie == Tie::Doomed => return Err(net::sysfs::restart()),
        None if pkey != settings.shown.pkey => {}
        _ => return Err(ENOTUNIQ),
    }

    // Up to ten bytes of the parent's name, then the key as it was written.
    let (parent_name, mut name) = (parent.name(), [0; 16]);
    let stem = parent_name.as_bytes().iter().take(10);
    let len = name
        .iter_mut()
        .zip(stem)
        .map(|(to, from)| *to = *from)
        .count();
    write!(
        Formatter::new(name.get_mut(len..).ok_or(EINVAL)?),
        ".{key:04x}"
    )?;
    let name = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;

    let blank = Blank::new(&parent.port.shared.family, rtnl, name, None)?;
    let origin = Origin::Sysfs(parent.hold());
    Interface::create(&parent.port, rtnl, blank, origin, pkey, settings.guid).map(drop)
}

/// Leaves the deletion to the upkeep job, since a sysfs write cannot wait for it.
pub(super) fn delete(parent: &Device<Interface>, rtnl: &Rtnl, text: &[u8]) -> Result {
    let child = find(parent, rtnl, PKey::new(written_key(text)?)).ok_or(ENODEV)?;
    if core::mem::replace(&mut child.settings.lock().tie, Tie::Doomed) == Tie::Doomed {
        return Err(ENODEV);
    }
    parent.port.shared.upkeep.wake();
    Ok(())
}
