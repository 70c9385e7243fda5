// SPDX-License-Identifier: GPL-2.0

//! Left out. Only the name that `sync` passes on remains.

pub enum Srcu {}
