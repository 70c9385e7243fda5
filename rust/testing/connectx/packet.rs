// SPDX-License-Identifier: GPL-2.0

//! A datagram on the wire.

use crate::ifc::BigEndian;
use subnet::wire::{FIRST_MULTICAST_LID, PERMISSIVE_LID};

pub type Gid = [u8; 16];

pub const MULTICAST_QPN: u32 = 0xff_ffff;
pub const MAX_MTU: usize = 4096;
pub const GRH_LEN: usize = 40;

#[derive(Clone, Copy)]
pub struct Grh {
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub sgid: Gid,
    pub dgid: Gid,
}

#[derive(Clone, Copy, Default)]
pub struct Headers {
    pub slid: u16,
    pub dlid: u16,
    pub service_level: u8,
    pub grh: Option<Grh>,
    pub pkey: u16,
    pub qkey: u32,
    pub source_qpn: u32,
    pub destination_qpn: u32,
}

impl Headers {
    pub fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    /// What a receiver finds in front of the payload. Without a GRH it may not rely on these bytes.
    pub fn grh_bytes(&self, payload_len: usize) -> [u8; GRH_LEN] {
        const BTH_DETH_ICRC: usize = 12 + 8 + 4;
        const NEXT_HEADER_BTH: u8 = 0x1b;

        let mut bytes = [0xa5; GRH_LEN];
        if let Some(grh) = &self.grh {
            bytes.put32(
                0,
                (6 << 28) | (u32::from(grh.traffic_class) << 20) | grh.flow_label,
            );
            bytes.put16(4, (payload_len.next_multiple_of(4) + BTH_DETH_ICRC) as u16);
            bytes.put(6, &[NEXT_HEADER_BTH, grh.hop_limit]);
            bytes.put(8, &grh.sgid);
            bytes.put(24, &grh.dgid);
        }
        bytes
    }
}

/// Two P_Keys match if they name one partition, and at least one is a full member's (IBA 10.9.3).
pub fn pkeys_match(a: u16, b: u16) -> bool {
    const FULL: u16 = 0x8000;
    a & !FULL != 0 && (a ^ b) & !FULL == 0 && (a | b) & FULL != 0
}
