// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the types of event.

use crate::memory::Ring;

#[derive(Clone, Copy)]
pub enum Event {
    Completion = 0x00,
    /// An RC QP that is ready to receive has had its first packet.
    Established = 0x02,
    PortChange = 0x09,
    Command = 0x0a,
    /// A QP in error will take no more receives from its SRQ.
    LastReceive = 0x13,
}

pub struct Eq {
    pub(super) ring: Ring,
    pub(super) vector: usize,
    /// A bit for each type of event, other than completions, that goes to this queue.
    pub(super) types: u64,
    pub(super) producer: u32,
    pub(super) consumer: u32,
    pub(super) armed: bool,
}

impl Eq {
    pub(super) fn takes(&self, event: Event) -> bool {
        self.types & (1 << event as u8) != 0
    }

    pub(super) fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & 0xff_ffff
    }
}
