// SPDX-License-Identifier: GPL-2.0

//! Shows, checks and monitors the interfaces of `ipoib_rs`.

#![forbid(unsafe_code)]

mod advice;
mod arguments;
mod attribute;
mod check;
mod driver;
mod event;
mod exit;
mod host;
mod keyword;
mod lookup;
mod name;
mod netlink;
mod prometheus;
mod record;
mod select;
mod show;
mod stack;
#[cfg(test)]
mod tests;
mod watch;

use arguments::{Action, Arguments};
use exit::{print, Error, Result, Status};
use host::Host;
use lookup::Key;
use select::Selection;
use serde::Serialize;
use std::{io, process::ExitCode, time::Duration};

fn print_list<T: Serialize>(
    arguments: &Arguments,
    items: &[T],
    text: impl Fn(&[T]) -> String,
) -> Result<()> {
    print(&match arguments.json {
        true => serde_json::to_string_pretty(items).map_err(io::Error::from)? + "\n",
        false => text(items),
    })
}

/// Reads the host, which must have an interface of the driver.
fn read_host() -> Result<Host> {
    let host = Host::read()?;
    if host.links.is_empty() {
        return Err(Error::not_found(
            "no interface of ipoib_rs in this network namespace".into(),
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
    Ok(Status::of_health(selection.is_healthy(&host)))
}

/// Checks `peers` and each name that is not this host's. One that fails stops no other.
fn check(arguments: &Arguments, peers: &[String], timeout: Duration) -> Result<Status> {
    let (selection, more_peers) = Selection::of_links(&read_host()?, &arguments.names)?;
    let (mut reports, mut status) = (Vec::new(), Status::Success);
    for peer in peers.iter().chain(&more_peers) {
        let report = check::run(peer, &selection, timeout).unwrap_or_else(|error| {
            status = status.max(error.report());
            check::unchecked(peer, &error)
        });
        status = status.max(Status::of_health(report.ok));
        reports.push(report);
    }
    print_list(arguments, &reports, show::checks)?;
    Ok(status)
}

/// Looks up `key` and each name that is not this host's.
fn lookup(arguments: &Arguments, key: Key) -> Result<Status> {
    let host = read_host()?;
    let (selection, more_keys) = Selection::of_links(&host, &arguments.names)?;
    let host = selection.apply(host);
    let mut keys = vec![key];
    for text in more_keys {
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
            watch::run(&select(arguments)?.1, *interval, *count, arguments.json)?;
        }
        Action::Prometheus(file) => {
            let host = match arguments.names.is_empty() {
                true => Host::read_if_loaded()?,
                false => Some(select(arguments)?.0),
            };
            let text = prometheus::metrics(host.as_ref(), arguments.statistics);
            match file {
                Some(file) => prometheus::replace(file, &text)?,
                None => print(&text)?,
            }
        }
        Action::Completions(shell) => print(&arguments::completions(*shell))?,
    }
    Ok(Status::Success)
}

fn main() -> ExitCode {
    let status = run(&arguments::parse()).unwrap_or_else(|error| error.report());
    ExitCode::from(status as u8)
}
