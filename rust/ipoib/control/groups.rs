// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that an interface receives from or sends to.

use super::{
    group::{Context, Group},
    lapses::LapseCheck,
    pass::{Change, Pass},
    sa::{LogOnce, Requester},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use proto::{
    address::{Destination, Gid, LinkAddress, Qpn},
    group::{Event, Phase, Role},
    time::Time,
};
use rdma::{ah::Handles, multicast::Record};

/// The most groups that an interface receives from.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// The most joins that it has out at once.
const MAX_JOINS: usize = 32;

pub(super) struct Groups {
    pub(super) broadcast: Group,
    others: RBTree<Gid, Group>,
    requester: Requester,
    any_partition: bool,
    /// The status table has a row for the broadcast group.
    broadcast_shown: bool,
    /// The stack's list has changed since it was last read.
    unread: bool,
    lapses: LapseCheck,
    log_once: LogOnce,
}

impl Groups {
    pub(super) fn new(now: Time, requester: Requester, any_partition: bool) -> Self {
        Self {
            broadcast: Group::new(now),
            others: RBTree::new(),
            requester,
            any_partition,
            broadcast_shown: false,
            unread: true,
            lapses: LapseCheck::default(),
            log_once: LogOnce::default(),
        }
    }

    pub(super) fn broadcast_gid(&self) -> Gid {
        Gid::broadcast(self.requester.pkey)
    }

    /// The broadcast group's record, from the first join on.
    pub(super) fn broadcast(&self) -> Option<Record> {
        self.broadcast.record
    }

    /// The broadcast group, and then the others.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Gid, &Group)> {
        let others = self.others.iter().map(|(&gid, group)| (gid, group));
        let first = (self.broadcast_gid(), &self.broadcast);
        Iterator::chain(core::iter::once(first), others)
    }

    fn find_or_add(&mut self, pass: &Pass<'_>, gid: Gid) -> Result<&mut Group> {
        if gid == self.broadcast_gid() {
            return Ok(&mut self.broadcast);
        }
        if self.others.get(&gid).is_none() {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            let group = Group::new(pass.now);
            pass.status.insert(group.row(gid))?;
            self.others.insert(node.into_node(gid, group));
        }
        self.others.get_mut(&gid).ok_or(ENOENT)
    }

    pub(super) fn report(&mut self, pass: &Pass<'_>, gid: Gid) -> Result {
        let group = self.find_or_add(pass, gid)?;
        (group.idle_sweeps, group.outdated) = (Some(0), true);
        group.step(pass, gid, Event::Traffic);
        Ok(())
    }

    /// The groups in the stack's list that belong on this link.
    fn listed(&self, pass: &Pass<'_>) -> Result<KVVec<Gid>> {
        let pkey = self.requester.pkey;
        let (mut count, mut listed) = (0usize, KVVec::new());
        // The list is under a spinlock, so count first and allocate, until it has not grown.
        loop {
            listed.clear();
            let room = core::mem::take(&mut count).min(MAX_SUBSCRIPTIONS);
            listed.reserve(room, GFP_KERNEL)?;
            pass.netdev.for_each_multicast(|address| {
                let Some(address) = address.first_chunk() else {
                    return;
                };
                let Destination { gid, qpn } = LinkAddress::parse(address).destination;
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
            pass.netdev.warn(format_args!(
                "joining only {MAX_SUBSCRIPTIONS} multicast groups"
            ));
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
                pass.datapath.remove_route(Destination::group(gid), false);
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
    pub(super) fn update_joins(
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
                let key = Destination::group(gid);
                let expired = group.idle_sweeps.take_if(|idle| pass.expire(key, idle));
                expired.is_none() || group.state.role() == Role::Full
            });
        }
        self.lapses
            .poll(pass, self.requester.gid, &mut self.others, sweep);

        let gid = self.broadcast_gid();
        if !self.broadcast_shown {
            self.broadcast_shown = pass.status.insert(self.broadcast.row(gid)).is_ok();
        }
        let mut context = Context {
            requester: self.requester,
            like: None,
            turns: 1,
            log_once: &mut self.log_once,
            handles,
        };
        self.broadcast.step(pass, gid, Event::Subscribe);
        let joined = self.broadcast.advance_join(pass, gid, &mut context);

        // The others copy the broadcast group's parameters, so they wait for it.
        let Some(like) = &self.broadcast.record else {
            return joined;
        };
        let is_joining = |group: &&Group| group.state.phase() == Phase::Joining;
        let turns = MAX_JOINS.saturating_sub(self.others.values().filter(is_joining).count());
        let ready = self.broadcast.state.phase() == Phase::Member;
        context.turns = if ready { turns } else { 0 };
        context.like = Some(like);
        let (mut waiting, mut joining) = (false, 0);
        for (&gid, group) in self.others.iter_mut() {
            group.advance_join(pass, gid, &mut context);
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
