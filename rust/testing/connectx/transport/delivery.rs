// SPDX-License-Identifier: GPL-2.0

//! What a card does with a datagram that has reached its port.

use crate::{
    card::{cq::Cqe, qp::Service, Card},
    ifc::BigEndian,
    ip::{self, Layout},
    packet::{pkeys_match, Headers, MULTICAST_QPN},
};
use anyhow::Result;

/// The Q_Key of every QP1.
const GSI_QKEY: u32 = 0x8001_0000;

fn is_connection_request(mad: &[u8]) -> bool {
    const COMMUNICATION_MANAGEMENT: u8 = 0x07;
    const REQUEST: u16 = 0x10;

    mad.len() >= 18 && mad[1] == COMMUNICATION_MANAGEMENT && mad.be16(16) == REQUEST
}

impl Card {
    /// `is_own` says that this card sent the datagram.
    pub(super) fn accept(&mut self, headers: &Headers, datagram: &[u8], is_own: bool) {
        let qps = if headers.is_multicast() {
            self.members(headers, is_own)
        } else {
            self.addressee(headers)
        };
        for qp in qps {
            let result = self.deliver(qp, headers, datagram);
            self.check(result);
        }
    }

    fn members(&mut self, headers: &Headers, is_own: bool) -> Vec<u32> {
        let group = headers
            .grh
            .filter(|_| headers.destination_qpn == MULTICAST_QPN);
        let mut members = group
            .and_then(|grh| self.context.groups.get(&grh.dgid))
            .cloned()
            .unwrap_or_default();
        let sender = self.context.qps.get(&headers.source_qpn).filter(|_| is_own);
        let blocks = sender.is_some_and(|qp| get!(qp.context, qpc.block_lb_mc) == 1);
        if blocks && members.remove(&headers.source_qpn) {
            self.counters.loopbacks_blocked += 1;
        }
        members.into_iter().collect()
    }

    fn addressee(&mut self, headers: &Headers) -> Vec<u32> {
        let is_addressed = |number: u32, service| match service {
            Service::Qp0 => headers.destination_qpn == 0,
            Service::Qp1 => headers.destination_qpn == 1,
            Service::Ud | Service::Underlay => headers.destination_qpn == number,
            Service::Rc | Service::Qp1Sender | Service::Umr => false,
        };
        let qp = self
            .context
            .qps
            .iter()
            .find(|(number, qp)| is_addressed(**number, qp.service));
        let qp = qp.filter(|_| headers.grh.is_none_or(|grh| self.vport.has_gid(&grh.dgid)));
        self.counters.drop_no_qp += u64::from(qp.is_none());
        qp.map(|(number, _)| *number).into_iter().collect()
    }

    /// Checks the QP's state and keys, and counts a datagram that fails.
    fn admits(&mut self, number: u32, headers: &Headers) -> Result<bool> {
        let qp = &self.context.qps[&number];
        let (has_pkey, qkey) = match qp.service {
            Service::Qp0 => (true, headers.qkey),
            Service::Qp1 => (
                self.vport.pkeys().any(|own| pkeys_match(own, headers.pkey)),
                GSI_QKEY,
            ),
            _ => (
                pkeys_match(self.vport.pkey(qp.pkey_index())?, headers.pkey),
                qp.qkey(),
            ),
        };
        let counter = if !qp.can_receive() {
            &mut self.counters.drop_no_qp
        } else if !has_pkey {
            &mut self.counters.drop_pkey
        } else if qkey != headers.qkey {
            &mut self.counters.drop_qkey
        } else {
            return Ok(true);
        };
        *counter += 1;
        Ok(false)
    }

    fn deliver(&mut self, number: u32, headers: &Headers, datagram: &[u8]) -> Result<()> {
        if !self.admits(number, headers)? {
            return Ok(());
        }
        let qp = self.qp(number)?;
        let (service, has_offloads) = (qp.service, qp.has_offloads());
        if service == Service::Underlay {
            return self.deliver_to_channel(number, headers, datagram);
        }
        let Some(buffer) = self.take_receive(number)? else {
            self.counters.drop_no_buffer += 1;
            return Ok(());
        };
        let message = with_grh(headers, datagram);
        let mut cqe = self.received(number, &buffer, message.len())?;
        if let Err(syndrome) = self.fill(&buffer, &message) {
            self.finish_receive(number, cqe.failed(syndrome))?;
            return self.fail_qp(number);
        }
        cqe.set_sender(headers, self.path_bits(headers));
        if has_offloads
            && Layout::of(datagram).is_some_and(|layout| layout.checksums_are_right(datagram))
        {
            self.counters.checksums_verified += 1;
            cqe.set_checksums_verified();
        }
        self.counters.ud_received += u64::from(service == Service::Ud);
        self.counters.cm_reqs_received +=
            u64::from(service == Service::Qp1 && is_connection_request(datagram));
        self.finish_receive(number, cqe)
    }

    fn deliver_to_channel(&mut self, qp: u32, headers: &Headers, datagram: &[u8]) -> Result<()> {
        let layout = Layout::of(datagram);
        let tir = self.context.steering.steer(qp, datagram, layout.as_ref());
        let chosen = tir.and_then(|tir| {
            self.context
                .channels
                .choose_rq(tir, datagram, layout.as_ref())
        });
        let Some((rq, hash)) = chosen else {
            self.counters.drop_no_qp += 1;
            return Ok(());
        };
        let Some(buffer) = rq.queue.take(&self.memory, &mut self.counters)? else {
            self.counters.drop_no_buffer += 1;
            return Ok(());
        };
        let cq = rq.cq;
        let message = with_grh(headers, datagram);
        let mut cqe = Cqe::received(qp, 0, buffer.counter, message.len());
        if let Err(syndrome) = self.fill(&buffer, &message) {
            return self.complete(cq, cqe.failed(syndrome));
        }
        cqe.set_sender(headers, self.path_bits(headers));
        cqe.set_sum_and_hash(ip::sum(&[datagram.get(ip::START..).unwrap_or(&[])]), hash);
        self.counters.ud_received += 1;
        self.counters.steered += 1;
        self.complete(cq, cqe)
    }

    fn path_bits(&self, headers: &Headers) -> u8 {
        self.vport.port.path_bits(headers.dlid) as u8
    }
}

fn with_grh(headers: &Headers, datagram: &[u8]) -> Vec<u8> {
    [&headers.grh_bytes(datagram.len()), datagram].concat()
}
