// SPDX-License-Identifier: GPL-2.0

//! Asking the subnet administrator whether a membership still stands.

use proto::{
    address::{Gid, Lid},
    member_record::{query, Answer},
};

#[test]
fn a_query_selects_by_what_it_is_given() {
    let (group, member) = (Gid::from_bytes([0xff; 16]), Gid::from_bytes([0xfe; 16]));
    for (member, mask, port_gid) in [(None, 1u64, [0; 16]), (Some(member), 3, [0xfe; 16])] {
        let mad = query(group, member);
        assert_eq!(mad[48..56], mask.to_be_bytes());
        assert_eq!(mad[56..72], [0xff; 16]);
        assert_eq!(mad[72..88], port_gid);
    }
}

#[test]
fn only_a_missing_record_or_another_lid_ends_a_membership() {
    let ends = |status: u16, lid: u16| {
        let mut mad = [0; 256];
        mad[4..6].copy_from_slice(&status.to_be_bytes());
        mad[92..94].copy_from_slice(&lid.to_be_bytes());
        Answer::parse(&mad).ends_membership(Lid(0xc008))
    };
    assert!(!ends(0, 0xc008));
    assert!(ends(0, 0xc00a));
    assert!(ends(0x0300, 0));
    // These are busy, no subnet manager, out of resources, and an invalid request.
    for status in [0x0001, 0x000c, 0x0100, 0x0200] {
        assert!(!ends(status, 0));
    }
}
