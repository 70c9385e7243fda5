// SPDX-License-Identifier: GPL-2.0

//! Reliable connections through the connection manager.
//!
//! Its callbacks only record what happened and wake the owner, who does the rest.

use crate::{deadline::Deadline, path::Path, qp::Qp, Device, Gid};
use core::{
    mem::ManuallyDrop,
    ptr::{from_ref, null, null_mut},
};
use kernel::{
    error::{from_err_ptr, to_result},
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        SetOnce, SpinLock,
    },
};
use kext::sync::Waker;

/// The start of a message's private data. The sender's CM pads it with zeroes.
pub type PrivateData = [u8; 8];

/// How hard the two ends try. A timeout `t` is 4.096 µs times `2^t`.
pub struct RetryParams {
    /// How long we wait for a reply before we ask again.
    pub reply_timeout: u8,
    /// How long the peer waits for our confirmation.
    pub confirm_timeout: u8,
    /// How often either is sent again.
    pub message_retries: u8,
    /// How often a lost packet is sent again.
    pub retries: u8,
    /// How often the peer's queue pair tries again when our receive queue is empty; 7 is forever.
    pub rnr_retries: u8,
    /// How long it waits between those tries, in the encoding of an RNR NAK.
    pub rnr_timer: u8,
}

/// Why a request or a reply is turned down.
#[derive(Clone, Copy)]
pub enum Rejection {
    /// We have no room for another connection.
    NoRoom,
    /// It makes no sense.
    Invalid,
}

/// How the peer ended a connection or a request.
#[derive(Clone, Copy)]
pub enum Ending {
    /// It did not answer.
    Unanswered,
    /// It, or its connection manager, sent a rejection.
    Rejected,
    /// It disconnected.
    Disconnected,
}

struct Mailbox {
    reply: SetOnce<PrivateData>,
    ended: SetOnce<Ending>,
    waker: Waker,
}

impl Mailbox {
    fn new(waker: Waker) -> Result<Pin<KBox<Self>>> {
        let this = Self {
            reply: SetOnce::new(),
            ended: SetOnce::new(),
            waker,
        };
        Ok(KBox::pin(this, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// Only the CM may call this, for an id whose context is of this handler's type.
    unsafe extern "C" fn deliver(id: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: Destroying an id waits for this call.
        let mailbox = unsafe { (*id).context }.cast::<Self>();
        // SAFETY: By the invariant of `Id` the context is a mailbox, which outlives the id.
        let mailbox = unsafe { &*mailbox };
        // SAFETY: The CM lends the event for this call.
        let event = unsafe { &*event };
        let end = |how| mailbox.ended.populate(how);
        match event.event {
            sys::IB_CM_REP_RECEIVED => {
                // SAFETY: A reply has 196 bytes of private data.
                let data = unsafe { *event.private_data.cast() };
                mailbox.reply.populate(data)
            }
            sys::IB_CM_REQ_ERROR | sys::IB_CM_REP_ERROR => end(Ending::Unanswered),
            sys::IB_CM_REJ_RECEIVED => end(Ending::Rejected),
            sys::IB_CM_DREQ_RECEIVED | sys::IB_CM_TIMEWAIT_EXIT => end(Ending::Disconnected),
            _ => return 0,
        };
        mailbox.waker.wake();
        // Anything else would have the core destroy the id.
        0
    }
}

/// An id, and the context of its handler. Dropping it rejects or disconnects, as its state needs.
///
/// # Invariants
///
/// It owns `raw`, whose context is `context`.
struct Id<T> {
    raw: *mut sys::ib_cm_id,
    context: Pin<KBox<T>>,
    device: Device,
}

// SAFETY: The CM locks an id, and the handler shares the context from other tasks.
unsafe impl<T: Send + Sync> Send for Id<T> {}

impl<T> Id<T> {
    /// # Safety
    ///
    /// `handler` takes the context for a `T`, and returns an error only for a new request's id.
    unsafe fn new(
        device: &Device,
        handler: sys::ib_cm_handler,
        context: Pin<KBox<T>>,
    ) -> Result<Self> {
        let address = from_ref(&*context).cast_mut().cast();
        // SAFETY: The device is live, and the context outlives the id.
        let raw = from_err_ptr(unsafe { sys::ib_create_cm_id(device.as_raw(), handler, address) })?;
        let device = device.clone();
        Ok(Self {
            raw,
            context,
            device,
        })
    }
}

impl<T> Drop for Id<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the id is ours, and this is not its handler.
        unsafe { sys::ib_destroy_cm_id(self.raw) }
    }
}

fn random_psn() -> u32 {
    kext::random_u32() & 0xff_ffff
}

/// One end of a connection. Dropping it rejects or disconnects, in the background.
pub struct Connection {
    id: ManuallyDrop<Id<Mailbox>>,
    /// For the reply, if the request was ours.
    deadline: Option<Deadline>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: This is the destructor, so the field is taken once and not used again.
        let id = unsafe { ManuallyDrop::take(&mut self.id) };
        // Destroying an id waits until the HCA has sent its last message, which a silent one
        // never does.
        id.device.clone().background().drop_later(id);
    }
}

