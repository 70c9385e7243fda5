// SPDX-License-Identifier: GPL-2.0

//! The devices and queues of a bus. All of it is guarded by the bus's lock.

mod event;
mod fault;
pub(crate) mod netdev;

use crate::{
    attr::{Address, QpKind, Segmentation},
    completion::{Origin, Status},
    dma::Segment,
    fault::Faults,
    ring::{Ring, Table},
    time::{Time, NEVER},
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    fmt,
    prelude::*,
    time::{Instant, Monotonic},
};

/// The most devices on a bus.
pub const MAX_DEVICES: usize = 16;

/// The most QPs on a bus. The same limit applies to CQs and to SRQs.
pub const MAX_QPS: u16 = 8192;

/// The most scatter-gather entries of the sends that one QP has yet to carry out.
///
/// Sends leave promptly, so a deep queue need not have room for its worst case.
const MAX_SEND_SEGMENTS: usize = 16384;

/// The most completions that are held on a bus. One more releases the oldest.
const MAX_HELD: usize = 16384;

/// Further misuses of a device are only counted.
const LOGGED_MISUSES: u64 = 10;

/// Names a QP on a bus.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpId(pub(crate) u16);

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
    /// Calls that set a CQ's moderation.
    pub cq_modifies: u64,
    /// The count of completions that the newest of them set.
    pub last_cq_count: u64,
    /// The period that it set, in microseconds.
    pub last_cq_period: u64,
    /// Calls that read an entry of a P_Key table.
    pub pkey_queries: u64,
    /// Calls that a fault made fail.
    pub failed_verbs: u64,
    /// Completions that a fault held.
    pub held_completions: u64,
    /// Completion events that a fault lost.
    pub lost_events: u64,
    /// Calls of a completion handler in a hard interrupt.
    pub hard_irq_events: u64,
    /// QPs that were made with `IB_QP_CREATE_NETIF_QP`.
    pub netif_qps: u64,
    /// Resets of a QP that a fault made wait.
    pub held_resets: u64,
    /// Packets that the adapter's own IPoIB data path took to send.
    pub netdev_sends: u64,
    /// Those among them that rang its doorbell.
    pub netdev_doorbells: u64,
    /// Transmit timeouts that it was told of.
    pub netdev_timeouts: u64,
    /// Network devices that have it.
    pub live_netdev: u64,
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
pub(crate) fn add(counter: &mut u64, amount: i64) {
    *counter = counter.wrapping_add_signed(amount);
}

#[derive(Default)]
pub(crate) struct Device {
    /// Some device has this number.
    pub(crate) taken: bool,
    /// Set while the core can take the device's events.
    pub(crate) registered: Option<NonNull<sys::ib_device>>,
    /// Every live object, the MAD layer's too.
    pub(crate) objects: u64,
    pub(crate) warn_on_misuse: bool,
    pub(crate) statistics: Statistics,
    pub(crate) faults: Faults,
}

impl Device {
    /// Reports that a consumer broke a rule of the verbs, which hardware would punish silently.
    #[cold]
    #[inline]
    pub(crate) fn misuse(&mut self, what: fmt::Arguments<'_>) {
        add(&mut self.statistics.misuses, 1);
        if self.statistics.misuses <= LOGGED_MISUSES {
            pr_err!("misuse of the verbs: {}\n", what);
            kernel::warn_on!(self.warn_on_misuse);
        }
    }
}

/// A device's number, which is below [`MAX_DEVICES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceId(u8);

impl DeviceId {
    #[inline]
    pub(crate) fn new(index: usize) -> Option<Self> {
        (index < MAX_DEVICES).then_some(Self(index as u8))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % MAX_DEVICES
    }
}

/// Our part of an address handle.
pub(crate) struct Ah {
    pub(crate) address: Address,
    /// The sends that name it and still hold their slots.
    pub(crate) users: u64,
}

/// A send, from its post until the completion that covers it is polled.
#[derive(Clone, Copy, Default)]
pub(crate) struct PostedSend {
    pub(crate) id: u64,
    pub(crate) ah: Option<NonNull<Ah>>,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) len: u32,
    pub(crate) pkey_index: u16,
    pub(crate) segments: u8,
    pub(crate) flags: u8,
}

impl PostedSend {
    pub(crate) const SIGNALLED: u8 = 1 << 0;
    pub(crate) const SOLICITED: u8 = 1 << 1;
    pub(crate) const BAD_KEY: u8 = 1 << 2;
    pub(crate) const BAD_OPCODE: u8 = 1 << 3;
    pub(crate) const CHECKSUM: u8 = 1 << 4;
    pub(crate) const SEGMENTED: u8 = 1 << 5;
}

