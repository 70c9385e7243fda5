// SPDX-License-Identifier: GPL-2.0

//! The switch, and its ends of the links. Card N is on port N + 1.

use subnet::{
    link::End,
    smp::{self, Node},
    switch::TABLE_BYTES,
    wire::Mad,
};

/// The OUI in every GUID.
pub const MELLANOX: u32 = 0x0002c9;

pub struct Switch {
    pub core: subnet::switch::Switch<Vec<u8>>,
    /// Its end of each card's link.
    pub ends: Vec<End>,
}

impl Switch {
    pub fn new(cards: usize) -> Self {
        let node = Node {
            guid: 0x0002_c903_00ff_0000,
            ports: cards as u8,
            vendor: MELLANOX,
            device_id: 0,
            description: smp::description("emulated switch"),
        };
        Self {
            core: subnet::switch::Switch::new(node, vec![0; TABLE_BYTES]),
            ends: vec![End::default(); cards],
        }
    }

    pub fn card_at(&self, port: u8) -> Option<usize> {
        usize::from(port)
            .checked_sub(1)
            .filter(|card| *card < self.ends.len())
    }

    /// The card that the unicast table leads to.
    pub fn forward(&self, lid: u16) -> Option<usize> {
        self.card_at(self.core.forward(lid)?)
    }

    pub fn replicates(&self, lid: u16, card: usize) -> bool {
        self.core
            .members(lid)
            .any(|port| self.card_at(port) == Some(card))
    }

    /// Turns the request of a card into the response of the switch's agent.
    pub fn answer(&mut self, from: usize, mad: &mut Mad) {
        let named = smp::named_port(mad).and_then(|port| self.card_at(port));
        let end = named.map(|card| &mut self.ends[card]);
        self.core.answer(mad, from as u8 + 1, end);
    }
}
