// SPDX-License-Identifier: GPL-2.0

//! One end of a link, and the PortInfo attribute that describes it (IBA 14.2.5.6).

use crate::{
    smp::{Attribute, Refusal},
    wire::{mtu_bytes, Fields, FIRST_MULTICAST_LID, OMNI_PATH_MTU},
};

/// The lanes of a link, with their code in PortInfo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the specification's")]
pub enum Width {
    X1 = 1,
    X2 = 16,
    #[default]
    X4 = 2,
    X8 = 4,
    X12 = 8,
}

/// The speed of a lane, with its code in `enum ib_port_speed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the specification's")]
pub enum Speed {
    Sdr = 1,
    Ddr = 2,
    Qdr = 4,
    Fdr = 16,
    #[default]
    Edr = 32,
    Hdr = 64,
    Ndr = 128,
    Xdr = 256,
}

/// The largest payload of a packet, with its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the specification's")]
pub enum Mtu {
    B256 = 1,
    B512 = 2,
    B1024 = 3,
    B2048 = 4,
    #[default]
    B4096 = 5,
    B10240 = 7,
}

impl Mtu {
    /// Returns the code that a subnet manager sees. InfiniBand's end at 4096.
    pub fn code(self) -> u8 {
        self.min(Self::B4096) as u8
    }
}

/// The logical state of a port, with its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the specification's")]
pub enum State {
    #[default]
    Down = 1,
    Init = 2,
    Armed = 3,
    Active = 4,
}

/// Bits of CapabilityMask.
mod capability {
    pub(super) const TRAP: u32 = 1 << 3;
    pub(super) const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub(super) const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub(super) const MASK2: u32 = 1 << 15;
    pub(super) const REREGISTRATION: u32 = 1 << 25;
}

/// Bits of CapabilityMask2.
mod capability2 {
    pub(super) const WIDTH_2X: u16 = 1 << 4;
    pub(super) const HDR: u16 = 1 << 5;
    pub(super) const NDR: u16 = 1 << 10;
    pub(super) const EXTENDED_SPEEDS2: u16 = 1 << 11;
    pub(super) const XDR: u16 = 1 << 12;
}

/// Codes of PortPhysicalState.
mod physical {
    pub(super) const POLLING: u8 = 2;
    pub(super) const DISABLED: u8 = 3;
    pub(super) const LINK_UP: u8 = 5;
}

/// Offsets in PortInfo. Where a byte has several fields, the name lists them from the top bit.
mod at {
    pub(super) const PREFIX: usize = 8;
    pub(super) const LID: usize = 16;
    pub(super) const SM_LID: usize = 18;
    pub(super) const CAPABILITIES: usize = 20;
    pub(super) const LOCAL_PORT: usize = 28;
    pub(super) const WIDTH_ENABLED: usize = 29;
    pub(super) const WIDTH_SUPPORTED: usize = 30;
    pub(super) const WIDTH_ACTIVE: usize = 31;
    pub(super) const SPEED_SUPPORTED_STATE: usize = 32;
    pub(super) const PHYSICAL_DOWN_DEFAULT: usize = 33;
    pub(super) const PROTECT_LMC: usize = 34;
    pub(super) const SPEED_ACTIVE_ENABLED: usize = 35;
    pub(super) const MTU_SM_SL: usize = 36;
    pub(super) const VL_CAP_INIT_TYPE: usize = 37;
    pub(super) const INIT_REPLY_MTU_CAP: usize = 41;
    pub(super) const OPERATIONAL_VLS_ENFORCE: usize = 43;
    pub(super) const GUID_CAP: usize = 50;
    pub(super) const REREGISTER_SUBNET_TIMEOUT: usize = 51;
    pub(super) const RESPONSE_TIME: usize = 52;
    pub(super) const EXTENDED2: usize = 56;
    pub(super) const CAPABILITIES2: usize = 60;
    pub(super) const EXTENDED_ACTIVE_SUPPORTED: usize = 62;
    pub(super) const EXTENDED_ENABLED: usize = 63;

