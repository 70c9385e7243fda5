// SPDX-License-Identifier: GPL-2.0

//! Learning of HCAs as they come and go.

use crate::{device::Inner, Device, Gid};
use core::{
    net::IpAddr,
    ptr::{null_mut, with_exposed_provenance},
};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Mutex,
    },
    types::Opaque,
};
use kext::{lease::Anchor, netdev::Held, work::Queue};

/// What an incoming RDMA-CM request says of the network device that it is for.
pub struct Query {
    /// The port's number.
    pub port: u32,
    /// The partition.
    pub pkey: u16,
    /// The port's GID, if the request names one.
    pub gid: Option<Gid>,
    /// The address that it is for.
    pub address: Option<IpAddr>,
}

/// A consumer of HCAs.
///
/// # Examples
///
/// ```ignore
#[cfg_attr(doc, doc = include_str!("examples/domains.rs"))]
/// ```
pub trait Client: Send + Sync + 'static {
    /// Its name.
    const NAME: &'static CStr;
    /// What it keeps for one HCA. Dropping it must let go of the [`Device`].
    type Data: Send + Sync;
    /// A network device.
    type Netdev: Held;

    /// An HCA has appeared. After an error, no more is heard of it.
    fn add(&self, device: Device) -> Result<Self::Data>;

    /// The network device that a request is for. May sleep.
    fn find_netdev(data: &Self::Data, query: &Query) -> Option<Self::Netdev>;
}

/// The address of the module's one `State`, or 0: the core gives `add` no context.
static STATE: Atomic<usize> = Atomic::new(0);

struct State<T> {
    raw: Opaque<sys::ib_client>,
    /// A second client, which only waits for `unregistering`.
    ///
    /// If an HCA goes while our client is being unregistered, the core does not wait for the call
    /// of `remove` that is under way. It goes on to earlier clients, such as the MAD layer and the
    /// CM, whose objects we still hold. This one is registered just before ours, so it comes first.
    barrier: Opaque<sys::ib_client>,
    unregistering: Pin<KBox<Mutex<()>>>,
    client: T,
    /// Outlives every device, and so all that runs on it.
    background: Arc<Queue>,
}

struct Attached<T: Client> {
    data: T::Data,
    // Last: it waits until the data, and all that the data gave away, has let go.
    _anchor: Anchor<Inner>,
}

/// The IP address in a socket address, if it has one.
///
/// # Safety
///
/// `address` is null, or readable for as many bytes as its family has.
unsafe fn ip_address(address: *const sys::sockaddr) -> Option<IpAddr> {
    // SAFETY: By this function's contract, it is null or starts with a family.
    match unsafe { address.as_ref() }?.sa_family.into() {
        sys::AF_INET => {
            // SAFETY: By this function's contract, an address of this family is this long.
            let bits = unsafe { (*address.cast::<sys::sockaddr_in>()).sin_addr.s_addr };
            Some(bits.to_ne_bytes().into())
        }
        sys::AF_INET6 => {
            let bytes = kernel::ptr::project!(address.cast::<sys::sockaddr_in6>(), .sin6_addr);
            // SAFETY: By this function's contract, an address of this family has these 16 bytes.
            Some(unsafe { *bytes.cast::<[u8; 16]>() }.into())
        }
        _ => None,
    }
}

/// A registered [`Client`]. Dropping it removes every HCA from it. A module has at most one.
pub struct Registration<T: Client>(Pin<KBox<State<T>>>);

// SAFETY: `T` is `Send` and `Sync`, and only the core touches the C structure.
unsafe impl<T: Client> Send for Registration<T> {}
// SAFETY: A shared reference gives only the client, which is `Sync`.
unsafe impl<T: Client> Sync for Registration<T> {}

