// SPDX-License-Identifier: GPL-2.0

//! A network driver in safe Rust that misuses the `net` crate, which must come to no harm.
//!
//! Loading it runs the case that the parameter `case` names, and fails if that does not hold.

#![forbid(unsafe_code)]

mod dummy;
/// The examples in the rustdoc, which are only compiled.
#[allow(dead_code)]
#[path = "../../rust"]
mod examples {
    #[path = "rdma/examples/domains.rs"]
    mod domains;
    #[path = "net/examples/sink.rs"]
    mod sink;
}
mod provider;

use dummy::Dummy;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed,
    time::{delay::fsleep, Delta},
};
use net::{Device, Family, Rtnl};

module! {
    type: Module,
    name: "net_misuse",
    description: "Tests of the net crate",
    license: "GPL",
}

kext::parameter!(CASE: Text = c"", "case", 0o444, "The case to run");

fn check(holds: bool) -> Result {
    holds.then_some(()).ok_or(EDOM)
}

fn watchdog_fires_though_the_queue_is_stopped_again(dev: &Device<Dummy>) -> Result {
    dev.netdev().set_carrier(true);
    dev.set_running(&mut Rtnl::lock(), true)?;
    // Twenty periods of the watchdog.
    for _ in 0..200 {
        if dev.timed_out.load(Relaxed) {
            return Ok(());
        }
        dev.tx().lock(0).ok_or(EIO)?.get().ok_or(EIO)?.1.stop();
        fsleep(Delta::from_millis(100));
    }
    check(false)
}

fn excess_completions_are_ignored(dev: &Device<Dummy>) -> Result {
    let mut guard = dev.tx().lock(0).ok_or(EIO)?;
    let ((), queue) = guard.get().ok_or(EIO)?;
    queue.sent(100);
    // The core's answer to this would be a `BUG`.
    queue.completed(1, 101);
    queue.completed(1, 1);
    Ok(())
}

struct Module;

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let family = Family::new()?;
        let dev = Dummy::register(&family.share(), None)?;
        let result = match CASE.get() {
            b"watchdog_fires_though_the_queue_is_stopped_again" => {
                watchdog_fires_though_the_queue_is_stopped_again(&dev)
            }
            b"excess_completions_are_ignored" => excess_completions_are_ignored(&dev),
            b"queue_pair_number_stays_under_a_provider" => provider::change_address(&family),
            b"mtu_is_refused_after_unregistration" => {
                let mut rtnl = Rtnl::lock();
                Device::unregister(&mut rtnl, [&*dev]);
                let result = dev.set_mtu(&rtnl, 1400);
                // Releasing RTNL waits for every reference to the device.
                drop(dev);
                return check(result == Err(ENODEV)).map(|()| Self);
            }
            _ => Err(EINVAL),
        };
        let mut rtnl = Rtnl::lock();
        Device::unregister(&mut rtnl, [&*dev]);
        drop(dev);
        result.map(|()| Self)
    }
}
