// SPDX-License-Identifier: GPL-2.0

//! Both ends of a connection, against any order of events.

mod common;

use proptest::{collection::vec, prelude::*, sample::select};
use proto::{
    inbound::{self, Inbound, DRAIN_MS, IDLE_MS},
    outbound::{self, Outbound, Phase},
    time::{Progress, Time},
};

#[test]
fn the_sender_holds_one_queue_pair_backs_off_and_always_reconnects() {
    use outbound::{Action, Event::*};

    let others = select(vec![
        Traffic,
        Traffic,
        Turn,
        Turn,
        Established,
        Disable,
        Tick,
        Tick,
    ]);
    let event = prop_oneof![1 => any::<u32>().prop_map(Failed), 4 => others];
    let pause = prop_oneof![4 => 0..300u32, 1 => 0..40_000u32];
    common::check(vec((event, pause), 0..100), |events| {
        let (mut state, mut now, mut held, mut not_before) =
            (Outbound::default(), Time(0), false, Time(0));
        let recovery = [(Tick, 4000), (Traffic, 0), (Turn, 0), (Established, 0)];
        for (event, pause) in events.into_iter().chain(recovery) {
            now = now.after(pause);
            let before = state.phase();
            match state.step(event, now) {
                Some(Action::Request) => {
                    assert!(!std::mem::replace(&mut held, true) && now >= not_before)
                }
                Some(Action::Close) => {
                    assert!(std::mem::take(&mut held));
                    not_before = now.after(187);
                }
                None => {}
            }
            if matches!(event, Disable) {
                not_before = now;
            }
            assert_eq!(
                held,
                matches!(state.phase(), Phase::Requested(_) | Phase::Open(_))
            );
            match state.phase() {
                Phase::Open(_) => assert!(matches!(before, Phase::Requested(_) | Phase::Open(_))),
                Phase::Idle => {}
                // No packet waits without a timer that ends the wait.
                _ if state.holds_packets() => assert!(state.deadline().unwrap() <= now.after(3000)),
                _ => {}
            }
        }
        assert!(matches!(state.phase(), Phase::Open(_)));
    });
}

/// Requests to a peer that fails each after `latency`: when each was sent, and when large packets
/// first stopped waiting.
fn requests(latency: u32) -> (Vec<u64>, u64) {
    use outbound::{Action, Event::*};

    let (mut state, mut sent, mut gave_up) = (Outbound::default(), Vec::new(), None);
    for now in (0..300_000).step_by(10).map(Time) {
        if sent
            .last()
            .is_some_and(|&at| now == Time(at).after(latency))
        {
            state.step(Failed(0), now);
        }
        for event in [Tick, Traffic, Turn] {
            if state.step(event, now) == Some(Action::Request) {
                sent.push(now.0);
            }
        }
        gave_up = gave_up.or((!state.holds_packets()).then_some(now.0));
    }
    (sent, gave_up.unwrap())
}

#[test]
fn a_peer_that_refuses_is_asked_ever_less_often() {
    let (sent, gave_up) = requests(10);
    let gaps: Vec<_> = sent.windows(2).map(|pair| pair[1] - pair[0] - 10).collect();
    assert_eq!(gaps[..7], [250, 500, 1000, 2000, 4000, 4000, 4000]);
    assert_eq!(gave_up, 1790);
}

#[test]
fn large_packets_wait_three_seconds_for_a_peer_that_ignores_us() {
    let (sent, gave_up) = requests(9000);
    assert_eq!(gave_up, 3000);
    assert!(sent.len() <= 25);
}

#[test]
fn the_receiver_drains_in_order_and_is_destroyed_once() {
    use inbound::{Action::*, Event::*};

    let event = select(vec![
        Traffic,
        Traffic,
        End,
        LastReceive,
        Drained,
        Tick,
        Tick,
    ]);
    let pause = prop_oneof![8 => 0..2000u32, 1 => 0..600_000u32];
    common::check(
        (any::<bool>(), vec((event, pause), 0..40)),
        |(shared, events)| {
            let (mut state, mut now, mut done, mut began) =
                (Inbound::new(Time(0)), Time(0), Vec::new(), None);
            // Only a queue pair on a shared queue reports a last receive.
            let events = events
                .into_iter()
                .filter(|(event, _)| shared || !matches!(event, LastReceive));
            for (event, pause) in events.chain([(Tick, IDLE_MS), (Tick, DRAIN_MS)]) {
                now = now.after(pause);
                let Some(action) = state.step(event, shared, now) else {
                    continue;
                };
                let overdue = now >= began.get_or_insert(now).after(DRAIN_MS);
                if action == Destroy && shared {
                    assert!(overdue || (matches!(event, Drained) && done.last() == Some(&Mark)));
                }
                done.push(action);
            }
            assert_eq!(state, Inbound::Closed);
            match done[..] {
                [Destroy] => assert!(!shared),
                [Flush, Mark, Destroy] | [Mark, Destroy] | [Flush, Destroy] => assert!(shared),
                _ => panic!("{done:?}"),
            }
        },
    );
}

#[test]
fn traffic_keeps_a_connection_and_silence_ends_it() {
    use inbound::{Action, Event::*};

    let (mut state, spoke) = (Inbound::new(Time(0)), Time(500_000));
    state.step(Traffic, false, spoke);
    assert_eq!(state.step(Tick, false, spoke.after(IDLE_MS - 1)), None);
    assert_eq!(
        state.step(Tick, false, spoke.after(IDLE_MS)),
        Some(Action::Destroy)
    );
}

#[test]
fn a_ring_has_stalled_only_if_it_holds_work_and_completes_none() {
    common::check(
        vec((0..2u64, prop::bool::weighted(0.2), 0..2500u32), 0..60),
        |readings| {
            let (mut watch, mut now, mut posted, mut completed) =
                (Progress::default(), Time(0), 0, 0);
            let mut stuck_since = None;
            for (sent, completes, pause) in readings {
                now = now.after(pause);
                posted += sent;
                if completes && completed < posted {
                    (completed, stuck_since) = (completed + 1, None);
                }
                stuck_since = stuck_since.or((completed < posted).then_some(now));
                let expected =
                    stuck_since.is_some_and(|since| now >= since.after(Progress::PATIENCE_MS));
                assert_eq!(watch.stalled(posted, completed, now), expected);
            }
        },
    );
}
