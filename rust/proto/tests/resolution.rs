// SPDX-License-Identifier: GPL-2.0

//! The link, group and path machines, against any order of events.

mod common;

use proptest::{collection::vec, prelude::*, sample::select};
use proto::{
    address::{Gid, Lid, PKey},
    group::{self, Group, Phase, Role},
    link::{self, Endpoint, Link, Partition},
    path::{self, Hint, Path, Trust, MAX_QUERIES},
    time::{Failure, Time},
};

const FAILURES: [Failure; 4] = [
    Failure::NotReady,
    Failure::Refused,
    Failure::Silent,
    Failure::Local,
];

#[test]
fn the_link_starts_and_stops_everything_once_and_in_order() {
    use link::Event::*;

    let partition = (0..2u16).prop_map(|index| Partition {
        pkey: PKey::new(1),
        index,
    });
    let endpoint = (1..3u32).prop_map(|lid| Endpoint {
        lid: Lid(lid),
        gid: Gid::from_bytes([1; 16]),
    });
    let survey =
        (prop::option::of(partition), prop::option::of(endpoint)).prop_map(|(p, e)| Surveyed(p, e));
    let event = prop_oneof![
        survey,
        select(vec![Open, Open, Close, PortLost, Joined, Reset])
    ];
    common::check(vec(event, 0..60), |events| {
        let (mut link, mut queues, mut fabric, mut joined) = (Link::Closed, None, None, false);
        for event in events.into_iter().chain([Close]) {
            let was_open = link != Link::Closed;
            let actions = link.step(event);
            assert!(!actions.detach || fabric.take().is_some());
            assert!(!actions.stop || (queues.take().is_some() && fabric.is_none()));
            assert!(actions
                .start
                .is_none_or(|partition| queues.replace(partition).is_none()));
            assert!(actions
                .attach
                .is_none_or(|endpoint| fabric.replace(endpoint).is_none()));
            assert_eq!((queues, fabric), (link.partition(), link.endpoint()));
            assert!(queues.is_some() || fabric.is_none());
            joined =
                fabric.is_some() && actions.attach.is_none() && (joined || matches!(event, Joined));
            assert_eq!(matches!(link, Link::Ready(..)), joined);
            if let (true, Surveyed(partition, endpoint)) = (was_open, event) {
                assert_eq!((queues, fabric), (partition, partition.and(endpoint)));
            }
        }
        assert_eq!((queues, fabric), (None, None));
    });
}

#[test]
fn a_group_holds_one_request_and_always_gets_joined() {
    use group::{Action, Event::*};

    let failed =
        (select(&FAILURES[..]), any::<u32>()).prop_map(|(why, entropy)| Failed(why, entropy));
    let event = prop_oneof![1 => failed, 3 => select(vec![Subscribe, Traffic, Turn, Turn, Joined, Lost, Deleted, Hurry, Tick])];
    common::check(vec((event, 0..3000u32), 0..80), |events| {
        let (mut group, mut now, mut held, mut subscribed) =
            (Group::default(), Time(0), None, false);
        let recovery = [(Tick, 8000), (Traffic, 0), (Turn, 0), (Joined, 0)];
        for (event, pause) in events.into_iter().chain(recovery) {
            now = now.after(pause);
            subscribed |= matches!(event, Subscribe);
            match group.step(event, now) {
                Some(Action::Join(role)) => assert_eq!(held.replace(role), None),
                Some(Action::Leave) => assert!(held.take().is_some()),
                None => {}
            }
            let registered = matches!(group.phase(), Phase::Joining | Phase::Member);
            assert_eq!(held, registered.then_some(group.role()));
            assert_eq!(group.role() == Role::Full, subscribed);
            assert!(!subscribed || group.phase() != Phase::Idle);
        }
        assert_eq!(group.phase(), Phase::Member);
    });
}

#[test]
fn a_refused_send_only_join_falls_back_and_then_rests() {
    use group::{Action::Join, Event::*};

    let (mut group, mut now) = (Group::default(), Time(0));
    group.step(Traffic, now);
    for role in [Role::SendOnlyFull, Role::SendOnly].repeat(2) {
        assert!(group.holds_packets());
        now = now.after(1000);
        group.step(Tick, now);
        assert_eq!(group.step(Turn, now), Some(Join(role)));
        group.step(Failed(Failure::Refused, 0), now);
    }
    assert!(!group.holds_packets());
    group.step(Tick, now.after(8000));
    assert_eq!(group.phase(), Phase::Idle);
}

#[test]
fn only_a_non_member_leaves_a_deleted_group_and_it_pauses_before_it_returns() {
    use group::{Action::*, Event::*};

    let now = Time(0);
    let after = |events: &[group::Event]| {
        let mut group = Group::default();
        for &event in events {
            group.step(event, now);
        }
        group
    };
    for first in [Subscribe, Traffic] {
        let mut full_member = after(&[first, Turn, Joined]);
        assert_eq!(full_member.step(Deleted, now), None);
        assert_eq!(full_member.phase(), Phase::Member);
    }
    let mut group = after(&[Traffic, Turn, Failed(Failure::Refused, 0), Turn, Joined]);
    assert_eq!(group.step(Deleted, now), Some(Leave));
    group.step(Tick, now);
    assert_eq!(group.step(Turn, now), None);
    let later = group.deadline().unwrap();
    group.step(Tick, later);
    assert_eq!(group.step(Turn, later), Some(Join(Role::SendOnlyFull)));
}

