// SPDX-License-Identifier: GPL-2.0

//! Flow steering: the tables that lead a datagram from an underlay QP to a TIR.

use super::objects::{Kind, Object, Objects};
use crate::{
    ifc::{layout::*, BigEndian},
    ip::{self, Layout},
};
use anyhow::{bail, ensure, Context, Result};
use std::collections::BTreeMap;

/// The outer headers of a packet, or a mask over them, laid out as `fte_match_set_lyr_2_4`.
type Headers = [u8; 64];

struct Entry {
    group: u32,
    value: Headers,
    /// A table or a TIR. An entry without one drops the packet.
    destination: Option<Object>,
}

#[derive(Default)]
struct Table {
    /// They are tried in the order of their indexes.
    entries: BTreeMap<u32, Entry>,
    next_on_miss: Option<u32>,
    /// A table may lead only to one of a higher level, so there are no loops.
    level: u32,
}

#[derive(Default)]
pub struct Steering {
    tables: BTreeMap<u32, Table>,
    /// The mask of each group of entries.
    groups: BTreeMap<u32, Headers>,
    /// The first table of each underlay QP.
    roots: BTreeMap<u32, u32>,
}

fn next_on_miss(context: &[u8]) -> Option<u32> {
    let forwards =
        get!(context, flow_table_context.table_miss_action) == MLX5_FLOW_TABLE_MISS_ACTION_FWD;
    forwards.then(|| get!(context, flow_table_context.table_miss_id))
}

fn destination(flow: &[u8]) -> Result<Option<Object>> {
    let count = get!(flow, flow_context.destination_list_size);
    ensure!(count <= 1, "an entry has {count} destinations");
    let first = &flow[size_of::<flow_context>() / 8..];
    let kind = match get!(first, dest_format_struct.destination_type) {
        _ if count == 0 => return Ok(None),
        MLX5_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE => Kind::FlowTable,
        MLX5_IFC_FLOW_DESTINATION_TYPE_TIR => Kind::Tir,
        other => bail!("there is no destination of type {other}"),
    };
    Ok(Some((kind, get!(first, dest_format_struct.destination_id))))
}

fn headers_of(datagram: &[u8], layout: Option<&Layout>) -> Headers {
    let mut headers = [0; 64];
    headers.put(
        field!(fte_match_set_lyr_2_4.ethertype).bytes().start,
        &datagram[..datagram.len().min(2)],
    );
    let Some(layout) = layout else { return headers };
    set!(
        headers,
        fte_match_set_lyr_2_4 {
            ip_version: layout.version,
            ip_protocol: layout.protocol,
            frag: layout.is_fragment
        }
    );
    // An IPv4 address is at the end of the field that would hold an IPv6 one.
    let (source, destination) =
        datagram[layout.addresses.clone()].split_at(layout.addresses.len() / 2);
    bytes!(headers, fte_match_set_lyr_2_4.src_ipv4_src_ipv6).put(16 - source.len(), source);
    bytes!(headers, fte_match_set_lyr_2_4.dst_ipv4_dst_ipv6).put(16 - source.len(), destination);
    match (layout.protocol, layout.ports(datagram)) {
        (ip::TCP, Some(ports)) => from!(headers, fte_match_set_lyr_2_4.tcp_sport).put(0, ports),
        (ip::UDP, Some(ports)) => from!(headers, fte_match_set_lyr_2_4.udp_sport).put(0, ports),
        _ => {}
    }
    headers
}

impl Steering {
    fn table(&mut self, number: u32) -> Result<&mut Table> {
        self.tables
            .get_mut(&number)
            .with_context(|| format!("flow table {number:#x} does not exist"))
    }

    pub fn create_table(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        ensure!(
            get!(input, create_flow_table_in.table_type) == 0,
            "only received packets are steered"
        );
        let context = &bytes!(input, create_flow_table_in.flow_table_context);
        let table = Table {
            entries: BTreeMap::new(),
            next_on_miss: next_on_miss(context),
            level: get!(context, flow_table_context.level),
        };
        let number = objects.create(Kind::FlowTable, &[])?;
        self.tables.insert(number, table);
        Ok(number)
    }

    pub fn modify_table(&mut self, input: &[u8]) -> Result<()> {
        let table = self.table(get!(input, modify_flow_table_in.table_id))?;
        table.next_on_miss = next_on_miss(&bytes!(input, modify_flow_table_in.flow_table_context));
        Ok(())
    }

