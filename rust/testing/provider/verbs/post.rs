// SPDX-License-Identifier: GPL-2.0

//! The verbs of the data path: posting, polling and arming. [`Verbs`] states their contract.

#![allow(clippy::missing_safety_doc)]

use super::{objects::AhObject, Verbs};
use crate::{
    adapter::Adapter,
    attr::{DeviceAttr, QpKind, QpState, Segmentation, MAX_HEADERS},
    completion::Status,
    dma::{Segment, LOCAL_KEY},
    fault::Verb,
    queues::Queues,
    ring::Ring,
    tables::{add, Armed, Completion, PostedReceive, PostedSend, Qp, ReceiveQueue, Tables},
    Provider,
};
use core::ptr::NonNull;
use kernel::{error::from_result, prelude::*};

/// The error of a datagram without a usable address handle, and of nothing else.
const BAD_HANDLE: Error = EFAULT;

/// What a scatter-gather list amounts to.
struct Buffer {
    len: u32,
    segments: u8,
    bad_key: bool,
}

/// Appends a scatter-gather list to a ring, entirely or not at all.
///
/// # Safety
///
/// `list` must point to `count` entries if that is positive.
#[inline(always)]
unsafe fn append(
    ring: &mut Ring<Segment>,
    list: *const sys::ib_sge,
    count: c_int,
    max_sge: u32,
    dma_offset: usize,
) -> Result<Buffer> {
    let segments = u8::try_from(count)?;
    if u32::from(segments) > max_sge {
        return Err(EINVAL);
    }
    if ring.room() < segments.into() {
        return Err(ENOMEM);
    }
    let (mut len, mut bad_key) = (0u32, false);
    for index in 0..segments.into() {
        // SAFETY: By this function's contract the list has that many entries.
        let entry = unsafe { &*list.wrapping_add(index) };
        len = len.saturating_add(entry.length);
        bad_key |= entry.lkey != LOCAL_KEY;
        ring.push(Segment {
            address: (entry.addr as usize).wrapping_add(dma_offset),
            len: entry.length,
        });
    }
    Ok(Buffer {
        len,
        segments,
        bad_key,
    })
}

/// Checks the offloads that a send asks for, and returns its flags for them and how to cut it.
///
/// # Safety
///
/// `raw` must be a request that is being posted to `qp`.
#[inline]
unsafe fn offloads(
    qp: &Qp,
    device: &DeviceAttr,
    raw: *const sys::ib_send_wr,
) -> Result<(u8, Option<Segmentation>)> {
    if qp.kind != QpKind::Ud {
        return Err(EINVAL);
    }
    // SAFETY: A send on a datagram QP is the start of a `struct ib_ud_wr`.
    let request = unsafe { &*raw.cast::<sys::ib_ud_wr>() };
    let flags = match request.wr.send_flags & sys::IB_SEND_IP_CSUM {
        0 => 0,
        _ if !device.checksum => return Err(EINVAL),
        _ if device.checksum_needs_lso && !qp.segmenting => 0,
        _ => PostedSend::CHECKSUM,
    };
    if request.wr.opcode != sys::IB_WR_LSO {
        return Ok((flags, None));
    }
    let mut segmentation = Segmentation {
        headers: [0; MAX_HEADERS],
        len: request.hlen.try_into()?,
        size: request.mss.try_into()?,
    };
    let headers = segmentation
        .headers
        .get_mut(..segmentation.len.into())
        .ok_or(EINVAL)?;
    if !qp.segmenting || segmentation.size == 0 || headers.is_empty() || request.header.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: The request has `hlen` bytes at `header`, which the consumer lends for the call.
    unsafe {
        headers
            .as_mut_ptr()
            .copy_from(request.header.cast(), headers.len())
    };
    Ok((flags | PostedSend::SEGMENTED, Some(segmentation)))
}

/// Returns the first send of a chain that is longer than `limit`, or null.
///
/// # Safety
///
/// `request` must be null or start a chain that is being posted.
#[cold]
#[inline]
unsafe fn first_longer(mut request: *const sys::ib_send_wr, limit: u32) -> *const sys::ib_send_wr {
    // SAFETY: Each link of the chain is null or a live request.
    while let Some(send) = unsafe { request.as_ref() } {
        // SAFETY: A request's list has `num_sge` entries.
        let entry = |index| unsafe { &*send.sg_list.wrapping_add(index as usize) };
        let length = |index| u64::from(entry(index).length);
        if (0..send.num_sge).map(length).sum::<u64>() > limit.into() {
            break;
        }
        request = send.next;
    }
    request
}

/// Turns the outcome of a post into what the verb returns. `at` is the first request not taken.
///
/// # Safety
///
/// `bad` must be valid for writing.
#[inline]
unsafe fn finish<T>(outcome: Result, at: *const T, bad: *mut *const T) -> c_int {
    let Err(error) = outcome else {
        return 0;
    };
    // SAFETY: By this function's contract, `bad` is valid for writing.
    unsafe { bad.write(at) };
    error.to_errno()
}

