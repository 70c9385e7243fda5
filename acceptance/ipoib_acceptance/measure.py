# SPDX-License-Identifier: GPL-2.0
"""Throughput, CPU and latency. These are reported and compared, and never fail for being poor."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from . import bulk
from .link import PATIENCE, End, Link, Skip, eventually
from .node import Failure

# This begins the name of each figure that says how much went on bulk connections.
ON_BULK = "On bulk connections"


@dataclass
class Figure:
    name: str
    value: float
    unit: str


def expect_listener(end: End, port: int) -> None:
    if not end.node.run("ss", "-Hltn", f"sport = :{port}"):
        raise Failure(f"{end.node.name}: iperf3 does not listen on port {port}")


def throughput(link: Link, streams: int, port: int, seconds: int) -> list[Figure]:
    """Sends TCP to the peer. The CPU time is each whole node's, so the nodes should be idle."""
    address = link.local.target(link.peer, 4)
    for end in link.ends:
        try:
            end.node.run("iperf3", "--version")
        except Failure:
            raise Skip(f"{end.node.name} has no iperf3") from None
    with link.scope():
        link.peer.node.call("start", f"iperf3 --server --bind {address} --port {port}".split())
        eventually(lambda: expect_listener(link.peer, port))
        client = f"iperf3 --json --client {address} --port {port} -P {streams} --time {seconds}"
        counted = bulk.counters(link.local)
        before = [end.node.call("busy_seconds") for end in link.ends]
        result = json.loads(link.local.node.run(*client.split(), timeout=seconds + 2 * PATIENCE))
        after = [end.node.call("busy_seconds") for end in link.ends]
        rise = bulk.counters(link.local) - counted
    received = result.get("end", {}).get("sum_received", {})
    if not received.get("bytes"):
        raise Failure(f"iperf3: {result.get('error', 'nothing arrived')}")

    name = "1 stream" if streams == 1 else f"{streams} streams"
    gigabytes = received["bytes"] / 1e9
    figures = [
        Figure(f"TCP, {name}", received["bits_per_second"] / 1e9, "Gb/s"),
        Figure(f"Sender's CPU, {name}", (after[0] - before[0]) / gigabytes, "s/GB"),
        Figure(f"Receiver's CPU, {name}", (after[1] - before[1]) / gigabytes, "s/GB"),
    ]
    if bulk.are_on(link):
        figures.append(Figure(f"{ON_BULK}, {name}", bulk.percentage(rise), "%"))
    return figures


def latency(link: Link, seconds: int) -> list[Figure]:
    """Sends each echo request as soon as the one before is answered."""
    address = link.local.target(link.peer, 4)
    output = link.local.node.run("ping", "-nqf", "-w", seconds, address, timeout=seconds + PATIENCE)
    if not (times := re.search(r"= [\d.]+/([\d.]+)/", output)):
        raise Failure(f"ping printed no times: {output}")
    return [Figure("Round trip", float(times[1]) * 1000, "us")]