    pub fn destroy_table(&mut self, objects: &mut Objects, input: &[u8]) -> Result<()> {
        let number = get!(input, destroy_flow_table_in.table_id);
        objects.destroy((Kind::FlowTable, number))?;
        self.tables.remove(&number);
        Ok(())
    }

    pub fn set_root(&mut self, objects: &Objects, input: &[u8]) -> Result<()> {
        let qp = get!(input, set_flow_table_root_in.underlay_qpn);
        objects.require((Kind::Qp, qp))?;
        if get!(input, set_flow_table_root_in.op_mod) == 0 {
            let table = get!(input, set_flow_table_root_in.table_id);
            objects.require((Kind::FlowTable, table))?;
            self.roots.insert(qp, table);
        } else {
            self.roots.remove(&qp);
        }
        Ok(())
    }

    pub fn create_group(&mut self, objects: &mut Objects, input: &[u8]) -> Result<u32> {
        const OUTER_HEADERS: u32 = 1;

        let criteria = get!(input, create_flow_group_in.match_criteria_enable);
        ensure!(
            criteria & !OUTER_HEADERS == 0,
            "only outer headers can be matched"
        );
        let table = (Kind::FlowTable, get!(input, create_flow_group_in.table_id));
        let number = objects.create(Kind::FlowGroup, &[table])?;
        self.groups.insert(
            number,
            bytes!(input, create_flow_group_in.match_criteria.outer_headers).array(0),
        );
        Ok(number)
    }

    pub fn destroy_group(&mut self, objects: &mut Objects, input: &[u8]) -> Result<()> {
        let number = get!(input, destroy_flow_group_in.group_id);
        let table = self.table(get!(input, destroy_flow_group_in.table_id))?;
        ensure!(
            table.entries.values().all(|entry| entry.group != number),
            "the group still has entries"
        );
        objects.destroy((Kind::FlowGroup, number))?;
        self.groups.remove(&number);
        Ok(())
    }

    pub fn set_entry(&mut self, objects: &mut Objects, input: &[u8]) -> Result<()> {
        let flow = &from!(input, set_fte_in.flow_context);
        let entry = Entry {
            group: get!(flow, flow_context.group_id),
            value: bytes!(flow, flow_context.match_value.outer_headers).array(0),
            destination: destination(flow)?,
        };
        objects.require((Kind::FlowGroup, entry.group))?;
        let number = get!(input, set_fte_in.table_id);
        self.table(number)?
            .entries
            .insert(get!(input, set_fte_in.flow_index), entry);
        self.record_destinations(objects, number)
    }

    pub fn delete_entry(&mut self, objects: &mut Objects, input: &[u8]) -> Result<()> {
        let number = get!(input, delete_fte_in.table_id);
        let entry = self
            .table(number)?
            .entries
            .remove(&get!(input, delete_fte_in.flow_index));
        ensure!(entry.is_some(), "the entry does not exist");
        self.record_destinations(objects, number)
    }

    fn record_destinations(&mut self, objects: &mut Objects, number: u32) -> Result<()> {
        let destinations = self
            .table(number)?
            .entries
            .values()
            .filter_map(|entry| entry.destination);
        objects.set_uses((Kind::FlowTable, number), destinations.collect())
    }

    /// The TIR for a datagram that has come to an underlay QP.
    pub fn steer(&self, qp: u32, datagram: &[u8], layout: Option<&Layout>) -> Option<u32> {
        let headers = headers_of(datagram, layout);
        let mut table = self.tables.get(self.roots.get(&qp)?)?;
        loop {
            let next = match table
                .entries
                .values()
                .find(|entry| self.matches(entry, &headers))
            {
                None => table.next_on_miss?,
                Some(entry) => match entry.destination? {
                    (Kind::Tir, tir) => return Some(tir),
                    (_, next) => next,
                },
            };
            table = self
                .tables
                .get(&next)
                .filter(|next| next.level > table.level)?;
        }
    }

    fn matches(&self, entry: &Entry, headers: &Headers) -> bool {
        let differences = entry.value.iter().zip(headers).map(|(a, b)| a ^ b);
        differences
            .zip(&self.groups[&entry.group])
            .all(|(difference, mask)| difference & mask == 0)
    }
}
