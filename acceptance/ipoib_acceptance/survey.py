# SPDX-License-Identifier: GPL-2.0
"""What the reader of a bug report will ask about a node."""

from __future__ import annotations

from .link import End
from .node import Failure


def driver(end: End) -> str:
    """Each of "ipoib_rs[ib_ipoib]" and "mlx5_core[ib_ipoib]" has two names."""
    name = end.node.run("ethtool", "-i", end.active().interface).split()[1]
    return "ipoib_rs" if "ipoib_rs" in name else name.rpartition("[")[2].rstrip("]")


def transcript(end: End, commands: list[str]) -> str:
    """Runs shell commands. Not every node has each, so an error is only recorded."""
    parts = []
    for command in commands:
        try:
            output = end.node.run("sh", "-c", f"{command} 2>&1 || :")
        except Failure as failure:
            output = str(failure)
        parts.append(f"$ {command}\n{output.strip()}")
    return "\n\n".join(parts)


def settings_of(member: End) -> list[str]:
    return [
        f"cd {member.port()} && grep -s '' ../../fw_ver ../../hca_type rate state lid sm_lid",
        *(f"ethtool -{option} {member.interface}" for option in "iklgc"),
        f"ethtool --show-priv-flags {member.interface}",
    ]


def configuration(end: End) -> str:
    return transcript(
        end,
        [
            "uname -srvm",
            "grep PRETTY_NAME /etc/os-release",
            "nproc && grep -m 1 'model name' /proc/cpuinfo",
            "cd /sys/module && grep -s '' ipoib_rs/parameters/* ib_ipoib/parameters/*",
            f"ip -d address show dev {end.interface}",
            *([f"cat /proc/net/bonding/{end.interface}"] if end.is_bond() else []),
            *(command for member in end.members() for command in settings_of(member)),
        ],
    )


def counters(end: End) -> str:
    return transcript(
        end,
        [
            f"ip -s -s link show dev {end.interface}",
            *(f"ethtool -S {member.interface} | grep -v ': 0$'" for member in end.members()),
            f"ipoibstat {end.interface}",
        ],
    )
