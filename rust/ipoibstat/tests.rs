// SPDX-License-Identifier: GPL-2.0

//! Host lists, and what each kind of output makes of the messages of drivers with and without bulk
//! connections.

use crate::{
    event::Event,
    host::Host,
    hostlist::{expand, fold},
    prometheus,
    record::{parse, Link, Record},
    show,
};
use proto::status::{Field, Record as Kind};
use serde_json::{json, Value};
use std::time::Duration;

/// Reads a message with these attributes, each of which is a string or a number.
fn message(command: u8, attributes: &[(Field, Value)]) -> Record {
    let mut bytes = vec![command, 1, 0, 0];
    for (field, value) in attributes {
        let payload = match value.as_str() {
            Some(text) => format!("{text}\0").into_bytes(),
            None => value.as_u64().unwrap().to_ne_bytes().into(),
        };
        bytes.extend((4 + payload.len() as u16).to_ne_bytes());
        bytes.extend((*field as u16).to_ne_bytes());
        bytes.extend(payload);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    parse(&bytes).unwrap().1
}

/// A peer whose GUID ends in `number`. An older driver gives no count of bulk connections.
fn peer(command: u8, number: usize, bulk: Option<u64>) -> Record {
    let mut attributes = vec![
        (Field::Guid, json!(format!("{number:#018x}"))),
        (Field::Gid, json!(format!("fe80::{number}"))),
        (Field::Qpn, json!(72)),
        (Field::State, json!("resolved")),
        (Field::Transport, json!("UD")),
    ];
    attributes.extend(bulk.map(|count| (Field::BulkConnections, json!(count))));
    message(command, &attributes)
}

/// A link with a peer for each count of bulk connections.
fn link(counts: &[Option<u64>]) -> Link {
    let attributes = [
        (Field::Name, json!("ib0")),
        (Field::Hca, json!("mlx5_0")),
        (Field::Port, json!(1)),
        (Field::Guid, json!("0x0000000000000009")),
        (Field::Gid, json!("fe80::9")),
        (Field::Qpn, json!(72)),
        (Field::Mode, json!("datagram")),
        (Field::Mtu, json!(2044)),
        (Field::PKey, json!("0xffff")),
        (Field::State, json!("up")),
    ];
    let Record::Link(mut link) = message(Kind::Link as u8, &attributes) else {
        panic!("not a link");
    };
    for (index, &count) in counts.iter().enumerate() {
        let Record::Peer(peer) = peer(Kind::Peer as u8, index + 1, count) else {
            panic!("not a peer");
        };
        link.peers.push(peer);
    }
    link
}

#[test]
fn text_only_gains_a_table_of_the_peers_that_have_bulk_connections() {
    for with_statistics in [false, true] {
        let text = |counts| show::links(&[link(counts)], with_statistics);
        let older = text(&[None, None]);
        assert!(!older.contains("bulk"));
        assert_eq!(text(&[Some(0), Some(0)]), older);
        let table = "  bulk connections:
    GUID                OPEN  ADDRESSES
    0x0000000000000002  3     -
";
        assert_eq!(text(&[Some(0), Some(3)]), older + table);
    }
}

#[test]
fn json_has_the_count_whenever_the_driver_gives_it() {
    let peers = json!(link(&[None, Some(0), Some(8)]).peers);
    assert_eq!(peers[0].get("bulk_connections"), None);
    assert_eq!(peers[1]["bulk_connections"], 0);
    assert_eq!(peers[2]["bulk_connections"], 8);
}

#[test]
fn watch_names_bulk_connections_only_while_there_are_some() {
    let event = |count| Event::Change(peer(Kind::Peer.notification(), 1, count).into());
    let text = |count| event(count).text(Some("ib0"), Duration::ZERO);
    let plain = "00:00:00.000Z ib0 peer 0x0000000000000001 resolved";
    assert_eq!(text(None), format!("{plain}\n"));
    assert_eq!(text(Some(0)), format!("{plain}\n"));
    assert_eq!(text(Some(2)), format!("{plain}, bulk connections 2\n"));
    let closed = event(Some(0)).json(Some("ib0"), Duration::ZERO);
    assert!(closed.contains(r#""bulk_connections":0,"#));
}

#[test]
fn metrics_count_bulk_connections_apart_from_the_others() {
    let host = Host {
        links: vec![link(&[Some(2), Some(3), None])],
        ..Host::default()
    };
    let brief = prometheus::metrics(&host, &[], false);
    assert!(brief.contains("# TYPE ipoib_link_bulk_connections gauge\n"));
    assert!(brief.contains("ipoib_link_bulk_connections{device=\"ib0\"} 5\n"));
    assert!(brief.contains("ipoib_link_connections{device=\"ib0\",state=\"open\"} 0\n"));
    assert!(!brief.contains("ipoib_peer_"));

    let full = prometheus::metrics(&host, &[], true);
    let is_of_peer = |line: &&str| line.starts_with("ipoib_peer_bulk_connections");
    assert_eq!(
        Vec::from_iter(full.lines().filter(is_of_peer)),
        [
            r#"ipoib_peer_bulk_connections{device="ib0",gid="fe80::1",qpn="72"} 2"#,
            r#"ipoib_peer_bulk_connections{device="ib0",gid="fe80::2",qpn="72"} 3"#,
        ]
    );
}

#[test]
fn host_list_expands_ranges_lists_and_products() {
    let names = |list| expand(list).unwrap().join(" ");
    assert_eq!(
        names("n[08-10,3]-ib, login1\n"),
        "n08-ib n09-ib n10-ib n3-ib login1"
    );
    assert_eq!(names("r[1-2]n[9-10]"), "r1n9 r1n10 r2n9 r2n10");
    assert_eq!(
        names("10.0.0.[1-2],fe80::1%ib0"),
        "10.0.0.1 10.0.0.2 fe80::1%ib0"
    );
}

#[test]
fn names_what_is_wrong_with_a_host_list() {
    for (list, why) in [
        ("n[1-", "not closed"),
        ("n[5-1]", "\"5-1\" is neither"),
        ("n[a]", "\"a\" is neither"),
        ("n[]", "\"\" is neither"),
        (" ,", "empty"),
        ("n[0-18446744073709551615]", "up to 65536"),
        ("n[1-300][1-300]", "up to 65536"),
    ] {
        assert!(expand(list).unwrap_err().contains(why), "{list}");
    }
}

#[test]
fn host_list_folds_what_it_expands() {
    for list in [
        "n[001-050,099-101]",
        "n[8-12]-ib",
        "login,n7",
        "fe80::1,10.0.0.[1,3]",
    ] {
        assert_eq!(fold(expand(list).unwrap().iter().map(String::as_str)), list);
    }
}
