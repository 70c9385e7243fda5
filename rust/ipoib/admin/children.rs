// SPDX-License-Identifier: GPL-2.0

//! Children made through sysfs, and how all children follow their parent.

use crate::interface::{ChildState, Interface, Origin};
use core::fmt::Write;
use kernel::{prelude::*, str::Formatter};
use net::{Device, Ref, Rtnl, UnregisteredDevice};
use proto::address::PKey;

/// An interface has gone up or down.
pub(crate) fn link_changed(dev: &Device<Interface>, rtnl: &Rtnl, up: bool) {
    if let Some(parent) = dev.parent() {
        let state = match dev.child_state(rtnl) {
            ChildState::Deleting => return,
            _ if up && !parent.netdev().is_running() => ChildState::Independent,
            _ => ChildState::Follows,
        };
        return dev.set_child_state(rtnl, state);
    }
    for child in dev.siblings().children(rtnl) {
        if let ChildState::Follows | ChildState::Lags { .. } = child.child_state(rtnl) {
            child.set_child_state(rtnl, ChildState::Lags { up });
        }
    }
}

fn find(parent: &Interface, rtnl: &Rtnl, pkey: PKey) -> Option<Ref<Interface>> {
    let mut children = parent.siblings().children(rtnl);
    children.find(|child| child.is_sysfs_child() && child.state.found().identity.pkey == pkey)
}

/// Reads a P_Key as it was written, if the writer may make and delete children.
fn written_key(text: &[u8]) -> Result<u16> {
    let key = proto::text::number(text).ok_or(EINVAL)?.try_into()?;
    net::caller_is_administrator().then_some(key).ok_or(EPERM)
}

pub(super) fn create(parent: &Device<Interface>, rtnl: &Rtnl, text: &[u8]) -> Result {
    let key = written_key(text)?;
    let pkey = PKey::new(key);
    if !pkey.is_valid() {
        return Err(EINVAL);
    }
    match find(parent, rtnl, pkey) {
        Some(child) if child.child_state(rtnl) == ChildState::Deleting => {
            return Err(net::restart())
        }
        None if pkey != parent.state.shown().identity.pkey => {}
        _ => return Err(ENOTUNIQ),
    }

    // Up to ten bytes of the parent's name, then the key as it was written.
    let (parent_name, mut name) = (parent.netdev().name(), [0; 16]);
    let stem = parent_name.as_bytes().iter().take(10);
    let len = name
        .iter_mut()
        .zip(stem)
        .map(|(to, from)| *to = *from)
        .count();
    let rest = name.get_mut(len..).ok_or(EINVAL)?;
    write!(Formatter::new(rest), ".{key:04x}")?;
    let name = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;

    // It belongs to whoever owns the HCA, even if they have lent the parent to another namespace.
    let place = parent.port().verbs.device().placement().without_parent();
    let family = &parent.siblings().registry.family;
    let room = parent.port().child_device_size();
    let unregistered = UnregisteredDevice::new(family, rtnl, name, Some(&place), room)?;
    let origin = Origin::Sysfs(parent.hold());
    let guid = parent.state.config().guid;
    Interface::create(parent.siblings(), rtnl, unregistered, origin, pkey, guid).map(drop)
}

/// Leaves the deletion to the RTNL job, since a sysfs write cannot wait for it.
pub(super) fn delete(parent: &Device<Interface>, rtnl: &Rtnl, text: &[u8]) -> Result {
    let child = find(parent, rtnl, PKey::new(written_key(text)?)).ok_or(ENODEV)?;
    if child.child_state(rtnl) == ChildState::Deleting {
        return Err(ENODEV);
    }
    child.set_child_state(rtnl, ChildState::Deleting);
    Ok(())
}
