// SPDX-License-Identifier: GPL-2.0

//! Path queries to the subnet administrator.

use crate::{port::Port, Gid};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{Arc, SetOnce},
};
use kext::sync::Waker;

/// `ib_core` divides this among ten retries.
const TIMEOUT_MS: c_ulong = 2000;

/// A path record.
#[derive(Clone, Copy)]
pub struct Path(pub(crate) sys::sa_path_rec);

impl Path {
    /// The far end's LID, or that of the router to it.
    pub fn lid(&self) -> u32 {
        // SAFETY: The record is initialised, and only read.
        u32::from_be(unsafe { sys::sa_path_get_dlid((&raw const self.0).cast_mut()) })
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

/// Which path is wanted.
pub struct Ends {
    /// Our GID.
    pub source: Gid,
    /// The peer's.
    pub destination: Gid,
    /// The partition.
    pub pkey: u16,
    /// The traffic class.
    pub traffic_class: u8,
}

struct Mailbox {
    answer: SetOnce<Result<Path>>,
    waker: Waker,
}

/// A query. Once it is dropped, its answer reaches nobody.
///
/// It is left to run out rather than cancelled, since `ib_sa_cancel_query` uses the request
/// after it has dropped the lock that keeps it. The device's removal waits for it.
pub struct Query(Arc<Mailbox>);

impl Query {
    /// Asks. `EAGAIN` means that the SA's address is not known yet.
    pub fn new(port: &Port, ends: &Ends, waker: Waker) -> Result<Self> {
        let answer = SetOnce::new();
        let mailbox = Arc::new(Mailbox { answer, waker }, GFP_KERNEL)?;
        let (device, number) = (port.device(), port.number());
        // SAFETY: The port is live.
        let omni_path = unsafe { sys::rdma_cap_opa_ah(device.as_raw(), number) };
        let mut record = sys::sa_path_rec {
            sgid: sys::ib_gid { raw: ends.source },
            dgid: sys::ib_gid {
                raw: ends.destination,
            },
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
        let components = sys::SYS_PATH_REC_SGID
            | sys::SYS_PATH_REC_DGID
            | sys::SYS_PATH_REC_PKEY
            | sys::SYS_PATH_REC_TRAFFIC_CLASS
            | sys::SYS_PATH_REC_NUMB_PATH;
        let context = mailbox.clone().into_raw();
        // SAFETY: The record is copied. If the call succeeds, the callback runs exactly once and
        // takes over the reference in `context`; otherwise it never runs.
        unsafe {
            to_result(sys::ib_sa_path_rec_get(
                device.sa_client(),
                device.as_raw(),
                number,
                &mut record,
                components.to_be(),
                TIMEOUT_MS,
                kernel::bindings::GFP_KERNEL,
                Some(Self::answered),
                context.cast_mut().cast(),
                &mut core::ptr::null_mut(),
            ))
            .inspect_err(|_| drop(Arc::from_raw(context)))?;
        }
        Ok(Self(mailbox))
    }

    /// # Safety
    ///
    /// Only the SA client may call this, once for each query.
    unsafe extern "C" fn answered(
        status: c_int,
        record: *mut sys::sa_path_rec,
        _count: c_uint,
        context: *mut c_void,
    ) {
        // SAFETY: `new` gave this reference away, and the record is null or lent.
        let (mailbox, record) =
            unsafe { (Arc::<Mailbox>::from_raw(context.cast()), record.as_ref()) };
        mailbox
            .answer
            .populate(to_result(status).and(record.copied().map(Path).ok_or(EIO)));
        mailbox.waker.wake();
    }

    /// The answer, once there is one. Any refusal is `EINVAL`, and silence is `ETIMEDOUT`.
    pub fn answer(&self) -> Option<Result<Path>> {
        self.0.answer.copy()
    }
}
