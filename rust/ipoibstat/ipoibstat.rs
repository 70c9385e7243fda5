// SPDX-License-Identifier: GPL-2.0

//! Shows, checks and monitors the interfaces of `ipoib_rs` and `ib_ipoib`.

#![forbid(unsafe_code)]

mod advice;
mod arguments;
mod attribute;
mod check;
mod driver;
mod event;
mod exit;
mod expect;
mod fabric;
mod host;
mod hostlist;
mod keyword;
mod lookup;
mod name;
mod neighbour;
mod netlink;
mod port;
mod prometheus;
mod rails;
mod record;
mod select;
mod show;
mod stack;
mod stock;
mod sysctl;
mod table;
#[cfg(test)]
mod tests;
mod tuning;
mod watch;

use arguments::{Action, Arguments};
use exit::{print, print_json, Error, Result, Status};
use host::Host;
use keyword::Driver;
use lookup::Key;
use select::{Named, Selection};
use serde::Serialize;
use std::{io, process::ExitCode, time::Duration};

fn print_list<T: Serialize>(
    arguments: &Arguments,
    items: &[T],
    text: impl Fn(&[T]) -> String,
) -> Result<()> {
    match arguments.json {
        true => print_json(items),
        false => print(&text(items)),
    }
}

/// Reads the host, which must have an IPoIB interface.
fn read_host() -> Result<Host> {
    let host = Host::read()?;
    if host.family.is_none() && !stock::is_loaded() {
        let why = "the module ipoib_rs is not loaded, and neither is ib_ipoib";
        return Err(io::Error::other(why).into());
    }
    if host.links.is_empty() {
        return Err(Error::not_found(
            "no interface of ipoib_rs or ib_ipoib in this network namespace".into(),
        ));
    }
    Ok(host)
}

/// The host with only what the command line names, and what that is.
fn select(arguments: &Arguments) -> Result<(Host, Selection)> {
    let mut host = read_host()?;
    let selection = Selection::resolve(&mut host, &arguments.names)?;
    Ok((selection.apply(host), selection))
}

fn show(arguments: &Arguments) -> Result<Status> {
    let (host, selection) = select(arguments)?;
    let statistics = arguments.statistics || selection.names_peers();
    print_list(arguments, &host.links, |links| {
        show::links(links, statistics)
    })?;
    let status = Status::of_health(selection.is_healthy(&host));
    Ok(status.max(expect::report(&arguments.expectations, &host.links)))
}

/// Checks `peers` and each name that is not this host's. One that fails stops no other.
fn check(arguments: &Arguments, peers: &[String], timeout: Duration) -> Result<Status> {
    let host = read_host()?;
    let (selection, more_peers) = Selection::of_links(&host, &arguments.names)?;
    let peers = peers.iter().cloned().zip(Named::find_all(&host, peers));
    let more_peers = more_peers
        .into_iter()
        .map(|(text, name)| (text, Ok(Named::Peer(name))));
    let request = check::Request {
        selection: &selection,
        timeout,
        accepted_mbps: expect::lowest_rate(&arguments.expectations),
    };
    let found = check::run(&request, peers.chain(more_peers).collect())?;
    print_list(arguments, &found.reports, |_| check::text(&found))?;
    let links = selection.apply(host).links;
    Ok(found
        .status
        .max(expect::report(&arguments.expectations, &links)))
}

/// Looks up `key` and each name that is not this host's.
fn lookup(arguments: &Arguments, key: Key) -> Result<Status> {
    let host = read_host()?;
    let (selection, more_keys) = Selection::of_links(&host, &arguments.names)?;
    let host = selection.apply(host);
    let mut keys = vec![key];
    for (text, _) in more_keys {
        keys.push(Key::parse(&text).map_err(|why| Error::usage(format!("\"{text}\" is {why}")))?);
    }
    let (mut found, mut status) = (Vec::new(), Status::Success);
    for key in &keys {
        match lookup::find(&host, key) {
            Ok(neighbours) => found.extend(neighbours),
            Err(error) => status = error.report(),
        }
    }
    if !found.is_empty() {
        print_list(arguments, &found, show::neighbours)?;
    }
    Ok(status)
}

fn run(arguments: &Arguments) -> Result<Status> {
    match &arguments.action {
        Action::Show => return show(arguments),
        Action::Check { peers, timeout } => return check(arguments, peers, *timeout),
        Action::Lookup(key) => return lookup(arguments, *key),
        Action::Watch { interval, count } => {
            let (host, selection) = select(arguments)?;
            let has_our_links = host.links.iter().any(|it| it.driver == Driver::Ours);
            watch::run(&selection, has_our_links, *interval, *count, arguments.json)?;
        }
        Action::Prometheus(file) => {
            let host = match arguments.names.is_empty() {
                true => Host::read_with_peers()?,
                false => select(arguments)?.0,
            };
            let text = prometheus::metrics(&host, &arguments.expectations, arguments.statistics);
            match file {
                Some(file) => prometheus::replace(file, &text)?,
                None => print(&text)?,
            }
        }
        Action::Advise(nodes) => {
            let settings = tuning::hurting(&select(arguments)?.0, *nodes)?;
            print_list(arguments, &settings, show::settings)?;
        }
        Action::Completions(shell) => print(&arguments::completions(*shell))?,
    }
    Ok(Status::Success)
}

fn main() -> ExitCode {
    let status = run(&arguments::parse()).unwrap_or_else(|error| error.report());
    ExitCode::from(status as u8)
}
