// SPDX-License-Identifier: GPL-2.0

//! Emulated ConnectX-4 cards and an InfiniBand switch, for testing against the real mlx5 drivers.
//!
//! `connectx CARDS DIRECTORY COMMAND...` makes the vfio-user sockets `card0`, `card1` and so on in
//! the directory, and the socket `control`. It then runs the command, which is QEMU, and exits with
//! its status. If the guest broke a rule of a card, the status is 125.
//!
//! `Documentation/connectx.md` says what the cards can do and what they check.

#![deny(unsafe_code)]

#[macro_use]
mod ifc;

mod card;
mod control;
mod counters;
mod fabric;
mod ip;
mod memory;
mod packet;
mod pci;
mod rss;
mod server;
mod switch;
#[cfg(test)]
mod testing;
mod transport;

use anyhow::{Context, Result};
use fabric::Shared;
use std::{env, os::unix::net::UnixListener, panic, path::Path, process, thread};

const USAGE: &str = "usage: connectx CARDS DIRECTORY COMMAND...";
const RULE_BROKEN: i32 = 125;

/// Serves a socket on a thread of its own.
fn background(job: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(|| {
        if let Err(error) = job() {
            eprintln!("connectx: {error:#}");
        }
    });
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [cards, directory, program, options @ ..] = &arguments[..] else {
        anyhow::bail!(USAGE);
    };
    let cards = cards.parse().context(USAGE)?;
    let directory = Path::new(directory);
    let fabric: &Shared = Box::leak(Box::new(Shared::new(cards)?));

    // A thread that panicked would leave the guest waiting until its timeout.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(RULE_BROKEN);
    }));

    for card in 0..cards {
        let socket = server::listen(&directory.join(format!("card{card}")))?;
        background(move || server::serve(&socket, fabric, card));
    }
    let listener = UnixListener::bind(directory.join("control"))?;
    background(move || control::serve(&listener, fabric));
    thread::spawn(|| fabric.run_timers());

    let status = process::Command::new(program).args(options).status();
    let status = status.with_context(|| format!("cannot run {program}"))?;
    let broken = fabric.with(|fabric| fabric.cards.iter().any(|card| card.violations > 0));
    process::exit(status.code().filter(|_| !broken).unwrap_or(RULE_BROKEN));
}
