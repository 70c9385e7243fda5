// SPDX-License-Identifier: GPL-2.0

//! A peer's private data, the subnet administrator's records, and a port's PortInfo.

#![no_main]

use libfuzzer_sys::fuzz_target;
use proto::{
    address::PKey,
    diagnosis::Cause,
    frame::MIN_MTU,
    handshake::Hello,
    member_record::Answer,
    rate::{Rate, RateCode},
};

fuzz_target!(|input: ([u8; 8], [u8; 64], u16, [u8; 256])| {
    let (private_data, port_info, port_mtu, mad) = input;
    if let Some(hello) = Hello::parse(&private_data) {
        assert!(hello.qpn.is_ordinary() && hello.mtu >= MIN_MTU);
        assert_eq!(hello.to_bytes()[1..], private_data[1..]);
    }

    let rate = Rate::from_port_info(&port_info);
    assert_eq!(rate.to_string() != "unknown", rate.is_known());
    let of_path = RateCode(mad[255]);
    assert!(rate.cap(of_path).mbps() <= of_path.mbps());

    let answer = Answer::parse(&mad);
    if let Answer::Found { lid, .. } = answer {
        assert!(!answer.ends_membership(lid));
    }
    // The status family cuts longer text.
    let cause = Cause::of_refusal(answer, PKey::new(1), port_mtu.into(), rate);
    assert!((1..128).contains(&cause.to_string().len()));
});
