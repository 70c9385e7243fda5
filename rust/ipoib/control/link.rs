// SPDX-License-Identifier: GPL-2.0

//! An interface's way from `up` to carrier, and the order of the work in a pass.

use super::{
    channels::Channels,
    diagnosis::Diagnosis,
    fabric::Fabric,
    pass::{Change, Pass, TICK_MS},
    queues::Queues,
};
use crate::{
    counters::Counter,
    datapath::Fault,
    port::MAX_CHANNELS,
    state::{GuidChoice, Membership, PortStatus, Start},
};
use core::fmt;
use kernel::prelude::*;
use net::{napi::Napi, Level};
use proto::{
    address::{Gid, Lid, PKey},
    diagnosis::Cause,
    link::{Endpoint, Event, Link, Partition},
    rate::Rate,
    time::{Progress, Time},
};

/// The most completions of connections that adaptive moderation lets wait. DIM's own figure is for
/// small frames, and these messages are half of what a connection may have in flight.
const ADAPTIVE_MESSAGES: u16 = 8;

#[derive(Default)]
pub(super) struct LinkControl {
    link: Link,
    /// There while the link has an endpoint.
    pub(super) fabric: Option<Fabric>,
    /// There while the link has a partition.
    queues: Option<Queues>,
    /// There while the link is up.
    channels: Option<Channels>,
    /// How often the HCA's driver has been restarted after a transmit timeout. It wraps.
    provider_restarts: u32,
    survey_at: Option<Time>,
    restart_at: Time,
    tick_at: Time,
    lmc: u8,
    /// Where peers last knew us to be.
    last_endpoint: Option<Endpoint>,
    /// The partition when the link went up. The stack's multicast list may still name it.
    first_pkey: Option<PKey>,
    /// The microseconds and frames that each channel's completion queues were last given: that of its
    /// datagrams, and that of its connections.
    moderation: [[(u16, u16); 2]; MAX_CHANNELS],
    diagnosis: Diagnosis,
    /// The fault that was logged last, and until when it is not logged again.
    last_fault: (&'static str, Time),
}

impl LinkControl {
    /// Moves the link on, and makes its new state true. Only a step forward can fail.
    fn step(&mut self, pass: &mut Pass<'_>, event: Event) -> Result {
        let old = self.link;
        let actions = self.link.step(event);
        if self.link != old {
            pass.debug(format_args!("link: {:x?}", self.link));
        }
        if let Some(fabric) = self.fabric.take_if(|_| actions.detach) {
            pass.netdev.set_carrier(false);
            fabric.leave(pass);
        }
        if let Some(queues) = self.queues.take_if(|_| actions.stop) {
            queues.stop(pass);
        }
        // The HCA's driver stays open while our own queues restart, since hfi1 cannot safely be
        // stopped with packets in flight.
        if matches!(event, Event::Close | Event::Surveyed(None, _)) {
            pass.publish(|found| found.start = None);
        }
        if let Some(partition) = actions.start {
            self.restart_at = pass.now.after(TICK_MS);
            let channels = self.channels.as_mut().ok_or(ENETDOWN);
            let queues = channels.and_then(|channels| Queues::start(pass, partition, channels));
            self.queues = Some(queues.inspect_err(|_| _ = self.link.step(Event::Reset))?);
        }
        if let Some(partition) = self.link.partition() {
            let start = pass.netdev.provider().map(|_| Start {
                partition,
                restarts: self.provider_restarts,
                membership: pass.found.port.membership,
            });
            pass.publish(|found| found.start = start);
        }
        if let (Some(endpoint), Some(partition)) = (actions.attach, self.link.partition()) {
            let former = self.first_pkey != Some(partition.pkey);
            let fabric = Fabric::new(pass, partition.pkey, endpoint, self.lmc, former);
            self.fabric = Some(fabric.inspect_err(|_| _ = self.link.step(Event::PortLost))?);
        }
        Ok(())
    }

    /// Takes a step that starts nothing, and so cannot fail.
    fn retreat(&mut self, pass: &mut Pass<'_>, event: Event) {
        let _ = self.step(pass, event);
    }

    pub(super) fn open(&mut self, pass: &mut Pass<'_>, instances: &[Napi]) -> Result {
        self.channels = Some(Channels::new(pass, instances)?);
        self.first_pkey = Some(pass.shown.identity.pkey);
        self.step(pass, Event::Open)?;
        let result = self.survey(pass);
        if result.is_err() {
            self.close(pass);
        }
        result
    }

    pub(super) fn restart(&mut self, pass: &mut Pass<'_>) -> Result {
        self.step(pass, Event::Reset)?;
        self.survey(pass)
    }

    pub(super) fn set_channels(&mut self, pass: &mut Pass<'_>, instances: &[Napi]) -> Result {
        self.retreat(pass, Event::Reset);
        let changed = Channels::new(pass, instances).map(|new| self.channels = Some(new));
        changed.and(self.survey(pass))
    }

