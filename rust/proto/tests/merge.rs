// SPDX-License-Identifier: GPL-2.0

//! Joined segments, checked by cutting them up again.

#[path = "common/burst.rs"]
mod burst;
mod common;

use burst::{sum, Burst};
use proptest::prelude::*;
use proto::{
    frame::EtherType,
    merge::{Limit, Run},
    segment::Headers,
};

const ROOMY: Limit = Limit {
    bytes: u16::MAX,
    segments: 17,
};

impl Burst {
    fn network(&self) -> usize {
        let shape = Headers::parse(self.protocol, &self.headers).unwrap();
        shape.checksum_place().0
    }
}

/// Bursts of 2 to 17 segments.
fn bursts() -> impl Strategy<Value = Burst> {
    let bytes = |len| prop::collection::vec(any::<u8>(), len);
    let parts = (bytes(100..101), bytes(101..1200), 71..=100usize);
    let make = |((mut headers, payload, size), (ipv6, push), options): ((Vec<u8>, _, _), _, u8)| {
        let (protocol, network) = if ipv6 {
            (headers[0], headers[6]) = (0x60, 6);
            (0x86dd, 40)
        } else {
            (headers[0], headers[6], headers[7], headers[9]) = (0x45, 0x40, 0, 6);
            (0x0800, 20)
        };
        headers[network + 12] = (5 + options) << 4;
        headers[network + 13] = if push { 0x18 } else { 0x10 };
        headers.truncate(network + 20 + 4 * usize::from(options));
        Burst {
            protocol: EtherType(protocol),
            headers,
            payload,
            size,
        }
    };
    (parts, any::<(bool, bool)>(), 0..=10u8).prop_map(make)
}

#[test]
fn a_burst_becomes_one_valid_packet() {
    common::check(bursts(), |burst| {
        let joined = Burst::join(burst.protocol, &burst.cut(), ROOMY).unwrap();
        assert_eq!(joined.cut(), burst.cut());

        // A device finishes such a checksum by summing from the TCP header on.
        let (network, mut whole) = (burst.network(), [joined.headers, joined.payload].concat());
        let check = !((sum(&whole[network..]) % 0xffff) as u16);
        whole[network + 16..][..2].copy_from_slice(&check.to_ne_bytes());
        let size = burst.payload.len();
        let expected = Burst { size, ..burst }.cut().remove(0);
        // The checksum field has two forms of zero.
        assert_eq!(sum(&whole) % 0xffff, sum(&expected) % 0xffff);
        assert_eq!(whole[..network + 16], expected[..network + 16]);
    });
}

#[test]
fn a_changed_header_ends_the_run_or_survives_it() {
    common::check((bursts(), 0..8usize), |(burst, first_bit)| {
        let mut packets = burst.cut();
        let (headers, payload) = packets[1].split_at(burst.headers.len());
        let (headers, payload) = (headers.to_vec(), payload.to_vec());
        for bit in (first_bit..8 * headers.len()).step_by(8) {
            let mut odd = Burst {
                headers: headers.clone(),
                payload: payload.clone(),
                ..burst.clone()
            };
            odd.headers[bit / 8] ^= 1 << (bit % 8);
            if Headers::parse(odd.protocol, &odd.headers).is_none() {
                continue;
            }
            // This gives it the right lengths and checksums.
            packets[1] = odd.cut().remove(0);
            let again = Burst::join(burst.protocol, &packets[..2], ROOMY)
                .unwrap()
                .cut();
            assert_eq!(again, packets[..again.len()], "bit {bit}");
        }
    });
}

#[test]
fn a_damaged_segment_is_never_joined() {
    let values = (bursts(), any::<prop::sample::Index>());
    common::check(values, |(burst, bit)| {
        let mut packets = burst.cut();
        let bit = bit.index(8 * packets[1].len());
        packets[1][bit / 8] ^= 1 << (bit % 8);
        let joined = Burst::join(burst.protocol, &packets, ROOMY).unwrap();
        assert_eq!(joined.payload.len(), burst.size);
    });
}

#[test]
fn limits_hold() {
    common::check(
        (bursts(), 0..1400u16, 0..18u16),
        |(burst, bytes, segments)| {
            let limit = Limit { bytes, segments };
            let room = usize::from(bytes).saturating_sub(burst.headers.len()) / burst.size;
            let most = room.min(segments.into());
            let joined = Burst::join(burst.protocol, &burst.cut(), limit);
            let expected = (most >= 2).then(|| burst.payload.len().min(most * burst.size));
            assert_eq!(joined.map(|it| it.payload.len()), expected);
        },
    );
}

#[test]
fn padded_and_cut_packets_are_left_to_the_stack() {
    common::check(bursts(), |burst| {
        let packet = burst.cut().remove(0);
        let run = Run::new(burst.protocol, &packet, ROOMY).unwrap();
        let fits = |bytes: &[u8]| {
            run.accepts(burst.protocol, bytes, None::<fn(&[u8]) -> u32>)
                .is_some()
        };
        assert!(fits(&packet));
        assert!(!fits(&[&packet[..], &[0; 2]].concat()));
        assert!((0..packet.len()).all(|len| !fits(&packet[..len])));
    });
}
