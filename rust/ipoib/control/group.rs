// SPDX-License-Identifier: GPL-2.0

//! One multicast group: its join, its attachment and its route.

use super::{
    pass::{Change, Pass},
    rows::{GroupRow, Row},
    sa::{failure, LogOnce, Requester},
};
use crate::{
    counters::Counter,
    datapath::{Attachment, MissPolicy, NextHop},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    address::{Destination, Gid, Lid},
    group::{self, Action, Event, Phase, Role},
    rate::RateCode,
    time::{Failure, Time},
};
use rdma::{
    ah::Handles,
    multicast::{Join, Membership, Record},
};

#[derive(Default)]
pub(super) struct Group {
    pub(super) state: group::Group,
    pub(super) created: Time,
    /// With the LID and the Q_Key that it was made for.
    attachment: Option<(Attachment, (u16, Option<u32>))>,
    membership: Option<Membership>,
    /// From the last join that succeeded.
    pub(super) record: Option<Record>,
    /// Why the last join failed, if it did.
    pub(super) failure: Option<Failure>,
    /// There while the data path has a route to the group.
    pub(super) idle_sweeps: Option<u8>,
    /// That route must be brought up to date.
    pub(super) outdated: bool,
    /// It was in the stack's list when that was last read.
    pub(super) listed: bool,
}

/// What a group needs to know of the others.
pub(super) struct Context<'a> {
    pub(super) requester: Requester,
    /// The broadcast group's record, unless this is that group.
    pub(super) like: Option<&'a Record>,
    /// How many more joins may be sent.
    pub(super) turns: usize,
    pub(super) log_once: &'a mut LogOnce,
    pub(super) handles: &'a Arc<Handles>,
}

impl Group {
    pub(super) fn new(created: Time) -> Self {
        Self {
            created,
            ..Self::default()
        }
    }

    pub(super) fn row(&self, gid: Gid) -> Row {
        let lid = self.record.map(|record| record.lid());
        Row::Group(GroupRow::new(gid, self.state, lid, self.failure))
    }

    /// Returns the membership to ask for, if a join is now due.
    pub(super) fn step(&mut self, pass: &Pass<'_>, gid: Gid, event: Event) -> Option<Role> {
        let old = self.state;
        let action = self.state.step(event, pass.now);
        if self.state != old {
            self.outdated = true;
            pass.status.update(self.row(gid));
            pass.debug_group(format_args!("group {gid}: {:?}", self.state));
        }
        match action? {
            Action::Join(role) => return Some(role),
            Action::Leave => self.membership = None,
        }
        None
    }

    fn fail(&mut self, pass: &Pass<'_>, gid: Gid, context: &mut Context<'_>, why: Failure) {
        if why != Failure::NotReady {
            pass.counters.bump(Counter::JoinFailures);
            self.failure = Some(why);
        }
        // A group with no listener is nothing to complain of, and the broadcast group's failures
        // get a diagnosis.
        if self.state.role() == Role::Full && context.like.is_some() {
            let once = &mut *context.log_once;
            once.log(pass, why, format_args!("join the multicast group {gid}"));
        }
        self.step(pass, gid, Event::Failed(why, kext::random_u32()));
    }

    /// Has the interface receive from a group that we have joined.
    fn adopt(&mut self, pass: &Pass<'_>, gid: Gid, is_broadcast: bool, record: Record) -> Result {
        if is_broadcast {
            record.mtu().ok_or(EINVAL)?;
        }
        let wanted @ (lid, qkey) = (record.lid(), is_broadcast.then_some(record.qkey()));
        let attached = self.attachment.as_ref().map(|(_, with)| *with);
        if self.state.role() == Role::Full && attached != Some(wanted) {
            self.attachment = None;
            self.attachment = Some((pass.datapath.attach_group(gid, lid, qkey)?, wanted));
        }
        self.record = Some(record);
        Ok(())
    }

    /// Returns whether it has just been joined.
    pub(super) fn advance_join(
        &mut self,
        pass: &mut Pass<'_>,
        gid: Gid,
        context: &mut Context<'_>,
    ) -> bool {
        let mut joined = false;
        let news = self.membership.as_mut().and_then(Membership::news);
        if let Some(news) = &news {
            pass.trace_sa(c"join_answer", gid, news);
        }
        match news {
            None => {}
            Some(Err(error)) if error == ENETRESET => drop(self.step(pass, gid, Event::Lost)),
            Some(Err(error)) => self.fail(pass, gid, context, failure(error)),
            Some(Ok(record)) => {
                let is_broadcast = context.like.is_none();
                joined = self.adopt(pass, gid, is_broadcast, record).is_ok();
                if joined {
                    context.log_once.reset();
                    self.failure = None;
                    self.step(pass, gid, Event::Joined);
                } else {
                    self.fail(pass, gid, context, Failure::Local);
                }
            }
        }
        if pass.has(Change::Port) {
            self.step(pass, gid, Event::Hurry);
        }
        self.step(pass, gid, Event::Tick);
        let turn = match context.turns {
            0 => None,
            _ => self.step(pass, gid, Event::Turn),
        };
        if let Some(role) = turn {
            context.turns -= 1;
            let join = Join {
                group: gid.to_bytes(),
                member: context.requester.gid.to_bytes(),
                pkey: context.requester.pkey.get(),
                state: role as u8,
                like: context.like,
            };
            let membership = Membership::new(&pass.port.verbs, &join, pass.waker.clone());
            pass.trace_sa(c"join", gid, &membership);
            match membership {
                Ok(membership) => self.membership = Some(membership),
                Err(_) => self.fail(pass, gid, context, Failure::Local),
            }
        }
        pass.wake_at(self.state.deadline());
        if core::mem::take(&mut self.outdated) && self.idle_sweeps.is_some() {
            self.publish(pass, gid, context.handles);
        }
        joined
    }

    /// Tells the transmit path how to treat the group's packets. During a rejoin the old handle
    /// stays, since the group usually keeps its LID.
    fn publish(&mut self, pass: &Pass<'_>, gid: Gid, handles: &Arc<Handles>) {
        let (key, phase) = (Destination::group(gid), self.state.phase());
        let hold = self.state.holds_packets();
        let next_hop = match self.record.filter(|_| phase == Phase::Member) {
            Some(mut record) => {
                record.set_rate(pass.found.rate.cap(RateCode(record.rate())).0);
                let ah = handles.for_group(&pass.port.verbs, &record);
                let lid = Lid(record.lid().into());
                Some(ah.and_then(|ah| NextHop::new(key, Some((Arc::new(ah, GFP_KERNEL)?, lid)))))
            }
            None if hold => None,
            None => Some(NextHop::new(key, None)),
        };
        let Ok(next_hop) = next_hop.transpose() else {
            // The next packet makes a new route, and so a new attempt.
            pass.datapath.remove_route(key, false);
            return;
        };
        let report = phase == Phase::Idle;
        pass.datapath
            .set_route(key, next_hop, MissPolicy { hold, report }, None);
    }
}
