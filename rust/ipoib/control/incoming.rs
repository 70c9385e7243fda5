// SPDX-License-Identifier: GPL-2.0

//! The connections on which peers send to us. An interface accepts them in either mode.

use super::{
    bulk::has_room,
    channels::{Channels, Sizes},
    pass::Pass,
};
use crate::{
    counters::Counter,
    datapath::{Service, DRAIN_MARKER},
    port::MAX_CHANNELS,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    address::{Destination, Gid, Lid, PKey},
    bulk,
    frame::MAX_MTU,
    handshake::{self, Hello},
    inbound::{Action, Event, Inbound},
};
use rdma::{
    cm::{Connection, Listener, Rejection, Request, RetryParams},
    qp::{self, Kind, Qp, Size, Srq},
};

/// The most requests that wait for a pass. The peer sends others again.
const BACKLOG: usize = 128;

/// Our receive queues are only ever empty until the next poll, so the peer is told to try again
/// every 1.28 ms until they are not. If we hang, the peer's transmit watchdog ends its wait.
const RETRIES: RetryParams = RetryParams {
    reply_timeout: 0,
    confirm_timeout: 0,
    message_retries: 0,
    retries: 0,
    rnr_retries: 7,
    rnr_timer: 14,
};

/// A bulk connection's peer tries again every 80 µs, so that a wait costs a fast link little.
const BULK_RETRIES: RetryParams = RetryParams {
    rnr_timer: 6,
    ..RETRIES
};

/// Bulk connections bring packets that only GRO could have made otherwise, so an interface on which
/// that is switched off or limited takes none.
fn welcomes_bulk(pass: &Pass<'_>) -> bool {
    pass.config.bulk && u32::from(pass.netdev.merge_limit()) >= MAX_MTU
}

/// What a request asks for.
#[derive(Clone, Copy)]
struct Asked {
    peer: Destination,
    /// There for a bulk connection.
    lane: Option<u8>,
    service: Service,
}

impl Asked {
    fn parse(request: &Request, is_bulk: bool) -> Option<Self> {
        let (qpn, lane, service) = match is_bulk {
            false => (Hello::parse(&request.data)?.qpn, None, Service::Standard),
            true => {
                let bulk::Hello {
                    qpn,
                    lane,
                    connected_mode,
                    ..
                } = bulk::Hello::parse_request(request.data)?;
                (qpn, Some(lane), Service::Bulk { connected_mode })
            }
        };
        let gid = Gid::from_bytes(request.peer);
        let peer = Destination { gid, qpn };
        Some(Self {
            peer,
            lane,
            service,
        })
    }
}

struct Accepted {
    state: Inbound,
    peer: Destination,
    /// There if it is a bulk connection.
    lane: Option<u8>,
    connection: Option<Connection>,
    qp: Arc<Qp>,
    channel: usize,
    /// It receives from its channel's shared queue.
    shared: bool,
}

impl Accepted {
    fn step(&mut self, pass: &Pass<'_>, event: Event) {
        let Some(action) = self.state.step(event, self.shared, pass.now) else {
            return;
        };
        pass.debug(format_args!(
            "connection from {}: {:?}",
            self.peer.gid, self.state
        ));
        self.connection = None;
        // If either verb fails, the drain's deadline ends the connection.
        match action {
            Action::Flush => drop(self.qp.fail()),
            Action::Mark => drop(self.qp.post_marker(DRAIN_MARKER)),
            Action::Destroy => pass.datapath.remove_rx_connection(self.channel, &self.qp),
        }
    }

    fn poll(&mut self, pass: &mut Pass<'_>) {
        let seen = pass.datapath.rx_connection_events(self.channel, &self.qp);
        if seen.packets > 0 {
            if let Some(peer) = pass.datapath.peer_counters(self.peer) {
                peer.add_received(seen.packets, seen.bytes);
            }
        }
        let events = self.qp.events();
        let ending = self.connection.as_ref().and_then(Connection::ending);
        let ended = seen.failed || events.contains(qp::Event::Failed) || ending.is_some();
        let is_last = events.contains(qp::Event::LastWqeReached);
        for (happened, event) in [
            (seen.active, Event::Traffic),
            (ended, Event::End),
            (is_last, Event::LastReceive),
            (seen.drained, Event::Drained),
            (true, Event::Tick),
        ] {
            if happened {
                self.step(pass, event);
            }
        }
        pass.wake_at(self.state.deadline());
    }
}

