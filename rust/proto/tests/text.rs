// SPDX-License-Identifier: GPL-2.0

//! What an administrator types.

mod common;

use proptest::prelude::*;
use proto::{
    address::Guid,
    ports::PortList,
    text::{guid, number, Mode},
};

const GUID: Guid = Guid(0x0002_c903_00a1_b2c3);

#[test]
fn modes() {
    assert_eq!(Mode::parse(b"connected\n"), Some(Mode::Connected));
    assert_eq!(Mode::parse(b" Datagram\r\n"), Some(Mode::Datagram));
    for junk in ["", "\n", "connect", "connected x"] {
        assert_eq!(Mode::parse(junk.as_bytes()), None);
    }
}

#[test]
fn numbers_are_read_as_in_c() {
    for text in ["32769", "0x8001\n", "0X8001", "0100001", " +32769 "] {
        assert_eq!(number(text.as_bytes()), Some(0x8001), "{text}");
    }
    assert_eq!(number(b"0"), Some(0));
    for junk in ["", "0x", "-1", "08", "1x", "0x+1", "18446744073709551616"] {
        assert_eq!(number(junk.as_bytes()), None, "{junk}");
    }
}

#[test]
fn guids() {
    for text in [
        "0x0002c90300a1b2c3",
        "0X2C90300A1B2C3\n",
        "0002c90300a1b2c3",
        "0002:c903:00a1:b2c3",
        "00:02:C9:03:00:A1:B2:C3",
    ] {
        assert_eq!(guid(text.as_bytes()), Some(GUID), "{text}");
    }
    for junk in [
        "",
        "0x",
        "0x0",
        "2c903",
        "0x10002c90300a1b2c3",
        "2:c903:a1:b2c3",
        "0002:c903",
    ] {
        assert_eq!(guid(junk.as_bytes()), None, "{junk}");
    }
}

#[test]
fn a_port_list_selects_by_guid_or_by_name() {
    let list = PortList::parse(b"mlx5_0:2, 0002:c903:00a1:b2c3\n").unwrap();
    assert!(list.selects(b"mlx5_0", 2, Guid(1)));
    assert!(list.selects(b"other", 1, GUID));
    assert!(!list.selects(b"mlx5_0", 1, Guid(1)));
    assert!(!list.selects(b"mlx5_01", 2, Guid(1)));
    assert!(PortList::parse(b"\n").unwrap().selects(b"any", 1, Guid(1)));
}

#[test]
fn a_malformed_port_list_names_its_item() {
    for item in [
        "mlx5_0",
        "mlx5_0:",
        "mlx5_0:0",
        "mlx5_0:256",
        ":1",
        "a:1:2",
        "a b:1",
        "0xzz",
        "",
    ] {
        let list = format!("a:1,{item},b:2");
        assert_eq!(
            PortList::parse(list.as_bytes()).unwrap_err(),
            item.as_bytes()
        );
    }
}

#[test]
fn what_is_printed_reads_back() {
    common::check(1..=u64::MAX, |value| {
        for text in [
            format!("{value}"),
            format!("{value:#x}\n"),
            format!("0{value:o}"),
        ] {
            assert_eq!(number(text.as_bytes()), Some(value));
        }
        let colons = value
            .to_be_bytes()
            .map(|byte| format!("{byte:02x}"))
            .join(":");
        assert_eq!(guid(colons.as_bytes()), Some(Guid(value)));
    });
}

#[test]
fn any_text_is_taken_or_refused() {
    let letters = prop::sample::select(b"0123456789abfxX:, \n+\xff".to_vec());
    common::check(prop::collection::vec(letters, 0..40), |text| {
        assert!(Mode::parse(&text).is_none());
        assert!(number(&text).is_none() || text.iter().any(u8::is_ascii_digit));
        match (guid(&text), PortList::parse(&text)) {
            (Some(guid), list) => assert!(list.unwrap().selects(b"", 1, guid)),
            (None, Err(item)) => assert!(!item.contains(&b',')),
            (None, Ok(list)) => assert_eq!(list.selects(b"none", 1, GUID), list.is_empty()),
        }
    });
}

proptest::proptest! {
    /// The mask makes zeroes, whole groups of them too.
    #[test]
    fn guids_and_gids_are_written_as_the_library_would(bits: u64, mask: u16, is_usual: bool) {
        let kept = (0..16).filter(|digit| mask & (1 << digit) != 0);
        let guid = kept.fold(0, |guid, digit| guid | (bits & (0xf << (4 * digit))));
        let prefix = if is_usual { 0xfe80 << 112 } else { u128::from(bits) << 64 };
        let address = std::net::Ipv6Addr::from_bits(prefix | u128::from(guid));
        assert_eq!(Guid(guid).to_string(), format!("{guid:#018x}"));
        assert_eq!(proto::address::Gid::from_bytes(address.octets()).to_string(), address.to_string());
    }
}
