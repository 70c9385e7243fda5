// SPDX-License-Identifier: GPL-2.0

//! What a check has found, and its text for people.

use super::step::{Step, Verdict};
use crate::{exit::Status, hostlist};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

/// Among more reports than this, the text leaves out the steps that have passed.
const FEW: usize = 8;

/// What the summary calls a fault at each step.
const CAUSES: [(&str, &str); 15] = [
    ("start", "not checked"),
    ("link", "the link is down"),
    ("group", "not in a multicast group"),
    ("route", "no route over IPoIB"),
    ("neighbour", "no answer to ARP or neighbour discovery"),
    ("path", "no path from the SA"),
    ("connection", "no connection"),
    ("echo", "no answer"),
    ("mtu", "the MTU is unequal or capped"),
    ("address", "several ports answer for one IP address"),
    ("loss", "packet loss"),
    ("speed", "a narrow or slow link"),
    ("errors", "port errors"),
    ("rails", "rails answer each other's ARP"),
    ("manager", "no subnet manager"),
];

/// The check of one peer, or of one link of this node. Its fields are the keys of the JSON.
#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interface: Option<String>,
    pub(super) ok: bool,
    peer: String,
    pub(super) steps: Vec<Step>,
}

impl Report {
    pub(super) fn new(
        peer: &str,
        interface: Option<String>,
        address: Option<IpAddr>,
        steps: Vec<Step>,
    ) -> Self {
        Self {
            address,
            interface,
            ok: true,
            peer: peer.into(),
            steps,
        }
    }

    /// The peer, or else this node with its interface.
    fn short_name(&self) -> String {
        match (self.address, &self.interface) {
            (None, Some(link)) if *link != self.peer => format!("{} ({link})", self.peer),
            _ => self.peer.clone(),
        }
    }

    fn text(&self, is_brief: bool) -> String {
        let name = match self.address.map(|it| it.to_string()) {
            Some(address) if address != self.peer => format!("{} ({address})", self.peer),
            _ => self.short_name(),
        };
        let mut lines = match self.steps.iter().find(|it| it.is_broken()) {
            Some(step) => format!("{name}: broken at {}\n", step.name),
            None => format!("{name}: ok\n"),
        };
        for step in self.steps.iter().filter(|it| !is_brief || it.is_fault()) {
            lines += &format!("  {:10}  {:7}  {}\n", step.name, step.result, step.finding);
            if let Some(advice) = &step.advice {
                lines += &format!("{:23}{advice}\n", "");
            }
        }
        lines
    }
}

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) reports: Vec<Report>,
    pub(crate) status: Status,
    /// The steps that were skipped and are in no report, by the reason.
    skipped: BTreeMap<String, BTreeSet<&'static str>>,
}

impl Found {
    pub(super) fn add(&mut self, mut report: Report) {
        report.ok = !report.steps.iter().any(Step::is_broken);
        self.reports.push(report);
    }

    /// Gives a report those of the steps that have found something.
    pub(super) fn add_faults(&mut self, report: &mut Report, steps: Vec<Step>) {
        for step in steps {
            if step.is_fault() {
                report.steps.push(step);
            } else if step.result == Verdict::Skipped {
                self.skipped
                    .entry(step.finding)
                    .or_default()
                    .insert(step.name);
            }
        }
    }

    fn summary(&self) -> String {
        let (all, ok) = (
            self.reports.len(),
            self.reports.iter().filter(|it| it.ok).count(),
        );
        let mut text = format!("Summary: {all} checked, {ok} ok, {} broken\n", all - ok);
        for verdict in [Verdict::Broken, Verdict::Warning] {
            for (step, cause) in CAUSES {
                let has = |report: &&Report| {
                    report
                        .steps
                        .iter()
                        .any(|it| it.name == step && it.result == verdict)
                };
                let names =
                    BTreeSet::from_iter(self.reports.iter().filter(has).map(Report::short_name));
                let kind = if verdict == Verdict::Warning {
                    "a warning at "
                } else {
                    ""
                };
                if !names.is_empty() {
                    text += &format!(
                        "  {:5}  {kind}{step}, {cause}: {}\n",
                        names.len(),
                        hostlist::fold(names.iter().map(String::as_str))
                    );
                }
            }
        }
        for (why, steps) in &self.skipped {
            let steps = Vec::from_iter(steps.iter().copied()).join(", ");
            text += &format!("  Skipped {steps}: {why}\n");
        }
        text
    }
}

pub(crate) fn text(found: &Found) -> String {
    let is_brief = found.reports.len() > FEW;
    let reports = Vec::from_iter(found.reports.iter().map(|it| it.text(is_brief)));
    reports.join(if is_brief { "" } else { "\n" }) + "\n" + &found.summary()
}
