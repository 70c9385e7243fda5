// SPDX-License-Identifier: GPL-2.0

//! Module parameters. All of `ib_ipoib`'s are here, so that existing `options` lines still load.

use kernel::{prelude::*, str::BStr};
use kext::{param::Integer, parameter};
use proto::ports::PortList;

/// The name of the module.
pub(crate) const NAME: &CStr = c"ipoib_rs";

parameter!(PORTS: Text = c"", "ports", 0o444,
    "Serve only these ports: GUIDs or device:port, between commas, or all (default: all, unless ib_ipoib is loaded)");
parameter!(pub(crate) SEND_QUEUE: Integer = 128, "send_queue_size", 0o444,
    "Sends in flight on an interface (128 to 8192)");
parameter!(pub(crate) RECEIVE_QUEUE: Integer = 256, "recv_queue_size", 0o444,
    "Receive buffers of an interface (2 to 8192)");
parameter!(pub(crate) UNSHARED_CONNECTIONS: Integer = 128, "max_nonsrq_conn_qp", 0o444,
    "Connections that an interface accepts on an HCA without shared receive queues (0 to 4096)");
parameter!(pub(crate) ENHANCED: Integer = 1, "ipoib_enhanced", 0o444,
    "1 to use the HCA's own IPoIB data path where it has one, 0 for plain verbs everywhere");
parameter!(STAND_IN: Integer = 0, "stand_in", 0o444,
    "1 to add ib_ipoib to the driver's name in ethtool -i; the switch sets this");
parameter!(pub(crate) DEBUG: Integer = 0, "debug_level", 0o644,
    "Above 0, log the state changes of links, paths and connections");
parameter!(pub(crate) MULTICAST_DEBUG: Integer = 0, "mcast_debug_level", 0o644,
    "Above 0, log the state changes of multicast groups");
parameter!(DATA_DEBUG: Integer = 0, "data_debug_level", 0o644,
    "Accepted and ignored: use ethtool -S");
parameter!(CONNECTED_DATA_DEBUG: Integer = 0, "cm_data_debug_level", 0o644,
    "Accepted and ignored: use ethtool -S");

/// The value of a parameter that [`settle`] has put in range.
pub(crate) fn size(parameter: &Integer) -> u32 {
    parameter.get().unsigned_abs()
}

/// Whether the driver has been loaded for something that asked for `ib_ipoib`.
pub(crate) fn stands_in() -> bool {
    STAND_IN.get() != 0
}

/// Puts the sizes in range, and returns the ports to serve.
pub(crate) fn settle() -> Result<PortList<'static>> {
    for (parameter, least) in [(&SEND_QUEUE, 128), (&RECEIVE_QUEUE, 2)] {
        let size = parameter.get().clamp(least, 8192).unsigned_abs();
        parameter.set(size.next_power_of_two().try_into()?);
    }
    UNSHARED_CONNECTIONS.set(UNSHARED_CONNECTIONS.get().clamp(0, 4096));
    PortList::parse(PORTS.get()).map_err(|item| {
        let item = BStr::from_bytes(item);
        pr_err!("ports=: \"{item}\" is neither a port GUID nor device:port\n");
        EINVAL
    })
}
