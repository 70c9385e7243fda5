// SPDX-License-Identifier: GPL-2.0

//! One network interface: how it is made, and the parts that it owns.

mod debugfs;
mod registry;

pub(crate) use registry::{PortInterfaces, Registry};

use crate::{
    control::{self, Change, Control},
    datapath::{self, DataPath},
    port::Port,
    state::{Config, GuidChoice, Identity, State},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kext::{netdev::RdmaNetdev, work::Job};
use net::{ethtool::Coalescing, Device, Level, Ref, Rtnl, Setup, UnregisteredDevice};
use proto::{
    address::{Gid, LinkAddress, PKey, Qpn},
    frame::MIN_MTU,
    text::Mode,
};
use registry::Member;

/// How an interface came to be.
pub(crate) enum Origin {
    /// It is its port's parent interface.
    Port { enhanced: bool },
    /// It was made by writing to the parent's `create_child`.
    Sysfs(Ref<Interface>),
    /// It was made by `ip link add`.
    Netlink(Ref<Interface>),
}

impl Origin {
    fn parent(&self) -> Option<&Device<Interface>> {
        match self {
            Self::Port { .. } => None,
            Self::Sysfs(parent) | Self::Netlink(parent) => Some(parent),
        }
    }

    /// The HCA's own data path, if a new interface is to use it. A child does where its parent
    /// does, unless it is made in another namespace.
    fn provider(&self, port: &Port, new: &UnregisteredDevice<'_, Interface>) -> Option<RdmaNetdev> {
        let (offer, parent) = (
            port.rdma_netdev.as_ref()?,
            self.parent().map(Device::netdev),
        );
        let wanted = !matches!(self, Self::Port { enhanced: false });
        (wanted && new.suits(offer, parent)).then(|| offer.clone())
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
    debugfs: Mutex<Option<debugfs::Files>>,
    origin: Origin,
    siblings: Arc<PortInterfaces>,
}

/// An interface's control plane, as a job for its worker.
struct ControlJob(Ref<Interface>);

impl Job for ControlJob {
    fn run(&self) -> Option<u32> {
        control_of(&self.0).run()
    }
}

/// The data path's timer, as a job for its worker.
struct LagTimer(Ref<Interface>);

impl Job for LagTimer {
    fn run(&self) -> Option<u32> {
        self.0.datapath.check_lag()
    }
}

/// The way into an interface's control plane.
pub(crate) fn control_of(dev: &Device<Interface>) -> control::Context<'_> {
    control::Context {
        control: &dev.control,
        datapath: dev.datapath.with(dev.tx()),
        state: &dev.state,
        netdev: dev.netdev(),
        parent: dev.parent().map(Device::netdev),
    }
}

impl Interface {
    /// Makes the verbs objects of an interface, and registers it among `siblings`.
    pub(crate) fn create(
        siblings: &Arc<PortInterfaces>,
        rtnl: &Rtnl,
        unregistered: UnregisteredDevice<'_, Self>,
        origin: Origin,
        pkey: PKey,
        guid: GuidChoice,
    ) -> Result<Ref<Self>> {
        let (port, registry) = (&siblings.port, &siblings.registry);
        // Nothing may fail once the device is registered.
        siblings.reserve(rtnl)?;
        let (job, lag_job) = (KBox::new_uninit(GFP_KERNEL)?, KBox::new_uninit(GFP_KERNEL)?);
        let worker = kext::new_worker!(&registry.queue)?;
        let lag_worker = kext::new_worker!(&registry.queue)?;
        let (waker, lag_timer) = (worker.waker(), lag_worker.waker());
        let provider = origin.provider(port, &unregistered);
        let (enhanced, rings) = (provider.is_some(), datapath::default_rings(port));
        let identity = Identity {
            gid: guid.gid(Gid::from_bytes(port.verbs.default_gid()?)),
            pkey,
            group_mtu: port.mtu,
            receive_mtu: 0,
        };
        let setup = Setup {
            // Registration makes the queue pair, and so fills in its number.
            address: port.link_address(Qpn::new(0), identity.gid),
            broadcast: LinkAddress::broadcast(pkey).to_bytes(),
            mtu: port.mtu.try_into()?,
            min_mtu: MIN_MTU,
            port: match origin {
                Origin::Port { .. } => port.verbs.number().saturating_sub(1).try_into()?,
                _ => 0,
            },
            features: datapath::features(port, enhanced),
            provider,
            is_vf: port.limits.is_vf,
        };
        let config = Config {
            mode: Mode::Datagram,
            umcast: false,
            datagram_mtu: port.mtu,
            guid,
            rings,
            channels: 1,
            coalescing: Coalescing::default(),
        };
        let interface = try_pin_init!(Self {
            state <- State::new(config, identity),
            control <- Control::new(waker.clone(), registry.rtnl_work.clone()),
            datapath <- DataPath::new(port.clone(), enhanced, waker, lag_timer),
            child_state <- new_mutex!(ChildState::Follows),
            debugfs <- new_mutex!(None),
            origin,
            siblings: siblings.clone(),
        });
        let dev = unregistered.register(setup, interface)?;

        worker.start(job.write(ControlJob(dev.hold())));
        lag_worker.start(lag_job.write(LagTimer(dev.hold())));
        let sends = dev.state.config().rings.tx;
        if !enhanced && sends < rings.tx {
            dev.netdev().log(
                Level::Info,
                format_args!("the HCA has room for only {sends} sends"),
            );
        }
        let member = Member {
            _workers: [worker, lag_worker],
            dev: dev.hold(),
        };
        siblings.add(rtnl, member)?;
        // The port's events reach it only from now on.
        dev.control.post(Change::Port);
        Ok(dev)
    }

    /// Makes its first datagram queue pair, and returns the address that has its number.
    pub(crate) fn make_first_qp(&self, rtnl: &Rtnl) -> Result<[u8; LinkAddress::LEN]> {
        let qpn = self.datapath.make_first_qp()?;
        let most = self.datapath.max_rings().map_or(0, |most| most.tx);
        self.state
            .change_config(rtnl, |config| config.rings.tx = config.rings.tx.min(most));
        Ok(self
            .port()
            .link_address(qpn, self.state.shown().identity.gid))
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
