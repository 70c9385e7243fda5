// SPDX-License-Identifier: GPL-2.0

//! NAPI polling, and adaptive interrupt moderation through the kernel's DIM library.

use crate::{
    netdev::Netdev,
    skb::{Arrival, Merged, RxSkb},
};
use core::{marker::PhantomData, mem::offset_of};
use kernel::{
    prelude::*,
    ptr::project,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::{Opaque, ScopeGuard},
};
use kext::sync::{Wake, Waker};

/// Whom an [`Instance`] calls.
pub(crate) trait Handler {
    /// Receives packets within the poll's budget.
    ///
    /// # Safety
    ///
    /// `dev` is the live device for which the instance was made.
    unsafe fn poll(dev: *mut sys::net_device, poll: Poll<'_>) -> Finished<'_>;

    /// [`Napi::moderation`] has changed.
    ///
    /// # Safety
    ///
    /// `dev` is the live device for which the instance was made.
    unsafe fn moderation_advised(dev: *mut sys::net_device);
}

/// # Invariants
///
/// `napi` has been added to a device, or has been disabled for good.
#[repr(C)]
struct Inner {
    napi: Opaque<sys::napi_struct>,
    dim: Opaque<sys::dim>,
    /// DIM's latest advice: microseconds in the high half, frames in the low.
    advice: Atomic<u32>,
    index: usize,
    /// It serves the device's queues of that index.
    has_queues: bool,
}

// SAFETY: NAPI's state bits serialise the use of both C structures.
unsafe impl Send for Inner {}
// SAFETY: Any CPU may schedule the instance, and only the one that NAPI's state bits admit polls it.
unsafe impl Sync for Inner {}

impl Wake for Inner {
    #[inline]
    fn wake(&self) {
        // SAFETY: By the invariant the instance is added, or else it is disabled. A disabled one
        // looks scheduled, so it is left alone.
        unsafe { sys::napi_schedule(self.napi.get()) };
    }
}

impl Inner {
    /// The device that it was added to.
    #[inline]
    fn device(&self) -> *mut sys::net_device {
        // SAFETY: By the invariant the instance has been added, and only that writes the field.
        unsafe { (*self.napi.get()).dev }
    }

    fn dim_work(&self) -> *mut sys::work_struct {
        project!(mut self.dim.get(), .work)
    }

    /// # Safety
    ///
    /// Only the core may call this, for an [`Instance`] that was made with `H`.
    unsafe extern "C" fn poll<H: Handler>(napi: *mut sys::napi_struct, budget: c_int) -> c_int {
        // With no budget nothing may be received, and sends complete in the same queue.
        if budget <= 0 {
            return 0;
        }
        // SAFETY: `napi` starts an `Inner`, whose `Instance` waits for this call before it lets go.
        let inner = unsafe { &*napi.cast::<Self>() };
        let poll = Poll(inner, budget.unsigned_abs(), PhantomData);
        // SAFETY: By the invariant of `Instance`, its device outlives it.
        unsafe { H::poll(inner.device(), poll) }.0 as c_int
    }

