// SPDX-License-Identifier: GPL-2.0

//! Each rule of the card, broken once, counts as one violation.

use super::driver::{failed, Driver, LOG_DEPTH};
use crate::{card::cq::Syndrome, control, ifc::layout::*};

#[test]
fn unknown_command() {
    let mut driver = Driver::new();
    assert!(driver.command(MLX5_CMD_OP_CREATE_DCT, 0, |_| {}).is_err());
    assert_eq!(driver.violations(), 1);
}

#[test]
fn object_left_at_teardown() {
    for (is_freed, violations) in [(true, 0), (false, 1)] {
        let mut driver = Driver::new();
        let pd = driver.command(MLX5_CMD_OP_ALLOC_PD, 0, |_| {}).unwrap();
        if is_freed {
            driver.command(MLX5_CMD_OP_DEALLOC_PD, pd, |_| {}).unwrap();
        }
        assert_eq!(
            driver.command(MLX5_CMD_OP_TEARDOWN_HCA, 0, |_| {}).is_ok(),
            is_freed
        );
        assert_eq!(driver.violations(), violations);
    }
}

#[test]
fn object_destroyed_while_in_use() {
    let mut driver = Driver::ready();
    let qp = driver.create_qp(MLX5_QPC_ST_UD);
    assert!(driver
        .command(MLX5_CMD_OP_DESTROY_CQ, driver.cq, |_| {})
        .is_err());
    driver
        .command(MLX5_CMD_OP_DESTROY_QP, qp.number, |_| {})
        .unwrap();
    driver
        .command(MLX5_CMD_OP_DESTROY_CQ, driver.cq, |_| {})
        .unwrap();
    assert_eq!(driver.violations(), 1);
}

#[test]
fn qp_destroyed_while_in_a_group() {
    let mut driver = Driver::ready();
    let qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver
        .command(MLX5_CMD_OP_ATTACH_TO_MCG, qp.number, |_| {})
        .unwrap();
    assert!(driver
        .command(MLX5_CMD_OP_DESTROY_QP, qp.number, |_| {})
        .is_err());
    assert_eq!(driver.violations(), 1);
}

#[test]
fn transition_from_the_wrong_state() {
    let mut driver = Driver::ready();
    let qp = driver.create_qp(MLX5_QPC_ST_RC);
    assert!(driver
        .command(MLX5_CMD_OP_RTR2RTS_QP, qp.number, |_| {})
        .is_err());
    assert_eq!(driver.violations(), 1);
}

#[test]
fn send_before_rts() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.post_send(&mut qp, 100);
    assert_eq!((driver.poll(), driver.violations()), (vec![], 1));
}

#[test]
fn bad_key_to_send() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    driver.key ^= 1;
    driver.post_send(&mut qp, 100);
    assert_eq!(driver.poll(), [failed(false, Syndrome::LocalProtection)]);
    assert_eq!(driver.violations(), 1);
}

#[test]
fn bad_key_to_receive() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    driver.key ^= 1;
    driver.post_receive(&mut qp, 200);
    driver.key ^= 1;
    driver.post_send(&mut qp, 100);
    assert_eq!(driver.poll()[0], failed(true, Syndrome::LocalProtection));
    assert_eq!(driver.violations(), 1);
}

#[test]
fn datagram_over_the_mtu() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    driver.post_send(&mut qp, 4096);
    assert_eq!(driver.violations(), 0);
    driver.post_send(&mut qp, 4097);
    assert_eq!(driver.violations(), 1);
}

#[test]
fn completion_queue_overrun() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    for _ in 0..2 << LOG_DEPTH {
        driver.post_send(&mut qp, 100);
    }
    assert_eq!(driver.violations(), 0);
    driver.post_send(&mut qp, 100);
    assert_eq!(driver.violations(), 1);
}

#[test]
fn receive_queue_overrun() {
    let mut driver = Driver::ready();
    let mut qp = driver.create_qp(MLX5_QPC_ST_UD);
    driver.start(&qp, 0);
    for _ in 0..=1 << LOG_DEPTH {
        driver.post_receive(&mut qp, 200);
    }
    driver.post_send(&mut qp, 100);
    assert_eq!(driver.violations(), 1);
}

#[test]
fn bad_requests_for_control_change_nothing() {
    let cards = &mut Driver::new().fabric.cards;
    for request in [
        "",
        "1 get cable",
        "0",
        "0 set cable 2",
        "0 set enhanced 0",
        "0 get",
    ] {
        assert!(control::execute(cards, request).is_err(), "{request}");
    }
    assert_eq!(control::execute(cards, "0 set speed hdr").unwrap(), None);
    assert_eq!(
        control::execute(cards, "0 get cable").unwrap().unwrap(),
        "1"
    );
    assert!(cards[0].enhanced);
}
