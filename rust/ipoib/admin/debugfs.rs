// SPDX-License-Identifier: GPL-2.0

//! The files `<name>_mcg` and `<name>_path` in debugfs.

use crate::{control, interface::Interface};
use core::fmt::Write;
use kernel::{
    debugfs::{Dir, File},
    fmt,
    prelude::*,
    str::Formatter,
};
use net::{Device, Name, Ref};

/// An interface's files. They hold the device, so they go before it does.
pub(crate) struct Files {
    pub(crate) name: Name,
    _files: [Pin<KBox<File<Ref<Interface>>>>; 2],
}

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
    write!(Formatter::new(&mut name), "{}_{suffix}", dev.name())?;
    let name = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;
    KBox::pin_init(dir.read_callback_file(name, dev.hold(), show), GFP_KERNEL)
}

impl Files {
    pub(crate) fn new(dir: &Dir, dev: &Device<Interface>) -> Result<Self> {
        Ok(Self {
            name: dev.name(),
            _files: [
                file(dir, dev, "mcg", &|dev, out| control::dump::groups(dev, out))?,
                file(dir, dev, "path", &|dev, out| control::dump::paths(dev, out))?,
            ],
        })
    }
}
