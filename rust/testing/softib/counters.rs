// SPDX-License-Identifier: GPL-2.0

//! What debugfs shows of an HCA.

use core::fmt;
use provider::Statistics;

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident: $name:literal,)*) => {
        /// Something that happens to a packet. Those named `Drop` are why one is lost.
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($(#[$doc])* $variant,)*
        }

        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    UdSent: "ud_sent",
    UdReceived: "ud_received",
    RcSent: "rc_sent",
    RcReceived: "rc_received",
    MadsSent: "mads_sent",
    MadsReceived: "mads_received",
    SaRequestsSent: "sa_requests_sent",
    SaJoinsSent: "sa_joins_sent",
    SaLeavesSent: "sa_leaves_sent",
    SaPathsSent: "sa_paths_sent",
    CmReqsReceived: "cm_reqs_received",
    RnrNaksSent: "rnr_naks_sent",
    RnrNaksReceived: "rnr_naks_received",
    RcTimeouts: "rc_timeouts",
    TsoSends: "tso_sends",
    ChecksumsMade: "checksums_made",
    ChecksumsVerified: "checksums_verified",
    LoopbacksBlocked: "loopbacks_blocked",
    MadsHeld: "mads_held",
    MadsDuplicated: "mads_duplicated",
    Corrupted: "corrupted",
    // These three count at the sender.
    DropLink: "drop_link",
    DropNoRoute: "drop_no_route",
    DropMtu: "drop_mtu",
    // These count at the receiver.
    DropGid: "drop_gid",
    DropNoQp: "drop_no_qp",
    DropPKey: "drop_pkey",
    DropQKey: "drop_qkey",
    DropSequence: "drop_sequence",
    DropNoBuffer: "drop_no_buffer",
    DropBadBuffer: "drop_bad_buffer",
    // This counts where the fault is set.
    DropFault: "drop_fault",
    Overtakes: "overtakes",
    LocalPortInfos: "local_port_infos",
}

/// A value for each [`Counter`]. They wrap.
#[derive(Clone, Copy)]
pub(crate) struct Counters([u64; NAMES.len()]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; NAMES.len()])
    }
}

impl Counters {
    pub(crate) fn count(&mut self, counter: Counter) {
        if let Some(value) = self.0.get_mut(counter as usize) {
            *value = value.wrapping_add(1);
        }
    }
}

/// Every figure of an HCA at one moment.
pub(crate) struct Report {
    pub(crate) verbs: Statistics,
    pub(crate) packets: Counters,
    pub(crate) attachments: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! named {
            ($($field:ident)*) => { [$((stringify!($field), self.verbs.$field)),*] };
        }
        let verbs = named!(send_posts send_wrs recv_posts recv_wrs failed_posts completions
            error_completions cq_polls cq_arms cq_events qp_events port_events misuses last_ah_rate
            cq_modifies last_cq_count last_cq_period pkey_queries failed_verbs held_completions
            lost_events hard_irq_events netif_qps held_resets netdev_sends netdev_doorbells
            netdev_timeouts);
        let live = named!(live_pd live_cq live_ud_qp live_rc_qp live_srq live_ah live_netdev);
        let live = live.into_iter().chain([("live_mcast", self.attachments)]);
        let total = live.clone().fold(0u64, |sum, (_, n)| sum.wrapping_add(n));
        let packets = NAMES.iter().copied().zip(self.packets.0);
        live.chain([("live_objects", total)])
            .chain(verbs)
            .chain(packets)
            .try_for_each(|(name, value)| writeln!(f, "{name} {value}"))
    }
}