impl<P: Provider> Verbs<P> {
    /// Queues one send. The caller passes on a request of the verb, and holds the lock.
    #[inline]
    unsafe fn queue_send(qp: &mut Qp, raw: *const sys::ib_send_wr, adapter: &Adapter<P>) -> Result {
        // SAFETY: The consumer lends the request for the call.
        let request = unsafe { &*raw };
        // SAFETY: Both members of the union are plain bits.
        let id = unsafe { sys::member!(ib_send_wr.wr_id).get(request) };
        let has = |flag: c_int| request.send_flags & flag != 0;
        let lso = request.opcode == sys::IB_WR_LSO;
        let is_send = request.opcode == sys::IB_WR_SEND || lso;
        if qp.send.requests.room() == 0 {
            return Err(ENOMEM);
        }
        if has(sys::IB_SEND_INLINE) {
            return Err(EINVAL);
        }
        let mut send = PostedSend {
            id,
            ..Default::default()
        };
        if qp.kind != QpKind::Rc {
            if !is_send {
                return Err(EINVAL);
            }
            // SAFETY: A send on a datagram QP is the start of a `struct ib_ud_wr`.
            let datagram = unsafe { &*raw.cast::<sys::ib_ud_wr>() };
            // Drivers of hardware read the handle while posting, whatever the state of the QP.
            // SAFETY: By the invariant of `Tables` the QP is live, and its PD never changes.
            let pd = unsafe { (*qp.raw).pd };
            // SAFETY: A handle that the consumer names is live, and its PD never changes.
            if datagram.ah.is_null() || unsafe { (*datagram.ah).pd } != pd {
                return Err(BAD_HANDLE);
            }
            send.ah = NonNull::new(AhObject::ours(datagram.ah));
            send.qpn = datagram.remote_qpn;
            send.qkey = datagram.remote_qkey;
            send.pkey_index = datagram.pkey_index;
        }
        let mut segmentation = None;
        if lso || has(sys::IB_SEND_IP_CSUM) {
            // SAFETY: The request is being posted to this QP.
            let asked = unsafe { offloads(qp, &adapter.attr, raw) }?;
            (send.flags, segmentation) = asked;
        }
        let (list, count, max_sge) = (request.sg_list, request.num_sge, qp.cap.max_send_sge);
        let ring = &mut qp.send.segments;
        // SAFETY: The list belongs to the request.
        let buffer = unsafe { append(ring, list, count, max_sge, adapter.dma_offset) }?;
        if segmentation.is_some() {
            qp.send.segmentations.push(segmentation);
        }

        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        send.len = buffer.len;
        send.segments = buffer.segments;
        // The core drains a QP with an RDMA write, so other opcodes fail only if they are reached.
        send.flags |= flag(!is_send, PostedSend::BAD_OPCODE)
            | flag(buffer.bad_key || buffer.len > 1 << 31, PostedSend::BAD_KEY)
            | flag(has(sys::IB_SEND_SOLICITED), PostedSend::SOLICITED)
            | flag(
                qp.signal_all || has(sys::IB_SEND_SIGNALED),
                PostedSend::SIGNALLED,
            );
        if let Some(mut ah) = send.ah {
            // SAFETY: The handle is live, and the lock is held.
            add(unsafe { &mut ah.as_mut().users }, 1);
        }
        // INVARIANT: The consumer keeps a send's buffer readable until it completes. `destroy_ah`
        // takes the handle out of any request that still names it.
        qp.send.requests.push(send);
        Ok(())
    }

