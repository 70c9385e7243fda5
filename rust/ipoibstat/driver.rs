// SPDX-License-Identifier: GPL-2.0

//! The driver's generic netlink family: its dumps and its notifications.

use crate::{
    netlink::{self, malformed},
    record::{parse, Message},
};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_packet_generic::{
    constants::GENL_ID_CTRL,
    ctrl::{
        nlas::{GenlCtrlAttrs, McastGrpAttrs},
        GenlCtrl, GenlCtrlCmd,
    },
    GenlFamily, GenlMessage,
};
use netlink_packet_utils::{nla::DefaultNla, Emitable, ParseableParametrized};
use netlink_sys::{protocols::NETLINK_GENERIC, Socket};
use proto::status::{self, Filter};
use rustix::event::{poll, PollFd, PollFlags};
use std::{io, time::Duration};

/// The peers that a dump is to have: those that match each of these.
pub(crate) type Query = Vec<(Filter, u64)>;

#[derive(Debug)]
struct Request {
    family: u16,
    command: u8,
    filters: Vec<DefaultNla>,
}

impl GenlFamily for Request {
    fn family_name() -> &'static str {
        status::FAMILY.to_str().unwrap_or_default()
    }

    fn family_id(&self) -> u16 {
        self.family
    }

    fn command(&self) -> u8 {
        self.command
    }

    fn version(&self) -> u8 {
        1
    }
}

impl Emitable for Request {
    fn buffer_len(&self) -> usize {
        self.filters.as_slice().buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.filters.as_slice().emit(buffer);
    }
}

#[derive(Default)]
pub(crate) struct Family {
    id: u16,
    /// The multicast group of its notifications, which are all that it multicasts.
    monitor: Option<u32>,
}

impl Family {
    /// The error is `NotFound` if the module is not loaded.
    pub(crate) fn find() -> io::Result<Self> {
        let request = GenlMessage::from_payload(GenlCtrl {
            cmd: GenlCtrlCmd::GetFamily,
            nlas: vec![GenlCtrlAttrs::FamilyName(Request::family_name().into())],
        });
        let answers =
            netlink::ask(NETLINK_GENERIC, NLM_F_ACK, request).map_err(|error| {
                match error.kind() {
                    io::ErrorKind::NotFound => not_loaded(),
                    _ => error,
                }
            })?;
        let mut family = Self::default();
        for answer in answers {
            let answer = GenlMessage::<GenlCtrl>::parse_with_param(&answer[..], GENL_ID_CTRL);
            for attribute in answer.map_err(malformed)?.payload.nlas {
                family.learn(attribute);
            }
        }
        Ok(family)
    }

    pub(crate) fn find_if_loaded() -> io::Result<Option<Self>> {
        match Self::find() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    fn learn(&mut self, attribute: GenlCtrlAttrs) {
        match attribute {
            GenlCtrlAttrs::FamilyId(id) => self.id = id,
            GenlCtrlAttrs::McastGroups(groups) => {
                self.monitor = groups.concat().into_iter().find_map(|part| match part {
                    McastGrpAttrs::Id(id) => Some(id),
                    McastGrpAttrs::Name(_) => None,
                });
            }
            _ => {}
        }
    }

    /// Gives `take` each message of a dump.
    pub(crate) fn dump(
        &self,
        command: u8,
        query: &[(Filter, u64)],
        mut take: impl FnMut(Message),
    ) -> io::Result<()> {
        let attribute = |&(filter, value): &(_, u64)| {
            DefaultNla::new(filter as u16, value.to_ne_bytes().into())
        };
        let request = GenlMessage::from_payload(Request {
            family: self.id,
            command,
            filters: query.iter().map(attribute).collect(),
        });
        netlink::ask_each(NETLINK_GENERIC, NLM_F_DUMP, request, |answer| {
            parse(answer).map(&mut take)
        })
    }
}

fn not_loaded() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the module ipoib_rs is not loaded")
}

/// A subscription to the driver's notifications.
pub(crate) struct Monitor {
    socket: Socket,
    family: u16,
}

impl Monitor {
    pub(crate) fn new() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_GENERIC)?;
        socket.bind_auto()?;
        // The controller's own group tells of the family's end.
        socket.add_membership(GENL_ID_CTRL.into())?;
        let Family { id, monitor } = Family::find()?;
        let too_old = || io::Error::other("the loaded ipoib_rs is too old to send notifications");
        socket.add_membership(monitor.ok_or_else(too_old)?)?;
        Ok(Self { socket, family: id })
    }

    /// The notifications that come next, or none after `timeout`. `ENOBUFS` says that some were lost.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<Message>> {
        let ms = timeout.map_or(-1, |it| {
            it.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)
        });
        if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], ms)? == 0 {
            return Ok(Vec::new());
        }
        let mut notifications = Vec::new();
        netlink::receive(&self.socket, |family, payload| {
            if family == self.family {
                notifications.push(parse(payload)?);
            } else if Family::find()?.id != self.family {
                return Err(not_loaded());
            }
            Ok(())
        })?;
        Ok(notifications)
    }
}