    pub(super) fn close(&mut self, pass: &mut Pass<'_>) {
        self.retreat(pass, Event::Close);
        self.channels = None;
        // Going down to one channel makes nothing, and so cannot fail.
        let _ = pass.datapath.qps.set_channel_count(&pass.datapath, 1);
        self.diagnosis.update(pass, false, None);
    }

    /// Looks at the port afresh. After a failure it is looked at again.
    fn survey(&mut self, pass: &mut Pass<'_>) -> Result {
        self.survey_at = Some(pass.now.after(TICK_MS));
        let port = &pass.port.verbs;
        let state = port.state()?;
        let default = Gid::from_bytes(port.default_gid()?);
        let open = self.link != Link::Closed;
        let choice = match pass.config.guid {
            GuidChoice::Proposed(_) if pass.found.proposal_abandoned => GuidChoice::Default,
            choice => choice,
        };
        let mut gid = choice.gid(default);
        let mut has_gid = gid == default || port.has_gid(gid.to_bytes());
        if let (GuidChoice::Proposed(guid), true) = (choice, open && state.active && !has_gid) {
            pass.publish(|found| found.proposal_abandoned = true);
            pass.netdev.log(
                Level::Info,
                format_args!("GUID {guid} is not in the port's table; using the port's own"),
            );
            (gid, has_gid) = (default, true);
        }
        // A parent follows the table's first entry, and a child its own key.
        let pkey = match pass.parent {
            None => PKey::new(port.first_pkey()?),
            Some(_) => pass.found.identity.pkey,
        };
        let mut rate = Rate::from_verbs(state.speed, state.width);
        // The port's agent may know a rate that its driver does not, but asking has its price.
        if !rate.is_known() && open && state.active {
            let info = port.port_info();
            rate = info.map_or(rate, |info| Rate::from_port_info(&info));
        }
        pass.publish(|found| {
            (found.identity.gid, found.identity.pkey, found.rate) = (gid, pkey, rate)
        });

        let entry = match state.active {
            _ if !pkey.is_valid() => None,
            true => port.find_pkey(pkey.get())?,
            // Such a port is polled, which must not search the HCA's table each time.
            false => port.find_cached_pkey(pkey.get()),
        };
        let status = PortStatus {
            cabled: state.cabled,
            lid: state.active.then_some(Lid(state.lid)),
            membership: entry.map(|entry| match entry.key == pkey.get() {
                true => Membership::Full,
                false => Membership::Limited,
            }),
        };
        pass.publish(|found| found.port = status);
        let index = entry.map(|entry| entry.index);
        let endpoint = Endpoint {
            lid: Lid(state.lid),
            gid,
        };
        self.lmc = state.lmc;
        self.diagnosis.mtu = state.active_mtu;
        self.diagnosis.port = match index {
            _ if !state.cabled => Some(Cause::CableOut),
            _ if !state.active => Some(Cause::NoManager),
            None => Some(Cause::NoPKey(pkey)),
            Some(_) => (!has_gid).then_some(Cause::NoGuid(gid.guid())),
        };
        let partition = index.map(|index| Partition { pkey, index });
        let endpoint = (state.active && has_gid).then_some(endpoint);
        self.step(pass, Event::Surveyed(partition, endpoint))?;
        // No event tells of a new GID or of a cable that is plugged in, so those are polled.
        if (has_gid && state.active) || !open {
            self.survey_at = None;
        }
        Ok(())
    }

    /// Logs a fault that comes back once, however long it lasts.
    fn log_fault(&mut self, pass: &Pass<'_>, fault: &'static str, rest: fmt::Arguments<'_>) {
        let (last, quiet_until) = self.last_fault;
        let is_repeat = fault == last && pass.now < quiet_until;
        if is_repeat || pass.netdev.warn(format_args!("{fault}{rest}")) {
            self.last_fault = (fault, pass.now.after(2 * Progress::PATIENCE_MS));
        }
    }

    /// Restarts the queues if the datagram queue pair has stopped working.
    fn check_datagrams(&mut self, pass: &mut Pass<'_>) {
        let faults = pass.datapath.qps.take_faults(&pass.datapath);
        let Some(queues) = &mut self.queues else {
            return;
        };
        queues.has_waiting_packets |= faults.contains(Fault::ProviderStopped);
        let mut timed_out = faults.contains(Fault::TxTimeout) || queues.stalled(pass);
        if timed_out {
            pass.counters.bump(Counter::TxTimeouts);
            // hfi1 has been told, and carries on by itself when its link has credits again.
            let provider = pass.netdev.provider();
            timed_out = !provider.is_some_and(|it| it.handles_timeouts());
        }
        let why = if timed_out {
            self.provider_restarts = self.provider_restarts.wrapping_add(1);
            "the HCA is not completing sends"
        } else if faults.contains(Fault::PostRefused) {
            "the HCA refused a work request"
        } else if faults.contains(Fault::NoBuffers) {
            "cannot post receive buffers"
        } else if faults.contains(Fault::SmallBuffers) {
            "the broadcast group's MTU has grown"
        } else if faults.contains(Fault::QpError)
            || (faults.contains(Fault::SendFailed) && pass.datapath.qps.resume_sending().is_err())
        {
            "the datagram queue pair failed"
        } else {
            return;
        };
        self.log_fault(pass, why, format_args!("; restarting the queues"));
        self.retreat(pass, Event::Reset);
        self.survey_at = Some(self.restart_at);
    }

