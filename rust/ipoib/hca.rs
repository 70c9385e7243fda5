// SPDX-License-Identifier: GPL-2.0

//! HCAs and their ports: an interface for each port, and the events that concern it.

use crate::{
    control::Change,
    datapath::Backend,
    interface::{Interface, Origin, PortInterfaces, Registry},
    port::{self, Port},
    state::GuidChoice,
};
use kernel::{prelude::*, str::BStr, sync::Arc};
use net::{upper::AnyDevice, Rtnl, UnregisteredDevice};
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
pub(crate) struct ServedPort {
    interfaces: Arc<PortInterfaces>,
    _events: Subscription<PortEvents>,
}

impl ServedPort {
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
        let create = |backend, size| {
            let (family, verbs) = (
                &self.interfaces.registry.family,
                &self.interfaces.port.verbs,
            );
            let place = verbs.device().placement();
            let new = UnregisteredDevice::new(family, &rtnl, c"ib%d", Some(&place), size)?;
            let (origin, pkey) = (Origin::Port(backend), PKey::new(verbs.first_pkey()?));
            Interface::create(
                &self.interfaces,
                &rtnl,
                new,
                origin,
                pkey,
                GuidChoice::Default,
            )
        };
        let offer = self.interfaces.port.rdma_netdev.as_ref();
        let refusal = match offer.map(|offer| create(Backend::Enhanced, offer.device_size())) {
            Some(Err(error)) if error != ENOMEM => Some(error),
            Some(result) => return result.map(drop),
            None => None,
        };
        let dev = create(Backend::Verbs, port::plain_device_size())?;
        if let Some(error) = refusal {
            let line = "using plain verbs, since the HCA refused enhanced mode";
            dev.netdev().warn(format_args!("{line}: {error:?}"));
        }
        Ok(())
    }
}

impl Drop for ServedPort {
    fn drop(&mut self) {
        self.interfaces.unregister(&mut Rtnl::lock());
    }
}

pub(crate) struct Client {
    pub(crate) registry: Arc<Registry>,
    pub(crate) selection: PortList<'static>,
}

impl rdma::client::Client for Client {
    const NAME: &'static CStr = crate::params::NAME;
    type Data = KVec<ServedPort>;
    type Netdev = AnyDevice;

    fn add(&self, device: rdma::Device) -> Result<KVec<ServedPort>> {
        let name = device.name();
        let name = CStr::from_bytes_until_nul(&name).map_or(&name[..], CStr::to_bytes);
        let shown = BStr::from_bytes(name);
        let mut served = KVec::new();
        for port in device.infiniband_ports() {
            let number = port.number();
            let result = port.default_gid().and_then(|gid| {
                let guid = Gid::from_bytes(gid).guid();
                if self.selection.selects(name, number, guid) {
                    served.push(ServedPort::new(&self.registry, port)?, GFP_KERNEL)?;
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

    fn find_netdev(served: &KVec<ServedPort>, query: &Query) -> Option<AnyDevice> {
        let mut ports = served.iter().map(|served| &served.interfaces);
        ports
            .find(|interfaces| interfaces.port.verbs.number() == query.port)?
            .find_netdev(query)
    }
}
