// SPDX-License-Identifier: GPL-2.0

//! The state of the whole fabric. The modules beside this one act on it.

mod datagram;
pub(crate) mod faults;
pub(crate) mod function;
pub(crate) mod hca;
mod id;
pub(crate) mod mad_faults;
pub(crate) mod port;
pub(crate) mod qp;

pub(crate) use datagram::Datagram;
pub(crate) use id::{HcaId, PortId, PORTS, PORTS_PER_HCA};

use crate::counters::Counter;
use core::ops::{Index, IndexMut};
use hca::Hca;
use kernel::prelude::*;
use pin_init::init_array_from_fn;
use port::Port;
use provider::{QpId, Ring, MAX_DEVICES, MAX_HEADERS, MAX_QPS};
use qp::{Qp, Schedule};
use subnet::{
    link::End,
    smp::{self, Node},
    switch::{self, Switch},
};

/// A locally administered identifier, which makes a subnet manager try nothing vendor-specific.
pub(crate) const VENDOR: u32 = 0x02_0000;
pub(crate) const SWITCH_GUID: u64 = ((VENDOR as u64) << 40) | 0x100;
/// The length of a GID table: the port's own GUID, and an alias.
pub(crate) const GIDS: u8 = 2;

/// The size of the buffer in which a message is worked on.
pub(crate) const BUFFER: usize = MAX_HEADERS + 65536;

pub(crate) type Queues<'a> = provider::Queues<'a, Fabric>;

/// Everything here is under the lock of the bus, so nothing may sleep or allocate.
pub(crate) struct Fabric {
    hcas: KBox<[Hca; MAX_DEVICES]>,
    ports: KBox<[Port; PORTS]>,
    qps: VVec<Option<Qp>>,
    pub(crate) switch: Switch<VVec<u8>>,
    pub(crate) schedule: Schedule,
    /// A fault or an offload may apply, so messages go through [`Fabric::send_carefully`].
    pub(crate) careful: bool,
    /// Where that works on a message.
    pub(crate) buffer: VVec<u8>,
    pub(crate) held_mads: Ring<Option<mad_faults::Held>>,
}

/// Lets an identifier, whose index is always in range, pick from an array of the fabric.
macro_rules! index_by {
    ($id:ty, $array:ident, $item:ty) => {
        impl Index<$id> for Fabric {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$array[id.index()]
            }
        }

        impl IndexMut<$id> for Fabric {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$array[id.index()]
            }
        }
    };
}

index_by!(HcaId, hcas, Hca);
index_by!(PortId, ports, Port);

impl Fabric {
    pub(crate) fn new() -> Result<Self> {
        const { assert!(PORTS <= switch::MAX_PORTS) };
        let node = Node {
            guid: SWITCH_GUID,
            ports: PORTS as u8,
            vendor: VENDOR,
            device_id: 0,
            description: smp::description("softib switch"),
        };
        Ok(Self {
            hcas: KBox::init(init_array_from_fn(|_| Hca::default()), GFP_KERNEL)?,
            ports: KBox::init(init_array_from_fn(|_| Port::default()), GFP_KERNEL)?,
            qps: VVec::from_elem(None, MAX_QPS.into(), GFP_KERNEL)?,
            switch: Switch::new(node, VVec::from_elem(0, switch::TABLE_BYTES, GFP_KERNEL)?),
            schedule: Schedule::new()?,
            careful: false,
            buffer: VVec::from_elem(0, BUFFER, GFP_KERNEL)?,
            held_mads: Ring::new(mad_faults::MAX_HELD)?,
        })
    }

    /// The switch, and its end of a port's link.
    pub(crate) fn switch_and_end(
        &mut self,
        port: Option<PortId>,
    ) -> (&mut Switch<VVec<u8>>, Option<&mut End>) {
        let end = port.map(|port| &mut self.ports[port.index()].switch_end);
        (&mut self.switch, end)
    }

    /// Decides again whether messages can take the short way.
    pub(crate) fn choose_path(&mut self) {
        let offloads = |hca: &Hca| {
            let settings = &hca.settings;
            hca.enabled && (settings.checksum.0 || settings.tso.0 || settings.enhanced.0)
        };
        self.careful = self.hcas.iter().any(offloads)
            || self.ports.iter().any(|port| port.faults.strike_sends());
    }

    pub(crate) fn qp(&self, id: QpId) -> Option<&Qp> {
        self.qps.get(id.index())?.as_ref()
    }

    pub(crate) fn qp_mut(&mut self, id: QpId) -> Option<&mut Qp> {
        self.qps.get_mut(id.index())?.as_mut()
    }

    /// The place for a QP.
    pub(crate) fn qp_slot(&mut self, id: QpId) -> Option<&mut Option<Qp>> {
        self.qps.get_mut(id.index())
    }

    pub(crate) fn count(&mut self, port: PortId, counter: Counter) {
        self[port.hca()].counters.count(counter);
    }
}
