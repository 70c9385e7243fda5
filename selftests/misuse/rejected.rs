// SPDX-License-Identifier: GPL-2.0

//! Misuses of `net` and `rdma` that must not compile.
//!
//! Each function is a case of `scripts/checks/compile-fail`. It must have the error that its comment names,
//! on that line, and no other.

#![allow(dead_code)]

use kernel::prelude::*;
use kext::{netdev::AhRef, rcu::Table};
use net::{
    enhanced::Running,
    napi::{Napi, Poll},
    pool::{Page, Pool},
    skb::{Arrival, Skb},
    tx::Queue,
    Device, Driver, Rtnl,
};
use rdma::{
    ah::Ah,
    cq::{Completion, Poller},
    recv::RecvRing,
    send::SendRing,
};

fn closing_a_device_in_a_callback<T: Driver>(dev: &Device<T>, rtnl: &Rtnl) -> Result {
    dev.set_running(rtnl, false) // E0308
}

fn unregistering_a_device_in_a_callback<T: Driver>(dev: &Device<T>, rtnl: &Rtnl) {
    Device::unregister(rtnl, [dev]); // E0308
}

fn recycling_the_pages_of_a_packet_from_the_stack(mut skb: Skb, page: Page) -> Result {
    skb.append_page(page, 0, 1) // E0599
}

fn receiving_a_packet_from_the_stack(poll: &mut Poll<'_>, skb: Skb, arrival: Arrival) {
    poll.receive(skb, arrival, false); // E0308
}

fn owning_a_napi_instance_beyond_rtnl<T: Driver>(dev: &Device<T>, rtnl: Rtnl) {
    let napi = Napi::new(dev, &rtnl); // E0599
    drop((rtnl, napi));
}

fn receiving_after_the_poll(mut poll: Poll<'_>, skb: Skb) {
    poll.finish(0, || false);
    skb.consume(poll.reading()); // E0382
}

fn passing_rtnl_to_another_task(rtnl: &Rtnl) -> &dyn Send {
    rtnl // E0277
}

fn using_the_queue_after_its_lock<T: Driver>(dev: &Device<T>) -> Option<&Queue> {
    Some(dev.tx().lock(0)?.get()?.1) // E0515
}

fn reading_a_table_after_the_queues_lock<'a, T: Driver>(
    dev: &'a Device<T>,
    table: &'a Table<u8, (), ()>,
) -> Option<&'a u8> {
    let mut guard = dev.tx().lock(0)?;
    table.find(guard.get()?.1.reading(), 0, |_| true) // E0515
}

fn sending_with_a_handle_that_is_gone(running: Running<'_>, skb: Skb, ah: Ah) {
    let lent = ah.lend();
    drop(ah); // E0505
    running.send(skb, lent, 2, false);
}

fn cutting_into_the_headers_for_a_provider(running: Running<'_>, skb: Skb, ah: AhRef<'_>) {
    running.send(skb, 100, ah, 2, false); // E0061
}

fn keeping_a_completion_across_polls(poller: &mut Poller) {
    let old = poller.poll(1).next();
    poller.poll(1).next(); // E0499
    drop(old);
}

fn using_a_completion_twice(ring: &mut SendRing<Skb>, completion: Completion<'_>) {
    ring.complete(completion, |_, _| {});
    ring.complete(completion, |_, _| {}); // E0382
}

fn posting_a_buffer_that_is_being_read(ring: &mut RecvRing<Pool>, completion: Completion<'_>) {
    let message = ring.complete(completion);
    let _ = ring.top_up(); // E0499
    drop(message);
}
