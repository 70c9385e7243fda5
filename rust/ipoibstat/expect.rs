// SPDX-License-Identifier: GPL-2.0

//! What a health check states that the node should have.

use crate::{
    exit::Status,
    keyword::{Driver, LinkState, Mode},
    record::{or_dash, Link},
};
use proto::{rate::Gbps, text};
use std::{collections::BTreeSet, fmt};

/// One `--expect`. The numbers are the least that will do.
#[derive(Clone, Default)]
pub(crate) struct Expectation {
    /// How many ports have an interface that meets the rest. Without it, each that is up must.
    links: Option<usize>,
    mbps: Option<u32>,
    mtu: Option<u32>,
    mode: Option<text::Mode>,
    driver: Option<Driver>,
}

/// Reads Gb/s, with or without that unit.
fn mbps(text: &str) -> Option<u32> {
    let units = ["gb/s", "gb/sec", "gbit/s", "gbps", "gbit", "gb", "g", ""];
    let number = units.iter().find_map(|unit| text.strip_suffix(unit))?;
    let gbps = number
        .trim()
        .parse()
        .ok()
        .filter(|it: &f64| (1.0..=100_000.0).contains(it))?;
    Some((gbps * 1000.0).round() as u32)
}

impl Expectation {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut this = Self::default();
        for item in text.to_lowercase().split(',') {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            let (key, value) = (key.trim(), value.trim());
            let wrong = |what| format!("{key}= takes {what}, not \"{value}\"");
            match key {
                "links" => this.links = Some(value.parse().map_err(|_| wrong("a number"))?),
                "rate" => this.mbps = Some(mbps(value).ok_or_else(|| wrong("Gb/s, such as 400"))?),
                "mtu" => this.mtu = Some(value.parse().map_err(|_| wrong("bytes"))?),
                "mode" => {
                    let mode = text::Mode::parse(value.as_bytes());
                    this.mode = Some(mode.ok_or_else(|| wrong("datagram or connected"))?);
                }
                "driver" => {
                    let mut drivers = [Driver::Ours, Driver::Stock].into_iter();
                    let driver = drivers.find(|it| it.to_string() == value);
                    this.driver = Some(driver.ok_or_else(|| wrong("ipoib_rs or ib_ipoib"))?);
                }
                _ => {
                    return Err(format!(
                        "\"{key}\" is none of links=, rate=, mtu=, mode= and driver="
                    ))
                }
            }
        }
        Ok(this)
    }

    /// How a link falls short, if it does.
    fn shortfall(&self, link: &Link) -> Option<String> {
        let is_connected = link.mode == Mode::Connected;
        let how = if link.state == LinkState::Down {
            "is down".into()
        } else if !link.is_up() {
            "has no carrier".into()
        } else if link.mbps < self.mbps.map(u64::from) {
            format!("runs at {}", or_dash(&link.rate))
        } else if Some(link.mtu) < self.mtu && link.group_mtu == Some(link.mtu) {
            format!(
                "has an MTU of {}, at which the broadcast group caps it",
                link.mtu
            )
        } else if Some(link.mtu) < self.mtu {
            format!("has an MTU of {}", link.mtu)
        } else if self
            .mode
            .is_some_and(|it| (it == text::Mode::Connected) != is_connected)
        {
            format!("is in {} mode", link.mode)
        } else if self.driver.is_some_and(|it| it != link.driver) {
            format!("runs {}", link.driver)
        } else {
            return None;
        };
        Some(format!("{} {how}", link.name))
    }

    /// Why the links do not meet it, if they do not.
    pub(crate) fn unmet(&self, links: &[Link]) -> Option<String> {
        let good = links.iter().filter(|link| self.shortfall(link).is_none());
        let ports = BTreeSet::from_iter(good.map(|link| (&link.hca, link.port))).len();
        let is_short = ports < self.links.unwrap_or(1);
        let counts =
            |link: &&Link| is_short || (self.links.is_none() && link.state != LinkState::Down);
        let mut why = Vec::from_iter(
            links
                .iter()
                .filter(counts)
                .filter_map(|it| self.shortfall(it)),
        );
        if is_short && (self.links.is_some() || why.is_empty()) {
            why.insert(0, format!("the node has {ports} such"));
        }
        if why.is_empty() {
            return None;
        }
        Some(format!("expected {self}, but {}", why.join("; ")))
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = [
            self.links.map(|it| format!("links={it}")),
            self.mbps.map(|it| format!("rate={}", Gbps(it))),
            self.mtu.map(|it| format!("mtu={it}")),
            self.mode.map(|it| format!("mode={}", it.name())),
            self.driver.map(|it| format!("driver={it}")),
        ];
        f.write_str(&Vec::from_iter(items.into_iter().flatten()).join(","))
    }
}

/// The lowest rate that any of them states, in Mb/s.
pub(crate) fn lowest_rate(expectations: &[Expectation]) -> Option<u32> {
    expectations.iter().filter_map(|it| it.mbps).min()
}

/// Writes each that is not met to the standard error.
pub(crate) fn report(expectations: &[Expectation], links: &[Link]) -> Status {
    let unmet = expectations.iter().filter_map(|it| it.unmet(links));
    Status::of_health(unmet.inspect(|why| eprintln!("ipoibstat: {why}")).count() == 0)
}
