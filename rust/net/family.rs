// SPDX-License-Identifier: GPL-2.0

//! The owner of what the devices of one driver share.

use crate::{
    device::{Driver, FamilyData, FamilyRef},
    header::Table,
    link::{Kind, Link},
    sysfs::{Files, Sysfs},
};
use core::marker::PhantomData;
use kernel::prelude::*;
use kext::lease::Anchor;

/// A driver's rtnetlink kind and sysfs files. Dropping it sleeps until its devices are gone.
pub struct Family<T: Driver> {
    anchor: Anchor<FamilyData>,
    _header_ops: Table,
    // Last: unregistering it also waits for any task that is still in a device's destructor, and for
    // the devices of a dying namespace.
    kind: Option<Kind>,
    _driver: PhantomData<fn(T) -> T>,
}

impl<T: Link + Sysfs> Family<T> {
    /// Registers the kind, or goes without if another module has it.
    pub fn new() -> Result<Self> {
        let kind = match Kind::register::<T>() {
            Err(error) if error == EEXIST => None,
            other => Some(other?),
        };
        let files = KBox::new(Files::<T>::new()?, GFP_KERNEL)?;
        let header_ops = Table::new::<T>();
        let anchor = Anchor::new(FamilyData {
            header_ops: header_ops.0,
            sysfs_group: files.as_raw(),
            kind: kind
                .as_ref()
                .map_or(core::ptr::null(), |kind| kind.as_raw()),
            _files: files,
        })?;
        Ok(Self {
            anchor,
            _header_ops: header_ops,
            kind,
            _driver: PhantomData,
        })
    }

    /// Whether it owns the rtnetlink kind.
    pub fn has_kind(&self) -> bool {
        self.kind.is_some()
    }

    /// Takes a reference.
    pub fn share(&self) -> FamilyRef<T> {
        FamilyRef(self.anchor.lease().clone(), PhantomData)
    }
}
