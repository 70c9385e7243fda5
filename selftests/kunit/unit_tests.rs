// SPDX-License-Identifier: GPL-2.0

//! KUnit suites for the send ring, the receive ring and the routes. They need an active port.
//!
//! `selftests/datapath/kunit.sh` runs them.

use kernel::prelude::*;

/// Fails the test by returning. An assertion of KUnit would end the thread, and leave the HCA held.
macro_rules! check {
    ($condition:expr) => {
        if !$condition {
            pr_err!(
                "{}:{}: {} is false\n",
                file!(),
                line!(),
                stringify!($condition)
            );
            return Err(EINVAL);
        }
    };
}

mod loopback;
mod recv_ring;
mod route_table;
mod send_ring;

/// The driver's own files that the suite of routes tests.
#[allow(dead_code, unused_imports)]
#[path = "../../rust/ipoib"]
mod driver {
    pub(crate) mod counters {
        mod names;
        mod peer;

        pub(crate) use names::Counter;
        pub(crate) use peer::PeerCounters;
    }

    pub(crate) mod datapath {
        pub(crate) mod routes;
    }
}
use driver::counters;

module! {
    type: UnitTests,
    name: "ipoib_kunit",
    description: "Unit tests of ipoib_rs",
    license: "GPL",
}

struct UnitTests;

impl kernel::Module for UnitTests {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
