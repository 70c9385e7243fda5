// SPDX-License-Identifier: GPL-2.0

//! What a provider can do with the requests that consumers have posted.

use crate::{
    attr::{Address, Grh, PortEvent, QpEvent, QpKind, Segmentation, SendRequest},
    completion::{Origin, Status},
    dma::{pieces, Scatter},
    fault::Faults,
    tables::{
        add, Completion, DeviceId, Notice, PostedSend, Qp, QpId, SendQueue, Statistics, Tables,
    },
    time::Time,
};
use core::iter;

/// The bytes of a message.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Those of the next send of a QP.
    Send(QpId),
    /// These.
    Bytes(&'a [u8]),
}

/// Why a message was not received.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReceiveError {
    /// No receive is posted, or there is no such message.
    Empty,
    /// The buffer is too short. Its request has completed with an error.
    TooLong,
    /// The buffer has an invalid key. Its request has completed with an error.
    BadKey,
}

/// The queues of a bus, while its lock is held.
///
/// A method that is given a QP that does not exist does nothing.
pub struct Queues<'a, P>(pub(crate) &'a mut Tables<P>);

impl PostedSend {
    /// Returns where a send that is in its queue goes.
    #[inline]
    fn address(&self) -> Address {
        self.ah.map_or_else(Address::default, |ah| {
            // SAFETY: The handle is live by the invariant of `SendQueue`.
            unsafe { ah.as_ref().address }
        })
    }
}

impl SendQueue {
    /// Returns the next send, if its segments may be read.
    #[inline]
    fn readable(&self) -> Option<&PostedSend> {
        let bad = PostedSend::BAD_KEY | PostedSend::BAD_OPCODE;
        self.requests
            .get(self.done)
            .filter(|send| send.flags & bad == 0)
    }
}

