// SPDX-License-Identifier: GPL-2.0

//! Safe network devices.
