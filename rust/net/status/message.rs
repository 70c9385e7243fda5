// SPDX-License-Identifier: GPL-2.0

//! Writing a message of the status family, for a dump or for its listeners.

use crate::netdev::Netdev;
use core::{fmt, fmt::Write};
use kernel::{
    error::to_result,
    prelude::*,
    str::Formatter,
    sync::{
        atomic::{Acquire, Atomic},
        rcu,
    },
    types::Opaque,
};

pub(super) struct Static(pub(super) Opaque<sys::genl_family>);

// SAFETY: It is written once, before the core sees it, and then only by the core.
unsafe impl Sync for Static {}

/// Static, since a dump keeps only the module, and may go on after the family is unregistered.
pub(super) static FAMILY: Static = Static(Opaque::zeroed());
/// The address of the sysfs group that marks the driver's devices. It is 0 unless the family is
/// registered, and becomes so a grace period before the family goes.
pub(super) static MARK: Atomic<usize> = Atomic::new(0);

/// The room for the attributes of a message.
const MESSAGE_SIZE: usize = 1024;
/// The room for one of them: its header, and the longest text with its terminator.
const ATTRIBUTE_SIZE: usize = 4 + 128;

/// An attribute's value.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// The attribute is left out.
    None,
    /// A number.
    Number(u64),
    /// Text, cut at 127 bytes.
    Text(&'a dyn fmt::Display),
}

/// What goes in the headers of a message.
#[derive(Default)]
pub(super) struct Header {
    pub(super) port: u32,
    pub(super) sequence: u32,
    pub(super) flags: c_int,
    pub(super) command: u8,
}

/// Writes an attribute to room that is zeroed, and returns its length with its padding.
///
/// A dump has up to a million attributes, and this costs a fraction of a call to `nla_put()`.
fn put(room: &mut [u8; ATTRIBUTE_SIZE], number: u16, value: Value<'_>) -> usize {
    let payload = match value {
        Value::None => return 0,
        Value::Number(value) => match u32::try_from(value) {
            Ok(short) => {
                room[4..8].copy_from_slice(&short.to_ne_bytes());
                size_of::<u32>()
            }
            Err(_) => {
                room[4..12].copy_from_slice(&value.to_ne_bytes());
                size_of::<u64>()
            }
        },
        Value::Text(value) => {
            let mut text = Formatter::new(&mut room[4..ATTRIBUTE_SIZE - 1]);
            let _ = write!(text, "{value}");
            (text.bytes_written() + 1).min(ATTRIBUTE_SIZE - 4)
        }
    };
    room[..2].copy_from_slice(&(4 + payload as u16).to_ne_bytes());
    room[2..4].copy_from_slice(&number.to_ne_bytes());
    (4 + payload).next_multiple_of(4)
}

/// Appends a whole message, or nothing if it does not fit.
///
/// # Safety
///
/// `skb` is valid for writing, and the family has been registered.
pub(super) unsafe fn append<'a>(
    skb: *mut sys::sk_buff,
    to: Header,
    attributes: impl IntoIterator<Item = (u16, Value<'a>)>,
) -> Result {
    let (mut bytes, mut length) = ([0; MESSAGE_SIZE], 0);
    for (number, value) in attributes {
        let room = bytes
            .get_mut(length..)
            .and_then(|rest| rest.first_chunk_mut());
        length += put(room.ok_or(E2BIG)?, number, value);
    }
    // SAFETY: By this function's contract the buffer is valid, and the static family is complete.
    let header = unsafe {
        sys::genlmsg_put(
            skb,
            to.port,
            to.sequence,
            FAMILY.0.get(),
            to.flags,
            to.command,
        )
    };
    if header.is_null() {
        return Err(EMSGSIZE);
    }
    // SAFETY: By this function's contract the buffer is valid, and `bytes` has that length.
    let appended = unsafe { sys::nla_append(skb, length as c_int, bytes.as_ptr().cast()) };
    if let Err(error) = to_result(appended) {
        // SAFETY: `header` is that of the message that was begun last.
        unsafe { sys::genlmsg_cancel(skb, header) };
        return Err(error);
    }
    // SAFETY: `header` is that of the message that was begun last.
    unsafe { sys::genlmsg_end(skb, header) };
    Ok(())
}

/// Sends a message to the family's listeners in a device's namespace, if there are any. When there is
/// no memory for it they get `ENOBUFS`, as they do when their sockets overflow.
pub fn notify<'a>(
    netdev: &Netdev,
    command: u8,
    attributes: impl IntoIterator<Item = (u16, Value<'a>)>,
) {
    // This keeps the family registered, and the namespace live even if the device leaves it.
    let _rcu = rcu::read_lock();
    if MARK.load(Acquire) == 0 {
        return;
    }
    // SAFETY: By the invariant of `Netdev`, the device is live.
    let (family, namespace) = (FAMILY.0.get(), unsafe { sys::dev_net(netdev.as_raw()) });
    // SAFETY: The mark shows that the family is registered, with its one group.
    if unsafe { sys::genl_has_listeners(family, namespace, 0) } <= 0 {
        return;
    }
    let flags = kernel::bindings::GFP_ATOMIC | kernel::bindings::__GFP_NOWARN;
    // SAFETY: With these flags the allocation does not sleep.
    let skb = unsafe { sys::genlmsg_new(MESSAGE_SIZE, flags) };
    let header = Header {
        command,
        ..Header::default()
    };
    // SAFETY: A buffer that was allocated is ours, and the family is registered.
    if !skb.is_null() && unsafe { append(skb, header, attributes) }.is_ok() {
        // SAFETY: RCU keeps the family and the namespace. This takes the buffer, and does not sleep.
        unsafe { sys::genlmsg_multicast_netns(family, namespace, skb, 0, 0, flags) };
        return;
    }
    // SAFETY: The buffer is null or ours.
    unsafe { sys::nlmsg_free(skb) };
    let error = -(kernel::bindings::ENOBUFS as c_int);
    // SAFETY: RCU keeps the family and the namespace.
    unsafe { sys::genl_set_err(family, namespace, 0, 0, error) };
}
