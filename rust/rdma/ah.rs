// SPDX-License-Identifier: GPL-2.0

//! Address handles that outlive the sends that name them, with no count per send.
//!
//! The send rings of an interface share their handles. A handle remembers, for each ring, the last
//! request that named it. Dropping it only retires it, and [`Handles::reap`] destroys it once every
//! ring has passed that request.

use crate::{multicast::Record, path::Path, port::Port, Pd};
use core::mem::ManuallyDrop;
use kernel::{
    error::{from_err_ptr, to_result},
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, SpinLockIrq,
    },
};
use kext::{
    netdev::AhRef,
    sync::{CacheAligned, Word},
};

/// # Invariants
///
/// It owns `raw`. It is only dropped when each ring has completed the requests that `needed_until`
/// gives for it.
struct Node {
    raw: *mut sys::ib_ah,
    needed_until: KVVec<CacheAligned<Word>>,
    next: Option<KBox<Node>>,
}

// SAFETY: A node owns its address handle, and the verbs let any task destroy one.
unsafe impl Send for Node {}
// SAFETY: Any CPU may name a handle in a send, and each ring writes only its own word.
unsafe impl Sync for Node {}

impl Drop for Node {
    fn drop(&mut self) {
        // SAFETY: By the invariant the handle is ours, and no send still names it.
        unsafe { sys::rdma_destroy_ah(self.raw, sys::RDMA_DESTROY_AH_SLEEPABLE) }
    }
}

/// The address handles of an interface.
///
/// # Invariants
///
/// Each entry of `completed` has one writer, who took its index from `rings_made`.
#[pin_data(PinnedDrop)]
pub struct Handles {
    /// How many requests each ring has completed.
    completed: KVVec<CacheAligned<Atomic<u64>>>,
    rings_made: Atomic<usize>,
    #[pin]
    retired: SpinLockIrq<Option<KBox<Node>>>,
    pd: Arc<Pd>,
}

impl Handles {
    /// Handles for up to this many send rings.
    pub fn new(pd: &Arc<Pd>, rings: usize) -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            completed: kext::filled(rings, || CacheAligned::new(Atomic::new(0)))?,
            rings_made: Atomic::new(0),
            retired <- new_spinlock_irq!(None),
            pd: pd.clone(),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The place of a new ring that sends in `pd`.
    pub(crate) fn enlist(self: &Arc<Self>, pd: &Arc<Pd>) -> Result<Borrower> {
        let index = self.rings_made.fetch_add(1, Relaxed);
        if index >= self.completed.len() || !Arc::ptr_eq(pd, &self.pd) {
            return Err(EINVAL);
        }
        let handles = self.clone();
        Ok(Borrower { handles, index })
    }

    fn retire(&self, mut node: KBox<Node>) {
        let mut retired = self.retired.lock();
        node.next = retired.take();
        *retired = Some(node);
    }

    fn is_needed(&self, node: &Node) -> bool {
        let mut rings = node.needed_until.iter().zip(&self.completed);
        rings.any(|(until, completed)| until.get() > completed.load(Acquire))
    }

    /// Destroys the retired handles that no send needs. May sleep.
    pub fn reap(&self) {
        let mut rest = self.retired.lock().take();
        while let Some(mut node) = rest {
            rest = node.next.take();
            if self.is_needed(&node) {
                self.retire(node);
            }
        }
    }

    /// A handle for the far end of a path from `port`.
    pub fn for_path(self: &Arc<Self>, port: &Port, path: &Path) -> Result<Ah> {
        let (device, mut record) = (port.device().as_raw(), path.0);
        let any_gid = core::ptr::null();
        // SAFETY: The port is live, and the structures are writable.
        self.create(port, |attr| unsafe {
            sys::ib_init_ah_attr_from_path(device, port.number(), &mut record, attr, any_gid)
        })
    }

    /// A handle for a group that `port` has joined.
    pub fn for_group(self: &Arc<Self>, port: &Port, group: &Record) -> Result<Ah> {
        let (device, mut record) = (port.device().as_raw(), group.0);
        let (netdev, kind) = (core::ptr::null_mut(), sys::IB_GID_TYPE_IB);
        // SAFETY: The port is live, and the structures are writable.
        self.create(port, |attr| unsafe {
            sys::ib_init_ah_from_mcmember(device, port.number(), &mut record, netdev, kind, attr)
        })
    }

    fn create(
        self: &Arc<Self>,
        port: &Port,
        describe: impl FnOnce(&mut sys::rdma_ah_attr) -> c_int,
    ) -> Result<Ah> {
        if port.device().as_raw() != self.pd.device().as_raw() {
            return Err(EXDEV);
        }
        let place = KBox::new_uninit(GFP_KERNEL)?;
        let needed_until = kext::filled(self.completed.len(), CacheAligned::default)?;
        let mut attr = sys::rdma_ah_attr::default();
        to_result(describe(&mut attr))?;
        let flags = sys::RDMA_CREATE_AH_SLEEPABLE;
        // SAFETY: The domain is live, and `attr` is filled in for a port of its device.
        let raw = unsafe { sys::rdma_create_ah(self.pd.as_raw(), &mut attr, flags) };
        // SAFETY: `attr` may own a reference to a GID, and is not used again.
        unsafe { sys::rdma_destroy_ah_attr(&mut attr) };
        let node = Node {
            raw: from_err_ptr(raw)?,
            needed_until,
            next: None,
        };
        Ok(Ah {
            node: ManuallyDrop::new(place.write(node)),
            handles: self.clone(),
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Handles {
    fn drop(self: Pin<&mut Self>) {
        // A ring keeps its reference with its buffers, so the HCA has let go of everything.
        for completed in &self.completed {
            completed.store(u64::MAX, Relaxed);
        }
        self.reap();
    }
}

/// One send ring's use of [`Handles`].
pub(crate) struct Borrower {
    handles: Arc<Handles>,
    index: usize,
}

impl Borrower {
    /// Keeps `ah` until the ring has completed `until` requests, if it is one of these handles.
    #[inline]
    pub(crate) fn borrow(&self, ah: &Ah, until: u64) -> Option<*mut sys::ib_ah> {
        if !Arc::ptr_eq(&self.handles, &ah.handles) {
            return None;
        }
        let needed_until = ah.node.needed_until.get(self.index)?;
        needed_until.set(needed_until.get().max(until));
        Some(ah.node.raw)
    }

    /// Records how many requests the ring has completed.
    #[inline]
    pub(crate) fn advance(&self, completed: u64) {
        if let Some(report) = self.handles.completed.get(self.index) {
            report.store(completed, Release);
        }
    }
}

/// Where a datagram goes. While something else has its [`Handles`], it may be dropped in any context.
pub struct Ah {
    node: ManuallyDrop<KBox<Node>>,
    handles: Arc<Handles>,
}

impl Ah {
    /// Lends it to an HCA's own data path, which reads it only during the call that sends.
    #[inline]
    pub fn lend(&self) -> AhRef<'_> {
        // SAFETY: The node is only retired when `self` is dropped.
        unsafe { AhRef::new(self.node.raw) }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: This is the destructor, so the field is taken once and not used again.
        let node = unsafe { ManuallyDrop::take(&mut self.node) };
        self.handles.retire(node);
    }
}
