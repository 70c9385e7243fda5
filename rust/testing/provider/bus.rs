// SPDX-License-Identifier: GPL-2.0

//! The lock and the context that a provider's adapters share.

use crate::{
    queues::Queues,
    tables::{add, Notice, Tables},
    Provider,
};
use core::ffi::c_void;
use kernel::{
    container_of,
    interrupt::local_interrupt_disable,
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
    types::Opaque,
};

struct Inner<P> {
    provider: P,
    tables: Tables<P>,
    /// The tasklet will run, or is running and will look for more to do before it returns.
    scheduled: bool,
    stopped: bool,
}

/// A provider and the queues of its adapters.
///
/// The provider runs in a tasklet, because that runs once in each round of softirqs. Consumers'
/// NAPI polls therefore get a turn after each batch, which stands in for the rate of a link. A BH
/// work item that queues itself again runs many times in a row, and overruns receive queues.
///
/// Creating and dropping a bus may sleep.
///
/// # Invariants
///
/// `tasklet` and `timer` are initialised, with the functions below as their callbacks.
#[pin_data(PinnedDrop)]
pub struct Bus<P: Provider> {
    #[pin]
    inner: SpinLockIrq<Inner<P>>,
    /// Held, outside `inner`, while consumers' handlers are called.
    #[pin]
    calling: SpinLockIrq<()>,
    #[pin]
    tasklet: Opaque<sys::tasklet_struct>,
    #[pin]
    timer: Opaque<sys::hrtimer>,
}

// SAFETY: A tasklet and a timer may be started and stopped from any thread, and `P` is `Send`.
unsafe impl<P: Provider> Send for Bus<P> {}
// SAFETY: Any CPU may start the tasklet and the timer, and everything else is behind a lock.
unsafe impl<P: Provider> Sync for Bus<P> {}

/// A call of a consumer's handler.
enum Call {
    Completion(*mut sys::ib_cq),
    Overrun(*mut sys::ib_cq),
    Qp(*mut sys::ib_qp, u32),
}

impl<P: Provider> Bus<P> {
    /// Creates a bus with no devices.
    pub fn new(provider: P) -> Result<Arc<Self>> {
        let inner = Inner {
            provider,
            tables: Tables::new()?,
            scheduled: false,
            stopped: false,
        };
        let bus = pin_init!(Self {
            inner <- new_spinlock_irq!(inner),
            calling <- new_spinlock_irq!(()),
            // SAFETY: `ffi_init` gives a slot that is valid for writing and will not move.
            tasklet <- Opaque::ffi_init(|slot| unsafe {
                sys::tasklet_setup(slot, Some(Self::tasklet))
            }),
            // SAFETY: `ffi_init` gives a slot that is valid for writing and will not move.
            timer <- Opaque::ffi_init(|slot| unsafe {
                sys::hrtimer_setup(
                    slot,
                    Some(Self::timer),
                    sys::CLOCK_MONOTONIC as i32,
                    sys::HRTIMER_MODE_REL,
                )
            }),
        });
        Arc::pin_init(bus, GFP_KERNEL)
    }

