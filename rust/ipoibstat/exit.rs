// SPDX-License-Identifier: GPL-2.0

//! How the command ends: its output, its errors and its exit status.

use serde::Serialize;
use std::{
    io::{self, BufWriter, Write},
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

/// Whether anything still reads the standard output, after a write that had this result.
fn is_read(written: io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Writes to the standard output, and returns whether anything still reads that.
pub(crate) fn try_print(text: &str) -> Result<bool> {
    is_read(io::stdout().write_all(text.as_bytes()))
}

/// Buffers JSON, many of whose pieces are one level of indentation. A copy of a fixed size costs
/// a fraction of any other.
struct Indented<W: Write>(BufWriter<W>);

impl<W: Write> Write for Indented<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match <[u8; 2]>::try_from(bytes) {
            Ok(pair) => self.0.write_all(&pair),
            Err(_) => self.0.write_all(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) fn print_json(items: &[impl Serialize]) -> Result<()> {
    let mut output = Indented(BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    let written = serde_json::to_writer_pretty(&mut output, items).map_err(io::Error::from);
    is_read(
        written
            .and_then(|()| writeln!(output))
            .and_then(|()| output.flush()),
    )
    .map(drop)
}

pub(crate) fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// The result of a thread. If that has panicked, so does this one.
pub(crate) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
