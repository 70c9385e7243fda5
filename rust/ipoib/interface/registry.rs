// SPDX-License-Identifier: GPL-2.0

//! Which interfaces exist: those of each port, and the ports of the module.

use super::{Interface, Member, PortInterfaces, Registry};
use crate::{control::Changes, port::Port};
use kernel::{debugfs::Dir, new_mutex, prelude::*, rbtree::RBTree, sync::Arc};
use kext::{sync::Waker, work::Queue};
use net::{upper::AnyDevice, Device, FamilyRef, Ref, Rtnl};
use proto::address::{Gid, PKey};
use rdma::client::Query;

/// The most interfaces on one port.
const MAX_MEMBERS: usize = 4096;

impl Registry {
    pub(crate) fn new(
        queue: Arc<Queue>,
        rtnl_work: Waker,
        debugfs: Dir,
        family: FamilyRef<Interface>,
    ) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            ports <- new_mutex!(KVec::new()),
            queue,
            rtnl_work,
            debugfs,
            debugfs_names <- new_mutex!(RBTree::new()),
            family,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The ports that are served. The caller must not add or remove one meanwhile.
    pub(crate) fn ports(&self) -> impl Iterator<Item = Arc<PortInterfaces>> + '_ {
        (0..usize::MAX).map_while(|index| self.ports.lock().get(index).cloned())
    }

    /// The interfaces of all ports.
    pub(crate) fn interfaces<'a>(
        &'a self,
        rtnl: &'a Rtnl,
    ) -> impl Iterator<Item = Ref<Interface>> + 'a {
        self.ports().flat_map(|port| port.interfaces(rtnl))
    }
}

impl PortInterfaces {
    pub(crate) fn new(registry: &Arc<Registry>, port: Port) -> Result<Arc<Self>> {
        let port = Arc::new(port, GFP_KERNEL)?;
        let this = pin_init!(Self {
            port,
            members <- new_mutex!(KVec::new()),
            registry: registry.clone(),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Adds it to its registry.
    pub(crate) fn register(self: &Arc<Self>, _: &Rtnl) -> Result {
        Ok(self.registry.ports.lock().push(self.clone(), GFP_KERNEL)?)
    }

    /// Takes it out of its registry, if it is there, and deletes its interfaces.
    pub(crate) fn unregister(self: &Arc<Self>, rtnl: &mut Rtnl) {
        let ports = &self.registry.ports;
        ports.lock().retain(|port| !Arc::ptr_eq(port, self));
        let members = core::mem::take(&mut *self.members.lock());
        Device::unregister(rtnl, members.iter().rev().map(|member| &*member.dev));
    }

    /// Tells the control plane of each interface of events. This needs no RTNL.
    pub(crate) fn post(&self, changes: Changes) {
        for member in self.members.lock().iter() {
            member.dev.control.post(changes);
        }
    }

    /// Makes room for one more interface, so that [`Self::add`] cannot fail.
    pub(super) fn reserve(&self, _: &Rtnl) -> Result {
        let mut members = self.members.lock();
        if members.len() >= MAX_MEMBERS {
            return Err(ENOSPC);
        }
        Ok(members.reserve(1, GFP_KERNEL)?)
    }

    pub(super) fn add(&self, _: &Rtnl, member: Member) -> Result {
        Ok(self.members.lock().push_within_capacity(member)?)
    }

    /// Ends an interface's workers and lets go of its device.
    pub(super) fn remove(&self, _: &Rtnl, interface: &Interface) {
        let mut members = self.members.lock();
        let is_it = |member: &Member| core::ptr::eq(&**member.dev, interface);
        let place = members.iter().position(is_it);
        let member = place.and_then(|place| members.remove(place).ok());
        drop(members);
        drop(member);
    }

    /// Its interfaces, children first. The caller must not add or delete one meanwhile.
    pub(crate) fn interfaces(self: Arc<Self>, _: &Rtnl) -> impl Iterator<Item = Ref<Interface>> {
        let count = self.members.lock().len();
        let hold = move |index: usize| Some(self.members.lock().get(index)?.dev.hold());
        (0..count).rev().filter_map(hold)
    }

    /// Its children.
    pub(crate) fn children(self: &Arc<Self>, rtnl: &Rtnl) -> impl Iterator<Item = Ref<Interface>> {
        let all = self.clone().interfaces(rtnl);
        all.filter(|dev| dev.parent().is_some())
    }

    /// The interface in the request's partition with its GID, or of several the one with its
    /// IP address.
    pub(crate) fn find_netdev(&self, query: &Query) -> Option<AnyDevice> {
        let members = self.members.lock();
        let mut candidates = members.iter().map(|member| &member.dev).filter(|dev| {
            let identity = dev.state.shown().identity;
            let gid = query.gid.map_or(identity.gid, Gid::from_bytes);
            (identity.pkey, identity.gid) == (PKey::new(query.pkey), gid)
        });
        if candidates.clone().count() == 1 {
            return candidates.next().map(|dev| dev.link_master());
        }
        let address = query.address?;
        candidates.find_map(|dev| dev.address_owner(address))
    }
}
