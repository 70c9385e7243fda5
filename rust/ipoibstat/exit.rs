// SPDX-License-Identifier: GPL-2.0

//! How the command ends: its output, its errors and its exit status.

use std::{
    io::{self, Write},
    panic::resume_unwind,
    thread::ScopedJoinHandle,
};

/// The exit status. Of several results, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    #[default]
    Success = 0,
    Unhealthy = 1,
    Usage = 2,
    NotFound = 3,
    Unreadable = 4,
}

impl Status {
    pub(crate) fn of_health(is_healthy: bool) -> Self {
        match is_healthy {
            true => Self::Success,
            false => Self::Unhealthy,
        }
    }
}

pub(crate) struct Error {
    pub(crate) status: Status,
    pub(crate) message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn not_found(message: String) -> Self {
        let status = Status::NotFound;
        Self { status, message }
    }

    pub(crate) fn usage(message: String) -> Self {
        let status = Status::Usage;
        Self { status, message }
    }

    /// Writes the message to the standard error, and returns the status.
    pub(crate) fn report(&self) -> Status {
        eprintln!("ipoibstat: {}", self.message);
        self.status
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let (status, message) = (Status::Unreadable, error.to_string());
        Self { status, message }
    }
}

/// Writes to the standard output, and returns whether anything still reads that.
pub(crate) fn try_print(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// The result of a thread. If that has panicked, so does this one.
pub(crate) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
