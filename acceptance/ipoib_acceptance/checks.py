# SPDX-License-Identifier: GPL-2.0
"""What must work on a link. Each check raises Failure if it does not, and tries both ways."""

from __future__ import annotations

import secrets
from functools import partial

from . import bulk
from .link import PATIENCE, End, Link, eventually
from .node import Failure

# The IP and ICMP headers, by version of IP.
HEADERS = {4: 28, 6: 48}
GROUPS = {4: "239.255.73.66", 6: "ff12::7366"}
BROADCAST = "255.255.255.255"


def ping(sender: End, address: str, payload: int) -> None:
    options = f"-n -c 1 -W 2 -M do -p a55a00ff -s {payload}"
    if "wrong data" in (output := sender.node.run("ping", *options.split(), address)):
        raise Failure(f"{sender.node.name}: an echo came back changed: {output[:200]}")


def full_packets_pass(link: Link, version: int) -> None:
    """A small echo goes first and opens any connection, so that the large one finds it open."""
    for sender, receiver in link.directions:
        address = sender.target(receiver, version)
        for payload in (56, int(sender.get("mtu")) - HEADERS[version]):
            eventually(partial(ping, sender, address, payload))


def deliver(sender: End, receiver: End, group: str, port: int) -> None:
    text = secrets.token_hex(256)

    def attempt() -> None:
        sender.node.call("send_datagram", sender.interface, group, port, text)
        if receiver.node.call("received_datagram") != text:
            raise Failure(f"{receiver.node.name}: another datagram arrived")

    receiver.node.call("join", receiver.interface, group, port)
    eventually(attempt)


def group_is_heard(link: Link, group: str, port: int) -> None:
    for sender, receiver in link.directions:
        # This skips IPv6 where an interface has none.
        sender.target(receiver, 6 if ":" in group else 4)
        with link.scope():
            deliver(sender, receiver, group, port)


def stream_is_intact(link: Link, version: int, port: int, mebibytes: int) -> None:
    for sender, receiver in link.directions:
        with link.scope():
            receiver.node.call("listen", receiver.target(receiver, version), port, PATIENCE)
            address = sender.target(receiver, version)
            sent = sender.node.call("send_stream", address, port, mebibytes, PATIENCE)
            if receiver.node.call("received_stream") != sent:
                raise Failure(f"{receiver.node.name} received other bytes than were sent")


def partition_works(link: Link, pkey: int | None, port: int, mebibytes: int) -> None:
    with link.scope():
        pkey = pkey or link.shared_partition()
        children = link.add_children(pkey)
        try:
            children.wait_for_carrier()
        except Failure as failure:
            raise Failure(f"partition {pkey:#06x}: {failure}; --pkey chooses another") from None
        full_packets_pass(children, 4)
        if bulk.are_on(link):
            stream_is_intact(children, 4, port, mebibytes)
        # A bulk connection would take all but the start of the stream. The flags are the children's
        # own, so no other traffic notices.
        bulk.switch_off(children)
        stream_is_intact(children, 4, port, mebibytes)
