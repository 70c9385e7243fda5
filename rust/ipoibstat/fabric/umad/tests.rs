// SPDX-License-Identifier: GPL-2.0

//! The pace of requests, which needs no fabric.

use super::*;

#[test]
fn the_sa_gets_at_most_200_requests_a_second() {
    let start = Instant::now();
    let mut client = Client {
        file: File::create("/dev/null").unwrap(),
        administration_agent: 0,
        performance_agent: 1,
        pkey_index: 0,
        service_level: 0,
        next_transaction: 0,
        sa_is_due: start,
    };
    let request = Request::new(Class::Administration, 1, 1, 0, &[]);
    (0..=20).for_each(|transaction| client.send(&request, transaction).unwrap());
    assert!(start.elapsed() >= Duration::from_millis(100));
}
