// SPDX-License-Identifier: GPL-2.0

//! Making an interface.

use super::{control_of, ChildState, Interface, Member, Origin, PortInterfaces};
use crate::{
    control::{Change, Control},
    datapath::{Backend, DataPath},
    port::Port,
    state::{Config, GuidChoice, Identity, State},
};
use kernel::{new_mutex, prelude::*, sync::Arc};
use kext::{netdev::RdmaNetdev, work::Job};
use net::{Device, Level, Ref, Rtnl, Setup, UnregisteredDevice};
use proto::{
    address::{Gid, LinkAddress, PKey, Qpn},
    frame::MIN_MTU,
    text::Mode,
};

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

impl Origin {
    /// The HCA's own data path, if a new interface is to use it. A child does where its parent
    /// does, unless it is made in another namespace.
    fn provider(&self, port: &Port, new: &UnregisteredDevice<'_, Interface>) -> Option<RdmaNetdev> {
        let offer = port.rdma_netdev.as_ref()?;
        let parent = self.parent().map(Device::netdev);
        let wanted = !matches!(self, Self::Port(Backend::Verbs));
        (wanted && new.suits(offer, parent)).then(|| offer.clone())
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
        let backend = provider
            .as_ref()
            .map_or(Backend::Verbs, |_| Backend::Enhanced);
        let rings = port.default_rings();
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
                Origin::Port(_) => port.verbs.number().saturating_sub(1).try_into()?,
                _ => 0,
            },
            features: backend.features(port),
            provider,
            is_vf: port.limits.is_vf,
        };
        let config = Config {
            mode: Mode::Datagram,
            umcast: false,
            datagram_mtu: None,
            guid,
            rings,
            channels: 1,
            coalescing: None,
            bulk: origin.parent().is_none_or(|it| it.state.config().bulk),
        };
        let interface = try_pin_init!(Self {
            state <- State::new(config, identity),
            control <- Control::new(waker.clone(), registry.rtnl_work.clone()),
            datapath <- DataPath::new(port.clone(), backend, waker, lag_timer),
            child_state <- new_mutex!(ChildState::Follows),
            debugfs <- new_mutex!(None),
            origin,
            siblings: siblings.clone(),
        });
        let dev = unregistered.register(setup, interface)?;

        worker.start(job.write(ControlJob(dev.hold())));
        lag_worker.start(lag_job.write(LagTimer(dev.hold())));
        let sends = dev.state.config().rings.tx;
        // In enhanced mode the sends are not ours, and there are none.
        if (1..rings.tx).contains(&sends) {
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
}
