// SPDX-License-Identifier: GPL-2.0

//! The command line.

use crate::{expect::Expectation, hostlist, lookup::Key};
use clap::{error::ErrorKind, value_parser, Arg, ArgAction, ArgGroup, Command};
use clap_complete::Shell;
use std::{path::PathBuf, time::Duration};

pub(crate) enum Action {
    Show,
    Lookup(Key),
    Check {
        peers: Vec<String>,
        timeout: Duration,
    },
    Watch {
        interval: Duration,
        count: Option<u64>,
    },
    /// To a file, or else to the standard output.
    Prometheus(Option<PathBuf>),
    /// For a cluster of so many nodes.
    Advise(u64),
    Completions(Shell),
}

pub(crate) struct Arguments {
    pub(crate) action: Action,
    pub(crate) names: Vec<String>,
    pub(crate) expectations: Vec<Expectation>,
    pub(crate) json: bool,
    pub(crate) statistics: bool,
}

const AFTER_HELP: &str = "\
A NAME is an interface, a bond, an HCA, HCA:PORT or HCA/PORT, a P_Key such as 0x8001, or the IP
address, host name, LID, GID or GUID of this host or of a peer. A PEER is any of the last five.
Both can be lists, such as node[001-500]. With --check or --lookup, a NAME of this host chooses the
interfaces, and any other is checked or looked up too.

Exit status:
  0  each NAME has carrier or a path, or every PEER and this node passed the check
  1  one does not, an interface is up but not in its broadcast group, all are down, or an
     expectation is not met
  2  bad usage
  3  a name matches nothing
  4  neither ipoib_rs nor ib_ipoib is loaded, or their state cannot be read";

const ACTIONS: [&str; 6] = [
    "check",
    "lookup",
    "watch",
    "prometheus",
    "advise",
    "completions",
];

/// The actions other than these.
///
/// An option must conflict with them, because clap waives `requires` when another action is given.
fn actions_but<'a>(actions: &'a [&str]) -> impl Iterator<Item = &'static str> + 'a {
    ACTIONS.into_iter().filter(|it| !actions.contains(it))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .trim()
        .parse()
        .ok()
        .filter(|it| (0.0..=86_400.0).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("not a number of seconds from 0 to 86400")
}

fn option(name: &'static str, short: impl Into<Option<char>>, help: &'static str) -> Arg {
    Arg::new(name).long(name).short(short.into()).help(help)
}

fn command() -> Command {
    let names = Arg::new("names")
        .value_name("NAME")
        .action(ArgAction::Append)
        .value_parser(hostlist::expand)
        .help("Take only these interfaces or peers");
    let options = [
        option(
            "check",
            'c',
            "Find what is wrong with this node, and on the way to each peer",
        )
        .value_name("PEER")
        .action(ArgAction::Append)
        .num_args(0..=1)
        .value_parser(hostlist::expand),
        option(
            "expect",
            'e',
            "Fail unless the node has this, such as links=8,rate=400; also mtu=, mode= and driver=",
        )
        .value_name("KEY=VALUE,...")
        .action(ArgAction::Append)
        .value_parser(Expectation::parse)
        .conflicts_with_all(actions_but(&["check", "prometheus"])),
        option(
            "advise",
            'a',
            "List the settings that will hurt in a cluster of this size, and change nothing",
        )
        .value_name("NODES")
        .value_parser(value_parser!(u64).range(1..=1_000_000)),
        option("timeout", 't', "How long a check waits for a step to pass")
            .value_name("SECONDS")
            .value_parser(seconds)
            .default_value("10")
            .requires("check")
            .conflicts_with_all(actions_but(&["check"])),
        option(
            "lookup",
            'l',
            "Show the neighbours that have this IP address or port GUID",
        )
        .value_name("ADDRESS|GUID")
        .value_parser(Key::parse),
        option("watch", 'w', "Show changes as they happen, and rates").action(ArgAction::SetTrue),
        option(
            "interval",
            'i',
            "The time between rates, or 0 for changes alone",
        )
        .value_name("SECONDS")
        .value_parser(seconds)
        .default_value("1")
        .requires("watch")
        .conflicts_with_all(actions_but(&["watch"])),
        option("count", 'n', "Stop watching after this many intervals")
            .value_name("NUMBER")
            .value_parser(value_parser!(u64).range(1..))
            .requires("watch")
            .conflicts_with_all(actions_but(&["watch"])),
        option("prometheus", 'p', "Write metrics for Prometheus")
            .action(ArgAction::SetTrue)
            .conflicts_with("json"),
        option(
            "output",
            'o',
            "Replace this file with the metrics, in one step",
        )
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .requires("prometheus")
        .conflicts_with_all(actions_but(&["prometheus"])),
        option(
            "statistics",
            's',
            "Add the counters and the last error of each peer",
        )
        .action(ArgAction::SetTrue)
        .conflicts_with_all(actions_but(&["prometheus"])),
        option("json", 'j', "Write JSON").action(ArgAction::SetTrue),
        option("completions", None, "Write completions for a shell")
            .value_name("SHELL")
            .value_parser(value_parser!(Shell))
            .ignore_case(true)
            .conflicts_with_all(["json", "names"]),
    ];
    Command::new("ipoibstat")
        .version(proto::VERSION)
        .about("Shows IP-over-InfiniBand interfaces, their peers and groups, and why a link or a peer is down")
        .arg(names)
        .args(options)
        .group(ArgGroup::new("action").args(ACTIONS))
        .after_help(AFTER_HELP)
}

/// Exits for bad usage, and after showing the help or the version.
pub(crate) fn parse() -> Arguments {
    let matches = command().get_matches();
    let list = |name| -> Vec<String> {
        let lists = matches.get_many::<Vec<String>>(name).into_iter().flatten();
        lists.flatten().cloned().collect()
    };
    let duration = |name| matches.get_one(name).copied().unwrap_or_default();
    if matches.contains_id("count") && duration("interval") == Duration::ZERO {
        let why = "--count needs an --interval above 0";
        command().error(ErrorKind::ArgumentConflict, why).exit();
    }
    let action = if let Some(&shell) = matches.get_one("completions") {
        Action::Completions(shell)
    } else if let Some(&key) = matches.get_one("lookup") {
        Action::Lookup(key)
    } else if let Some(&nodes) = matches.get_one("advise") {
        Action::Advise(nodes)
    } else if matches.contains_id("check") {
        Action::Check {
            peers: list("check"),
            timeout: duration("timeout"),
        }
    } else if matches.get_flag("watch") {
        Action::Watch {
            interval: duration("interval"),
            count: matches.get_one("count").copied(),
        }
    } else if matches.get_flag("prometheus") {
        Action::Prometheus(matches.get_one("output").cloned())
    } else {
        Action::Show
    };
    Arguments {
        action,
        names: list("names"),
        expectations: matches
            .get_many("expect")
            .into_iter()
            .flatten()
            .cloned()
            .collect(),
        json: matches.get_flag("json"),
        statistics: matches.get_flag("statistics"),
    }
}

/// The option that a name may have been meant as, such as `--check` for "check".
pub(crate) fn suggestion(name: &str) -> Option<String> {
    let mut command = command();
    command.build();
    let mut options = command.get_arguments().filter_map(Arg::get_long);
    let option = options.find(|option| option.eq_ignore_ascii_case(name))?;
    Some(format!("did you mean --{option}?"))
}

pub(crate) fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "ipoibstat", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
