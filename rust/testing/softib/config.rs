// SPDX-License-Identifier: GPL-2.0

//! The directories in configfs and debugfs: one for each HCA, with one for each port inside.

mod files;

use crate::{
    counters::Report,
    fabric::{
        faults,
        hca::{self, Hca},
        Fabric, HcaId, PortId, Queues,
    },
    value::Flag,
};
use core::fmt::{self, Display};
use kernel::{
    configfs::{Group, GroupOperations, Subsystem},
    configfs_attrs, debugfs, new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};

const NAME: &CStr = c"softib";
use provider::{Bus, Faults, Registration};

/// The top directory. `mkdir` in it makes an HCA.
pub(crate) struct Root {
    module: &'static ThisModule,
    bus: Arc<Bus<Fabric>>,
    debugfs: debugfs::Dir,
}

impl Root {
    pub(crate) fn subsystem(module: &'static ThisModule) -> impl PinInit<Subsystem<Self>, Error> {
        let item_type = configfs_attrs! {
            container: Subsystem<Root>,
            data: Root,
            child: HcaDir,
            attributes: [],
        };
        Subsystem::new(NAME, item_type, Self::new(module))
    }

    fn new(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            module,
            bus: Bus::new(Fabric::new()?)?,
            debugfs: debugfs::Dir::new(NAME),
        })
    }
}

#[vtable]
impl GroupOperations for Root {
    type Child = HcaDir;

    fn make_group(&self, name: &kernel::str::CStr) -> Result<impl PinInit<Group<HcaDir>, Error>> {
        let (module, own_name) = (self.module, CString::try_from(name)?);
        let mut hca = Hca::new(&own_name)?;
        let place = Place {
            id: self.bus.with(|fabric, _| fabric.add_hca(&mut hca))?,
            bus: self.bus.clone(),
        };
        let place = Arc::new(place, GFP_KERNEL)?;
        let directory = self.debugfs.subdir(&own_name);
        let counters = directory.read_callback_file(c"counters", place.clone(), &Place::report);
        let counters = KBox::pin_init::<core::convert::Infallible>(counters, GFP_KERNEL)?;
        let directory = try_pin_init!(HcaDir {
            device <- new_mutex!(None),
            _counters: counters,
            place,
            module,
            name: own_name,
        });
        Ok(Group::new(name.try_into()?, HcaDir::item_type(), directory))
    }
}

/// Holds the place of an HCA in the fabric.
struct Place {
    bus: Arc<Bus<Fabric>>,
    id: HcaId,
}

impl Place {
    fn report(this: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = this.bus.with(|fabric, queues| Report {
            verbs: queues.statistics(this.id.index()),
            packets: fabric[this.id].counters,
            attachments: fabric[this.id].attachments.len() as u64,
        });
        report.fmt(f)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        drop(
            self.bus
                .with(|fabric, queues| fabric.remove_hca(queues, self.id)),
        );
    }
}

/// Keeps the settings of an HCA fixed, and powers it off when dropped.
struct Power(Arc<Place>);

impl Drop for Power {
    fn drop(&mut self) {
        let Place { bus, id } = &*self.0;
        bus.with(|fabric, queues| fabric.disable_hca(queues, *id));
    }
}

/// An enabled HCA. The registration goes first, so that its clients can still leave their groups.
struct Device {
    _registration: Registration<Fabric>,
    _power: Power,
}

#[pin_data]
pub(crate) struct HcaDir {
    #[pin]
    device: Mutex<Option<Device>>,
    _counters: Pin<KBox<debugfs::File<Arc<Place>>>>,
    place: Arc<Place>,
    module: &'static ThisModule,
    name: CString,
}

impl HcaDir {
    fn get<R>(&self, read: impl FnOnce(&hca::Settings) -> R) -> R {
        let Place { bus, id } = &*self.place;
        bus.with(|fabric, _| read(&fabric[*id].settings))
    }

    fn set(&self, write: impl FnOnce(&mut hca::Settings)) -> Result {
        let Place { bus, id } = &*self.place;
        bus.with(|fabric, _| {
            let hca = &mut fabric[*id];
            if hca.enabled {
                return Err(EBUSY);
            }
            write(&mut hca.settings);
            Ok(())
        })
    }

    fn faults(&self) -> Faults {
        let Place { bus, id } = &*self.place;
        bus.with(|_, queues| queues.faults(id.index()))
    }

    fn change_faults(&self, change: impl FnOnce(&mut Faults)) -> Result {
        let Place { bus, id } = &*self.place;
        bus.with(|_, queues| queues.change_faults(id.index(), change));
        Ok(())
    }

    fn enable(&self, Flag(enable): Flag) -> Result {
        let Place { bus, id } = &*self.place;
        let mut device = self.device.lock();
        if !enable {
            *device = None;
        } else if device.is_none() {
            let attr = bus.with(|fabric, _| fabric.enable_hca(*id))?;
            let power = Power(self.place.clone());
            let registration =
                Registration::new(self.module, bus, id.index(), NAME, &self.name, attr)?;
            bus.with(|fabric, queues| fabric.connect_hca(queues, *id));
            *device = Some(Device {
                _registration: registration,
                _power: power,
            });
        }
        Ok(())
    }
}

#[vtable]
impl GroupOperations for HcaDir {
    type Child = PortDir;

    fn make_group(&self, name: &kernel::str::CStr) -> Result<impl PinInit<Group<PortDir>, Error>> {
        let number = match name.to_bytes() {
            b"port1" => 1,
            b"port2" => 2,
            _ => return Err(EINVAL),
        };
        let directory = PortDir {
            place: self.place.clone(),
            id: PortId::new(self.place.id, number),
        };
        Ok(Group::new(
            name.try_into()?,
            PortDir::item_type(),
            Ok(directory),
        ))
    }
}

/// A view of a port, which exists and keeps its settings without it.
pub(crate) struct PortDir {
    place: Arc<Place>,
    id: PortId,
}

impl PortDir {
    fn with<R>(&self, f: impl FnOnce(&mut Fabric, &mut Queues<'_>, PortId) -> R) -> R {
        self.place
            .bus
            .with(|fabric, queues| f(fabric, queues, self.id))
    }

    fn set(&self, f: impl FnOnce(&mut Fabric, &mut Queues<'_>, PortId)) -> Result {
        self.with(f);
        Ok(())
    }

    fn change_faults(&self, change: impl FnOnce(&mut faults::Faults)) -> Result {
        self.set(|fabric, queues, port| fabric.change_faults(queues, port, change))
    }
}
