// SPDX-License-Identifier: GPL-2.0

//! What the table of routes does with packets, and in which order it lets them go.

use crate::{
    counters::Counter,
    driver::datapath::routes::{
        ConnectionId, ConnectionRoute, MissPolicy, Need, NextHop, Report, Routes, Successor,
        Verdict,
    },
    loopback::{waker, Loopback},
};
use kernel::{prelude::*, sync::Arc};
use kext::dma::Source;
use net::skb::{List, Skb};
use proto::address::{Destination, Gid, Lid, Qpn};

const PEER: Destination = Destination {
    gid: Gid::from_bytes([0xfe; 16]),
    qpn: Qpn::new(0x48),
};
const SMALL: Need = Need {
    size: 2044,
    datagram_mtu: 2044,
    connectable: false,
    lane: None,
};
const LARGE: Need = Need {
    size: 9000,
    connectable: true,
    ..SMALL
};
const CONNECTION: ConnectionId = ConnectionId {
    channel: 3,
    tag: 300,
    mtu: 9000,
};
const HOLD: MissPolicy = MissPolicy {
    hold: true,
    report: false,
};
const DROP: MissPolicy = MissPolicy {
    hold: false,
    report: false,
};

/// Offers a packet of one byte.
fn offer(routes: &Routes, need: Need, queue: u16, byte: u8) -> Result<Result<Verdict, Counter>> {
    Ok(routes.decide(PEER, need, Skb::for_test(&[byte], queue)?))
}

fn parks(routes: &Routes, need: Need, queue: u16, byte: u8) -> Result<bool> {
    Ok(matches!(
        offer(routes, need, queue, byte)?,
        Ok(Verdict::Parked)
    ))
}

fn drops(routes: &Routes, need: Need, cause: Counter) -> Result<bool> {
    Ok(offer(routes, need, 0, 0)?.err() == Some(cause))
}

fn holds(mut list: List, bytes: &[u8]) -> bool {
    let packets = core::iter::from_fn(|| list.pop());
    packets.map(|skb| skb.head()[0]).eq(bytes.iter().copied())
}

/// Whether the last of `bytes` goes, behind the others.
fn sends(routes: &Routes, need: Need, queue: u16, bytes: &[u8]) -> Result<bool> {
    let verdict = offer(routes, need, queue, bytes[bytes.len() - 1])?;
    Ok(if let Ok(Verdict::Send(list, _)) = verdict {
        holds(list, bytes)
    } else {
        false
    })
}

/// Whether a packet could go without the lock, as the table says when it lets one go.
fn is_open(routes: &Routes, need: Need) -> Result<bool> {
    Ok(matches!(offer(routes, SMALL, 9, 0)?, Ok(Verdict::Send(_, state)) if state.lets_pass(need)))
}

fn resolve(port: &Loopback, routes: &Routes) -> Result {
    let next_hop = NextHop::new(
        PEER,
        Some((
            kernel::sync::Arc::new(port.foreign_handle()?, GFP_KERNEL)?,
            Lid(7),
        )),
    )?;
    routes.update(&PEER, Some(next_hop), HOLD, None);
    Ok(())
}

/// A table in which the peer has a path, and nothing waits.
fn resolved(port: &Loopback) -> Result<Arc<Routes>> {
    let routes = Routes::new(waker()?)?;
    check!(parks(&routes, SMALL, 0, 0)? && routes.take_report().is_some());
    resolve(port, &routes)?;
    check!(holds(routes.take_released(&PEER, 0), &[0]));
    Ok(routes)
}

fn connect(routes: &Routes, id: Option<ConnectionId>, miss: MissPolicy) {
    routes.update(&PEER, None, HOLD, Some(ConnectionRoute { id, miss }));
}

#[kunit_tests(ipoib_routes)]
mod tests {
    use super::*;

    #[test]
    fn a_new_peer_is_reported_once_and_has_a_limit() -> Result {
        let routes = Routes::new(waker()?)?;
        for byte in 0..64 {
            check!(parks(&routes, SMALL, 0, byte)?);
        }
        check!(drops(&routes, SMALL, Counter::TxBacklogFull)?);
        check!(routes.take_report() == Some((PEER, Report::New)) && routes.take_report().is_none());
        check!(routes.parked(&PEER) == 64 && routes.remove(&PEER, false) == Some(64));
        Ok(())
    }

    #[test]
    fn a_management_queue_pair_gets_no_route() -> Result {
        let routes = Routes::new(waker()?)?;
        let key = Destination {
            qpn: Qpn::new(1),
            ..PEER
        };
        let verdict = routes.decide(key, SMALL, Skb::for_test(b"x", 0)?);
        check!(verdict.err() == Some(Counter::TxMalformed) && routes.take_report().is_none());
        Ok(())
    }

