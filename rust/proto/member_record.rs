// SPDX-License-Identifier: GPL-2.0

//! Asking the subnet administrator (SA) for an MCMemberRecord, and reading its answer (InfiniBand
//! Architecture, volume 1, 15.2.5.17).

use crate::{
    address::{Gid, Lid},
    rate::RateCode,
};

/// A management datagram.
pub type Mad = [u8; 256];

// These are offsets in the datagram. The components that we use are in the mask's last byte.
const COMPONENT_MASK: usize = 55;
const MGID: usize = 56;
const PORT_GID: usize = MGID + 16;
const MLID: usize = MGID + 36;
const MTU: usize = MGID + 38;
const RATE: usize = MGID + 42;

/// A Get of the record of `group`, but for its transaction id. With a `member`, it asks for the
/// record of that port's membership.
pub fn query(group: Gid, member: Option<Gid>) -> Mad {
    let mut mad = [0; 256];
    // These are the base version, the class, the class version and the method; then the attribute.
    mad[..4].copy_from_slice(&[1, 3, 2, 1]);
    mad[17] = 0x38;
    mad[COMPONENT_MASK] = 1;
    mad[MGID..PORT_GID].copy_from_slice(&group.to_bytes());
    if let Some(member) = member {
        mad[COMPONENT_MASK] |= 2;
        mad[PORT_GID..PORT_GID + 16].copy_from_slice(&member.to_bytes());
    }
    mad
}

/// What came back for a [`query`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The SA has the record.
    Found {
        /// The group's LID.
        lid: Lid,
        /// The code of the group's MTU.
        mtu: u8,
        /// The group's rate.
        rate: RateCode,
    },
    /// The SA has no such record, or hides it from us.
    NoRecord,
    /// Linux itself answered, as it does on a port whose subnet manager has stopped.
    NoAdministrator,
    /// The SA is busy, or would not answer.
    Refused,
}

impl Answer {
    /// Reads the response to a [`query`].
    pub fn parse(mad: &Mad) -> Self {
        match u16::from_be_bytes([mad[4], mad[5]]) {
            0 => Self::Found {
                lid: Lid(u16::from_be_bytes([mad[MLID], mad[MLID + 1]]).into()),
                mtu: mad[MTU] & 0x3f,
                rate: RateCode(mad[RATE] & 0x3f),
            },
            0x0300 => Self::NoRecord,
            0x000c => Self::NoAdministrator,
            _ => Self::Refused,
        }
    }

    /// Whether it shows the end of a membership that was granted with the group at `joined`.
    pub fn ends_membership(self, joined: Lid) -> bool {
        match self {
            Self::Found { lid, .. } => lid != joined,
            Self::NoRecord => true,
            Self::NoAdministrator | Self::Refused => false,
        }
    }
}
