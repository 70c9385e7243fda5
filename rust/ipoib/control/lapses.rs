// SPDX-License-Identifier: GPL-2.0

//! Finding the send-only memberships that have lapsed.
//!
//! An old SA lets a sender join only as a non-member. It deletes the group when the last full
//! member leaves, and the next listener makes a new group, perhaps at another LID. The sender is
//! told of neither, so each sweep asks the SA whether it still has these memberships.

use super::{group::Group, pass::Pass};
use kernel::rbtree::RBTree;
use proto::{
    address::{Gid, Lid},
    group::Event,
    member_record::{self, Answer},
};
use rdma::mad::Question;

/// A round of questions, which are asked one at a time in the order of the groups' GIDs.
#[derive(Default)]
pub(super) struct LapseCheck {
    asking: Option<(Gid, Question)>,
}

impl LapseCheck {
    /// Takes an answer and asks the next question. A sweep starts a round unless one is under way.
    pub(super) fn poll(
        &mut self,
        pass: &Pass<'_>,
        member: Gid,
        groups: &mut RBTree<Gid, Group>,
        sweep: bool,
    ) {
        let previous = match &self.asking {
            None if sweep => None,
            None => return,
            Some((gid, question)) => {
                let Some(answer) = question.answer() else {
                    return;
                };
                pass.trace_sa(c"member_answer", *gid, &answer);
                if let (Ok(mad), Some(group)) = (answer, groups.get_mut(gid)) {
                    let joined = group.record.map(|record| Lid(record.lid().into()));
                    if joined.is_some_and(|lid| Answer::parse(mad).ends_membership(lid)) {
                        group.step(pass, *gid, Event::Deleted);
                    }
                }
                Some(*gid)
            }
        };
        self.asking = groups
            .iter()
            .find(|&(&gid, group)| Some(gid) > previous && group.state.can_lapse())
            .and_then(|(&gid, _)| {
                let query = member_record::query(gid, Some(member));
                let question = pass.port.agent.ask(&query, pass.waker.clone());
                pass.trace_sa(c"member_query", gid, &question);
                // A question that cannot be sent ends the round, and the next sweep tries again.
                Some((gid, question.ok()?))
            });
    }
}
