// SPDX-License-Identifier: GPL-2.0

//! The devices and queues of a bus. All of it is guarded by the bus's lock.

use super::{
    dma::Segment,
    ring::{Ring, Table},
    Address, Origin, QpKind, Status,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{fmt, prelude::*, time::Delta};

/// The most devices on a bus.
pub const MAX_DEVICES: usize = 16;

/// The most QPs on a bus. The same limit applies to CQs and to SRQs.
pub const MAX_QPS: u16 = 8192;

/// The most scatter-gather entries of the sends that one QP has yet to carry out.
///
/// Sends leave promptly, so a deep queue need not have room for its worst case.
const MAX_SEND_SEGMENTS: usize = 16384;

/// Further misuses of a device are only counted.
const LOGGED_MISUSES: u64 = 10;

/// Names a QP on a bus.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpId(pub(super) u16);

impl QpId {
    /// Returns a number below [`MAX_QPS`] that no other QP on the bus has.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// What consumers have done with a device. The counts wrap.
///
/// The live objects leave out those of the MAD layer, which last as long as the device.
#[derive(Clone, Copy, Default)]
pub struct Statistics {
    /// Calls that posted sends.
    pub send_posts: u64,
    /// Sends accepted.
    pub send_wrs: u64,
    /// Calls that posted receives.
    pub recv_posts: u64,
    /// Receives accepted.
    pub recv_wrs: u64,
    /// Posts that ended at a request that was refused.
    pub failed_posts: u64,
    /// Completions made.
    pub completions: u64,
    /// Those among them with an error.
    pub error_completions: u64,
    /// Calls that polled a CQ.
    pub cq_polls: u64,
    /// Calls that armed a CQ.
    pub cq_arms: u64,
    /// Calls of a completion handler.
    pub cq_events: u64,
    /// Asynchronous events of QPs.
    pub qp_events: u64,
    /// Events of ports.
    pub port_events: u64,
    /// Rules of the verbs that were broken.
    pub misuses: u64,
    /// The static rate code of the newest address handle.
    pub last_ah_rate: u64,
    /// Protection domains.
    pub live_pd: u64,
    /// Completion queues.
    pub live_cq: u64,
    /// UD QPs.
    pub live_ud_qp: u64,
    /// RC QPs.
    pub live_rc_qp: u64,
    /// Shared receive queues.
    pub live_srq: u64,
    /// Address handles.
    pub live_ah: u64,
}

/// Adds to a counter, wrapping.
#[inline]
pub(super) fn add(counter: &mut u64, amount: i64) {
    *counter = counter.wrapping_add_signed(amount);
}

#[derive(Default)]
pub(super) struct Device {
    /// Some device has this number.
    pub(super) taken: bool,
    /// Set while the core can take the device's events.
    pub(super) registered: Option<NonNull<sys::ib_device>>,
    /// Every live object, the MAD layer's too.
    pub(super) objects: u64,
    pub(super) warn_on_misuse: bool,
    pub(super) statistics: Statistics,
}

impl Device {
    /// Reports that a consumer broke a rule of the verbs, which hardware would punish silently.
    #[cold]
    #[inline]
    pub(super) fn misuse(&mut self, what: fmt::Arguments<'_>) {
        add(&mut self.statistics.misuses, 1);
        if self.statistics.misuses <= LOGGED_MISUSES {
            pr_err!("misuse of the verbs: {}\n", what);
            kernel::warn_on!(self.warn_on_misuse);
        }
    }
}

/// A device's number, which is below [`MAX_DEVICES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DeviceId(u8);

impl DeviceId {
    #[inline]
    pub(super) fn new(index: usize) -> Option<Self> {
        (index < MAX_DEVICES).then_some(Self(index as u8))
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % MAX_DEVICES
    }
}

/// Our part of an address handle.
pub(super) struct Ah {
    pub(super) address: Address,
    /// The sends that name it and still hold their slots.
    pub(super) users: u64,
}

/// A send, from its post until the completion that covers it is polled.
#[derive(Clone, Copy, Default)]
pub(super) struct PostedSend {
    pub(super) id: u64,
    pub(super) ah: Option<NonNull<Ah>>,
    pub(super) qpn: u32,
    pub(super) qkey: u32,
    pub(super) len: u32,
    pub(super) pkey_index: u16,
    pub(super) segments: u8,
    pub(super) flags: u8,
}

impl PostedSend {
    pub(super) const SIGNALLED: u8 = 1 << 0;
    pub(super) const SOLICITED: u8 = 1 << 1;
    pub(super) const BAD_KEY: u8 = 1 << 2;
    pub(super) const BAD_OPCODE: u8 = 1 << 3;
}

/// # Invariants
///
/// - The first `done` requests have been carried out. `segments` holds those of the others, in
///   order, and they are readable unless their request has `BAD_KEY` or `BAD_OPCODE`.
/// - A request's `ah` is live, and counts the request among its users.
pub(super) struct SendQueue {
    pub(super) requests: Ring<PostedSend>,
    pub(super) segments: Ring<Segment>,
    pub(super) done: usize,
    /// The requests carried out since the last one that made a completion.
    pub(super) unreported: u32,
}

impl SendQueue {
    #[inline]
    pub(super) fn new(depth: u32, max_sge: u32) -> Result<Self> {
        let segments = (depth as usize).saturating_mul(max_sge as usize);
        Ok(Self {
            requests: Ring::new(depth as usize)?,
            segments: Ring::new(segments.min(MAX_SEND_SEGMENTS.max(depth as usize)))?,
            done: 0,
            unreported: 0,
        })
    }

    /// Frees the slots of up to `count` requests that have been carried out.
    #[inline]
    pub(super) fn retire(&mut self, count: usize) {
        let count = count.min(self.done);
        self.done = self.done.wrapping_sub(count);
        for _ in 0..count {
            if let Some(mut ah) = self.requests.pop().and_then(|request| request.ah) {
                // SAFETY: The handle is live by the type invariant, and guarded by the same lock.
                add(unsafe { &mut ah.as_mut().users }, -1);
            }
        }
    }

    #[inline]
    fn clear(&mut self) {
        self.done = self.requests.len();
        self.retire(usize::MAX);
        self.segments.discard(usize::MAX);
        self.unreported = 0;
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct PostedReceive {
    pub(super) id: u64,
    pub(super) len: u32,
    pub(super) segments: u8,
    pub(super) bad_key: bool,
}

/// # Invariants
///
/// `segments` holds those of `requests`, in order. They are writable unless their request has
/// `bad_key`.
pub(super) struct ReceiveQueue {
    pub(super) requests: Ring<PostedReceive>,
    pub(super) segments: Ring<Segment>,
    pub(super) max_sge: u32,
    /// The requests that are complete, but hold their slots until they are polled.
    pub(super) unpolled: usize,
}

impl ReceiveQueue {
    #[inline]
    pub(super) fn new(depth: u32, max_sge: u32) -> Result<Self> {
        Ok(Self {
            requests: Ring::new(depth as usize)?,
            segments: Ring::new((depth as usize).saturating_mul(max_sge as usize))?,
            max_sge,
            unpolled: 0,
        })
    }

    /// Takes the oldest request, for its completion.
    #[inline]
    pub(super) fn take(&mut self) -> Option<PostedReceive> {
        let request = self.requests.pop()?;
        self.segments.discard(request.segments.into());
        self.unpolled = self.unpolled.wrapping_add(1);
        Some(request)
    }
}

pub(super) struct Qp {
    pub(super) raw: *mut sys::ib_qp,
    pub(super) device: DeviceId,
    pub(super) kind: QpKind,
    pub(super) cap: sys::ib_qp_cap,
    pub(super) signal_all: bool,
    pub(super) send: SendQueue,
    /// Has no room if there is an SRQ.
    pub(super) receive: ReceiveQueue,
    pub(super) srq: Option<u16>,
    pub(super) send_cq: u16,
    pub(super) receive_cq: u16,
    /// The events to report, one bit for each `enum ib_event_type`.
    pub(super) events: u32,
}

impl Qp {
    /// Returns the queue that this QP receives from.
    #[inline]
    pub(super) fn source<'a>(&'a mut self, srqs: &'a mut Table<Srq>) -> &'a mut ReceiveQueue {
        match self.srq.and_then(|srq| srqs.get_mut(srq)) {
            Some(srq) => &mut srq.queue,
            None => &mut self.receive,
        }
    }
}

pub(super) struct Srq {
    pub(super) device: DeviceId,
    pub(super) queue: ReceiveQueue,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Completion {
    pub(super) id: u64,
    /// The bytes received, or the send slots that polling this frees.
    pub(super) count: u32,
    pub(super) source_qpn: u32,
    pub(super) source_lid: u16,
    pub(super) qp: QpId,
    pub(super) pkey_index: u8,
    pub(super) path_bits: u8,
    /// The service level in the low four bits, and the flags below.
    pub(super) flags: u8,
    pub(super) status: Status,
}

impl Completion {
    pub(super) const SL: u8 = 0x0f;
    pub(super) const RECEIVE: u8 = 1 << 4;
    pub(super) const GRH: u8 = 1 << 5;
    pub(super) const SOLICITED: u8 = 1 << 6;

    #[inline]
    pub(super) fn receive(qp: QpId, id: u64, status: Status, len: u32, from: &Origin<'_>) -> Self {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        Self {
            id,
            count: len,
            source_qpn: from.qpn,
            source_lid: from.lid,
            qp,
            pkey_index: from.pkey_index,
            path_bits: from.path_bits,
            flags: Self::RECEIVE
                | (from.sl & Self::SL)
                | flag(from.grh.is_some(), Self::GRH)
                | flag(from.solicited, Self::SOLICITED),
            status,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Armed {
    No,
    Solicited,
    Any,
}

pub(super) struct Cq {
    pub(super) raw: *mut sys::ib_cq,
    pub(super) device: DeviceId,
    pub(super) entries: Ring<Completion>,
    pub(super) armed: Armed,
    /// Its completion handler is due.
    pub(super) fired: bool,
    pub(super) overrun: bool,
    pub(super) management: bool,
}

/// A handler that is due.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Notice {
    #[default]
    Nothing,
    Completion(u16),
    Overrun(u16),
    Qp(QpId),
}

/// # Invariants
///
/// - The `raw` pointer of every QP and CQ in the tables is live, as is a `registered` device.
/// - A completion's `id` is that of a request that was posted to its `qp`, or to that QP's SRQ,
///   and has left its queue. The QP is in the table.
pub(super) struct Tables<P> {
    devices: KBox<[Device; MAX_DEVICES]>,
    pub(super) qps: Table<Qp>,
    pub(super) cqs: Table<Cq>,
    pub(super) srqs: Table<Srq>,
    /// Has room for every notice at once.
    pub(super) notices: Ring<Notice>,
    pub(super) run_soon: bool,
    pub(super) run_after: Option<Delta>,
    /// Keeps this code out of modules that have no provider.
    provider: PhantomData<P>,
}

// SAFETY: The objects of the RDMA core that the pointers name may be used from any thread.
unsafe impl<P: Send> Send for Tables<P> {}

impl<P> Tables<P> {
    pub(super) fn new() -> Result<Self> {
        let devices = pin_init::init_array_from_fn(|_| Device::default());
        Ok(Self {
            devices: KBox::init(devices, GFP_KERNEL)?,
            qps: Table::new(MAX_QPS)?,
            cqs: Table::new(MAX_QPS)?,
            srqs: Table::new(MAX_QPS)?,
            notices: Ring::new(3 * usize::from(MAX_QPS))?,
            run_soon: false,
            run_after: None,
            provider: PhantomData,
        })
    }

    pub(super) fn device(&mut self, id: DeviceId) -> &mut Device {
        &mut self.devices[id.index()]
    }

    pub(super) fn statistics(&mut self, id: DeviceId) -> &mut Statistics {
        &mut self.device(id).statistics
    }

    /// Adds a completion to a CQ, and makes its handler due if it is armed for it.
    #[inline]
    pub(super) fn complete(&mut self, index: u16, completion: Completion) {
        let Some(cq) = self.cqs.get_mut(index) else {
            return;
        };
        if cq.overrun || !cq.entries.push(completion) {
            if !core::mem::replace(&mut cq.overrun, true) {
                let (device, depth) = (cq.device, cq.entries.len());
                self.device(device)
                    .misuse(fmt!("overrun of a CQ of {depth} entries"));
                self.notices.push(Notice::Overrun(index));
            }
            return;
        }
        let failed = completion.status != Status::Success;
        let urgent = failed || completion.flags & Completion::SOLICITED != 0;
        if cq.armed == Armed::Any || (cq.armed == Armed::Solicited && urgent) {
            cq.armed = Armed::No;
            if !core::mem::replace(&mut cq.fired, true) {
                self.notices.push(Notice::Completion(index));
            }
        }
        let device = cq.device;
        let statistics = self.statistics(device);
        add(&mut statistics.completions, 1);
        add(&mut statistics.error_completions, failed.into());
    }

    /// Drops every request, completion and event of a QP.
    pub(super) fn reset_qp(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        qp.send.clear();
        while qp.receive.take().is_some() {}
        let mut receives = 0usize;
        for cq in [qp.send_cq, qp.receive_cq] {
            let Some(cq) = self.cqs.get_mut(cq) else {
                continue;
            };
            cq.entries.retain(|entry| {
                let receive = entry.qp == id && entry.flags & Completion::RECEIVE != 0;
                receives = receives.wrapping_add(receive.into());
                entry.qp != id
            });
        }
        let source = qp.source(&mut self.srqs);
        source.unpolled = source.unpolled.saturating_sub(receives);
        qp.receive.unpolled = 0;
        qp.events = 0;
        self.notices.retain(|notice| *notice != Notice::Qp(id));
    }

    pub(super) fn remove_qp(&mut self, id: QpId) -> Option<KBox<Qp>> {
        self.reset_qp(id);
        self.qps.remove(id.0)
    }

    pub(super) fn remove_cq(&mut self, index: u16) -> Option<KBox<Cq>> {
        let due = [Notice::Completion(index), Notice::Overrun(index)];
        self.notices.retain(|notice| !due.contains(notice));
        self.cqs.remove(index)
    }
}
