// SPDX-License-Identifier: GPL-2.0

//! An HCA, as a consumer sees it, and a protection domain on it.

use kernel::{error::from_err_ptr, prelude::*, ptr::project, sync::Arc, types::Opaque};
use kext::{
    dma,
    lease::{Anchor, Lease},
    netdev::Placement,
    work::Queue,
};

/// # Invariants
///
/// `raw` is a device between the core's `add` and the end of its `remove`. `sa` is registered.
pub(crate) struct Inner {
    raw: *mut sys::ib_device,
    sa: Pin<KBox<Opaque<sys::ib_sa_client>>>,
    background: Arc<Queue>,
}

// SAFETY: The core and the provider lock what they share.
unsafe impl Send for Inner {}
// SAFETY: The core and the provider lock the device, and the SA client is only a count.
unsafe impl Sync for Inner {}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: By the invariant the client is registered. This waits for the path queries that were abandoned.
        unsafe { sys::ib_sa_unregister_client(self.sa.get()) }
    }
}

/// What an HCA offers.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Work requests in a queue pair's queue. An HCA may take fewer if each has many SGEs.
    pub queue_depth: u32,
    /// Entries in a completion queue.
    pub completions: u32,
    /// SGEs in a send.
    pub max_send_sge: u32,
    /// SGEs in a receive.
    pub max_recv_sge: u32,
    /// Work requests in a shared receive queue. Zero if there are none.
    pub shared_depth: u32,
    /// SGEs in a receive on a shared queue.
    pub max_srq_sge: u32,
    /// It verifies the checksums of IPv4 datagrams.
    pub checksum: bool,
    /// It makes them too, on request.
    pub send_checksum: bool,
    /// It can segment TCP over IPv4 datagrams.
    pub segmentation: bool,
    /// It is a virtual function.
    pub is_vf: bool,
    /// The only Q_Key with which its `rdma_netdev` receives, if it cannot follow the broadcast group.
    pub netdev_qkey: Option<u32>,
    /// Its `rdma_netdev` takes the software transmit timestamps of the packets that it is given.
    pub netdev_timestamps: bool,
}

/// A counted reference to an HCA. Its removal waits until the last is dropped.
#[derive(Clone)]
pub struct Device(Lease<Inner>);

impl Device {
    /// # Safety
    ///
    /// The core has added `raw`, and the anchor is dropped before its removal ends.
    pub(crate) unsafe fn anchor(
        raw: *mut sys::ib_device,
        background: Arc<Queue>,
    ) -> Result<(Self, Anchor<Inner>)> {
        // SAFETY: The slot is pinned and writable.
        let sa = Opaque::ffi_init(|slot| unsafe { sys::ib_sa_register_client(slot) });
        let sa = KBox::pin_init(sa, GFP_KERNEL)?;
        let anchor = Anchor::new(Inner {
            raw,
            sa,
            background,
        })?;
        Ok((Self(anchor.lease().clone()), anchor))
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::ib_device {
        self.0.raw
    }

    pub(crate) fn sa_client(&self) -> *mut sys::ib_sa_client {
        self.0.sa.get()
    }

    /// For teardown that may wait for the HCA. Only its removal waits for that.
    pub(crate) fn background(&self) -> &Queue {
        &self.0.background
    }

    fn attributes(&self) -> &sys::ib_device_attr {
        // SAFETY: By the invariant of `Inner` the device is registered, so its attributes are fixed.
        unsafe { &(*self.as_raw()).attrs }
    }

    pub(crate) fn ops(&self) -> &sys::ib_device_ops {
        // SAFETY: By the invariant of `Inner` the device is registered, so its verbs are fixed.
        unsafe { &(*self.as_raw()).ops }
    }

    pub(crate) fn has(&self, capability: sys::ib_kernel_cap_flags) -> bool {
        self.attributes().kernel_cap_flags & u64::from(capability) != 0
    }

    /// Whether it has device-managed flow steering.
    pub(crate) fn has_flow_steering(&self) -> bool {
        self.attributes().device_cap_flags & sys::IB_DEVICE_MANAGED_FLOW_STEERING as u64 != 0
    }

    /// Its name now, padded with zeroes.
    pub fn name(&self) -> [u8; 64] {
        let name = project!(self.as_raw(), .name);
        // SAFETY: By the invariant of `Inner` the device is live. A rename may tear the copy, which
        // is only bytes.
        unsafe { name.read_volatile() }
    }

    /// The version of its firmware, padded with zeroes.
    pub fn firmware(&self) -> [u8; 32] {
        let mut text = [0; 32];
        // SAFETY: The device is live, and the buffer is `IB_FW_VERSION_NAME_MAX` bytes.
        unsafe { sys::ib_get_device_fw_str(self.as_raw(), text.as_mut_ptr()) };
        text
    }

    /// The name of the hardware on its bus.
    pub fn bus_name(&self) -> &[u8] {
        let parent = self.placement().parent();
        if parent.is_null() {
            return &[];
        }
        // SAFETY: The parent is not null, and a registered device holds a reference to it.
        let name = unsafe { sys::dev_name(parent) };
        // SAFETY: The name is a C string, and a device on a bus is not renamed.
        unsafe { CStr::from_char_ptr(name) }.to_bytes()
    }

    /// Where its network devices belong.
    pub fn placement(&self) -> Placement<'_> {
        let generic = sys::member!(ib_device.dev).of(self.as_raw());
        // SAFETY: By the invariant of `Inner` the device is registered, so its parent is fixed.
        let parent = unsafe { (*generic).parent };
        // SAFETY: By the invariant of `Inner`, the device is live.
        let namespace = unsafe { sys::rdma_dev_net(self.as_raw()) };
        // SAFETY: The device keeps both, and its clients are removed before it changes namespace.
        unsafe { Placement::new(parent, namespace) }
    }

