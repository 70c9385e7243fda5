// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of the table of peers and groups: its buckets, its limits, and each peer's channel.

use crate::address::Destination;

/// A fixed number, so that no transmit ever waits for a resize. Chains average two when full.
pub const BUCKETS: usize = 8192;
/// The most unicast destinations in a table.
pub const MAX_PEERS: u32 = 16384;
/// The most multicast destinations in a table.
pub const MAX_GROUPS: u32 = 4096;
/// The slots in which peers are given a channel. Peers that share a slot share a channel.
pub const STEERING_SLOTS: usize = 1024;

/// A hash function with a secret key. Peers choose their addresses, and must not be able to choose
/// ones that collide.
pub trait KeyedHash {
    /// The hash of a destination's GID and QPN.
    fn hash(&self, gid: u128, qpn: u32) -> u32;
}

/// The bucket of a destination.
#[inline]
pub fn bucket(hasher: &impl KeyedHash, key: &Destination) -> usize {
    let gid = u128::from_be_bytes(key.gid.to_bytes());
    hasher.hash(gid, key.qpn.get()) as usize % BUCKETS
}

/// The key that was hashed last, and its bucket. Packets come in runs for one destination, so most
/// of them need no hash.
#[derive(Default)]
pub struct LastBucket(Option<(Destination, usize)>);

impl LastBucket {
    /// That key and its bucket.
    #[inline(always)]
    pub fn get(&self) -> Option<&(Destination, usize)> {
        self.0.as_ref()
    }

    /// The same as [`bucket`]. The hasher must be the same each time.
    #[inline(always)]
    pub fn of(&mut self, hasher: &impl KeyedHash, key: &Destination) -> usize {
        match &self.0 {
            Some((last, bucket)) if last == key => *bucket,
            _ => self.0.insert((*key, bucket(hasher, key))).1,
        }
    }
}

/// The steering slot of a peer. The hash has no key, since a collision only unbalances the channels.
#[inline]
pub fn steering_slot(key: &Destination) -> usize {
    /// 2⁶⁴ divided by the golden ratio.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

    let mixed = key.gid.guid().0 ^ (u64::from(key.qpn.get()) << 32);
    (mixed.wrapping_mul(MULTIPLIER) >> (u64::BITS - STEERING_SLOTS.ilog2())) as usize
}

/// How many peers and groups a table holds.
#[derive(Default, PartialEq, Eq, Debug)]
pub struct Population {
    peers: u32,
    groups: u32,
}

impl Population {
    /// The count that `key` belongs to, and its limit.
    fn count(&mut self, key: &Destination) -> (&mut u32, u32) {
        if key.gid.is_multicast() {
            (&mut self.groups, MAX_GROUPS)
        } else {
            (&mut self.peers, MAX_PEERS)
        }
    }

    /// Counts a new entry, or returns false if there is no room for its kind.
    pub fn add(&mut self, key: &Destination) -> bool {
        let (count, most) = self.count(key);
        let fits = *count < most;
        *count += u32::from(fits);
        fits
    }

    /// Gives back the room of an entry.
    pub fn remove(&mut self, key: &Destination) {
        let (count, _) = self.count(key);
        *count = count.saturating_sub(1);
    }
}
