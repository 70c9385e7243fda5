// SPDX-License-Identifier: GPL-2.0

//! Finding out why a link has no carrier, and saying so once.

use super::{
    groups::Groups,
    pass::{Pass, TICK_MS},
    rows::text,
};
use net::status::Value;
use proto::{
    diagnosis::Cause,
    member_record::{self, Answer},
    status::{Field, Record},
    time::{Failure, Time},
};
use rdma::mad::Question;

/// The least time between two questions to the SA about the broadcast group.
const ASK_MS: u32 = 8_000;

#[derive(Default)]
pub(super) struct Diagnosis {
    /// What the last survey found wrong with the port.
    pub(super) port: Option<Cause>,
    /// The port's MTU at that survey.
    pub(super) mtu: u32,
    question: Option<Question>,
    ask_at: Time,
    /// What the last answer said of the refusals.
    refusal: Option<Cause>,
    /// When the present cause is worth a log line, unless it has had one.
    log_at: Option<Time>,
    last: Option<Cause>,
}

impl Diagnosis {
    /// Explains a refused join. Until the SA has answered, there is nothing to say.
    fn explain(&mut self, pass: &mut Pass<'_>, groups: &Groups) -> Option<Cause> {
        let gid = groups.broadcast_gid();
        if let Some(answer) = self.question.as_ref().and_then(Question::answer) {
            pass.trace_sa(c"group_answer", gid, &answer);
            let answer = answer.map_or(Answer::Refused, Answer::parse);
            let cause = Cause::of_refusal(answer, gid.partition(), self.mtu, pass.found.rate);
            self.refusal = Some(cause);
            self.question = None;
        }
        if self.question.is_none() && pass.now >= self.ask_at {
            self.ask_at = pass.now.after(ASK_MS);
            let query = member_record::query(gid, None);
            let question = pass.port.agent.ask(&query, pass.waker.clone());
            pass.trace_sa(c"group_query", gid, &question);
            match question {
                Ok(question) => self.question = Some(question),
                Err(_) => self.refusal = Some(Cause::Refused),
            }
        }
        self.refusal
    }

    /// `groups` is there if the port is fit to join any.
    pub(super) fn update(&mut self, pass: &mut Pass<'_>, open: bool, groups: Option<&Groups>) {
        let failure = groups.and_then(|groups| groups.broadcast.failure);
        if failure != Some(Failure::Refused) {
            (self.question, self.refusal) = (None, None);
            // Whatever is refused next may be refused for another reason.
            self.ask_at = self.ask_at.min(pass.now.after(TICK_MS));
        }
        let cause = match (groups, failure) {
            _ if !open => Cause::Down,
            (None, _) if self.port.is_none() && pass.needs_parent() => Cause::ParentDown,
            (None, _) => self.port.unwrap_or(Cause::Resources),
            (Some(groups), Some(Failure::Refused)) => {
                self.explain(pass, groups).unwrap_or(Cause::Joining)
            }
            (_, Some(Failure::Silent)) => Cause::Silent,
            (_, Some(Failure::Local)) => Cause::Resources,
            (_, Some(Failure::NotReady) | None) => Cause::Joining,
        };
        let shown = (!pass.netdev.has_carrier()).then_some(cause);
        if pass.found.cause != shown {
            pass.publish(|found| found.cause = shown);
            let state = shown.map_or("up", Cause::keyword);
            let fields = [
                (Field::State, Value::Text(&state)),
                (Field::Reason, text(&shown)),
            ];
            pass.status.notify(Record::Link, &fields);
        }
        if self.last.replace(cause) != Some(cause) {
            let parent_says_so = pass.parent.is_some_and(|parent| parent.is_running());
            self.log_at = match cause {
                Cause::Down | Cause::Joining => None,
                Cause::CableOut | Cause::NoManager if parent_says_so => None,
                _ if groups.is_some() => Some(pass.now),
                // A port passes through these states on its way up.
                _ => Some(pass.now.after(TICK_MS)),
            };
        }
        if self.log_at.is_some_and(|at| pass.now >= at) && log(pass, cause, groups) {
            self.log_at = None;
        }
    }
}

/// Returns whether the rate limit let the line through.
fn log(pass: &Pass<'_>, cause: Cause, groups: Option<&Groups>) -> bool {
    match groups.map(Groups::broadcast_gid) {
        Some(gid) => pass.netdev.warn(format_args!(
            "cannot join the broadcast group {gid}: {cause}; retrying"
        )),
        None => pass.netdev.warn(format_args!("no carrier: {cause}")),
    }
}
