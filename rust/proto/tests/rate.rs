// SPDX-License-Identifier: GPL-2.0

//! Link rates.

mod common;

use proptest::prelude::*;
use proto::rate::{Rate, RateCode};

fn port_info(mask: u32, mask2: u16, [width, speed, extended, extended2]: [u8; 4]) -> Rate {
    let mut info = [0; 64];
    info[20..24].copy_from_slice(&mask.to_be_bytes());
    info[60..62].copy_from_slice(&mask2.to_be_bytes());
    info[31] = width;
    // The neighbouring bits are other fields, which must not matter.
    info[35] = (speed << 4) | 0x0f;
    info[62] = (extended << 4) | 0x0f;
    info[56] = (extended2 << 5) | 0x9f;
    Rate::from_port_info(&info)
}

#[test]
fn every_row_of_the_table() {
    let table = include_str!("port-rates.tsv");
    let rows: Vec<_> = table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .skip(1)
        .collect();
    assert_eq!(rows.len(), 50);
    for row in rows {
        let cells: Vec<_> = row.split('\t').collect();
        let hex = |cell: &str| u32::from_str_radix(&cell[2..], 16).unwrap();
        let fields = std::array::from_fn(|at| cells[3 + at].parse().unwrap());
        let rate = port_info(hex(cells[1]), hex(cells[2]) as u16, fields);
        assert_eq!(rate.code(), cells[7].parse().ok().map(RateCode), "{row}");
        assert_eq!(rate.mbps(), cells[8].parse().ok(), "{row}");
    }
}

#[test]
fn the_verbs_give_the_same_rates() {
    assert_eq!(Rate::from_verbs(32, 2).to_string(), "4X EDR, 100 Gb/s");
    assert_eq!(Rate::from_verbs(1, 1).to_string(), "1X SDR, 2.5 Gb/s");
    assert_eq!(Rate::from_verbs(8, 2).mbps(), Some(40_000));
    assert_eq!(Rate::from_verbs(256, 8).mbps(), Some(2_400_000));
    assert_eq!(Rate::from_verbs(3, 2).mbps(), None);
}

#[test]
fn a_cap_compares_speeds_and_not_codes() {
    let (five, ten) = (Rate::from_verbs(2, 1), Rate::from_verbs(1, 2));
    assert_eq!(five.cap(RateCode(3)), RateCode(5));
    assert_eq!(ten.cap(RateCode(5)), RateCode(5));
}

#[test]
fn a_guess_caps_nothing() {
    assert_eq!(Rate::from_verbs(1, 3).cap(RateCode(16)), RateCode(16));
    assert_eq!(Rate::from_verbs(0, 2).cap(RateCode(16)), RateCode(16));
}

#[test]
fn no_port_info_raises_a_rate() {
    common::check(
        (prop::collection::vec(any::<u8>(), 64), any::<u8>()),
        |(info, code)| {
            let rate = Rate::from_port_info(&info.try_into().unwrap());
            assert!(rate.cap(RateCode(code % 32)).mbps() <= RateCode(code % 32).mbps());
            assert!(!rate.to_string().is_empty());
        },
    );
}
