// SPDX-License-Identifier: GPL-2.0

//! A software InfiniBand fabric: HCAs round one switch, for a real subnet manager to manage.
//!
//! It is as strict as hardware, so that it finds the bugs that hardware would. The queues and all
//! access to consumers' memory are in `provider`; this crate decides where messages go.

#![forbid(unsafe_code)]

mod config;
mod counters;
mod datagram;
mod fabric;
mod fault;
mod hotplug;
mod offload;
mod port;
mod reliable;
mod schedule;
mod sma;
mod switch;
mod value;
mod verbs;

use kernel::{configfs, prelude::*};

module! {
    type: Softib,
    name: "softib",
    description: "Software InfiniBand fabric",
    license: "GPL",
}

#[pin_data]
struct Softib {
    #[pin]
    config: configfs::Subsystem<config::Root>,
}

impl kernel::InPlaceModule for Softib {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            config <- config::Root::subsystem(module),
        })
    }
}
