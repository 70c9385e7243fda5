// SPDX-License-Identifier: GPL-2.0

//! The kernel's neighbour tables.

use crate::{
    netlink::{self, malformed},
    stack::dump,
};
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{
    neighbour::{NeighbourMessage, NeighbourMessageBuffer},
    neighbour_table::{
        NeighbourTableAttribute, NeighbourTableMessage, NeighbourTableMessageBuffer,
    },
    AddressFamily, RouteNetlinkMessage,
};
use netlink_packet_utils::Parseable;
use netlink_sys::protocols::NETLINK_ROUTE;
use proto::address::LinkAddress;
use std::{io, net::IpAddr};

const NDA_DST: u16 = 1;
const NDA_LLADDR: u16 = 2;

/// An entry that has an IPoIB link address.
pub(crate) struct Neighbour {
    pub(crate) device: u32,
    pub(crate) address: IpAddr,
    pub(crate) at: LinkAddress,
}

/// There can be thousands, so this reads only two attributes, and allocates nothing.
fn parse(answer: &[u8]) -> Option<Neighbour> {
    let message = NeighbourMessageBuffer::new_checked(answer).ok()?;
    let mut attributes = message.attributes().flatten();
    // The kernel writes them in this order.
    let mut find = |kind| attributes.find(|it| it.kind() == kind);
    let address = find(NDA_DST)?;
    let address = match <[u8; 4]>::try_from(address.value()) {
        Ok(bytes) => bytes.into(),
        Err(_) => <[u8; 16]>::try_from(address.value()).ok()?.into(),
    };
    let at = LinkAddress::parse(find(NDA_LLADDR)?.value().try_into().ok()?);
    let device = message.ifindex();
    (!at.destination.gid.is_multicast()).then_some(Neighbour {
        device,
        address,
        at,
    })
}

pub(crate) fn all() -> io::Result<Vec<Neighbour>> {
    let request = RouteNetlinkMessage::GetNeighbour(NeighbourMessage::default());
    let mut neighbours = Vec::new();
    netlink::ask_each(NETLINK_ROUTE, NLM_F_DUMP, request, |answer| {
        neighbours.extend(parse(answer));
        Ok(())
    })?;
    Ok(neighbours)
}

/// The table of one IP version, which all network namespaces share.
#[derive(Default)]
pub(crate) struct Table {
    /// `gc_thresh1` to `gc_thresh3`.
    pub(crate) thresholds: [u32; 3],
    /// How often it has had no room for an entry. A send does not tell: raw and UDP sockets report
    /// success for such a packet over IPv4.
    pub(crate) overflows: u64,
}

impl Table {
    /// A kernel with IPv6 disabled has no such table, and gives zeroes.
    pub(crate) fn read(is_ipv4: bool) -> io::Result<Self> {
        let (mut request, mut table) = (NeighbourTableMessage::default(), Self::default());
        request.header.family = match is_ipv4 {
            true => AddressFamily::Inet,
            false => AddressFamily::Inet6,
        };
        for answer in dump(RouteNetlinkMessage::GetNeighbourTable(request))? {
            let message = NeighbourTableMessageBuffer::new_checked(&answer).map_err(malformed)?;
            for attribute in message.attributes().flatten() {
                match Parseable::parse(&attribute) {
                    Ok(NeighbourTableAttribute::Stats(it)) => table.overflows = it.table_fulls,
                    Ok(NeighbourTableAttribute::Threshold1(it)) => table.thresholds[0] = it,
                    Ok(NeighbourTableAttribute::Threshold2(it)) => table.thresholds[1] = it,
                    Ok(NeighbourTableAttribute::Threshold3(it)) => table.thresholds[2] = it,
                    _ => {}
                }
            }
        }
        Ok(table)
    }
}
