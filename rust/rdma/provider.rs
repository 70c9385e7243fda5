// SPDX-License-Identifier: GPL-2.0

//! The provider side of the verbs.
