// SPDX-License-Identifier: GPL-2.0

//! The connection on which we send to one peer.

use super::{channels::Channels, pass::Pass};
use crate::{
    counters::Counter,
    datapath::{ConnectionId, ConnectionRoute, MissPolicy, TxConnection, CONNECTION_DEPTH},
    params,
};
use kernel::{prelude::*, sync::Arc};
use net::skb::{LoweredMtu, Skb};
use proto::{
    address::Destination,
    diagnosis::LastError,
    frame::MAX_MTU,
    handshake::{self, Hello},
    outbound::{Action, Event, Outbound, Phase},
    text::Mode,
    time::{Progress, Time},
};
use rdma::{
    cm::{Connection, Ending, PrivateData, Rejection, RetryParams},
    path::Path,
    qp::{self, Kind, Qp, Size},
};

/// Our requests ride out a lost packet or an empty receive queue, but not forever. The reply of
/// `ib_ipoib` echoes `rnr_retries`, which so applies to our own sends.
const RETRIES: RetryParams = RetryParams {
    reply_timeout: 18,
    confirm_timeout: 20,
    message_retries: 7,
    retries: 6,
    rnr_retries: 6,
    rnr_timer: 0,
};

/// The most IPv6 routes through one peer whose MTU is raised again when it connects.
const MAX_LOWERED: usize = 256;
/// A socket that is in use acts on an ICMP error only when its system call ends.
const LOWERING_MS: u32 = 100;

/// Our private data, in a request or a reply.
pub(super) fn hello(pass: &Pass<'_>) -> Result<PrivateData> {
    let mtu = pass.port.connected_mtu().ok_or(EOPNOTSUPP)?;
    Ok(Hello {
        qpn: pass.datapath.qpn(),
        mtu,
    }
    .to_bytes())
}

fn depth(pass: &Pass<'_>) -> u32 {
    CONNECTION_DEPTH.min(pass.port.limits.queue_depth)
}

struct Attempt {
    connection: Connection,
    qp: Arc<Qp>,
    channel: usize,
    /// Its place in the transmit path, once it is open.
    id: Option<ConnectionId>,
    /// The largest packet that the peer takes, from then on.
    mtu: Option<u32>,
    progress: Progress,
}

impl Attempt {
    fn request(
        pass: &Pass<'_>,
        key: Destination,
        path: &Path,
        channels: &mut Channels,
    ) -> Result<Self> {
        let channel = pass.datapath.channel_of(&key);
        let (send, kind) = (
            pass.port.send_queue_size(depth(pass)),
            Kind::Connected(Size::default()),
        );
        let qp = Qp::new(
            pass.datapath.pd(),
            channels.connected_cq(pass, channel)?,
            send,
            kind,
            pass.waker.clone(),
        )?;
        let service = handshake::service_id(key.qpn);
        Ok(Self {
            connection: Connection::request(
                &qp,
                path,
                service,
                hello(pass)?,
                &RETRIES,
                pass.waker.clone(),
            )?,
            qp,
            channel,
            id: None,
            mtu: None,
            progress: Progress::default(),
        })
    }

    fn establish(&mut self, pass: &Pass<'_>, key: Destination, reply: PrivateData) -> Result {
        let Some(hello) = Hello::parse(&reply) else {
            pass.counters.bump(Counter::ConnMalformed);
            self.connection.reject(Rejection::Invalid);
            return Err(EPROTO);
        };
        let id = pass
            .datapath
            .free_connection_id(self.channel)
            .ok_or(ENOSPC)?;
        self.connection.bind(&self.qp)?;
        let mtu = hello.mtu.min(MAX_MTU);
        let ring = TxConnection::new(&self.qp, depth(pass), id.tag, mtu)?;
        self.connection.confirm(&self.qp)?;
        pass.datapath.add_tx_connection(key, id, ring);
        (self.id, self.mtu) = (Some(id), Some(mtu));
        pass.counters.bump(Counter::ConnOpened);
        Ok(())
    }

    /// Returns whether it has just been established, or an error if it is over.
    fn poll(&mut self, pass: &Pass<'_>, key: Destination) -> Result<bool> {
        if self.connection.ending().is_some() || self.qp.events().contains(qp::Event::Failed) {
            return Err(ECONNRESET);
        }
        let Some(id) = self.id else {
            let reply = self.connection.reply();
            return reply.map_or(Ok(false), |reply| {
                self.establish(pass, key, reply).map(|()| true)
            });
        };
        let (posted, completed) = pass.datapath.tx_connection_progress(id).ok_or(EIO)?;
        if self.progress.stalled(posted, completed, pass.now) {
            pass.counters.bump(Counter::ConnStalled);
            return Err(ETIMEDOUT);
        }
        Ok(false)
    }

    /// What an error of [`Self::poll`] means to an administrator.
    fn explain(&self, error: Error) -> LastError {
        match self.connection.ending() {
            Some(Ending::Rejected) => LastError::Rejected,
            Some(Ending::Unanswered) => LastError::Unanswered,
            Some(Ending::Disconnected) => LastError::Disconnected,
            None if self.id.is_some() && error == ETIMEDOUT => LastError::Stalled,
            None if self.id.is_some() => LastError::SendFailed,
            None if error == EPROTO => LastError::Malformed,
            None => LastError::Resources,
        }
    }
}

#[derive(Default)]
pub(super) struct Outgoing {
    state: Outbound,
    attempt: Option<Attempt>,
    /// The path MTUs that are low because it is not open.
    lowered: KVec<LoweredMtu>,
    /// When the last of them has taken effect.
    lowered_by: Time,
    changed: bool,
    /// How many connections have been established.
    opened: u32,
    pub(super) last_error: Option<(Time, LastError)>,
}