    /// # Safety
    ///
    /// Only the workqueue may call this, for an [`Instance`] that was made with `H`.
    unsafe extern "C" fn advise<H: Handler>(work: *mut sys::work_struct) {
        let offset = offset_of!(Self, dim) + offset_of!(sys::dim, work);
        // SAFETY: The work is in the `dim` of an `Inner`, whose `Instance` waits for this call.
        let inner = unsafe { &*work.wrapping_byte_sub(offset).cast::<Self>() };
        let dim = inner.dim.get();
        // SAFETY: The mode of a `dim` never changes.
        let mode = unsafe { (*dim).mode };
        // SAFETY: DIM leaves its choice alone until we set it going again below.
        let profile = unsafe { (*dim).profile_ix };
        // SAFETY: DIM chose the profile from those that the mode has.
        let advice = unsafe { sys::net_dim_get_rx_moderation(mode, profile.into()) };
        let advice = (u32::from(advice.usec) << 16) | u32::from(advice.pkts);
        inner.advice.store(advice, Relaxed);
        let state = project!(mut dim, .state);
        // SAFETY: In this state DIM only reads the byte, and waits for this write.
        unsafe { state.write_volatile(sys::DIM_START_MEASURE as u8) };
        // SAFETY: By the invariant of `Instance`, its device outlives it.
        unsafe { H::moderation_advised(inner.device()) };
    }
}

/// One of a device's NAPI instances, which exist only while the device is up.
///
/// The device owns it, so a driver cannot end it without RTNL.
///
/// # Invariants
///
/// It is added to a device and enabled. It is dropped before that device is freed, under RTNL and,
/// if the device's operations need that, its instance lock.
pub(crate) struct Instance(Arc<Inner>);

/// Holds a device's instance lock, which the caller already has if its operations need it.
///
/// # Safety
///
/// `dev` is live until the result is dropped.
unsafe fn lock_instance(dev: *mut sys::net_device) -> impl Sized {
    // SAFETY: By this function's contract, the device is live.
    unsafe { sys::netdev_lock_ops_to_full(dev) };
    // SAFETY: The device is still live, and the raw pointer keeps the guard on this task.
    ScopeGuard::new_with_data(dev, |dev| unsafe { sys::netdev_unlock_full_to_ops(dev) })
}

impl Instance {
    /// Adds and enables an instance. If it `has_queues`, it gets the id and the settings of the last
    /// one with its index. Beside a provider, those belong to the provider's instances.
    ///
    /// # Safety
    ///
    /// The locks of the invariant are held, `dev` suits `H` and has no other instance with the
    /// index, and the caller keeps the invariant on dropping.
    pub(crate) unsafe fn new<H: Handler>(
        dev: &Netdev,
        index: usize,
        has_queues: bool,
    ) -> Result<Self> {
        let (tx_queues, rx_queues) = dev.max_queues();
        if has_queues && index >= tx_queues.min(rx_queues) {
            return Err(EINVAL);
        }
        let inner = init!(Inner {
            napi <- pin_init::init_zeroed(),
            dim <- pin_init::init_zeroed(),
            advice: Atomic::new(0),
            index,
            has_queues,
        });
        let this = Self(Arc::init(inner, GFP_KERNEL)?);
        let (dev, napi) = (dev.as_raw(), this.0.napi.get());
        // SAFETY: The work stays in place, and `drop` cancels it.
        unsafe { sys::sys_init_work(this.0.dim_work(), Some(Inner::advise::<H>)) };
        // SAFETY: By the invariant of `Netdev`, the device is live.
        let _locked = unsafe { lock_instance(dev) };
        if has_queues {
            // SAFETY: The structure is zeroed and stays in place until `drop` has deleted it. A
            // device has a NAPI configuration for each queue.
            unsafe {
                sys::netif_napi_add_config_locked(dev, napi, Some(Inner::poll::<H>), index as c_int)
            };
        } else {
            // SAFETY: The structure is zeroed and stays in place until `drop` has deleted it.
            unsafe { sys::netif_napi_add_locked(dev, napi, Some(Inner::poll::<H>)) };
        }
        // SAFETY: The instance has just been added, so it is disabled. We hold the lock.
        unsafe { sys::napi_enable_locked(napi) };
        // SAFETY: The caller holds RTNL, and `drop` unlinks the queues first.
        unsafe { this.link_queues(napi) };
        Ok(this)
    }

    /// # Safety
    ///
    /// RTNL is held, and `napi` is null or stays added until the queues are linked to another.
    unsafe fn link_queues(&self, napi: *mut sys::napi_struct) {
        if !self.0.has_queues {
            return;
        }
        for kind in [sys::NETDEV_QUEUE_TYPE_RX, sys::NETDEV_QUEUE_TYPE_TX] {
            // SAFETY: By the invariant the device is live, and `new` saw that it has these queues.
            unsafe {
                sys::netif_queue_set_napi(self.0.device(), self.0.index as c_uint, kind, napi)
            };
        }
    }