    /// What a subnet manager writes and reads back, with no effect here: the M_Key, its lease and
    /// protection, VLHighLimit, the stall and lifetime limits, and the error thresholds.
    pub(super) const STORED: [usize; 14] = [0, 1, 2, 3, 4, 5, 6, 7, 26, 27, 34, 38, 42, 53];
}

/// What a port is built to do.
#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// Its lanes.
    pub width: Width,
    /// The speed of each.
    pub speed: Speed,
    /// Its largest packet.
    pub mtu: Mtu,
    /// Its CapabilityMask, unless that follows from the rest.
    pub cap_mask: Option<u32>,
    /// Its CapabilityMask2, unless that follows from the rest.
    pub cap_mask2: Option<u16>,
}

impl Abilities {
    /// The management port of the switch, whose capability masks hold for all its ports.
    pub(crate) fn switch() -> Self {
        let fastest = Self {
            width: Width::X2,
            speed: Speed::Xdr,
            ..Self::default()
        };
        let (mask, mask2) = fastest.capabilities();
        Self {
            cap_mask: Some(mask & !capability::REREGISTRATION | capability::TRAP),
            cap_mask2: Some(mask2),
            ..Self::default()
        }
    }

    /// The switch's end of a link to a port with these abilities.
    pub fn peer(self) -> Self {
        Self {
            cap_mask: Some(0),
            cap_mask2: Some(0),
            ..self
        }
    }

    fn capabilities(&self) -> (u32, u16) {
        use capability2::*;
        let from = |speed, bits| if self.speed >= speed { bits } else { 0 };
        let mask2 = self.cap_mask2.unwrap_or(
            from(Speed::Hdr, HDR)
                | from(Speed::Ndr, NDR)
                | from(Speed::Xdr, EXTENDED_SPEEDS2 | XDR)
                | if self.width == Width::X2 { WIDTH_2X } else { 0 },
        );
        let mut mask = capability::SYSTEM_IMAGE_GUID | capability::REREGISTRATION;
        if self.speed >= Speed::Fdr {
            mask |= capability::EXTENDED_SPEEDS;
        }
        if mask2 != 0 {
            mask |= capability::MASK2;
        }
        (self.cap_mask.unwrap_or(mask), mask2)
    }
}

/// The width and the speed at which a link trains, where its cable does not allow its best.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "the names are the specification's")]
pub struct Limits {
    pub width: Option<Width>,
    pub speed: Option<Speed>,
}

/// One end of a link.
#[derive(Clone, Copy)]
pub struct End {
    /// Its logical state.
    pub state: State,
    /// The subnet manager has turned the port off.
    pub disabled: bool,
    /// The subnet manager has told the link to go down, and the fabric has yet to act on that.
    pub must_retrain: bool,
    /// The subnet's prefix.
    pub prefix: [u8; 8],
    /// Its base LID.
    pub lid: u16,
    /// It has `2^lmc` LIDs.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: u16,
    /// The service level on which to reach the subnet manager.
    pub sm_sl: u8,
    /// The code of the MTU in use.
    pub mtu: u8,
    /// Bits of the capability mask that the host has set.
    pub host_capabilities: u32,
    /// What it could do when its link last came up.
    pub abilities: Abilities,
    /// What its cable allowed then.
    pub limits: Limits,
    /// The code of the longest time that a packet may take.
    pub subnet_timeout: u8,
    /// The last PortInfo that was written, for the fields in [`at::STORED`].
    written: [u8; 64],
}

impl Default for End {
    fn default() -> Self {
        Self {
            state: State::Down,
            disabled: false,
            must_retrain: false,
            prefix: [0xfe, 0x80, 0, 0, 0, 0, 0, 0],
            lid: 0,
            lmc: 0,
            sm_lid: 0,
            sm_sl: 0,
            mtu: Mtu::default() as u8,
            host_capabilities: 0,
            abilities: Abilities::default(),
            limits: Limits::default(),
            subnet_timeout: 0,
            written: [0; 64],
        }
    }
}