    /// Gives the completion queues their moderation, and returns whether any follows the traffic.
    fn moderate(&mut self, pass: &Pass<'_>) -> bool {
        let chosen = pass.config.coalescing.unwrap_or_default();
        let by_default = pass.config.coalescing.is_none() && pass.has_bulk_connections;
        let narrow = |value: u32| value.min(u16::MAX.into()) as u16;
        let (fixed, channels) = (
            (narrow(chosen.usecs), narrow(chosen.frames)),
            self.channels.as_ref(),
        );
        for (index, last) in (0..pass.datapath.channel_count()).zip(&mut self.moderation) {
            let advice = channels.and_then(|channels| channels.advised_moderation(index));
            let datagrams = advice.filter(|_| chosen.adaptive).unwrap_or(fixed);
            let connections = advice
                .filter(|_| chosen.adaptive || by_default)
                .map_or(fixed, |(usecs, frames)| {
                    (usecs, frames.min(ADAPTIVE_MESSAGES))
                });
            let old = core::mem::replace(last, [datagrams, connections]);
            // `ethtool` has reported what the HCA refuses, and DIM's advice is only advice.
            if old[0] != datagrams || pass.has(Change::Moderation) {
                let _ = pass.datapath.qps.moderate(index, datagrams.0, datagrams.1);
            }
            if old[1] != connections || pass.has(Change::Moderation) {
                let _ = channels.map(|it| it.moderate(index, connections.0, connections.1));
            }
        }
        chosen.adaptive || by_default
    }

    pub(super) fn run_pass(&mut self, pass: &mut Pass<'_>) {
        pass.take_changes();
        if self.link != Link::Closed {
            pass.tick = pass.now >= self.tick_at;
            if pass.tick {
                self.tick_at = pass.now.after(TICK_MS);
            }
            pass.wake_at(Some(self.tick_at));
        }
        if pass.has(Change::PortDown) {
            self.retreat(pass, Event::PortLost);
        }
        self.check_datagrams(pass);
        if pass.has(Change::Port) || self.survey_at.is_some_and(|at| pass.now >= at) {
            if let Err(error) = self.survey(pass) {
                let fault = "cannot start on the port";
                self.log_fault(pass, fault, format_args!(": {error:?}; retrying"));
            }
        }
        pass.wake_at(self.survey_at);

        if let (Some(queues), Some(channels)) = (&mut self.queues, &mut self.channels) {
            let provider_runs = pass.found.start == pass.shown.start;
            let mut joined = false;
            if let (Some(fabric), true) = (&mut self.fabric, provider_runs) {
                joined = fabric.update(pass, &queues.handles, channels);
            }
            queues.service(pass, channels);
            if joined {
                self.retreat(pass, Event::Joined);
            }
        }
        // After the connections have closed, if that is what the mode asks.
        let (adaptive, config) = (self.moderate(pass), &pass.config);
        let bulk = config.bulk && pass.port.connected_mtu().is_some();
        pass.datapath.configure(config.mode, bulk, adaptive);
        self.set_carrier(pass);
        let fabric = self.fabric.as_ref().filter(|_| !pass.needs_parent());
        let groups = fabric.map(|fabric| &fabric.groups);
        let open = self.link != Link::Closed;
        self.diagnosis.update(pass, open, groups);
    }

    /// Every pass sets it afresh, because mlx5 restores an earlier state when it changes its rings.
    fn set_carrier(&mut self, pass: &mut Pass<'_>) {
        let (Link::Ready(_, endpoint), false) = (self.link, pass.needs_parent()) else {
            return pass.netdev.set_carrier(false);
        };
        if pass.found.identity != pass.shown.identity {
            return;
        }
        pass.netdev.set_carrier(true);
        let last = self.last_endpoint.replace(endpoint);
        if last.is_some_and(|last| last != endpoint) {
            // Nothing else tells peers that their paths and connections lead nowhere.
            pass.publish(|found| found.moves = found.moves.wrapping_add(1));
            if let Some(queues) = &mut self.queues {
                queues.end_incoming(pass);
            }
        }
    }
}
