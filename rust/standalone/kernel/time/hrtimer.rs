// SPDX-License-Identifier: GPL-2.0

//! Left out: `softib` reaches its timer through `sys`.
