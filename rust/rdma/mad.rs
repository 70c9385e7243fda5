// SPDX-License-Identifier: GPL-2.0

//! A management agent, for questions to the subnet administrator that `ib_core` has no call for.

use crate::{deadline::Deadline, port::Port};
use core::ptr::null_mut;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{Arc, SetOnce},
    types::ScopeGuard,
};
use kext::sync::Waker;

/// A management datagram.
pub type Mad = [u8; 256];

/// The length of the common, RMPP and SA headers.
const HEADERS: c_int = 56;

struct Mailbox {
    answer: SetOnce<Result<Mad>>,
    waker: Waker,
}

/// A question. Once it is dropped it runs out, and its answer reaches nobody.
pub struct Question(Arc<Mailbox>, Deadline);

impl Question {
    /// The answer, whatever its status, or `ETIMEDOUT`, once there is either.
    pub fn answer(&self) -> Option<Result<&Mad>> {
        match self.0.answer.as_ref() {
            Some(answer) => Some(answer.as_ref().map_err(|&error| error)),
            None => self.1.has_passed().then_some(Err(ETIMEDOUT)),
        }
    }
}

/// An agent on a port's general services queue pair. Dropping it cancels its questions.
///
/// # Invariants
///
/// It owns `raw`, an agent of `port`. Each send owns its handle, and a reference to a mailbox in
/// its first context. The MAD layer ends each send exactly once, whether it was answered, failed or
/// both, and only that end releases them.
pub struct Agent {
    raw: *mut sys::ib_mad_agent,
    port: Port,
}

// SAFETY: The MAD layer has its own locks for an agent, and any task may unregister one.
unsafe impl Send for Agent {}
// SAFETY: The MAD layer lets several tasks post on one agent at once.
unsafe impl Sync for Agent {}

impl Agent {
    /// Registers an agent that receives only the answers to its own questions.
    pub fn new(port: &Port) -> Result<Self> {
        let (device, kind) = (port.device().as_raw(), sys::IB_QPT_GSI);
        // SAFETY: The port is live, and the handlers need no context.
        let raw = from_err_ptr(unsafe {
            sys::ib_register_mad_agent(
                device,
                port.number(),
                kind,
                null_mut(),
                0,
                Some(Self::ended),
                Some(Self::answered),
                null_mut(),
                0,
            )
        })?;
        let port = port.clone();
        Ok(Self { raw, port })
    }

    /// A handle for the subnet manager, which the caller must destroy.
    fn manager(&self) -> Result<*mut sys::ib_ah> {
        let (device, number) = (self.port.device().as_raw(), self.port.number());
        let mut port = sys::ib_port_attr::default();
        // SAFETY: By the invariant of `Port`, the device is live and has this port.
        to_result(unsafe { sys::ib_query_port(device, number, &mut port) })?;
        let mut attr = sys::rdma_ah_attr {
            // SAFETY: By the invariant of `Port`, the device is live and has this port.
            type_: unsafe { sys::rdma_ah_find_type(device, number) },
            port_num: number,
            sl: port.sm_sl,
            ..Default::default()
        };
        // SAFETY: The structure is writable, and its type says which member to write.
        unsafe { sys::rdma_ah_set_dlid(&mut attr, port.sm_lid) };
        // A virtual function must send a global route header.
        // SAFETY: By the invariant of `Port`, the device is live and has this port.
        if unsafe { sys::rdma_is_grh_required(device, number) } {
            let prefix = u128::from(port.subnet_prefix) << 64;
            attr.ah_flags = sys::IB_AH_GRH as u8;
            attr.grh.dgid.raw = (prefix | u128::from(sys::SYS_SA_WELL_KNOWN_GUID)).to_be_bytes();
        }
        // SAFETY: By the invariant the agent is live, and its queue pair is fixed.
        let qp = unsafe { (*self.raw).qp };
        // SAFETY: The agent keeps its queue pair.
        let pd = unsafe { (*qp).pd };
        // SAFETY: The queue pair keeps its domain, and `attr` names a port of the same device.
        from_err_ptr(unsafe { sys::rdma_create_ah(pd, &mut attr, sys::RDMA_CREATE_AH_SLEEPABLE) })
    }