    #[test]
    fn no_packet_overtakes_a_released_one_of_its_queue() -> Result {
        let port = Loopback::new()?;
        let routes = Routes::new(waker()?)?;
        for (queue, byte) in [(0, 1), (1, 2), (0, 3), (1, 4)] {
            check!(parks(&routes, SMALL, queue, byte)?);
        }
        resolve(&port, &routes)?;
        check!(sends(&routes, SMALL, 0, &[1, 3, 5])? && !is_open(&routes, SMALL)?);
        check!(routes.next_released_queue(&PEER) == Some(1));
        check!(holds(routes.take_released(&PEER, 1), &[2, 4]) && is_open(&routes, SMALL)?);
        Ok(())
    }

    #[test]
    fn a_peer_without_a_path_drops_once_it_is_told_to() -> Result {
        let routes = Routes::new(waker()?)?;
        check!(parks(&routes, SMALL, 0, 1)?);
        routes.update(&PEER, None, DROP, None);
        check!(holds(routes.take_released(&PEER, 0), &[1]));
        check!(drops(&routes, SMALL, Counter::TxUnresolved)?);
        Ok(())
    }

    #[test]
    fn a_large_packet_waits_for_its_connection() -> Result {
        let port = Loopback::new()?;
        let routes = resolved(&port)?;
        check!(is_open(&routes, SMALL)? && !is_open(&routes, LARGE)?);
        check!(parks(&routes, LARGE, 0, 1)? && parks(&routes, LARGE, 0, 2)?);
        check!(
            routes.take_report() == Some((PEER, Report::Connectable))
                && routes.take_report().is_none()
        );
        check!(sends(&routes, Need { size: 100, ..LARGE }, 0, &[3])?);
        connect(&routes, Some(CONNECTION), HOLD);
        check!(sends(&routes, LARGE, 0, &[1, 2, 4])? && is_open(&routes, LARGE)?);
        connect(&routes, None, DROP);
        check!(matches!(
            offer(&routes, LARGE, 0, 5)?,
            Ok(Verdict::Unconnected(_))
        ));
        check!(routes.take_oversize().is_empty());
        Ok(())
    }

    #[test]
    fn an_oversize_packet_is_kept_with_the_mtu_that_it_exceeds() -> Result {
        let port = Loopback::new()?;
        let routes = resolved(&port)?;
        connect(&routes, Some(CONNECTION), HOLD);
        check!(drops(
            &routes,
            Need {
                size: 2045,
                ..SMALL
            },
            Counter::TxOversize
        )?);
        check!(drops(
            &routes,
            Need {
                size: 9001,
                ..LARGE
            },
            Counter::TxOversize
        )?);
        let mut oversize = routes.take_oversize();
        check!(core::iter::from_fn(|| oversize.pop())
            .map(|skb| skb.note())
            .eq([2044, 9000]));
        Ok(())
    }

    #[test]
    fn the_backlog_of_a_closed_connection_goes_first() -> Result {
        let port = Loopback::new()?;
        let routes = resolved(&port)?;
        connect(&routes, Some(CONNECTION), HOLD);
        let mut backlog = List::default();
        backlog.push(Skb::for_test(&[1], 0)?);
        let instead = ConnectionRoute {
            id: None,
            miss: HOLD,
        };
        check!(
            routes.disconnect(&PEER, Successor::Connection(instead), || core::mem::take(
                &mut backlog
            )) == 0
        );
        check!(!is_open(&routes, SMALL)? && sends(&routes, SMALL, 0, &[1, 2])?);
        Ok(())
    }

    #[test]
    fn a_sweep_spares_a_route_that_is_in_use() -> Result {
        let port = Loopback::new()?;
        let routes = resolved(&port)?;
        check!(routes.remove(&PEER, true).is_none());
        check!(routes.sweep(&PEER) && !routes.sweep(&PEER));
        check!(routes.remove(&PEER, true) == Some(0) && routes.counters(&PEER).is_none());
        Ok(())
    }

    #[test]
    fn a_peer_that_speaks_from_another_port_is_reported() -> Result {
        let port = Loopback::new()?;
        let routes = resolved(&port)?;
        routes.set_lmc(1);
        routes.heard(PEER, Lid(6));
        check!(routes.take_report().is_none());
        routes.heard(PEER, Lid(8));
        check!(routes.take_report() == Some((PEER, Report::Moved)));
        Ok(())
    }
}
