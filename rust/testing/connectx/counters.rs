// SPDX-License-Identifier: GPL-2.0

//! What a card counts. The names are those of `softib`, so that the same tests can read them.

macro_rules! counters {
    ($($name:ident)+) => {
        #[derive(Default)]
        pub struct Counters {
            $(pub $name: u64,)+
        }

        impl Counters {
            pub fn by_name(&self, name: &str) -> Option<u64> {
                match name {
                    $(stringify!($name) => Some(self.$name),)+
                    _ => None,
                }
            }
        }
    };
}

counters! {
    send_posts send_wrs recv_wrs completions error_completions cq_events cq_modifies last_cq_count
    last_cq_period ud_sent ud_received rc_sent rc_received rnr_naks_sent rnr_naks_received
    cm_reqs_received sa_requests_sent sa_joins_sent sa_paths_sent checksums_made checksums_verified
    tso_sends loopbacks_blocked steered drop_no_buffer drop_pkey drop_qkey drop_no_qp drop_no_route
    drop_mtu drop_link
}

/// Why a packet got no further than the switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Link,
    Mtu,
    NoRoute,
}

impl Counters {
    pub fn lost(&mut self, loss: Loss) {
        match loss {
            Loss::Link => self.drop_link += 1,
            Loss::Mtu => self.drop_mtu += 1,
            Loss::NoRoute => self.drop_no_route += 1,
        }
    }
}
