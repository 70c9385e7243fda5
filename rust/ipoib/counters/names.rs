// SPDX-License-Identifier: GPL-2.0

//! What an interface counts.

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        /// `Documentation/configuration.md` says what each counts.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Counter { $($variant,)* }

        /// The names that `ethtool -S` shows. Scripts read them, so new ones go at the end.
        pub(crate) const NAMES: &[&str] = &[$($name,)*];
        pub(super) const ALL: &[Counter] = &[$(Counter::$variant,)*];
    };
}

counters! {
    RxPackets "rx_packets",
    TxPackets "tx_packets",
    RxBytes "rx_bytes",
    TxBytes "tx_bytes",
    TxErrors "tx_errors",
    RxDropped "rx_dropped",
    TxDropped "tx_dropped",
    Multicast "multicast",
    RxRunt "rx_runt",
    RxOversize "rx_oversize",
    RxNoMemory "rx_no_memory",
    RxFailed "rx_failed",
    RxConnected "rx_connected",
    TxUnknownType "tx_unknown_type",
    TxMalformed "tx_malformed",
    TxOversize "tx_oversize",
    TxUnresolved "tx_unresolved",
    TxBacklogFull "tx_backlog_full",
    TxTableFull "tx_table_full",
    TxLinkDown "tx_link_down",
    TxMapFailed "tx_map_failed",
    TxFailed "tx_failed",
    TxConnected "tx_connected",
    TxFallback "tx_fallback",
    TxTimeouts "tx_timeouts",
    PathQueries "path_queries",
    PathFailures "path_failures",
    JoinFailures "join_failures",
    ConnOpened "conn_opened",
    ConnAccepted "conn_accepted",
    ConnFailed "conn_failed",
    ConnStalled "conn_stalled",
    ConnRefused "conn_refused",
    ConnMalformed "conn_malformed",
    RxMalformed "rx_malformed",
    RxBulk "rx_bulk",
    TxBulk "tx_bulk",
    BulkOpened "bulk_opened",
    BulkAccepted "bulk_accepted",
    BulkRefused "bulk_refused",
    BulkFailed "bulk_failed",
}
