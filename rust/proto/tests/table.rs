// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of the table of peers and groups.

use proto::{
    address::{Destination, Gid, Qpn},
    table::{self, KeyedHash, LastBucket, Population, BUCKETS, MAX_GROUPS, MAX_PEERS},
};
use std::{
    cell::Cell,
    collections::BTreeSet,
    hash::{DefaultHasher, Hasher},
};

const PEER: u128 = 0xfe80 << 112;
const GROUP: u128 = 0xff12 << 112;

/// The standard library's SipHash, in place of the kernel's.
#[derive(Default)]
struct Sip {
    secret: u64,
    hashes: Cell<u32>,
}

impl KeyedHash for Sip {
    fn hash(&self, gid: u128, qpn: u32) -> u32 {
        self.hashes.set(self.hashes.get() + 1);
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.secret);
        hasher.write_u128(gid);
        hasher.write_u32(qpn);
        hasher.finish() as u32
    }
}

fn key(prefix: u128, number: u32) -> Destination {
    Destination {
        gid: Gid::from_bytes((prefix | u128::from(number)).to_be_bytes()),
        qpn: Qpn::MULTICAST,
    }
}

fn many_hosts(number: u32) -> Destination {
    key(PEER, 1 + number * 8)
}

fn one_host(number: u32) -> Destination {
    Destination {
        qpn: Qpn::new(0x48 + number),
        ..key(PEER, 1)
    }
}

fn fill(population: &mut Population, prefix: u128) -> u32 {
    let fits = |number: &u32| population.add(&key(prefix, *number));
    (0..2 * MAX_PEERS).take_while(fits).count() as u32
}

#[test]
fn peers_and_groups_have_a_limit_each() {
    let mut population = Population::default();
    assert_eq!(fill(&mut population, PEER), MAX_PEERS);
    assert_eq!(fill(&mut population, GROUP), MAX_GROUPS);

    population.remove(&key(GROUP, 7));
    assert!(!population.add(&key(PEER, MAX_PEERS)));
    assert!(population.add(&key(GROUP, MAX_GROUPS)));
}

#[test]
fn a_refused_entry_takes_no_room() {
    let mut population = Population::default();
    fill(&mut population, GROUP);
    assert!(!population.add(&key(GROUP, MAX_GROUPS)));
    (0..MAX_GROUPS).for_each(|number| population.remove(&key(GROUP, number)));
    assert_eq!(population, Population::default());
}

#[test]
fn a_run_of_look_ups_hashes_once() {
    let (hasher, mut last) = (Sip::default(), LastBucket::default());
    for peer in [0, 0, 0, 1, 1, 1].map(many_hosts) {
        assert_eq!(
            last.of(&hasher, &peer),
            table::bucket(&Sip::default(), &peer)
        );
    }
    assert_eq!(hasher.hashes.get(), 2);
}

#[test]
fn look_ups_stay_flat_at_10_000_peers() {
    let populations = [many_hosts as fn(u32) -> Destination, one_host].repeat(20);
    for (secret, peer) in (0..).zip(populations) {
        let hasher = Sip {
            secret,
            ..Sip::default()
        };
        let (mut chains, mut steps) = (vec![0; BUCKETS], 0);
        for number in 0..10_000 {
            let chain = &mut chains[table::bucket(&hasher, &peer(number))];
            *chain += 1;
            assert!(*chain <= 12);
            steps += *chain;
        }
        assert!(steps < 17_000, "{steps} steps to find 10,000 peers");
    }
}

#[test]
fn a_rack_of_similar_peers_shares_few_steering_slots() {
    for peer in [many_hosts, one_host] {
        let slots: BTreeSet<_> = (0..64)
            .map(|number| table::steering_slot(&peer(number)))
            .collect();
        assert!(slots.len() >= 60, "{} slots for 64 peers", slots.len());
        assert!(slots.last() < Some(&table::STEERING_SLOTS));
    }
}
