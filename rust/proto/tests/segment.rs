// SPDX-License-Identifier: GPL-2.0

//! Segments, checked as a receiver would check them.

mod common;

use proptest::prelude::*;
use proto::{
    frame::EtherType,
    segment::{Headers, Share},
};

/// RFC 1071 at its plainest.
fn sum(bytes: &[u8]) -> u16 {
    let words = bytes
        .chunks(2)
        .map(|pair| u32::from(pair[0]) * 256 + u32::from(*pair.get(1).unwrap_or(&0)));
    let mut total: u32 = words.sum();
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    total as u16
}

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

/// Makes random bytes into the headers of a packet, and returns where the transport's starts.
fn shape(bytes: &mut Vec<u8>, ipv6: bool, udp: bool, options: u8) -> (EtherType, usize) {
    let next = if udp { 17 } else { 6 };
    let (protocol, network) = if ipv6 {
        (bytes[0], bytes[6]) = (0x60, next);
        (0x86dd, 40)
    } else {
        (bytes[0], bytes[6], bytes[7], bytes[9]) = (0x45, 0x40, 0, next);
        (0x0800, 20)
    };
    bytes[network + 12] = (5 + options) << 4;
    bytes.truncate(
        network
            + if udp {
                8
            } else {
                20 + 4 * usize::from(options)
            },
    );
    (EtherType(protocol), network)
}

#[test]
fn every_segment_is_a_valid_packet() {
    let bytes = |len| prop::collection::vec(any::<u8>(), len);
    let values = (
        bytes(100..101),
        bytes(1..300),
        any::<(bool, bool, bool, u16, u32)>(),
        0..=10u8,
    );
    common::check(
        values,
        |(mut original, payload, (ipv6, udp, last, index, offset), options)| {
            let (protocol, network) = shape(&mut original, ipv6, udp, options);
            let headers = Headers::parse(protocol, &original).unwrap();
            assert_eq!(headers.size(), original.len());
            let share = Share {
                index,
                offset,
                len: payload.len() as u16,
                last,
                sum: u16::from_ne_bytes(sum(&payload).to_be_bytes()).into(),
            };
            let mut packet = original.clone();
            let template = headers.template(&original).unwrap();
            template.adapt(&mut packet, share).unwrap();
            packet.extend(&payload);

            let (ip, transport) = packet.split_at(network);
            let len = transport.len() as u16;
            if ipv6 {
                assert_eq!(word(ip, 4), len);
            } else {
                assert_eq!((word(ip, 2), sum(ip)), (len + 20, 0xffff));
                assert_eq!(word(ip, 4), word(&original, 4).wrapping_add(index));
            }
            let addresses = &ip[if ipv6 { 8 } else { 12 }..];
            let pseudo = [
                addresses,
                &[0, if udp { 17 } else { 6 }],
                &len.to_be_bytes(),
                transport,
            ];
            assert_eq!(sum(&pseudo.concat()), 0xffff);
            let before = &original[network..];
            if udp {
                assert_eq!(word(transport, 4), len);
                assert_ne!(word(transport, 6), 0);
            } else {
                let sequence = |tcp: &[u8]| u32::from_be_bytes(tcp[4..8].try_into().unwrap());
                assert_eq!(sequence(transport), sequence(before).wrapping_add(offset));
                assert_eq!(
                    transport[13],
                    if last { before[13] } else { before[13] & !0x09 }
                );
            }
        },
    );
}

#[test]
fn short_headers_options_and_fragments_are_left_to_the_stack() {
    let mut packet = vec![0; 100];
    let (protocol, _) = shape(&mut packet, false, false, 3);
    assert!((0..packet.len()).all(|len| Headers::parse(protocol, &packet[..len]).is_none()));
    for (at, value) in [(0, 0x46), (6, 0x20), (7, 1), (9, 132), (32, 0x40)] {
        let mut odd = packet.clone();
        odd[at] = value;
        assert_eq!(Headers::parse(protocol, &odd), None, "byte {at}");
    }
    assert_eq!(Headers::parse(EtherType(0x86dd), &packet), None);
}
