// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that an interface receives from or sends to.

use super::{
    fabric::{Age, Identity},
    lapses::LapseCheck,
    pass::{failure, LogOnce, Pass},
    rows::{GroupRow, Row},
    Change,
};
use crate::{
    counters::Counter,
    datapath::{Attachment, MissPolicy, NextHop},
    params,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use net::Level;
use proto::{
    address::{Destination, Gid, Lid, LinkAddress, Qpn},
    group::{self, Action, Event, Phase, Role},
    rate::RateCode,
    time::{Failure, Time},
};
use rdma::{
    ah::Handles,
    multicast::{Join, Membership, Record},
};

/// The most groups that an interface receives from.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// The most joins that it has out at once.
const MAX_JOINS: usize = 32;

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
    age: Option<Age>,
    /// That route must be brought up to date.
    outdated: bool,
    /// It was in the stack's list when that was last read.
    listed: bool,
}

/// What a group needs to know of the others.
struct Context<'a> {
    identity: Identity,
    /// The broadcast group's record, unless this is that group.
    like: Option<&'a Record>,
    /// How many more joins may be sent.
    turns: usize,
    log_once: &'a mut LogOnce,
    handles: &'a Arc<Handles>,
}

impl Group {
    fn new(created: Time) -> Self {
        Self {
            created,
            ..Self::default()
        }
    }

    fn row(&self, gid: Gid) -> Row {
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
            pass.debug(
                &params::MULTICAST_DEBUG,
                format_args!("group {gid}: {:?}", self.state),
            );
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
            context
                .log_once
                .log(pass, why, format_args!("join the multicast group {gid}"));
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
    fn reconcile(&mut self, pass: &mut Pass<'_>, gid: Gid, context: &mut Context<'_>) -> bool {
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
                joined = self
                    .adopt(pass, gid, context.like.is_none(), record)
                    .is_ok();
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
                member: context.identity.gid.to_bytes(),
                pkey: context.identity.pkey.get(),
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
        if core::mem::take(&mut self.outdated) && self.age.is_some() {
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
                let (ah, lid) = (
                    handles.for_group(&pass.port.verbs, &record),
                    Lid(record.lid().into()),
                );
                Some(ah.and_then(|ah| NextHop::new(key, Some((ah, lid)))))
            }
            None if hold => None,
            None => Some(NextHop::new(key, None)),
        };
        let Ok(next_hop) = next_hop.transpose() else {
            // The next packet makes a new route, and so a new attempt.
            return pass.datapath.remove_route(key);
        };
        let report = phase == Phase::Idle;
        pass.datapath
            .set_route(key, next_hop, MissPolicy { hold, report }, None);
    }
}

pub(super) struct Groups {
    pub(super) broadcast: Group,
    others: RBTree<Gid, Group>,
    identity: Identity,
    any_partition: bool,
    /// The status table has a row for the broadcast group.
    broadcast_shown: bool,
    /// The stack's list has changed since it was last read.
    unread: bool,
    lapses: LapseCheck,
    log_once: LogOnce,
}

impl Groups {
    pub(super) fn new(now: Time, identity: Identity, any_partition: bool) -> Self {
        Self {
            broadcast: Group::new(now),
            others: RBTree::new(),
            identity,
            any_partition,
            broadcast_shown: false,
            unread: true,
            lapses: LapseCheck::default(),
            log_once: LogOnce::default(),
        }
    }

    pub(super) fn broadcast_gid(&self) -> Gid {
        Gid::broadcast(self.identity.pkey)
    }

    /// The broadcast group's record, from the first join on.
    pub(super) fn broadcast(&self) -> Option<Record> {
        self.broadcast.record
    }

