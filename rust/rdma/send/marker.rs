// SPDX-License-Identifier: GPL-2.0

//! What a send ring does when the service level changes, or the HCA refuses a datagram.
//!
//! A *marker* is an empty datagram to our own queue pair. It completes after all earlier requests,
//! even on hfi1, so the ring posts one where it needs a completion and has no request to signal.

use super::{chain::Address, Refusal, SendRing};
use crate::ah::Ah;
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;

impl<S: Source> SendRing<S> {
    /// Gives it a handle from [`crate::ah::Handles::for_loopback`] and the queue pair's Q_Key, for markers. If
    /// it needs a marker and has neither, it breaks.
    pub fn set_loopback(&mut self, loopback: Option<(Arc<Ah>, u32)>) {
        self.loopback = loopback;
    }

    /// How many more requests for `ah` it can take. A change of service level may need a marker.
    #[inline]
    pub fn room_for(&self, ah: &Ah) -> u32 {
        if ah.service_level == self.service_level {
            return self.room();
        }
        self.room().saturating_sub(self.ends_unsignalled().into())
    }

    /// Whether its newest requests are posted copies, for which no completion is due.
    fn ends_unsignalled(&self) -> bool {
        self.posted == self.queued && self.awaited.max(self.completed) < self.queued
    }

    /// Takes the count of copies that the HCA has refused.
    #[inline]
    pub fn take_refused_copies(&mut self) -> u32 {
        core::mem::take(&mut self.refused_copies)
    }

    /// Ends the run of the present service level with a signalled request.
    #[cold]
    pub(super) fn change_service_level(&mut self, service_level: u8) {
        if self.in_flight() > 0 && self.qp.is_datagram() {
            if self.ends_unsignalled() && self.queue_marker().is_none() {
                self.broken = true;
            }
            self.awaited = self.queued;
            self.flush();
            if !core::mem::replace(&mut self.mixed, true) {
                self.runs.end(self.queued - 1);
            }
        }
        self.service_level = service_level;
    }

    /// The address of a marker that is among the first `end` requests.
    fn marker_address(&self, end: u64) -> Option<Address> {
        let (ah, qkey) = self.loopback.as_ref()?;
        Some((
            self.buffers.handles.as_ref()?.borrow(ah, end)?,
            self.qp.number(),
            *qkey,
        ))
    }

    fn queue_marker(&mut self) -> Option<()> {
        (self.room() > 0).then_some(())?;
        let to = self.marker_address(self.queued + 1)?;
        let (first, id) = (self.chain.sges_used, self.id.request(self.queued as u16));
        self.chain.add_request(id, to, first)?;
        self.queued += 1;
        Some(())
    }

    /// Posts the rest of a chain of `count` requests, with a marker for each refused datagram.
    ///
    /// hfi1 gives `EINVAL` for a datagram that its virtual lane cannot carry, and the queue pair
    /// stays healthy. The marker makes the completion that earlier requests may be waiting for. If
    /// it is refused too, the fault is the queue pair's.
    #[cold]
    pub(super) fn post_around(&mut self, mut refusal: Refusal, count: usize) -> Option<()> {
        let mut first_untried = 0;
        loop {
            let index = self.chain.index_of(refusal.request, count)?;
            (refusal.errno == EINVAL.to_errno() && index >= first_untried).then_some(())?;
            let to = self.marker_address(self.queued)?;
            self.chain.make_empty(index, to)?;
            self.record_refusal(self.posted + index as u64);
            first_untried = index + 1;
            match self.post_from(index) {
                Ok(()) => return Some(()),
                Err(next) => refusal = next,
            }
        }
    }

    /// Holds the refusal of request `number` against its message, or else counts a copy.
    fn record_refusal(&mut self, number: u64) {
        for age in 1..=self.message_count() {
            match self
                .buffers
                .slots
                .get_mut(self.newest.wrapping_sub(age) & self.mask)
            {
                Some(slot) if slot.end <= number => break,
                Some(slot) if slot.end - number <= slot.plan.requests.into() => {
                    slot.refused = true;
                    return;
                }
                _ => {}
            }
        }
        self.refused_copies = self.refused_copies.wrapping_add(1);
    }
}