#[test]
fn a_path_holds_one_query_and_trusts_an_answer_for_a_second() {
    use path::Event::*;

    let failed =
        (select(&FAILURES[..]), any::<u32>()).prop_map(|(why, entropy)| Failed(why, entropy));
    let event =
        prop_oneof![1 => failed, 4 => select(vec![Traffic, Turn, Answered, Doubt, Moved, Tick])];
    common::check(vec((event, 0..700u32), 0..80), |events| {
        let (mut path, mut now, mut asking, mut not_before) =
            (Path::default(), Time(0), false, Time(0));
        let recovery = [(Tick, 8000), (Traffic, 0), (Turn, 0), (Answered, 0)];
        for (event, pause) in events.into_iter().chain(recovery) {
            now = now.after(pause);
            match (event, asking) {
                (Answered, true) => (asking, not_before) = (false, now.after(1000)),
                (Failed(..), true) => (asking, not_before) = (false, now.after(50)),
                _ => {}
            }
            if path.step(event, now) {
                assert!(!asking && now >= not_before);
                asking = true;
            }
            assert_eq!(asking, matches!(path, Path::Asking(_)));
        }
        assert!(matches!(path, Path::Known(_)));
    });
}

#[test]
fn back_off_grows_to_a_limit_and_is_jittered() {
    common::check(any::<(u8, u32)>(), |(failures, entropy)| {
        let (count, Time(delay)) = Failure::Silent.retry(failures, Time(0), entropy);
        let nominal = (250 << failures.min(5)).min(8000);
        assert!(count > 0 && (nominal * 3 / 4..=nominal).contains(&delay));
        let (count, Time(delay)) = Failure::NotReady.retry(failures, Time(0), entropy);
        assert!(count == failures && delay < 100);
    });
    let delays: std::collections::BTreeSet<_> = (0..100)
        .map(|n| Failure::Silent.retry(3, Time(0), n).1)
        .collect();
    assert_eq!(delays.len(), 100);
}

/// The queries in each of 60 seconds, when 10,000 peers all have traffic all the time and the SA
/// gives `outcome` after `latency` milliseconds.
fn queries_per_second(latency: u32, outcome: Option<Failure>) -> Vec<u32> {
    use path::Event::*;

    let (mut peers, mut seconds) = (vec![(Path::default(), Time(0)); 10_000], vec![0; 60]);
    let (mut asking, mut entropy) = (0, 1u32);
    for now in (0..60_000).step_by(50).map(Time) {
        for (path, due) in &mut peers {
            if matches!(path, Path::Asking(_)) && now >= *due {
                entropy = entropy.wrapping_mul(1664525).wrapping_add(1013904223);
                path.step(outcome.map_or(Answered, |why| Failed(why, entropy)), now);
                asking -= 1;
            }
            path.step(Tick, now);
            path.step(Traffic, now);
            if asking < MAX_QUERIES && path.step(Turn, now) {
                (*due, asking) = (now.after(latency), asking + 1);
                seconds[now.0 as usize / 1000] += 1;
            }
        }
    }
    let (total, peak) = (seconds.iter().sum::<u32>(), seconds.iter().max().unwrap());
    println!("{outcome:?} after {latency} ms: {total} queries, at most {peak} a second");
    seconds
}

#[test]
fn ten_thousand_peers_cost_one_query_each() {
    let seconds = queries_per_second(50, None);
    assert_eq!(seconds.iter().sum::<u32>(), 10_000);
    assert_eq!(seconds.into_iter().max(), Some(640));
}

#[test]
fn a_silent_or_refusing_sa_is_not_stormed() {
    assert!(queries_per_second(2200, Some(Failure::Silent))
        .iter()
        .all(|&count| count <= 32));
    assert!(queries_per_second(50, Some(Failure::Refused))
        .iter()
        .all(|&count| count <= 640));
}

#[test]
fn a_peer_that_is_heard_from_a_new_lid_is_asked_for_at_once_however_long_it_was_gone() {
    use path::Event::*;

    let (mut state, mut now) = (Path::default(), Time(0));
    for _ in 0..10 {
        now = state.deadline().unwrap_or(now);
        for event in [Tick, Traffic, Turn, Failed(Failure::Refused, 0)] {
            state.step(event, now);
        }
    }
    assert_eq!(state.deadline(), Some(now.after(8000)));
    state.step(Moved, now);
    state.step(Tick, now.after(250));
    assert!(state.step(Turn, now.after(250)));

    // An answer is trusted for a second, whatever is heard.
    state.step(Answered, now.after(300));
    for _ in 0..2 {
        state.step(Moved, now.after(400));
        assert_eq!(state.deadline(), Some(now.after(1300)));
    }
}

/// The seconds of an hour at which a hint that comes every second makes us ask.
fn queries_for(hint: Hint) -> Vec<u64> {
    let mut trust = Trust::new(Time(0));
    let mut asks = |second: &u64| {
        let now = Time(second * 1000);
        trust.hint(hint, now);
        let asks = !trust.holds();
        if asks {
            trust = trust.confirmed(now);
        }
        asks
    };
    (0..3600).filter(&mut asks).collect()
}

#[test]
fn hints_that_prove_wrong_are_heeded_ever_less() {
    assert_eq!(queries_for(Hint::RepeatedProbe)[..5], [1, 5, 21, 85, 149]);
    assert_eq!(queries_for(Hint::NewPeer), [60, 300, 1260]);
}

#[test]
fn a_doubt_is_heeded_at_once_and_so_are_the_hints_after_it() {
    let mut trust = Trust::new(Time(0));
    for second in 1..100 {
        trust.hint(Hint::RepeatedProbe, Time(second * 100_000));
        trust = trust.confirmed(Time(second * 100_000));
    }
    trust.doubt();
    assert!(!trust.holds());
    trust = trust.confirmed(Time(10_000_000));
    trust.hint(Hint::RepeatedProbe, Time(10_001_000));
    assert!(!trust.holds());
}