pub(super) struct Incoming {
    listener: Option<Listener>,
    /// There while bulk connections are switched on. Without it the CM refuses them, as for any driver.
    bulk_listener: Option<Listener>,
    accepted: KVVec<Accepted>,
    /// Each channel's is made for its first connection, with its buffers.
    srqs: [Option<Arc<Srq>>; MAX_CHANNELS],
    /// The HCA would not make one.
    unshared: bool,
    pkey: PKey,
}

impl Incoming {
    pub(super) fn new(pass: &Pass<'_>, pkey: PKey) -> Result<Self> {
        let service = handshake::service_id(pass.datapath.qpn());
        let device = pass.datapath.pd.device();
        let listen = |_| Listener::new(device, service, BACKLOG, pass.waker.clone());
        Ok(Self {
            listener: pass.port.connected_mtu().map(listen).transpose()?,
            bulk_listener: None,
            accepted: KVVec::new(),
            srqs: Default::default(),
            unshared: false,
            pkey,
        })
    }

    /// The channel with the fewest connections of one kind that have not ended. A bulk connection takes
    /// the channel on which we would send its flows if that is nearly as empty, which saves interrupts.
    fn choose_channel(&self, pass: &Pass<'_>, asked: Asked) -> usize {
        let is_bulk = asked.lane.is_some();
        let mut counts = [0u32; MAX_CHANNELS];
        let counts_here = |it: &&Accepted| it.connection.is_some() && it.lane.is_some() == is_bulk;
        for accepted in self.accepted.iter().filter(counts_here) {
            counts[accepted.channel % MAX_CHANNELS] += 1;
        }
        let channels = (0..pass.datapath.channel_count()).zip(counts);
        let (emptiest, fewest) = channels.min_by_key(|&(_, count)| count).unwrap_or_default();
        let steering = &pass.datapath.steering;
        let own = asked
            .lane
            .map(|lane| steering.channel_of_lane(&pass.datapath, &asked.peer, lane));
        own.filter(|own| counts[own % MAX_CHANNELS] <= fewest + 1)
            .unwrap_or(emptiest)
    }

    /// A channel's shared queue, unless the HCA has none. Some only say so when asked for one.
    fn shared_queue(
        &mut self,
        pass: &Pass<'_>,
        channel: usize,
        depth: u32,
    ) -> Result<Option<Arc<Srq>>> {
        let place = self.srqs.get_mut(channel).ok_or(EINVAL)?;
        if place.is_some() || self.unshared || depth == 0 {
            return Ok(place.clone());
        }
        let layout = pass.port.connected_layout();
        let sges = layout.sges();
        let srq = match Srq::new(&pass.datapath.pd, Size { depth, sges }) {
            Err(error) if error == EOPNOTSUPP => {
                self.unshared = true;
                return Ok(None);
            }
            other => other?,
        };
        pass.datapath.fill_shared_queue(channel, &srq, depth)?;
        *place = Some(srq.clone());
        Ok(Some(srq))
    }

    /// Makes a queue pair with buffers, and replies.
    fn accept(
        &mut self,
        pass: &Pass<'_>,
        channels: &mut Channels,
        channel: usize,
        asked: Asked,
        connection: &Connection,
    ) -> Result<Arc<Qp>> {
        let (sizes, cq) = (Sizes::of(pass), channels.connected_cq(pass, channel)?);
        let srq = self.shared_queue(pass, channel, sizes.shared_depth)?;
        let most = srq.as_ref().map_or(sizes.owning, |_| sizes.sharing);
        let is_alike = |it: &&Accepted| it.lane.is_some() == asked.lane.is_some();
        let alike = || self.accepted.iter().filter(is_alike);
        let is_peers = |it: &Accepted| it.peer == asked.peer && it.connection.is_some();
        let (fits, retries) = match asked.lane {
            Some(_) => (
                has_room(alike().count(), most as usize / 2, alike().any(is_peers)),
                &BULK_RETRIES,
            ),
            None => (alike().count() < most as usize, &RETRIES),
        };
        if !fits {
            return Err(ENOSPC);
        }
        self.accepted.reserve(1, GFP_KERNEL)?;

        let (layout, depth) = (pass.port.connected_layout(), sizes.own_depth);
        let sges = layout.sges();
        let kind = srq
            .as_ref()
            .map_or(Kind::Connected(Size { depth, sges }), Kind::Sharing);
        // The one send is the marker.
        let send = Size { depth: 1, sges: 1 };
        let qp = Qp::new(&pass.datapath.pd, cq, send, kind, pass.waker.clone())?;
        connection.bind(&qp)?;
        let data = pass.hello(asked.lane)?;
        pass.datapath.add_rx_connection(
            channel,
            &qp,
            asked.service,
            srq.is_none().then_some(depth),
        )?;
        if let Err(error) = connection.accept(&qp, data, retries) {
            pass.datapath.remove_rx_connection(channel, &qp);
            return Err(error);
        }
        Ok(qp)
    }

