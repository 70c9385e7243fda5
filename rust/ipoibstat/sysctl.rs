// SPDX-License-Identifier: GPL-2.0

//! Reading the kernel's settings and small files.

use std::{fs, path::Path};

/// The text of a file, without its newline.
pub(crate) fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// The first word of a file, as a decimal or hexadecimal number.
pub(crate) fn number(path: impl AsRef<Path>) -> Option<u64> {
    proto::text::number(text(path)?.split([':', ' ']).next()?.as_bytes())
}

/// The numbers of a setting such as `net.ipv4.tcp_rmem`, or none if this namespace lacks it.
pub(crate) fn numbers(name: &str) -> Vec<u64> {
    let text = text(format!("/proc/sys/{}", name.replace('.', "/"))).unwrap_or_default();
    text.split_whitespace().flat_map(str::parse).collect()
}

/// An interface's IPv4 setting, for those of which the kernel takes the greater with that of "all".
pub(crate) fn of_interface(interface: &str, name: &str) -> u64 {
    let of = |interface| number(format!("/proc/sys/net/ipv4/conf/{interface}/{name}"));
    of("all").max(of(interface)).unwrap_or(0)
}