    /// Reports the interrupt of a receive queue as its own, if the queue has one.
    ///
    /// # Safety
    ///
    /// The locks of the invariant are held.
    pub(crate) unsafe fn share_irq(&self, queue: u32) {
        // SAFETY: By the invariant the instance is added, and those locks keep the queue's instance.
        unsafe { sys::sys_napi_share_irq(self.0.napi.get(), queue) };
    }

    pub(crate) fn handle(&self) -> Napi {
        Napi(self.0.clone())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the device is live.
        let _locked = unsafe { lock_instance(self.0.device()) };
        // SAFETY: By the invariant, RTNL is held.
        unsafe { self.link_queues(core::ptr::null_mut()) };
        // SAFETY: By the invariant, the instance is enabled.
        unsafe { sys::napi_disable_locked(self.0.napi.get()) };
        // SAFETY: The instance is disabled. Our own poll looks at the device after it completes,
        // with softirqs off, and deletion waits a grace period.
        unsafe { sys::netif_napi_del_locked(self.0.napi.get()) };
        // SAFETY: `new` initialised the work, and only a poll queues it.
        unsafe { sys::cancel_work_sync(self.0.dim_work()) };
    }
}

/// A driver's handle on a NAPI instance. Once that has ended, it schedules nothing.
#[derive(Clone)]
pub struct Napi(Arc<Inner>);

impl Napi {
    /// A handle with which an interrupt schedules a poll.
    pub fn waker(&self) -> Waker {
        self.0.clone()
    }

    /// Schedules a poll from a task. The poll may run before this returns, so the caller must hold
    /// no lock that it takes.
    ///
    /// With softirqs on, the poll would wait for `ksoftirqd`, and so would every packet that an
    /// interrupt announced meanwhile.
    pub fn kick(&self) {
        // SAFETY: This has no requirement on memory, and is undone below.
        unsafe { sys::local_bh_disable() };
        self.0.wake();
        // SAFETY: This task disabled softirqs above.
        unsafe { sys::local_bh_enable() };
    }

    /// The microseconds and frames that suit the traffic given to [`Poll::sample`].
    pub fn moderation(&self) -> (u16, u16) {
        let advice = self.0.advice.load(Relaxed);
        ((advice >> 16) as u16, advice as u16)
    }
}

/// The proof that a NAPI poll is running on this CPU.
pub struct Poll<'a>(&'a Inner, u32, PhantomData<*mut ()>);

/// The proof that one poll has been finished, and the work that it did.
pub struct Finished<'a>(u32, PhantomData<fn(&'a ()) -> &'a ()>);

impl<'a> Poll<'a> {
    /// Which of the device's instances is polling.
    #[inline]
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// The most packets that it may receive.
    #[inline]
    pub fn budget(&self) -> u32 {
        self.1
    }

    /// Whether a socket is polling, rather than waiting for an interrupt.
    #[inline]
    pub fn is_busy(&self) -> bool {
        let state = project!(self.0.napi.get(), .state);
        // SAFETY: The instance is live, and others change this word only atomically.
        let state = unsafe { state.read_volatile() };
        state & (1 << sys::NAPI_STATE_IN_BUSY_POLL) != 0
    }