    fn answer(
        &mut self,
        pass: &Pass<'_>,
        channels: &mut Channels,
        request: Request,
        is_bulk: bool,
    ) {
        let ours = request.reliable
            && request.port == pass.port.verbs.number()
            && PKey::new(request.pkey) == self.pkey;
        let asked = Asked::parse(&request, is_bulk)
            .filter(|_| ours)
            .ok_or(EPROTO);
        let (counters, connection) = (pass.counters, request.connection);
        let gid = Gid::from_bytes(request.peer);
        pass.trace_cm(
            if is_bulk {
                c"bulk requested"
            } else {
                c"requested"
            },
            gid,
            &asked,
        );
        let Ok(asked @ Asked { peer, lane, .. }) = asked else {
            counters.bump(Counter::ConnMalformed);
            return connection.reject(Rejection::Invalid);
        };
        if is_bulk && !welcomes_bulk(pass) {
            return connection.reject(Rejection::NoRoom);
        }
        let routes = pass.datapath.routes();
        routes.inspect(|it| it.heard(peer, Lid(request.lid)));
        // A peer that asks again has given up its last connection, perhaps while it could not
        // tell us.
        self.end(pass, |accepted| {
            (accepted.peer, accepted.lane) == (peer, lane)
        });
        let channel = self.choose_channel(pass, asked);
        let qp = self.accept(pass, channels, channel, asked, &connection);
        pass.trace_cm(c"accept", gid, &qp);
        let Ok(qp) = qp else {
            counters.bump(Counter::ConnRefused);
            return connection.reject(Rejection::NoRoom);
        };
        counters.bump(lane.map_or(Counter::ConnAccepted, |_| Counter::BulkAccepted));
        // `accept` reserved the place.
        let _ = self.accepted.push_within_capacity(Accepted {
            state: Inbound::new(pass.now),
            peer,
            lane,
            connection: Some(connection),
            qp,
            channel,
            shared: self.srqs.get(channel).is_some_and(Option::is_some),
        });
    }

    fn end(&mut self, pass: &Pass<'_>, chosen: impl Fn(&Accepted) -> bool) {
        self.accepted.retain(|accepted| {
            if chosen(accepted) {
                accepted.step(pass, Event::End);
            }
            accepted.state != Inbound::Closed
        });
    }

    pub(super) fn end_all(&mut self, pass: &Pass<'_>) {
        self.end(pass, |_| true);
    }

    /// Starts or stops listening for bulk connections, and ends those that are no longer welcome.
    fn listen_for_bulk(&mut self, pass: &Pass<'_>) {
        if !pass.config.bulk {
            self.bulk_listener = None;
        } else if self.bulk_listener.is_none() && self.listener.is_some() {
            let (device, service) = (
                pass.datapath.pd.device(),
                bulk::service_id(pass.datapath.qpn()),
            );
            // The next pass tries again.
            self.bulk_listener = Listener::new(device, service, BACKLOG, pass.waker.clone()).ok();
        }
        if !welcomes_bulk(pass) {
            self.end(pass, |accepted| accepted.lane.is_some());
        }
    }

    pub(super) fn service(&mut self, pass: &mut Pass<'_>, channels: &mut Channels) {
        self.listen_for_bulk(pass);
        self.accepted.retain(|accepted| {
            accepted.poll(pass);
            accepted.state != Inbound::Closed
        });
        for is_bulk in [false, true] {
            // Those that come meanwhile have woken the worker again.
            for _ in 0..BACKLOG {
                let Some(request) = self.listener(is_bulk).and_then(Listener::next_request) else {
                    break;
                };
                self.answer(pass, channels, request, is_bulk);
            }
            let ignored = self.listener(is_bulk).map_or(0, Listener::ignored);
            pass.counters.add(Counter::ConnRefused, ignored);
        }
        pass.has_bulk_connections |= self.accepted.iter().any(|it| it.lane.is_some());
    }

    fn listener(&self, is_bulk: bool) -> Option<&Listener> {
        match is_bulk {
            true => self.bulk_listener.as_ref(),
            false => self.listener.as_ref(),
        }
    }
}
