// SPDX-License-Identifier: GPL-2.0

//! The cards, the switch, and the cables between them.

use crate::{
    card::{Card, Doorbell, Timer},
    switch::Switch,
    transport,
};
use anyhow::{ensure, Result};
use std::{
    mem,
    sync::{Condvar, Mutex},
    time::{Duration, Instant},
};
use subnet::{link::State, switch::MAX_PORTS};

pub struct Fabric {
    pub cards: Vec<Card>,
    pub switch: Switch,
}

impl Fabric {
    pub fn new(cards: usize) -> Result<Self> {
        ensure!(
            (1..=MAX_PORTS).contains(&cards),
            "the switch takes 1 to {MAX_PORTS} cards"
        );
        Ok(Self {
            cards: (0..cards).map(Card::new).collect(),
            switch: Switch::new(cards),
        })
    }

    /// A write to a card's registers, with all the work that it causes.
    pub fn write_bar(&mut self, card: usize, offset: usize, data: &[u8]) {
        let result = match self.cards[card].write_bar(offset, data) {
            Ok(Some(Doorbell(queue))) => self.send(card, queue),
            other => other.map(drop),
        };
        self.cards[card].check(result);
    }

    fn send(&mut self, card: usize, queue: u32) -> Result<()> {
        transport::Network {
            cards: &mut self.cards,
            switch: &mut self.switch,
        }
        .send(card, queue)
    }

    /// Brings each link up or down, as its cable and its two ends now allow.
    fn train_links(&mut self) {
        for index in 0..self.cards.len() {
            let (card, far_end) = (&mut self.cards[index], &mut self.switch.ends[index]);
            let near_end = &mut card.vport.port;
            let retrain =
                mem::take(&mut near_end.must_retrain) | mem::take(&mut far_end.must_retrain);
            let is_enabled = !near_end.disabled && !far_end.disabled;
            let can_be_up = is_enabled && card.cable && card.is_running();
            let is_up = far_end.state != State::Down;
            if is_up == can_be_up && !(is_up && retrain) {
                continue;
            }
            if is_up {
                card.set_link(State::Down);
                far_end.state = State::Down;
            }
            if can_be_up {
                card.vport.port.limits = card.damage.limits;
                far_end.limits = card.damage.limits;
                card.set_link(State::Init);
                far_end.state = State::Init;
            }
            transport::Network {
                cards: &mut self.cards,
                switch: &mut self.switch,
            }
            .report_link_change();
        }
    }

    fn next_timer(&self) -> Option<Instant> {
        self.cards.iter().filter_map(Card::next_timer).min()
    }

    pub fn run_due_timers(&mut self, now: Instant) {
        for card in 0..self.cards.len() {
            while let Some(timer) = self.cards[card].take_timer(now) {
                let result = match timer {
                    Timer::Moderation(cq) => self.cards[card].end_moderation(cq),
                    Timer::Flush(qp) => self.cards[card].flush_receives(qp),
                    Timer::Resend(qp) => self.send(card, qp),
                };
                self.cards[card].check(result);
            }
        }
    }
}

/// The fabric, for the threads that take turns with it: one for each socket and one for timers.
pub struct Shared {
    fabric: Mutex<Fabric>,
    earlier_timer: Condvar,
}

/// A panic ends the program, so no thread ever finds the lock poisoned.
const UNPOISONED: &str = "no thread has panicked";

impl Shared {
    pub fn new(cards: usize) -> Result<Self> {
        Ok(Self {
            fabric: Mutex::new(Fabric::new(cards)?),
            earlier_timer: Condvar::new(),
        })
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut fabric = self.fabric.lock().expect(UNPOISONED);
        let timer = fabric.next_timer();
        let result = work(&mut fabric);
        fabric.train_links();
        if fabric.next_timer() != timer {
            self.earlier_timer.notify_one();
        }
        result
    }

    pub fn run_timers(&self) -> ! {
        let mut fabric = self.fabric.lock().expect(UNPOISONED);
        loop {
            fabric.run_due_timers(Instant::now());
            let wait = fabric
                .next_timer()
                .map_or(Duration::MAX, |due| due - Instant::now());
            fabric = self
                .earlier_timer
                .wait_timeout(fabric, wait)
                .expect(UNPOISONED)
                .0;
        }
    }
}
