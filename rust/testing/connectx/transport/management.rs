// SPDX-License-Identifier: GPL-2.0

//! Carrying subnet management packets, which need only a link that is physically up.

use super::Network;
use crate::packet::Headers;
use anyhow::{Context, Result};
use subnet::{
    link::State,
    smp::{self, Hop},
    wire::{Mad, PERMISSIVE_LID},
};

impl Network<'_> {
    fn is_linked(&self, card: usize) -> bool {
        self.switch.ends[card].state != State::Down
    }

    pub(super) fn send_smp(&mut self, from: usize, headers: &Headers, mad: &[u8]) -> Result<()> {
        let smp = mad
            .try_into()
            .ok()
            .context("QP0 sent something that is not a MAD")?;
        let slid = if headers.dlid == PERMISSIVE_LID {
            PERMISSIVE_LID
        } else {
            headers.slid
        };
        if self.cards[from].vport.port.has_lid(headers.dlid) {
            self.reach_card(from, slid, headers.dlid, smp);
        } else {
            self.leave_card(from, slid, headers.dlid, smp);
        }
        Ok(())
    }

    /// Takes a packet over a card's cable and through the switch.
    fn leave_card(&mut self, from: usize, slid: u16, dlid: u16, mut smp: Mad) {
        if !self.is_linked(from) {
            return;
        }
        let port = from as u8 + 1;
        let to = if dlid == PERMISSIVE_LID {
            match smp::enter(&mut smp, port) {
                Hop::LeaveBy(port) => self.switch.card_at(port),
                Hop::Arrived => return self.reach_switch(from, slid, dlid, smp),
                Hop::Invalid => None,
            }
        } else if self.switch.core.management.has_lid(dlid) {
            return self.reach_switch(from, slid, dlid, smp);
        } else {
            self.forward(dlid)
        };
        if let Some(to) = to.filter(|to| self.is_linked(*to)) {
            self.reach_card(to, slid, dlid, smp);
        }
    }

    fn reach_switch(&mut self, from: usize, slid: u16, dlid: u16, mut smp: Mad) {
        if smp::is_for_agent(&smp) {
            self.switch.answer(from, &mut smp);
            self.give_to_host(from, dlid, slid, &smp);
        }
    }

    fn reach_card(&mut self, to: usize, slid: u16, dlid: u16, mut smp: Mad) {
        if !smp::is_for_agent(&smp) {
            return self.give_to_host(to, slid, dlid, &smp);
        }
        // A card forwards nothing, so a directed route must end there.
        if smp::is_directed(&smp) && smp::enter(&mut smp, 1) != Hop::Arrived {
            return;
        }
        self.cards[to].answer(&mut smp);
        if self.cards[to].vport.port.has_lid(slid) {
            self.give_to_host(to, dlid, slid, &smp);
        } else {
            self.leave_card(to, dlid, slid, smp);
        }
    }

    fn give_to_host(&mut self, to: usize, slid: u16, dlid: u16, smp: &Mad) {
        self.cards[to].accept(
            &Headers {
                slid,
                dlid,
                ..Headers::default()
            },
            smp,
            false,
        );
    }

    /// Sends the switch's trap for a link that came or went.
    pub fn report_link_change(&mut self) {
        let own = &self.switch.core.management;
        let (slid, dlid) = (own.lid, own.sm_lid);
        let manager = self.forward(dlid).filter(|card| self.is_linked(*card));
        if let Some((trap, manager)) = self
            .switch
            .core
            .link_changed(manager.is_some())
            .zip(manager)
        {
            self.give_to_host(manager, slid, dlid, &trap);
        }
    }
}
