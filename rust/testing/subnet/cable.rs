// SPDX-License-Identifier: GPL-2.0

//! What a bad cable does to a link, and the performance management agent that counts it (IBA 16.1).

use crate::{
    link::Limits,
    smp::{Refusal, DATA},
    wire::{class, header, method, respond, Fields, Mad},
};

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
/// The offset of SymbolErrorCounter in PortCounters.
const SYMBOL_ERRORS: usize = 4;

/// The faults of the cable at one port. Times are in milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Damage {
    /// What the link trains at when it next comes up.
    pub limits: Limits,
    /// The percentage of the port's datagrams that are lost.
    pub loss: u32,
    /// The hundredths of a datagram that have yet to be lost.
    loss_due: u32,
    /// Symbol errors in a second.
    error_rate: u32,
    /// A time, and how many symbol errors there were then.
    errors_at: (u64, u16),
}

impl Damage {
    /// Returns whether the next datagram is lost. The losses are evenly spaced.
    pub fn loses(&mut self) -> bool {
        let due = self.loss_due.saturating_add(self.loss);
        self.loss_due = due % 100;
        due >= 100
    }

    /// Returns the symbol errors in a second.
    pub fn error_rate(&self) -> u32 {
        self.error_rate
    }

    /// Changes that from `now` on.
    pub fn set_error_rate(&mut self, now: u64, rate: u32) {
        (self.errors_at, self.error_rate) = ((now, self.symbol_errors(now)), rate);
    }

    /// Like a real counter, it stops at its limit.
    fn symbol_errors(&self, now: u64) -> u16 {
        let (then, errors) = self.errors_at;
        let elapsed = now.saturating_sub(then);
        let more = elapsed.saturating_mul(self.error_rate.into()) / 1000;
        errors.saturating_add(more.try_into().unwrap_or(u16::MAX))
    }

    /// Turns a request for the port's counters into its response, and returns whether it was one.
    pub fn answer(&self, mad: &mut Mad, now: u64) -> bool {
        if mad[header::CLASS] != class::PERFORMANCE || mad[header::METHOD] != method::GET {
            return false;
        }
        let attribute = mad.be16(header::ATTRIBUTE);
        let is_known = matches!(attribute, CLASS_PORT_INFO | PORT_COUNTERS);
        let status = Refusal::Unsupported as u16 * u16::from(!is_known);
        respond(mad, status);
        if attribute == PORT_COUNTERS {
            mad.put16(DATA + SYMBOL_ERRORS, self.symbol_errors(now));
        }
        true
    }
}
