// SPDX-License-Identifier: GPL-2.0

//! Gathering a burst of TCP segments into one socket buffer.
//!
//! GRO would do the same, but only after each segment has been given a socket buffer of its own,
//! which costs more than all else that the driver does for it.

use net::{
    napi::Poll,
    pool::Pool,
    skb::{self, Arrival, Audience, Merged, RxSkb},
};
use proto::{
    address::LinkAddress,
    frame::{EtherType, LinkHeader, HEADER_LEN, LINK_HEADER_LEN},
    merge::{Limit, Run, SingleIds},
};
use rdma::recv::Received;

/// A payload up to this size is copied, and its page stays in the ring. A larger one gets this
/// much room for the stack to pull its headers into.
pub(super) const COPY_BREAK: usize = 192;
/// The room in the head of each packet.
pub(super) const ROOM: u16 = (LINK_HEADER_LEN + COPY_BREAK) as u16;

/// The wire carries no link address. GRO compares these bytes, so they are zero.
#[inline(always)]
pub(super) fn link_header(header: [u8; HEADER_LEN]) -> [u8; LINK_HEADER_LEN] {
    LinkHeader::build(&[0; LinkAddress::LEN], header)
}

#[derive(Default)]
pub(super) struct Merger {
    /// The packet that is being gathered. It never outlasts a poll.
    packet: Option<(RxSkb, Run)>,
    /// Every packet that goes to the stack unmerged must be added to these.
    pub(super) singles: SingleIds,
}

impl Merger {
    #[inline(always)]
    pub(super) fn is_busy(&self) -> bool {
        self.packet.is_some()
    }

    /// Takes a datagram's page, if it continues the packet or can start another. Otherwise the
    /// caller must [`Self::flush`] and deliver the datagram, even one with a wrong checksum.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        poll: &mut Poll<'_>,
        message: &mut Received<'_, Pool>,
        header: [u8; HEADER_LEN],
        verified: bool,
    ) -> Option<()> {
        self.extend(poll, message, EtherType::parse(&header), verified)
            .or_else(|| self.start(poll, message, header, verified))
    }

    /// Adds a datagram to the packet, if it comes next. One of several pages never does, because its IP
    /// header gives more than the length of the first.
    #[inline(always)]
    fn extend(
        &mut self,
        poll: &mut Poll<'_>,
        message: &mut Received<'_, Pool>,
        protocol: EtherType,
        verified: bool,
    ) -> Option<()> {
        let (skb, run) = self.packet.as_mut()?;
        let payload = run.accepts(protocol, message.peek(), (!verified).then_some(skb::sum))?;
        let (page, end) = message.take_page()?;
        skb.append_page(page, run.shape().size() as u32, end).ok()?;
        run.add(payload);
        if !run.is_open() {
            self.deliver(poll);
        }
        Some(())
    }

    /// Ends the packet, and starts another with `first`.
    #[inline(never)]
    fn start(
        &mut self,
        poll: &mut Poll<'_>,
        first: &mut Received<'_, Pool>,
        header: [u8; HEADER_LEN],
        verified: bool,
    ) -> Option<()> {
        self.flush(poll);
        let limit = Limit {
            bytes: poll.merge_limit(),
            segments: RxSkb::MAX_PAGES,
        };
        let run = Run::new(EtherType::parse(&header), first.peek(), limit)?;
        let headers = first.peek().get(..run.shape().size())?;
        self.packet = Some((poll.packet(ROOM, &link_header(header), headers)?, run));
        let taken = self.extend(poll, first, EtherType::parse(&header), verified);
        if taken.is_none() {
            // It is damaged, or no page could be had in place of its own.
            self.packet = None;
        }
        taken
    }

    /// Gives the stack what has been gathered, so that nothing overtakes it.
    #[inline(always)]
    pub(super) fn flush(&mut self, poll: &mut Poll<'_>) {
        if self.is_busy() {
            self.deliver(poll);
        }
    }

    #[inline(never)]
    fn deliver(&mut self, poll: &mut Poll<'_>) -> Option<()> {
        let (mut skb, run) = self.packet.take()?;
        let arrival = Arrival {
            protocol: run.protocol().0,
            audience: Audience::Host,
            verified: true,
        };
        match run.segments() {
            (1, _) => {
                let headers = skb.head_mut().get(LINK_HEADER_LEN..)?;
                self.singles.add(run.protocol(), headers);
                poll.receive(skb, arrival, false);
            }
            (count, size) => {
                if self.singles.take_conflict(&run) {
                    poll.flush_gro();
                }
                run.finish(skb.head_mut().get_mut(LINK_HEADER_LEN..)?)?;
                let ipv4 = run.shape().is_ipv4();
                poll.receive_merged(skb, arrival, Merged { ipv4, count, size });
            }
        }
        Some(())
    }
}
