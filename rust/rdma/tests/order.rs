// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of the send ring's completions.

#[path = "../send/order.rs"]
mod order;

use order::{request_number, Outcomes};
use proptest::prelude::*;
use std::collections::VecDeque;

const DEPTH: u64 = 16;

#[test]
fn an_index_is_found_across_the_wrap() {
    assert_eq!(request_number(0xffff, 0xfffe..0x1_0002), Some(0xffff));
    assert_eq!(request_number(1, 0xfffe..0x1_0002), Some(0x1_0001));
}

#[test]
fn an_index_outside_the_flight_is_refused() {
    assert_eq!(request_number(2, 0xfffe..0x1_0002), None);
    assert_eq!(request_number(0xfffd, 0xfffe..0x1_0002), None);
    assert_eq!(request_number(7, 7..7), None);
}

#[test]
fn a_request_waits_for_the_one_before_it() {
    let mut outcomes = Outcomes(vec![None; DEPTH as usize]);
    outcomes.record(1, false);
    assert_eq!(outcomes.take(0), None);
    outcomes.record(0, true);
    assert_eq!(outcomes.take(0), Some(true));
    assert_eq!(outcomes.take(1), Some(false));
    assert_eq!(outcomes.take(DEPTH + 1), None);
}

proptest! {
    #[test]
    fn every_request_of_the_deepest_ring_is_found(start in 0..1u64 << 48, age in 0..1u64 << 15) {
        let (number, end) = (start + age, start + (1 << 15));
        prop_assert_eq!(request_number(number as u16, start..end), Some(number));
        prop_assert_eq!(request_number(number as u16, start..number), None);
        prop_assert_eq!(request_number(number as u16, number + 1..end), None);
    }

    /// Each step posts a request if there is room, and may complete any that is outstanding.
    #[test]
    fn requests_retire_in_order_and_as_soon_as_they_can(
        start in 0..1u64 << 48,
        steps in prop::collection::vec(any::<Option<(usize, bool)>>(), 0..200),
    ) {
        let mut outcomes = Outcomes(vec![None; DEPTH as usize]);
        let mut completed = start;
        let mut model: VecDeque<Option<bool>> = VecDeque::new();
        for completion in steps {
            if model.len() < DEPTH as usize {
                model.push_back(None);
            }
            if let Some((choice, succeeded)) = completion {
                let index = choice % model.len();
                if model[index].is_none() {
                    model[index] = Some(succeeded);
                    outcomes.record(completed + index as u64, succeeded);
                }
            }
            while let Some(&Some(succeeded)) = model.front() {
                prop_assert_eq!(outcomes.take(completed), Some(succeeded));
                completed += 1;
                model.pop_front();
            }
            prop_assert_eq!(outcomes.take(completed), None);
        }
    }
}
