// SPDX-License-Identifier: GPL-2.0

//! The headers of a received datagram, and the addresses in ARP and neighbour discovery.

#![no_main]

use libfuzzer_sys::fuzz_target;
use proto::{
    address::LinkAddress,
    frame::{announced_sender, EtherType, Grh, LinkHeader, GRH_LEN},
};

fuzz_target!(|datagram: &[u8]| {
    if let Some(grh) = Grh::parse(datagram) {
        assert_eq!(grh.source.to_bytes(), datagram[8..24]);
        assert_eq!(grh.destination.to_bytes(), datagram[24..40]);
    }
    let Some((header, payload)) = datagram.get(GRH_LEN..).and_then(<[u8]>::split_first_chunk)
    else {
        return;
    };
    let protocol = EtherType::parse(header);
    assert_eq!(protocol.header()[..2], header[..2]);
    let Some(destination) = announced_sender(protocol, payload) else {
        return;
    };
    assert!(protocol.can_announce());
    let address = LinkAddress {
        connectable: true,
        destination,
    }
    .to_bytes();
    assert!(payload
        .windows(LinkAddress::LEN - 1)
        .any(|bytes| bytes == &address[1..]));

    // The stack answers to that address.
    let answer = LinkHeader::parse(&LinkHeader::build(&address, *header));
    assert_eq!(
        (answer.to.destination, answer.protocol),
        (destination, protocol)
    );
    assert!(!(answer.suits_connection() && destination.gid.is_multicast()));
});
