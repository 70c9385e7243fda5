// SPDX-License-Identifier: GPL-2.0

//! Reading attributes with management datagrams, through `ib_umad`.
#[cfg(test)]
mod tests;

use crate::port::Port;
use proto::address::PKey;
use rustix::event::{poll, PollFd, PollFlags};
use std::{
    fs::File,
    io::{self, Read, Write},
    thread::sleep,
    time::{Duration, Instant},
};

/// The size of `ib_user_mad_hdr`, which goes before each datagram.
const HEADER: usize = 64;
const MAD: usize = 256;
const GET: u8 = 1;
const GSI_QKEY: u32 = 0x8001_0000;

/// How long the kernel waits for an answer.
const TIMEOUT_MS: u32 = 1000;
/// The most requests that are out at once.
const WINDOW: usize = 32;
/// The least time between two requests to the SA, which serves the whole cluster.
const SA_SPACING: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Administration = 3,
    Performance = 4,
}

impl Class {
    fn version(self) -> u8 {
        match self {
            Self::Administration => 2,
            Self::Performance => 1,
        }
    }

    /// Where the attribute starts in a datagram.
    fn data(self) -> usize {
        match self {
            Self::Administration => 56,
            Self::Performance => 64,
        }
    }
}

pub(super) struct Request {
    class: Class,
    lid: u16,
    mad: [u8; MAD],
}

impl Request {
    /// A Get. Only the SA has a component mask.
    pub(super) fn new(class: Class, lid: u16, attribute: u16, mask: u64, data: &[u8]) -> Self {
        let mut mad = [0; MAD];
        mad[..4].copy_from_slice(&[1, class as u8, class.version(), GET]);
        mad[16..18].copy_from_slice(&attribute.to_be_bytes());
        mad[48..56].copy_from_slice(&mask.to_be_bytes());
        mad[class.data()..][..data.len()].copy_from_slice(data);
        Self { class, lid, mad }
    }
}

/// The attribute, with the rest of its datagram, or else the status of a refusal.
pub(super) type Answer = Result<Vec<u8>, u16>;

pub(super) struct Client {
    file: File,
    administration_agent: u32,
    performance_agent: u32,
    pkey_index: u16,
    service_level: u8,
    next_transaction: u32,
    sa_is_due: Instant,
}

impl Client {
    pub(super) fn open(port: &Port) -> io::Result<Self> {
        let path = port
            .umad()
            .ok_or_else(|| io::Error::other("it needs the module ib_umad"))?;
        let file = File::options()
            .read(true)
            .write(true)
            .open(&path)
            .map_err(|error| {
                io::Error::other(match error.kind() {
                    io::ErrorKind::PermissionDenied => "it needs root".into(),
                    _ => format!("{}: {error}", path.display()),
                })
            })?;
        let agent =
            |class: Class| syscalls::register_mad_client(&file, class as u8, class.version());
        Ok(Self {
            administration_agent: agent(Class::Administration)?,
            performance_agent: agent(Class::Performance)?,
            file,
            pkey_index: port
                .find_pkey(PKey::new(0x7fff))
                .map_or(0, |(index, _)| index),
            service_level: port.read("sm_sl").unwrap_or(0) as u8,
            next_transaction: 0,
            sa_is_due: Instant::now(),
        })
    }

    fn send(&mut self, request: &Request, transaction: u32) -> io::Result<()> {
        let agent = match request.class {
            Class::Administration => {
                sleep(self.sa_is_due.saturating_duration_since(Instant::now()));
                self.sa_is_due = Instant::now() + SA_SPACING;
                self.administration_agent
            }
            Class::Performance => self.performance_agent,
        };
        let mut packet = [&[0; HEADER][..], &request.mad].concat();
        let mut put = |at: usize, bytes: &[u8]| packet[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &agent.to_ne_bytes());
        put(8, &TIMEOUT_MS.to_ne_bytes());
        put(20, &1_u32.to_be_bytes());
        put(24, &GSI_QKEY.to_be_bytes());
        put(28, &request.lid.to_be_bytes());
        put(30, &[self.service_level]);
        put(56, &self.pkey_index.to_ne_bytes());
        // The kernel owns the upper half of the transaction id.
        put(HEADER + 12, &transaction.to_be_bytes());
        self.file.write(&packet).map(drop)
    }

    /// The next transaction to end, with its datagram unless it has timed out.
    fn receive(&mut self, until: Instant) -> Option<(u32, Option<Vec<u8>>)> {
        let ms = until.checked_duration_since(Instant::now())?.as_millis() as i32;
        poll(&mut [PollFd::new(&self.file, PollFlags::IN)], ms + 1)
            .ok()
            .filter(|&it| it > 0)?;
        let mut packet = [0; HEADER + MAD];
        self.file
            .read(&mut packet)
            .ok()
            .filter(|&length| length > HEADER)?;
        let (header, mad) = packet.split_at(HEADER);
        let transaction = u32::from_be_bytes(*mad[12..].first_chunk()?);
        Some((transaction, (header[4..8] == [0; 4]).then(|| mad.into())))
    }

    /// The answer to each request that gets one before `until`.
    pub(super) fn ask(&mut self, requests: &[Request], until: Instant) -> Vec<Option<Answer>> {
        let (first, mut answers) = (self.next_transaction, vec![None; requests.len()]);
        self.next_transaction += requests.len() as u32;
        let (mut unsent, mut waiting) = (requests.iter().zip(first..), 0);
        while Instant::now() < until {
            for (request, transaction) in unsent.by_ref().take(WINDOW - waiting) {
                waiting += usize::from(self.send(request, transaction).is_ok());
            }
            let Some((transaction, mad)) = (waiting > 0).then(|| self.receive(until)).flatten()
            else {
                break;
            };
            let index = transaction.wrapping_sub(first) as usize;
            if let Some(request) = requests.get(index) {
                waiting -= 1;
                answers[index] = mad.map(|mad| match u16::from_be_bytes([mad[4], mad[5]]) {
                    0 => Ok(mad[request.class.data()..].into()),
                    status => Err(status),
                });
            }
        }
        answers
    }
}
