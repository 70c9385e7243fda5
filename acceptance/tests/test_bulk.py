# SPDX-License-Identifier: GPL-2.0
"""The suite on two simulated nodes, and real agents that restore the flag however they end."""

from __future__ import annotations

import json
import os
import signal
import tempfile
import unittest
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from ipoib_acceptance import bulk, checks
from ipoib_acceptance.agent import Agent
from ipoib_acceptance.link import End, Link
from ipoib_acceptance.node import PYTHON, Failure, Node
from ipoib_acceptance.report import Report
from ipoib_acceptance.suite import Suite

DATAGRAM, CONNECTED = "datagram, MTU 4092", "connected, MTU 65520"
USED, NOT_USED = "bulk connections are used", "bulk connections are not used"


class Machine(Agent):
    """An agent whose commands and files are simulated. Its record of changes is the real one."""

    def __init__(self, flag: str | None) -> None:
        super().__init__()
        self.flags = {"ib0": flag}
        self.files = {"mode": "datagram", "mtu": "2044", "operstate": "up", "address": "80"}
        self.counters = Counter(tx_packets=7, tx_bulk=5)
        self.other = self
        self.switched: list[str] = []
        self.streams: list[str] = []
        self.is_waiting = False
        # This is "works", "unwanted", "fails" or "ignores the flag".
        self.behaviour = "works"
        self.busy = 0.0

    def send_tcp(self, interface: str) -> bool:
        """Counts 100 segments, and says whether most went on a bulk connection."""
        self.counters["tx_packets"] += 100
        if self.behaviour != "ignores the flag":
            if self.flags[interface] != "on" or self.is_waiting or self.behaviour == "unwanted":
                return False
            if self.other.flags[interface] != "on" or self.behaviour == "fails":
                self.counters["bulk_failed"] += 1
                self.is_waiting = True
                return False
        self.counters["tx_bulk"] += 90
        return True

    def ethtool(self, option: str, interface: str, *setting: str) -> str:
        if option == "-S":
            return "NIC statistics:\n" + "".join(f"  {k}: {n}\n" for k, n in self.counters.items())
        if self.flags[interface] is None:
            raise OSError("No private flags defined")
        if option == "--set-priv-flags":
            self.flags[interface] = setting[1]
            self.switched.append(interface)
            self.is_waiting = False
        return f"Private flags for {interface}:\nbulk-connections: {self.flags[interface]}\n"

    def run(self, command: list[str], timeout: float = 60) -> str:
        if command[0] == "ethtool":
            return self.ethtool(*command[1:])
        if "--client" in command:
            rate = 30e9 if self.send_tcp("ib0") else 10e9
            return json.dumps({"end": {"sum_received": {"bytes": 1e9, "bits_per_second": rate}}})
        if command[:2] == ["ip", "-j"]:
            return json.dumps([{"ifname": "ib0", "num_tx_queues": 1}])
        if command[:3] == ["ip", "link", "add"]:
            self.flags["ibaccept"] = self.flags["ib0"] and "on"
        return "rtt min/avg/max = 0.01/0.02/0.03"

    def send_stream(self, address: str, port: int, mebibytes: int, timeout: float) -> str:
        interface = "ibaccept" if address.startswith("198.19.") else "ib0"
        self.streams.append(f"{interface} {'bulk' if self.send_tcp(interface) else 'plain'}")
        return "digest"

    def busy_seconds(self) -> float:
        self.busy += 1
        return self.busy

    def exists(self, path: str) -> bool:
        return Path(path).name in self.files

    def read(self, path: str) -> str:
        return self.files[Path(path).name]

    def write(self, path: str, line: str) -> None:
        self.files[Path(path).name] = line


class SimulatedNode(Node):
    ANSWERS = {
        "follow_log": None,
        "listen": None,
        "new_log_lines": [],
        "received_stream": "digest",
        "start": None,
    }

    def __init__(self, name: str, machine: Machine) -> None:
        self.name, self.machine = name, machine

    def call(self, method: str, *arguments: object) -> Any:
        if method in self.ANSWERS:
            return self.ANSWERS[method]
        try:
            return getattr(self.machine, method)(*arguments)
        except OSError as error:
            raise Failure(str(error)) from None


