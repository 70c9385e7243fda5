// SPDX-License-Identifier: GPL-2.0

//! The module.

#![forbid(unsafe_code)]

use kernel::prelude::*;

module! {
    type: Module,
    name: "softib",
    description: "softib",
    license: "GPL",
}

struct Module;

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
