// SPDX-License-Identifier: GPL-2.0

//! Faults that strike the messages of the SA and the CM.

use crate::{
    counters::Counter,
    fabric::{
        mad_faults::{Fate, Held, MadFaults},
        Datagram, Fabric, PortId, Queues,
    },
    value::Flag,
};
use provider::{Mad, Origin, Payload, QpId, Time, NANOS_PER_MILLI, NEVER};
use subnet::{
    link::Mtu,
    wire::{class, header, method, respond, Fields},
};

const SA_PATH_RECORD: u16 = 0x35;
const SA_MEMBER_RECORD: u16 = 0x38;
/// Where the MGID, the MTU, and the scope and JoinState, of an MCMemberRecord are in an SA MAD.
const SA_MGID: usize = 56;
const SA_MTU: usize = SA_MGID + 38;
const SA_JOIN_STATE: usize = SA_MGID + 48;
const SEND_ONLY_FULL_MEMBER: u8 = 8;
const SA_REQUEST_INVALID: u16 = 0x0200;

const CM_REQ: u16 = 0x10;
const CM_REJ: u16 = 0x12;
const CM_REP: u16 = 0x13;
const CM_RTU: u16 = 0x14;
const CM_DREQ: u16 = 0x15;
const CM_DREP: u16 = 0x16;
const CM_CONSUMER_REJECT: u16 = 28;

/// Returns the class, the method without its response bit, and the attribute of a MAD.
fn subject(mad: &Mad) -> (u8, u8, u16) {
    let method = mad[header::METHOD] & !method::RESPONSE;
    (mad[header::CLASS], method, mad.be16(header::ATTRIBUTE))
}

fn is_sa_request(mad: &Mad) -> bool {
    mad[header::CLASS] == class::SA && mad[header::METHOD] & method::RESPONSE == 0
}

impl MadFaults {
    fn fate(&self, mad: &Mad) -> Fate {
        let other_group = self.sa_group.0.is_some_and(|gid| gid != mad.bytes(SA_MGID));
        // The response to a Set is that to a Get.
        let join = if is_sa_request(mad) {
            method::SET
        } else {
            method::GET
        };
        let fate = match subject(mad) {
            (class::SA, _, SA_MEMBER_RECORD) if other_group => Fate::Pass,
            (class::SA, method::DELETE, SA_MEMBER_RECORD) => self.sa_leave,
            (class::SA, method, SA_MEMBER_RECORD) if method == join => {
                match mad[SA_JOIN_STATE] & SEND_ONLY_FULL_MEMBER {
                    0 => self.sa_join,
                    _ => self.sa_join.max(self.sa_send_only),
                }
            }
            (class::SA, method::GET, SA_PATH_RECORD) => self.sa_path,
            (class::CM, _, CM_REQ) => self.cm_req,
            (class::CM, _, CM_REP) => self.cm_rep,
            (class::CM, _, CM_RTU) => self.cm_rtu,
            (class::CM, _, CM_REJ) => self.cm_rej,
            (class::CM, _, CM_DREQ) => self.cm_dreq,
            (class::CM, _, CM_DREP) => self.cm_drep,
            _ => Fate::Pass,
        };
        // Each fate strikes one half of an exchange with the SA.
        let for_request = matches!(fate, Fate::Refuse | Fate::Drop);
        match mad[header::CLASS] == class::SA && for_request != is_sa_request(mad) {
            true => Fate::Pass,
            false => fate,
        }
    }
}

impl Fabric {
    /// Shows a group's MTU of 4096 as 10240 to a port that has that MTU, and the reverse to the SA.
    /// Returns whether `mad` has changed.
    pub(crate) fn translate_mtu(&self, from: PortId, to: PortId, mad: &mut Mad) -> bool {
        let (port, old, new) = match is_sa_request(mad) {
            true => (from, Mtu::B10240, Mtu::B4096),
            false => (to, Mtu::B4096, Mtu::B10240),
        };
        let translates = self[port].end.has_omni_path_mtu()
            && matches!(subject(mad), (class::SA, _, SA_MEMBER_RECORD))
            && mad[SA_MTU] & 0x3f == old as u8;
        if translates {
            mad[SA_MTU] ^= old as u8 ^ new as u8;
        }
        translates
    }

