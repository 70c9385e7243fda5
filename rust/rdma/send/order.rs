// SPDX-License-Identifier: GPL-2.0

//! Putting send completions back in order.
//!
//! hfi1 gives each virtual lane a DMA engine of its own, so datagrams of different service levels
//! complete in any order.
//!
//! This file uses nothing of the kernel, so that `tests/order.rs` can run it on the host.

use core::ops::{DerefMut, Range};

/// The number of the request `in_flight` whose low 16 bits are `index`, if there is one.
#[inline]
pub(super) fn request_number(index: u16, in_flight: Range<u64>) -> Option<u64> {
    let number = in_flight.start + u64::from(index.wrapping_sub(in_flight.start as u16));
    (number < in_flight.end).then_some(number)
}

/// Whether each request that has ended succeeded, by its number. It starts with `None` for each
/// request that can be in flight.
pub(super) struct Outcomes<B>(pub(super) B);

impl<B: DerefMut<Target = [Option<bool>]>> Outcomes<B> {
    fn of(&mut self, number: u64) -> Option<&mut Option<bool>> {
        let index = (number as usize).checked_rem(self.0.len())?;
        self.0.get_mut(index)
    }

    pub(super) fn record(&mut self, number: u64, succeeded: bool) {
        if let Some(outcome) = self.of(number) {
            *outcome = Some(succeeded);
        }
    }

    /// Forgets the outcome of a request that has ended, and returns it.
    pub(super) fn take(&mut self, number: u64) -> Option<bool> {
        self.of(number)?.take()
    }
}
