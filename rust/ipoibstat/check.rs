// SPDX-License-Identifier: GPL-2.0

//! Why a peer cannot be reached: a walk from the link to the peer's MTU, up to the first broken step.
//!
//! Each round sends the peer a packet, which has the stack and the driver resolve what they lack, and
//! then looks at their state. The rounds end when every step passes, or at the timeout.

mod echo;
mod mtu;
mod step;
mod target;
mod walk;

use crate::{
    exit::Result,
    host::{text, Host},
    select::{provoke, Selection},
};
use echo::Echo;
use serde_json::{json, Value};
use std::{
    thread::sleep,
    time::{Duration, Instant},
};
use step::Step;
use walk::Walk;

const ROUND: Duration = Duration::from_millis(250);

/// The report on one peer, by way of the interfaces that have been selected.
pub(crate) fn run(peer: &str, selection: &Selection, timeout: Duration) -> Result<Value> {
    let read = || -> Result<Host> {
        let mut host = Host::read()?;
        host.links
            .retain(|link| selection.has_link(text(&link["name"])));
        Ok(host)
    };
    let (to, deadline) = (target::address(&read()?, peer)?, Instant::now() + timeout);
    let mut echo = None;
    loop {
        // Nothing is sent where there is no carrier, or by another network.
        let can_send = Walk::new(&read()?, to)?.locally().is_ok();
        if can_send && echo.is_none() {
            echo = Echo::open(to)?;
        }
        let is_answered = match &mut echo {
            Some(echo) if can_send => Some(echo.is_answered(Echo::SMALLEST, ROUND)),
            _ => None,
        };
        if can_send && is_answered.is_none() {
            provoke(to);
        }

        let host = read()?;
        let mut walk = Walk::new(&host, to)?;
        let ended = walk.wholly(is_answered).and_then(|limit| match &mut echo {
            Some(echo) => mtu::check(echo, &limit),
            None => Ok(mtu::unchecked(&limit)),
        });
        let is_broken = ended.is_err();
        if !ended.as_ref().is_err_and(Step::may_pass) || Instant::now() >= deadline {
            let (Ok(last) | Err(last)) = ended;
            let steps: Vec<_> = walk
                .passed
                .iter()
                .chain([&last])
                .map(Step::to_json)
                .collect();
            return Ok(json!({
                "peer": peer,
                "address": to.ip().to_string(),
                "interface": walk.link["name"],
                "ok": !is_broken,
                "steps": steps,
            }));
        }
        sleep(ROUND);
    }
}
