// SPDX-License-Identifier: GPL-2.0

//! The time of a bus.

/// A time, in nanoseconds since the bus was made.
pub type Time = i64;

/// A time that does not come.
pub const NEVER: Time = Time::MAX;

/// A millisecond.
pub const NANOS_PER_MILLI: Time = 1_000_000;
