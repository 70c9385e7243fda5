// SPDX-License-Identifier: GPL-2.0

//! Finding every port that answers ARP for an address (RFC 4391, section 9.2). It takes root.

use super::step::NEEDS_ROOT;
use crate::stack::Device;
use proto::address::{Destination, LinkAddress};
use rustix::{
    io::Errno,
    net::{socket, AddressFamily, SocketType},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{Ipv4Addr, UdpSocket},
    os::fd::AsFd,
    time::{Duration, Instant},
};

const ETHER_TYPE: u16 = 0x0806;
/// The types and the lengths of the addresses, and the first byte of the operation.
const PREAMBLE: [u8; 7] = [0, 32, 8, 0, 20, 4, 0];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

/// Every node of the partition gets each request, so they are spread out.
const SPACING: Duration = Duration::from_millis(2);
/// How long an answer may take. Its sender may first have to ask the SA for a path.
const PATIENCE: Duration = Duration::from_secs(1);

/// A device from which to ask, and the IP address to ask from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Interface {
    index: u32,
    address: [u8; LinkAddress::LEN],
    broadcast: [u8; LinkAddress::LEN],
    source: Ipv4Addr,
}

impl Interface {
    /// A host ignores a request that comes from its own address. So to ask for one of ours, the
    /// source is 0.0.0.0 (RFC 5227).
    pub(super) fn new(device: &Device, source: Ipv4Addr) -> Option<Self> {
        Some(Self {
            index: device.index,
            address: device.address?,
            broadcast: device.broadcast?,
            source,
        })
    }

    fn request(&self, target: Ipv4Addr) -> Vec<u8> {
        let (source, target) = (self.source.octets(), target.octets());
        [
            &PREAMBLE[..],
            &[REQUEST],
            &self.address,
            &source,
            &[0; LinkAddress::LEN],
            &target,
        ]
        .concat()
    }
}

/// The sender of a reply, and the address that it has.
fn parse_reply(packet: &[u8]) -> Option<(Destination, Ipv4Addr)> {
    let (sender, rest) = packet
        .strip_prefix(&PREAMBLE)?
        .strip_prefix(&[REPLY])?
        .split_first_chunk()?;
    Some((
        LinkAddress::parse(sender).destination,
        (*rest.first_chunk()?).into(),
    ))
}

/// Who has answered for each address.
pub(super) struct Census(BTreeMap<Ipv4Addr, Vec<Destination>>);

impl Census {
    pub(super) fn take(from: &Interface, addresses: BTreeSet<Ipv4Addr>) -> io::Result<Self> {
        // The standard library has no type for a packet socket, and this one receives alike.
        let socket = UdpSocket::from(
            match socket(AddressFamily::PACKET, SocketType::DGRAM, None) {
                Err(Errno::PERM | Errno::ACCESS) => return Err(io::Error::other(NEEDS_ROOT)),
                other => other?,
            },
        );
        syscalls::bind_to_link(socket.as_fd(), from.index, ETHER_TYPE)?;
        let mut census = Self(addresses.iter().map(|&it| (it, Vec::new())).collect());
        for &address in &addresses {
            let request = from.request(address);
            syscalls::send_on_link(
                socket.as_fd(),
                from.index,
                ETHER_TYPE,
                from.broadcast,
                &request,
            )?;
            census.listen(&socket, SPACING);
        }
        census.listen(&socket, PATIENCE);
        Ok(census)
    }

    fn listen(&mut self, socket: &UdpSocket, time: Duration) {
        let (deadline, mut packet) = (Instant::now() + time, [0; 64]);
        // Once the time is up, this takes what has arrived.
        let left = || {
            deadline
                .saturating_duration_since(Instant::now())
                .max(Duration::from_micros(1))
        };
        while let Ok(length) = socket
            .set_read_timeout(Some(left()))
            .and_then(|()| socket.recv(&mut packet))
        {
            if let Some((sender, address)) = parse_reply(&packet[..length]) {
                let owners = self.0.get_mut(&address).filter(|it| !it.contains(&sender));
                owners.into_iter().for_each(|it| it.push(sender));
            }
            // On a link with endless ARP there is always more.
            if Instant::now() > deadline + time {
                return;
            }
        }
    }

    pub(super) fn owners(&self, address: Ipv4Addr) -> &[Destination] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }

    pub(super) fn describe(owners: &[Destination]) -> String {
        let one =
            |it: &Destination| format!("GUID {} (queue pair {})", it.gid.guid(), it.qpn.get());
        Vec::from_iter(owners.iter().map(one)).join(" and ")
    }
}