impl<P> Queues<'_, P> {
    /// Has [`Provider::run`](crate::Provider::run) called once other pending softirqs have run.
    pub fn run_soon(&mut self) {
        self.0.run_soon = true;
    }

    /// Reads the bus's clock.
    pub fn now(&self) -> Time {
        self.0.now()
    }

    /// Has [`Provider::expire`](crate::Provider::expire) called at `time` or before.
    pub fn wake_at(&mut self, time: Time) {
        self.0.wake_at(time);
    }

    /// Returns the oldest send that is not complete, or the error that it must complete with.
    #[inline]
    pub fn next_send(&self, qp: QpId) -> Option<Result<SendRequest, Status>> {
        let qp = self.0.qps.get(qp.0)?;
        let Some(send) = qp.send.requests.get(qp.send.done) else {
            return qp.netdev.as_ref()?.next_send().map(Ok);
        };
        if send.flags & PostedSend::BAD_OPCODE != 0 {
            return Some(Err(Status::LocalOperation));
        }
        if send.flags & PostedSend::BAD_KEY != 0 {
            return Some(Err(Status::LocalProtection));
        }
        Some(Ok(SendRequest {
            len: send.len,
            solicited: send.flags & PostedSend::SOLICITED != 0,
            checksum: send.flags & PostedSend::CHECKSUM != 0,
            address: send.address(),
            qpn: send.qpn,
            qkey: send.qkey,
            pkey_index: send.pkey_index,
            netdev_pkey: None,
        }))
    }

    /// Returns the address of each send that is not complete, oldest first.
    pub fn waiting_sends(&self, qp: QpId) -> impl Iterator<Item = Address> + '_ {
        let queue = self.0.qps.get(qp.0).map(|qp| &qp.send);
        let send = move |index| queue.and_then(|queue| queue.requests.get(queue.done + index));
        (0..usize::MAX).map_while(send).map(PostedSend::address)
    }

    /// Makes the send at `index` of [`Self::waiting_sends`] the next, unless it is to be segmented.
    pub fn overtake(&mut self, qp: QpId, index: usize) -> Option<()> {
        let queue = &mut self.0.qps.get_mut(qp.0)?.send;
        let place = queue.done.checked_add(index)?;
        let send = *queue.requests.get(place)?;
        if send.flags & PostedSend::SEGMENTED != 0 {
            return None;
        }
        let passed = (queue.done..place).filter_map(|other| queue.requests.get(other));
        let first_segment = passed.map(|other| usize::from(other.segments)).sum();
        // INVARIANT: The send's segments move with it.
        queue
            .segments
            .advance(first_segment, send.segments.into(), 0);
        queue.requests.advance(place, 1, queue.done);
        Some(())
    }

    /// Returns how the next send is to be cut into packets, if it is.
    #[inline]
    pub fn segmentation(&self, qp: QpId) -> Option<Segmentation> {
        let queue = &self.0.qps.get(qp.0)?.send;
        let segmented = queue.readable()?.flags & PostedSend::SEGMENTED != 0;
        *queue.segmentations.get(0).filter(|_| segmented)?
    }

    /// Copies as much of the next send as fits into `buffer`.
    pub fn read_send(&self, qp: QpId, buffer: &mut [u8]) {
        let Some(Qp {
            send: queue,
            netdev,
            ..
        }) = self.0.qps.get(qp.0)
        else {
            return;
        };
        if let (Some(netdev), None) = (netdev, queue.requests.get(queue.done)) {
            return netdev.read_send(buffer);
        }
        let count = queue.readable().map_or(0, |send| send.segments);
        let mut to = Scatter::new(iter::once((buffer.as_mut_ptr(), buffer.len())));
        for (from, len) in pieces(&queue.segments, count) {
            // SAFETY: The segment is readable by the invariant of `SendQueue`, and the only piece
            // of `to` is borrowed mutably.
            unsafe { to.write(from, len) };
        }
    }

    /// Ends the next send, and returns whether there was one.
    ///
    /// It makes a completion if it is signalled or has failed. Its slot is free once that
    /// completion, or a later one, has been polled.
    #[inline]
    pub fn complete_send(&mut self, id: QpId, status: Status) -> bool {
        let Some(qp) = self.0.qps.get_mut(id.0) else {
            return false;
        };
        let queue = &mut qp.send;
        let Some(&send) = queue.requests.get(queue.done) else {
            return qp
                .netdev
                .as_mut()
                .is_some_and(|netdev| netdev.complete_send());
        };
        queue.segments.discard(send.segments.into());
        if send.flags & PostedSend::SEGMENTED != 0 {
            queue.segmentations.discard(1);
        }
        queue.done = queue.done.wrapping_add(1);
        queue.unreported = queue.unreported.wrapping_add(1);
        if status != Status::Success || send.flags & PostedSend::SIGNALLED != 0 {
            let completion = Completion {
                id: send.id,
                count: core::mem::take(&mut queue.unreported),
                qp: id,
                status,
                ..Default::default()
            };
            let cq = qp.send_cq;
            self.0.complete(cq, completion);
        }
        true
    }

    /// Puts a message into the next receive buffer of a QP, or of its SRQ, and completes it.
    #[inline]
    pub fn receive(
        &mut self,
        id: QpId,
        payload: Payload<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), ReceiveError> {
        let outcome = self.fill(id, payload, origin).ok_or(ReceiveError::Empty)?;
        let (status, len) = match outcome {
            Ok(len) => (Status::Success, len),
            Err(ReceiveError::BadKey) => (Status::LocalProtection, 0),
            Err(_) => (Status::LocalLength, 0),
        };
        let qp = self.0.qps.get_mut(id.0).ok_or(ReceiveError::Empty)?;
        let cq = qp.receive_cq;
        let request = qp.source(&mut self.0.srqs).take();
        let request = request.ok_or(ReceiveError::Empty)?;
        let completion = Completion::receive(id, request.id, status, len, origin);
        self.0.complete(cq, completion);
        outcome.map(|_| ())
    }

    /// Gives a datagram to the QP's network device, if it has one that is open. Only for
    /// [`Provider::run`](crate::Provider::run).
    pub fn receive_on_netdev(
        &mut self,
        id: QpId,
        bytes: &[u8],
    ) -> Option<Result<(), ReceiveError>> {
        let netdev = self.0.qps.get(id.0)?.netdev.as_ref()?;
        Some(
            netdev
                .receive(bytes, &mut self.0.arrivals)
                .ok_or(ReceiveError::Empty),
        )
    }

    /// Copies a message into the next receive buffer, if there is one, and returns its length.
    #[inline]
    fn fill(
        &self,
        id: QpId,
        payload: Payload<'_>,
        origin: &Origin<'_>,
    ) -> Option<Result<u32, ReceiveError>> {
        let qp = self.0.qps.get(id.0)?;
        let queue = match qp.srq {
            Some(srq) => &self.0.srqs.get(srq)?.queue,
            None => &qp.receive,
        };
        let request = queue.requests.get(0)?;
        let (len, bytes, gather) = match payload {
            Payload::Bytes(bytes) => (bytes.len(), bytes, None),
            Payload::Send(from) => {
                let queue = &self.0.qps.get(from.0)?.send;
                let send = queue.readable()?;
                let gather = pieces(&queue.segments, send.segments);
                (send.len as usize, &[][..], Some(gather))
            }
        };
        let datagram = qp.kind != QpKind::Rc;
        let total = len.saturating_add(if datagram { size_of::<Grh>() } else { 0 });
        if request.bad_key {
            return Some(Err(ReceiveError::BadKey));
        }
        if total > request.len as usize {
            return Some(Err(ReceiveError::TooLong));
        }

        let mut to = Scatter::new(pieces(&queue.segments, request.segments));
        match origin.grh {
            _ if !datagram => (),
            // SAFETY: `to` is writable by the invariant of `ReceiveQueue`, and `grh` is a reference.
            Some(grh) => unsafe { to.write(grh.as_ptr(), grh.len()) },
            None => to.skip(size_of::<Grh>()),
        }
        if let Some(gather) = gather {
            for (from, len) in gather {
                // SAFETY: `to` is writable by the invariant of `ReceiveQueue`, and the piece is
                // readable by that of `SendQueue`.
                unsafe { to.write(from, len) };
            }
        } else {
            // SAFETY: `to` is writable by the invariant of `ReceiveQueue`, and `bytes` is a slice.
            unsafe { to.write(bytes.as_ptr(), bytes.len()) };
        }
        Some(Ok(total as u32))
    }

    /// Flushes the oldest receive of a QP, never of its SRQ, and returns whether there was one.
    pub fn flush_receive(&mut self, id: QpId) -> bool {
        let Some(qp) = self.0.qps.get_mut(id.0) else {
            return false;
        };
        let Some(request) = qp.receive.take() else {
            return false;
        };
        let cq = qp.receive_cq;
        let completion =
            Completion::receive(id, request.id, Status::Flushed, 0, &Origin::default());
        self.0.complete(cq, completion);
        true
    }

    /// Returns whether a QP receives from an SRQ.
    pub fn has_srq(&self, qp: QpId) -> bool {
        self.0.qps.get(qp.0).is_some_and(|qp| qp.srq.is_some())
    }

    /// Has the event handler of a QP called.
    pub fn qp_event(&mut self, id: QpId, event: QpEvent) {
        if let Some(qp) = self.0.qps.get_mut(id.0) {
            if qp.events == 0 {
                self.0.notices.push(Notice::Qp(id));
            }
            qp.events |= 1 << event as u32;
        }
    }

    /// Tells the core and its clients of a change on a port, if the device is registered.
    pub fn port_event(&mut self, device: usize, port: u8, event: PortEvent) {
        let Some(device) = DeviceId::new(device).map(|id| self.0.device(id)) else {
            return;
        };
        let Some(raw) = device.registered.map(|raw| raw.as_ptr()) else {
            return;
        };
        // SAFETY: The device is live by the invariant of `Tables`, and its port count is fixed.
        if !(1..=unsafe { (*raw).phys_port_cnt }).contains(&port.into()) {
            return;
        }
        let mut report = sys::ib_event {
            device: raw,
            event: event as u32,
            ..Default::default()
        };
        report.element.port_num = port.into();
        add(&mut device.statistics.port_events, 1);
        // SAFETY: The device is registered and has this port. The call copies the event and queues
        // work, which unregistration waits for.
        unsafe { sys::ib_dispatch_event(&report) };
    }

    /// Returns the statistics of a device.
    pub fn statistics(&mut self, device: usize) -> Statistics {
        DeviceId::new(device).map_or_else(Statistics::default, |id| *self.0.statistics(id))
    }
}

impl<P> Queues<'_, P> {
    /// Returns the faults of a device.
    pub fn faults(&mut self, device: usize) -> Faults {
        DeviceId::new(device).map_or_else(Faults::default, |id| self.0.device(id).faults)
    }

    /// Changes the faults of a device. They end when it is unregistered.
    pub fn change_faults(&mut self, device: usize, change: impl FnOnce(&mut Faults)) {
        let Some(id) = DeviceId::new(device) else {
            return;
        };
        let tables = &mut *self.0;
        let faults = &mut tables.device(id).faults;
        let old = (faults.held, faults.silent);
        change(faults);
        if old != (faults.held, faults.silent) {
            tables.release(Some(id));
            for (index, qp) in tables.qps.iter_mut() {
                if core::mem::take(&mut qp.events_held) {
                    tables.notices.push(Notice::Qp(QpId(index)));
                }
            }
        }
        tables.summarise_faults();
    }
}
