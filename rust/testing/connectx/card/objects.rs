// SPDX-License-Identifier: GPL-2.0

//! Which objects exist on a card, and which use which.

use anyhow::{bail, ensure, Result};
use std::{collections::BTreeMap, fmt, ops::Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Uar,
    Pd,
    TransportDomain,
    XrcDomain,
    QueueCounter,
    Mkey,
    Eq,
    Cq,
    Srq,
    XrcSrq,
    Qp,
    Sq,
    Rq,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
}

pub type Object = (Kind, u32);

impl Kind {
    /// The numbers that objects of this kind get.
    fn numbers(self) -> Range<u32> {
        match self {
            // The first pages of the BAR hold other registers.
            Self::Uar | Self::Eq | Self::QueueCounter => 0x10..0x100,
            // Both ring the same doorbell, so their numbers must differ.
            Self::Qp => 0x100..0x4_0000,
            Self::Sq => 0x4_0000..0x5_0000,
            // The driver keeps these in one table with other SRQs.
            Self::XrcSrq => 0x1_0000..0x2_0000,
            _ => 0x10..0x1_0000,
        }
    }
}

/// A command fails with this status, and its sender has broken no rule.
#[derive(Debug)]
pub enum Refusal {
    LimitReached = 0x08,
    BadQpState = 0x10,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

#[derive(Default)]
pub struct Objects {
    /// Each object, with those that it uses.
    uses: BTreeMap<Object, Vec<Object>>,
    /// The number that each kind last got. As on a real card, a number is not reused soon.
    last: BTreeMap<Kind, u32>,
}

impl Objects {
    pub fn require(&self, (kind, number): Object) -> Result<()> {
        ensure!(
            self.uses.contains_key(&(kind, number)),
            "{kind:?} {number:#x} does not exist"
        );
        Ok(())
    }

    pub fn create(&mut self, kind: Kind, uses: &[Object]) -> Result<u32> {
        uses.iter().try_for_each(|object| self.require(*object))?;
        let all = kind.numbers();
        let next = self.last.get(&kind).map_or(all.start, |last| last + 1);
        let mut candidates = (next..all.end).chain(all.start..next);
        let Some(number) = candidates.find(|number| !self.uses.contains_key(&(kind, *number)))
        else {
            bail!(Refusal::LimitReached);
        };
        self.last.insert(kind, number);
        self.uses.insert((kind, number), uses.to_vec());
        Ok(number)
    }

    /// Replaces the list of what an object uses.
    pub fn set_uses(&mut self, object: Object, uses: Vec<Object>) -> Result<()> {
        uses.iter()
            .chain([&object])
            .try_for_each(|object| self.require(*object))?;
        self.uses.insert(object, uses);
        Ok(())
    }

    pub fn destroy(&mut self, object: Object) -> Result<()> {
        self.require(object)?;
        if let Some((user, _)) = self.uses.iter().find(|(_, uses)| uses.contains(&object)) {
            bail!(
                "{:?} {:#x} is still used by {:?} {:#x}",
                object.0,
                object.1,
                user.0,
                user.1
            );
        }
        self.uses.remove(&object);
        Ok(())
    }

    pub fn require_none(&self) -> Result<()> {
        let left: Vec<Kind> = self.uses.keys().map(|(kind, _)| *kind).collect();
        ensure!(left.is_empty(), "objects are left: {left:?}");
        Ok(())
    }
}
