// SPDX-License-Identifier: GPL-2.0

//! One connection on which we send, from its request to its end.

use super::{channels::Channels, pass::Pass};
use crate::{
    counters::Counter,
    datapath::{ConnectionId, TxConnection, CONNECTION_DEPTH},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    address::Destination,
    bulk,
    diagnosis::LastError,
    frame::MAX_MTU,
    handshake::{self, Hello},
    time::Progress,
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

/// A bulk connection that completes no send for this long is closed. Its flows have another way.
const BULK_PATIENCE_MS: u32 = 500;

fn depth(pass: &Pass<'_>) -> u32 {
    CONNECTION_DEPTH.min(pass.port.limits.queue_depth)
}

pub(super) struct Attempt {
    connection: Connection,
    qp: Arc<Qp>,
    channel: usize,
    /// There if it is a bulk connection.
    lane: Option<u8>,
    /// Its place in the transmit path, once it is open.
    pub(super) id: Option<ConnectionId>,
    progress: Progress,
}

impl Attempt {
    /// Asks for the bulk connection of a `lane`, or else for the connection of connected mode.
    pub(super) fn request(
        pass: &Pass<'_>,
        key: Destination,
        lane: Option<u8>,
        path: &Path,
        channels: &mut Channels,
    ) -> Result<Self> {
        let steering = &pass.datapath.steering;
        let channel = steering.channel_of_lane(&pass.datapath, &key, lane.unwrap_or(0));
        let cq = channels.connected_cq(pass, channel)?;
        let send = pass.port.send_queue_size(depth(pass));
        let kind = Kind::Connected(Size::default());
        let qp = Qp::new(&pass.datapath.pd, cq, send, kind, pass.waker.clone())?;
        let service = match lane {
            Some(_) => bulk::service_id(key.qpn),
            None => handshake::service_id(key.qpn),
        };
        let (hello, waker) = (pass.hello(lane)?, pass.waker.clone());
        Ok(Self {
            connection: Connection::request(&qp, path, service, hello, &RETRIES, waker)?,
            qp,
            channel,
            lane,
            id: None,
            progress: Progress::default(),
        })
    }

    fn establish(&mut self, pass: &Pass<'_>, key: Destination, reply: PrivateData) -> Result {
        let mtu = match self.lane {
            Some(_) => bulk::Hello::parse_reply(reply).map(|hello| hello.room.into()),
            None => Hello::parse(&reply).map(|hello| hello.mtu),
        };
        let Some(mtu) = mtu else {
            pass.counters.bump(Counter::ConnMalformed);
            self.connection.reject(Rejection::Invalid);
            return Err(EPROTO);
        };
        let mtu = mtu.min(MAX_MTU).try_into()?;
        let id = pass.datapath.free_connection_id(self.channel, mtu);
        let id = id.ok_or(ENOSPC)?;
        self.connection.bind(&self.qp)?;
        let ring = TxConnection::new(&self.qp, depth(pass), id.tag, self.lane.map(|_| mtu))?;
        self.connection.confirm(&self.qp)?;
        pass.datapath.add_tx_connection(key, id, ring);
        self.id = Some(id);
        Ok(())
    }

    /// Returns whether it has just been established, or an error if it is over.
    pub(super) fn poll(&mut self, pass: &Pass<'_>, key: Destination) -> Result<bool> {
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
        let patience = self
            .lane
            .map_or(Progress::PATIENCE_MS, |_| BULK_PATIENCE_MS);
        match self
            .progress
            .stalled_for(patience, posted, completed, pass.now)
        {
            true => Err(ETIMEDOUT),
            false => Ok(false),
        }
    }

    /// What an error of [`Self::poll`] means to an administrator.
    pub(super) fn explain(&self, error: Error) -> LastError {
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
