// SPDX-License-Identifier: GPL-2.0

//! What the driver's keywords mean, and what to do about them.

use crate::keyword::{LastError, LinkState};
use proto::address::PKey;

pub(crate) const CHECK_MANAGER: &str = "Check that the subnet manager is running: \"sminfo\".";
pub(crate) const CHECK_SENDER: &str =
    "Check this host's firewall, routing rules and queueing discipline.";
const CHECK_LOG: &str = "Look in the kernel's log for errors of the HCA.";

/// What to do about a cause of no carrier. NAME stands for the interface.
pub(crate) fn for_link(state: &LinkState) -> Option<&'static str> {
    Some(match state {
        LinkState::Down => "Bring it up with \"ip link set NAME up\".",
        LinkState::CableOut => "Check the cable, and that the switch's port is enabled.",
        LinkState::NoManager => "Start a subnet manager, such as opensm, on one node or switch.",
        LinkState::NoPKey => {
            "Add this port to the partition in the subnet manager's partitions.conf. If you create \
             that file, begin it with \"Default=0x7fff, ipoib: ALL=full;\"."
        }
        LinkState::NoGuid => "Have the subnet manager give the port this GUID, or set the link's address back.",
        LinkState::ParentDown => "Bring the parent interface up.",
        LinkState::NoGroup => {
            "Give the partition the \"ipoib\" flag in partitions.conf. If it has the flag, check that \
             this port is among its members, and look in the subnet manager's log for a lack of \
             multicast LIDs."
        }
        LinkState::GroupMtu => "Lower the partition's \"mtu=\" in partitions.conf, or raise the port's MTU.",
        LinkState::GroupRate => "Check the cable and the link's width, or lower the partition's \"rate=\" in partitions.conf.",
        LinkState::SaRefused => "Look in the subnet manager's log for this port's GUID.",
        LinkState::SaSilent => CHECK_MANAGER,
        LinkState::NoResources => CHECK_LOG,
        _ => return None,
    })
}

/// What to do when a limited member of the partition with this P_Key gets no answer.
pub(crate) fn for_limited_member(pkey: PKey) -> String {
    let advice =
        "If ipoibstat on the peer also says \"limited member\", make one of the two ports a \
                  full member in partitions.conf, and send OpenSM a SIGHUP.";
    match pkey.get() {
        0xffff => format!(
            "{advice} A file with no rule for the default partition makes the ports limited \
             members of it: add \"Default=0x7fff, ipoib: ALL=full;\"."
        ),
        _ => advice.into(),
    }
}

/// What is wrong with a path that has this last error, and what to do. A host whose subnet manager
/// has stopped refuses each request, which `ib_core` does not tell from a refusal by the SA.
pub(crate) fn for_path(error: &Option<LastError>) -> (&'static str, &'static str) {
    match error {
        Some(LastError::SaRefused) => (
            "the path query is refused: the peer's port has left the fabric, the two ports may not \
             talk in this partition, or the subnet manager has stopped",
            "Try \"sminfo\", and look for the peer's GUID in \"ibnetdiscover\". If both are there, check \
             in partitions.conf that both ports are members and that one is a full member.",
        ),
        Some(LastError::NoResources) => ("this host is out of memory or HCA resources", CHECK_LOG),
        _ => ("the SA does not answer the path query", CHECK_MANAGER),
    }
}

/// The same for a multicast group.
pub(crate) fn for_group(error: &LastError) -> (&'static str, &'static str) {
    match error {
        LastError::SaRefused => (
            "the join is refused: the fabric has no multicast LID left, the SA will not create that \
             group for this port, or the subnet manager has stopped",
            "Try \"sminfo\", count the groups with \"saquery -g\", and look in the subnet manager's log. \
             For IPv6, OpenSM's consolidate_ipv6_snm_req saves a LID for each host.",
        ),
        LastError::NoResources => ("this host is out of memory, or the HCA can join no more groups", CHECK_LOG),
        _ => ("the SA does not answer the join", CHECK_MANAGER),
    }
}

/// The same for the broadcast group of a link that still has carrier.
pub(crate) fn for_broadcast_group(error: &LastError) -> (String, &'static str) {
    let (why, advice) = match error {
        LastError::SaRefused => (
            "the join is refused",
            "Try \"sminfo\", and check that the partition has the \"ipoib\" flag and this port in partitions.conf.",
        ),
        _ => for_group(error),
    };
    (
        format!("it cannot rejoin the broadcast group, which carries ARP: {why}"),
        advice,
    )
}

/// The same for a connection.
pub(crate) fn for_connection(error: &Option<LastError>) -> (&'static str, &'static str) {
    match error {
        Some(LastError::Rejected) => (
            "the peer rejects the connection: either it has no room for another, or its interface \
             is down or has a new link address",
            "On the peer, see whether conn_refused rises in \"ethtool -S\", and raise \
             max_nonsrq_conn_qp if so. Otherwise check its interface.",
        ),
        Some(LastError::Malformed) => (
            "the peer's reply to the connection request makes no sense",
            "Use datagram mode until the peer's driver is replaced.",
        ),
        Some(LastError::Closed | LastError::Failed | LastError::Stalled) => (
            "the connection broke, and no other has opened",
            "Check the peer's kernel log, and the error counters of the links on the way: \"ibqueryerrors\".",
        ),
        Some(LastError::NoResources) => ("this host cannot make a queue pair for the connection", CHECK_LOG),
        _ => (
            "the peer does not answer the connection request",
            "Check that the peer is running, and look in its kernel log. Datagram mode needs no connection.",
        ),
    }
}
