// SPDX-License-Identifier: GPL-2.0

//! The files `<name>_mcg` and `<name>_path` in debugfs.

use super::{control_of, DebugfsFiles, Interface, Registry};
use crate::control;
use core::fmt::Write;
use kernel::{
    debugfs::{Dir, File},
    fmt,
    prelude::*,
    rbtree::RBTreeNode,
    str::Formatter,
};
use net::{Device, Ref, Rtnl};

fn file<F>(
    dir: &Dir,
    dev: &Device<Interface>,
    suffix: &str,
    show: &'static F,
) -> Result<Pin<KBox<File<Ref<Interface>>>>>
where
    F: Fn(&Ref<Interface>, &mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync,
{
    let mut name = [0; 80];
    write!(
        Formatter::new(&mut name),
        "{}_{suffix}",
        dev.netdev().name()
    )?;
    let name = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;
    KBox::pin_init(dir.read_callback_file(name, dev.hold(), show), GFP_KERNEL)
}

impl DebugfsFiles {
    fn new(dir: &Dir, dev: &Device<Interface>) -> Result<Self> {
        Ok(Self {
            name: dev.netdev().name(),
            _files: [
                file(dir, dev, "mcg", &|dev, out| {
                    control::dump::groups(&control_of(dev), out)
                })?,
                file(dir, dev, "path", &|dev, out| {
                    control::dump::paths(&control_of(dev), out)
                })?,
            ],
        })
    }
}

impl Interface {
    /// Removes its files, so that another interface can have their name.
    pub(super) fn remove_debugfs_files(&self, _: &Rtnl) {
        let files = self.debugfs.lock().take();
        if let Some(files) = files {
            let registry = &self.siblings.registry;
            registry.debugfs_names.lock().remove(&files.name);
            registry.rtnl_work.wake();
        }
    }
}

impl Registry {
    /// Gives each interface debugfs files under its name, unless one in another namespace has it.
    pub(crate) fn name_debugfs_files(&self, rtnl: &Rtnl) {
        for dev in self.interfaces(rtnl) {
            let name = dev.debugfs.lock().as_ref().map(|files| files.name);
            if name != Some(dev.netdev().name()) {
                dev.remove_debugfs_files(rtnl);
            }
        }
        for dev in self.interfaces(rtnl) {
            // Without memory, the next run tries again.
            let _ = self.add_debugfs_files(&dev, rtnl);
        }
    }

    fn add_debugfs_files(&self, dev: &Device<Interface>, _: &Rtnl) -> Result {
        let name = dev.netdev().name();
        if self.debugfs_names.lock().get(&name).is_none() {
            let node = RBTreeNode::new(name, (), GFP_KERNEL)?;
            *dev.debugfs.lock() = Some(DebugfsFiles::new(&self.debugfs, dev)?);
            self.debugfs_names.lock().insert(node);
        }
        Ok(())
    }
}