    pub(crate) unsafe extern "C" fn post_send(
        qp: *mut sys::ib_qp,
        mut request: *const sys::ib_send_wr,
        bad: *mut *const sys::ib_send_wr,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        let outcome = adapter.with(|provider, tables| {
            let state = provider.query_qp(id).ok_or(EINVAL)?.state;
            let qp = tables.qps.get_mut(id.0).ok_or(EINVAL)?;
            let device = &mut tables.devices[adapter.id.index()];
            let (mut refused, mut refusal) = (core::ptr::null(), ENOMEM);
            if device.faults.verb.0 != Verb::None && !qp.kind.is_management() {
                // SAFETY: The consumer lends a chain of valid requests for the call.
                let next = |wr: *const sys::ib_send_wr| unsafe { (*wr).next.cast_const() };
                refused = device.refused([Verb::PostSend, Verb::SendChain], request, next);
            } else if device.faults.refuse_over != 0 && qp.kind == QpKind::Ud {
                // SAFETY: The consumer lends a chain of valid requests for the call.
                refused = unsafe { first_longer(request, device.faults.refuse_over) };
                refusal = EINVAL;
                add(
                    &mut device.statistics.failed_verbs,
                    (!refused.is_null()).into(),
                );
            }
            let mut outcome = match state {
                QpState::ReadyToSend | QpState::SendError | QpState::Error => Ok(()),
                _ => Err(EINVAL),
            };
            let mut taken = 0i64;
            while outcome.is_ok() && request != refused {
                // SAFETY: The consumer lends a chain of valid requests for the call.
                outcome = unsafe { Self::queue_send(qp, request, adapter) };
                if outcome.is_ok() {
                    // SAFETY: The consumer lends the whole chain until the post returns.
                    request = unsafe { (*request).next };
                    taken = taken.wrapping_add(1);
                }
            }
            if !refused.is_null() {
                outcome = outcome.and(Err(refusal));
            }
            let statistics = tables.statistics(adapter.id);
            add(&mut statistics.send_posts, 1);
            add(&mut statistics.send_wrs, taken);
            add(&mut statistics.failed_posts, outcome.is_err().into());
            if outcome == Err(BAD_HANDLE) {
                let device = tables.device(adapter.id);
                device.misuse(fmt!("a datagram has no address handle of its QP's PD"));
            }
            if taken != 0 {
                provider.doorbell(&mut Queues(tables), id);
            }
            outcome
        });
        // SAFETY: The consumer, or the core in its place, lends `bad` for writing.
        unsafe { finish(outcome, request, bad) }
    }

    /// Queues a chain of receives, leaving `chain` at the first that is not taken.
    ///
    /// The caller passes on the chain of the verb. `queue` picks the queue, or none to refuse all.
    /// No fault strikes the queue of a `management` QP.
    #[inline]
    unsafe fn queue_receives(
        adapter: &Adapter<P>,
        tables: &mut Tables<P>,
        chain: &mut *const sys::ib_recv_wr,
        management: impl FnOnce() -> bool,
        queue: impl FnOnce(&mut Tables<P>) -> Option<&mut ReceiveQueue>,
    ) -> Result {
        let mut taken = 0i64;
        let device = tables.device(adapter.id);
        let mut refused = core::ptr::null();
        if device.faults.verb.0 != Verb::None && !management() {
            // SAFETY: The chain is made of valid requests.
            let next = |request: *const sys::ib_recv_wr| unsafe { (*request).next.cast_const() };
            refused = device.refused([Verb::PostRecv, Verb::RecvChain], *chain, next);
        }
        let outcome = queue(tables).ok_or(EINVAL).and_then(|queue| {
            while *chain != refused {
                // SAFETY: The chain is made of valid requests, and `refused` is one or its end.
                let request = unsafe { &**chain };
                if queue.requests.room() <= queue.unpolled {
                    return Err(ENOMEM);
                }
                let (list, count, ring) = (request.sg_list, request.num_sge, &mut queue.segments);
                let (max_sge, offset) = (queue.max_sge, adapter.dma_offset);
                // SAFETY: The list belongs to the request.
                let buffer = unsafe { append(ring, list, count, max_sge, offset) }?;
                // INVARIANT: The consumer gives up a receive's buffer until it completes.
                queue.requests.push(PostedReceive {
                    // SAFETY: Both members of the union are plain bits.
                    id: unsafe { sys::member!(ib_recv_wr.wr_id).get(request) },
                    len: buffer.len,
                    segments: buffer.segments,
                    bad_key: buffer.bad_key,
                });
                (*chain, taken) = (request.next, taken.wrapping_add(1));
            }
            refused.is_null().then_some(()).ok_or(ENOMEM)
        });
        let statistics = tables.statistics(adapter.id);
        add(&mut statistics.recv_posts, 1);
        add(&mut statistics.recv_wrs, taken);
        add(&mut statistics.failed_posts, outcome.is_err().into());
        outcome
    }

    pub(crate) unsafe extern "C" fn post_recv(
        qp: *mut sys::ib_qp,
        mut request: *const sys::ib_recv_wr,
        bad: *mut *const sys::ib_recv_wr,
    ) -> c_int {
        // SAFETY: The core passes a live QP that `create_qp` made.
        let (adapter, id) = unsafe { Self::qp(qp) };
        let outcome = adapter.with(|provider, tables| {
            let state = provider.query_qp(id).ok_or(EINVAL)?.state;
            // SAFETY: The QP is live, and its number never changes.
            let management = || unsafe { (*qp).qp_num } < 2;
            // SAFETY: The consumer lends a chain of valid requests for the call.
            let outcome = unsafe {
                Self::queue_receives(adapter, tables, &mut request, management, |tables| {
                    let qp = tables.qps.get_mut(id.0)?;
                    (state != QpState::Reset && qp.srq.is_none()).then_some(&mut qp.receive)
                })
            };
            if state == QpState::Error {
                provider.doorbell(&mut Queues(tables), id);
            }
            outcome
        });
        // SAFETY: The consumer, or the core in its place, lends `bad` for writing.
        unsafe { finish(outcome, request, bad) }
    }

