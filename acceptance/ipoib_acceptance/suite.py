# SPDX-License-Identifier: GPL-2.0
"""The order of the checks and measurements."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import checks, measure
from .link import Link, Skip
from .node import Failure
from .report import Report

# Any fabric has the first two of each mode. The last depends on the group or the HCA.
MTUS = {"datagram": (1500, 2044, 4092), "connected": (2044, 9000, 65520)}
STREAMS = (1, 8)
KERNEL_REPORT = re.compile("WARNING:|BUG:|Call Trace:|NETDEV WATCHDOG")
NO_CONSENT = "it can drop the link, and was not allowed"


class Suite:
    def __init__(self, link: Link, options: Namespace, report: Report) -> None:
        self.link, self.options, self.report = link, options, report

    def case(self, name: str, check: Callable[[], object]) -> bool:
        """Runs one check, records its result, and says whether it passed."""
        try:
            check()
        except Skip as reason:
            self.report.add_result(name, "skipped", str(reason))
        except Failure as reason:
            self.report.add_result(name, "failed", str(reason))
        else:
            self.report.add_result(name, "passed")
            return True
        return False

    def run(self, may_drop_link: bool) -> None:
        link, options = self.link, self.options
        for end in link.ends:
            end.node.call("follow_log")
        if may_drop_link:
            for mode in MTUS:
                # An agent that could not undo a change says so by its exit status.
                with suppress(Failure), link.scope():
                    self.in_mode(mode)
        else:
            self.traffic()
            self.report.add_result("other modes and MTUs", "skipped", NO_CONSENT)
        self.case(
            "a partition",
            partial(checks.partition_works, link, options.pkey, options.port, options.size),
        )
        self.case("the link works as it was found", self.link_works)
        self.case("the kernels reported no problem", self.logs_are_clean)

    def in_mode(self, mode: str) -> None:
        if self.case(f"{mode} mode", partial(self.enter_mode, mode)):
            passed = [
                mtu
                for mtu in MTUS[mode]
                if self.case(f"{mode}, MTU {mtu}: ping", partial(self.try_mtu, mode, mtu))
            ]
            if passed and self.case(f"{mode}: largest MTU", partial(self.set_mtu, passed[-1])):
                self.traffic()

    def enter_mode(self, mode: str) -> None:
        for end in self.link.ends:
            if mode == "connected" and not end.offers_connections():
                raise Skip(f"the driver of {end.node.name} has no connected mode on this HCA")
        for end in self.link.ends:
            end.set_mode(mode)
        self.link.wait_for_carrier()

    def set_mtu(self, mtu: int) -> None:
        for end in self.link.ends:
            end.set_mtu(mtu)
        self.link.wait_for_carrier()

    def try_mtu(self, mode: str, mtu: int) -> None:
        with self.link.scope():
            try:
                for end in self.link.ends:
                    end.set_mtu(mtu)
            except Failure as refusal:
                if mtu == MTUS[mode][-1]:
                    raise Skip(f"this MTU is too large here ({refusal})") from None
                raise
            self.link_works()

    def link_works(self) -> None:
        self.link.wait_for_carrier()
        checks.full_packets_pass(self.link, 4)

    def traffic(self) -> None:
        """Everything that is done in one mode, at the MTU that the link has."""
        link, port, seconds = self.link, self.options.port, self.options.seconds
        setting = f"{link.local.mode()}, MTU {link.local.get('mtu')}"

        def case(name: str, check: Callable[..., object], *arguments: object) -> None:
            self.case(f"{setting}: {name}", partial(check, *arguments))

        def record(take: Callable[..., list[measure.Figure]], *arguments: int) -> None:
            self.report.add_figures(setting, take(link, *arguments))

        for version, group in checks.GROUPS.items():
            case(f"IPv{version} ping", checks.full_packets_pass, link, version)
            case(f"IPv{version} multicast", checks.group_is_heard, link, group, port)
            size = self.options.size
            case(f"IPv{version} data is intact", checks.stream_is_intact, link, version, port, size)
        case("broadcast", checks.group_is_heard, link, checks.BROADCAST, port)
        for streams in STREAMS:
            case(f"throughput of {streams}", record, measure.throughput, streams, port, seconds)
        case("latency", record, measure.latency, seconds)

    def logs_are_clean(self) -> None:
        problems = []
        for end in self.link.ends:
            lines = end.node.call("new_log_lines")
            self.report.add_section(f"Kernel log of {end.node.name}", "\n".join(lines))
            problems += [f"{end.node.name}: {line}" for line in lines if KERNEL_REPORT.search(line)]
        if problems:
            raise Failure(problems[0])
