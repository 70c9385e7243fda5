// SPDX-License-Identifier: GPL-2.0

//! The connection on which we send to one peer.

use super::{channels::Channels, pass::Pass};
use crate::{
    counters::Counter,
    datapath::{ConnectionId, ConnectionRoute, MissPolicy, TxConnection, CONNECTION_DEPTH},
};
use kernel::{prelude::*, sync::Arc};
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

fn depth(pass: &Pass<'_>) -> u32 {
    CONNECTION_DEPTH.min(pass.port.limits.queue_depth)
}

struct Attempt {
    connection: Connection,
    qp: Arc<Qp>,
    channel: usize,
    /// Its place in the transmit path, once it is open.
    id: Option<ConnectionId>,
    progress: Progress,
}

impl Attempt {
    fn request(
        pass: &Pass<'_>,
        key: Destination,
        path: &Path,
        channels: &mut Channels,
    ) -> Result<Self> {
        let channel = pass.datapath.steering.channel_of(&pass.datapath, &key);
        let cq = channels.connected_cq(pass, channel)?;
        let send = pass.port.send_queue_size(depth(pass));
        let kind = Kind::Connected(Size::default());
        let qp = Qp::new(&pass.datapath.pd, cq, send, kind, pass.waker.clone())?;
        let (service, hello) = (handshake::service_id(key.qpn), pass.hello()?);
        let waker = pass.waker.clone();
        Ok(Self {
            connection: Connection::request(&qp, path, service, hello, &RETRIES, waker)?,
            qp,
            channel,
            id: None,
            progress: Progress::default(),
        })
    }

    fn establish(&mut self, pass: &Pass<'_>, key: Destination, reply: PrivateData) -> Result {
        let Some(hello) = Hello::parse(&reply) else {
            pass.counters.bump(Counter::ConnMalformed);
            self.connection.reject(Rejection::Invalid);
            return Err(EPROTO);
        };
        let mtu = hello.mtu.min(MAX_MTU).try_into()?;
        let id = pass.datapath.free_connection_id(self.channel, mtu);
        let id = id.ok_or(ENOSPC)?;
        self.connection.bind(&self.qp)?;
        let ring = TxConnection::new(&self.qp, depth(pass), id.tag)?;
        self.connection.confirm(&self.qp)?;
        pass.datapath.add_tx_connection(key, id, ring);
        self.id = Some(id);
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
            pass.debug(format_args!("connection to {}: {:?}", key.gid, self.state));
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

    /// Closes it, and forgets its failures.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, key: Destination) {
        self.step(pass, key, Event::Disable);
    }

    /// How many connections have followed the first.
    pub(super) fn reconnections(&self) -> u32 {
        self.opened.saturating_sub(1)
    }

    /// The largest packet that the open connection carries.
    pub(super) fn mtu(&self) -> Option<u32> {
        Some(self.attempt.as_ref()?.id?.mtu.into())
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.phase()
    }

    /// Whether [`Self::advance`] has nothing to do until the next [`Self::want`].
    pub(super) fn is_unused(&self) -> bool {
        self.state == Outbound::default()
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
    pub(super) fn advance(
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
        let attempt = self.attempt.as_mut();
        let news = attempt.map_or(Ok(false), |attempt| attempt.poll(pass, key));
        match news {
            Ok(true) => {
                pass.trace_cm(c"established", key.gid, &news);
                self.opened = self.opened.saturating_add(1);
                self.step(pass, key, Event::Established);
            }
            Ok(false) => {}
            Err(error) => {
                pass.trace_cm(c"ended", key.gid, &news);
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
        news.is_err()
    }
}
