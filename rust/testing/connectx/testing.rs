// SPDX-License-Identifier: GPL-2.0

//! Host tests of what the real drivers never provoke: broken rules, and the edges of the transport.

mod driver;
mod offloads;
mod rules;
mod transport;