class Runs(unittest.TestCase):
    def nodes(self, local: str | None, peer: str | None) -> None:
        self.local, self.peer = Machine(local), Machine(peer)
        self.local.other, self.peer.other = self.peer, self.local

    def run_suite(self, consent: bool = True) -> None:
        """Every run must leave the flags as it found them."""
        found = [machine.flags["ib0"] for machine in (self.local, self.peer)]
        link = Link(
            End(SimulatedNode("a", self.local), "ib0", {4: "192.0.2.1"}),
            End(SimulatedNode("b", self.peer), "ib0", {4: "192.0.2.2"}),
        )
        self.report = Report("test", None)
        options = Namespace(pkey=0x8001, port=15201, seconds=1, size=2)
        with mock.patch.object(checks, "deliver"):
            Suite(link, options, self.report).run(consent)
        self.assertEqual([machine.flags["ib0"] for machine in (self.local, self.peer)], found)
        self.results = {name: " ".join(rest).strip() for name, *rest in self.report.results}
        self.figures = {(setting, f.name): f.value for setting, f in self.report.figures}

    def test_each_mode_is_measured_both_ways_however_the_flags_were_found(self) -> None:
        for flags in (("on", "on"), ("on", "off"), ("off", "on"), ("off", "off")):
            self.nodes(*flags)
            self.run_suite()
            self.assertFalse(self.report.failed())
            for setting in (DATAGRAM, CONNECTED):
                self.assertEqual(self.figures[setting, "TCP, 8 streams"], 30)
                self.assertEqual(self.figures[setting, "On bulk connections, 8 streams"], 90)
                self.assertEqual(self.figures[f"{setting}, bulk off", "TCP, 8 streams"], 10)
                self.assertEqual(self.results[f"{setting}: {USED}"], "passed")
                self.assertEqual(self.results[f"{setting}, bulk off: {NOT_USED}"], "passed")

    def test_data_is_checked_both_ways_and_nobody_is_refused(self) -> None:
        self.nodes("on", "on")
        self.run_suite()
        for machine in (self.local, self.peer):
            expected = 2 * ["ib0 bulk", "ib0 plain"] + ["ibaccept bulk", "ibaccept plain"]
            self.assertEqual(machine.streams, expected)
            self.assertEqual(machine.counters["bulk_failed"], 0)

    def test_an_earlier_refusal_does_not_spoil_the_measurement(self) -> None:
        self.nodes("on", "on")
        self.local.is_waiting = True
        self.run_suite()
        self.assertEqual(self.figures[DATAGRAM, "TCP, 1 stream"], 30)

    def test_a_driver_without_the_flag_is_measured_once(self) -> None:
        for flags, name in (((None, None), "a"), ((None, "on"), "a"), (("on", None), "b")):
            self.nodes(*flags)
            self.run_suite()
            self.assertFalse(self.report.failed())
            self.assertEqual(len(self.figures), 14)
            self.assertNotIn("ib0", self.local.switched + self.peer.switched)
            reason = f"skipped the driver of {name} has no bulk connections"
            self.assertEqual(self.results[f"{DATAGRAM}: {USED}"], reason)

    def test_without_consent_the_flag_is_left_alone(self) -> None:
        self.nodes("on", "on")
        self.run_suite(consent=False)
        self.assertNotIn("ib0", self.local.switched + self.peer.switched)
        self.assertEqual(self.results[f"datagram, MTU 2044: {USED}"], "passed")
        self.assertRegex(self.results["datagram, MTU 2044, bulk off: TCP"], "skipped.*not allowed")

    def test_without_consent_a_flag_that_is_off_holds_for_the_partition_too(self) -> None:
        self.nodes("on", "off")
        self.run_suite(consent=False)
        self.assertEqual(self.local.streams, ["ib0 plain", "ibaccept plain"])
        reason = "skipped bulk-connections is off on b"
        self.assertEqual(self.results[f"datagram, MTU 2044: {USED}"], reason)

    def test_the_counters_decide_what_is_said_of_bulk_connections(self) -> None:
        for behaviour, check, result in (
            ("unwanted", f"{DATAGRAM}: {USED}", "skipped tx_bulk did not rise"),
            ("fails", f"{DATAGRAM}: {USED}", "failed .*bulk_failed rose by 1"),
            ("ignores the flag", f"{DATAGRAM}, bulk off: {NOT_USED}", "failed .*rose by 270"),
        ):
            self.nodes("on", "on")
            self.local.behaviour = behaviour
            self.run_suite()
            self.assertRegex(self.results[check], result)


# Its flag is in a file beside it. The other flag makes ethtool pad the names.
ETHTOOL = """#!/bin/sh
if [ "$1" = --set-priv-flags ]; then echo "$4" >"$0.flag"; exit; fi
printf 'Private flags for %s:\\nanother-longer-name: on\\nbulk-connections   : ' "$2"
cat "$0.flag"
"""


class Endings(unittest.TestCase):
    def test_an_agent_restores_the_flag_when_it_is_hung_up_on_or_signalled(self) -> None:
        for ending in (None, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            with self.subTest(ending), tempfile.TemporaryDirectory() as directory:
                ethtool, flag = Path(directory, "ethtool"), Path(directory, "ethtool.flag")
                ethtool.write_text(ETHTOOL)
                ethtool.chmod(0o755)
                flag.write_text("on\n")
                node = Node("a", ["env", f"PATH={directory}:{os.environ['PATH']}", *PYTHON])
                with node.process:
                    node.greet()
                    end = End(node, "ib0", {})
                    for state in ("off", "on", "off"):
                        bulk.set_flag(end, state)
                        self.assertEqual(bulk.flag(end), state)
                    if ending:
                        node.process.send_signal(ending)
                    else:
                        node.hang_up()
                    node.wait()
                self.assertEqual(flag.read_text(), "on\n")
