// SPDX-License-Identifier: GPL-2.0

//! The steps that judge a port, whether of this node or of a peer: its link's speed, and its errors.

use super::{request::Request, step::Step};
use crate::fabric::{counters::Counters, Fabric, Trained};
use proto::address::Guid;
use std::{collections::BTreeMap, thread::sleep, time::Duration};

/// The least time between two readings of the error counters.
pub(super) const WINDOW: Duration = Duration::from_secs(1);

/// `whose` names the port.
pub(super) fn speed(request: &Request<'_>, whose: &str, trained: Option<&Trained>) -> Step {
    let Some(Trained { active, best, .. }) = trained else {
        return Step::skipped("speed", "the SA has not described a link in time");
    };
    let is_accepted = request
        .accepted_mbps
        .is_some_and(|it| active.mbps() >= Some(it));
    if active.mbps() >= best.mbps() || is_accepted {
        return Step::passed("speed", format!("{whose} link has trained at {active}"));
    }
    Step::broken(
        "speed",
        format!("{whose} link has trained narrower or slower than both ends support: at {active}, not {best}"),
        "Reseat or replace the cable, and see with \"ibportstate\" what is enabled at each end. If the cable \
         is meant to be slower, state its rate with --expect rate=GBPS.",
    )
}

/// `readings` are those before and after the [`WINDOW`].
pub(super) fn errors(whose: &str, readings: Option<(Counters, Counters)>) -> Step {
    let Some((before, after)) = readings else {
        return Step::skipped("errors", "a port has not given its counters");
    };
    match (after.rises(&before).join(", "), after.full().join(", ")) {
        (rises, _) if !rises.is_empty() => Step::broken(
            "errors",
            format!("the error counters of {whose} port are rising: {rises}"),
            "Clean, reseat or replace its cable.",
        ),
        (_, full) if !full.is_empty() => Step::warning(
            "errors",
            format!("{whose} port has had so many errors that these counters have stopped: {full}"),
            "Reset them with \"perfquery -R\" on that node, and check again.",
        ),
        _ => Step::passed(
            "errors",
            format!("no error counter of {whose} port is rising"),
        ),
    }
}

/// The steps of each port, by its GUID. The SA is asked for a LID that is not known.
pub(super) fn of_peers(
    request: &Request<'_>,
    fabric: &mut Fabric,
    lids: &BTreeMap<u64, Option<u16>>,
) -> BTreeMap<u64, Vec<Step>> {
    const WHOSE: &str = "the peer's";

    let (mut steps, mut known) = (BTreeMap::new(), Vec::new());
    // The check of this node reports a manager that has died.
    if !fabric.is_manager_alive() {
        return steps;
    }
    for (&guid, lid) in lids {
        let lid = lid.or_else(|| fabric.lid_of(Guid(guid)));
        let trained = lid.and_then(|lid| fabric.trained(lid));
        steps.insert(guid, vec![speed(request, WHOSE, trained.as_ref())]);
        known.extend(lid.zip(trained).map(|(lid, it)| (guid, (lid, it.port))));
    }
    let (guids, ports): (Vec<_>, Vec<_>) = known.into_iter().unzip();
    let before = fabric.counters(&ports);
    let answered = Vec::from_iter(
        ports
            .iter()
            .zip(&before)
            .filter(|(_, it)| it.is_some())
            .map(|(it, _)| *it),
    );
    if !answered.is_empty() {
        sleep(WINDOW);
    }
    let mut after = fabric.counters(&answered).into_iter();
    for (guid, before) in guids.into_iter().zip(before) {
        let readings = before.and_then(|before| Some((before, after.next()??)));
        steps.entry(guid).or_default().push(errors(WHOSE, readings));
    }
    steps
}
