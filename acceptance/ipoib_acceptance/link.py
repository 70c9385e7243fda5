# SPDX-License-Identifier: GPL-2.0
"""The two ends of the link under test, and changes to them that are undone later."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_interface
from typing import Any

from .node import Failure, Node

# Seconds for carrier, a join or a connection. A subnet manager can be slow to answer.
PATIENCE = 30

# RFC 2544 sets these aside for tests.
CHILD_ADDRESSES = ("198.19.255.253", "198.19.255.254")
CHILD_NAME = "ibaccept"
FULL_MEMBER = 0x8000

# The bit of a link address with which an interface offers connections (RFC 4755, section 3.1).
OFFERS_CONNECTIONS = 0x80


class Skip(Exception):
    """A check does not apply to these nodes."""


def eventually(attempt: Callable[[], object]) -> None:
    """Repeats the attempt until it does not fail, or patience runs out."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            attempt()
            return
        except Failure:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


@dataclass
class End:
    """An IPoIB interface of a node or a bond of them, with an address for each version of IP."""

    node: Node
    interface: str
    addresses: dict[int, str]

    def path(self, file: str) -> str:
        return f"/sys/class/net/{self.interface}/{file}"

    def get(self, file: str) -> str:
        return str(self.node.call("read", self.path(file)))

    def details(self) -> Any:
        return json.loads(self.node.run("ip", "-j", "-d", "link", "show", "dev", self.interface))[0]

    def is_bond(self) -> bool:
        return bool(self.node.call("exists", self.path("bonding")))

    def members(self) -> list[End]:
        """Returns the interfaces of the IPoIB driver, with a bond's active one first."""
        if not self.is_bond():
            return [self]
        active, names = self.get("bonding/active_slave"), self.get("bonding/slaves").split()
        return [End(self.node, name, {}) for name in sorted(names, key=lambda name: name != active)]

    def active(self) -> End:
        if members := self.members():
            return members[0]
        raise Failure(f"{self.node.name}: {self.interface} has no members")

    def has_mode_file(self) -> bool:
        """ib_ipoib gives no such file to a child that "ip link add" made."""
        return bool(self.node.call("exists", self.path("mode")))

    def mode(self) -> str:
        if self.is_bond():
            return self.active().mode()
        if self.has_mode_file():
            return self.get("mode")
        return str(self.details()["linkinfo"]["info_data"]["mode"])

    def offers_connections(self) -> bool:
        return all(int(it.get("address")[:2], 16) & OFFERS_CONNECTIONS for it in self.members())

    def set_mode(self, mode: str) -> None:
        """Changing the mode can change the MTU, so that is restored after the mode."""
        if all(member.mode() == mode for member in self.members()):
            return
        self.node.call("defer", "write", self.path("mtu"), self.get("mtu"))
        if self.is_bond():
            for member in self.members():
                member.set_mode(mode)
            # A bond does not follow its members, and they would refuse a return to its old MTU.
            least = min(int(member.get("mtu")) for member in self.members())
            self.node.call("write", self.path("mtu"), str(least))
        elif self.has_mode_file():
            self.node.call("replace", self.path("mode"), mode)
        else:
            command = ["ip", "link", "set", "dev", self.interface, "type", "ipoib", "mode"]
            self.node.call("change", [*command, mode], [*command, self.mode()])

    def set_mtu(self, mtu: int) -> None:
        self.node.call("replace", self.path("mtu"), str(mtu))
        for member in self.members():
            if member.get("mtu") != str(mtu):
                raise Failure(f"{self.node.name}: the broadcast group allows {member.get('mtu')}")

    def expect_carrier(self) -> None:
        if self.get("operstate") != "up":
            raise Failure(f"{self.node.name}: {self.interface} is down or has no carrier")

    def target(self, other: End, version: int) -> str:
        """Returns the other end's address as this end must write it."""
        if version not in self.addresses or version not in other.addresses:
            raise Skip(f"an interface has no IPv{version} address")
        address = other.addresses[version]
        link_local = version == 6 and ip_interface(address).is_link_local
        return f"{address}%{self.interface}" if link_local else address

    def port(self) -> str:
        """Returns the sysfs directory of the interface's port."""
        hca = self.node.run("ls", self.path("device/infiniband")).split()[0]
        return f"/sys/class/infiniband/{hca}/ports/{int(self.get('dev_port')) + 1}"

    def other_partitions(self) -> set[int]:
        """Returns the P_Keys in the port's table, less the interface's own."""
        table = self.node.run("grep", "-rh", "", f"{self.port()}/pkeys")
        keys = {int(key, 16) for key in table.split()}
        return {key for key in keys if key | FULL_MEMBER not in (FULL_MEMBER, self.pkey())}

    def pkey(self) -> int:
        """The broadcast address has the P_Key, with the bit of a full member set."""
        return int("".join(self.get("broadcast").split(":")[8:10]), 16)

    def add_child(self, pkey: int, address: str) -> End:
        """Unasked, ib_ipoib can give a child fewer queues than its parent, which crashes mlx5."""
        parent = End(self.node, self.details().get("link") or self.interface, {}).details()
        tx_queues = parent["num_tx_queues"]
        # Only a kernel with CONFIG_RPS reports these.
        rx_queues = parent.get("num_rx_queues", tx_queues)
        add = (
            f"ip link add link {parent['ifname']} name {CHILD_NAME} "
            f"numtxqueues {tx_queues} numrxqueues {rx_queues} type ipoib pkey {pkey:#x}"
        )
        self.node.call("change", add.split(), ["ip", "link", "del", CHILD_NAME])
        self.node.run("ip", "address", "add", f"{address}/30", "dev", CHILD_NAME)
        self.node.run("ip", "link", "set", CHILD_NAME, "up")
        return End(self.node, CHILD_NAME, {4: address})


@dataclass
class Link:
    local: End
    peer: End

    @property
    def ends(self) -> tuple[End, End]:
        return self.local, self.peer

    @property
    def directions(self) -> tuple[tuple[End, End], ...]:
        return (self.local, self.peer), (self.peer, self.local)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes the changes made inside it.

        After an interruption an answer may still be on its way, so no request can be made. The
        agents then undo everything when the test hangs up.
        """
        marks = [end.node.call("mark") for end in self.ends]

        def unwind() -> None:
            for end, mark in zip(self.ends, marks):
                end.node.call("unwind", mark)

        try:
            yield
        except (Failure, Skip):
            unwind()
            raise
        unwind()

    def wait_for_carrier(self) -> None:
        for end in self.ends:
            eventually(end.expect_carrier)

    def shared_partition(self) -> int:
        """Returns a P_Key that both ports have, and at least one as a full member."""
        ours, theirs = (end.active().other_partitions() for end in self.ends)
        pairs = [a | b for a in ours for b in theirs if a | FULL_MEMBER == b | FULL_MEMBER]
        if usable := [key for key in pairs if key & FULL_MEMBER]:
            return min(usable)
        raise Skip("the ports share no other partition")

    def add_children(self, pkey: int) -> Link:
        ends = zip(self.ends, CHILD_ADDRESSES)
        return Link(*(end.active().add_child(pkey, address) for end, address in ends))
