// SPDX-License-Identifier: GPL-2.0

//! Packets for unit tests, which have no stack to give them any.

use super::Skb;
use kernel::prelude::*;

impl Skb {
    /// A packet that holds `bytes`, for transmit queue `queue`. May sleep.
    pub fn for_test(bytes: &[u8], queue: u16) -> Result<Self> {
        let len = u16::try_from(bytes.len())?.into();
        // SAFETY: This only allocates, on any node.
        let raw = unsafe { sys::__alloc_skb(len, kernel::bindings::GFP_KERNEL, 0, -1) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The packet is new, and has room for `len` bytes.
        let data = unsafe { sys::skb_put(raw, len) }.cast::<u8>();
        // SAFETY: `skb_put` has made room for the bytes there.
        unsafe { data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        // SAFETY: This is the only reference to the packet.
        let mut skb = unsafe { Self::from_raw(raw) };
        skb.fields_mut().queue_mapping = queue;
        Ok(skb)
    }
}