    /// If the fault strikes the message that QP1 is sending, makes that send wait and then fail.
    pub(crate) fn fail_path_send(
        &mut self,
        queues: &mut Queues<'_>,
        id: QpId,
        from: PortId,
        mad: &Mad,
    ) {
        let (Flag(on), millis) = self[from].faults.management.fail_path_send;
        let strikes = on && is_sa_request(mad) && subject(mad).2 == SA_PATH_RECORD;
        if let Some(qp) = self.qp_mut(id).filter(|_| strikes) {
            qp.failing = true;
            let delay = millis.map_or(NEVER, |millis| Time::from(millis) * NANOS_PER_MILLI);
            self.pause(queues, id, delay);
        }
    }

    /// Counts a message between two QP1s and applies the faults. Returns whether one took it.
    pub(crate) fn intercept(
        &mut self,
        queues: &mut Queues<'_>,
        from: PortId,
        to: PortId,
        packet: &Datagram<'_>,
        mad: &mut Mad,
    ) -> bool {
        let at = if is_sa_request(mad) { from } else { to };
        if is_sa_request(mad) {
            self.count(at, Counter::SaRequestsSent);
        }
        match subject(mad) {
            (class::CM, _, CM_REQ) => self.count(at, Counter::CmReqsReceived),
            _ if !is_sa_request(mad) => (),
            (_, method::SET, SA_MEMBER_RECORD) => self.count(at, Counter::SaJoinsSent),
            (_, method::DELETE, SA_MEMBER_RECORD) => self.count(at, Counter::SaLeavesSent),
            (_, method::GET, SA_PATH_RECORD) => self.count(at, Counter::SaPathsSent),
            _ => (),
        }
        let fate = self[at].faults.management.fate(mad);
        let counter = match fate {
            Fate::Pass => return false,
            Fate::Duplicate => {
                self.deliver(queues, to, packet);
                self.count(at, Counter::MadsDuplicated);
                return false;
            }
            Fate::Delay(_) | Fate::Hold => self.hold_mad(queues, to, fate, packet, mad),
            Fate::Lose | Fate::Drop => Counter::DropFault,
            Fate::Refuse => {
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
                Counter::DropFault
            }
        };
        self.count(at, counter);
        true
    }

    /// Keeps a MAD for later, and returns what to count it as.
    fn hold_mad(
        &mut self,
        queues: &mut Queues<'_>,
        to: PortId,
        fate: Fate,
        packet: &Datagram<'_>,
        mad: &Mad,
    ) -> Counter {
        let until = match fate {
            Fate::Delay(millis) => queues
                .now()
                .saturating_add(Time::from(millis) * NANOS_PER_MILLI),
            _ => NEVER,
        };
        queues.wake_at(until);
        let held = Held {
            to,
            fate,
            until,
            packet: packet.with(None, &[]),
            grh: packet.origin.grh.copied(),
            mad: *mad,
        };
        match self.held_mads.push(Some(held)) {
            true => Counter::MadsHeld,
            false => Counter::DropFault,
        }
    }

    /// Lets the MADs arrive that are due, or whose fate has changed.
    pub(crate) fn release_mads(&mut self, queues: &mut Queues<'_>) {
        for _ in 0..self.held_mads.len() {
            let Some(Some(held)) = self.held_mads.pop() else {
                break;
            };
            let port = &self[held.to];
            if held.until > queues.now() && port.faults.management.fate(&held.mad) == held.fate {
                queues.wake_at(held.until);
                self.held_mads.push(Some(held));
            } else if port.end.state >= subnet::link::State::Armed {
                self.deliver(
                    queues,
                    held.to,
                    &held.packet.with(held.grh.as_ref(), &held.mad),
                );
            }
        }
    }
}

/// Turns an SA request, or a CM's REQ or REP, into its refusal.
fn refuse(mad: &mut Mad) {
    let (class, _, attribute) = subject(mad);
    if class == class::SA {
        return respond(mad, SA_REQUEST_INVALID);
    }
    // A REJ has its sender's identifier, the other side's, which message it rejects, and the reason.
    let (theirs, ours) = (mad.bytes::<4>(header::LEN), mad.bytes::<4>(header::LEN + 4));
    mad[header::LEN..].fill(0);
    mad.put16(header::ATTRIBUTE, CM_REJ);
    mad.put(header::MODIFIER, &[0; 4]);
    if attribute == CM_REP {
        mad.put(header::LEN, &ours);
        mad[header::LEN + 8] = 1 << 6;
    }
    mad.put(header::LEN + 4, &theirs);
    mad.put16(header::LEN + 10, CM_CONSUMER_REJECT);
}