    pub(crate) unsafe extern "C" fn post_srq_recv(
        srq: *mut sys::ib_srq,
        mut request: *const sys::ib_recv_wr,
        bad: *mut *const sys::ib_recv_wr,
    ) -> c_int {
        // SAFETY: The core passes a live SRQ that `create_srq` made.
        let (adapter, index) = unsafe { Self::srq(srq) };
        // SAFETY: The consumer lends a chain of valid requests for the call.
        let outcome = adapter.with(|_, tables| unsafe {
            Self::queue_receives(
                adapter,
                tables,
                &mut request,
                || false,
                |tables| Some(&mut tables.srqs.get_mut(index)?.queue),
            )
        });
        // SAFETY: The consumer, or the core in its place, lends `bad` for writing.
        unsafe { finish(outcome, request, bad) }
    }

    #[inline]
    fn work_completion(entry: &Completion, qp: *mut sys::ib_qp) -> sys::ib_wc {
        let receive = entry.flags & Completion::RECEIVE != 0;
        let mut wc = sys::ib_wc {
            status: entry.status as u32,
            opcode: sys::IB_WC_SEND,
            qp,
            // SAFETY: Zero is valid for every field. Unlike `default`, this is inlined.
            ..unsafe { core::mem::zeroed() }
        };
        sys::member!(ib_wc.wr_id).set(&mut wc, entry.id);
        if entry.status != Status::Success {
            // These mean nothing on an error, so mislead whoever reads them.
            wc.opcode = if receive { 0x7f } else { 0xff };
            wc.byte_len = u32::MAX;
        } else if receive {
            wc.opcode = sys::IB_WC_RECV;
            wc.byte_len = entry.count;
            wc.src_qp = entry.source_qpn;
            wc.slid = entry.source_lid.into();
            wc.pkey_index = entry.pkey_index.into();
            wc.sl = entry.flags & Completion::SL;
            wc.dlid_path_bits = entry.path_bits;
            if entry.flags & Completion::GRH != 0 {
                wc.wc_flags = sys::IB_WC_GRH as c_int;
            }
            if entry.flags & Completion::VERIFIED != 0 {
                wc.wc_flags |= sys::IB_WC_IP_CSUM_OK as c_int;
            }
        }
        wc
    }

    pub(crate) unsafe extern "C" fn poll_cq(
        cq: *mut sys::ib_cq,
        room: c_int,
        out: *mut sys::ib_wc,
    ) -> c_int {
        // SAFETY: The core passes a live CQ that `create_cq` made.
        let (adapter, index) = unsafe { Self::cq(cq) };
        let poll = |_: &mut P, tables: &mut Tables<P>| {
            add(&mut tables.statistics(adapter.id).cq_polls, 1);
            let entries = &mut tables.cqs.get_mut(index).ok_or(EINVAL)?.entries;
            for polled in 0..room {
                let oldest = entries.pop();
                let found = oldest.and_then(|entry| Some((entry, tables.qps.get_mut(entry.qp.0)?)));
                let Some((entry, qp)) = found else {
                    return Ok(polled);
                };
                let wc = Self::work_completion(&entry, qp.raw);
                // SAFETY: The consumer lends room for `room` entries at `out`.
                unsafe { out.wrapping_add(polled as usize).write(wc) };
                if entry.flags & Completion::RECEIVE != 0 {
                    let source = qp.source(&mut tables.srqs);
                    source.unpolled = source.unpolled.saturating_sub(1);
                } else {
                    qp.send.retire(entry.count as usize);
                }
            }
            Ok(room.max(0))
        };
        from_result(|| adapter.with(poll))
    }

    pub(crate) unsafe extern "C" fn req_notify_cq(
        cq: *mut sys::ib_cq,
        flags: sys::ib_cq_notify_flags,
    ) -> c_int {
        // SAFETY: The core passes a live CQ that `create_cq` made.
        let (adapter, index) = unsafe { Self::cq(cq) };
        let arm = |_: &mut P, tables: &mut Tables<P>| {
            add(&mut tables.statistics(adapter.id).cq_arms, 1);
            let cq = tables.cqs.get_mut(index).ok_or(EINVAL)?;
            cq.armed = match flags & sys::IB_CQ_SOLICITED_MASK {
                sys::IB_CQ_SOLICITED if cq.armed != Armed::Any => Armed::Solicited,
                _ => Armed::Any,
            };
            let report = flags & sys::IB_CQ_REPORT_MISSED_EVENTS != 0;
            Ok((report && !cq.entries.is_empty()).into())
        };
        from_result(|| adapter.with(arm))
    }
}
