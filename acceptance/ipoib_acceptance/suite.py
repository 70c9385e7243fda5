# SPDX-License-Identifier: GPL-2.0
"""The order of the checks and measurements."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import bulk, checks, measure
from .link import Link, Skip
from .node import Failure
from .report import BULK_OFF, Report

# Any fabric has the first two of each mode. The last depends on the group or the HCA.
MTUS = {"datagram": (1500, 2044, 4092), "connected": (2044, 9000, 65520)}
STREAMS = (1, 8)
KERNEL_REPORT = re.compile("WARNING:|BUG:|Call Trace:|NETDEV WATCHDOG")
NO_CONSENT = "it can drop the link, and was not allowed"
NO_SWITCHING = "switching bulk connections off affects other traffic, and was not allowed"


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
            self.traffic(may_switch=False)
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
                self.traffic(may_switch=True)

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

    def traffic(self, may_switch: bool) -> None:
        """Everything that is done in one mode, at the MTU that the link has.

        The caller's scope restores the flags of bulk connections, if they may be switched.
        """
        link, port = self.link, self.options.port
        setting = f"{link.local.mode()}, MTU {link.local.get('mtu')}"
        switches = may_switch and bulk.are_supported(link)
        if switches:
            self.case_in(setting, "switching bulk connections on", bulk.switch_on)
        for version, group in checks.GROUPS.items():
            self.case_in(setting, f"IPv{version} ping", checks.full_packets_pass, version)
            self.case_in(setting, f"IPv{version} multicast", checks.group_is_heard, group, port)
        self.case_in(setting, "broadcast", checks.group_is_heard, checks.BROADCAST, port)
        self.tcp(setting, "bulk connections are used", bulk.were_used)
        self.measurement(setting, "latency", measure.latency, self.options.seconds)

        # Only now does TCP take the mode's own way, with its MTU and its checksums.
        setting += BULK_OFF
        if switches:
            if self.case_in(setting, "switching bulk connections off", bulk.switch_off):
                self.tcp(setting, "bulk connections are not used", bulk.were_not_used)
        elif bulk.are_on(link):
            self.report.add_result(f"{setting}: TCP", "skipped", NO_SWITCHING)

    def tcp(self, setting: str, claim: str, verify: Callable[[Link, Counter[str]], None]) -> None:
        """Checks and measures TCP, and then verifies a claim about the way that it took."""
        port, size, seconds = self.options.port, self.options.size, self.options.seconds
        before = bulk.counters(self.link.local)
        for version in checks.GROUPS:
            name = f"IPv{version} data is intact"
            self.case_in(setting, name, checks.stream_is_intact, version, port, size)
        for streams in STREAMS:
            name = f"throughput of {streams}"
            self.measurement(setting, name, measure.throughput, streams, port, seconds)
        self.case_in(setting, claim, verify, before)

    def case_in(self, setting: str, name: str, check: Callable[..., object], *rest: object) -> bool:
        """Runs a check that takes the link as its first argument."""
        return self.case(f"{setting}: {name}", partial(check, self.link, *rest))

    def measurement(
        self, setting: str, name: str, take: Callable[..., list[measure.Figure]], *rest: int
    ) -> None:
        def record(link: Link) -> None:
            self.report.add_figures(setting, take(link, *rest))

        self.case_in(setting, name, record)

    def logs_are_clean(self) -> None:
        problems = []
        for end in self.link.ends:
            lines = end.node.call("new_log_lines")
            self.report.add_section(f"Kernel log of {end.node.name}", "\n".join(lines))
            problems += [f"{end.node.name}: {line}" for line in lines if KERNEL_REPORT.search(line)]
        if problems:
            raise Failure(problems[0])
