// SPDX-License-Identifier: GPL-2.0

//! Carrying messages from one card's send queue, through the switch, to another's receive queue.
//!
//! A message arrives whole and at once, within the doorbell's write. Links have no rate.

mod datagram;
mod delivery;
mod management;
mod reliable;

use crate::{
    card::{
        qp::{Service, State},
        Card,
    },
    counters::Loss,
    switch::Switch,
};
use anyhow::Result;
use subnet::link;

pub struct Network<'a> {
    pub cards: &'a mut [Card],
    pub switch: &'a mut Switch,
}

impl Network<'_> {
    /// Does the work of a QP or an SQ until its queue is empty or it has to wait.
    pub fn send(&mut self, card: usize, number: u32) -> Result<()> {
        let Some(qp) = self.cards[card].context.qps.get(&number) else {
            return self.send_from_channel(card, number);
        };
        match (qp.state, qp.service) {
            (State::ReadyToSend, Service::Rc) => self.send_reliably(card, number),
            (State::ReadyToSend, _) => self.send_datagrams(card, number),
            _ => self.cards[card].flush_sends(number),
        }
    }

    /// Checks that a data packet with this payload can cross a card's cable, either way.
    fn cross(&self, card: usize, len: usize) -> Result<(), Loss> {
        let ends = [&self.cards[card].vport.port, &self.switch.ends[card]];
        if ends.iter().any(|end| end.state != link::State::Active) {
            return Err(Loss::Link);
        }
        ends.iter()
            .all(|end| end.fits(len as u32))
            .then_some(())
            .ok_or(Loss::Mtu)
    }

    /// The card that has a LID, if the switch's table leads there.
    fn forward(&self, lid: u16) -> Option<usize> {
        self.switch
            .forward(lid)
            .filter(|card| self.cards[*card].vport.port.has_lid(lid))
    }

    /// The card at which a unicast data packet arrives.
    fn route(&self, from: usize, lid: u16, len: usize) -> Result<usize, Loss> {
        self.cross(from, len)?;
        if self.cards[from].vport.port.has_lid(lid) {
            return Ok(from);
        }
        let to = self.forward(lid).ok_or(Loss::NoRoute)?;
        self.cross(to, len)?;
        Ok(to)
    }
}
