// SPDX-License-Identifier: GPL-2.0

//! The socket through which a test pulls cables, injects faults and reads counters.
//!
//! A request is the line `TAG CARD get NAME` or `TAG CARD set NAME VALUE`. Its answer is
//! `TAG ok [VALUE]`, `TAG unknown` if the card has no such name, or `TAG error REASON`.

use crate::{card::Card, fabric::Shared};
use anyhow::{bail, ensure, Context, Result};
use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
};
use subnet::link::{Speed, State, Width};

pub fn serve(listener: &UnixListener, fabric: &Shared) -> Result<()> {
    let (mut stream, _) = listener.accept()?;
    for line in BufReader::new(stream.try_clone()?)
        .lines()
        .map_while(Result::ok)
    {
        let (tag, request) = line.split_once(' ').unwrap_or((&line, ""));
        let answer = match fabric.with(|fabric| execute(&mut fabric.cards, request)) {
            Ok(Some(value)) => format!("{tag} ok {value}\n"),
            Ok(None) => format!("{tag} unknown\n"),
            Err(error) => format!("{tag} error {error:#}\n"),
        };
        stream.write_all(answer.as_bytes())?;
    }
    Ok(())
}

/// Returns `None` for a name that the card does not have.
pub fn execute(cards: &mut [Card], request: &str) -> Result<Option<String>> {
    let words: Vec<&str> = request.split_whitespace().collect();
    let index = words.first().and_then(|index| index.parse::<usize>().ok());
    let card = index
        .and_then(|index| cards.get_mut(index))
        .context("there is no such card")?;
    match words[1..] {
        ["get", name] => Ok(get(card, name)),
        ["set", name, ref value @ ..] => Ok(set(card, name, &value.join(" "))?.then(String::new)),
        _ => bail!("a request is CARD get NAME, or CARD set NAME VALUE"),
    }
}

fn get(card: &Card, name: &str) -> Option<String> {
    let number = match name {
        "guid" => return Some(format!("{:#018x}", card.vport.port_guid())),
        "active" => (card.vport.port.state == State::Active).into(),
        "cable" => card.cable.into(),
        "violations" => card.violations,
        _ => card.live(name).or(card.counters.by_name(name))?,
    };
    Some(number.to_string())
}

fn flag(value: &str) -> Result<bool> {
    ensure!(matches!(value, "0" | "1"), "the value is 0 or 1");
    Ok(value == "1")
}

fn guid(value: &str) -> Result<u64> {
    let digits = value
        .to_lowercase()
        .trim_start_matches("0x")
        .replace(':', "");
    u64::from_str_radix(&digits, 16).context("that is not a GUID")
}

/// The widths that are narrower than the card's.
fn width(value: &str) -> Result<Option<Width>> {
    Ok(match value.to_lowercase().as_str() {
        "none" => None,
        "1x" => Some(Width::X1),
        "2x" => Some(Width::X2),
        _ => bail!("the width is 1x, 2x or none"),
    })
}

/// The speeds that are slower than the card's.
fn speed(value: &str) -> Result<Option<Speed>> {
    Ok(match value.to_lowercase().as_str() {
        "none" => None,
        "sdr" => Some(Speed::Sdr),
        "ddr" => Some(Speed::Ddr),
        "qdr" => Some(Speed::Qdr),
        "fdr" => Some(Speed::Fdr),
        _ => bail!("the speed is sdr, ddr, qdr, fdr or none"),
    })
}

/// Returns whether the card has that setting.
fn set(card: &mut Card, name: &str, value: &str) -> Result<bool> {
    let needs_stopped_card = matches!(
        name,
        "new" | "enhanced" | "offloads" | "reads" | "node_guid"
    );
    ensure!(
        !(needs_stopped_card && card.is_running()),
        "a driver is using the card"
    );
    match name {
        "new" => card.replace(),
        "enhanced" => card.enhanced = flag(value)?,
        "offloads" => card.offloads = flag(value)?,
        "reads" => card.reads = flag(value)?,
        "node_guid" => card.vport.node_guid = guid(value)?,
        "cable" => card.cable = flag(value)?,
        "refuse_rqs" => card.refuses_rqs = flag(value)?,
        "fault_width" => card.damage.limits.width = width(value)?,
        "fault_speed" => card.damage.limits.speed = speed(value)?,
        "fault_loss" => card.damage.loss = value.parse()?,
        "fault_errors" => card.damage.set_error_rate(card.uptime_ms(), value.parse()?),
        "fault_clear" => card.damage = Default::default(),
        "reregister" => card.ask_to_reregister(),
        "fatal_error" => card.fail(),
        _ => return Ok(false),
    }
    Ok(true)
}
