// SPDX-License-Identifier: GPL-2.0

//! Received TCP segments. Whatever is joined must give the same packets when it is cut up again.

#![no_main]

#[path = "../../proto/tests/common/burst.rs"]
mod burst;

use burst::Burst;
use libfuzzer_sys::fuzz_target;
use proto::{
    frame::EtherType,
    merge::{Limit, Run},
    segment::Headers,
};

/// Adds to one byte of a packet and subtracts from another, which can leave the checksums right.
type Damage = (u8, u8, u8, u8);

/// Both forms of zero make a right checksum, so these are compared apart.
fn without_checksums(shape: Headers, packet: &[u8]) -> Vec<u8> {
    let (start, field) = shape.checksum_place();
    let mut packet = packet.to_vec();
    packet[start + field..][..2].fill(0);
    if shape.is_ipv4() {
        packet[10..12].fill(0);
    }
    packet
}

fuzz_target!(|input: (bool, u8, u16, u8, [Damage; 2], &[u8])| {
    let (ipv4, size, bytes, segments, damage, packet) = input;
    let protocol = EtherType(if ipv4 { 0x0800 } else { 0x86dd });
    let limit = Limit {
        bytes,
        segments: segments.into(),
    };
    if let Some(run) = Run::new(protocol, packet, limit) {
        run.accepts(protocol, packet, Some(burst::sum));
    }

    // Random bytes seldom follow each other, so the rest starts from segments that do.
    let Some(shape) = Headers::parse(protocol, packet) else {
        return;
    };
    let (headers, payload) = packet.split_at(shape.size());
    let original = Burst {
        protocol,
        headers: headers.to_vec(),
        payload: payload.to_vec(),
        size: usize::from(size) + 1,
    };
    let mut packets = original.cut();
    for (index, first, second, amount) in damage {
        let Some(packet) = packets.get_mut(usize::from(index)) else {
            continue;
        };
        for (place, amount) in [(first, amount), (second, amount.wrapping_neg())] {
            if let Some(byte) = packet.get_mut(usize::from(place)) {
                *byte = byte.wrapping_add(amount);
            }
        }
    }
    let Some(joined) = packets
        .first()
        .and_then(|_| Burst::join(protocol, &packets, limit))
    else {
        return;
    };
    assert!(joined.headers.len() + joined.payload.len() <= bytes.into());
    let shape = Headers::parse(protocol, &joined.headers).unwrap();
    for (again, packet) in joined.cut().iter().zip(&packets) {
        assert_eq!(
            without_checksums(shape, again),
            without_checksums(shape, packet)
        );
        assert_eq!(burst::sum(again) % 0xffff, burst::sum(packet) % 0xffff);
    }
});
