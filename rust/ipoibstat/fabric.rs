// SPDX-License-Identifier: GPL-2.0

//! What the subnet administrator (SA) and the ports' own agents tell of the fabric. It takes root.

pub(crate) mod counters;
mod umad;

use crate::port::Port;
use counters::Counters;
use proto::{
    address::{Gid, Guid},
    rate::Rate,
};
use std::{
    io,
    thread::sleep,
    time::{Duration, Instant},
};
use umad::{Class, Client, Request};

/// The ids of attributes (InfiniBand Architecture, volume 1, 15.2.5 and 16.1.3).
const CLASS_PORT_INFO: u16 = 0x01;
const NODE_RECORD: u16 = 0x11;
const PORT_INFO_RECORD: u16 = 0x12;
const LINK_RECORD: u16 = 0x20;
const MEMBER_RECORD: u16 = 0x38;
const PORT_COUNTERS: u16 = 0x12;

/// The status of an answer from an SA that is too busy.
const BUSY: u16 = 1;

/// No subnet manager is taken for dead in less time.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
/// The least time between two attempts to reach it, since every node may be making them.
const RETRY: Duration = Duration::from_millis(500);

type PortInfo = [u8; 64];

/// A link as the SA last saw it, which it looks at again whenever the link trains.
pub(crate) struct Trained {
    /// The number of the port on its HCA.
    pub(crate) port: u8,
    pub(crate) active: Rate,
    /// The best that both ends support.
    pub(crate) best: Rate,
    /// The largest datagram payload that the link allows.
    pub(crate) mtu: u32,
}

/// The widest and fastest link that two ports support.
fn best(near: &PortInfo, far: &PortInfo) -> Rate {
    const WIDEST_FIRST: [u8; 5] = [8, 4, 2, 16, 1];

    let common = |at: usize| near[at] & far[at];
    let fastest = |bits: u8| bits.checked_ilog2().map_or(0, |bit| 1 << bit);
    // Each field of what is active gets the best of the field of what is supported.
    let mut info = *near;
    info[31] = WIDEST_FIRST
        .into_iter()
        .find(|it| common(30) & it != 0)
        .unwrap_or(0);
    info[35] = fastest(common(32) >> 4) << 4;
    info[62] = fastest(common(62) & 0xf) << 4;
    info[56] = fastest((common(56) >> 3) & 3) << 5;
    Rate::from_port_info(&info)
}

/// The datagram payload for an MTU code, less the IPoIB header.
fn payload(code: u8) -> u32 {
    (128 << code.min(7)) - 4
}

/// The fabric as one local port reaches it.
pub(crate) struct Fabric {
    client: Client,
    manager: u16,
    /// Nothing is asked after this time.
    until: Instant,
}

impl Fabric {
    pub(crate) fn open(port: &Port, until: Instant) -> io::Result<Self> {
        Ok(Self {
            client: Client::open(port)?,
            manager: port.read("sm_lid").unwrap_or(0) as u16,
            until,
        })
    }

    /// The LID at which the port was told to find the subnet manager.
    pub(crate) fn manager(&self) -> u16 {
        self.manager
    }

    /// A request to the SA. `mask` says which fields of `record` count.
    fn query(&self, attribute: u16, mask: u64, record: &[u8]) -> Request {
        Request::new(Class::Administration, self.manager, attribute, mask, record)
    }

    /// The one record that matches, if the SA has one and says so in time.
    fn record(&mut self, attribute: u16, mask: u64, record: &[u8]) -> Option<Vec<u8>> {
        let request = self.query(attribute, mask, record);
        self.client.ask(&[request], self.until).pop()??.ok()
    }

    /// Asks until there is an answer. A host whose manager has died refuses at once.
    pub(crate) fn is_manager_alive(&mut self) -> bool {
        // On a busy host the time may have gone on other things.
        self.until = self.until.max(Instant::now() + LEAST_PATIENCE);
        loop {
            let again = Instant::now() + RETRY;
            let request = self.query(CLASS_PORT_INFO, 0, &[]);
            match self.client.ask(&[request], self.until).pop().flatten() {
                Some(answer) => return matches!(answer, Ok(_) | Err(BUSY)),
                None if Instant::now().max(again) >= self.until => return false,
                None => sleep(again.saturating_duration_since(Instant::now())),
            }
        }
    }

    pub(crate) fn lid_of(&mut self, guid: Guid) -> Option<u16> {
        let record = [&[0; 24][..], &guid.0.to_be_bytes()].concat();
        Some(u16::from_be_bytes(
            *self.record(NODE_RECORD, 1 << 8, &record)?.first_chunk()?,
        ))
    }

    /// The largest datagram payload of a multicast group.
    pub(crate) fn group_mtu(&mut self, group: Gid) -> Option<u32> {
        Some(payload(
            self.record(MEMBER_RECORD, 1, &group.to_bytes())?[38] & 0x3f,
        ))
    }

    /// The link of an HCA's port. One at its port's best takes one query, and any other three.
    pub(crate) fn trained(&mut self, lid: u16) -> Option<Trained> {
        let info = |record: Vec<u8>| record[4..].first_chunk::<64>().copied();
        let record = self.record(PORT_INFO_RECORD, 0b01, &lid.to_be_bytes())?;
        let (end, near) = (record[..3].to_vec(), info(record)?);
        let active = Rate::from_port_info(&near);
        let mut far = near;
        if active.mbps() < best(&near, &near).mbps() {
            let link = self.record(LINK_RECORD, 0b11, &end)?;
            far = info(self.record(PORT_INFO_RECORD, 0b11, &[link[4], link[5], link[3]])?)?;
        }
        Some(Trained {
            port: end[2],
            active,
            best: best(&near, &far),
            mtu: payload(near[36] >> 4),
        })
    }

    /// The error counters of each port, from the port itself. Each has a LID and a number.
    pub(crate) fn counters(&mut self, ports: &[(u16, u8)]) -> Vec<Option<Counters>> {
        let request = |&(lid, number): &_| {
            Request::new(Class::Performance, lid, PORT_COUNTERS, 0, &[0, number])
        };
        let answers = self
            .client
            .ask(&Vec::from_iter(ports.iter().map(request)), self.until);
        Vec::from_iter(
            answers
                .into_iter()
                .map(|it| Some(Counters::parse(&it?.ok()?))),
        )
    }
}
