// SPDX-License-Identifier: GPL-2.0

//! The system calls of `ipoibstat` for which no library has a safe interface.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

use libc::{c_int, socklen_t};
use std::{
    fs::File,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
};

fn result(status: isize) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}

/// The structure `ib_user_mad_reg_req2`.
#[derive(Default)]
#[repr(C)]
struct Registration {
    id: u32,
    qpn: u32,
    class: u8,
    class_version: u8,
    rest: [u8; 30],
}

/// Makes a file of `ib_umad` a client of a management class on QP1, and returns the agent's id.
/// The file's headers then have a P_Key index. No other kind of file knows this request.
pub fn register_mad_client(umad: &File, class: u8, class_version: u8) -> io::Result<u32> {
    /// IB_USER_MAD_REGISTER_AGENT2.
    const REGISTER: u32 = (3 << 30) | ((size_of::<Registration>() as u32) << 16) | (0x1b << 8) | 4;

    let mut request = Registration {
        qpn: 1,
        class,
        class_version,
        ..Registration::default()
    };
    // SAFETY: The request's number says that it reads and writes one `Registration`.
    result(unsafe { libc::ioctl(umad.as_raw_fd(), REGISTER as _, &mut request) } as isize)?;
    Ok(request.id)
}

/// A `sockaddr_ll` with room for the 20 bytes of an InfiniBand link address.
#[repr(C)]
struct LinkSocketAddress {
    family: u16,
    protocol: [u8; 2],
    device: u32,
    unused: [u8; 3],
    length: u8,
    address: [u8; 20],
}

impl LinkSocketAddress {
    const SIZE: socklen_t = size_of::<Self>() as socklen_t;

    fn new(device: u32, protocol: u16, address: [u8; 20]) -> Self {
        Self {
            family: libc::AF_PACKET as u16,
            protocol: protocol.to_be_bytes(),
            device,
            unused: [0; 3],
            length: 20,
            address,
        }
    }
}

/// Has a packet socket receive one EtherType from the device with this index.
pub fn bind_to_link(socket: BorrowedFd<'_>, device: u32, protocol: u16) -> io::Result<()> {
    let at = LinkSocketAddress::new(device, protocol, [0; 20]);
    let (at, size) = (ptr::from_ref(&at).cast(), LinkSocketAddress::SIZE);
    // SAFETY: The kernel reads only `size` bytes, which the address has.
    result(unsafe { libc::bind(socket.as_raw_fd(), at, size) } as isize).map(drop)
}

/// Sends a packet on a packet socket, to an InfiniBand link address.
pub fn send_on_link(
    socket: BorrowedFd<'_>,
    device: u32,
    protocol: u16,
    to: [u8; 20],
    packet: &[u8],
) -> io::Result<()> {
    let to = LinkSocketAddress::new(device, protocol, to);
    let (to, size) = (ptr::from_ref(&to).cast(), LinkSocketAddress::SIZE);
    let (data, length) = (packet.as_ptr().cast(), packet.len());
    // SAFETY: The kernel only reads the packet and the address, each up to its size.
    result(unsafe { libc::sendto(socket.as_raw_fd(), data, length, 0, to, size) }).map(drop)
}

/// Prepares an IP socket that has asked for no other control message for [`receive`].
pub fn report_fragments(socket: BorrowedFd<'_>, is_ipv4: bool) -> io::Result<()> {
    const IP_RECVFRAGSIZE: c_int = 25;
    const IPV6_RECVFRAGSIZE: c_int = 77;

    let (level, name) = match is_ipv4 {
        true => (libc::SOL_IP, IP_RECVFRAGSIZE),
        false => (libc::SOL_IPV6, IPV6_RECVFRAGSIZE),
    };
    let (on, size) = (
        ptr::from_ref::<c_int>(&1).cast(),
        size_of::<c_int>() as socklen_t,
    );
    // SAFETY: The kernel reads only the one integer.
    result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, on, size) } as isize)
        .map(drop)
}

/// Receives a packet without waiting. Returns its length, and whether it came in fragments.
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
    let mut part = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    // SAFETY: A header of null pointers and zeroes is valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (&mut part, 1);
    // SAFETY: The kernel writes only to the header, and to the buffer up to its length.
    let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_DONTWAIT) };
    // Only a reassembled packet has a control message, for which the header has no room.
    Ok((result(length)?, header.msg_flags & libc::MSG_CTRUNC != 0))
}
