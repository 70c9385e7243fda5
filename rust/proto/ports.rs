// SPDX-License-Identifier: GPL-2.0

//! The list of ports that the driver is limited to.

use crate::address::Guid;
use crate::text;

enum Item<'a> {
    All,
    Guid(Guid),
    Named { device: &'a [u8], port: u64 },
}

impl<'a> Item<'a> {
    fn parse(item: &'a [u8]) -> Option<Self> {
        if item.eq_ignore_ascii_case(b"all") {
            return Some(Self::All);
        }
        if let Some(guid) = text::guid(item) {
            return Some(Self::Guid(guid));
        }
        let mut parts = item.split(|&byte| byte == b':');
        let (device, port) = (parts.next()?, text::digits(parts.next()?, 10)?);
        let valid = parts.next().is_none()
            && (1..64).contains(&device.len())
            && device.iter().all(u8::is_ascii_graphic)
            && (1..=255).contains(&port);
        valid.then_some(Self::Named { device, port })
    }
}

/// Port GUIDs and `device:port` pairs between commas. An empty list selects every port, as does `all`.
#[derive(Clone, Copy, Debug)]
pub struct PortList<'a>(&'a [u8]);

impl<'a> PortList<'a> {
    /// Checks a list, or returns its first malformed item.
    pub fn parse(text: &'a [u8]) -> Result<Self, &'a [u8]> {
        let list = Self(text.trim_ascii());
        match list.items().find(|item| Item::parse(item).is_none()) {
            Some(item) if !list.is_empty() => Err(item),
            _ => Ok(list),
        }
    }

    fn items(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
    }

    /// Whether no choice has been made.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Whether the driver should serve this port.
    pub fn selects(self, name: &[u8], number: u32, guid: Guid) -> bool {
        self.is_empty()
            || self.items().filter_map(Item::parse).any(|item| match item {
                Item::All => true,
                Item::Guid(wanted) => wanted == guid,
                Item::Named { device, port } => {
                    device.eq_ignore_ascii_case(name) && port == u64::from(number)
                }
            })
    }
}
