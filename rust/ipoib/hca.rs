// SPDX-License-Identifier: GPL-2.0

//! HCAs and their ports: an interface for each port, and the events that concern it.

use crate::{
    control::Change,
    interface::{Interface, Origin, PortInterfaces, Registry},
    port::{self, Port},
    state::GuidChoice,
};
use kernel::{prelude::*, str::BStr, sync::Arc};
use kext::netdev::Room;
use net::{upper::AnyDevice, Level, Ref, Rtnl, UnregisteredDevice};
use proto::{
    address::{Gid, PKey},
    ports::PortList,
};
use rdma::{
    client::Query,
    port::{Event, Observer, Subscription},
};

struct PortEvents(Arc<PortInterfaces>);

impl Observer for PortEvents {
    fn event(&self, what: Event) {
        if what != Event::Changed {
            self.0.port.paths.doubt_all();
        }
        self.0.post(match what {
            Event::Down => Change::PortDown | Change::Port,
            Event::Changed => Change::Port.into(),
            Event::NewManager => Change::SubnetManager | Change::Port,
        });
    }
}

/// Keeps a port in service. Dropping it deletes the port's interfaces.
pub(crate) struct Served {
    interfaces: Arc<PortInterfaces>,
    _events: Subscription<PortEvents>,
}

impl Served {
    fn new(registry: &Arc<Registry>, verbs: rdma::port::Port) -> Result<Self> {
        let interfaces = PortInterfaces::new(registry, Port::new(verbs.clone())?)?;
        let this = Self {
            _events: Subscription::new(verbs, PortEvents(interfaces.clone()))?,
            interfaces,
        };
        this.add_parent()?;
        Ok(this)
    }

    /// An HCA may have its own data path for only one parent, which `ib_ipoib` may have taken. So a
    /// refusal leaves the port to plain verbs.
    fn add_parent(&self) -> Result {
        let rtnl = Rtnl::lock();
        self.interfaces.register(&rtnl)?;
        let Some(offer) = &self.interfaces.port.rdma_netdev else {
            return self.create_parent(&rtnl, None).map(drop);
        };
        match self.create_parent(&rtnl, Some(offer.room())) {
            Err(error) if error != ENOMEM => {
                self.create_parent(&rtnl, None)?.netdev().log(
                    Level::Warning,
                    format_args!(
                        "using plain verbs, since the HCA refused enhanced mode: {error:?}"
                    ),
                );
                Ok(())
            }
            result => result.map(drop),
        }
    }

    /// `enhanced` is the room that the HCA's own data path needs, if that is to be used.
    fn create_parent(&self, rtnl: &Rtnl, enhanced: Option<Room>) -> Result<Ref<Interface>> {
        let (family, verbs) = (
            &self.interfaces.registry.family,
            &self.interfaces.port.verbs,
        );
        let (place, room) = (
            verbs.device().placement(),
            enhanced.unwrap_or_else(port::plain_room),
        );
        let unregistered = UnregisteredDevice::new(family, rtnl, c"ib%d", Some(&place), room)?;
        let (origin, pkey) = (
            Origin::Port {
                enhanced: enhanced.is_some(),
            },
            PKey::new(verbs.first_pkey()?),
        );
        Interface::create(
            &self.interfaces,
            rtnl,
            unregistered,
            origin,
            pkey,
            GuidChoice::Default,
        )
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.interfaces.unregister(&mut Rtnl::lock());
    }
}

pub(crate) struct Client {
    pub(crate) registry: Arc<Registry>,
    pub(crate) selection: PortList<'static>,
}

impl rdma::client::Client for Client {
    const NAME: &'static CStr = crate::NAME;
    type Data = KVec<Served>;
    type Netdev = AnyDevice;

    fn add(&self, device: rdma::Device) -> Result<KVec<Served>> {
        let name = device.name();
        let name = CStr::from_bytes_until_nul(&name).map_or(&name[..], CStr::to_bytes);
        let shown = BStr::from_bytes(name);
        let mut served = KVec::new();
        for port in device.infiniband_ports() {
            let number = port.number();
            let result = port.default_gid().and_then(|gid| {
                if self
                    .selection
                    .selects(name, number, Gid::from_bytes(gid).guid())
                {
                    served.push(Served::new(&self.registry, port)?, GFP_KERNEL)?;
                }
                Ok(())
            });
            if let Err(error) = result {
                pr_warn!("{shown}: cannot make an interface for port {number}: {error:?}\n");
            }
        }
        if served.is_empty() {
            return Err(EOPNOTSUPP);
        }
        Ok(served)
    }

    fn find_netdev(served: &KVec<Served>, query: &Query) -> Option<AnyDevice> {
        let mut ports = served.iter().map(|served| &served.interfaces);
        ports
            .find(|interfaces| interfaces.port.verbs.number() == query.port)?
            .find_netdev(query)
    }
}
