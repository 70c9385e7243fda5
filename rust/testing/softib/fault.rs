// SPDX-License-Identifier: GPL-2.0

//! How the faults that are set on a port strike. Those of a whole HCA are in `provider`.
//!
//! A new one takes a field in [`Faults`], a line in `config/files.rs`, and a test where it strikes:
//! [`Fabric::intercept`] for a MAD, or [`Fabric::send_carefully`] for any other message.

mod management;

use crate::{
    counters::Counter,
    fabric::{
        faults::{spend, Faults, ServiceLevel},
        qp::Qp,
        Datagram, Fabric, PortId, Queues,
    },
    offload,
    value::{Number, Value},
};
use kernel::prelude::*;
use provider::{
    Mad, Origin, Payload, QpId, QpKind, SendRequest, Status, Time, NANOS_PER_MILLI, NEVER,
};
use subnet::wire::{mtu_bytes, MASK_24, MAX_MTU, OMNI_PATH_MTU};

/// Shorter messages, such as acknowledgements and address resolution, are never corrupted.
const SHORTEST_CORRUPTED: usize = 256;

/// Bytes for a QP to receive, written as `QPN HEX [LENGTH]` with `-` for no digits.
pub(crate) struct Injection {
    qpn: u32,
    bytes: KVec<u8>,
}

impl Value for Injection {
    fn parse(text: &str) -> Result<Self> {
        let mut words = text.split_ascii_whitespace();
        let qpn = Number::<2, MASK_24>::parse(words.next().ok_or(EINVAL)?)?.0;
        let digits = words.next().ok_or(EINVAL)?;
        let digits = if digits == "-" { "" } else { digits };
        let given = digits.len() / 2;
        let len = match words.next() {
            Some(len) => Number::<0, OMNI_PATH_MTU>::parse(len)?.0 as usize,
            None => given,
        };
        if digits.len() % 2 != 0 || len < given || words.next().is_some() {
            return Err(EINVAL);
        }
        let mut bytes = KVec::from_elem(0, len, GFP_KERNEL)?;
        for (pair, byte) in digits.as_bytes().chunks(2).zip(bytes.iter_mut()) {
            for digit in pair {
                *byte = (*byte << 4) | char::from(*digit).to_digit(16).ok_or(EINVAL)? as u8;
            }
        }
        Ok(Self { qpn, bytes })
    }

    fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{:#x} ", self.qpn)?;
        if self.bytes.is_empty() {
            return f.write_str("-");
        }
        self.bytes
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Fabric {
    /// Changes the faults of a port, and lets go of what they no longer hold.
    pub(crate) fn change_faults(
        &mut self,
        queues: &mut Queues<'_>,
        port: PortId,
        change: impl FnOnce(&mut Faults),
    ) {
        change(&mut self[port].faults);
        self.choose_path();
        self.wake(queues, true);
        self.release_mads(queues);
    }

    pub(crate) fn set_rc_empty(&mut self, queues: &Queues<'_>, port: PortId, millis: u32) {
        let until = queues
            .now()
            .saturating_add(Time::from(millis) * NANOS_PER_MILLI);
        self[port].faults.rc_empty_until = (millis != 0).then_some(until);
    }

    pub(crate) fn set_error_rate(&mut self, queues: &Queues<'_>, port: PortId, rate: u32) {
        self[port].faults.cable.set_error_rate(millis(queues), rate);
    }

    /// Offers a MAD to the performance management agent of a port, and returns whether it answered.
    pub(crate) fn count_errors(&self, queues: &Queues<'_>, port: PortId, mad: &mut Mad) -> bool {
        self[port].faults.cable.answer(mad, millis(queues))
    }

    /// Returns for how many more milliseconds the RC receive queues of a port look empty.
    #[inline]
    pub(crate) fn rc_empty_for(&self, queues: &Queues<'_>, port: PortId) -> u64 {
        self[port].faults.rc_empty_until.map_or(0, |until| {
            let left = until.saturating_sub(queues.now()).max(0) as u64;
            left.div_ceil(NANOS_PER_MILLI as u64)
        })
    }

    /// Has a QP of a port receive bytes, from a sender that does not exist but has its keys.
    pub(crate) fn inject(
        &mut self,
        queues: &mut Queues<'_>,
        to: PortId,
        what: &Injection,
    ) -> Result {
        if what.bytes.len() > MAX_MTU && !self[to].end.has_omni_path_mtu() {
            return Err(ERANGE);
        }
        let id = self[to.hca()].find_qp(what.qpn).ok_or(ENOENT)?;
        let qp = self.qp(id).filter(|qp| qp.port == to).ok_or(ENOENT)?;
        let (attr, payload) = (&qp.attr, Payload::Bytes(&what.bytes));
        if qp.kind == QpKind::Rc {
            let origin = Origin {
                qpn: attr.remote_qpn,
                lid: attr.address.lid,
                ..Default::default()
            };
            let received = attr.state.receives() && queues.receive(id, payload, &origin).is_ok();
            return received.then_some(()).ok_or(EAGAIN);
        }
        let packet = Datagram {
            lid: self[to].end.lid,
            qpn: what.qpn,
            qkey: attr.qkey,
            pkey: self[to].pkeys.get(attr.pkey_index).unwrap_or(0) | 0x8000,
            origin: Origin {
                qpn: 2,
                lid: self.switch.management.lid,
                verified: offload::verify(&what.bytes),
                ..Default::default()
            },
            payload,
        };
        self.deliver(queues, to, &packet);
        Ok(())
    }

    /// Sends a message of a UD or RC QP, with faults and offloads.
    ///
    /// Returns how it ended and how many packets it made, or nothing if its QP now waits.
    #[inline(never)]
    pub(crate) fn send_carefully(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
    ) -> Option<(Status, u32)> {
        let qp = self.qp(id)?;
        let (from, kind, qpn) = (qp.port, qp.kind, qp.qpn);
        let faults = &mut self[from].faults;
        if faults.hold_sends.contains(kind, qpn) {
            self.pause(queues, id, NEVER);
            return None;
        }
        if faults.send_error.0.contains(kind, qpn) {
            spend(&mut faults.send_error);
            self.count(from, Counter::DropFault);
            return Some((Status::LocalOperation, 0));
        }
        if kind == QpKind::Ud && faults.hold_sl == Some(ServiceLevel(send.address.sl)) {
            return self.pass_held_send(queues, id, from);
        }
        let mut buffer = core::mem::take(&mut self.buffer);
        let outcome = match kind {
            QpKind::Rc => self
                .send_faulty_reliable(queues, id, send, &mut buffer)
                .zip(Some(1)),
            _ => self.send_offloaded(queues, id, send, &mut buffer),
        };
        self.buffer = buffer;
        outcome
    }

    /// Sends the oldest datagram whose service level is not held, or looks again in a moment. As
    /// on hfi1, one to the sender's own port waits for all before it, and so do those after it.
    fn pass_held_send(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        from: PortId,
    ) -> Option<(Status, u32)> {
        let port = &self[from];
        let next = queues
            .waiting_sends(id)
            .take_while(|address| !port.end.has_lid(address.lid))
            .position(|address| port.faults.hold_sl != Some(ServiceLevel(address.sl)));
        if next.and_then(|index| queues.overtake(id, index)).is_none() {
            self.pause(queues, id, NANOS_PER_MILLI);
            return None;
        }
        self.count(from, Counter::Overtakes);
        match queues.next_send(id)? {
            Ok(send) => self.send_carefully(queues, id, &send),
            Err(status) => Some((status, 0)),
        }
    }

    fn corrupts(&self, id: QpId, len: usize) -> bool {
        let strikes = |qp: &Qp| self[qp.port].faults.corrupt.0.contains(qp.kind, qp.qpn);
        len >= SHORTEST_CORRUPTED && self.qp(id).is_some_and(strikes)
    }

    fn count_corrupted(&mut self, from: PortId) {
        spend(&mut self[from].faults.corrupt);
        self.count(from, Counter::Corrupted);
    }

    fn send_faulty_reliable(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
        buffer: &mut [u8],
    ) -> Option<Status> {
        let qp = self.qp(id)?;
        let (from, packet) = (qp.port, send.len.min(mtu_bytes(qp.attr.path_mtu)));
        if self[from].faults.too_long(packet) && !qp.attempts.exhausted {
            return self.lose(queues, id, from, Counter::DropFault);
        }
        let copy = buffer.get_mut(..send.len as usize);
        let copy = copy.filter(|copy| self.corrupts(id, copy.len()));
        let corrupted = copy.is_some();
        let payload = copy.map_or(Payload::Send(id), |copy| {
            queues.read_send(id, copy);
            corrupt(copy);
            Payload::Bytes(copy)
        });
        let status = self.send_reliable(queues, id, send, payload)?;
        if corrupted && status == Status::Success {
            self.count_corrupted(from);
        }
        Some(status)
    }

    /// Sends `packet` in place of the bytes of `send`.
    pub(crate) fn send_faulty_datagram(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
        packet: &mut [u8],
    ) -> Option<Status> {
        let (from, len) = (self.qp(id)?.port, packet.len() as u32);
        let too_long = self[from].faults.too_long(len) && self[from].end.fits(len);
        if too_long || self[from].faults.cable.loses() {
            self.count(from, Counter::DropFault);
            return Some(Status::Success);
        }
        if self.corrupts(id, packet.len()) {
            corrupt(packet);
            self.count_corrupted(from);
        }
        let (send, verified) = (SendRequest { len, ..*send }, offload::verify(packet));
        self.send_datagram(queues, id, &send, Payload::Bytes(packet), verified)
    }
}

fn millis(queues: &Queues<'_>) -> u64 {
    queues.now().unsigned_abs() / NANOS_PER_MILLI.unsigned_abs()
}

fn corrupt(message: &mut [u8]) {
    if let Some(last) = message.last_mut() {
        *last ^= 1;
    }
}
