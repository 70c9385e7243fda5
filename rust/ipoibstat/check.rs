// SPDX-License-Identifier: GPL-2.0

//! Why a peer cannot be reached: a walk from the link to the peer's MTU, up to the first broken step.
//!
//! Each round sends the peer a packet, which has the stack and the driver resolve what they lack, and
//! then looks at their state. The rounds end when every step passes, or at the timeout. That state
//! outlasts a peer, so no check passes unless the peer has answered.

mod echo;
mod mtu;
mod probe;
mod step;
mod target;
mod udp;
mod walk;

use crate::{
    exit::{Error, Result},
    host::{text, Host},
    select::Selection,
};
use probe::Probe;
use serde_json::{json, Value};
use std::{
    thread::sleep,
    time::{Duration, Instant},
};
use step::Step;
use target::Target;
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
    let target = Target::find(&read()?, peer)?;
    let deadline = Instant::now() + timeout;
    let mut probe = Probe::new(target.address)?;
    loop {
        // Nothing is sent where there is no carrier, or by another network.
        let answer = match Walk::new(&read()?, target)?.locally() {
            Ok(()) => probe.is_answered(Probe::SMALLEST, ROUND),
            Err(_) => Ok(false),
        };
        let outcome = probe.outcome(answer)?;

        let host = read()?;
        let mut walk = Walk::new(&host, target)?;
        let ended = walk
            .wholly(&outcome)
            .and_then(|limit| mtu::check(&mut probe, &limit));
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
                "address": target.address.ip().to_string(),
                "interface": walk.link["name"],
                "ok": !is_broken,
                "steps": steps,
            }));
        }
        sleep(ROUND);
    }
}

/// The report on a peer whose check an error has prevented.
pub(crate) fn unchecked(peer: &str, error: &Error) -> Value {
    let step = Step::broken("start", &error.message, "This peer has not been checked.");
    json!({"peer": peer, "ok": false, "steps": [step.to_json()]})
}