impl End {
    /// Starts again in `state`. Addresses stay, as they do on hardware.
    pub fn train(&mut self, abilities: Abilities, state: State) {
        self.abilities = abilities;
        self.mtu = abilities.mtu.code();
        self.state = state;
    }

    /// Returns the width at which its link has trained.
    pub fn width(&self) -> Width {
        self.limits.width.unwrap_or(self.abilities.width)
    }

    /// Returns the speed at which its link has trained.
    pub fn speed(&self) -> Speed {
        let best = self.abilities.speed;
        self.limits.speed.map_or(best, |speed| speed.min(best))
    }

    /// Returns the bits of a LID that select a path to this port.
    #[inline]
    pub fn path_bits(&self, lid: u16) -> u16 {
        lid & !(u16::MAX << (self.lmc & 7))
    }

    /// Returns whether a LID is one of its own.
    #[inline]
    pub fn has_lid(&self, lid: u16) -> bool {
        self.lid != 0 && lid ^ self.path_bits(lid) == self.lid
    }

    /// Returns whether a payload of this size can cross its link.
    #[inline]
    pub fn fits(&self, len: u32) -> bool {
        len <= mtu_bytes(self.mtu) || (self.has_omni_path_mtu() && len <= OMNI_PATH_MTU)
    }

    /// Returns whether the verbs can send a datagram. Like hfi1's, they stop at a power of two.
    #[inline]
    pub fn can_send(&self, len: u32) -> bool {
        len <= mtu_bytes(self.mtu) || (self.has_omni_path_mtu() && len <= 8192)
    }

    /// Returns whether it stands for a port of Omni-Path.
    #[inline]
    pub fn has_omni_path_mtu(&self) -> bool {
        self.abilities.mtu == Mtu::B10240
    }

    /// Returns the code of its PortPhysicalState.
    pub fn physical_state(&self) -> u8 {
        match self.state {
            _ if self.disabled => physical::DISABLED,
            State::Down => physical::POLLING,
            _ => physical::LINK_UP,
        }
    }

    /// Both capability masks as a driver would read them, and the speed that it would believe. It
    /// needs a capability bit for that.
    pub fn as_driver_sees(&self) -> (u32, u16, Speed) {
        let (mask, mask2) = self.abilities.capabilities();
        let mask2 = if mask & capability::MASK2 != 0 {
            mask2
        } else {
            0
        };
        let fastest = match mask & capability::EXTENDED_SPEEDS {
            0 => Speed::Qdr,
            _ if mask2 & capability2::EXTENDED_SPEEDS2 == 0 => Speed::Ndr,
            _ => Speed::Xdr,
        };
        (
            mask | self.host_capabilities,
            mask2,
            self.speed().min(fastest),
        )
    }

