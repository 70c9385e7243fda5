# SPDX-License-Identifier: GPL-2.0
"""Finds the two interfaces and their addresses, and checks that the nodes can be tested."""

from __future__ import annotations

import json
import os
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface
from typing import Union

from .link import End, Link
from .node import Failure, Node

Address = Union[IPv4Interface, IPv6Interface]


def ipoib_interfaces(node: Node) -> dict[str, list[Address]]:
    """Returns each IPoIB interface of the node with its addresses, the link-local ones last."""
    found = {}
    for link in json.loads(node.run("ip", "-j", "address")):
        if link.get("link_type") == "infiniband":
            addresses = [ip_interface(f"{a['local']}/{a['prefixlen']}") for a in link["addr_info"]]
            found[link["ifname"]] = sorted(addresses, key=lambda address: address.is_link_local)
    return found


def chosen(addresses: list[Address], variable: str) -> list[Address]:
    """Returns the addresses of one version, or the one that a variable such as LOCAL_V4 names."""
    if wanted := os.environ.get(variable):
        try:
            return [address for address in addresses if address.ip == ip_address(wanted)]
        except ValueError as error:
            raise Failure(f"{variable}: {error}") from None
    return [address for address in addresses if address.version == int(variable[-1])]


def pair_up(ours: list[Address], theirs: list[Address], version: int) -> tuple[str, str] | None:
    """Returns an address of each interface, the two on one subnet."""
    for local in chosen(ours, f"LOCAL_V{version}"):
        for remote in chosen(theirs, f"REMOTE_V{version}"):
            if remote.ip in local.network and remote.ip != local.ip:
                return str(local.ip), str(remote.ip)
    return None


def check_node(node: Node) -> None:
    if node.run("id", "-u").strip() != "0":
        raise Failure(f"the test must run as root on {node.name}")
    for program in ("ip", "ethtool", "ping"):
        node.run("sh", "-c", f"command -v {program} || ! echo {program} is not installed")


def find_link(local: Node, interface: str, peer: Node) -> Link:
    """The peer's interface is the one that shares an IPv4 subnet with ours."""
    check_node(local)
    check_node(peer)
    interfaces = ipoib_interfaces(local)
    if interface not in interfaces:
        names = ", ".join(interfaces) or "none"
        raise Failure(f"{interface} is not an IPoIB interface; this node has: {names}")
    for name, theirs in ipoib_interfaces(peer).items():
        if pair_up(interfaces[interface], theirs, 4):
            link = Link(End(local, interface, {}), End(peer, name, {}))
            for version in (4, 6):
                if pair := pair_up(interfaces[interface], theirs, version):
                    link.local.addresses[version], link.peer.addresses[version] = pair
                elif os.environ.get(f"LOCAL_V{version}") or os.environ.get(f"REMOTE_V{version}"):
                    raise Failure("LOCAL_V6 and REMOTE_V6 must be addresses of the two interfaces")
            for end in link.ends:
                end.expect_carrier()
            return link
    raise Failure(f"no IPoIB interface of {peer.name} shares an IPv4 subnet with {interface}")
