// SPDX-License-Identifier: GPL-2.0

//! The reliable connection service (IBA 9.7).
//!
//! A message arrives whole and is acknowledged at once, or does not arrive. Its sender then waits
//! as long as hardware would, and tries again.

use crate::{
    counters::Counter,
    fabric::{
        qp::{Attempts, Qp},
        Fabric, PortId, Queues,
    },
    switch::Lane,
};
use provider::{
    Origin, Payload, QpEvent, QpId, QpState, ReceiveError, SendRequest, Status, Time, NEVER,
};
use subnet::wire::{mtu_bytes, MASK_24};

/// The count of receiver-not-ready retries that means no limit.
const ENDLESS_RNR_RETRIES: u8 = 7;

/// Returns the delay that a receiver-not-ready NAK asks for (IBA table 45).
///
/// From code 2 on it doubles every second step, in units of 10 us, and 0 is the step after 31.
fn rnr_delay(code: u8) -> Time {
    let units = match code & 31 {
        0 => 1 << 16,
        1 => 1,
        code => (2 + Time::from(code & 1)) << (code / 2 - 1),
    };
    units * 10_000
}

/// Returns how long a sender waits for an acknowledgement.
fn ack_timeout(exponent: u8) -> Time {
    match exponent & 31 {
        0 => NEVER,
        exponent => 4096 << exponent,
    }
}

impl Fabric {
    /// Tries to send a message. Returns how it ended, or nothing if its QP now waits.
    #[inline(always)]
    pub(crate) fn send_reliable(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        send: &SendRequest,
        payload: Payload<'_>,
    ) -> Option<Status> {
        let qp = self.qp(id)?;
        if qp.attempts.exhausted {
            return Some(Status::RetriesExceeded);
        }
        let (from, address) = (qp.port, &qp.attr.address);
        let mtu = mtu_bytes(qp.attr.path_mtu);
        let to = match self.route(from, address.lid, Lane::Data(send.len.min(mtu))) {
            Ok(to) => to,
            Err(cause) => return self.lose(queues, id, from, cause),
        };
        if self[to].faults.rc_stall.0 {
            self.pause(queues, id, NEVER);
            return None;
        }
        let (peer_id, peer) = match self.responder(qp, to) {
            Ok(found) => found,
            Err(cause) => return self.lose(queues, id, to, cause),
        };
        let origin = Origin {
            qpn: qp.qpn,
            lid: peer.attr.address.lid,
            sl: address.sl,
            pkey_index: peer.attr.pkey_index as u8,
            solicited: send.solicited,
            ..Default::default()
        };
        let rnr_timer = peer.attr.rnr_timer;
        let psn = qp.attr.send_psn.wrapping_add(send.len.div_ceil(mtu).max(1)) & MASK_24;
        let outcome = match self.rc_empty_for(queues, to) {
            0 => queues.receive(peer_id, payload, &origin),
            _ => Err(ReceiveError::Empty),
        };

        let peer = self.qp_mut(peer_id)?;
        let first = !core::mem::replace(&mut peer.established, true);
        if first && peer.attr.state == QpState::ReadyToReceive {
            queues.qp_event(peer_id, QpEvent::Established);
        }
        let status = match outcome {
            Ok(()) => {
                peer.attr.receive_psn = psn;
                let qp = self.qp_mut(id)?;
                qp.attr.send_psn = psn;
                qp.attempts = Attempts::default();
                self.count(from, Counter::RcSent);
                self.count(to, Counter::RcReceived);
                return Some(Status::Success);
            }
            Err(ReceiveError::Empty) => {
                self.count(to, Counter::RnrNaksSent);
                self.count(from, Counter::RnrNaksReceived);
                return self.back_off(queues, id, rnr_timer);
            }
            Err(ReceiveError::TooLong) => Status::RemoteInvalidRequest,
            Err(ReceiveError::BadKey) => Status::RemoteOperation,
        };
        self.count(to, Counter::DropBadBuffer);
        self.set_state(queues, peer_id, QpState::Error);
        Some(status)
    }

    /// Returns the QP on a port that takes the next message of `qp` and can acknowledge it.
    #[inline]
    fn responder(&self, qp: &Qp, to: PortId) -> Result<(QpId, &Qp), Counter> {
        let id = self[to.hca()].find_qp(qp.attr.remote_qpn);
        let found = id.and_then(|id| Some((id, self.qp(id)?)));
        let (id, peer) = found.ok_or(Counter::DropNoQp)?;
        let connected = peer.kind == qp.kind
            && peer.port == to
            && peer.attr.state.receives()
            && peer.attr.remote_qpn == qp.qpn
            && self[qp.port].end.has_lid(peer.attr.address.lid);
        if !connected {
            return Err(Counter::DropNoQp);
        }
        let pkey = self[qp.port].pkeys.get(qp.attr.pkey_index).unwrap_or(0);
        if !self[to].pkeys.admits(peer.attr.pkey_index, pkey) {
            return Err(Counter::DropPKey);
        }
        if peer.attr.receive_psn != qp.attr.send_psn {
            return Err(Counter::DropSequence);
        }
        self.route(to, peer.attr.address.lid, Lane::Data(0))?;
        Ok((id, peer))
    }

    /// Counts a lost message at a port, and has its sender wait for the acknowledgement.
    #[cold]
    pub(crate) fn lose(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        at: PortId,
        cause: Counter,
    ) -> Option<Status> {
        self.count(at, cause);
        let qp = self.qp_mut(id)?;
        qp.attempts.exhausted =
            qp.attr.timeout != 0 && qp.attempts.after_timeout >= qp.attr.retries;
        qp.attempts.after_timeout = qp.attempts.after_timeout.saturating_add(1);
        let (from, timeout) = (qp.port, ack_timeout(qp.attr.timeout));
        self.count(from, Counter::RcTimeouts);
        self.pause(queues, id, timeout);
        None
    }

    /// Answers a receiver-not-ready NAK.
    #[cold]
    fn back_off(&mut self, queues: &mut Queues<'_>, id: QpId, timer: u8) -> Option<Status> {
        let qp = self.qp_mut(id)?;
        if qp.attr.rnr_retries != ENDLESS_RNR_RETRIES {
            if qp.attempts.after_rnr >= qp.attr.rnr_retries {
                return Some(Status::RnrRetriesExceeded);
            }
            qp.attempts.after_rnr += 1;
        }
        self.pause(queues, id, rnr_delay(timer));
        None
    }
}
