// SPDX-License-Identifier: GPL-2.0

//! Faults that an administrator can set on a port.
//!
//! A new one takes a field in [`Faults`], a line in `config.rs`, and a test where it strikes:
//! [`Fabric::intercept`] for a MAD, `send_datagram` or `send_reliable` for a message.

use crate::{
    counters::Counter,
    datagram::Datagram,
    fabric::{Fabric, Queues},
    port::PortId,
    qp::Time,
    value::{words, Flag, Number, Value},
    wire::{class, header, method, respond, Fields, MASK_24, MAX_MTU},
};
use kernel::prelude::*;
use rdma::provider::{Mad, Origin, Payload, QpKind};

const SA_PATH_RECORD: u16 = 0x35;
const SA_MEMBER_RECORD: u16 = 0x38;
/// Where the scope and the JoinState of an MCMemberRecord are in an SA MAD.
const SA_JOIN_STATE: usize = 56 + 48;
const SEND_ONLY_FULL_MEMBER: u8 = 8;
const SA_REQUEST_INVALID: u16 = 0x0200;

const CM_REQ: u16 = 0x10;
const CM_REJ: u16 = 0x12;
const CM_CONSUMER_REJECT: u16 = 28;

const NANOS_PER_MILLI: Time = 1_000_000;

words! {
    /// What becomes of a request.
    Fate {
        #[default]
        Pass: "pass",
        Refuse: "refuse",
        Drop: "drop",
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Faults {
    /// RC messages to this port wait.
    pub(crate) rc_stall: Flag,
    /// Until then, RC messages to this port find no receive buffer.
    rc_empty_until: Option<Time>,
    /// Connection requests that arrive at this port.
    pub(crate) cm_req: Fate,
    /// Joins that this port sends.
    pub(crate) sa_join: Fate,
    /// Those among them for a send-only full member.
    pub(crate) sa_send_only: Fate,
    /// Path queries that this port sends.
    pub(crate) sa_path: Fate,
}

/// Bytes for a UD QP to receive, written as `QPN HEX [LENGTH]` with `-` for no digits.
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
            Some(len) => Number::<0, { MAX_MTU as u32 }>::parse(len)?.0 as usize,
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
}

impl Fabric {
    pub(crate) fn set_rc_stall(&mut self, queues: &mut Queues<'_>, port: PortId, stall: Flag) {
        self[port].faults.rc_stall = stall;
        self.wake(queues, true);
    }

    pub(crate) fn set_rc_empty(&mut self, port: PortId, millis: u32) {
        let until = self
            .schedule
            .now()
            .saturating_add(Time::from(millis) * NANOS_PER_MILLI);
        self[port].faults.rc_empty_until = (millis != 0).then_some(until);
    }

    /// Returns for how many more milliseconds the RC receive queues of a port look empty.
    #[inline]
    pub(crate) fn rc_empty_for(&self, port: PortId) -> u64 {
        self[port].faults.rc_empty_until.map_or(0, |until| {
            let left = until.saturating_sub(self.schedule.now()).max(0) as u64;
            left.div_ceil(NANOS_PER_MILLI as u64)
        })
    }

    /// Has a UD QP of a port receive bytes, from a sender that does not exist but has its keys.
    pub(crate) fn inject(
        &mut self,
        queues: &mut Queues<'_>,
        to: PortId,
        what: &Injection,
    ) -> Result {
        let qp = self[to.hca()].find_qp(what.qpn).and_then(|id| self.qp(id));
        let qp = qp.filter(|qp| qp.kind == QpKind::Ud && qp.port == to);
        let attr = &qp.ok_or(ENOENT)?.attr;
        let packet = Datagram {
            lid: self[to].end.lid,
            qpn: what.qpn,
            qkey: attr.qkey,
            pkey: self[to].pkeys.get(attr.pkey_index).unwrap_or(0) | 0x8000,
            origin: Origin {
                qpn: 2,
                lid: self.switch.management.lid,
                ..Default::default()
            },
            payload: Payload::Bytes(&what.bytes),
        };
        self.deliver(queues, to, &packet);
        Ok(())
    }

    /// Counts a request between two QP1s and applies the faults. Returns whether one took it.
    pub(crate) fn intercept(
        &mut self,
        queues: &mut Queues<'_>,
        from: PortId,
        to: PortId,
        packet: &Datagram<'_>,
        mad: &mut Mad,
    ) -> bool {
        let faults = &self[from].faults;
        let kind = (
            mad[header::CLASS],
            mad[header::METHOD],
            mad.be16(header::ATTRIBUTE),
        );
        let (at, counter, fate) = match kind {
            (class::SA, method::SET, SA_MEMBER_RECORD) => {
                let fate = match mad[SA_JOIN_STATE] & SEND_ONLY_FULL_MEMBER {
                    0 => faults.sa_join,
                    _ => faults.sa_join.max(faults.sa_send_only),
                };
                (from, Counter::SaJoinsSent, fate)
            }
            (class::SA, method::GET, SA_PATH_RECORD) => {
                (from, Counter::SaPathsSent, faults.sa_path)
            }
            (class::CM, _, CM_REQ) => (to, Counter::CmReqsReceived, self[to].faults.cm_req),
            _ => return false,
        };
        self.count(at, counter);
        if fate == Fate::Pass {
            return false;
        }
        self.count(at, Counter::DropFault);
        if fate == Fate::Refuse {
            refuse(mad);
            let reply = Datagram {
                lid: packet.origin.lid,
                origin: Origin {
                    lid: packet.lid,
                    grh: None,
                    ..packet.origin
                },
                payload: Payload::Bytes(mad),
                ..*packet
            };
            self.deliver(queues, from, &reply);
        }
        true
    }
}

/// Turns an SA request or a connection request into its refusal.
fn refuse(mad: &mut Mad) {
    if mad[header::CLASS] == class::SA {
        return respond(mad, SA_REQUEST_INVALID);
    }
    // A REJ has its sender's identifier, the requester's, two bytes of zero, and then the reason.
    let requester = mad.bytes::<4>(header::LEN);
    mad[header::LEN..].fill(0);
    mad.put16(header::ATTRIBUTE, CM_REJ);
    mad.put(header::MODIFIER, &[0; 4]);
    mad.put(header::LEN + 4, &requester);
    mad.put16(header::LEN + 10, CM_CONSUMER_REJECT);
}