/// # Invariants
///
/// - The first `done` requests have been carried out. `segments` holds those of the others, in
///   order, and they are readable unless their request has `BAD_KEY` or `BAD_OPCODE`.
/// - A request's `ah` is live, and counts the request among its users.
pub(crate) struct SendQueue {
    pub(crate) requests: Ring<PostedSend>,
    pub(crate) segments: Ring<Segment>,
    /// One for each request that is `SEGMENTED` and not carried out.
    pub(crate) segmentations: Ring<Option<Segmentation>>,
    pub(crate) done: usize,
    /// The requests carried out since the last one that made a completion.
    pub(crate) unreported: u32,
}

impl SendQueue {
    #[inline]
    pub(crate) fn new(depth: u32, max_sge: u32, segmenting: bool) -> Result<Self> {
        let segments = (depth as usize).saturating_mul(max_sge as usize);
        Ok(Self {
            requests: Ring::new(depth as usize)?,
            segments: Ring::new(segments.min(MAX_SEND_SEGMENTS.max(depth as usize)))?,
            segmentations: Ring::new(if segmenting { depth as usize } else { 0 })?,
            done: 0,
            unreported: 0,
        })
    }

    /// Frees the slots of up to `count` requests that have been carried out.
    #[inline]
    pub(crate) fn retire(&mut self, count: usize) {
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
        self.segmentations.discard(usize::MAX);
        self.unreported = 0;
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PostedReceive {
    pub(crate) id: u64,
    pub(crate) len: u32,
    pub(crate) segments: u8,
    pub(crate) bad_key: bool,
}

/// # Invariants
///
/// `segments` holds those of `requests`, in order. They are writable unless their request has
/// `bad_key`.
pub(crate) struct ReceiveQueue {
    pub(crate) requests: Ring<PostedReceive>,
    pub(crate) segments: Ring<Segment>,
    pub(crate) max_sge: u32,
    /// The requests that are complete, but hold their slots until they are polled.
    pub(crate) unpolled: usize,
}

impl ReceiveQueue {
    #[inline]
    pub(crate) fn new(depth: u32, max_sge: u32) -> Result<Self> {
        Ok(Self {
            requests: Ring::new(depth as usize)?,
            segments: Ring::new((depth as usize).saturating_mul(max_sge as usize))?,
            max_sge,
            unpolled: 0,
        })
    }

    /// Takes the oldest request, for its completion.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<PostedReceive> {
        let request = self.requests.pop()?;
        self.segments.discard(request.segments.into());
        self.unpolled = self.unpolled.wrapping_add(1);
        Some(request)
    }
}

pub(crate) struct Qp {
    pub(crate) raw: *mut sys::ib_qp,
    pub(crate) device: DeviceId,
    pub(crate) kind: QpKind,
    pub(crate) qpn: u32,
    /// It was made with `IB_QP_CREATE_IPOIB_UD_LSO`.
    pub(crate) segmenting: bool,
    /// It was made with `IB_QP_CREATE_NETDEV_USE`.
    pub(crate) for_netdev: bool,
    /// The open network device that sends and receives in its name.
    pub(crate) netdev: Option<KBox<netdev::Netdev>>,
    pub(crate) cap: sys::ib_qp_cap,
    pub(crate) signal_all: bool,
    pub(crate) send: SendQueue,
    /// Has no room if there is an SRQ.
    pub(crate) receive: ReceiveQueue,
    pub(crate) srq: Option<u16>,
    pub(crate) send_cq: u16,
    pub(crate) receive_cq: u16,
    /// The events to report, one bit for each `enum ib_event_type`.
    pub(crate) events: u32,
    /// They wait for a fault to end, and no notice is queued for them.
    pub(crate) events_held: bool,
}

impl Qp {
    /// Returns the queue that this QP receives from.
    #[inline]
    pub(crate) fn source<'a>(&'a mut self, srqs: &'a mut Table<Srq>) -> &'a mut ReceiveQueue {
        match self.srq.and_then(|srq| srqs.get_mut(srq)) {
            Some(srq) => &mut srq.queue,
            None => &mut self.receive,
        }
    }
}

pub(crate) struct Srq {
    pub(crate) device: DeviceId,
    pub(crate) queue: ReceiveQueue,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    /// The bytes received, or the send slots that polling this frees.
    pub(crate) count: u32,
    pub(crate) source_qpn: u32,
    pub(crate) source_lid: u16,
    pub(crate) qp: QpId,
    pub(crate) pkey_index: u8,
    pub(crate) path_bits: u8,
    /// The service level in the low four bits, and the flags below.
    pub(crate) flags: u8,
    pub(crate) status: Status,
}

impl Completion {
    pub(crate) const SL: u8 = 0x0f;
    pub(crate) const RECEIVE: u8 = 1 << 4;
    pub(crate) const GRH: u8 = 1 << 5;
    pub(crate) const SOLICITED: u8 = 1 << 6;
    pub(crate) const VERIFIED: u8 = 1 << 7;

    #[inline]
    pub(crate) fn receive(qp: QpId, id: u64, status: Status, len: u32, from: &Origin<'_>) -> Self {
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
                | flag(from.verified, Self::VERIFIED)
                | flag(from.solicited, Self::SOLICITED),
            status,
        }
    }
}