impl Outgoing {
    /// Returns whether to send a request.
    fn step(&mut self, pass: &Pass<'_>, key: Destination, event: Event) -> bool {
        let old = self.state;
        let action = self.state.step(event, pass.now);
        if self.state != old {
            self.changed = true;
            pass.debug(
                &params::DEBUG,
                format_args!("connection to {}: {:?}", key.gid, self.state),
            );
        }
        if let Some(attempt) = self.attempt.take_if(|_| action == Some(Action::Close)) {
            let ring = pass
                .datapath
                .remove_tx_connection(key, attempt.id, self.route());
            drop((attempt, ring));
        }
        action == Some(Action::Request)
    }

    fn fail(&mut self, pass: &Pass<'_>, key: Destination, why: LastError) {
        self.last_error = Some((pass.now, why));
        pass.counters.bump(Counter::ConnFailed);
        self.step(pass, key, Event::Failed(kext::random_u32()));
    }

    /// There is a packet that a connection could carry.
    pub(super) fn want(&mut self, pass: &Pass<'_>, key: Destination) {
        self.step(pass, key, Event::Traffic);
    }

    /// Refuses a packet that was too large for a datagram, and lowers its path MTU until the
    /// connection is open. If it has opened meanwhile, the packet is only lost.
    pub(super) fn refuse(&mut self, pass: &Pass<'_>, key: Destination, skb: Skb) {
        if self.is_open() {
            return;
        }
        let mtu = skb.note();
        let Some(lowered) = skb.refuse_as_too_big(pass.netdev, mtu) else {
            return;
        };
        self.step(pass, key, Event::MtuLowered);
        self.lowered_by = pass.now.after(LOWERING_MS);
        if self.lowered.len() < MAX_LOWERED && !self.lowered.contains(&lowered) {
            // One that is not remembered stays low until the stack's own timer ends.
            let _ = self.lowered.push(lowered, GFP_KERNEL);
        }
    }

    /// Undoes what [`Self::refuse`] has done to path MTUs.
    pub(super) fn forget_lowered(&mut self, pass: &Pass<'_>) {
        for mtu in core::mem::take(&mut self.lowered) {
            mtu.forget(pass.netdev);
        }
    }

    /// Closes it, and forgets its failures and the path MTUs that they lowered.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, key: Destination) {
        self.step(pass, key, Event::Disable);
        self.forget_lowered(pass);
    }

    /// How many connections have followed the first.
    pub(super) fn reconnections(&self) -> u32 {
        self.opened.saturating_sub(1)
    }

    /// The largest packet that the open connection carries.
    pub(super) fn mtu(&self) -> Option<u32> {
        self.attempt.as_ref()?.mtu
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase(), Phase::Open(_))
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.phase()
    }

    /// Whether [`Self::reconcile`] has nothing to do until the next [`Self::want`].
    pub(super) fn is_unused(&self) -> bool {
        self.state == Outbound::default() && self.lowered.is_empty()
    }

    pub(super) fn has_queue_pair(&self) -> bool {
        self.attempt.is_some()
    }

    /// Whether [`Self::route`] may have changed since the last call.
    pub(super) fn take_change(&mut self) -> bool {
        core::mem::take(&mut self.changed)
    }

    /// The connection to use, and what to do while there is none.
    pub(super) fn route(&self) -> ConnectionRoute {
        ConnectionRoute {
            id: self.attempt.as_ref().and_then(|attempt| attempt.id),
            miss: MissPolicy {
                hold: self.state.holds_packets(),
                report: self.state.phase() == Phase::Idle,
            },
        }
    }

    /// Takes one from `room` for a new connection. Returns whether one failed.
    pub(super) fn reconcile(
        &mut self,
        pass: &mut Pass<'_>,
        key: Destination,
        path: Option<&Path>,
        channels: &mut Channels,
        room: &mut usize,
    ) -> bool {
        if pass.config.mode == Mode::Datagram {
            self.reset(pass, key);
            return false;
        }
        let news = self
            .attempt
            .as_mut()
            .map_or(Ok(false), |attempt| attempt.poll(pass, key));
        if !matches!(news, Ok(false)) {
            let step = if news.is_ok() {
                c"established"
            } else {
                c"ended"
            };
            pass.trace_cm(step, key.gid, &news);
        }
        match news {
            Ok(true) => {
                self.opened = self.opened.saturating_add(1);
                self.step(pass, key, Event::Established);
            }
            Ok(false) => {}
            Err(error) => {
                let why = self.attempt.as_ref().map(|attempt| attempt.explain(error));
                self.fail(pass, key, why.unwrap_or(LastError::Resources));
            }
        }
        self.step(pass, key, Event::Tick);
        let requests = path.is_some() && *room > 0 && self.step(pass, key, Event::Turn);
        if let (Some(path), true) = (path, requests) {
            *room -= 1;
            let attempt = Attempt::request(pass, key, path, channels);
            pass.trace_cm(c"request", key.gid, &attempt);
            match attempt {
                Ok(attempt) => self.attempt = Some(attempt),
                Err(_) => self.fail(pass, key, LastError::Resources),
            }
        }
        pass.wake_at(self.state.deadline());
        if !self.state.mtu_lowered() && !self.lowered.is_empty() {
            if pass.now < self.lowered_by {
                pass.wake_at(Some(self.lowered_by));
            } else {
                self.forget_lowered(pass);
            }
        }
        news.is_err()
    }
}
