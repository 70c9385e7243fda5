// SPDX-License-Identifier: GPL-2.0

//! The directories in configfs and debugfs: one for each HCA, with one for each port inside.

use crate::{
    counters::Report,
    fabric::{Fabric, Queues},
    hca::{self, Hca, HcaId},
    port::{raise, PortId},
    value::{Flag, Guid, Number, Value},
    NAME,
};
use core::fmt::{self, Display, Write};
use kernel::{
    configfs::{AttributeOperations, Group, GroupOperations, ItemType, Subsystem},
    configfs_attrs, debugfs, new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    str::{CString, Formatter},
    sync::{Arc, Mutex},
};
use rdma::provider::{Bus, PortEvent, Registration};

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
        pin_init::pin_init_scope(move || {
            let root = Self {
                module,
                bus: Bus::new(Fabric::new()?)?,
                debugfs: debugfs::Dir::new(NAME),
            };
            Ok(Subsystem::new(NAME, item_type, Ok(root)))
        })
    }
}

#[vtable]
impl GroupOperations for Root {
    type Child = HcaDir;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<HcaDir>, Error>> {
        let mut hca = Hca::new(name)?;
        let place = Place {
            id: self.bus.with(|fabric, _| fabric.add_hca(&mut hca))?,
            bus: self.bus.clone(),
        };
        let place = Arc::new(place, GFP_KERNEL)?;
        let directory = self.debugfs.subdir(name);
        let counters = directory.read_callback_file(c"counters", place.clone(), &Place::report);
        let counters = KBox::pin_init::<core::convert::Infallible>(counters, GFP_KERNEL)?;
        let (module, own_name) = (self.module, CString::try_from(name)?);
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
        drop(self.bus.with(|fabric, _| fabric.remove_hca(self.id)));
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
            (!hca.enabled)
                .then(|| write(&mut hca.settings))
                .ok_or(EBUSY)
        })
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

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<PortDir>, Error>> {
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
}

fn show(page: &mut [u8], value: impl Display) -> Result<usize> {
    let mut out = Formatter::new(page);
    writeln!(out, "{value}")?;
    Ok(out.bytes_written())
}

fn parse<T: Value>(page: &[u8]) -> Result<T> {
    T::parse(core::str::from_utf8(page)?.trim())
}

/// Defines the files of a directory, whose subdirectories have the type in brackets.
///
/// Each has a number and a name. A file under `fields` shows and sets a field, by the two templates
/// in `$field`; one under `others` has an expression to show, and perhaps one to store `$value`.
macro_rules! files {
    ($dir:ident $([$child:ident])?, $this:ident, $value:ident, $field:ident;
     fields { $($field_id:literal $field_name:ident: $($path:ident).+;)* }
     others { $($id:literal $name:ident: $show:expr $(, $store:expr)?;)* }) => {
        files!(@all $dir $([$child])?, $this, $value;
            $($field_id $field_name: $field!($this, $($path).+), $field!($this, $($path).+ = $value);)*
            $($id $name: $show $(, $store)?;)*);
    };
    (@all $dir:ident $([$child:ident])?, $this:ident, $value:ident;
     $($id:literal $name:ident: $show:expr $(, $store:expr)?;)*) => {
        $(#[vtable]
        impl AttributeOperations<$id> for $dir {
            type Data = $dir;

            #[allow(unused_variables)]
            fn show($this: &$dir, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show(page, $show)
            }

            $(fn store($this: &$dir, page: &[u8]) -> Result {
                let $value = parse(page)?;
                $store
            })?
        })*

        impl $dir {
            fn item_type() -> &'static ItemType<Group<$dir>, $dir> {
                configfs_attrs! {
                    container: Group<$dir>,
                    data: $dir,
                    $(child: $child,)?
                    attributes: [$($name: $id,)*],
                }
            }
        }
    };
}

macro_rules! hca_field {
    ($dir:ident, $name:ident) => {
        $dir.get(|settings| settings.$name)
    };
    ($dir:ident, $name:ident = $value:ident) => {
        $dir.set(|settings| settings.$name = $value)
    };
}

files! {
    HcaDir[PortDir], dir, value, hca_field;
    fields {
        0 ports: ports;
        1 link_layer: link_layer;
        2 dma: dma;
        3 srq: srq;
        4 max_sge: max_sge;
        5 max_srq_sge: max_srq_sge;
        6 warn_on_misuse: warn_on_misuse;
    }
    others {
        7 node_guid:
            Guid(dir.place.bus.with(|fabric, _| fabric.node_guid(dir.place.id))),
            dir.set(|settings| settings.node_guid = Some(value));
        8 enable: Flag(dir.device.lock().is_some()), dir.enable(value);
    }
}

macro_rules! port_field {
    ($dir:ident, $($path:ident).+) => {
        $dir.with(|fabric, _, port| fabric[port].$($path).+)
    };
    ($dir:ident, $($path:ident).+ = $value:ident) => {
        $dir.set(|fabric, _, port| fabric[port].$($path).+ = $value)
    };
}

files! {
    PortDir, dir, value, port_field;
    fields {
        0 width: settings.abilities.width;
        1 speed: settings.abilities.speed;
        2 mtu: settings.abilities.mtu;
        3 cap_mask: settings.abilities.cap_mask;
        4 cap_mask2: settings.abilities.cap_mask2;
        5 local_port_info: settings.local_port_info;
        6 fault_cm_req: faults.cm_req;
        7 fault_sa_join: faults.sa_join;
        8 fault_sa_send_only: faults.sa_send_only;
        9 fault_sa_path: faults.sa_path;
    }
    others {
        10 guid: Guid(dir.with(|fabric, _, port| fabric.port_guid(port)));
        11 state: port_field!(dir, end.state);
        12 cable:
            port_field!(dir, settings.cable),
            dir.set(|fabric, queues, port| fabric.set_cable(queues, port, value));
        13 fault_rc_stall:
            port_field!(dir, faults.rc_stall),
            dir.set(|fabric, queues, port| fabric.set_rc_stall(queues, port, value));
        14 fault_rc_empty_ms:
            dir.with(|fabric, _, port| fabric.rc_empty_for(port)),
            dir.set(|fabric, _, port| {
                let Number::<0, { u32::MAX }>(millis) = value;
                fabric.set_rc_empty(port, millis)
            });
        15 reregister:
            Flag(false),
            dir.set(|_, queues, port| {
                if let Flag(true) = value {
                    raise(queues, port, PortEvent::Reregister);
                }
            });
        16 inject:
            "QPN HEX [LENGTH]",
            dir.with(|fabric, queues, port| fabric.inject(queues, port, &value));
    }
}
