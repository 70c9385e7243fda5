// SPDX-License-Identifier: GPL-2.0

//! The card's management agent, which changes the port and tells the driver of each change.

use super::{vport::Change, Card};
use crate::{ifc::BigEndian, switch::MELLANOX};
use subnet::{
    hca::{self, Agent},
    link::State,
    smp::Node,
    wire::Mad,
};

impl Card {
    /// Turns a request into the response of the card's agent, which is firmware on a real card.
    pub fn answer(&mut self, mad: &mut Mad) {
        if self.damage.answer(mad, self.uptime_ms()) {
            return;
        }
        let vport = &mut self.vport;
        let agent = Agent {
            node: Node {
                guid: vport.node_guid,
                ports: 1,
                vendor: MELLANOX,
                device_id: 0x1013,
                description: vport.description,
            },
            local_port: 1,
            port_guid: vport.port_guid(),
            aliases: &mut vport.aliases,
            pkeys: &mut vport.pkeys,
            end: &mut vport.port,
        };
        let mut changes = Vec::new();
        agent.answer(mad, |change| changes.push(change));
        for change in changes {
            self.report_port_change(match change {
                hca::Change::Gid => Change::Guid,
                hca::Change::Lid => Change::Lid,
                hca::Change::Manager => continue,
                hca::Change::Active => Change::Active,
                hca::Change::Reregister => Change::Reregister,
                hca::Change::PKey => Change::PKey,
            });
        }
    }

    pub(super) fn answer_local_mad(&mut self, input: &[u8], output: &mut [u8]) {
        let mut mad = bytes!(input, mad_ifc_in.mad).array(0);
        self.answer(&mut mad);
        bytes!(output, mad_ifc_out.response_mad_packet).put(0, &mad);
    }

    pub fn set_link(&mut self, state: State) {
        let change = self.vport.set_link(state);
        self.report_port_change(change);
    }

    pub fn ask_to_reregister(&mut self) {
        self.report_port_change(Change::Reregister);
    }
}
