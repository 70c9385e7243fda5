// SPDX-License-Identifier: GPL-2.0

//! What a completion tells its consumer.

use crate::attr::Grh;

/// How a request ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// It was carried out.
    #[default]
    Success = sys::IB_WC_SUCCESS as u8,
    /// The message is too long for the port or the buffer.
    LocalLength = sys::IB_WC_LOC_LEN_ERR as u8,
    /// The QP cannot do what the request asks.
    LocalOperation = sys::IB_WC_LOC_QP_OP_ERR as u8,
    /// A buffer has an invalid key.
    LocalProtection = sys::IB_WC_LOC_PROT_ERR as u8,
    /// The QP is in an error state.
    Flushed = sys::IB_WC_WR_FLUSH_ERR as u8,
    /// The receiver's buffer is too short.
    RemoteInvalidRequest = sys::IB_WC_REM_INV_REQ_ERR as u8,
    /// The receiver failed for a reason of its own.
    RemoteOperation = sys::IB_WC_REM_OP_ERR as u8,
    /// No acknowledgement came.
    RetriesExceeded = sys::IB_WC_RETRY_EXC_ERR as u8,
    /// The receiver stayed without a buffer.
    RnrRetriesExceeded = sys::IB_WC_RNR_RETRY_EXC_ERR as u8,
}

/// What a receive completion says about a message's sender.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    /// The sending QP.
    pub qpn: u32,
    /// The source LID.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the destination LID.
    pub path_bits: u8,
    /// Where the packet's P_Key is in the receiver's table.
    pub pkey_index: u8,
    /// The sender asked for a solicited event.
    pub solicited: bool,
    /// The receiving adapter found its IP and transport checksums right.
    pub verified: bool,
    /// The global route header of a datagram that has one.
    pub grh: Option<&'a Grh>,
}
