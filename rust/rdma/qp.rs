// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and shared receive queues.

use crate::{
    cq::{Cq, QpId, RingId},
    port::Port,
    Gid, Pd,
};
use core::{mem::ManuallyDrop, ptr::null_mut};
use kernel::{
    error::{from_err_ptr, to_result},
    impl_flags, new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kext::sync::{Pending, Waker};

/// Memory that a ring has posted, which only needs dropping.
type Buffers = KBox<dyn Send>;

/// The size of a work queue.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Work requests.
    pub depth: u32,
    /// SGEs in each.
    pub sges: u32,
}

/// What a queue pair is for.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    /// Unreliable datagrams that carry IP, with whatever help the HCA has for that.
    IpDatagram(Size),
    /// Datagrams for an `rdma_netdev`, which sends with its number and takes its unicast packets.
    SharedDatagram(Size),
    /// Datagrams that carry IP, on a queue pair that only sends.
    SendingDatagram,
    /// A reliable connection with a receive queue of its own.
    Connected(Size),
    /// A reliable connection that receives from a shared queue.
    Sharing(&'a Arc<Srq>),
}

impl_flags!(
    /// What has happened to a queue pair since the last look.
    #[derive(Clone, Copy)]
    pub struct Events(u32);

    /// An asynchronous event of a queue pair.
    #[derive(Clone, Copy)]
    pub enum Event {
        /// It went to the error state.
        Failed = 1,
        /// It will take no more buffers from its shared queue.
        LastWqeReached = 2,
    }
);

#[pin_data]
struct Context {
    pending: Pending,
    waker: Waker,
    #[pin]
    rings: Mutex<Rings>,
}

/// Who may post. Providers neither lock a reset against a post, nor forget at a reset what was
/// posted in the reset state, so a queue pair is only reset when it has no ring, and only has
/// rings when it has left that state.
#[derive(Default)]
struct Rings {
    started: bool,
    count: usize,
    /// The buffers of rings that are gone, until the next reset. There is room for the others'.
    stranded: KVec<Buffers>,
}

/// A queue pair whose sends complete only when signalled.
///
/// # Invariants
///
/// It owns `raw`, whose context is `context` and which uses only the objects held here.
pub struct Qp {
    raw: *mut sys::ib_qp,
    context: ManuallyDrop<Pin<KBox<Context>>>,
    datagram: bool,
    pub(crate) send: Size,
    pub(crate) receive: Size,
    srq: Option<Arc<Srq>>,
    _cq: Arc<Cq>,
    pub(crate) pd: Arc<Pd>,
}

// SAFETY: The verbs on a queue pair may be called from any task, at once.
unsafe impl Send for Qp {}
// SAFETY: The provider serialises posts, and the mutex in `context` serialises changes of state.
unsafe impl Sync for Qp {}

