// SPDX-License-Identifier: GPL-2.0

//! An interface's state as the records that `ipoibstat` reads.

use super::{fabric::Fabric, groups::Group, peers::Peer};
use crate::{counters, interface::Interface};
use kernel::prelude::*;
use net::{
    status::{
        Records, Status,
        Value::{self, Number, Text},
    },
    Device,
};
use proto::{
    address::{Destination, Gid},
    group::{self, Role},
    outbound,
    path::Path,
    rate::{Gbps, RateCode},
    status::{self, Field, Record},
};

fn add<const N: usize>(
    records: &mut Records,
    record: Record,
    fields: [(Field, Value<'_>); N],
) -> Result {
    records.add(
        record as u8,
        &fields.map(|(field, value)| (field as u16, value)),
    )
}

fn number(value: Option<impl Into<u64>>) -> Value<'static> {
    value.map_or(Value::None, |value| Number(value.into()))
}

fn text(value: &Option<impl core::fmt::Display>) -> Value<'_> {
    value.as_ref().map_or(Value::None, |value| Text(value))
}

fn link(records: &mut Records, dev: &Device<Interface>) -> Result {
    let (settings, port) = (dev.settings(), &dev.port.verbs);
    let (identity, cause) = (settings.shown, settings.cause);
    let hca = port.device().name();
    let hca = CStr::from_bytes_until_nul(&hca)
        .map_err(|_| EINVAL)?
        .to_bytes()
        .escape_ascii();
    let state = port.state().ok();
    let rate = state
        .is_some_and(|state| state.cabled)
        .then_some(settings.rate);
    add(
        records,
        Record::Link,
        [
            (Field::Name, Text(&dev.name())),
            (Field::Parent, text(&dev.parent().map(Device::name))),
            (Field::Hca, Text(&hca)),
            (Field::Port, Number(port.number().into())),
            (Field::Guid, Text(&identity.gid.guid())),
            (Field::Gid, Text(&identity.gid)),
            (Field::Qpn, Number(dev.qpn.get().into())),
            (
                Field::Lid,
                number(state.filter(|state| state.active).map(|state| state.lid)),
            ),
            (Field::Rate, text(&rate)),
            (Field::Mbps, number(rate.and_then(|rate| rate.mbps()))),
            (Field::Mode, Text(&settings.mode.name())),
            (Field::Mtu, Number(dev.mtu().into())),
            (Field::PKey, Text(&identity.pkey)),
            (
                Field::State,
                Text(&cause.map_or("up", |cause| cause.keyword())),
            ),
            (Field::Reason, text(&cause)),
        ],
    )
}

fn peer(records: &mut Records, key: &Destination, peer: &Peer) -> Result {
    let mbps = peer.path.and_then(|path| RateCode(path.rate()).mbps());
    let state = match (peer.state, peer.path) {
        (Path::Known(_), _) => "resolved",
        (_, Some(_)) => "stale",
        (Path::Due(0) | Path::Asking(0), None) => "resolving",
        (_, None) => "unreachable",
    };
    let (transport, connection) = match peer.outgoing.phase() {
        outbound::Phase::Idle => ("UD", None),
        outbound::Phase::Due(_) | outbound::Phase::Requested(_) => ("UD", Some("connecting")),
        outbound::Phase::Resting(_) => ("UD", Some("backing-off")),
        outbound::Phase::Open(_) => ("RC", Some("open")),
    };
    add(
        records,
        Record::Peer,
        [
            (Field::Guid, Text(&key.gid.guid())),
            (Field::Gid, Text(&key.gid)),
            (Field::Qpn, Number(key.qpn.get().into())),
            (Field::Lid, number(peer.path.map(|path| path.lid()))),
            (Field::Rate, text(&mbps.map(Gbps))),
            (Field::Mbps, number(mbps)),
            (Field::State, Text(&state)),
            (Field::Transport, Text(&transport)),
            (Field::Connection, text(&connection)),
        ],
    )
}

fn group(records: &mut Records, gid: Gid, group: &Group) -> Result {
    let membership = if group.state.role() == Role::Full {
        "full"
    } else {
        "send-only"
    };
    let state = match group.state.phase() {
        group::Phase::Member => "joined",
        group::Phase::Due | group::Phase::Joining => "joining",
        group::Phase::Idle | group::Phase::Resting(_) => "failed",
    };
    add(
        records,
        Record::Group,
        [
            (Field::Gid, Text(&gid)),
            (Field::Lid, number(group.record.map(|record| record.lid()))),
            (Field::Membership, Text(&membership)),
            (Field::State, Text(&state)),
        ],
    )
}

impl Status for Interface {
    const FAMILY: &'static CStr = status::FAMILY;
    const COMMAND: u8 = status::DUMP;

    fn report(dev: &Device<Self>, records: &mut Records) -> Result {
        link(records, dev)?;
        for (name, count) in counters::drops(&dev.counters) {
            add(
                records,
                Record::Drops,
                [(Field::Name, Text(&name)), (Field::Count, Number(count))],
            )?;
        }
        super::with(dev, |control, _| {
            let Some(Fabric { peers, groups, .. }) = &control.fabric else {
                return Ok(());
            };
            groups
                .iter()
                .try_for_each(|(gid, one)| group(records, gid, one))?;
            peers
                .iter()
                .try_for_each(|(key, one)| peer(records, key, one))
        })
    }
}
