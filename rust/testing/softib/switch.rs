// SPDX-License-Identifier: GPL-2.0

//! Carrying packets through the switch, by its tables or by directed route.

use crate::{
    counters::Counter,
    fabric::{Datagram, Fabric, PortId, Queues},
};
use kernel::prelude::*;
use provider::Mad;
use subnet::{
    link::{End, State},
    smp::{self, Hop},
    wire::PERMISSIVE_LID,
};

/// What a packet needs of the links that it crosses.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Subnet management, which needs only a physical link.
    Management,
    /// A packet with a payload of this size.
    Data(u32),
}

impl Lane {
    /// Checks that a packet gets from one end of a link to the other.
    #[inline]
    pub(crate) fn cross(self, from: &End, to: &End) -> Result<(), Counter> {
        match self {
            Self::Management if from.state != State::Down => Ok(()),
            Self::Data(len) if from.state == State::Active && to.state >= State::Armed => {
                from.fits(len).then_some(()).ok_or(Counter::DropMtu)
            }
            _ => Err(Counter::DropLink),
        }
    }
}

impl Fabric {
    /// Returns the port that a packet which is in the switch arrives at.
    #[inline]
    fn forward(&self, lid: u16, lane: Lane) -> Result<PortId, Counter> {
        let id = self.switch.forward(lid).and_then(PortId::at_switch_port);
        let id = id.ok_or(Counter::DropNoRoute)?;
        let port = &self[id];
        lane.cross(&port.switch_end, &port.end)?;
        port.end
            .has_lid(lid)
            .then_some(id)
            .ok_or(Counter::DropNoRoute)
    }

    /// Returns the port that a unicast packet from an HCA arrives at.
    #[inline]
    pub(crate) fn route(&self, from: PortId, lid: u16, lane: Lane) -> Result<PortId, Counter> {
        let port = &self[from];
        if port.end.has_lid(lid) {
            return lane.cross(&port.end, &port.end).and(Ok(from));
        }
        lane.cross(&port.end, &port.switch_end)?;
        self.forward(lid, lane)
    }

    /// Carries a subnet management packet that QP0 of a port sends to `lid`.
    pub(crate) fn send_smp(
        &mut self,
        queues: &mut Queues<'_>,
        from: PortId,
        lid: u16,
        mad: &mut Mad,
    ) -> Result<(), Counter> {
        let port = &self[from];
        Lane::Management.cross(&port.end, &port.switch_end)?;
        let source = port.end.lid;
        let (to, source, destination) = if lid == PERMISSIVE_LID {
            let to = self.direct(queues, from, mad);
            (to.ok_or(Counter::DropNoRoute)?, lid, lid)
        } else if self.switch.management.has_lid(lid) {
            // A trap's repression ends here.
            if smp::is_directed(mad) || !self.switch_agent(queues, from, mad) {
                return Ok(());
            }
            (self.forward(source, Lane::Management)?, lid, source)
        } else {
            (self.route(from, lid, Lane::Management)?, source, lid)
        };
        Lane::Management.cross(&self[to].switch_end, &self[to].end)?;
        self.deliver(queues, to, &Datagram::smp(source, destination, mad));
        Ok(())
    }

    /// Does the switch's step of a directed route, and returns the port to leave by.
    fn direct(&mut self, queues: &mut Queues<'_>, from: PortId, mad: &mut Mad) -> Option<PortId> {
        match smp::enter(mad, from.switch_port()) {
            Hop::Arrived => self.switch_agent(queues, from, mad).then_some(from),
            Hop::LeaveBy(number) => PortId::at_switch_port(number),
            Hop::Invalid => None,
        }
    }

    /// Tells the subnet manager that a link came or went.
    pub(crate) fn report_link_change(&mut self, queues: &mut Queues<'_>) {
        let End { lid, sm_lid, .. } = self.switch.management;
        let manager = self.forward(sm_lid, Lane::Management).ok();
        if let Some((trap, to)) = self.switch.link_changed(manager.is_some()).zip(manager) {
            self.deliver(queues, to, &Datagram::smp(lid, sm_lid, &trap));
        }
    }
}
