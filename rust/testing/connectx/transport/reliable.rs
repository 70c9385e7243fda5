// SPDX-License-Identifier: GPL-2.0

//! The reliable connection service: acknowledgements, timeouts and RNR NAKs (IBA 9.7).

use super::Network;
use crate::{
    card::{
        cq::Syndrome,
        qp::{Service, State},
        send::{Format, Wqe},
        Card, Timer,
    },
    packet::pkeys_match,
};
use anyhow::Result;
use std::time::{Duration, Instant};

const PSN_MASK: u32 = 0xff_ffff;
/// An RNR retry count that has no limit.
const FOREVER: u32 = 7;

/// What the requester hears of a message.
enum Response {
    Ack,
    /// The responder has no receive, and asks for this wait.
    NotReady(Duration),
    Nak(Syndrome),
    Silence,
}

/// The wait that an RNR NAK's code stands for (IBA table 45).
fn rnr_delay(code: u32) -> Duration {
    let tens_of_microseconds = match code {
        0 => 1 << 16,
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << (odd / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_microseconds)
}

impl Network<'_> {
    pub(super) fn send_reliably(&mut self, from: usize, number: u32) -> Result<()> {
        let is_waiting = self.cards[from].qp(number)?.attempts.not_before > Some(Instant::now());
        if is_waiting {
            return Ok(());
        }
        while let Some(wqe) = self.cards[from].next_send(number)? {
            let card = &mut self.cards[from];
            let pd = card.qp(number)?.pd();
            let message = match card.fetch(&wqe, Format::Connected, pd) {
                Ok(message) => message,
                Err(error) => {
                    return give_up(card, number, &wqe, Syndrome::LocalProtection).and(Err(error))
                }
            };
            let response = self.request(from, number, &message.bytes)?;
            let card = &mut self.cards[from];
            match response {
                // The QP is connected to itself, and has been flushed as the responder.
                _ if card.qp(number)?.state == State::Error => return Ok(()),
                Response::Ack => card.finish_send(number, &wqe, Ok(()))?,
                Response::Nak(syndrome) => return give_up(card, number, &wqe, syndrome),
                Response::NotReady(delay) => return wait_for_receiver(card, number, &wqe, delay),
                Response::Silence => return wait_for_timeout(card, number, &wqe),
            }
        }
        Ok(())
    }

    /// Offers a message to the QP at the other end.
    fn request(&mut self, from: usize, number: u32, message: &[u8]) -> Result<Response> {
        let requester = &self.cards[from].context.qps[&number];
        let (context, pkey) = (
            &requester.context,
            self.cards[from].vport.pkey(requester.pkey_index())?,
        );
        let (mtu, psn) = (
            128 << get!(context, qpc.mtu),
            get!(context, qpc.next_send_psn),
        );
        let peer = get!(context, qpc.remote_qpn);
        let to = match self.route(
            from,
            get!(context, qpc.primary_address_path.rlid) as u16,
            message.len().min(mtu),
        ) {
            Ok(to) => to,
            Err(loss) => {
                self.cards[from].counters.lost(loss);
                return Ok(Response::Silence);
            }
        };

        // A responder that could not answer this requester takes nothing from it either.
        let responder = self.cards[to].context.qps.get(&peer).filter(|qp| {
            let way_back = self.route(
                to,
                get!(qp.context, qpc.primary_address_path.rlid) as u16,
                0,
            );
            qp.service == Service::Rc
                && qp.can_receive()
                && (way_back, get!(qp.context, qpc.remote_qpn)) == (Ok(from), number)
                && get!(qp.context, qpc.next_rcv_psn) == psn
        });
        let Some(pkey_index) = responder.map(|qp| qp.pkey_index()) else {
            self.cards[to].counters.drop_no_qp += 1;
            return Ok(Response::Silence);
        };
        if !pkeys_match(pkey, self.cards[to].vport.pkey(pkey_index)?) {
            self.cards[to].counters.drop_pkey += 1;
            return Ok(Response::Silence);
        }

        let response = match respond(&mut self.cards[to], peer, message) {
            Ok(response) => response,
            Err(error) => {
                self.cards[to].check(Err(error));
                Response::Silence
            }
        };
        if let Response::Ack = response {
            let next = (psn + message.len().div_ceil(mtu).max(1) as u32) & PSN_MASK;
            set!(self.cards[to].qp(peer)?.context, qpc { next_rcv_psn: next });
            set!(
                self.cards[from].qp(number)?.context,
                qpc {
                    next_send_psn: next
                }
            );
            self.cards[from].counters.rc_sent += 1;
        }
        Ok(response)
    }
}

fn respond(card: &mut Card, number: u32, message: &[u8]) -> Result<Response> {
    card.note_packet(number)?;
    let Some(buffer) = card.take_receive(number)? else {
        card.counters.rnr_naks_sent += 1;
        return Ok(Response::NotReady(rnr_delay(get!(
            card.qp(number)?.context,
            qpc.min_rnr_nak
        ))));
    };
    let cqe = card.received(number, &buffer, message.len())?;
    let Err(syndrome) = card.fill(&buffer, message) else {
        card.counters.rc_received += 1;
        card.finish_receive(number, cqe)?;
        return Ok(Response::Ack);
    };
    card.finish_receive(number, cqe.failed(syndrome))?;
    card.fail_qp(number)?;
    Ok(Response::Nak(match syndrome {
        Syndrome::LocalLength => Syndrome::RemoteInvalidRequest,
        _ => Syndrome::RemoteOperation,
    }))
}

fn give_up(card: &mut Card, number: u32, wqe: &Wqe, syndrome: Syndrome) -> Result<()> {
    card.finish_send(number, wqe, Err(syndrome))?;
    card.fail_qp(number)
}

fn resend_after(card: &mut Card, number: u32, delay: Duration) -> Result<()> {
    let due = card.start_timer(Timer::Resend(number), delay);
    card.qp(number)?.attempts.not_before = Some(due);
    Ok(())
}

fn wait_for_receiver(card: &mut Card, number: u32, wqe: &Wqe, delay: Duration) -> Result<()> {
    card.counters.rnr_naks_received += 1;
    let qp = card.qp(number)?;
    qp.attempts.rnr_naks += 1;
    let retries = get!(qp.context, qpc.rnr_retry);
    if retries != FOREVER && qp.attempts.rnr_naks > retries {
        return give_up(card, number, wqe, Syndrome::RnrRetriesExceeded);
    }
    resend_after(card, number, delay)
}

fn wait_for_timeout(card: &mut Card, number: u32, wqe: &Wqe) -> Result<()> {
    let qp = card.qp(number)?;
    // The first try and each retry have had their whole timeout.
    if qp.attempts.timeouts > get!(qp.context, qpc.retry_count) {
        return give_up(card, number, wqe, Syndrome::RetriesExceeded);
    }
    qp.attempts.timeouts += 1;
    // An exponent of zero turns the timer off. The largest is over two hours, which is as good.
    let exponent = match get!(qp.context, qpc.primary_address_path.ack_timeout) {
        0 => 31,
        exponent => exponent,
    };
    resend_after(card, number, Duration::from_nanos(4096 << exponent))
}