    /// Calls `f` under the lock, with interrupts off. Any context.
    #[inline]
    pub fn with<R>(&self, f: impl FnOnce(&mut P, &mut Queues<'_, P>) -> R) -> R {
        let inner = &mut *self.inner.lock();
        let result = f(&mut inner.provider, &mut Queues(&mut inner.tables));
        self.schedule(inner);
        result
    }

    /// Returns once no handler runs that was due for an object that has left the tables.
    pub(crate) fn wait_for_handlers(&self) {
        drop(self.calling.lock());
    }

    #[inline]
    fn schedule(&self, inner: &mut Inner<P>) {
        let tables = &mut inner.tables;
        let mut due = tables.run_soon;
        if !tables.notices.is_empty() {
            match tables.hard_irq {
                true => tables.wake_at(0),
                false => due = true,
            }
        }
        if tables.alarm_moved && !inner.stopped {
            self.set_timer(tables);
        }
        if due && !inner.scheduled && !inner.stopped {
            inner.scheduled = true;
            // SAFETY: The tasklet is initialised, and `drop` kills it after setting `stopped`.
            unsafe { sys::tasklet_schedule(self.tasklet.get()) };
        }
    }

    /// Starts the timer for the alarm. The bus must not be stopped.
    fn set_timer(&self, tables: &mut Tables<P>) {
        tables.alarm_moved = false;
        let delay = tables.alarm.saturating_sub(tables.now()).max(0);
        let mode = sys::HRTIMER_MODE_REL;
        // SAFETY: The timer is initialised, and `drop` cancels it after setting `stopped`.
        unsafe { sys::hrtimer_start_range_ns(self.timer.get(), delay, 0, mode) };
    }

    /// # Safety
    ///
    /// `timer` must be that of a live bus.
    unsafe extern "C" fn timer(timer: *mut sys::hrtimer) -> sys::hrtimer_restart {
        #[allow(clippy::multiple_unsafe_ops_per_block, reason = "one macro")]
        // SAFETY: `new` gave this callback only to the timer that is a field of a bus.
        let bus = unsafe { container_of!(Opaque::cast_from(timer), Self, timer) };
        // SAFETY: The bus's `drop` waits for this call.
        unsafe { &*bus }.serve(true);
        sys::HRTIMER_NORESTART
    }

    /// # Safety
    ///
    /// `tasklet` must be that of a live bus.
    unsafe extern "C" fn tasklet(tasklet: *mut sys::tasklet_struct) {
        #[allow(clippy::multiple_unsafe_ops_per_block, reason = "one macro")]
        // SAFETY: `new` gave this callback only to the tasklet that is a field of a bus.
        let bus = unsafe { container_of!(Opaque::cast_from(tasklet), Self, tasklet) };
        // SAFETY: The bus's `drop` waits for this call.
        let bus = unsafe { &*bus };
        if bus.serve(false) {
            bus.deliver_arrivals();
        }
    }

    /// Only the tasklet calls this, so the packets stay in order.
    #[cold]
    fn deliver_arrivals(&self) {
        let next = || self.inner.lock().tables.arrivals.pop();
        while let Some(skb) = next() {
            // SAFETY: The packet is ours to give, and a tasklet runs with softirqs off.
            unsafe { sys::netif_receive_skb(skb.as_ptr()) };
        }
    }

    /// Does the work of the timer or the tasklet, and calls the handlers that are its to call. Returns
    /// whether packets have arrived for a network device.
    #[inline(always)]
    fn serve(&self, timer: bool) -> bool {
        // Handlers get interrupts off, as they do from hardware.
        let interrupts = local_interrupt_disable();
        let _calling = self.calling.lock_with(&interrupts);
        let mut guard = self.inner.lock_with(&interrupts);
        let inner = &mut *guard;
        if timer {
            inner.tables.expire();
            inner.provider.expire(&mut Queues(&mut inner.tables));
        } else if core::mem::take(&mut inner.tables.run_soon) {
            inner.provider.run(&mut Queues(&mut inner.tables));
        }
        let ours = inner.tables.hard_irq == timer;
        for _ in 0..if ours { guard.tables.notices.len() } else { 0 } {
            if let Some(call) = Self::next_call(&mut guard.tables, timer) {
                drop(guard);
                // SAFETY: The object was in the tables while `calling` was held, and the verb that
                // destroys it waits for that lock.
                unsafe { Self::call(call) };
                guard = self.inner.lock_with(&interrupts);
            }
        }
        guard.scheduled &= timer;
        self.schedule(&mut guard);
        !guard.tables.arrivals.is_empty()
    }

    #[inline]
    fn next_call(tables: &mut Tables<P>, hard_irq: bool) -> Option<Call> {
        match tables.notices.pop()? {
            Notice::Nothing => None,
            Notice::Completion(index) => {
                let cq = tables.cqs.get_mut(index)?;
                cq.fired = false;
                let (raw, management, device) = (cq.raw, cq.management, cq.device);
                let device = tables.device(device);
                if device.faults.lost_events > 0 && !management {
                    device.faults.lost_events -= 1;
                    add(&mut device.statistics.lost_events, 1);
                    return None;
                }
                add(&mut device.statistics.cq_events, 1);
                add(&mut device.statistics.hard_irq_events, hard_irq.into());
                Some(Call::Completion(raw))
            }
            Notice::Overrun(index) => Some(Call::Overrun(tables.cqs.get(index)?.raw)),
            Notice::Qp(id) => {
                let silent = tables.is_silent(id);
                let qp = tables.qps.get_mut(id.0)?;
                if silent {
                    qp.events_held = true;
                    return None;
                }
                let (raw, device, events) = (qp.raw, qp.device, core::mem::take(&mut qp.events));
                let count = events.count_ones().into();
                add(&mut tables.statistics(device).qp_events, count);
                Some(Call::Qp(raw, events))
            }
        }
    }

    /// # Safety
    ///
    /// The object must be live, and no other handler of this bus may be running.
    unsafe fn call(call: Call) {
        type Handler = Option<unsafe extern "C" fn(*mut sys::ib_event, *mut c_void)>;
        let report = |handler: Handler, mut event: sys::ib_event, kind, context| {
            event.event = kind;
            if let Some(handler) = handler {
                // SAFETY: The handler and its context are those of the event's live object.
                unsafe { handler(&mut event, context) };
            }
        };
        /// Reads a field of the object that is set before the object can have an event.
        macro_rules! fixed {
            ($object:ident.$field:ident) => {
                // SAFETY: By this function's contract the object is live, and the field is fixed.
                unsafe { (*$object).$field }
            };
        }
        match call {
            Call::Completion(cq) => {
                let context = fixed!(cq.cq_context);
                if let Some(handler) = fixed!(cq.comp_handler) {
                    // SAFETY: The handler and its context are those of this live CQ.
                    unsafe { handler(cq, context) };
                }
            }
            Call::Overrun(cq) => {
                let (handler, context) = (fixed!(cq.event_handler), fixed!(cq.cq_context));
                let mut event = sys::ib_event::default();
                (event.device, event.element.cq) = (fixed!(cq.device), cq);
                report(handler, event, sys::IB_EVENT_CQ_ERR, context);
            }
            Call::Qp(qp, events) => {
                let (handler, context) = (fixed!(qp.event_handler), fixed!(qp.qp_context));
                let mut event = sys::ib_event::default();
                (event.device, event.element.qp) = (fixed!(qp.device), qp);
                for kind in (0..u32::BITS).filter(|kind| events & (1 << kind) != 0) {
                    report(handler, event, kind, context);
                }
            }
        }
    }
}

#[pinned_drop]
impl<P: Provider> PinnedDrop for Bus<P> {
    fn drop(self: Pin<&mut Self>) {
        self.inner.lock().stopped = true;
        // SAFETY: The timer is initialised by the type invariant, and is not started again.
        unsafe { sys::hrtimer_cancel(self.timer.get()) };
        // SAFETY: The tasklet is initialised by the type invariant, and is not scheduled again.
        unsafe { sys::tasklet_kill(self.tasklet.get()) };
    }
}
