// SPDX-License-Identifier: GPL-2.0

//! An interface's groups and paths as text, in the format that `ib_ipoib` has in debugfs.

use super::{fabric::Fabric, group::Group, pass::Pass, Context};
use core::fmt::{Formatter, Result};
use proto::{
    address::{Destination, Gid},
    group::{Phase, Role},
    rate::RateCode,
};

fn with_fabric(context: &Context<'_>, show: impl FnOnce(&Fabric, &Pass<'_>) -> Result) -> Result {
    context.with(|link, pass| {
        link.fabric
            .as_ref()
            .map_or(Ok(()), |fabric| show(fabric, pass))
    })
}

/// All eight groups of digits, with no `::`.
fn heading(out: &mut Formatter<'_>, gid: Gid) -> Result {
    let [first, rest @ ..] = core::net::Ipv6Addr::from(gid.to_bytes()).segments();
    write!(out, "GID: {first:x}")?;
    rest.iter().try_for_each(|part| write!(out, ":{part:x}"))?;
    writeln!(out)
}

fn yes(yes: bool) -> &'static str {
    if yes {
        "yes"
    } else {
        "no"
    }
}

fn group(out: &mut Formatter<'_>, pass: &Pass<'_>, gid: Gid, group: &Group) -> Result {
    let routes = pass.datapath.routes();
    let parked = routes.map_or(0, |it| it.parked(&Destination::group(gid)));
    heading(out, gid)?;
    writeln!(out, "  created: {:10}", group.created.0)?;
    writeln!(out, "  queuelen: {:9}", parked)?;
    let (complete, role) = (group.state.phase() == Phase::Member, group.state.role());
    writeln!(out, "  complete: {:>9}", yes(complete))?;
    writeln!(out, "  send_only: {:>8}\n", yes(role != Role::Full))
}

pub(crate) fn groups(context: &Context<'_>, out: &mut Formatter<'_>) -> Result {
    with_fabric(context, |Fabric { groups, .. }, pass| {
        groups
            .iter()
            .try_for_each(|(gid, one)| group(out, pass, gid, one))
    })
}

pub(crate) fn paths(context: &Context<'_>, out: &mut Formatter<'_>) -> Result {
    with_fabric(context, |fabric, _| {
        for (key, peer) in fabric.peers.iter() {
            heading(out, key.gid)?;
            writeln!(out, "  complete: {:>6}", yes(peer.path.is_some()))?;
            if let Some(path) = &peer.path {
                let mbps = RateCode(path.rate()).mbps().unwrap_or(0);
                writeln!(out, "  DLID:     {:#06x}", path.lid())?;
                writeln!(out, "  SL: {:12}", path.service_level())?;
                writeln!(out, "  rate: {:8}.{} Gb/sec", mbps / 1000, mbps % 1000)?;
            }
            writeln!(out)?;
        }
        Ok(())
    })
}
