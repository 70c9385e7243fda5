// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams, from a QP or from the SQ of a channel.

use super::Network;
use crate::{
    card::{
        cq::{Cqe, Syndrome},
        qp::{Service, State},
        send::{Format, Message, Wqe},
        Card,
    },
    ifc::BigEndian,
    ip::{self, Layout},
    packet::{Grh, Headers, MAX_MTU},
};
use anyhow::{ensure, Context, Result};

/// Makes the headers that a request of this QP asks for.
fn headers(card: &mut Card, number: u32, wqe: &Wqe) -> Result<Headers> {
    /// A Q_Key with this bit stands for the QP's own.
    const CONTROLLED: u32 = 1 << 31;

    let address = wqe.address()?;
    let qp = card.qp(number)?;
    let (service, pkey_index) = (qp.service, qp.pkey_index());
    let qkey = if address.qkey() & CONTROLLED == 0 {
        address.qkey()
    } else {
        qp.qkey()
    };
    let grh = |index| -> Result<Grh> {
        Ok(Grh {
            traffic_class: address.traffic_class(),
            flow_label: address.flow_label(),
            hop_limit: address.hop_limit(),
            sgid: card
                .vport
                .gid(index)
                .context("there is no such source GID")?,
            dgid: address.dgid(),
        })
    };
    Ok(Headers {
        slid: card.vport.port.lid | card.vport.port.path_bits(address.path_bits().into()),
        dlid: address.dlid(),
        service_level: address.service_level(),
        grh: address.gid_index().map(grh).transpose()?,
        pkey: card.vport.pkey(pkey_index)?,
        qkey,
        source_qpn: match service {
            Service::Qp0 => 0,
            Service::Qp1 | Service::Qp1Sender => 1,
            _ => number,
        },
        destination_qpn: address.qpn(),
    })
}

/// Applies the offloads that a message asks for, and returns the datagrams to send.
fn offload(card: &mut Card, message: Message) -> Result<Vec<Vec<u8>>> {
    let mut datagrams = match message.lso {
        Some((header_len, mss)) => {
            card.counters.tso_sends += 1;
            let (header, payload) = message.bytes.split_at(header_len);
            ip::segment(header, payload, mss)?
        }
        None => vec![message.bytes],
    };
    for datagram in &mut datagrams {
        ensure!(
            datagram.len() <= MAX_MTU,
            "a datagram has {} bytes",
            datagram.len()
        );
        let Some(layout) = Layout::of(datagram) else {
            continue;
        };
        if message.wants_ip_checksum {
            layout.make_ip_checksum(datagram);
        }
        if message.wants_transport_checksum {
            card.counters.checksums_made += 1;
            layout.make_transport_checksum(datagram);
        }
    }
    Ok(datagrams)
}

fn count_request_to_sa(card: &mut Card, mad: &[u8]) {
    const ADMINISTRATION: u8 = 0x03;
    const GET: u8 = 0x01;
    const SET: u8 = 0x02;
    const RESPONSE: u8 = 0x80;
    const PATH_RECORD: u16 = 0x35;
    const MEMBER_RECORD: u16 = 0x38;

    let subject = mad.get(..18).map(|mad| (mad[1], mad[3], mad.be16(16)));
    if let Some((ADMINISTRATION, ..RESPONSE, _)) = subject {
        card.counters.sa_requests_sent += 1;
    }
    match subject {
        Some((ADMINISTRATION, GET, PATH_RECORD)) => card.counters.sa_paths_sent += 1,
        Some((ADMINISTRATION, SET, MEMBER_RECORD)) => card.counters.sa_joins_sent += 1,
        _ => {}
    }
}

impl Network<'_> {
    pub(super) fn send_datagrams(&mut self, from: usize, number: u32) -> Result<()> {
        while let Some(wqe) = self.cards[from].next_send(number)? {
            let qp = self.cards[from].qp(number)?;
            let (format, pd) = (qp.format(), qp.pd());
            let sent = self.transmit(from, number, &wqe, format, pd);
            let card = &mut self.cards[from];
            // A datagram that the QP has sent to itself can have made it fail, and been flushed.
            if card.qp(number)?.state == State::Error {
                return sent;
            }
            if sent.is_err() {
                card.qp(number)?.state = State::SendError;
                card.finish_send(number, &wqe, Err(Syndrome::LocalProtection))?;
                card.flush_sends(number)?;
                return sent;
            }
            card.finish_send(number, &wqe, Ok(()))?;
        }
        Ok(())
    }

    pub(super) fn send_from_channel(&mut self, from: usize, number: u32) -> Result<()> {
        loop {
            let card = &mut self.cards[from];
            let sq = card
                .context
                .channels
                .sqs
                .get_mut(&number)
                .context("the SQ does not exist")?;
            let Some(wqe) = sq.queue.peek(&card.memory, number)? else {
                return Ok(());
            };
            sq.queue.pop(&wqe);
            card.counters.send_wrs += 1;
            let (cq, pd, underlay_qp) = (sq.cq, sq.pd, sq.underlay_qp);
            if !wqe.is_nop() {
                let qp = underlay_qp.context("an SQ without a TIS can send only NOPs")?;
                ensure!(
                    card.qp(qp)?.state == State::ReadyToSend,
                    "the underlay QP is not ready to send"
                );
                self.transmit(from, qp, &wqe, Format::Offloaded, pd)?;
            }
            if wqe.is_signalled() {
                self.cards[from].complete(cq, Cqe::sent(number, wqe.opcode(), wqe.counter()))?;
            }
        }
    }

    /// Sends one request in the name of a QP. An error is a rule that the sender broke.
    fn transmit(&mut self, from: usize, qp: u32, wqe: &Wqe, format: Format, pd: u32) -> Result<()> {
        let card = &mut self.cards[from];
        let headers = headers(card, qp, wqe)?;
        let message = card.fetch(wqe, format, pd)?;
        for datagram in offload(card, message)? {
            match headers.source_qpn {
                0 => {
                    self.send_smp(from, &headers, &datagram)?;
                    continue;
                }
                1 => count_request_to_sa(&mut self.cards[from], &datagram),
                _ => {
                    self.cards[from].counters.ud_sent += 1;
                    if self.cards[from].damage.loses() {
                        continue;
                    }
                }
            }
            self.carry(from, &headers, &datagram);
        }
        Ok(())
    }

    fn carry(&mut self, from: usize, headers: &Headers, datagram: &[u8]) {
        let len = datagram.len();
        let receivers = if headers.is_multicast() {
            // The sender's own card gets its copy directly, and never from the switch.
            let gets_copy = |to: &usize| {
                *to == from
                    || (self.switch.replicates(headers.dlid, *to) && self.cross(*to, len).is_ok())
            };
            self.cross(from, len)
                .map(|()| (0..self.cards.len()).filter(gets_copy).collect())
        } else {
            self.route(from, headers.dlid, len).map(|to| vec![to])
        };
        match receivers {
            Ok(receivers) => {
                for to in receivers {
                    self.cards[to].accept(headers, datagram, to == from);
                }
            }
            Err(loss) => self.cards[from].counters.lost(loss),
        }
    }
}