    /// Returns PortInfo, for a request that reached the node by `local_port`. The port has room for
    /// `guids` GUIDs.
    pub(crate) fn port_info(&self, local_port: u8, guids: u8) -> Attribute {
        let Abilities {
            width, speed, mtu, ..
        } = self.abilities;
        let (mask, mask2) = self.abilities.capabilities();
        // Each speed field shows the fastest that it can, and is zero below its range.
        let fields = |speed: Speed| {
            let (legacy, extended) = (speed.min(Speed::Qdr), speed.min(Speed::Ndr));
            (
                legacy as u8,
                extended as u8 >> 4,
                u8::from(speed == Speed::Xdr),
            )
        };
        let (legacy, extended, extended2) = fields(speed);
        let (active, active_extended, active_extended2) = fields(self.speed());
        let widths = width as u8 | self.width() as u8 | Width::X1 as u8;
        let up_to = |bit: u8| bit | bit.saturating_sub(1);

        let mut info = [0; 64];
        for offset in at::STORED {
            info.put(offset, &self.written.bytes::<1>(offset));
        }
        info.put(at::PREFIX, &self.prefix);
        info.put16(at::LID, self.lid);
        info.put16(at::SM_LID, self.sm_lid);
        info.put(
            at::CAPABILITIES,
            &(mask | self.host_capabilities).to_be_bytes(),
        );
        info.put16(at::CAPABILITIES2, mask2);
        info[at::LOCAL_PORT] = local_port;
        info[at::WIDTH_ENABLED] = widths;
        info[at::WIDTH_SUPPORTED] = widths;
        info[at::WIDTH_ACTIVE] = self.width() as u8;
        info[at::SPEED_SUPPORTED_STATE] = (up_to(legacy) << 4) | self.state as u8;
        info[at::PHYSICAL_DOWN_DEFAULT] = (self.physical_state() << 4) | physical::POLLING;
        info[at::SPEED_ACTIVE_ENABLED] = (active << 4) | up_to(legacy);
        info[at::MTU_SM_SL] = (self.mtu << 4) | self.sm_sl;
        // There is one virtual lane for data.
        info[at::VL_CAP_INIT_TYPE] = 1 << 4;
        info[at::OPERATIONAL_VLS_ENFORCE] = 1 << 4;
        info[at::INIT_REPLY_MTU_CAP] = mtu.code();
        info[at::GUID_CAP] = guids;
        info[at::REREGISTER_SUBNET_TIMEOUT] = self.subnet_timeout;
        info[at::RESPONSE_TIME] = 16;
        info[at::EXTENDED2] = (active_extended2 << 5) | (extended2 << 3) | extended2;
        info[at::EXTENDED_ACTIVE_SUPPORTED] = (active_extended << 4) | up_to(extended);
        info[at::EXTENDED_ENABLED] = up_to(extended);
        info
    }

    /// Takes a PortInfo that a subnet manager wrote, or changes nothing if a value is invalid.
    ///
    /// The enabled widths and speeds stay as they are: the fabric sets those.
    pub(crate) fn set_port_info(&mut self, info: &Attribute) -> Result<(), Refusal> {
        let mut new = *self;
        match (info[at::SPEED_SUPPORTED_STATE] & 0xf, self.state) {
            (0, _) => (),
            (1, _) => new.must_retrain = true,
            (3, State::Init | State::Armed) => new.state = State::Armed,
            (4, State::Armed | State::Active) => new.state = State::Active,
            _ => return Err(Refusal::InvalidValue),
        }
        match info[at::PHYSICAL_DOWN_DEFAULT] >> 4 {
            0 => (),
            physical::POLLING => (new.disabled, new.must_retrain) = (false, true),
            physical::DISABLED => (new.disabled, new.must_retrain) = (true, true),
            _ => return Err(Refusal::InvalidValue),
        }
        new.lid = info.be16(at::LID);
        new.sm_lid = info.be16(at::SM_LID);
        new.mtu = match info[at::MTU_SM_SL] >> 4 {
            0 => self.mtu,
            code => code.min(self.abilities.mtu.code()),
        };
        if new.lid.max(new.sm_lid) >= FIRST_MULTICAST_LID {
            return Err(Refusal::InvalidValue);
        }
        new.prefix = info.bytes(at::PREFIX);
        new.lmc = info[at::PROTECT_LMC] & 7;
        new.sm_sl = info[at::MTU_SM_SL] & 0xf;
        new.subnet_timeout = info[at::REREGISTER_SUBNET_TIMEOUT] & 0x1f;
        new.written = *info;
        *self = new;
        Ok(())
    }

    /// Returns whether a PortInfo that was written asks the port's clients to register again.
    pub(crate) fn must_reregister(&self, info: &Attribute) -> bool {
        info[at::REREGISTER_SUBNET_TIMEOUT] & 0x80 != 0
            && self.abilities.capabilities().0 & capability::REREGISTRATION != 0
    }
}
