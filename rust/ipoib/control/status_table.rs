// SPDX-License-Identifier: GPL-2.0

//! A copy of what the status dump shows of an interface's groups and peers.
//!
//! Anyone may ask for that dump, so it must not take the control plane's mutex. The control plane
//! writes here at each change, which also tells netlink's listeners. A reader holds a spinlock while
//! it copies one row.

use super::rows::{Fields, Row};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::SpinLock,
};
use net::{
    status::{self, Position, Value},
    Netdev,
};
use proto::{
    address::{Destination, Gid},
    status::{Field, Record},
    time::Time,
};

/// The parts of an interface's dump, in order. Each is the first word of its records' positions.
#[derive(Clone, Copy)]
pub(crate) enum Section {
    Link = 1,
    Drops,
    Broadcast,
    Groups,
    Peers,
}

fn position(Destination { gid, qpn }: Destination) -> Position {
    let section = match gid.is_multicast() {
        true if gid == Gid::broadcast(gid.partition()) => Section::Broadcast,
        true => Section::Groups,
        false => Section::Peers,
    };
    let bits = u128::from_be_bytes(gid.to_bytes());
    [
        section as u64,
        (bits >> 64) as u64,
        bits as u64,
        qpn.get().into(),
    ]
}

#[pin_data]
pub(crate) struct StatusTable {
    #[pin]
    rows: SpinLock<RBTree<Position, Row>>,
}

impl StatusTable {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            rows <- new_spinlock!(RBTree::new()),
        })
    }

    /// The first row that follows `position`.
    pub(crate) fn after(&self, mut position: Position) -> Option<(Position, Row)> {
        position[3] = position[3].saturating_add(1);
        let rows = self.rows.lock();
        let cursor = rows.cursor_lower_bound(&position)?;
        let (&position, &row) = cursor.current();
        Some((position, row))
    }
}

/// The control plane's way to change the table during one pass.
pub(super) struct StatusWriter<'a> {
    pub(super) table: &'a StatusTable,
    pub(super) netdev: &'a Netdev,
    pub(super) now: Time,
}

impl StatusWriter<'_> {
    /// Tells netlink's listeners of a link, a peer or a group.
    pub(super) fn notify(&self, record: Record, fields: Fields<'_>) {
        let name = self.netdev.name();
        let index = (Field::Ifindex, Value::Number(self.netdev.index().into()));
        let interface = [(Field::Interface, Value::Text(&name)), index];
        let fields = Iterator::chain(interface.iter(), fields);
        let attributes = fields.map(|&(field, value)| (field as u16, value));
        status::notify(self.netdev, record.notification(), attributes);
    }

    fn notify_row(&self, row: Row) {
        row.describe(self.now, |fields| self.notify(row.record(), fields));
    }

    pub(super) fn insert(&self, row: Row) -> Result {
        let node = RBTreeNode::new(position(row.key()), row, GFP_KERNEL)?;
        self.table.rows.lock().insert(node);
        self.notify_row(row);
        Ok(())
    }

    /// Replaces a row that has been inserted.
    pub(super) fn update(&self, row: Row) {
        let mut rows = self.table.rows.lock();
        let Some(old) = rows
            .get_mut(&position(row.key()))
            .filter(|old| **old != row)
        else {
            return;
        };
        *old = row;
        drop(rows);
        self.notify_row(row);
    }

    pub(super) fn remove(&self, key: Destination) {
        let row = self.table.rows.lock().remove(&position(key));
        if let Some(row) = row {
            self.notify_row(row.forgotten());
        }
    }

    /// Removes every row. Listeners hear only of the loss of carrier that goes with this.
    pub(super) fn clear(&self) {
        // The rows are freed outside the lock.
        let rows = core::mem::replace(&mut *self.table.rows.lock(), RBTree::new());
        drop(rows);
    }
}