    /// The broadcast group, and then the others.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Gid, &Group)> {
        let others = self.others.iter().map(|(&gid, group)| (gid, group));
        Iterator::chain(
            core::iter::once((self.broadcast_gid(), &self.broadcast)),
            others,
        )
    }

    fn find_or_add(&mut self, pass: &Pass<'_>, gid: Gid) -> Result<&mut Group> {
        if gid == self.broadcast_gid() {
            return Ok(&mut self.broadcast);
        }
        if self.others.get(&gid).is_none() {
            let (node, group) = (
                RBTreeNodeReservation::new(GFP_KERNEL)?,
                Group::new(pass.now),
            );
            pass.status.insert(group.row(gid))?;
            self.others.insert(node.into_node(gid, group));
        }
        self.others.get_mut(&gid).ok_or(ENOENT)
    }

    pub(super) fn report(&mut self, pass: &Pass<'_>, gid: Gid) -> Result {
        let group = self.find_or_add(pass, gid)?;
        (group.age, group.outdated) = (Some(Age::default()), true);
        group.step(pass, gid, Event::Traffic);
        Ok(())
    }

    /// The groups in the stack's list that belong on this link.
    fn listed(&self, pass: &Pass<'_>) -> Result<KVVec<Gid>> {
        let pkey = self.identity.pkey;
        let (mut count, mut listed) = (0usize, KVVec::new());
        // The list is under a spinlock, so count first and allocate, until it has not grown.
        loop {
            listed.clear();
            listed.reserve(
                core::mem::take(&mut count).min(MAX_SUBSCRIPTIONS),
                GFP_KERNEL,
            )?;
            pass.netdev.for_each_multicast(|address| {
                let Some(Destination { gid, qpn }) = address
                    .first_chunk()
                    .map(|a| LinkAddress::parse(a).destination)
                else {
                    return;
                };
                if qpn == Qpn::MULTICAST
                    && gid.is_ipoib_group()
                    && (self.any_partition || gid.partition() == pkey)
                {
                    count += 1;
                    if count <= MAX_SUBSCRIPTIONS {
                        let _ = listed.push_within_capacity(gid.in_partition(pkey));
                    }
                }
            });
            if listed.len() == count.min(MAX_SUBSCRIPTIONS) {
                break;
            }
        }
        if count > MAX_SUBSCRIPTIONS {
            pass.netdev.log(
                Level::Warning,
                format_args!("joining only {MAX_SUBSCRIPTIONS} multicast groups"),
            );
        }
        Ok(listed)
    }

    fn follow_list(&mut self, pass: &Pass<'_>) -> Result {
        for group in self.others.values_mut() {
            group.listed = false;
        }
        for gid in self.listed(pass)? {
            let theirs = pass.config.umcast
                && self.others.get(&gid).is_none()
                && pass.port.verbs.knows_group(gid.to_bytes());
            if !theirs {
                let group = self.find_or_add(pass, gid)?;
                group.listed = true;
                group.step(pass, gid, Event::Subscribe);
            }
        }
        self.retain(pass, |gid, group| {
            let stays = group.listed || group.state.role() != Role::Full;
            if !stays {
                pass.datapath.remove_route(Destination::group(gid));
            }
            stays
        });
        Ok(())
    }

    fn retain(&mut self, pass: &Pass<'_>, mut keep: impl FnMut(Gid, &mut Group) -> bool) {
        super::tree::retain(&mut self.others, |gid, group| {
            let stays = keep(gid, group);
            if !stays {
                pass.status.remove(Destination::group(gid));
            }
            stays
        });
    }

    /// Returns whether the broadcast group has just been joined.
    pub(super) fn reconcile(
        &mut self,
        pass: &mut Pass<'_>,
        handles: &Arc<Handles>,
        sweep: bool,
    ) -> bool {
        self.unread |= pass.has(Change::Multicast);
        if self.unread {
            self.unread = self.follow_list(pass).is_err();
        }
        if sweep {
            self.retain(pass, |gid, group| {
                let expired = group
                    .age
                    .take_if(|age| age.sweep(pass, &Destination::group(gid)));
                expired.is_none() || group.state.role() == Role::Full
            });
        }
        self.lapses
            .reconcile(pass, self.identity.gid, &mut self.others, sweep);

        let gid = self.broadcast_gid();
        if !self.broadcast_shown {
            self.broadcast_shown = pass.status.insert(self.broadcast.row(gid)).is_ok();
        }
        let mut context = Context {
            identity: self.identity,
            like: None,
            turns: 1,
            log_once: &mut self.log_once,
            handles,
        };
        self.broadcast.step(pass, gid, Event::Subscribe);
        let joined = self.broadcast.reconcile(pass, gid, &mut context);

        // The others copy the broadcast group's parameters, so they wait for it.
        let Some(like) = &self.broadcast.record else {
            return joined;
        };
        let in_phase = |phase| {
            self.others
                .values()
                .filter(move |group| group.state.phase() == phase)
        };
        let joining = in_phase(Phase::Joining).count();
        let ready = self.broadcast.state.phase() == Phase::Member;
        context.turns = if ready {
            MAX_JOINS.saturating_sub(joining)
        } else {
            0
        };
        context.like = Some(like);
        let (mut waiting, mut joining) = (false, 0);
        for (&gid, group) in self.others.iter_mut() {
            group.reconcile(pass, gid, &mut context);
            waiting |= group.state.phase() == Phase::Due;
            joining += usize::from(group.state.phase() == Phase::Joining);
        }
        // Joins that ended in this pass have made room.
        if ready && waiting && joining < MAX_JOINS {
            pass.wake_at(Some(pass.now));
        }
        joined
    }
}
