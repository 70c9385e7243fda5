// SPDX-License-Identifier: GPL-2.0

//! What sysfs shows of an InfiniBand port. Most of its files ask the card's firmware.

use crate::{record::Link, sysctl};
use proto::address::{Gid, PKey};
use std::{fs, net::Ipv6Addr, path::PathBuf};

const HCAS: &str = "/sys/class/infiniband";

/// The names in a directory, or none if it cannot be read.
pub(crate) fn entries(directory: impl Into<PathBuf>) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory.into()).into_iter().flatten();
    entries
        .flatten()
        .flat_map(|it| it.file_name().into_string())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Port {
    pub(crate) hca: String,
    pub(crate) number: u32,
}

impl Port {
    pub(crate) fn of(link: &Link) -> Self {
        Self {
            hca: link.hca.clone(),
            number: link.port,
        }
    }

    pub(crate) fn all() -> Vec<Self> {
        let of_hca = |hca: String| {
            let numbers = entries(format!("{HCAS}/{hca}/ports")).flat_map(|it| it.parse());
            numbers.map(move |number| Self {
                hca: hca.clone(),
                number,
            })
        };
        entries(HCAS).flat_map(of_hca).collect()
    }

    /// A file of the HCA's device on its bus.
    pub(crate) fn device_path(&self, file: &str) -> PathBuf {
        format!("{HCAS}/{}/device/{file}", self.hca).into()
    }

    fn path(&self, file: &str) -> PathBuf {
        format!("{HCAS}/{}/ports/{}/{file}", self.hca, self.number).into()
    }

    pub(crate) fn read(&self, file: &str) -> Option<u64> {
        sysctl::number(self.path(file))
    }

    pub(crate) fn is_active(&self) -> bool {
        self.read("state") == Some(4)
    }

    pub(crate) fn is_cabled(&self) -> bool {
        self.read("phys_state") == Some(5)
    }

    /// The entries of its GID table, which `ib_core` keeps a copy of.
    pub(crate) fn gids(&self) -> impl Iterator<Item = Gid> + '_ {
        let read = |index| {
            sysctl::text(self.path(&format!("gids/{index}")))?
                .parse()
                .ok()
        };
        (0..)
            .map_while(read)
            .map(|it: Ipv6Addr| Gid::from_bytes(it.octets()))
    }

    /// The index of a partition in its P_Key table, and whether it is a full member.
    pub(crate) fn find_pkey(&self, pkey: PKey) -> Option<(u16, bool)> {
        let keys = (0..=u16::MAX)
            .map_while(|index| Some((index, self.read(&format!("pkeys/{index}"))? as u16)));
        let mut found = keys.filter(|&(_, key)| PKey::new(key) == pkey);
        found.next().map(|(index, key)| (index, key == pkey.get()))
    }

    /// Its rate in words and in Mb/s, from text such as "100 Gb/sec (4X EDR)".
    pub(crate) fn rate(&self) -> Option<(String, u64)> {
        let text = sysctl::text(self.path("rate"))?;
        let (gbps, lanes) = text.strip_suffix(')')?.split_once(" Gb/sec (")?;
        let mbps = (gbps.parse::<f64>().ok()? * 1000.0) as u64;
        Some((format!("{lanes}, {gbps} Gb/s"), mbps))
    }

    /// The device through which `ib_umad` sends its management datagrams.
    pub(crate) fn umad(&self) -> Option<PathBuf> {
        const CLASS: &str = "/sys/class/infiniband_mad";
        let is_ours = |name: &String| {
            name.starts_with("umad")
                && sysctl::text(format!("{CLASS}/{name}/ibdev")).as_ref() == Some(&self.hca)
                && sysctl::number(format!("{CLASS}/{name}/port")) == Some(self.number.into())
        };
        Some(format!("/dev/infiniband/{}", entries(CLASS).find(is_ours)?).into())
    }
}