    /// Ends a poll that received `work` packets. If the stack wants interrupts again it calls
    /// `rearm`, which returns whether to poll once more regardless.
    #[inline]
    pub fn finish(self, work: u32, rearm: impl FnOnce() -> bool) -> Finished<'a> {
        let (napi, work) = (self.0.napi.get(), work.min(self.budget()));
        if work < self.budget() {
            // SAFETY: A poll owns the instance until it is completed, and this consumes the poll.
            let wants_interrupts = unsafe { sys::napi_complete_done(napi, work as c_int) };
            if wants_interrupts && rearm() {
                self.0.wake();
            }
        }
        Finished(work, PhantomData)
    }

    /// A packet of `header` and `payload`, in a head with room for `room` bytes.
    #[inline(always)]
    pub fn packet(&mut self, room: u16, header: &[u8], payload: &[u8]) -> Option<RxSkb> {
        // SAFETY: `self` is the proof that a poll is running on this CPU.
        unsafe { RxSkb::new(self.0.napi.get(), room, header, payload) }
    }

    /// Hands a packet to the stack. One that lacks the device's link header is dropped.
    ///
    /// A `lone` one has nothing to merge with, and skips GRO unless it would overtake a packet.
    #[inline(always)]
    pub fn receive(&mut self, mut skb: RxSkb, arrival: Arrival, lone: bool) {
        let napi = self.0.napi.get();
        // SAFETY: The device outlives its polls, and the stack has the packet before this returns.
        if !unsafe { skb.arrive(self.0.device(), arrival) } {
            return;
        }
        let skb = skb.into_raw();
        // SAFETY: GRO's state belongs to the poll.
        let merging = unsafe { *sys::member!(napi_struct.gro_bitmask).of(napi) };
        // SAFETY: GRO's state belongs to the poll.
        let waiting = unsafe { *sys::member!(napi_struct.gro_rx_count).of(napi) };
        if lone && merging == 0 && waiting == 0 {
            // SAFETY: The packet is ours, and the instance is live.
            unsafe { sys::skb_mark_napi_id(skb, napi) };
            // SAFETY: The packet is ours to give, and a poll runs with softirqs off.
            unsafe { sys::netif_receive_skb(skb) };
        } else {
            // SAFETY: The packet is ours to give, and we are in this instance's poll.
            unsafe { sys::napi_gro_receive(napi, skb) };
        }
    }

    /// The longest packet that [`Self::receive_merged`] may be given: see [`Netdev::merge_limit`].
    pub fn merge_limit(&self) -> u16 {
        // SAFETY: The device outlives its polls.
        unsafe { Netdev::from_raw(self.0.device()) }.merge_limit()
    }

    /// Hands GRO a packet that stands for sound TCP segments. Its checksum field holds the sum of the
    /// pseudo-header.
    pub fn receive_merged(&mut self, mut skb: RxSkb, arrival: Arrival, merged: Merged) {
        // SAFETY: The device outlives its polls, and the stack has the packet before this returns.
        if unsafe { skb.arrive(self.0.device(), arrival) } && skb.set_merged(merged) {
            // SAFETY: The packet is ours to give, and we are in this instance's poll.
            unsafe { sys::napi_gro_receive(self.0.napi.get(), skb.into_raw()) };
        }
    }

    /// Has GRO pass on all that it holds, so that the next packet is joined to none of it.
    pub fn flush_gro(&mut self) {
        // SAFETY: GRO's state belongs to the poll.
        unsafe { sys::napi_gro_flush(self.0.napi.get(), false) };
    }

    /// The proof that softirqs are off.
    #[inline]
    pub fn reading(&self) -> &'a kext::rcu::Reading {
        // SAFETY: The core polls with softirqs off, and `'a` ends before the callback returns.
        unsafe { kext::rcu::Reading::assume() }
    }

    /// Gives DIM the running totals.
    pub fn sample(&mut self, events: u16, packets: u64, bytes: u64) {
        let mut sample = sys::dim_sample::default();
        // SAFETY: `dim_update_sample` writes only to the sample, which is a local variable.
        unsafe { sys::dim_update_sample(events, packets, bytes, &mut sample) };
        // SAFETY: Only the poll feeds this `dim`, and polls take turns.
        unsafe { sys::sys_net_dim(self.0.dim.get(), &sample) };
    }
}
