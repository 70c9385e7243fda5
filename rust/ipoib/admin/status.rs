// SPDX-License-Identifier: GPL-2.0

//! An interface's state as the records that `ipoibstat` reads.

use crate::{
    control::{
        rows::{number, text, Row},
        status_table::Section,
    },
    counters,
    interface::Interface,
    state::Membership,
};
use kernel::prelude::*;
use net::{
    status::{
        Position, Records, Status,
        Value::{self, Number, Text},
    },
    Device, Netdev,
};
use proto::{
    status::{self, Field, Filter, Record},
    text::Mode,
};

/// One interface's share of a dump.
struct Dump<'a> {
    records: &'a mut Records,
    netdev: &'a Netdev,
}

impl Dump<'_> {
    fn wants(&self, record: Record) -> bool {
        [status::DUMP, record.dump_command()].contains(&self.records.command())
    }

    fn add<'a>(
        &mut self,
        position: Position,
        record: Record,
        fields: impl IntoIterator<Item = (Field, Value<'a>)>,
    ) -> Result {
        let name = self.netdev.name();
        let (command, interface) = match self.records.command() {
            _ if !self.wants(record) => return Ok(()),
            status::DUMP => (record as u8, Value::None),
            command => (command, Text(&name)),
        };
        #[expect(
            clippy::map_identity,
            reason = "it shortens each value's lifetime to that of the name"
        )]
        let fields = fields.into_iter().map(|(field, value)| (field, value));
        let index = (Field::Ifindex, Number(self.netdev.index().into()));
        let fields = Iterator::chain([(Field::Interface, interface), index].into_iter(), fields);
        self.records.add(
            position,
            command,
            fields.map(|(field, value)| (field as u16, value)),
        )
    }
}

const LINK: Position = [Section::Link as u64, 0, 0, 0];

fn link(dump: &mut Dump<'_>, dev: &Device<Interface>) -> Result {
    let (found, port) = (dev.state.found(), &dev.port().verbs);
    let (identity, cause) = (dev.state.shown().identity, found.cause);
    let hca = port.device().name();
    let hca = CStr::from_bytes_until_nul(&hca)
        .map_err(|_| EINVAL)?
        .to_bytes()
        .escape_ascii();
    let rate = found.port.cabled.then_some(found.rate);
    let membership = found.port.membership.map(Membership::name);
    let config = dev.state.config();
    let wanted_mtu = config
        .datagram_mtu
        .filter(|_| config.mode == Mode::Datagram);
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
            (Field::Lid, number(found.port.lid.map(|lid| lid.0))),
            (Field::Rate, text(&rate)),
            (Field::Mbps, number(rate.and_then(|rate| rate.mbps()))),
            (Field::Mode, Text(&config.mode.name())),
            (Field::Mtu, Number(dev.netdev().mtu().into())),
            (Field::PKey, Text(&identity.pkey)),
            (
                Field::State,
                Text(&cause.map_or("up", |cause| cause.keyword())),
            ),
            (Field::Reason, text(&cause)),
            (Field::DataPath, Text(&dev.datapath.backend.name())),
            (Field::Membership, text(&membership)),
            (
                Field::GroupMtu,
                number(cause.is_none().then_some(identity.group_mtu)),
            ),
            (Field::PortMtu, Number(dev.port().mtu.into())),
            (Field::WantedMtu, number(wanted_mtu)),
        ],
    )
}

/// Adds a group, or a peer with its counters.
fn group_or_peer(dump: &mut Dump<'_>, dev: &Interface, position: Position, row: Row) -> Result {
    if !dump.wants(row.record()) {
        return Ok(());
    }
    let counters = dev.datapath.peer_counters(row.key());
    let counts = counters.iter().flat_map(|counters| counters.read());
    row.describe(dev.control.now(), |fields| {
        let counts = counts.map(|(field, count)| (field, Number(count)));
        dump.add(
            position,
            row.record(),
            Iterator::chain(fields.iter().copied(), counts),
        )
    })
}

impl Status for Interface {
    const FAMILY: &'static CStr = status::FAMILY;
    const GROUP: &'static CStr = status::MONITOR;
    const COMMANDS: &'static [u8] = status::COMMANDS;
    const FILTERS: &'static [u16] = &[Filter::Guid as u16, Filter::Qpn as u16, Filter::Lid as u16];

    fn report(dev: &Device<Self>, records: &mut Records) -> Result {
        let (mut last, netdev) = (records.position(), dev.netdev());
        let filters = [Filter::Guid, Filter::Qpn, Filter::Lid];
        let filters = filters.map(|it| (it, records.requested(it as u16)));
        let dump = &mut Dump { records, netdev };
        if last < LINK && dump.wants(Record::Link) {
            link(dump, dev)?;
        }
        for (index, (name, count)) in (0..).zip(counters::drops(&dev.datapath.counters)) {
            dump.add(
                [Section::Drops as u64, index, 0, 0],
                Record::Drops,
                [(Field::Name, Text(&name)), (Field::Count, Number(count))],
            )?;
        }
        while let Some((position, row)) = dev.control.status().after(last) {
            let allows =
                |&(it, wanted): &(_, Option<_>)| wanted.is_none() || wanted == row.value(it);
            if row.record() == Record::Peer && filters.contains(&(Filter::Qpn, Some(0))) {
                // No peer has that queue pair, and all the groups come first.
                break;
            }
            if row.record() == Record::Group || filters.iter().all(allows) {
                group_or_peer(dump, dev, position, row)?;
            }
            last = position;
        }
        Ok(())
    }
}
