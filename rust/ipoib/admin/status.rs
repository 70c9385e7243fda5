// SPDX-License-Identifier: GPL-2.0

//! An interface's state as the records that `ipoibstat` reads.

use crate::{
    control::status_table::{Row, Section},
    counters,
    interface::Interface,
};
use kernel::prelude::*;
use net::{
    status::{
        Position, Records, Status,
        Value::{self, Number, Text},
    },
    Device, Name,
};
use proto::{
    address::{Destination, Gid, Lid},
    group::{self, Role},
    outbound,
    path::Path,
    rate::{Gbps, RateCode},
    status::{self, Field, Record},
};

/// One interface's share of a dump.
struct Dump<'a> {
    records: &'a mut Records,
    interface: Name,
}

impl Dump<'_> {
    fn wants(&self, record: Record) -> bool {
        [status::DUMP, record.dump_command()].contains(&self.records.command())
    }

    fn add<const N: usize>(
        &mut self,
        position: Position,
        record: Record,
        fields: [(Field, Value<'_>); N],
    ) -> Result {
        let (command, interface) = match self.records.command() {
            _ if !self.wants(record) => return Ok(()),
            status::DUMP => (record as u8, Value::None),
            command => (command, Text(&self.interface)),
        };
        let fields = Iterator::chain([(Field::Interface, interface)].into_iter(), fields);
        self.records.add(
            position,
            command,
            fields.map(|(field, value)| (field as u16, value)),
        )
    }
}

const LINK: Position = [Section::Link as u64, 0, 0, 0];

fn number(value: Option<impl Into<u64>>) -> Value<'static> {
    value.map_or(Value::None, |value| Number(value.into()))
}

fn text(value: &Option<impl core::fmt::Display>) -> Value<'_> {
    value.as_ref().map_or(Value::None, |value| Text(value))
}

fn link(dump: &mut Dump<'_>, dev: &Device<Interface>) -> Result {
    let (found, port) = (dev.state.found(), &dev.port().verbs);
    let (identity, cause) = (dev.state.shown().identity, found.cause);
    let hca = port.device().name();
    let hca = CStr::from_bytes_until_nul(&hca)
        .map_err(|_| EINVAL)?
        .to_bytes()
        .escape_ascii();
    let state = port.state().ok();
    let rate = state
        .is_some_and(|state| state.cabled)
        .then_some(found.rate);
    dump.add(
        LINK,
        Record::Link,
        [
            (Field::Name, Text(&dev.netdev().name())),
            (
                Field::Parent,
                text(&dev.parent().map(|parent| parent.netdev().name())),
            ),
            (Field::Hca, Text(&hca)),
            (Field::Port, Number(port.number().into())),
            (Field::Guid, Text(&identity.gid.guid())),
            (Field::Gid, Text(&identity.gid)),
            (Field::Qpn, Number(dev.datapath.qpn().get().into())),
            (
                Field::Lid,
                number(state.filter(|state| state.active).map(|state| state.lid)),
            ),
            (Field::Rate, text(&rate)),
            (Field::Mbps, number(rate.and_then(|rate| rate.mbps()))),
            (Field::Mode, Text(&dev.state.config().mode.name())),
            (Field::Mtu, Number(dev.netdev().mtu().into())),
            (Field::PKey, Text(&identity.pkey)),
            (
                Field::State,
                Text(&cause.map_or("up", |cause| cause.keyword())),
            ),
            (Field::Reason, text(&cause)),
            (Field::DataPath, Text(&dev.datapath.name())),
        ],
    )
}

fn peer(
    dump: &mut Dump<'_>,
    position: Position,
    key: Destination,
    state: Path,
    path: Option<(Lid, RateCode)>,
    connection: outbound::Phase,
) -> Result {
    let mbps = path.and_then(|(_, rate)| rate.mbps());
    let state = match (state, path) {
        (Path::Known(_), _) => "resolved",
        (_, Some(_)) => "stale",
        (Path::Due(0) | Path::Asking(0), None) => "resolving",
        (_, None) => "unreachable",
    };
    let (transport, connection) = match connection {
        outbound::Phase::Idle => ("UD", None),
        outbound::Phase::Due(_) | outbound::Phase::Requested(_) => ("UD", Some("connecting")),
        outbound::Phase::Resting(_) => ("UD", Some("backing-off")),
        outbound::Phase::Open(_) => ("RC", Some("open")),
    };
    dump.add(
        position,
        Record::Peer,
        [
            (Field::Guid, Text(&key.gid.guid())),
            (Field::Gid, Text(&key.gid)),
            (Field::Qpn, Number(key.qpn.get().into())),
            (Field::Lid, number(path.map(|(lid, _)| lid.0))),
            (Field::Rate, text(&mbps.map(Gbps))),
            (Field::Mbps, number(mbps)),
            (Field::State, Text(&state)),
            (Field::Transport, Text(&transport)),
            (Field::Connection, text(&connection)),
        ],
    )
}

fn group(
    dump: &mut Dump<'_>,
    position: Position,
    gid: Gid,
    state: group::Group,
    lid: Option<u16>,
) -> Result {
    let membership = if state.role() == Role::Full {
        "full"
    } else {
        "send-only"
    };
    let state = match state.phase() {
        group::Phase::Member => "joined",
        group::Phase::Due | group::Phase::Joining => "joining",
        group::Phase::Idle | group::Phase::Resting(_) => "failed",
    };
    dump.add(
        position,
        Record::Group,
        [
            (Field::Gid, Text(&gid)),
            (Field::Lid, number(lid)),
            (Field::Membership, Text(&membership)),
            (Field::State, Text(&state)),
        ],
    )
}

impl Status for Interface {
    const FAMILY: &'static CStr = status::FAMILY;
    const COMMANDS: &'static [u8] = status::COMMANDS;

    fn report(dev: &Device<Self>, records: &mut Records) -> Result {
        let (mut last, interface) = (records.position(), dev.netdev().name());
        let dump = &mut Dump { records, interface };
        // This record costs a query of the HCA.
        if last < LINK && dump.wants(Record::Link) {
            link(dump, dev)?;
        }
        for (index, (name, count)) in (0..).zip(counters::drops(dev.datapath.counters())) {
            dump.add(
                [Section::Drops as u64, index, 0, 0],
                Record::Drops,
                [(Field::Name, Text(&name)), (Field::Count, Number(count))],
            )?;
        }
        while let Some((position, row)) = dev.control.status().after(last) {
            match row {
                Row::Group { gid, state, lid } => group(dump, position, gid, state, lid)?,
                Row::Peer {
                    key,
                    state,
                    path,
                    connection,
                } => peer(dump, position, key, state, path, connection)?,
            }
            last = position;
        }
        Ok(())
    }
}
