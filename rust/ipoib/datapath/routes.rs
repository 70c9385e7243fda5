// SPDX-License-Identifier: GPL-2.0

//! The destinations that packets have been sent to, by link address. All queues share the table.
//!
//! A packet with a way only reads it, under RCU. Any other takes the table's lock, under which
//! routes are made, packets are parked and the control plane is told.
//!
//! When a route changes, its parked packets are *released*, and each goes back to the queue that it
//! came from. Until all have, the route sends every packet to the lock, so that none overtakes them.

mod lanes;
mod parking;
mod route;
mod table;
mod updates;

pub(crate) use lanes::{ConnectionId, Lane};
pub(crate) use route::{Need, Route, RouteState, Way};
pub(crate) use table::{ConnectionRoute, Lookup, MissPolicy, Report, Routes, Verdict};
pub(crate) use updates::{NextHop, Successor};
