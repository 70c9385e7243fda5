// SPDX-License-Identifier: GPL-2.0

//! The work that needs RTNL and has no caller who holds it.
//!
//! `ndo_stop` waits for the control plane under RTNL, so the control plane never takes RTNL. It
//! publishes what it has found and wakes this job, which nothing under RTNL waits for.

use crate::{
    interface::{ChildState, Interface, Registry},
    mtu,
};
use kernel::{prelude::*, sync::Arc};
use kext::work::Job;
use net::{Device, Ref, Rtnl};
use proto::{address::LinkAddress, link::Partition};

/// How long to wait before calling an HCA's driver again, after it has refused.
const RETRY_MS: u32 = 1_000;

pub(crate) struct RtnlWork(pub(crate) Arc<Registry>);

impl RtnlWork {
    fn next_to_delete(&self, rtnl: &Rtnl) -> Option<Ref<Interface>> {
        let mut interfaces = self.0.interfaces(rtnl);
        interfaces.find(|dev| {
            dev.child_state(rtnl) == ChildState::Deleting && dev.netdev().is_registered(rtnl)
        })
    }
}

impl Job for RtnlWork {
    fn run(&self) -> Option<u32> {
        let mut rtnl = Rtnl::lock();
        while let Some(dev) = self.next_to_delete(&rtnl) {
            Device::unregister(&mut rtnl, [&*dev]);
        }
        let mut retry = None;
        for port in self.0.ports() {
            for dev in port.interfaces(&rtnl) {
                *dev.datapath.counters.name.lock() = dev.netdev().name();
                for (what, result) in [
                    ("start its queues", run_provider(&dev, &rtnl)),
                    ("size its receive buffers", show_identity(&dev, &rtnl)),
                ] {
                    if let Err(error) = result {
                        dev.netdev().warn(format_args!(
                            "the HCA's driver cannot {what}: {error:?}; retrying"
                        ));
                        retry = Some(RETRY_MS);
                    }
                }
                announce_move(&dev, &rtnl);
                follow_parent(&dev, &mut rtnl);
            }
        }
        self.0.name_debugfs_files(&rtnl);
        retry
    }
}

/// Opens the HCA's driver, which is stopped.
fn open_provider(dev: &Device<Interface>, rtnl: &Rtnl, partition: Partition) -> Result {
    // mlx5 lets packets reach a child before it has made that child's counters, and crashes on
    // them. The counters outlast a stop, so the first open is one at which nothing can arrive.
    let shares_queues = dev.parent().is_some() && dev.datapath.qps.provider_owns_qp();
    if shares_queues && !dev.state.shown().has_started {
        let nowhere = dev.port().verbs.unused_pkey_index(partition.pkey.get())?;
        dev.open_provider(rtnl, nowhere)?;
        dev.stop_provider(rtnl);
        dev.state
            .change_shown(rtnl, |shown| shown.has_started = true);
    }
    dev.open_provider(rtnl, partition.index)?;
    // mlx5's queue N has the interrupt of completion vector N.
    dev.share_provider_irqs(rtnl, |dev, channel| {
        dev.port()
            .verbs
            .device()
            .vector(dev.datapath.qps.vector(channel))
    });
    Ok(())
}

/// In enhanced mode, stops and opens the HCA's driver as the control plane asks.
pub(crate) fn run_provider(dev: &Device<Interface>, rtnl: &Rtnl) -> Result {
    let wanted = dev.state.found().start;
    let result = match (dev.state.shown().start, wanted) {
        (current, _) if current == wanted => return Ok(()),
        (Some(current), Some(wanted)) if current.continues_as(wanted) => {
            dev.set_provider_pkey(rtnl, wanted.partition.index);
            Ok(())
        }
        _ => {
            dev.stop_provider(rtnl);
            wanted.map_or(Ok(()), |start| open_provider(dev, rtnl, start.partition))
        }
    };
    let running = wanted.filter(|_| result.is_ok());
    dev.state.change_shown(rtnl, |shown| shown.start = running);
    dev.control.wake();
    // They may receive on its queues.
    if dev.parent().is_none() {
        dev.siblings()
            .children(rtnl)
            .for_each(|child| child.control.wake());
    }
    result
}

/// Gives the stack the addresses and the MTU that the control plane found. If the HCA's driver cannot
/// receive that much, the MTU is left as it was, and so carrier waits.
pub(crate) fn show_identity(dev: &Device<Interface>, rtnl: &Rtnl) -> Result {
    let found = dev.state.found().identity;
    if found == dev.state.shown().identity {
        return Ok(());
    }
    let broadcast = LinkAddress::broadcast(found.pkey).to_bytes();
    dev.set_addresses(rtnl, &dev.link_address(found.gid), &broadcast)?;
    dev.state.change_shown(rtnl, |shown| {
        shown.identity.gid = found.gid;
        shown.identity.pkey = found.pkey;
    });
    mtu::fit_provider(dev, rtnl, found.receive_mtu)?;
    mtu::fit_to_group(dev, rtnl, found.group_mtu);
    dev.state.change_shown(rtnl, |shown| shown.identity = found);
    dev.control.wake();
    Ok(())
}

/// Tells the peers if the link has come up at another LID or GID.
fn announce_move(dev: &Device<Interface>, rtnl: &Rtnl) {
    let moves = dev.state.found().moves;
    if moves != dev.state.shown().moves {
        dev.state.change_shown(rtnl, |shown| shown.moves = moves);
        dev.announce(rtnl);
    }
}

fn follow_parent(dev: &Device<Interface>, rtnl: &mut Rtnl) {
    let ChildState::Lags { up } = dev.child_state(rtnl) else {
        return;
    };
    dev.set_child_state(rtnl, ChildState::Follows);
    if let Err(error) = dev.set_running(rtnl, up) {
        dev.netdev()
            .warn(format_args!("cannot follow its parent: {error:?}"));
    }
}
