// SPDX-License-Identifier: GPL-2.0

//! One exchange on a netlink socket. The callers parse what comes back.

use netlink_packet_core::{
    DoneBuffer, NetlinkBuffer, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
    NLMSG_DONE, NLMSG_ERROR, NLM_F_REQUEST,
};
use netlink_packet_utils::DecodeError;
use netlink_sys::Socket;
use std::io;

pub(crate) fn malformed(error: DecodeError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Gives `take` the type and the payload of each message of the next datagram.
pub(crate) fn receive(
    socket: &Socket,
    mut take: impl FnMut(u16, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut datagram = Vec::with_capacity(1 << 16);
    socket.recv(&mut datagram, 0)?;
    let mut rest = datagram.as_slice();
    while !rest.is_empty() {
        let message = NetlinkBuffer::new_checked(rest).map_err(malformed)?;
        take(message.message_type(), message.payload())?;
        let padded = (message.length() as usize).next_multiple_of(4);
        rest = rest.get(padded..).unwrap_or_default();
    }
    Ok(())
}

/// The payloads of the answer to `request`. The flags ask for a dump or for an acknowledgement.
pub(crate) fn ask(
    protocol: isize,
    flags: u16,
    request: impl NetlinkSerializable,
) -> io::Result<Vec<Vec<u8>>> {
    let mut payloads = Vec::new();
    ask_each(protocol, flags, request, |payload| {
        payloads.push(payload.into());
        Ok(())
    })?;
    Ok(payloads)
}

/// Gives `take` each of those payloads as it comes, which spares a long dump their copies.
pub(crate) fn ask_each(
    protocol: isize,
    flags: u16,
    request: impl NetlinkSerializable,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut request = NetlinkMessage::new(
        NetlinkHeader::default(),
        NetlinkPayload::InnerMessage(request),
    );
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let (socket, mut code) = (Socket::new(protocol)?, None);
    socket.send(&bytes, 0)?;
    while code.is_none() {
        receive(&socket, |kind, payload| {
            if kind != NLMSG_DONE && kind != NLMSG_ERROR {
                return take(payload);
            }
            // Both of these start with an error code.
            code = Some(DoneBuffer::new_checked(payload).map_err(malformed)?.code());
            Ok(())
        })?;
    }
    match code {
        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
        _ => Ok(()),
    }
}
