// SPDX-License-Identifier: GPL-2.0

//! A datagram on its way.

use provider::{Grh, Mad, Origin, Payload};

/// A packet on its way.
#[derive(Clone, Copy)]
pub(crate) struct Datagram<'a> {
    pub(crate) lid: u16,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) pkey: u16,
    /// The receiver adds the path bits and the P_Key index.
    pub(crate) origin: Origin<'a>,
    pub(crate) payload: Payload<'a>,
}

impl<'a> Datagram<'a> {
    /// Returns the same packet with another global route header and payload.
    pub(crate) fn with<'b>(&self, grh: Option<&'b Grh>, bytes: &'b [u8]) -> Datagram<'b> {
        let from = &self.origin;
        Datagram {
            lid: self.lid,
            qpn: self.qpn,
            qkey: self.qkey,
            pkey: self.pkey,
            origin: Origin {
                qpn: from.qpn,
                lid: from.lid,
                sl: from.sl,
                solicited: from.solicited,
                grh,
                ..Default::default()
            },
            payload: Payload::Bytes(bytes),
        }
    }

    /// A packet between two QP0s.
    pub(crate) fn smp(source: u16, lid: u16, mad: &'a Mad) -> Self {
        Self {
            lid,
            qpn: 0,
            qkey: 0,
            pkey: 0xffff,
            origin: Origin {
                lid: source,
                ..Default::default()
            },
            payload: Payload::Bytes(mad),
        }
    }
}
