// SPDX-License-Identifier: GPL-2.0

//! Left out: the driver has no file to poll.
