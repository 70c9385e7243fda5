// SPDX-License-Identifier: GPL-2.0

//! A port on which one datagram queue pair sends to another.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{delay::fsleep, Delta},
};
use kext::sync::{Wake, Waker};
use net::{pool::Pool, skb::Skb};
use rdma::{
    ah::{Ah, Handles},
    client::{self, Client, Registration},
    cq::{Completion, Cq, Poller},
    path::{Ends, Query, Target},
    port::Port,
    qp::{Kind, Qp, Size},
    recv::{Counts, Layout, Queue, RecvRing},
    send::{Offload, Part, Plan, Recipient, SendRing},
    Device, Pd,
};

/// The bytes before a received datagram.
pub(crate) const GRH: usize = 40;
pub(crate) const PAGE: usize = 1024;
/// The first four bytes of a datagram land in the head, and all after one page is lost.
pub(crate) const LAYOUT: Layout = Layout {
    head: GRH + 4,
    pages: 1,
    page_size: PAGE,
    spill: 4096,
};
const SIZE: Size = Size {
    depth: 128,
    sges: 3,
};
const QKEY: u32 = 0xb1b;

struct Nobody;

impl Wake for Nobody {
    fn wake(&self) {}
}

pub(crate) fn waker() -> Result<Waker> {
    Ok(Arc::new(Nobody, GFP_KERNEL)?)
}

/// Calls `attempt` until it has a result, for up to a minute.
fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..60_000 {
        if let Some(result) = attempt() {
            return Ok(result);
        }
        fsleep(Delta::from_millis(1));
    }
    Err(ETIMEDOUT)
}

/// Keeps the first active port.
struct PortFinder(Pin<KBox<Mutex<Option<Port>>>>);

impl Client for PortFinder {
    const NAME: &'static CStr = c"ipoib_kunit";
    type Data = ();
    type Netdev = net::upper::AnyDevice;

    fn add(&self, device: Device) -> Result {
        let is_active = |port: &Port| port.state().is_ok_and(|state| state.active);
        let port = device.infiniband_ports().find(is_active).ok_or(ENODEV)?;
        self.0.lock().get_or_insert(port);
        Ok(())
    }

    fn find_netdev((): &(), _: &client::Query) -> Option<Self::Netdev> {
        None
    }
}

/// A queue pair with a completion queue of its own.
pub(crate) struct End {
    pub(crate) qp: Arc<Qp>,
    poller: Poller,
}

impl End {
    fn new(pd: &Arc<Pd>, port: &Port) -> Result<Self> {
        let cq = Cq::new(pd, 2 * SIZE.depth, 0)?;
        let qp = Qp::new(pd, &cq, SIZE, Kind::IpDatagram(SIZE), waker()?)?;
        qp.start_datagrams(port, 0)?;
        qp.set_qkey(QKEY)?;
        Ok(Self {
            qp,
            poller: Poller::new(&cq, waker()?)?,
        })
    }

    /// Waits for a completion, and gives it to `take`.
    pub(crate) fn next<T>(&mut self, mut take: impl FnMut(Completion<'_>) -> T) -> Result<T> {
        wait_for(|| self.poller.poll(1).next().map(&mut take))
    }

    pub(crate) fn has_completion(&mut self) -> bool {
        self.poller.poll(1).len() > 0
    }
}

/// Field order is teardown order, and the rings that are made from it must go first.
pub(crate) struct Loopback {
    pub(crate) sender: End,
    pub(crate) receiver: End,
    pub(crate) ah: Ah,
    handles: Arc<Handles>,
    pub(crate) pd: Arc<Pd>,
    port: Port,
    _client: Registration<PortFinder>,
}

impl Loopback {
    pub(crate) fn new() -> Result<Self> {
        let client = Registration::new(PortFinder(KBox::pin_init(new_mutex!(None), GFP_KERNEL)?))?;
        let port = client.client().0.lock().take().ok_or(ENODEV)?;
        let pd = Pd::new(port.device(), PortFinder::NAME)?;
        let handles = Handles::new(&pd, 2)?;
        Ok(Self {
            sender: End::new(&pd, &port)?,
            receiver: End::new(&pd, &port)?,
            ah: Self::handle_to_itself(&port, &handles)?,
            handles,
            pd,
            port,
            _client: client,
        })
    }

    fn handle_to_itself(port: &Port, handles: &Arc<Handles>) -> Result<Ah> {
        let source = port.default_gid()?;
        let ends = Ends {
            source,
            destination: Target::Gid(source),
            pkey: 0xffff,
            traffic_class: 0,
        };
        let query = Query::new(port, &ends, waker()?)?;
        handles.for_path(port, &wait_for(|| query.answer())??)
    }

    /// A handle that its rings know nothing of.
    pub(crate) fn foreign_handle(&self) -> Result<Ah> {
        Self::handle_to_itself(&self.port, &Handles::new(&self.pd, 1)?)
    }

    pub(crate) fn recipient(&self) -> Recipient<'_> {
        Recipient {
            ah: &self.ah,
            qpn: self.receiver.qp.number(),
            qkey: QKEY,
        }
    }

    pub(crate) fn send_ring(&self, depth: u32) -> Result<SendRing<Skb>> {
        SendRing::new(&self.sender.qp, depth, 0, Some(&self.handles))
    }

    /// A ring that has posted `first` buffers.
    pub(crate) fn recv_ring(
        &self,
        layout: Layout,
        first: u16,
        most: u16,
    ) -> Result<RecvRing<Pool>> {
        let pool = Pool::new(self.pd.device().dma_target(), PAGE, 1 << 16)?;
        let queue = Queue::PerQp(self.receiver.qp.clone());
        let mut ring = RecvRing::new(
            queue,
            pool,
            layout,
            Counts {
                least: first,
                first,
                most,
            },
            0,
        )?;
        ring.refill()?;
        Ok(ring)
    }

    /// Queues one datagram. Its plan has its length for its bytes.
    pub(crate) fn send(&self, ring: &mut SendRing<Skb>, bytes: &[u8]) -> Result {
        let plan = Plan {
            requests: 1,
            start: 0,
            packets: 1,
            bytes: bytes.len() as u32,
        };
        let whole = |skb: &Skb, _, _: &mut _| Part {
            prefix: 0,
            bytes: 0..skb.len(),
            offload: Offload::None,
        };
        ring.send(
            Skb::for_test(bytes, 0)?,
            Some(self.recipient()),
            plan,
            whole,
        )
    }

    /// Waits for a datagram, and returns as much of it as was kept.
    pub(crate) fn receive(&mut self, ring: &mut RecvRing<Pool>) -> Result<KVec<u8>> {
        self.receiver.next(|completion| {
            let message = ring.complete(completion).ok_or(EIO)?;
            let mut bytes = KVec::new();
            bytes.extend_from_slice(&message.head()[GRH..], GFP_KERNEL)?;
            for page in message.pages() {
                bytes.extend_from_slice(page, GFP_KERNEL)?;
            }
            Ok(bytes)
        })?
    }

    /// Waits for a send to complete, and returns the bytes of each plan that was retired and whether
    /// its message was sent.
    pub(crate) fn complete(&mut self, ring: &mut SendRing<Skb>) -> Result<KVec<(u32, bool)>> {
        let mut retired = KVec::with_capacity(SIZE.depth as usize, GFP_KERNEL)?;
        let mut done = |skb: Option<Skb>, plan: Plan| {
            drop(retired.push_within_capacity((plan.bytes, skb.is_some())))
        };
        check!(self
            .sender
            .next(|completion| ring.complete(completion, &mut done))?);
        Ok(retired)
    }
}
