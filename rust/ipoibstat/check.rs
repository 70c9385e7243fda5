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
    host::Host,
    select::Selection,
};
use probe::Probe;
use serde::Serialize;
use std::{
    net::IpAddr,
    thread::sleep,
    time::{Duration, Instant},
};
use step::Step;
use target::Target;
use walk::Walk;

const ROUND: Duration = Duration::from_millis(250);

/// What the check of one peer has found. Its fields are the keys of the JSON.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interface: Option<String>,
    pub(crate) ok: bool,
    pub(crate) peer: String,
    pub(crate) steps: Vec<Step>,
}

/// The report on one peer, by way of the interfaces that have been selected.
pub(crate) fn run(peer: &str, selection: &Selection, timeout: Duration) -> Result<Report> {
    let read = || -> Result<Host> {
        let mut host = Host::read()?;
        host.links.retain(|link| selection.has_link(&link.name));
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
        let ok = ended.is_ok();
        if !ended.as_ref().is_err_and(|step| step.may_pass) || Instant::now() >= deadline {
            let (Ok(last) | Err(last)) = ended;
            walk.passed.push(last);
            return Ok(Report {
                address: Some(target.address.ip()),
                interface: Some(walk.link.name.clone()),
                ok,
                peer: peer.into(),
                steps: walk.passed,
            });
        }
        sleep(ROUND);
    }
}

/// The report on a peer whose check an error has prevented.
pub(crate) fn unchecked(peer: &str, error: &Error) -> Report {
    let step = Step::broken("start", &error.message, "This peer has not been checked.");
    Report {
        peer: peer.into(),
        steps: vec![step],
        ..Report::default()
    }
}
