// SPDX-License-Identifier: GPL-2.0

//! Shows the interfaces of `ipoib_rs`, their peers and groups, and why a link is down.

#![forbid(unsafe_code)]

mod links;
mod lookup;
mod netlink;
mod show;

use clap::{Arg, ArgAction, ArgMatches, Command};
use lookup::Key;
use serde_json::Value;
use std::{
    io::{self, Write},
    process::ExitCode,
};

const NO_CARRIER: u8 = 1;
const NOT_FOUND: u8 = 3;
const UNREADABLE: u8 = 4;

fn arguments() -> ArgMatches {
    Command::new("ipoibstat")
        .version(env!("CARGO_PKG_VERSION"))
        .about(
            "Shows IP-over-InfiniBand interfaces, their peers and groups, and why a link is down",
        )
        .arg(
            Arg::new("link")
                .value_name("INTERFACE|GUID")
                .help("Show only this interface, or those of the port with this GUID"),
        )
        .arg(
            Arg::new("lookup")
                .short('l')
                .long("lookup")
                .value_name("ADDRESS|GUID")
                .value_parser(Key::parse)
                .help("Show the neighbours that have this IP address or port GUID"),
        )
        .arg(
            Arg::new("json")
                .short('j')
                .long("json")
                .action(ArgAction::SetTrue)
                .help("Write JSON"),
        )
        .after_help(
            "Exit status:\n  0  every interface shown has carrier or is down\n  \
             1  one is up without carrier\n  2  bad usage\n  3  nothing matches\n  \
             4  the driver is not loaded, or its state cannot be read",
        )
        .get_matches()
}

/// The text to print and the exit status, or a complaint and the exit status.
fn run(arguments: &ArgMatches) -> Result<(String, u8), (String, u8)> {
    let unreadable = |error: io::Error| (error.to_string(), UNREADABLE);
    let neighbours = lookup::neighbours().map_err(unreadable)?;
    let mut links = links::read(&neighbours).map_err(unreadable)?;
    let wanted = arguments.get_one::<String>("link");
    links.retain(|link| wanted.is_none_or(|wanted| links::is_called(link, wanted)));
    if links.is_empty() {
        let what = wanted.map_or("in this network namespace".into(), |wanted| {
            format!("matches \"{wanted}\"")
        });
        return Err((format!("no interface of ipoib_rs {what}"), NOT_FOUND));
    }

    let render = |items: &[Value], text: fn(&[Value]) -> String| match arguments.get_flag("json") {
        true => format!("{:#}\n", Value::from(items)),
        false => text(items),
    };
    if let Some(key) = arguments.get_one::<Key>("lookup") {
        let found = lookup::find(&neighbours, &links, key);
        if found.is_empty() {
            return Err((
                "no such neighbour is known; ping it first".into(),
                NOT_FOUND,
            ));
        }
        return Ok((render(&found, show::neighbours), 0));
    }
    let troubled = links
        .iter()
        .any(|link| link["state"] != "up" && link["state"] != "down");
    Ok((
        render(&links, show::links),
        if troubled { NO_CARRIER } else { 0 },
    ))
}

fn main() -> ExitCode {
    let written = run(&arguments()).and_then(|(text, status)| {
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err((error.to_string(), UNREADABLE))
            }
            _ => Ok(status),
        }
    });
    ExitCode::from(written.unwrap_or_else(|(complaint, status)| {
        eprintln!("ipoibstat: {complaint}");
        status
    }))
}
