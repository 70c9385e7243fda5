// SPDX-License-Identifier: GPL-2.0

//! IPoIB wire formats and state machines.
