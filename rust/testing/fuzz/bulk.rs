// SPDX-License-Identifier: GPL-2.0

//! The handshake and the messages of bulk connections. What passes must be safe to give the stack.

#![no_main]

use libfuzzer_sys::fuzz_target;
use proto::{
    bulk::{self, Form, Hello, Unsummed, LANES, MAX_SEGMENTS},
    frame::EtherType,
};

fuzz_target!(|input: ([u8; 8], [u8; 4], u16, &[u8])| {
    let (data, header, unseen, start) = input;
    if let Some(hello) = Hello::parse_request(data) {
        assert!(usize::from(hello.lane) < LANES);
        assert_eq!(Hello::parse_request(hello.to_bytes()), Some(hello));
    }
    let (protocol, len) = (EtherType::parse(&header), start.len() + usize::from(unseen));
    let lane = bulk::lane_of(protocol, start);
    let Some(packet) = Unsummed::parse(protocol, Form::parse(&header), start, len) else {
        return;
    };
    assert!(lane.is_some_and(|lane| lane < LANES));
    let (count, size) = (usize::from(packet.count), usize::from(packet.size));
    let payload = len - packet.headers.size();
    assert!(len <= 0xffff && (1..=MAX_SEGMENTS as usize).contains(&count));
    assert!(payload <= count * size && (count == 1 || payload > (count - 1) * size));
    assert_eq!(
        packet.longest() as usize,
        packet.headers.size() + size.min(payload)
    );
    let mut headers = start[..packet.headers.size()].to_vec();
    packet.seed(&mut headers).unwrap();
    assert!(packet.is_seeded(&headers));
});