    /// What its buffers are mapped for.
    pub fn dma_target(&self) -> dma::Target {
        // SAFETY: By the invariant of `Inner` the device is registered, so this pointer is fixed.
        let raw = unsafe { (*self.as_raw()).dma_device };
        // SAFETY: Its DMA device is null, or usable until its removal, which waits for the lease.
        unsafe { dma::Target::new(raw, self.lease()) }
    }

    /// A reference that holds up its removal, for those who need not know of what.
    pub(crate) fn lease(&self) -> Arc<dyn Send + Sync> {
        self.0.clone().erase()
    }

    /// The completion vector that `number` comes to, counting round those that it has.
    pub fn vector(&self, number: u32) -> u32 {
        // SAFETY: By the invariant of `Inner` the device is registered, so this count is fixed.
        number % unsafe { (*self.as_raw()).num_comp_vectors }.max(1) as u32
    }

    /// What it offers.
    pub fn limits(&self) -> Limits {
        let (attrs, ops) = (self.attributes(), self.ops());
        let shares = ops.create_srq.is_some() && attrs.max_srq > 0 && attrs.max_srq_sge > 0;
        let checksum = attrs.device_cap_flags & sys::IB_DEVICE_UD_IP_CSUM as u64 != 0;
        let segmentation = self.has(sys::IBK_UD_TSO);
        // mlx5 can claim checksums for its own IPoIB data path alone, and ignores the request on a
        // queue pair that was not made for segmentation. These two drivers always honour it.
        let any_queue_pair = matches!(
            ops.driver_id,
            sys::RDMA_DRIVER_MLX4 | sys::RDMA_DRIVER_MTHCA
        );
        Limits {
            queue_depth: attrs.max_qp_wr,
            completions: attrs.max_cqe,
            max_send_sge: attrs.max_send_sge,
            max_recv_sge: attrs.max_recv_sge,
            shared_depth: if shares { attrs.max_srq_wr } else { 0 },
            max_srq_sge: attrs.max_srq_sge,
            checksum,
            send_checksum: checksum && (segmentation || any_queue_pair),
            segmentation,
            is_vf: self.has(sys::IBK_VIRTUAL_FUNCTION),
            netdev_qkey: (ops.driver_id == sys::RDMA_DRIVER_MLX5).then_some(0xb1b),
            netdev_timestamps: ops.driver_id == sys::RDMA_DRIVER_MLX5,
        }
    }
}

/// A protection domain.
///
/// # Invariants
///
/// It owns `raw`, a domain of `device`.
pub struct Pd {
    raw: *mut sys::ib_pd,
    device: Device,
}

// SAFETY: The verbs on a domain may be called from any task, at once.
unsafe impl Send for Pd {}
// SAFETY: The core counts the objects of a domain atomically, and its other fields are fixed.
unsafe impl Sync for Pd {}

impl Pd {
    /// A domain that gives peers no access to memory. `owner` shows in `rdma resource`.
    pub fn new(device: &Device, owner: &'static CStr) -> Result<Arc<Self>> {
        // SAFETY: The device is live, and the name is static.
        let raw = unsafe { sys::__ib_alloc_pd(device.as_raw(), 0, owner.as_char_ptr()) };
        let raw = from_err_ptr(raw)?;
        let device = device.clone();
        Ok(Arc::new(Self { raw, device }, GFP_KERNEL)?)
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::ib_pd {
        self.raw
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn local_key(&self) -> u32 {
        // SAFETY: By the invariant the domain is live, and its key is fixed.
        unsafe { (*self.raw).local_dma_lkey }
    }

    /// The name given to [`Self::new`].
    pub(crate) fn owner(&self) -> *const c_char {
        // SAFETY: By the invariant the domain is live, and its name is fixed.
        unsafe { (*self.raw).res.kern_name }
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: By the invariant the domain is ours, and every object in it held a reference to us.
        unsafe { sys::ib_dealloc_pd(self.raw) }
    }
}
