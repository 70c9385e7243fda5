// SPDX-License-Identifier: GPL-2.0

//! The hash and the checksums against published examples.

use crate::{
    ifc::BigEndian,
    ip::{self, Layout},
    rss,
};

/// The first IPv4 example of Microsoft's "Verifying the RSS hash calculation".
#[test]
fn toeplitz_hash() {
    let key = [0x6d5a56da_u32, 0x255b0ec2, 0x4167253d, 0x43a38fb0]
        .map(u32::to_be_bytes)
        .concat();
    let input = [66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6];
    assert_eq!(rss::toeplitz(&key, &input[..8]), 0x323e8fc2);
    assert_eq!(rss::toeplitz(&key, &input), 0x51ccc178);
}

/// The example of RFC 1071, section 3.
#[test]
fn ones_complement_sum() {
    assert_eq!(
        ip::sum(&[&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]]),
        0xddf2
    );
}

fn tcp_header() -> [u8; 44] {
    let mut header = [0; 44];
    header.put(0, &[0x08, 0, 0, 0, 0x45]);
    header[13] = ip::TCP;
    header.put32(28, u32::MAX);
    // CWR, ACK, PSH and FIN.
    header.put(36, &[0x50, 0x99]);
    header
}

#[test]
fn segments_have_their_own_lengths_numbers_and_flags() {
    let segments = ip::segment(&tcp_header(), &[7; 250], 100).unwrap();
    let fields: Vec<_> = segments
        .iter()
        .map(|s| (s.be16(6), s.be16(8), s.be32(28), s[37]))
        .collect();
    assert_eq!(
        fields,
        [
            (140, 0, u32::MAX, 0x90),
            (140, 1, 99, 0x10),
            (90, 2, 199, 0x19)
        ]
    );
}

#[test]
fn lso_header_must_end_with_tcp() {
    assert!(ip::segment(&tcp_header()[..40], &[7; 250], 100).is_err());
    assert!(ip::segment(&[&tcp_header()[..], &[7]].concat(), &[7; 250], 100).is_err());
}

#[test]
fn one_changed_byte_fails_verification() {
    let mut datagram = ip::segment(&tcp_header(), &[7; 51], 100).unwrap().remove(0);
    let layout = Layout::of(&datagram).unwrap();
    layout.make_ip_checksum(&mut datagram);
    layout.make_transport_checksum(&mut datagram);
    assert!(layout.checksums_are_right(&datagram));
    for at in ip::START..datagram.len() {
        datagram[at] ^= 1;
        assert!(!layout.checksums_are_right(&datagram), "byte {at}");
        datagram[at] ^= 1;
    }
}