impl<T: Client> Registration<T> {
    /// Registers `client`, and adds the HCAs that exist before it returns.
    pub fn new(client: T) -> Result<Self> {
        let raw = Opaque::new(sys::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            get_net_dev_by_params: Some(Self::find_netdev),
            ..Default::default()
        });
        let barrier = Opaque::new(sys::ib_client {
            name: T::NAME.as_char_ptr(),
            remove: Some(Self::wait_for_unregistration),
            ..Default::default()
        });
        let state = State {
            raw,
            barrier,
            unregistering: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            client,
            background: Queue::new(c"rdma_teardown")?,
        };
        let state = KBox::pin(state, GFP_KERNEL)?;
        let address = core::ptr::from_ref(&*state).expose_provenance();
        STATE.cmpxchg(0, address, Full).map_err(|_| EBUSY)?;
        // SAFETY: Only the one task that has set `STATE` gets here.
        unsafe { crate::path::init() };
        Self::register(&state).inspect_err(|_| STATE.store(0, Release))?;
        Ok(Self(state))
    }

    /// Registers both clients or neither.
    fn register(state: &Pin<KBox<State<T>>>) -> Result {
        // SAFETY: The structure is pinned, and is unregistered below or by `drop`.
        to_result(unsafe { sys::ib_register_client(state.barrier.get()) })?;
        // SAFETY: The structure is pinned, and `drop` unregisters it.
        let result = to_result(unsafe { sys::ib_register_client(state.raw.get()) });
        if result.is_err() {
            // SAFETY: It was registered above, and `drop` will not run.
            unsafe { sys::ib_unregister_client(state.barrier.get()) };
        }
        result
    }

    /// The client.
    pub fn client(&self) -> &T {
        &self.0.client
    }

    /// # Safety
    ///
    /// Only the core may call this, for the registered client.
    unsafe extern "C" fn add(raw: *mut sys::ib_device) -> c_int {
        // SAFETY: While this client is registered, `STATE` is its state.
        let state = unsafe { &*with_exposed_provenance::<State<T>>(STATE.load(Acquire)) };
        kernel::error::from_result(|| {
            // SAFETY: `remove` drops the anchor, or we do before we fail.
            let (device, _anchor) = unsafe { Device::anchor(raw, state.background.clone()) }?;
            let data = state.client.add(device)?;
            let attached = KBox::new(Attached::<T> { data, _anchor }, GFP_KERNEL)?;
            // SAFETY: The core lets a client set its data during `add`, and `remove` frees it.
            unsafe {
                sys::ib_set_client_data(raw, state.raw.get(), KBox::into_raw(attached).cast())
            };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for the registered client.
    unsafe extern "C" fn remove(_raw: *mut sys::ib_device, data: *mut c_void) {
        // SAFETY: `add` made it, and the core has waited for other callbacks that use it.
        drop(unsafe { KBox::from_raw(data.cast::<Attached<T>>()) });
    }

    /// # Safety
    ///
    /// Only the core may call this, for the registered barrier.
    unsafe extern "C" fn wait_for_unregistration(_raw: *mut sys::ib_device, _data: *mut c_void) {
        // SAFETY: While the barrier is registered, `STATE` is its state.
        let state = unsafe { &*with_exposed_provenance::<State<T>>(STATE.load(Acquire)) };
        drop(state.unregistering.lock());
    }

    /// # Safety
    ///
    /// Only the core may call this, for the registered client.
    unsafe extern "C" fn find_netdev(
        _raw: *mut sys::ib_device,
        port: u32,
        pkey: u16,
        gid: *const sys::ib_gid,
        address: *const sys::sockaddr,
        data: *mut c_void,
    ) -> *mut sys::net_device {
        // SAFETY: `add` made `data`, and `remove` waits for this call.
        let attached = unsafe { &*data.cast::<Attached<T>>() };
        let query = Query {
            port,
            pkey,
            // SAFETY: The core lends the GID, if there is one. It lies in a packed message, so it is
            // read as bytes.
            gid: unsafe { gid.cast::<Gid>().as_ref() }.copied(),
            // SAFETY: The core lends the socket address, if there is one.
            address: unsafe { ip_address(address) },
        };
        T::find_netdev(&attached.data, &query).map_or(null_mut(), Held::into_raw)
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        let unregistering = self.0.unregistering.lock();
        // SAFETY: `new` registered the client, and only this unregisters it.
        unsafe { sys::ib_unregister_client(self.0.raw.get()) };
        drop(unregistering);
        // SAFETY: `new` registered the barrier, and only this unregisters it.
        unsafe { sys::ib_unregister_client(self.0.barrier.get()) };
        STATE.store(0, Release);
    }
}

/// Whether `ib_core` has been replaced by one that this module was not built for, and must not call.
pub fn core_is_foreign() -> bool {
    // SAFETY: This only looks at a module that ours depends on.
    unsafe { sys::sys_ib_core_is_foreign() }
}
