// SPDX-License-Identifier: GPL-2.0

//! What a send ring posts, signals and frees.

use crate::loopback::{Loopback, LAYOUT};
use kernel::prelude::*;
use net::skb::Skb;
use rdma::send::{Offload, Part, Plan, Recipient, SendRing, LARGE_COPY};

fn send_copy(port: &Loopback, ring: &mut SendRing<Skb>, byte: u8) -> Result {
    ring.send_copy(Some(port.recipient()), 8, |cell| {
        cell.fill(byte);
        Ok(())
    })
}

#[kunit_tests(ipoib_send_ring)]
mod tests {
    use super::*;

    #[test]
    fn one_completion_frees_a_chain_in_order() -> Result {
        let mut port = Loopback::new()?;
        let mut buffers = port.recv_ring(LAYOUT, 8, 8)?;
        let mut ring = port.send_ring(8)?;
        for len in [10, 20, 30] {
            port.send(&mut ring, &[len; 30][..len.into()])?;
        }
        check!(!port.receiver.has_completion());
        ring.flush();
        check!((ring.room(), ring.message_count()) == (5, 3));
        check!(port.complete(&mut ring)? == [(10, true), (20, true), (30, true)]);
        check!((ring.room(), ring.message_count(), ring.awaited()) == (8, 0, 0));
        for len in [10, 20, 30] {
            check!(*port.receive(&mut buffers)? == [len; 30][..len.into()]);
        }
        Ok(())
    }

    #[test]
    fn a_full_ring_refuses_and_then_wraps() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.send_ring(3)?;
        for _ in 0..5 {
            (0..3).try_for_each(|_| port.send(&mut ring, b"full"))?;
            check!(port.send(&mut ring, b"more") == Err(ENOBUFS) && !ring.is_broken());
            ring.flush();
            check!(port.complete(&mut ring)? == [(4, true); 3]);
        }
        Ok(())
    }

    #[test]
    fn each_segment_has_its_prefix_and_its_share() -> Result {
        let mut port = Loopback::new()?;
        let mut buffers = port.recv_ring(LAYOUT, 8, 8)?;
        let mut ring = port.send_ring(8)?;
        let plan = Plan {
            requests: 3,
            start: 2,
            packets: 3,
            bytes: 99,
        };
        let message = Skb::for_test(b"--aaabbbc", 0)?;
        ring.send(
            message,
            Some(port.recipient()),
            plan,
            |skb, index, prefix| {
                prefix[..4].fill(b'0' + index as u8);
                let bytes = 2 + 3 * index..skb.len().min(5 + 3 * index);
                Part {
                    prefix: 4,
                    bytes,
                    offload: Offload::None,
                }
            },
        )?;
        ring.flush();
        check!((ring.in_flight(), ring.message_count()) == (3, 1));
        check!(port.complete(&mut ring)? == [(99, true)]);
        for segment in [&b"0000aaa"[..], b"1111bbb", b"2222c"] {
            check!(*port.receive(&mut buffers)? == *segment);
        }
        Ok(())
    }

    #[test]
    fn one_copy_in_32_is_signalled() -> Result {
        let mut port = Loopback::new()?;
        let mut buffers = port.recv_ring(LAYOUT, 32, 32)?;
        let mut ring = port.send_ring(128)?;
        for byte in 0..32 {
            check!(ring.awaited() == 0 && !port.sender.has_completion());
            send_copy(&port, &mut ring, byte)?;
            ring.flush();
            check!(port.receive(&mut buffers)? == [byte; 8]);
        }
        check!(port.complete(&mut ring)?.is_empty() && ring.room() == 128);
        Ok(())
    }

    #[test]
    fn a_large_copy_keeps_its_cell_until_it_completes() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.send_ring(128)?;
        let copy = |port: &Loopback, ring: &mut SendRing<Skb>, len| {
            let queued = ring.send_copy(Some(port.recipient()), len, |_| Ok(()));
            ring.flush();
            queued
        };
        check!(copy(&port, &mut ring, LARGE_COPY + 1) == Err(EMSGSIZE));
        for _ in 0..16 {
            copy(&port, &mut ring, LARGE_COPY)?;
        }
        check!(copy(&port, &mut ring, LARGE_COPY) == Err(ENOBUFS));
        check!(port.complete(&mut ring)?.is_empty() && ring.room() == 128 - 8);
        copy(&port, &mut ring, LARGE_COPY)
    }

    #[test]
    fn every_request_is_signalled_where_the_order_is_free() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.send_ring(8)?;
        ring.expect_any_order()?;
        send_copy(&port, &mut ring, 0)?;
        port.send(&mut ring, b"1")?;
        port.send(&mut ring, b"22")?;
        ring.flush();
        check!(ring.expect_any_order() == Err(EBUSY));
        check!(port.complete(&mut ring)?.is_empty());
        check!(port.complete(&mut ring)? == [(1, true)]);
        check!(port.complete(&mut ring)? == [(2, true)]);
        Ok(())
    }

    #[test]
    fn a_failure_spares_the_sends_before_it() -> Result {
        let mut port = Loopback::new()?;
        let mut ring = port.send_ring(8)?;
        port.send(&mut ring, b"good")?;
        port.send(&mut ring, &KVec::from_elem(0, 5000, GFP_KERNEL)?)?;
        port.send(&mut ring, b"flushed")?;
        ring.flush();
        check!(port.complete(&mut ring)? == [(4, true), (5000, false)]);
        check!(port.complete(&mut ring)? == [(7, false)]);
        Ok(())
    }

    #[test]
    fn a_completion_of_another_ring_frees_nothing() -> Result {
        let mut port = Loopback::new()?;
        let (mut ring, mut other) = (port.send_ring(8)?, port.send_ring(8)?);
        port.send(&mut other, b"first")?;
        other.flush();
        port.send(&mut ring, b"second")?;
        ring.flush();
        check!(!port
            .sender
            .next(|completion| ring.complete(completion, |_, _| {}))?);
        check!(ring.message_count() == 1);
        Ok(())
    }

    #[test]
    fn a_datagram_needs_a_handle_that_the_ring_can_keep() -> Result {
        let port = Loopback::new()?;
        let mut ring = port.send_ring(8)?;
        let foreign = port.foreign_handle()?;
        let to = Recipient {
            ah: &foreign,
            ..port.recipient()
        };
        check!(ring.send_copy(Some(to), 8, |_| Ok(())) == Err(EXDEV));
        check!(ring.send_copy(None, 8, |_| Ok(())) == Err(EDESTADDRREQ));
        check!(ring.room() == 8);
        Ok(())
    }
}
