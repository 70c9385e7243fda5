// SPDX-License-Identifier: GPL-2.0

//! The handshake and the messages of bulk connections.

use proto::{
    address::Qpn,
    bulk::{self, Form, Hello, Rest, Unsummed, LANES},
    frame::EtherType,
    time::Time,
};

const IPV6: EtherType = EtherType(0x86dd);

/// The headers of TCP over IPv4 from `port` to port 80, for a packet of `len` bytes.
fn ipv4(port: u16, len: u16) -> Vec<u8> {
    let [len, port] = [len, port].map(u16::to_be_bytes);
    let ip = [
        0x45, 0, len[0], len[1], 0, 1, 0x40, 0, 64, 6, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2,
    ];
    let tcp = [
        port[0], port[1], 0, 80, 0, 0, 0, 0, 0, 0, 0, 1, 0x50, 0x10, 1, 0, 0, 0, 0, 0,
    ];
    [ip, tcp].concat()
}

fn parse(form: Form, start: &[u8], len: usize) -> Option<(u16, u16, u32)> {
    let packet = Unsummed::parse(EtherType::IPV4, form, start, len)?;
    Some((packet.count, packet.size, packet.longest()))
}

#[test]
fn hello_is_as_specified() {
    let hello = Hello {
        qpn: Qpn::new(0x12_3456),
        lane: 7,
        connected_mode: true,
        room: 65520,
    };
    let bytes = [1, 0x12, 0x34, 0x56, 7, 1, 0xff, 0xf0];
    assert_eq!(hello.to_bytes(), bytes);
    assert_eq!(Hello::parse_reply(bytes), Some(hello));
    assert_eq!(bulk::service_id(hello.qpn), 0x1000_5253_0012_3456);
}

#[test]
fn later_version_may_ask_but_not_answer() {
    let later = [2, 0, 0, 0x48, 0, 0xfe, 0xff, 0xf0];
    assert!(Hello::parse_request(later).is_some_and(|it| !it.connected_mode));
    assert_eq!(Hello::parse_reply(later), None);
}

#[test]
fn bad_hello_is_refused() {
    assert_eq!(
        Hello::parse_request([0, 0, 0, 0x48, 0, 0, 0xff, 0xf0]),
        None
    );
    assert_eq!(Hello::parse_request([1, 0, 0, 1, 0, 0, 0xff, 0xf0]), None);
    assert_eq!(
        Hello::parse_request([1, 0, 0, 0x48, 8, 0, 0xff, 0xf0]),
        None
    );
    assert_eq!(Hello::parse_reply([1, 0, 0, 0x48, 0, 0, 0x01, 0x00]), None);
}

#[test]
fn consecutive_clients_use_every_lane() {
    let lane = |port| bulk::lane_of(EtherType::IPV4, &ipv4(port, 40)).unwrap();
    for first in (32768..60000).step_by(97) {
        let lanes: std::collections::BTreeSet<_> = (0..13).map(|it| lane(first + 2 * it)).collect();
        assert_eq!(lanes.len(), LANES);
    }
}

#[test]
fn only_plain_tcp_has_a_lane() {
    // UDP, IP options, and a fragment.
    for (place, byte) in [(9, 17), (0, 0x46), (6, 0x20)] {
        let mut packet = ipv4(1, 40);
        packet[place] = byte;
        assert_eq!(bulk::lane_of(EtherType::IPV4, &packet), None);
        assert_eq!(parse(Form::Unsummed, &packet, 40), None);
    }
    assert_eq!(bulk::lane_of(IPV6, &ipv4(1, 40)), None);
}

#[test]
fn segments_are_counted() {
    let packet = ipv4(1, 4041);
    assert_eq!(
        parse(Form::Whole(2000), &packet, 4041),
        Some((3, 2000, 2040))
    );
    assert_eq!(parse(Form::Whole(63), &packet, 4041), Some((64, 63, 103)));
    assert_eq!(parse(Form::Whole(62), &packet, 4041), None);
    // A size that exceeds the payload cannot hide the packet's length from the MTU.
    assert_eq!(
        parse(Form::Whole(9000), &packet, 4041),
        Some((1, 4001, 4041))
    );
    assert_eq!(parse(Form::Unsummed, &packet, 4041), Some((1, 4001, 4041)));
}

#[test]
fn lengths_must_agree() {
    for len in [0, 39, 4040, 4042, 65536 + 4041] {
        assert_eq!(parse(Form::Whole(2000), &ipv4(1, 4041), len), None);
    }
    assert_eq!(parse(Form::Unsummed, &ipv4(1, 4041)[..39], 4041), None);
}

#[test]
fn seed_is_the_sum_of_the_pseudo_header() {
    let mut packet = ipv4(1, 1040);
    let parsed = Unsummed::parse(EtherType::IPV4, Form::Unsummed, &packet, 1040).unwrap();
    assert!(!parsed.is_seeded(&packet));
    parsed.seed(&mut packet).unwrap();
    let sum: u32 = 0xc000 + 0x0201 + 0xc000 + 0x0202 + 6 + 1020;
    assert_eq!(packet[36..38], ((sum % 0xffff) as u16).to_be_bytes());
    assert!(parsed.is_seeded(&packet));
}

#[test]
fn rests_grow_to_a_limit() {
    let lengths = |setback: fn(&mut Rest, Time, u32)| {
        let (mut rest, mut now) = (Rest::default(), Time(0));
        [(); 8].map(|()| {
            setback(&mut rest, now, 0);
            let began = std::mem::replace(&mut now, rest.until(Time(0)).unwrap());
            assert_eq!(rest.until(now), None);
            (now.0 - began.0) / 1000
        })
    };
    assert_eq!(lengths(Rest::failed), [1, 2, 4, 8, 16, 32, 64, 64]);
    assert_eq!(
        lengths(Rest::refused),
        [64, 128, 256, 512, 1024, 1024, 1024, 1024]
    );
}
