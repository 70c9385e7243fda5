// SPDX-License-Identifier: GPL-2.0

//! The verbs that create, change and destroy objects other than QPs. [`Verbs`] states their
//! contract.

#![allow(clippy::missing_safety_doc)]

use super::Verbs;
use crate::{
    adapter::{Adapter, Object},
    attr::{Address, MAX_CQ_DEPTH, MAX_QUEUE_DEPTH},
    fault::Verb,
    ring::Ring,
    tables::{
        add, Ah, Armed, Cq, DeviceId, PostedSend, QpId, ReceiveQueue, Srq, Statistics, Tables,
    },
    Provider,
};
use core::ptr::NonNull;
use kernel::{error::from_result, prelude::*};

/// Our part says whether the MAD layer owns the PD, and is guarded by the bus's lock.
pub(crate) type PdObject = Object<sys::ib_pd, bool>;
pub(crate) type AhObject = Object<sys::ib_ah, Ah>;
// Our part of these is the object's place in its table.
pub(crate) type CqObject = Object<sys::ib_cq, u16>;
pub(crate) type SrqObject = Object<sys::ib_srq, u16>;
pub(crate) type QpObject = Object<sys::ib_qp, QpId>;

impl<P> Tables<P> {
    /// Counts an object that comes or goes. Those of the MAD layer stay out of the statistics.
    pub(super) fn count(
        &mut self,
        device: DeviceId,
        change: i64,
        management: bool,
        live: impl FnOnce(&mut Statistics) -> &mut u64,
    ) {
        let device = self.device(device);
        add(&mut device.objects, change);
        if !management {
            add(live(&mut device.statistics), change);
        }
    }
}