impl Connection {
    /// Sends a request for `qp`. `waker` is woken when there is a [`Self::reply`] or an end.
    pub fn request(
        qp: &Qp,
        path: &Path,
        service: u64,
        data: PrivateData,
        retries: &RetryParams,
        waker: Waker,
    ) -> Result<Self> {
        let mailbox = Mailbox::new(waker)?;
        // SAFETY: `deliver` takes a mailbox, and never fails.
        let id = unsafe { Id::new(qp.pd.device(), Some(Mailbox::deliver), mailbox) }?;
        let mut path = path.0;
        let mut request = sys::ib_cm_req_param {
            primary_path: &mut path,
            service_id: service.to_be(),
            qp_num: qp.number(),
            qp_type: sys::IB_QPT_RC,
            starting_psn: random_psn(),
            private_data: data.as_ptr().cast(),
            private_data_len: data.len() as u8,
            remote_cm_response_timeout: retries.reply_timeout & 31,
            local_cm_response_timeout: retries.confirm_timeout & 31,
            max_cm_retries: retries.message_retries & 15,
            retry_count: retries.retries & 7,
            rnr_retry_count: retries.rnr_retries & 7,
            ..Default::default()
        };
        // SAFETY: The id is live, and all that the request points to is copied.
        to_result(unsafe { sys::ib_send_cm_req(id.raw, &mut request) })?;
        Ok(Self {
            id: ManuallyDrop::new(id),
            deadline: Some(Deadline::new()),
        })
    }

    /// The private data of the peer's reply, once it has come.
    pub fn reply(&self) -> Option<PrivateData> {
        self.id.context.reply.copy()
    }

    /// How it has ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        let has_passed = self.deadline.as_ref().is_some_and(Deadline::has_passed);
        let overdue = (has_passed && self.reply().is_none()).then_some(Ending::Unanswered);
        self.id.context.ended.copy().or(overdue)
    }

    /// Moves `qp` to `state` with what the two ends agreed, as changed by `adjust`.
    fn advance(
        &self,
        qp: &Qp,
        state: sys::ib_qp_state,
        adjust: impl FnOnce(&mut sys::ib_qp_attr),
    ) -> Result {
        if qp.pd.device().as_raw() != self.id.device.as_raw() {
            return Err(EXDEV);
        }
        let (mut attr, mut mask) = (sys::ib_qp_attr::default(), 0);
        attr.qp_state = state;
        // SAFETY: By the invariant of `Id` the id is live, and both results are writable.
        to_result(unsafe { sys::ib_cm_init_qp_attr(self.id.raw, &mut attr, &mut mask) })?;
        // We neither read nor serve reads, and the peer may offer more of them than our HCA allows.
        (attr.max_rd_atomic, attr.max_dest_rd_atomic) = (0, 0);
        adjust(&mut attr);
        // SAFETY: The id keeps the GID entry that the attributes may point to, and the CM has
        // refused the reset state above.
        unsafe { qp.modify(attr, mask) }
    }

    /// Takes `qp` out of the reset state, so that receives can be posted. The peer may only send:
    /// the CM would also let it read and write memory.
    pub fn bind(&self, qp: &Qp) -> Result {
        self.advance(qp, sys::IB_QPS_INIT, |attr| attr.qp_access_flags = 0)
    }

    /// After the peer's reply, makes the bound `qp` ready and confirms.
    pub fn confirm(&self, qp: &Qp) -> Result {
        self.advance(qp, sys::IB_QPS_RTR, |_| {})?;
        self.advance(qp, sys::IB_QPS_RTS, |_| {})?;
        // SAFETY: By the invariant of `Id`, the id is live.
        to_result(unsafe { sys::ib_send_cm_rtu(self.id.raw, null(), 0) })
    }

    /// After the peer's request, makes the bound `qp` ready and only then replies, since data may
    /// overtake the peer's confirmation.
    pub fn accept(&self, qp: &Qp, data: PrivateData, retries: &RetryParams) -> Result {
        // The CM only learns our first PSN from the reply.
        let psn = random_psn();
        self.advance(qp, sys::IB_QPS_RTR, |attr| {
            (attr.rq_psn, attr.min_rnr_timer) = (psn, retries.rnr_timer & 31);
        })?;
        self.advance(qp, sys::IB_QPS_RTS, |_| {})?;
        let mut reply = sys::ib_cm_rep_param {
            qp_num: qp.number(),
            starting_psn: psn,
            private_data: data.as_ptr().cast(),
            private_data_len: data.len() as u8,
            rnr_retry_count: retries.rnr_retries & 7,
            srq: qp.is_sharing().into(),
            ..Default::default()
        };
        // SAFETY: The id is live, and the private data is copied.
        to_result(unsafe { sys::ib_send_cm_rep(self.id.raw, &mut reply) })
    }

    /// Turns down the peer's request or reply.
    pub fn reject(&self, why: Rejection) {
        let reason = match why {
            Rejection::NoRoom => sys::IB_CM_REJ_NO_QP,
            Rejection::Invalid => sys::IB_CM_REJ_CONSUMER_DEFINED,
        };
        // SAFETY: By the invariant of `Id`, the id is live. If this fails, the peer times out instead.
        unsafe { sys::ib_send_cm_rej(self.id.raw, reason, null_mut(), 0, null(), 0) };
    }
}

