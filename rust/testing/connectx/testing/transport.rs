// SPDX-License-Identifier: GPL-2.0

//! What a QP reports when its message cannot be delivered. None of these breaks a rule.

use super::driver::{failed, Driver, Qp};
use crate::{card::cq::Syndrome, ifc::layout::*};

fn connection() -> (Driver, Qp, Qp) {
    let mut driver = Driver::ready();
    let [a, b] = [(); 2].map(|()| driver.create_qp(MLX5_QPC_ST_RC));
    driver.start(&a, b.number);
    driver.start(&b, a.number);
    (driver, a, b)
}

#[test]
fn datagram_arrives_behind_room_for_a_grh() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    driver.post_receive(&mut qp, 140);
    driver.post_send(&mut qp, 100);
    assert_eq!(driver.poll(), [(true, Ok(140)), (false, Ok(0))]);
}

#[test]
fn message_waits_for_a_receive() {
    let (mut driver, mut a, mut b) = connection();
    driver.post_send(&mut a, 5000);
    assert_eq!(driver.poll(), []);
    driver.post_receive(&mut b, 5000);
    driver.wait();
    assert_eq!(driver.poll(), [(true, Ok(5000)), (false, Ok(0))]);
}

#[test]
fn rnr_retries_run_out_and_flush_the_rest() {
    let (mut driver, mut a, _) = connection();
    driver.post_send(&mut a, 100);
    driver.post_send(&mut a, 100);
    driver.wait();
    assert_eq!(
        driver.poll(),
        [
            failed(false, Syndrome::RnrRetriesExceeded),
            failed(false, Syndrome::Flushed)
        ]
    );
    assert_eq!(driver.fabric.cards[0].counters.rnr_naks_received, 2);
    assert_eq!(driver.violations(), 0);
}

#[test]
fn retries_run_out_when_the_peer_is_gone() {
    let (mut driver, mut a, b) = connection();
    driver
        .command(MLX5_CMD_OP_DESTROY_QP, b.number, |_| {})
        .unwrap();
    driver.post_send(&mut a, 100);
    driver.wait();
    assert_eq!(driver.poll(), [failed(false, Syndrome::RetriesExceeded)]);
    assert_eq!(driver.violations(), 0);
}

#[test]
fn long_message_fails_at_both_ends() {
    let (mut driver, mut a, mut b) = connection();
    driver.post_receive(&mut b, 99);
    driver.post_send(&mut a, 100);
    assert_eq!(
        driver.poll(),
        [
            failed(true, Syndrome::LocalLength),
            failed(false, Syndrome::RemoteInvalidRequest)
        ]
    );
    assert_eq!(driver.violations(), 0);
}

#[test]
fn receive_posted_in_error_is_flushed() {
    let (mut driver, mut a, _) = connection();
    driver
        .command(MLX5_CMD_OP_2ERR_QP, a.number, |_| {})
        .unwrap();
    driver.post_receive(&mut a, 100);
    driver.wait();
    assert_eq!(driver.poll(), [failed(true, Syndrome::Flushed)]);
}
