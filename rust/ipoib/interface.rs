// SPDX-License-Identifier: GPL-2.0

//! One network interface and the parts that it owns, and the lists of all interfaces.

mod create;
mod debugfs;
mod registry;

use crate::{
    control::{self, Control},
    datapath::{Backend, DataPath, Handle},
    port::Port,
    state::{Config, State},
};
use kernel::{
    debugfs::{Dir, File},
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use kext::{
    sync::Waker,
    work::{Queue, Worker},
};
use net::{Device, FamilyRef, Name, Ref, Rtnl};
use proto::address::{Gid, LinkAddress};

/// How an interface came to be.
pub(crate) enum Origin {
    /// It is its port's parent interface.
    Port(Backend),
    /// It was made by writing to the parent's `create_child`.
    Sysfs(Ref<Interface>),
    /// It was made by `ip link add`.
    Netlink(Ref<Interface>),
}

impl Origin {
    fn parent(&self) -> Option<&Device<Interface>> {
        match self {
            Self::Port(_) => None,
            Self::Sysfs(parent) | Self::Netlink(parent) => Some(parent),
        }
    }
}

/// How a child goes up and down with its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChildState {
    /// It does as its parent does next.
    Follows,
    /// It has yet to follow its parent up or down.
    Lags { up: bool },
    /// It was raised while its parent was down, so its user does not depend on the parent.
    Independent,
    /// It has yet to be deleted.
    Deleting,
}

#[pin_data]
pub(crate) struct Interface {
    #[pin]
    pub(crate) state: State,
    #[pin]
    pub(crate) control: Control,
    #[pin]
    pub(crate) datapath: DataPath,
    /// These two are changed under RTNL.
    #[pin]
    child_state: Mutex<ChildState>,
    #[pin]
    debugfs: Mutex<Option<DebugfsFiles>>,
    origin: Origin,
    siblings: Arc<PortInterfaces>,
}

/// What all interfaces share.
#[pin_data]
pub(crate) struct Registry {
    /// Changed under RTNL.
    #[pin]
    ports: Mutex<KVec<Arc<PortInterfaces>>>,
    /// Runs the control planes. File systems write back over these links.
    queue: Arc<Queue>,
    pub(crate) rtnl_work: Waker,
    debugfs: Dir,
    /// The names that have files there. Changed under RTNL.
    #[pin]
    debugfs_names: Mutex<RBTree<Name, ()>>,
    pub(crate) family: FamilyRef<Interface>,
}

/// A registered interface, and the workers that run its control plane and its lag timer.
struct Member {
    _workers: [Worker; 2],
    dev: Ref<Interface>,
}

/// The interfaces of one port.
#[pin_data]
pub(crate) struct PortInterfaces {
    pub(crate) port: Arc<Port>,
    /// The parent, then its children. Changed under RTNL.
    #[pin]
    members: Mutex<KVec<Member>>,
    pub(crate) registry: Arc<Registry>,
}

/// An interface's files in debugfs. They hold the device, so they go before it does.
struct DebugfsFiles {
    name: Name,
    _files: [Pin<KBox<File<Ref<Interface>>>>; 2],
}

/// The way into an interface's control plane.
pub(crate) fn control_of(dev: &Device<Interface>) -> control::Context<'_> {
    control::Context {
        control: &dev.control,
        datapath: Handle {
            path: &dev.datapath,
            tx: dev.tx(),
        },
        state: &dev.state,
        netdev: dev.netdev(),
        parent: dev.parent().map(Device::netdev),
    }
}

impl Interface {
    /// Makes its first datagram queue pair, and returns the address that has its number.
    pub(crate) fn make_first_qp(&self, rtnl: &Rtnl) -> Result<[u8; LinkAddress::LEN]> {
        let qpn = self.datapath.qps.make_first(&self.datapath)?;
        let most = self.datapath.qps.max_rings().map_or(0, |most| most.tx);
        let fit = |config: &mut Config| config.rings.tx = config.rings.tx.min(most);
        self.state.change_config(rtnl, fit);
        let gid = self.state.shown().identity.gid;
        Ok(self.port().link_address(qpn, gid))
    }

    /// Ends its workers and its debugfs files, which hold its device.
    pub(crate) fn release(&self, rtnl: &Rtnl) {
        self.siblings.remove(rtnl, self);
        self.remove_debugfs_files(rtnl);
    }

    pub(crate) fn port(&self) -> &Port {
        &self.siblings.port
    }

    /// The interfaces of its port, among which it is.
    pub(crate) fn siblings(&self) -> &Arc<PortInterfaces> {
        &self.siblings
    }

    pub(crate) fn parent(&self) -> Option<&Device<Self>> {
        self.origin.parent()
    }

    pub(crate) fn is_sysfs_child(&self) -> bool {
        matches!(self.origin, Origin::Sysfs(_))
    }

    /// Its link address, if it had `gid`.
    pub(crate) fn link_address(&self, gid: Gid) -> [u8; LinkAddress::LEN] {
        self.port().link_address(self.datapath.qpn(), gid)
    }

    pub(crate) fn child_state(&self, _: &Rtnl) -> ChildState {
        *self.child_state.lock()
    }

    /// Changes it, and wakes the RTNL job if that must act on it.
    pub(crate) fn set_child_state(&self, _: &Rtnl, state: ChildState) {
        *self.child_state.lock() = state;
        if matches!(state, ChildState::Lags { .. } | ChildState::Deleting) {
            self.siblings.registry.rtnl_work.wake();
        }
    }
}
