// SPDX-License-Identifier: GPL-2.0

//! The last path that the SA gave to each port, so that traffic outlasts the subnet manager.
//!
//! A path leads to a port and not to a queue pair, so all peers on that port use it. The interfaces
//! of a local port share their paths wherever the SA would give them the same answer.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
    time::{Instant, Monotonic},
};
use proto::{
    address::{Gid, Lid, PKey},
    path::{Hint, Trust},
    time::Time,
};
use rdma::path::Path;

/// The most paths from one [`Source`]. A subnet has fewer unicast LIDs than this.
const MAX_PATHS: usize = 48 << 10;

/// The near end of a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub(crate) gid: Gid,
    pub(crate) lid: Lid,
    pub(crate) pkey: PKey,
}

/// An answer of the SA, and how far it can be relied on.
#[derive(Clone, Copy)]
pub(crate) struct CachedPath {
    pub(crate) record: Path,
    pub(crate) trust: Trust,
}

impl CachedPath {
    pub(crate) fn lid(&self) -> Lid {
        Lid(self.record.lid())
    }
}

/// The paths from one [`Source`], by the GID that they lead to.
struct Table {
    paths: RBTree<Gid, CachedPath>,
    len: usize,
    /// How many [`SharedPaths`] name it.
    users: usize,
}

impl Table {
    /// Removes one path, which is as good as any other: the first from `gid` on, or else the very first.
    fn evict(&mut self, gid: Gid) {
        let next = self.paths.cursor_lower_bound(&gid);
        let next = next.map(|cursor| *cursor.current().0);
        if let Some(victim) = next.or_else(|| self.paths.keys().next().copied()) {
            self.paths.remove(&victim);
            self.len -= 1;
        }
    }
}

/// All the paths of one local port.
#[pin_data]
pub(crate) struct PathCache {
    #[pin]
    tables: Mutex<RBTree<Source, Table>>,
    epoch: Instant<Monotonic>,
}

impl PathCache {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            tables <- new_mutex!(RBTree::new()),
            epoch: Instant::now(),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Gives an interface the paths from `source`. They are forgotten when no interface has them.
    pub(crate) fn share(self: &Arc<Self>, source: Source) -> Result<SharedPaths> {
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get_mut(&source) {
            table.users += 1;
        } else {
            let table = Table {
                paths: RBTree::new(),
                len: 0,
                users: 1,
            };
            tables.try_create_and_insert(source, table, GFP_KERNEL)?;
        }
        Ok(SharedPaths {
            cache: self.clone(),
            source,
        })
    }

    /// Has every path queried again when it is next used.
    pub(crate) fn doubt_all(&self) {
        for table in self.tables.lock().values_mut() {
            for path in table.paths.values_mut() {
                path.trust.doubt();
            }
        }
    }
}

/// One interface's use of the paths from one [`Source`].
pub(crate) struct SharedPaths {
    cache: Arc<PathCache>,
    source: Source,
}

impl SharedPaths {
    fn now(&self) -> Time {
        Time(self.cache.epoch.elapsed().as_millis().unsigned_abs())
    }

    /// Works on the path to `gid`, if there is one, and returns a copy of the result.
    fn update(&self, gid: Gid, change: impl FnOnce(&mut CachedPath)) -> Option<CachedPath> {
        let mut tables = self.cache.tables.lock();
        let path = tables.get_mut(&self.source)?.paths.get_mut(&gid)?;
        change(path);
        Some(*path)
    }

    /// The last path to `gid`.
    pub(crate) fn get(&self, gid: Gid) -> Option<CachedPath> {
        self.update(gid, |_| {})
    }

    /// The last path to `gid`, after its trust has weighed `hint`.
    pub(crate) fn hint(&self, gid: Gid, hint: Hint) -> Option<CachedPath> {
        self.update(gid, |path| path.trust.hint(hint, self.now()))
    }

    /// Has the path to `gid` queried again when it is next used.
    pub(crate) fn doubt(&self, gid: Gid) {
        self.update(gid, |path| path.trust.doubt());
    }

    /// Keeps an answer. If there is no memory for it, the next peer on that port asks again.
    pub(crate) fn store(&self, gid: Gid, record: Path) {
        let mut new = CachedPath {
            record,
            trust: Trust::new(self.now()),
        };
        let mut tables = self.cache.tables.lock();
        let Some(table) = tables.get_mut(&self.source) else {
            return;
        };
        if let Some(old) = table.paths.get_mut(&gid) {
            if old.lid() == new.lid() {
                new.trust = old.trust.confirmed(self.now());
            }
            *old = new;
        } else if let Ok(node) = RBTreeNode::new(gid, new, GFP_KERNEL) {
            if table.len >= MAX_PATHS {
                table.evict(gid);
            }
            table.paths.insert(node);
            table.len += 1;
        }
    }

    /// Shows `visit` the LID of each path that is not in doubt.
    pub(crate) fn for_each_trusted_lid(&self, visit: impl FnMut(Lid)) {
        if let Some(table) = self.cache.tables.lock().get(&self.source) {
            let trusted = table.paths.values().filter(|path| path.trust.holds());
            trusted.map(CachedPath::lid).for_each(visit);
        }
    }
}

impl Drop for SharedPaths {
    fn drop(&mut self) {
        let mut tables = self.cache.tables.lock();
        let Some(table) = tables.get_mut(&self.source) else {
            return;
        };
        table.users -= 1;
        if table.users == 0 {
            tables.remove(&self.source);
        }
    }
}
