// SPDX-License-Identifier: GPL-2.0

//! Where a receive ring puts a message, and how it keeps and gains buffers.

use crate::loopback::{Loopback, GRH, LAYOUT, PAGE};
use kernel::prelude::*;
use kext::dma::Pool as _;
use net::{pool::Pool, skb::Skb};
use rdma::{cq::Status, recv::Layout, send::SendRing};

/// Returns once `count` datagrams have been delivered, or dropped for want of buffers.
fn burst(port: &mut Loopback, ring: &mut SendRing<Skb>, count: usize, bytes: &[u8]) -> Result {
    (0..count).try_for_each(|_| port.send(ring, bytes))?;
    ring.flush();
    check!(port.complete(ring)?.len() == count);
    Ok(())
}

#[kunit_tests(ipoib_recv_ring)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_starts_a_page_that_can_be_taken() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.recv_ring(LAYOUT, 1, 1)?;
        let mut sends = port.send_ring(8)?;
        let mut kept = KVec::new();
        for payload in [b"headAAA", b"headBBB", b"headCCC"] {
            burst(&mut port, &mut sends, 1, payload)?;
            let page = port.receiver.next(|completion| {
                let mut message = ring.complete(completion).ok_or(EIO)?;
                check!(message.head()[GRH..] == *b"head" && *message.peek() == payload[4..]);
                let (page, len) = message.take_page().ok_or(ENOMEM)?;
                check!(len == 3 && message.left() == 0 && message.take_page().is_none());
                Ok(page)
            })??;
            check!(kept
                .iter()
                .all(|other| Pool::start(other) != Pool::start(&page)));
            kept.push(page, GFP_KERNEL)?;
            ring.top_up()?;
        }
        Ok(())
    }

    #[test]
    fn the_end_of_a_long_message_spills() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.recv_ring(LAYOUT, 4, 4)?;
        let mut sends = port.send_ring(8)?;
        burst(
            &mut port,
            &mut sends,
            1,
            &KVec::from_elem(7, 2000, GFP_KERNEL)?,
        )?;
        burst(&mut port, &mut sends, 1, b"the next is whole")?;
        let long = port.receive(&mut ring)?;
        check!(long.len() == 4 + PAGE && long.iter().all(|&byte| byte == 7));
        check!(port.receive(&mut ring)? == *b"the next is whole");
        Ok(())
    }

    #[test]
    fn a_ring_that_runs_low_grows_to_its_limit() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.recv_ring(LAYOUT, 4, 24)?;
        let mut sends = port.send_ring(32)?;
        for buffers in [4, 20, 24, 24] {
            burst(&mut port, &mut sends, 32, b"burst")?;
            (0..buffers).try_for_each(|_| port.receive(&mut ring).map(drop))?;
            check!(!port.receiver.has_completion());
            ring.top_up()?;
        }
        Ok(())
    }

    #[test]
    fn buffers_are_not_posted_to_a_failed_queue_pair() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.recv_ring(LAYOUT, 4, 4)?;
        port.receiver.qp.fail()?;
        for _ in 0..4 {
            check!(port
                .receiver
                .next(|it| it.status() == Status::Flushed && ring.complete(it).is_none())?);
        }
        ring.refill()?;
        check!(!port.receiver.has_completion());
        Ok(())
    }

    #[test]
    fn a_ring_must_fit_its_queue_and_its_pool() -> Result {
        let port = Loopback::new()?;
        for (layout, most) in [
            (Layout { pages: 2, ..LAYOUT }, 4),
            (
                Layout {
                    page_size: 2 * PAGE,
                    ..LAYOUT
                },
                4,
            ),
            (
                Layout {
                    head: 129,
                    ..LAYOUT
                },
                4,
            ),
            (LAYOUT, 129),
        ] {
            check!(port.recv_ring(layout, 4, most).err() == Some(EINVAL));
        }
        Ok(())
    }
}