/// A completion that has yet to reach its CQ.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    pub(crate) completion: Completion,
    cq: u16,
    until: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Armed {
    No,
    Solicited,
    Any,
}

/// An armed CQ's event waits for `count` completions, but only for `micros` after the first.
///
/// A count of zero is never reached, and a period of zero turns moderation off.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moderation {
    pub(crate) count: u16,
    pub(crate) micros: u16,
    /// The completions that the next event stands for.
    pending: u16,
    /// When that event is due, if there are any.
    until: Time,
    /// The CQ is in [`Tables::moderated`].
    listed: bool,
}

pub(crate) struct Cq {
    pub(crate) raw: *mut sys::ib_cq,
    pub(crate) device: DeviceId,
    pub(crate) entries: Ring<Completion>,
    pub(crate) armed: Armed,
    pub(crate) moderation: Moderation,
    /// Its completion handler is due, or is never to be called again.
    pub(crate) fired: bool,
    pub(crate) overrun: bool,
    pub(crate) management: bool,
}

/// A handler that is due.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Notice {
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
///   and has left its queue. The QP is in the table. This goes for held completions too.
pub(crate) struct Tables<P> {
    pub(crate) devices: KBox<[Device; MAX_DEVICES]>,
    pub(crate) qps: Table<Qp>,
    pub(crate) cqs: Table<Cq>,
    pub(crate) srqs: Table<Srq>,
    /// Has room for every notice at once.
    pub(crate) notices: Ring<Notice>,
    pub(crate) arrivals: netdev::Arrivals,
    pub(crate) run_soon: bool,
    pub(crate) epoch: Instant<Monotonic>,
    /// Nothing is due before this.
    pub(crate) alarm: Time,
    /// The timer has yet to be set for it.
    pub(crate) alarm_moved: bool,
    /// The CQs whose event may be waiting for its period to end.
    pub(crate) moderated: Ring<u16>,
    pub(crate) held: Ring<Held>,
    /// Some device has a fault that holds completions.
    pub(crate) holding: bool,
    /// Some device has handlers called in a hard interrupt.
    pub(crate) hard_irq: bool,
    /// Keeps this code out of modules that have no provider.
    provider: PhantomData<P>,
}

// SAFETY: The objects of the RDMA core that the pointers name may be used from any thread.
unsafe impl<P: Send> Send for Tables<P> {}

impl<P> Tables<P> {
    pub(crate) fn new() -> Result<Self> {
        let devices = pin_init::init_array_from_fn(|_| Device::default());
        Ok(Self {
            devices: KBox::init(devices, GFP_KERNEL)?,
            qps: Table::new(MAX_QPS)?,
            cqs: Table::new(MAX_QPS)?,
            srqs: Table::new(MAX_QPS)?,
            notices: Ring::new(3 * usize::from(MAX_QPS))?,
            arrivals: netdev::Arrivals::new()?,
            run_soon: false,
            epoch: Instant::now(),
            alarm: NEVER,
            alarm_moved: false,
            moderated: Ring::new(MAX_QPS.into())?,
            held: Ring::new(MAX_HELD)?,
            holding: false,
            hard_irq: false,
            provider: PhantomData,
        })
    }

    pub(crate) fn device(&mut self, id: DeviceId) -> &mut Device {
        &mut self.devices[id.index()]
    }

    pub(crate) fn statistics(&mut self, id: DeviceId) -> &mut Statistics {
        &mut self.device(id).statistics
    }

    /// Drops every request, completion and event of a QP.
    pub(crate) fn reset_qp(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        qp.send.clear();
        while qp.receive.take().is_some() {}
        let mut receives = 0usize;
        let mut keep = |entry: &Completion| {
            let receive = entry.qp == id && entry.flags & Completion::RECEIVE != 0;
            receives = receives.wrapping_add(receive.into());
            entry.qp != id
        };
        for cq in [qp.send_cq, qp.receive_cq] {
            if let Some(cq) = self.cqs.get_mut(cq) {
                cq.entries.retain(|entry| keep(entry));
            }
        }
        self.held.retain(|held| keep(&held.completion));
        let source = qp.source(&mut self.srqs);
        source.unpolled = source.unpolled.saturating_sub(receives);
        qp.receive.unpolled = 0;
        (qp.events, qp.events_held) = (0, false);
        self.notices.retain(|notice| *notice != Notice::Qp(id));
    }

    pub(crate) fn remove_qp(&mut self, id: QpId) -> Option<KBox<Qp>> {
        self.reset_qp(id);
        self.qps.remove(id.0)
    }

    pub(crate) fn remove_cq(&mut self, index: u16) -> Option<KBox<Cq>> {
        let due = [Notice::Completion(index), Notice::Overrun(index)];
        self.notices.retain(|notice| !due.contains(notice));
        self.moderated.retain(|other| *other != index);
        self.cqs.remove(index)
    }
}
