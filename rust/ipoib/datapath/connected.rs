// SPDX-License-Identifier: GPL-2.0

//! How a transmit queue sends on connections, which belong to channels rather than to queues.

use super::{packet::Packet, routes::ConnectionId, shared::Shared};
use crate::counters::Counter;
use net::{skb::Skb, tx::Queue};

#[derive(Default)]
pub(super) struct ConnectionSender {
    /// The channel on whose connection it has left requests that are not posted yet.
    unposted: Option<u8>,
}

impl ConnectionSender {
    /// Sends a packet on a connection, or returns it unless its route still `is_current`.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &Shared,
        queue: &Queue,
        id: ConnectionId,
        packet: Packet,
        more: bool,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Option<Skb>, Counter> {
        if self.unposted != Some(id.channel) {
            self.flush(path);
        }
        let mut connections = queue.reading().lock(path.connections(id.channel.into()));
        // A route changes before its connection goes, so this shows that the tag is its own.
        if !is_current() {
            return Ok(Some(packet.skb));
        }
        let traffic = path.counters.channel(id.channel.into());
        let result = connections.send(id.tag, packet, queue, traffic);
        self.unposted = more.then_some(id.channel);
        if !more {
            connections.flush(&path.control);
        }
        result.map(|()| None)
    }

    #[inline(always)]
    pub(super) fn flush(&mut self, path: &Shared) {
        if let Some(channel) = self.unposted.take() {
            Self::post(path, channel);
        }
    }

    #[inline(never)]
    fn post(path: &Shared, channel: u8) {
        path.connections(channel.into()).lock().flush(&path.control);
    }
}
