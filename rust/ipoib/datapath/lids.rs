// SPDX-License-Identifier: GPL-2.0

//! Noticing datagrams from a LID to which no path leads, since their sender may have moved there.
//!
//! `ib_ipoib` does not announce a new LID, and its next packet is seldom ARP or neighbour discovery.

use kernel::prelude::*;
use proto::address::{Gid, Lid};

/// The most unknown senders that wait for the control plane. Others are noticed at their next packet.
const MAX_UNKNOWN: usize = 64;
/// One bit for each InfiniBand LID. Omni-Path's longer ones share bits.
const WORDS: usize = 1024;

/// A set of ports, by their LIDs.
pub(crate) struct LidSet {
    bits: KBox<[u64; WORDS]>,
    lmc: u8,
}

impl LidSet {
    /// An empty set, for a subnet that gives each port `2^lmc` LIDs.
    pub(crate) fn new(lmc: u8) -> Result<Self> {
        Ok(Self {
            bits: KBox::init(pin_init::init_zeroed(), GFP_KERNEL)?,
            lmc,
        })
    }

    #[inline(always)]
    fn place(&mut self, lid: Lid) -> (&mut u64, u64) {
        let port = lid.0 >> (self.lmc & 7);
        (&mut self.bits[port as usize / 64 % WORDS], 1 << (port % 64))
    }

    #[inline(always)]
    pub(crate) fn contains(&mut self, lid: Lid) -> bool {
        let (word, bit) = self.place(lid);
        *word & bit != 0
    }

    pub(crate) fn insert(&mut self, lid: Lid) {
        let (word, bit) = self.place(lid);
        *word |= bit;
    }

    pub(crate) fn remove(&mut self, lid: Lid) {
        let (word, bit) = self.place(lid);
        *word &= !bit;
    }
}

/// A port that has been seen at a LID which we did not know.
#[derive(Clone, Copy)]
pub(crate) struct UnknownSender {
    pub(crate) lid: Lid,
    /// Most datagrams do not carry their sender's GID.
    pub(crate) gid: Option<Gid>,
}

pub(crate) struct Lids {
    /// Our own, those of our paths, and those that have been reported since the last sweep.
    pub(crate) known: LidSet,
    pub(crate) unknown: KVec<UnknownSender>,
}

impl Lids {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            known: LidSet::new(0)?,
            unknown: KVec::with_capacity(MAX_UNKNOWN, GFP_KERNEL)?,
        })
    }

    /// Reports a port unless its LID is known. Returns whether it did.
    #[cold]
    pub(crate) fn report(&mut self, sender: UnknownSender) -> bool {
        let reported =
            !self.known.contains(sender.lid) && self.unknown.push_within_capacity(sender).is_ok();
        if reported {
            self.known.insert(sender.lid);
        }
        reported
    }
}
