// SPDX-License-Identifier: GPL-2.0

//! One exchange on a netlink socket. The callers parse what comes back.

use netlink_packet_core::{
    DoneBuffer, NetlinkBuffer, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
    NLMSG_DONE, NLMSG_ERROR, NLM_F_REQUEST,
};
use netlink_packet_utils::DecodeError;
use netlink_sys::Socket;
use std::io;

/// A message's type and its payload.
pub(crate) type Message = (u16, Vec<u8>);

pub(crate) fn malformed(error: DecodeError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// The messages of the next datagram.
pub(crate) fn receive(socket: &Socket) -> io::Result<Vec<Message>> {
    let (mut datagram, mut messages) = (Vec::with_capacity(1 << 16), Vec::new());
    socket.recv(&mut datagram, 0)?;
    let mut rest = datagram.as_slice();
    while !rest.is_empty() {
        let message = NetlinkBuffer::new_checked(rest).map_err(malformed)?;
        messages.push((message.message_type(), message.payload().to_vec()));
        let padded = (message.length() as usize).next_multiple_of(4);
        rest = rest.get(padded..).unwrap_or_default();
    }
    Ok(messages)
}

/// The payloads of the answer to `request`. The flags ask for a dump or for an acknowledgement.
pub(crate) fn ask(
    protocol: isize,
    flags: u16,
    request: impl NetlinkSerializable,
) -> io::Result<Vec<Vec<u8>>> {
    let mut request = NetlinkMessage::new(
        NetlinkHeader::default(),
        NetlinkPayload::InnerMessage(request),
    );
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let (socket, mut payloads) = (Socket::new(protocol)?, Vec::new());
    socket.send(&bytes, 0)?;
    loop {
        for (kind, payload) in receive(&socket)? {
            if kind != NLMSG_DONE && kind != NLMSG_ERROR {
                payloads.push(payload);
                continue;
            }
            // Both of these start with an error code.
            return match DoneBuffer::new_checked(payload).map_err(malformed)?.code() {
                0 => Ok(payloads),
                code => Err(io::Error::from_raw_os_error(-code)),
            };
        }
    }
}
