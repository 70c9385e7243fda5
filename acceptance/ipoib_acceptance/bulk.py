# SPDX-License-Identifier: GPL-2.0
"""Bulk connections, which take over large TCP packets in either mode (Documentation/bulk.md)."""

from __future__ import annotations

import re
from collections import Counter

from .link import End, Link, Skip
from .node import Failure

FLAG = "bulk-connections"


def flag(end: End) -> str | None:
    """Returns "on" or "off", or None if the driver has no bulk connections."""
    try:
        flags = end.node.run("ethtool", "--show-priv-flags", end.active().interface)
    except Failure:
        # ethtool fails if the driver has no private flags at all.
        return None
    found = re.search(rf"^{FLAG} *: (on|off)$", flags, re.MULTILINE)
    return found[1] if found else None


def are_supported(link: Link) -> bool:
    return all(flag(end) for end in link.ends)


def are_on(link: Link) -> bool:
    return all(flag(end) == "on" for end in link.ends)


def set_flag(end: End, state: str) -> None:
    for member in end.members():
        if (before := flag(member)) not in (None, state):
            command = ["ethtool", "--set-priv-flags", member.interface, FLAG]
            end.node.call("change", [*command, state], [*command, before])


def switch_off(link: Link) -> None:
    """One end would be enough, but the other would be refused, and wait a minute after the test."""
    for end in link.ends:
        set_flag(end, "off")


def switch_on(link: Link) -> None:
    """Switching off first ends any wait after a refusal. The measurements' receiver goes first."""
    switch_off(link)
    for end in (link.peer, link.local):
        set_flag(end, "on")


def counters(end: End) -> Counter[str]:
    """Returns the counters of "ethtool -S", or none if the driver has no bulk connections."""
    total: Counter[str] = Counter()
    for member in end.members() if flag(end) else []:
        text = end.node.run("ethtool", "-S", member.interface)
        total.update({name: int(count) for name, count in re.findall(r"(\S+): (\d+)", text)})
    return total


def percentage(rise: Counter[str]) -> float:
    """Returns how much of what was sent went on bulk connections, from the rise of the counters."""
    return 100 * rise["tx_bulk"] / max(rise["tx_packets"], rise["tx_bulk"], 1)


def were_used(link: Link, before: Counter[str]) -> None:
    """Fails only if they were tried: a sender with TSO off, for example, has no use for them."""
    for end in link.ends:
        if (state := flag(end)) is None:
            raise Skip(f"the driver of {end.node.name} has no bulk connections")
        if state == "off":
            raise Skip(f"{FLAG} is off on {end.node.name}")
    rise = counters(link.local) - before
    if rise["tx_bulk"]:
        return
    unused = f"tx_bulk did not rise on {link.local.node.name}"
    if rise["bulk_failed"]:
        raise Failure(f"{unused}, and bulk_failed rose by {rise['bulk_failed']}")
    raise Skip(f"{unused}, so these results are without them")


def were_not_used(link: Link, before: Counter[str]) -> None:
    if segments := (counters(link.local) - before)["tx_bulk"]:
        raise Failure(f"{link.local.node.name}: tx_bulk rose by {segments} with {FLAG} off")
