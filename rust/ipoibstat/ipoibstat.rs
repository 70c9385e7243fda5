// SPDX-License-Identifier: GPL-2.0

//! Shows, checks and monitors the interfaces of `ipoib_rs`.

#![forbid(unsafe_code)]

mod advice;
mod arguments;
mod check;
mod driver;
mod exit;
mod host;
mod lookup;
mod netlink;
mod prometheus;
mod select;
mod show;
mod stack;
mod watch;

use arguments::{Action, Arguments};
use exit::{print, Error, Result, Status};
use host::Host;
use select::Selection;
use serde_json::Value;
use std::process::ExitCode;

fn print_list(
    arguments: &Arguments,
    items: &[Value],
    text: impl Fn(&[Value]) -> String,
) -> Result<()> {
    print(&match arguments.json {
        true => format!("{:#}\n", Value::from(items)),
        false => text(items),
    })
}

/// The host with only what the command line names, and what that is.
fn select(arguments: &Arguments) -> Result<(Host, Selection)> {
    let (host, selection) = Selection::resolve(&arguments.names)?;
    Ok((selection.apply(host), selection))
}

fn show(arguments: &Arguments) -> Result<Status> {
    let (host, selection) = select(arguments)?;
    let statistics = arguments.statistics || selection.names_peers();
    print_list(arguments, &host.links, |links| {
        show::links(links, statistics)
    })?;
    let is_well = |link: &Value| link["state"] == "up" || link["state"] == "down";
    Ok(Status::of_health(host.links.iter().all(is_well)))
}

fn run(arguments: &Arguments) -> Result<Status> {
    match &arguments.action {
        Action::Show => return show(arguments),
        Action::Check { peers, timeout } => {
            let (_, selection) = select(arguments)?;
            let check = |peer: &String| check::run(peer, &selection, *timeout);
            let reports = peers.iter().map(check).collect::<Result<Vec<_>>>()?;
            print_list(arguments, &reports, show::checks)?;
            return Ok(Status::of_health(
                reports.iter().all(|report| report["ok"] == true),
            ));
        }
        Action::Lookup(key) => {
            let found = lookup::find(&select(arguments)?.0, key)?;
            print_list(arguments, &found, show::neighbours)?;
        }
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
    let status = run(&arguments::parse()).unwrap_or_else(|Error { status, message }| {
        eprintln!("ipoibstat: {message}");
        status
    });
    ExitCode::from(status as u8)
}