impl Qp {
    /// A queue pair in the reset state. `waker` is woken when there are [`Self::events`].
    pub fn new(
        pd: &Arc<Pd>,
        cq: &Arc<Cq>,
        send: Size,
        kind: Kind<'_>,
        waker: Waker,
    ) -> Result<Arc<Self>> {
        let (receive, srq) = match kind {
            Kind::IpDatagram(size) | Kind::SharedDatagram(size) | Kind::Connected(size) => {
                (size, None)
            }
            Kind::SendingDatagram => (Size { depth: 1, sges: 1 }, None),
            Kind::Sharing(srq) => (Size::default(), Some(srq.clone())),
        };
        let datagram = !matches!(kind, Kind::Connected(_) | Kind::Sharing(_));
        let context = pin_init!(Context {
            pending: Pending::new(),
            waker,
            rings <- new_mutex!(Rings::default()),
        });
        let context = KBox::pin_init(context, GFP_KERNEL)?;
        let mut attr = sys::ib_qp_init_attr {
            event_handler: Some(Self::notify),
            qp_context: core::ptr::from_ref(&*context).cast_mut().cast(),
            send_cq: cq.as_raw(),
            recv_cq: cq.as_raw(),
            srq: srq.as_ref().map_or(null_mut(), |srq| srq.raw),
            cap: sys::ib_qp_cap {
                max_send_wr: send.depth,
                max_send_sge: send.sges,
                max_recv_wr: receive.depth,
                max_recv_sge: receive.sges,
                ..Default::default()
            },
            sq_sig_type: sys::IB_SIGNAL_REQ_WR,
            qp_type: if datagram {
                sys::IB_QPT_UD
            } else {
                sys::IB_QPT_RC
            },
            ..Default::default()
        };
        let hca = pd.device();
        let blocks = hca.has(sys::IBK_BLOCK_MULTICAST_LOOPBACK);
        // On mlx4, this lets flow rules from user space steer the queue pair's traffic.
        let steers = hca.has_flow_steering() && !matches!(kind, Kind::SendingDatagram);
        let shares = hca.has(sys::IBK_RDMA_NETDEV_OPA) && matches!(kind, Kind::SharedDatagram(_));
        for (offered, flag) in [
            (hca.has(sys::IBK_UD_TSO), sys::IB_QP_CREATE_IPOIB_UD_LSO),
            (blocks, sys::IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK),
            (steers, sys::IB_QP_CREATE_NETIF_QP),
            (shares, sys::IB_QP_CREATE_NETDEV_USE),
        ] {
            if datagram && offered {
                attr.create_flags |= flag as u32;
            }
        }
        let foreign = |other: &Pd| other.device().as_raw() != hca.as_raw();
        if foreign(&cq.pd) || srq.as_ref().is_some_and(|srq| foreign(&srq.pd)) {
            return Err(EXDEV);
        }
        // SAFETY: The queue pair holds every object that `attr` names, and all are of one device.
        let raw = unsafe { sys::ib_create_qp_kernel(pd.as_raw(), &mut attr, pd.owner()) };
        let this = Self {
            raw: from_err_ptr(raw)?,
            context: ManuallyDrop::new(context),
            datagram,
            send,
            receive,
            srq,
            _cq: cq.clone(),
            pd: pd.clone(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// `event` is live, and `context` is the `Context` of a live queue pair.
    unsafe extern "C" fn notify(event: *mut sys::ib_event, context: *mut c_void) {
        // SAFETY: By the invariant it is a `Context`, which outlives the queue pair's events.
        let context = unsafe { &*context.cast::<Context>() };
        // SAFETY: The provider lends the event for this call.
        let event = match unsafe { (*event).event } {
            sys::IB_EVENT_QP_LAST_WQE_REACHED => Event::LastWqeReached,
            sys::IB_EVENT_QP_FATAL | sys::IB_EVENT_QP_REQ_ERR | sys::IB_EVENT_QP_ACCESS_ERR => {
                Event::Failed
            }
            _ => return,
        };
        context.pending.raise(event as u32);
        context.waker.wake();
    }

    /// Takes what has happened to it.
    pub fn events(&self) -> Events {
        Events(self.context.pending.take())
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::ib_qp {
        self.raw
    }

    #[inline]
    pub(crate) fn is_datagram(&self) -> bool {
        self.datagram
    }

    pub(crate) fn is_sharing(&self) -> bool {
        self.srq.is_some()
    }

    /// What its completions call it.
    pub fn id(&self) -> QpId {
        QpId(self.raw.addr())
    }

    /// Its number.
    pub fn number(&self) -> u32 {
        // SAFETY: By the invariant the queue pair is live, and its number is fixed.
        unsafe { (*self.raw).qp_num }
    }

    /// # Safety
    ///
    /// The pointers in the fields that `mask` names are null or live. The state is not reset.
    pub(crate) unsafe fn modify(&self, mut attr: sys::ib_qp_attr, mask: c_int) -> Result {
        let mut rings = self.context.rings.lock();
        // The core uses a port's number as an index before it checks it.
        for (field, port) in [
            (sys::IB_QP_PORT, attr.port_num),
            (sys::IB_QP_AV, attr.ah_attr.port_num),
        ] {
            // SAFETY: The domain holds its device, and this only compares the number.
            let valid = unsafe { sys::rdma_is_port_valid(self.pd.device().as_raw(), port) } != 0;
            if mask as u32 & field != 0 && !valid {
                return Err(EXDEV);
            }
        }
        // SAFETY: By the invariant the queue pair is live. By this function's contract, so is all
        // that the attributes point to.
        to_result(unsafe { sys::ib_modify_qp(self.raw, &mut attr, mask) })?;
        rings.started |= attr.qp_state == sys::IB_QPS_INIT;
        Ok(())
    }

    /// Takes back from the HCA, and frees, all that was posted.
    fn reset(&self, rings: &mut Rings) -> Result {
        if rings.count > 0 {
            return Err(EBUSY);
        }
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_RESET,
            ..Default::default()
        };
        rings.started = false;
        // SAFETY: By the invariant the queue pair is live, and with no ring nothing can post.
        to_result(unsafe { sys::ib_modify_qp(self.raw, &mut attr, sys::IB_QP_STATE as c_int) })?;
        rings.stranded.clear();
        Ok(())
    }

    fn enter(&self, state: sys::ib_qp_state, mask: u32, attr: sys::ib_qp_attr) -> Result {
        let attr = sys::ib_qp_attr {
            qp_state: state,
            ..attr
        };
        // SAFETY: No caller sets a pointer, or names the reset state.
        unsafe { self.modify(attr, (sys::IB_QP_STATE | mask) as c_int) }
    }

    /// Makes a datagram queue pair ready to send and receive, with a Q_Key of zero.
    pub fn start_datagrams(&self, port: &Port, pkey_index: u16) -> Result {
        let attr = sys::ib_qp_attr {
            port_num: port.number(),
            pkey_index,
            ..Default::default()
        };
        self.reset(&mut self.context.rings.lock())?;
        let binding = sys::IB_QP_PORT | sys::IB_QP_PKEY_INDEX | sys::IB_QP_QKEY;
        self.enter(sys::IB_QPS_INIT, binding, attr)?;
        self.enter(sys::IB_QPS_RTR, 0, attr)?;
        self.enter(sys::IB_QPS_RTS, sys::IB_QP_SQ_PSN, attr)
    }

    /// Sets the Q_Key of a running datagram queue pair.
    pub fn set_qkey(&self, qkey: u32) -> Result {
        let attr = sys::ib_qp_attr {
            qkey,
            ..Default::default()
        };
        // SAFETY: The mask names only the Q_Key, which is no pointer and no state.
        unsafe { self.modify(attr, sys::IB_QP_QKEY as c_int) }
    }

    /// Lets a datagram queue pair send again after a send failed.
    pub fn resume_sending(&self) -> Result {
        let (mut attr, mut made) = (sys::ib_qp_attr::default(), sys::ib_qp_init_attr::default());
        // mlx4 keeps a state of its own that only this query brings up to date.
        // SAFETY: By the invariant the queue pair is live, and both structures are writable.
        to_result(unsafe {
            sys::ib_query_qp(self.raw, &mut attr, sys::IB_QP_STATE as c_int, &mut made)
        })?;
        match attr.qp_state {
            sys::IB_QPS_RTS => Ok(()),
            sys::IB_QPS_SQE => self.enter(sys::IB_QPS_RTS, 0, Default::default()),
            _ => Err(EIO),
        }
    }

    /// Moves it to the error state, in which all its work completes as flushed.
    pub fn fail(&self) -> Result {
        self.enter(sys::IB_QPS_ERR, 0, Default::default())
    }

    /// Posts an empty send on a failed connection, to complete with `tag` after all else.
    pub fn post_marker(&self, tag: u16) -> Result {
        let rings = self.context.rings.lock();
        if self.datagram || !rings.started {
            return Err(EINVAL);
        }
        let mut request = sys::ib_send_wr {
            opcode: sys::IB_WR_SEND,
            send_flags: sys::IB_SEND_SIGNALED as c_int,
            ..Default::default()
        };
        sys::member!(ib_send_wr.wr_id).set(&mut request, RingId::none(tag).request(0));
        // SAFETY: By the invariant the queue pair is live, and the request names no memory.
        to_result(unsafe { sys::ib_post_send(self.raw, &request, null_mut()) })
    }

    /// Lets a new ring post. It must end with [`Self::release`].
    pub(crate) fn enlist(&self) -> Result {
        let mut rings = self.context.rings.lock();
        let count = rings.count + 1;
        if !rings.started {
            return Err(ENOTCONN);
        }
        rings.stranded.reserve(count, GFP_KERNEL)?;
        rings.count = count;
        Ok(())
    }

    /// Ends a ring. After the last, the queue pair is reset and their buffers are freed. That
    /// asks nothing of a peer, though hfi1 waits until the port has sent what it has begun to.
    pub(crate) fn release(&self, buffers: Buffers) {
        let mut rings = self.context.rings.lock();
        core::mem::forget(rings.stranded.push_within_capacity(buffers));
        rings.count -= 1;
        // If the HCA refuses, the buffers stay until a later reset or the destruction.
        let _ = self.reset(&mut rings);
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue pair is ours, and whatever used it held us.
        let result = unsafe { sys::ib_destroy_qp_user(self.raw, null_mut()) };
        // A provider that keeps the queue pair may still use the context.
        if !kernel::warn_on!(result != 0) {
            // SAFETY: No event can name the context now, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.context) };
        }
    }
}

/// A datagram queue pair's subscription to the packets of a group.
pub struct Attachment {
    qp: Arc<Qp>,
    gid: sys::ib_gid,
    lid: u16,
}

impl Attachment {
    /// Subscribes.
    pub fn new(qp: &Arc<Qp>, gid: Gid, lid: u16) -> Result<Self> {
        let mut gid = sys::ib_gid { raw: gid };
        // SAFETY: The queue pair is live, and the core checks the rest.
        to_result(unsafe { sys::ib_attach_mcast(qp.raw, &mut gid, lid) })?;
        let qp = qp.clone();
        Ok(Self { qp, gid, lid })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: The queue pair is live. If this fails, so will its destruction, which warns.
        unsafe { sys::ib_detach_mcast(self.qp.raw, &mut self.gid, self.lid) };
    }
}

/// A receive queue that many connections draw on.
///
/// # Invariants
///
/// It owns `raw`, a queue in `pd`.
pub struct Srq {
    pub(crate) raw: *mut sys::ib_srq,
    pub(crate) size: Size,
    /// Buffers that were posted. Only destroying the queue takes them back from the HCA.
    stranded: Pin<KBox<Mutex<Option<Buffers>>>>,
    pub(crate) pd: Arc<Pd>,
}

// SAFETY: The verbs on a shared queue may be called from any task, at once.
unsafe impl Send for Srq {}
// SAFETY: The provider serialises posts, and `stranded` is behind a mutex.
unsafe impl Sync for Srq {}

impl Srq {
    /// An empty queue.
    pub fn new(pd: &Arc<Pd>, size: Size) -> Result<Arc<Self>> {
        let stranded = KBox::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let mut attr = sys::ib_srq_init_attr::default();
        (attr.attr.max_wr, attr.attr.max_sge) = (size.depth, size.sges);
        // SAFETY: The domain is live, and a basic queue needs no more.
        let raw = from_err_ptr(unsafe { sys::ib_create_srq(pd.as_raw(), &mut attr) })?;
        let this = Self {
            raw,
            size,
            pd: pd.clone(),
            stranded,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Keeps `buffers` until the queue has been destroyed.
    pub(crate) fn keep(&self, buffers: Buffers) {
        // Only a second ring on one queue finds the place taken.
        core::mem::forget(self.stranded.lock().replace(buffers));
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue is ours, and each queue pair that used it held us.
        let result = unsafe { sys::ib_destroy_srq_user(self.raw, null_mut()) };
        if kernel::warn_on!(result != 0) {
            core::mem::forget(self.stranded.lock().take());
        }
    }
}
