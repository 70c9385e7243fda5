// SPDX-License-Identifier: GPL-2.0

//! The names of the places for HCAs and their ports.

use provider::MAX_DEVICES;

pub(crate) const PORTS_PER_HCA: u8 = 2;
pub(crate) const PORTS: usize = MAX_DEVICES * PORTS_PER_HCA as usize;

/// Names a place for an HCA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HcaId(u8);

impl HcaId {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u8)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % MAX_DEVICES
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..MAX_DEVICES).map(Self::new)
    }

    pub(crate) fn ports(self) -> impl Iterator<Item = PortId> {
        (1..=PORTS_PER_HCA).map(move |number| PortId::new(self, number))
    }
}

/// Names a port of an HCA, and the switch port that it is cabled to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortId(u8);

impl PortId {
    /// Port `number` of an HCA, counting from 1. Any other number than 2 means the first.
    pub(crate) fn new(hca: HcaId, number: u8) -> Self {
        Self(((hca.index() as u8) << 1) | u8::from(number == 2))
    }

    pub(crate) fn at_switch_port(number: u8) -> Option<Self> {
        let index = number.checked_sub(1)?;
        (usize::from(index) < PORTS).then_some(Self(index))
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % PORTS
    }

    pub(crate) fn hca(self) -> HcaId {
        HcaId::new(self.index() >> 1)
    }

    pub(crate) fn number(self) -> u8 {
        (self.0 & 1) + 1
    }

    pub(crate) fn switch_port(self) -> u8 {
        self.index() as u8 + 1
    }
}
