// SPDX-License-Identifier: GPL-2.0

//! What is wrong with this node, and on the way to each peer.
//!
//! [`reach`] walks from the link to each peer's answer, up to the first broken step. [`examine`]
//! then looks for the faults that let a packet through, and [`node`] for those of this node.

mod arp;
mod examine;
mod mtu;
mod node;
mod ports;
mod probe;
mod reach;
mod report;
mod request;
mod step;
mod target;
mod walk;

use crate::{
    exit::{joined, Error, Result, Status},
    host::Host,
    keyword::LinkState,
    name::Name,
    record::Link,
    select::Named,
};
use report::Report;
pub(crate) use report::{text, Found};
pub(crate) use request::Request;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    thread,
};
use step::Step;
use target::Target;
use walk::Walk;

/// What the report of a link calls it, unless the command line has named it.
const THIS_NODE: &str = "this node";
/// How many of this node's links are checked at once.
const LINKS_AT_ONCE: usize = 32;

/// What a name stands for.
enum Subject {
    Links(Vec<String>),
    Peer(Target),
}

/// The links that are in use, or else the first, which then says that it is down.
fn links_in_use(host: &Host) -> Subject {
    let open = host
        .links
        .iter()
        .filter(|link| link.state != LinkState::Down);
    let mut names = Vec::from_iter(open.map(|link| link.name.clone()));
    if names.is_empty() {
        names.extend(host.links.first().map(|link| link.name.clone()));
    }
    Subject::Links(names)
}

/// A node's own name often leads to the loopback device, or to another of its networks.
fn is_this_node(host: &Host, name: &Name) -> bool {
    let is_ours = |address: IpAddr| {
        address.is_loopback() || host.addresses.iter().any(|it| it.address == address)
    };
    name.addresses.iter().any(|it| is_ours(it.ip()))
}

fn subject(host: &Host, text: &str, named: Result<Named>) -> Result<Subject> {
    Ok(match named? {
        Named::Links(names) => Subject::Links(names),
        Named::Peer(name) if is_this_node(host, &name) => links_in_use(host),
        Named::Peer(name) => Subject::Peer(Target::find(host, text, name)?),
    })
}

/// The steps of each of these links of this node.
fn check_links(
    request: &Request<'_>,
    names: &BTreeSet<String>,
) -> Result<BTreeMap<String, Vec<Step>>> {
    // The rails that are not selected can answer ARP too.
    let (host, mut steps) = (&Host::read()?, BTreeMap::new());
    let links = Vec::from_iter(host.links.iter().filter(|link| names.contains(&link.name)));
    for some in links.chunks(LINKS_AT_ONCE) {
        let check = |link: &Link| (link.name.clone(), node::check(request, host, link));
        thread::scope(|scope| {
            let threads = Vec::from_iter(some.iter().map(|link| scope.spawn(move || check(link))));
            steps.extend(threads.into_iter().map(joined));
        });
    }
    Ok(steps)
}

/// Checks all the names side by side. With none, it checks this node.
pub(crate) fn run(request: &Request<'_>, names: Vec<(String, Result<Named>)>) -> Result<Found> {
    let host = reach::read_host(request)?;
    let find = |(text, named): (String, _)| (subject(&host, &text, named), text);
    let mut subjects = Vec::from_iter(names.into_iter().map(find));
    if subjects.is_empty() {
        subjects.push((Ok(links_in_use(&host)), THIS_NODE.into()));
    }
    let (mut targets, mut named, mut used) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (subject, _) in &subjects {
        match subject {
            Ok(Subject::Links(names)) => named.extend(names.iter().cloned()),
            Ok(Subject::Peer(target)) => {
                let link = Walk::new(&host, *target)?.link;
                used.extend(link.is_up().then(|| link.name.clone()));
                targets.push(*target);
            }
            Err(_) => {}
        }
    }
    let (links, peers) = thread::scope(|scope| {
        let links = scope.spawn(|| check_links(request, &(&named | &used)));
        let peers = reach::run(request, &targets);
        (joined(links), peers)
    });
    let (links, mut peers, mut found) = (links?, peers?.into_iter(), Found::default());

    let of_link = |peer: &str, name: &String| {
        let gone = || {
            vec![unchecked(&Error::not_found(
                "the interface has gone".into(),
            ))]
        };
        Report::new(
            peer,
            Some(name.clone()),
            None,
            links.get(name).cloned().unwrap_or_else(gone),
        )
    };
    for (subject, text) in subjects {
        match subject {
            Ok(Subject::Links(names)) => names.iter().for_each(|it| found.add(of_link(&text, it))),
            Ok(Subject::Peer(target)) => {
                let way = peers.next().unwrap_or_default();
                let address = Some(target.address.ip());
                let mut report = Report::new(&text, Some(way.link), address, way.steps);
                found.add_faults(&mut report, way.further);
                found.add(report);
            }
            Err(error) => {
                found.status = found.status.max(error.report());
                found.add(Report::new(&text, None, None, vec![unchecked(&error)]));
            }
        }
    }
    // The peers' reports have these links' first steps, and only a fault adds one of their own.
    for name in used.difference(&named) {
        let mut report = of_link(THIS_NODE, name);
        let steps = std::mem::take(&mut report.steps);
        found.add_faults(&mut report, steps.into_iter().skip(2).collect());
        if !report.steps.is_empty() {
            found.add(report);
        }
    }
    found.status = found
        .status
        .max(Status::of_health(found.reports.iter().all(|it| it.ok)));
    Ok(found)
}

fn unchecked(error: &Error) -> Step {
    Step::broken("start", &error.message, "This peer has not been checked.")
}