impl<P: Provider> Verbs<P> {
    /// Returns the device of a CQ, and its place in its table.
    ///
    /// # Safety
    ///
    /// `cq` must have been made by [`Self::create_cq`], and be live for `'a`.
    #[inline]
    pub(crate) unsafe fn cq<'a>(cq: *mut sys::ib_cq) -> (&'a Adapter<P>, u16) {
        // SAFETY: By this function's contract, the core has passed it to one of our verbs.
        let adapter = unsafe { Adapter::owning(cq) };
        // SAFETY: `create_cq` wrote our part, which never changes.
        (adapter, unsafe { *CqObject::ours(cq) })
    }

    /// Returns the device of an SRQ, and its place in its table.
    ///
    /// # Safety
    ///
    /// `srq` must have been made by [`Self::create_srq`], and be live for `'a`.
    #[inline]
    pub(crate) unsafe fn srq<'a>(srq: *mut sys::ib_srq) -> (&'a Adapter<P>, u16) {
        // SAFETY: By this function's contract, the core has passed it to one of our verbs.
        let adapter = unsafe { Adapter::owning(srq) };
        // SAFETY: `create_srq` wrote our part, which never changes.
        (adapter, unsafe { *SrqObject::ours(srq) })
    }

    /// Returns the device of a QP, and its identifier.
    ///
    /// # Safety
    ///
    /// `qp` must have been made by [`Self::create_qp`], and be live for `'a`.
    #[inline]
    pub(crate) unsafe fn qp<'a>(qp: *mut sys::ib_qp) -> (&'a Adapter<P>, QpId) {
        // SAFETY: By this function's contract, the core has passed it to one of our verbs.
        let adapter = unsafe { Adapter::owning(qp) };
        // SAFETY: `create_qp` wrote our part, which never changes.
        (adapter, unsafe { *QpObject::ours(qp) })
    }

    pub(crate) unsafe extern "C" fn alloc_pd(pd: *mut sys::ib_pd, _: *mut sys::ib_udata) -> c_int {
        // SAFETY: The core passes a PD of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(pd) };
        from_result(|| {
            adapter.attempt(Verb::AllocPd)?;
            // SAFETY: The core passes a PD that it has just allocated.
            Ok(unsafe { Self::count_pd(pd, 1) })
        })
    }

    pub(crate) unsafe extern "C" fn dealloc_pd(
        pd: *mut sys::ib_pd,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a PD that it is about to free.
        unsafe { Self::count_pd(pd, -1) }
    }

    unsafe fn count_pd(pd: *mut sys::ib_pd, change: i64) -> c_int {
        // SAFETY: Both callers pass on the PD that the core gave to their verb.
        let adapter = unsafe { Adapter::<P>::owning(pd) };
        from_result(|| {
            adapter.with(|_, tables| {
                // SAFETY: Our part starts as false, and the lock that guards it is held.
                let management = unsafe { *PdObject::ours(pd) };
                // SAFETY: Nothing makes objects in a PD while it comes or goes, so this is stable.
                let users = unsafe { (*pd).usecnt.counter };
                if users != 0 {
                    let device = tables.device(adapter.id);
                    device.misuse(fmt!("a PD is freed before {users} of its objects"));
                    return Err(EBUSY);
                }
                tables.count(adapter.id, change, management, |live| &mut live.live_pd);
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn create_ah(
        ah: *mut sys::ib_ah,
        init: *mut sys::rdma_ah_init_attr,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a handle of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(ah) };
        // SAFETY: The core lends `init`, which it has filled in.
        let init = unsafe { &*init };
        // SAFETY: The attributes are lent with it.
        let attr = unsafe { &*init.ah_attr };
        // SAFETY: The core has named the PD of the handle.
        let management = PdObject::ours(unsafe { (*ah).pd });
        from_result(|| {
            let address = Address::from_c(attr)?;
            adapter.port(attr.port_num)?;
            // SAFETY: The core allocated an `AhObject`, which nothing else knows yet.
            unsafe { AhObject::ours(ah).write(Ah { address, users: 0 }) };
            adapter.with(|_, tables| {
                // SAFETY: The PD outlives the handle, and the lock is held.
                let management = unsafe { *management };
                if !management {
                    tables.device(adapter.id).attempt(Verb::CreateAh)?;
                    tables.statistics(adapter.id).last_ah_rate = address.static_rate.into();
                }
                tables.count(adapter.id, 1, management, |live| &mut live.live_ah);
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn query_ah(
        ah: *mut sys::ib_ah,
        out: *mut sys::rdma_ah_attr,
    ) -> c_int {
        // SAFETY: The core passes a handle of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(ah) };
        from_result(|| {
            adapter.with(|_, _| {
                // SAFETY: `create_ah` wrote our part, and the lock that guards it is held.
                let address = unsafe { (*AhObject::ours(ah)).address };
                // SAFETY: The core lends `out` for writing.
                unsafe { out.write(address.to_c()) };
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn destroy_ah(ah: *mut sys::ib_ah, _: u32) -> c_int {
        // SAFETY: The core passes a handle of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(ah) };
        let ours = AhObject::ours(ah);
        // SAFETY: The handle is live until this returns.
        let management = PdObject::ours(unsafe { (*ah).pd });
        from_result(|| {
            adapter.with(|_, tables| {
                // SAFETY: `create_ah` wrote our part, and the lock that guards it is held.
                let users = unsafe { (*ours).users };
                // SAFETY: The PD outlives the handle, and the lock is held.
                let management = unsafe { *management };
                if users != 0 {
                    let device = tables.device(adapter.id);
                    device.misuse(fmt!("an address handle is destroyed under {users} sends"));
                    for (_, qp) in tables.qps.iter_mut() {
                        qp.send.requests.retain(|send| {
                            if send.ah == NonNull::new(ours) {
                                send.ah = None;
                                send.flags |= PostedSend::BAD_OPCODE;
                            }
                            true
                        });
                    }
                }
                tables.count(adapter.id, -1, management, |live| &mut live.live_ah);
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn create_cq<UserData>(
        raw: *mut sys::ib_cq,
        init: *const sys::ib_cq_init_attr,
        _: *mut UserData,
    ) -> c_int {
        // SAFETY: The core passes a new object of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(raw) };
        // SAFETY: The core lends `init`, which it has filled in.
        let init = unsafe { &*init };
        from_result(|| {
            if init.flags != 0 {
                return Err(EOPNOTSUPP);
            }
            if !(1..=MAX_CQ_DEPTH).contains(&init.cqe) || init.comp_vector != 0 {
                return Err(EINVAL);
            }
            adapter.attempt(Verb::CreateCq)?;
            let cq = Cq {
                raw,
                device: adapter.id,
                entries: Ring::new(init.cqe as usize)?,
                armed: Armed::No,
                moderation: Default::default(),
                fired: false,
                overrun: false,
                management: false,
            };
            let mut cq = Some(KBox::new(cq, GFP_KERNEL)?);
            let index = adapter.with(|_, tables| {
                let index = tables.cqs.insert(&mut cq)?;
                tables.count(adapter.id, 1, false, |live| &mut live.live_cq);
                Ok(index)
            })?;
            // SAFETY: The core allocated a `CqObject`, which no consumer knows yet.
            unsafe { CqObject::ours(raw).write(index) };
            // SAFETY: No consumer knows the CQ yet, and its size is for the provider to set.
            unsafe { (*raw).cqe = init.cqe as c_int };
            Ok(0)
        })
    }

    pub(crate) unsafe extern "C" fn modify_cq(
        cq: *mut sys::ib_cq,
        count: u16,
        micros: u16,
    ) -> c_int {
        // SAFETY: The core passes a live CQ that `create_cq` made.
        let (adapter, index) = unsafe { Self::cq(cq) };
        let modify = |_: &mut P, tables: &mut Tables<P>| {
            tables.device(adapter.id).attempt(Verb::ModifyCq)?;
            let moderation = &mut tables.cqs.get_mut(index).ok_or(EINVAL)?.moderation;
            (moderation.count, moderation.micros) = (count, micros);
            let statistics = tables.statistics(adapter.id);
            add(&mut statistics.cq_modifies, 1);
            (statistics.last_cq_count, statistics.last_cq_period) = (count.into(), micros.into());
            Ok(0)
        };
        from_result(|| adapter.with(modify))
    }

    /// Ends a CQ's completion events, so that none restarts the poller that the core now stops.
    #[cfg(not(lacks = "pre_destroy_cq"))]
    pub(crate) unsafe extern "C" fn pre_destroy_cq(cq: *mut sys::ib_cq) -> c_int {
        // SAFETY: The core passes a live CQ that `create_cq` made.
        let (adapter, index) = unsafe { Self::cq(cq) };
        from_result(|| {
            adapter.with(|_, tables| {
                tables.cqs.get_mut(index).ok_or(EINVAL)?.fired = true;
                tables
                    .notices
                    .retain(|notice| *notice != crate::tables::Notice::Completion(index));
                Ok(())
            })?;
            adapter.bus.wait_for_handlers();
            Ok(0)
        })
    }

    pub(crate) unsafe extern "C" fn destroy_cq(
        cq: *mut sys::ib_cq,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a live CQ that `create_cq` made.
        let (adapter, index) = unsafe { Self::cq(cq) };
        from_result(|| {
            let _freed_outside_the_lock = adapter.with(|_, tables| {
                let cq = tables.remove_cq(index).ok_or(EINVAL)?;
                tables.count(adapter.id, -1, cq.management, |live| &mut live.live_cq);
                Ok(cq)
            })?;
            adapter.bus.wait_for_handlers();
            Ok(0)
        })
    }

    pub(crate) unsafe extern "C" fn create_srq(
        raw: *mut sys::ib_srq,
        init: *mut sys::ib_srq_init_attr,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a new object of one of our devices.
        let adapter = unsafe { Adapter::<P>::owning(raw) };
        // SAFETY: The core lends `init`, which it has filled in.
        let init = unsafe { &*init };
        from_result(|| {
            let max_sge = adapter.attr.max_srq_sge.ok_or(EOPNOTSUPP)?;
            if init.srq_type != sys::IB_SRQT_BASIC {
                return Err(EOPNOTSUPP);
            }
            let attr = &init.attr;
            if !(1..=MAX_QUEUE_DEPTH).contains(&attr.max_wr) || attr.max_sge > max_sge.into() {
                return Err(EINVAL);
            }
            adapter.attempt(Verb::CreateSrq)?;
            let srq = Srq {
                device: adapter.id,
                queue: ReceiveQueue::new(attr.max_wr, attr.max_sge)?,
            };
            let mut srq = Some(KBox::new(srq, GFP_KERNEL)?);
            adapter.with(|_, tables| {
                let index = tables.srqs.insert(&mut srq)?;
                // SAFETY: The core allocated an `SrqObject`, which no consumer knows yet.
                unsafe { SrqObject::ours(raw).write(index) };
                tables.count(adapter.id, 1, false, |live| &mut live.live_srq);
                Ok(0)
            })
        })
    }

    pub(crate) unsafe extern "C" fn destroy_srq(
        srq: *mut sys::ib_srq,
        _: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The core passes a live SRQ that `create_srq` made.
        let (adapter, index) = unsafe { Self::srq(srq) };
        from_result(|| {
            let _freed_outside_the_lock = adapter.with(|_, tables| {
                tables.count(adapter.id, -1, false, |live| &mut live.live_srq);
                Ok(tables.srqs.remove(index))
            })?;
            Ok(0)
        })
    }
}
