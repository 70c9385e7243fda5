// SPDX-License-Identifier: GPL-2.0

//! Multicast membership, through `ib_core`'s table, which RDMA-CM also reads.

use crate::{deadline::Deadline, port::Port, Device, Gid};
use kernel::{
    error::{from_err_ptr, to_result},
    new_spinlock,
    prelude::*,
    sync::SpinLock,
};
use kext::sync::Waker;

/// A group's record.
#[derive(Clone, Copy)]
pub struct Record(pub(crate) sys::ib_sa_mcmember_rec);

impl Record {
    /// The group's LID.
    pub fn lid(&self) -> u16 {
        u16::from_be(self.0.mlid)
    }

    /// The Q_Key.
    pub fn qkey(&self) -> u32 {
        u32::from_be(self.0.qkey)
    }

    /// The largest datagram in bytes, if the code is one that exists. Omni-Path adds the last two.
    pub fn mtu(&self) -> Option<u32> {
        match self.0.mtu {
            code @ 1..=6 => Some(128 << code),
            7 => Some(10240),
            _ => None,
        }
    }

    /// The traffic class.
    pub fn traffic_class(&self) -> u8 {
        self.0.traffic_class
    }

    /// The rate code.
    pub fn rate(&self) -> u8 {
        self.0.rate
    }

    /// Sets the rate code, which becomes the static rate of a handle made from the record.
    pub fn set_rate(&mut self, code: u8) {
        self.0.rate = code;
    }
}

/// What to join, and as whom.
pub struct Join<'a> {
    /// The group.
    pub group: Gid,
    /// Our GID.
    pub member: Gid,
    /// The partition.
    pub pkey: u16,
    /// The JoinState bits.
    pub state: u8,
    /// A group whose parameters this one must have. They let the SA create it.
    pub like: Option<&'a Record>,
}

#[pin_data]
struct Mailbox {
    #[pin]
    news: SpinLock<Option<Result<Record>>>,
    waker: Waker,
}

/// A join, and then the membership. Dropping it leaves, without waiting for the SA.
///
/// # Invariants
///
/// It owns `raw`, whose context is `mailbox`.
pub struct Membership {
    raw: *mut sys::ib_sa_multicast,
    mailbox: Pin<KBox<Mailbox>>,
    /// There until the first news.
    deadline: Option<Deadline>,
    _device: Device,
}

// SAFETY: Any task may free a membership.
unsafe impl Send for Membership {}

impl Membership {
    /// Sends a join, unless the port is already a member.
    pub fn new(port: &Port, join: &Join<'_>, waker: Waker) -> Result<Self> {
        let mailbox = pin_init!(Mailbox {
            news <- new_spinlock!(None),
            waker,
        });
        let mailbox = KBox::pin_init(mailbox, GFP_KERNEL)?;
        let mut record = sys::ib_sa_mcmember_rec {
            mgid: sys::ib_gid { raw: join.group },
            port_gid: sys::ib_gid { raw: join.member },
            pkey: join.pkey.to_be(),
            join_state: join.state,
            ..Default::default()
        };
        let mut components = sys::SYS_MCMEMBER_REC_MGID
            | sys::SYS_MCMEMBER_REC_PORT_GID
            | sys::SYS_MCMEMBER_REC_PKEY
            | sys::SYS_MCMEMBER_REC_JOIN_STATE;
        if let Some(Record(like)) = join.like {
            record = sys::ib_sa_mcmember_rec {
                qkey: like.qkey,
                mtu_selector: sys::IB_SA_EQ as u8,
                mtu: like.mtu,
                rate_selector: sys::IB_SA_EQ as u8,
                rate: like.rate,
                traffic_class: like.traffic_class,
                sl: like.sl,
                flow_label: like.flow_label,
                hop_limit: like.hop_limit,
                ..record
            };
            components |= sys::SYS_MCMEMBER_REC_QKEY
                | sys::SYS_MCMEMBER_REC_MTU_SELECTOR
                | sys::SYS_MCMEMBER_REC_MTU
                | sys::SYS_MCMEMBER_REC_RATE_SELECTOR
                | sys::SYS_MCMEMBER_REC_RATE
                | sys::SYS_MCMEMBER_REC_TRAFFIC_CLASS
                | sys::SYS_MCMEMBER_REC_SL
                | sys::SYS_MCMEMBER_REC_FLOW_LABEL
                | sys::SYS_MCMEMBER_REC_HOP_LIMIT;
        }
        let device = port.device();
        // SAFETY: The record is copied, and the mailbox outlives the membership.
        let raw = from_err_ptr(unsafe {
            sys::ib_sa_join_multicast(
                device.sa_client(),
                device.as_raw(),
                port.number(),
                &mut record,
                components.to_be(),
                kernel::bindings::GFP_KERNEL,
                Some(Self::report),
                core::ptr::from_ref(&*mailbox).cast_mut().cast(),
            )
        })?;
        Ok(Self {
            raw,
            mailbox,
            deadline: Some(Deadline::new()),
            _device: device.clone(),
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for a live `Membership`.
    unsafe extern "C" fn report(status: c_int, raw: *mut sys::ib_sa_multicast) -> c_int {
        // SAFETY: Freeing a membership waits for this call, during which the core leaves it alone.
        let membership = unsafe { &*raw };
        // SAFETY: By the invariant the context is a mailbox, which outlives the membership.
        let mailbox = unsafe { &*membership.context.cast::<Mailbox>() };
        *mailbox.news.lock() = Some(to_result(status).map(|()| Record(membership.rec)));
        mailbox.waker.wake();
        // Anything else would have the core free the membership.
        0
    }

    /// Takes the latest news: the record, the join's error, or `ENETRESET` if the SA may have
    /// forgotten us. The errors are those of a path query.
    pub fn news(&mut self) -> Option<Result<Record>> {
        let mut news = self.mailbox.news.lock().take();
        if news.is_none() && self.deadline.as_ref().is_some_and(Deadline::has_passed) {
            news = Some(Err(ETIMEDOUT));
        }
        if news.is_some() {
            self.deadline = None;
        }
        news
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // SAFETY: By the invariant the membership is ours, and this is not its callback.
        unsafe { sys::ib_sa_free_multicast(self.raw) }
    }
}

impl Port {
    /// Whether anything in this kernel has joined `group` on this port, or is joining it.
    pub fn knows_group(&self, group: Gid) -> bool {
        let (mut gid, mut record) = (sys::ib_gid { raw: group }, Default::default());
        let device = self.device().as_raw();
        // SAFETY: The port is live, and both structures are writable.
        unsafe { sys::ib_sa_get_mcmember_rec(device, self.number(), &mut gid, &mut record) == 0 }
    }
}
