// SPDX-License-Identifier: GPL-2.0

//! Just enough generic netlink to dump one family.

use rustix::net::{self, netlink, AddressFamily, RecvFlags, SendFlags, SocketType};
use std::{ffi::CStr, io, os::fd::OwnedFd};

const REQUEST: u16 = 0x001;
const ACKNOWLEDGE: u16 = 0x004;
const DUMP: u16 = 0x300;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;

/// A message's command and its attributes by number.
pub(crate) type Message = (u8, Vec<(u16, Vec<u8>)>);

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "malformed netlink message")
}

fn half(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Takes an item of `len` bytes and its padding, and returns it less its header.
fn take<'a>(bytes: &mut &'a [u8], header: usize, len: usize) -> Option<&'a [u8]> {
    let body = bytes.get(header..len)?;
    *bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
    Some(body)
}

fn parse(body: &[u8]) -> Option<Message> {
    let (mut rest, mut attributes) = (body.get(4..)?, Vec::new());
    while !rest.is_empty() {
        let (len, number) = (half(rest, 0)?, half(rest, 2)?);
        attributes.push((number, take(&mut rest, 4, len.into())?.to_vec()));
    }
    Some((*body.first()?, attributes))
}

fn exchange(
    socket: &OwnedFd,
    family: u16,
    flags: u16,
    command: u8,
    attributes: &[u8],
) -> io::Result<Vec<Message>> {
    let request = [
        &(20 + attributes.len() as u32).to_ne_bytes()[..],
        &family.to_ne_bytes(),
        &(REQUEST | flags).to_ne_bytes(),
        &[0; 8],
        &[command, 1, 0, 0],
        attributes,
    ];
    net::send(socket, &request.concat(), SendFlags::empty())?;
    let (mut buffer, mut messages) = (vec![0; 1 << 16], Vec::new());
    loop {
        let received = net::recv(socket, &mut buffer, RecvFlags::empty())?;
        let mut rest = &buffer[..received];
        while let Some((&len, kind)) = rest.first_chunk().zip(half(rest, 4)) {
            let body =
                take(&mut rest, 16, u32::from_ne_bytes(len) as usize).ok_or_else(malformed)?;
            if kind == ERROR || kind == DONE {
                return match i32::from_ne_bytes(*body.first_chunk().ok_or_else(malformed)?) {
                    0 => Ok(messages),
                    error => Err(io::Error::from_raw_os_error(-error)),
                };
            }
            messages.push(parse(body).ok_or_else(malformed)?);
        }
    }
}

/// All messages of a dump. The error for a family that is not registered is `NotFound`.
pub(crate) fn dump(name: &CStr, command: u8) -> io::Result<Vec<Message>> {
    let socket = net::socket(
        AddressFamily::NETLINK,
        SocketType::RAW,
        Some(netlink::GENERIC),
    )?;
    let name = name.to_bytes_with_nul();
    let mut attribute = [
        &(4 + name.len() as u16).to_ne_bytes(),
        &FAMILY_NAME.to_ne_bytes(),
        name,
    ]
    .concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    let answer = exchange(&socket, CONTROLLER, ACKNOWLEDGE, GET_FAMILY, &attribute)?;
    let mut attributes = answer.iter().flat_map(|(_, attributes)| attributes);
    let family =
        attributes.find_map(|(number, value)| half(value, 0).filter(|_| *number == FAMILY_ID));
    exchange(&socket, family.ok_or_else(malformed)?, DUMP, command, &[])
}
