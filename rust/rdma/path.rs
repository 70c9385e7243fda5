// SPDX-License-Identifier: GPL-2.0

//! Path queries to the subnet administrator.

use crate::{deadline::Deadline, port::Port, Gid};
use kernel::{
    error::to_result,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::atomic::{Atomic, AtomicFlag, Relaxed},
};
use kext::sync::Waker;

/// `ib_core` divides this among ten retries.
const TIMEOUT_MS: c_ulong = 2000;

/// A path record.
#[derive(Clone, Copy)]
pub struct Path(pub(crate) sys::sa_path_rec);

impl Path {
    /// Whether a handle for it would send datagrams as one for `other` does.
    pub fn leads_like(&self, other: &Self) -> bool {
        let header = |Self(it): &Self| (it.sl, it.hop_limit, it.traffic_class, it.flow_label);
        let way = |path: &Self| (path.gid(), path.lid(), path.rate(), header(path));
        way(self) == way(other)
    }

    /// The far end's LID, or that of the router to it.
    pub fn lid(&self) -> u32 {
        // SAFETY: The record is initialised, and only read.
        u32::from_be(unsafe { sys::sa_path_get_dlid((&raw const self.0).cast_mut()) })
    }

    /// The far end's GID.
    pub fn gid(&self) -> Gid {
        // SAFETY: Both members of the union are 16 plain bytes.
        unsafe { self.0.dgid.raw }
    }

    /// The service level.
    pub fn service_level(&self) -> u8 {
        self.0.sl
    }

    /// The rate code.
    pub fn rate(&self) -> u8 {
        self.0.rate
    }

    /// Sets the rate code, which becomes the static rate of whatever uses the path.
    pub fn set_rate(&mut self, code: u8) {
        self.0.rate = code;
    }
}

/// How a query names the far end of a path.
#[derive(Clone, Copy)]
pub enum Target {
    /// By its GID.
    Gid(Gid),
    /// By its LID, to learn which port has that.
    Lid(u32),
}

/// Which path is wanted.
pub struct Ends {
    /// Our GID.
    pub source: Gid,
    /// The peer.
    pub destination: Target,
    /// The partition.
    pub pkey: u16,
    /// The traffic class.
    pub traffic_class: u8,
}

struct Mailbox {
    answer: Option<Result<Path>>,
    waker: Waker,
}

kernel::sync::global_lock! {
    /// The mailbox of each [`Query`], by its id.
    ///
    /// The SA client calls back twice if an answer comes while the request is being sent again, and
    /// that send then fails. So a callback's context owns nothing: it is an id that is used once.
    // SAFETY: Only a `Query` and its callback take the lock, and `init` precedes the first `Port`.
    unsafe(uninit) static MAILBOXES: SpinLock<Option<RBTree<usize, Mailbox>>> = None;
}

/// Prepares for queries.
///
/// # Safety
///
/// No other call of this function is in progress.
pub(crate) unsafe fn init() {
    static DONE: AtomicFlag = AtomicFlag::new(false);

    if !DONE.xchg(true, Relaxed) {
        // SAFETY: `DONE` lets only the first call get here.
        unsafe { MAILBOXES.init() };
    }
}

fn with_mailboxes<R>(work: impl FnOnce(&mut RBTree<usize, Mailbox>) -> R) -> R {
    work(MAILBOXES.lock().get_or_insert_with(RBTree::new))
}

/// A query. Once it is dropped, its answer reaches nobody.
///
/// It is left to run out rather than cancelled, since `ib_sa_cancel_query` uses the request
/// after it has dropped the lock that keeps it. The device's removal waits for it.
pub struct Query {
    id: usize,
    deadline: Deadline,
}

impl Query {
    /// Asks. `EAGAIN` means that the SA's address is not known yet.
    pub fn new(port: &Port, ends: &Ends, waker: Waker) -> Result<Self> {
        static NEXT_ID: Atomic<usize> = Atomic::new(1);

        let (id, answer) = (NEXT_ID.fetch_add(1, Relaxed), None);
        let node = RBTreeNode::new(id, Mailbox { answer, waker }, GFP_KERNEL)?;
        with_mailboxes(|mailboxes| mailboxes.insert(node));
        let this = Self {
            id,
            deadline: Deadline::new(),
        };

        let (device, number) = (port.device(), port.number());
        // SAFETY: By the invariant of `Port`, the device is live and has this port.
        let omni_path = unsafe { sys::rdma_cap_opa_ah(device.as_raw(), number) };
        let mut record = sys::sa_path_rec {
            sgid: sys::ib_gid { raw: ends.source },
            pkey: ends.pkey.to_be(),
            traffic_class: ends.traffic_class,
            numb_path: 1,
            rec_type: if omni_path {
                sys::SA_PATH_REC_TYPE_OPA
            } else {
                sys::SA_PATH_REC_TYPE_IB
            },
            ..Default::default()
        };
        let destination = match ends.destination {
            Target::Gid(raw) => {
                record.dgid = sys::ib_gid { raw };
                sys::SYS_PATH_REC_DGID
            }
            Target::Lid(lid) => {
                // SAFETY: The record is writable, and its type says which member to write.
                unsafe { sys::sa_path_set_dlid(&mut record, lid) };
                sys::SYS_PATH_REC_DLID
            }
        };
        let components = destination
            | sys::SYS_PATH_REC_SGID
            | sys::SYS_PATH_REC_PKEY
            | sys::SYS_PATH_REC_TRAFFIC_CLASS
            | sys::SYS_PATH_REC_NUMB_PATH;
        // SAFETY: The device's SA client is registered, the record is copied, and the callback
        // does not follow its context.
        to_result(unsafe {
            sys::ib_sa_path_rec_get(
                device.sa_client(),
                device.as_raw(),
                number,
                &mut record,
                components.to_be(),
                TIMEOUT_MS,
                kernel::bindings::GFP_KERNEL,
                Some(Self::answered),
                core::ptr::without_provenance_mut(id),
                &mut core::ptr::null_mut(),
            )
        })?;
        Ok(this)
    }

    /// Keeps the first answer to a query that still exists. The SA client calls this in process
    /// context.
    ///
    /// # Safety
    ///
    /// `record` is null or readable.
    unsafe extern "C" fn answered(
        status: c_int,
        record: *mut sys::sa_path_rec,
        _count: sys::sys_path_count,
        context: *mut c_void,
    ) {
        // SAFETY: The SA client lends the record for this call, if there is one.
        let record = unsafe { record.as_ref() };
        let answer = to_result(status).and(record.copied().map(Path).ok_or(EIO));
        let waker = with_mailboxes(|mailboxes| {
            let mailbox = mailboxes.get_mut(&context.addr())?;
            mailbox.answer.get_or_insert(answer);
            Some(mailbox.waker.clone())
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// The answer, once there is one. Any refusal is `EINVAL`, and silence is `ETIMEDOUT`.
    pub fn answer(&self) -> Option<Result<Path>> {
        with_mailboxes(|mailboxes| mailboxes.get(&self.id)?.answer)
            .or_else(|| self.deadline.has_passed().then_some(Err(ETIMEDOUT)))
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        drop(with_mailboxes(|mailboxes| mailboxes.remove_node(&self.id)));
    }
}
