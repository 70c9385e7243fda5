// SPDX-License-Identifier: GPL-2.0

//! Explaining a refused join.

mod common;

use proptest::prelude::*;
use proto::{
    address::{Gid, PKey},
    diagnosis::Cause,
    member_record::{self, Answer},
    rate::Rate,
};

const PKEY: PKey = PKey::new(1);

/// The cause on a 1X DDR port with an MTU of 2048, given the SA's status and two codes.
fn cause(status: u16, mtu: u8, rate: u8) -> String {
    let mut answer = member_record::query(Gid::broadcast(PKEY), None);
    answer[4..6].copy_from_slice(&status.to_be_bytes());
    (answer[94], answer[98]) = (0x80 | mtu, 0x80 | rate);
    Cause::of_refusal(Answer::parse(&answer), PKEY, 2048, Rate::from_verbs(2, 1)).to_string()
}

#[test]
fn the_record_names_the_cause() {
    assert_eq!(
        cause(0x300, 0, 0),
        "partition 0x8001 has no broadcast group, or the SA does not admit this port to it"
    );
    assert_eq!(
        cause(0, 5, 2),
        "the group's MTU, 4096, is above the port's, 2048"
    );
    assert_eq!(
        cause(0, 4, 3),
        "the group's rate, 10 Gb/s, is above the port's, 5 Gb/s"
    );
    assert_eq!(cause(0, 4, 5), "the SA refused");
    assert_eq!(cause(0x200, 5, 3), "the SA refused");
    assert_eq!(cause(0x00c, 0, 0), "the SA does not answer");
}

#[test]
fn no_answer_blames_a_port_that_suffices() {
    common::check(any::<(u8, u8)>(), |(mtu, rate)| {
        let mut answer = [0; 256];
        (answer[94], answer[98]) = (mtu, rate);
        assert_eq!(
            Cause::of_refusal(Answer::parse(&answer), PKEY, 4096, Rate::from_verbs(256, 8)),
            Cause::Refused
        );
    });
}