    /// Sends `request`, with a transaction id of our own, and waits up to two seconds.
    pub fn ask(&self, request: &Mad, waker: Waker) -> Result<Question> {
        let pkey_index = self.port.find_pkey(0xffff)?.ok_or(ENOENT)?.index;
        let answer = SetOnce::new();
        let mailbox = Arc::new(Mailbox { answer, waker }, GFP_KERNEL)?;
        // SAFETY: The handle is ours until a send owns it.
        let destroy = |ah| unsafe { sys::rdma_destroy_ah(ah, sys::RDMA_DESTROY_AH_SLEEPABLE) };
        let ah = ScopeGuard::new_with_data(self.manager()?, destroy);
        let (rest, flags) = (
            size_of::<Mad>() as c_int - HEADERS,
            kernel::bindings::GFP_KERNEL,
        );
        // SAFETY: By the invariant the agent is live, and the two lengths add up to a whole MAD.
        let raw = from_err_ptr(unsafe {
            sys::ib_create_send_mad(self.raw, 1, pkey_index, 0, HEADERS, rest, flags, 1)
        })?;
        // SAFETY: The send is ours until it is posted.
        let send = unsafe { &mut *raw };
        // SAFETY: Its buffer is a whole MAD, and is ours too.
        let mad = unsafe { &mut *send.mad.cast::<Mad>() };
        // SAFETY: By the invariant the agent is live, and its half of an id is fixed.
        let agent_id = unsafe { (*self.raw).hi_tid };
        let id = (u64::from(agent_id) << 32) | u64::from(kext::random_u32());
        *mad = *request;
        mad[8..16].copy_from_slice(&id.to_be_bytes());
        (send.ah, send.timeout_ms, send.retries) = (ah.dismiss(), 500, 3);
        send.context[0] = mailbox.clone().into_raw().cast_mut().cast();
        // SAFETY: The send is complete. Once it is posted, the MAD layer calls `ended` exactly once.
        if let Err(error) = to_result(unsafe { sys::ib_post_send_mad(raw, null_mut()) }) {
            // SAFETY: The MAD layer has not taken the send.
            drop(unsafe { Self::free(raw) });
            return Err(error);
        }
        Ok(Question(mailbox, Deadline::new()))
    }

    /// # Safety
    ///
    /// `send` was made by `ask`, and the MAD layer is done with it.
    unsafe fn free(send: *mut sys::ib_mad_send_buf) -> Arc<Mailbox> {
        // SAFETY: By this function's contract, the send is live and ours.
        let sys::ib_mad_send_buf { ah, context, .. } = unsafe { *send };
        // SAFETY: By the invariant, the send owns a reference to a mailbox in its first context.
        let mailbox = unsafe { Arc::from_raw(context[0].cast()) };
        // SAFETY: By the invariant the send owns its handle, and the HCA is done with it.
        unsafe { sys::rdma_destroy_ah(ah, sys::RDMA_DESTROY_AH_SLEEPABLE) };
        // SAFETY: The send is ours. It goes last, because it is what keeps the agent.
        unsafe { sys::ib_free_send_mad(send) };
        mailbox
    }

    /// # Safety
    ///
    /// Only the MAD layer may call this, in process context, when a send of `ask` is over.
    unsafe extern "C" fn ended(_: *mut sys::ib_mad_agent, end: *mut sys::ib_mad_send_wc) {
        // SAFETY: The MAD layer lends the completion for this call.
        let send = unsafe { (*end).send_buf };
        // SAFETY: Only `ask` sends on this agent, and the MAD layer is done with a send that ends.
        let mailbox = unsafe { Self::free(send) };
        // An answer comes before the end, and is kept.
        mailbox.answer.populate(Err(ETIMEDOUT));
        mailbox.waker.wake();
    }

    /// # Safety
    ///
    /// Only the MAD layer may call this, with a message that is ours to free.
    unsafe extern "C" fn answered(
        _: *mut sys::ib_mad_agent,
        send: *mut sys::ib_mad_send_buf,
        received: *mut sys::ib_mad_recv_wc,
    ) {
        if !send.is_null() {
            let buffer = kernel::ptr::project!(received, .recv_buf);
            // SAFETY: The message is ours until it is freed below, and this points to it.
            let mad = unsafe { *sys::member!(ib_mad_recv_buf.mad).of(buffer) }.cast::<Mad>();
            // SAFETY: A receive buffer is at least a whole MAD.
            let mad = unsafe { *mad };
            // SAFETY: The MAD layer ends a send only after it has delivered the answer.
            let mailbox = unsafe { (*send).context[0] }.cast::<Mailbox>();
            // SAFETY: By the invariant, the send holds the mailbox until it ends.
            unsafe { &*mailbox }.answer.populate(Ok(mad));
        }
        // SAFETY: By this function's contract, the message is ours to free.
        unsafe { sys::ib_free_recv_mad(received) };
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: By the invariant the agent is ours. This waits for both handlers.
        unsafe { sys::ib_unregister_mad_agent(self.raw) }
    }
}