/// A peer's request.
pub struct Request {
    /// Our end.
    pub connection: Connection,
    /// The peer's port.
    pub peer: Gid,
    /// Its LID, or that of the router to it.
    pub lid: u32,
    /// The port that it came in by.
    pub port: u32,
    /// The partition that it wants.
    pub pkey: u16,
    /// Whether it wants a reliable connection, rather than another kind.
    pub reliable: bool,
    /// Its private data.
    pub data: PrivateData,
}

impl Request {
    /// # Safety
    ///
    /// `event` is the arrival of the request for which the CM made `id`.
    unsafe fn new(id: Id<Mailbox>, event: &sys::ib_cm_event) -> Self {
        // SAFETY: By this function's contract, the union describes a request.
        let details = unsafe { &event.param.req_rcvd };
        // SAFETY: A request has a primary path, which lasts as long as its event.
        let path = Path(unsafe { *details.primary_path });
        Self {
            connection: Connection {
                id: ManuallyDrop::new(id),
                deadline: None,
            },
            lid: path.lid(),
            peer: path.gid(),
            port: details.port.into(),
            pkey: u16::from_be(path.0.pkey),
            reliable: details.qp_type == sys::IB_QPT_RC,
            // SAFETY: A request has 92 bytes of private data.
            data: unsafe { *event.private_data.cast() },
        }
    }
}

#[pin_data]
struct Backlog {
    /// Never grows.
    #[pin]
    requests: SpinLock<KVec<Request>>,
    ignored: Atomic<u32>,
    waker: Waker,
    device: Device,
}

/// Collects the requests for a service. Dropping it rejects those that wait.
pub struct Listener(Id<Backlog>);

impl Listener {
    /// Listens. Up to `backlog` requests wait, and others are ignored until they are sent again.
    pub fn new(device: &Device, service: u64, backlog: usize, waker: Waker) -> Result<Self> {
        let requests = KVec::with_capacity(backlog, GFP_KERNEL)?;
        let backlog = pin_init!(Backlog {
            requests <- new_spinlock!(requests),
            ignored: Atomic::new(0),
            waker,
            device: device.clone(),
        });
        let backlog = KBox::pin_init(backlog, GFP_KERNEL)?;
        // SAFETY: `arrive` takes a backlog, and a listening id hears only of requests.
        let id = unsafe { Id::new(device, Some(Self::arrive), backlog) }?;
        // SAFETY: By the invariant of `Id`, the id is live.
        to_result(unsafe { sys::ib_cm_listen(id.raw, service.to_be()) })?;
        Ok(Self(id))
    }

    /// # Safety
    ///
    /// Only the CM may call this, for an id whose context is of this handler's type.
    unsafe extern "C" fn arrive(raw: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: The CM keeps a request's new id for this call.
        let backlog = unsafe { (*raw).context }.cast::<Backlog>();
        // SAFETY: The new id has the context of the listener, which the CM holds.
        let backlog = unsafe { &*backlog };
        // SAFETY: The CM lends the event for this call.
        let event = unsafe { &*event };
        if event.event != sys::IB_CM_REQ_RECEIVED {
            // A datagram service request. Its id is new too, and an error has the CM destroy it.
            return EINVAL.to_errno();
        }
        let mailbox = Mailbox::new(backlog.waker.clone());
        let mut requests = backlog.requests.lock();
        let (Ok(mailbox), true) = (mailbox, requests.len() < requests.capacity()) else {
            backlog.ignored.add(1, Relaxed);
            // For this error alone, the CM destroys the id without a rejection.
            return ENOMEM.to_errno();
        };
        // SAFETY: The new id is ours once we return 0, and its events wait until then.
        unsafe { (*raw).cm_handler = Some(Mailbox::deliver) };
        // SAFETY: No event reads the context before we return, and the `Id` will keep the mailbox.
        unsafe { (*raw).context = from_ref(&*mailbox).cast_mut().cast() };
        let id = Id {
            raw,
            context: mailbox,
            device: backlog.device.clone(),
        };
        // SAFETY: The event was found above to be a request, and `raw` is the id that came with it.
        let request = unsafe { Request::new(id, event) };
        // There is room, as we saw under this lock.
        let _ = requests.push_within_capacity(request);
        backlog.waker.wake();
        0
    }

    /// Takes the oldest request.
    pub fn next_request(&self) -> Option<Request> {
        self.0.context.requests.lock().remove(0).ok()
    }

    /// Takes the count of requests that were ignored.
    pub fn ignored(&self) -> u32 {
        self.0.context.ignored.xchg(0, Relaxed)
    }
}
