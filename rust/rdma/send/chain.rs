// SPDX-License-Identifier: GPL-2.0

//! The work requests of one post.

use kernel::prelude::*;

/// The most requests in one post.
const CHAIN: usize = 64;

/// The handle, queue pair and Q_Key of a datagram's requests.
pub(super) type Address = (*mut sys::ib_ah, u32, u32);

/// Work requests that have not been posted. Neither vector changes its length, so pointers into
/// them hold.
pub(super) struct Chain {
    pub(super) requests: KVec<sys::ib_ud_wr>,
    pub(super) sges: KVec<sys::ib_sge>,
    pub(super) requests_used: usize,
    pub(super) sges_used: usize,
}

impl Chain {
    pub(super) fn new(row: usize, lkey: u32) -> Result<Self> {
        let sge = sys::ib_sge {
            lkey,
            ..Default::default()
        };
        Ok(Self {
            requests: KVec::from_elem(sys::ib_ud_wr::default(), CHAIN, GFP_KERNEL)?,
            sges: KVec::from_elem(sge, 3 * CHAIN + row, GFP_KERNEL)?,
            requests_used: 0,
            sges_used: 0,
        })
    }

    #[inline]
    pub(super) fn has_room(&self, sges: usize) -> bool {
        self.requests_used < CHAIN && self.sges.len().wrapping_sub(self.sges_used) >= sges
    }

    #[inline]
    pub(super) fn add_sge(&mut self, address: u64, len: u32) -> Option<()> {
        let sge = self.sges.get_mut(self.sges_used)?;
        (sge.addr, sge.length) = (address, len);
        self.sges_used += 1;
        Some(())
    }

    /// Adds a plain send of the SGEs from `first` on.
    #[inline(always)]
    pub(super) fn add_request(
        &mut self,
        id: u64,
        to: Address,
        first: usize,
    ) -> Option<&mut sys::ib_ud_wr> {
        let next = self.requests.as_mut_ptr().wrapping_add(self.requests_used);
        let request = self.requests.get_mut(self.requests_used)?;
        self.requests_used += 1;
        // Posting ends the chain.
        request.wr.next = next.wrapping_add(1).cast();
        sys::member!(ib_send_wr.wr_id).set(&mut request.wr, id);
        request.wr.sg_list = self.sges.as_mut_ptr().wrapping_add(first);
        request.wr.num_sge = self.sges_used.wrapping_sub(first) as c_int;
        (request.wr.opcode, request.wr.send_flags) = (sys::IB_WR_SEND, 0);
        (request.ah, request.remote_qpn, request.remote_qkey) = to;
        Some(request)
    }
}
