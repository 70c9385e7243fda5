# SPDX-License-Identifier: GPL-2.0
"""The command line, and the life of a run from reaching the nodes to restoring them."""

from __future__ import annotations

import os
import signal
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from datetime import datetime
from typing import TextIO

from . import survey
from .discover import find_link
from .link import FULL_MEMBER, Link
from .node import PYTHON, TRANSPORTS, Failure, Lost, Node
from .report import Report, SavedRun
from .suite import Suite

FAILED, NOT_STARTED, INTERRUPTED = 1, 2, 130
INTERRUPTS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
SETTINGS = "mode, MTU and bulk-connections flag"


def number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not lowest <= int(text) <= highest:
            raise ArgumentTypeError(f"{text!r} is not a number from {lowest} to {highest}")
        return int(text)

    return parse


def pkey(text: str) -> int:
    """P_Keys are written in hexadecimal, with or without 0x and the bit of a full member."""
    if not 0 < (value := int(text, 16)) <= 0xFFFF or value == FULL_MEMBER:
        raise ValueError
    return value | FULL_MEMBER


def saved_run(path: str) -> SavedRun:
    try:
        return SavedRun.load(path)
    except (OSError, ValueError) as error:
        raise ArgumentTypeError(str(error)) from None


def parse_arguments() -> Namespace:
    parser = ArgumentParser(
        description="Tests IP over InfiniBand between this node and a peer, and writes a report.",
        epilog="NETIF, REMOTE_TYPE, REMOTE_ARGS, LOCAL_V4, REMOTE_V4, LOCAL_V6 and REMOTE_V6 are "
        "read as in the kernel's driver tests; see ipoib-acceptance(8).",
    )
    add, variable = parser.add_argument, os.environ.get
    add("interface", nargs="?", default=variable("NETIF"), help="this node's IPoIB interface")
    add("peer", nargs="?", default=variable("REMOTE_ARGS"), help="as for ssh, such as root@node2")
    add("-c", "--compare", metavar="REPORT", type=saved_run, help="a report of an earlier run")
    add("-o", "--output", metavar="FILE", help="the report, which must not exist yet")
    add("-y", "--yes", action="store_true", help="change the link's settings without asking")
    add("--pkey", type=pkey, help="the partition to test (default: one that both ports have)")
    add("--port", type=number(1, 65535), default=15201, help="for TCP and UDP (default: 15201)")
    add("--seconds", type=number(1, 120), default=10, help="of each measurement (default: 10)")
    add("--size", type=number(1, 16384), default=1024, help="MiB in a checked stream (1024)")
    options = parser.parse_intermixed_args()
    options.transport = variable("REMOTE_TYPE", "ssh").lower()
    if not options.interface or not options.peer:
        parser.error("give an interface and a peer, as in: ipoib-acceptance ib0 root@node2")
    if options.transport not in TRANSPORTS:
        parser.error(f"REMOTE_TYPE is {' or '.join(TRANSPORTS)}")
    return options


def say(text: object) -> None:
    print(f"ipoib-acceptance: {text}", file=sys.stderr)


def may_drop(link: Link) -> bool:
    if not sys.stdin.isatty():
        say("there is no terminal to ask on, so the link's settings stay as they are; see --yes")
        return False
    ends = " and ".join(f"{end.interface} on {end.node.name}" for end in link.ends)
    print(f"The test can change the {SETTINGS} of {ends}, and put them back.", file=sys.stderr)
    print("That interrupts other traffic there. Allow it? [y/N] ", end="", file=sys.stderr)
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def hang_up(nodes: list[Node]) -> list[Node]:
    """Has the agents undo what is left, and returns the nodes where that is in doubt."""
    for interrupt in INTERRUPTS:
        signal.signal(interrupt, signal.SIG_IGN)
    for node in nodes:
        node.hang_up()
    return [node for node in nodes if not node.wait()]


def test(link: Link, options: Namespace, report: Report) -> None:
    for end in link.ends:
        report.add_section(f"{end.node.name} before the test", survey.configuration(end))
    Suite(link, options, report).run(options.yes)
    for end in link.ends:
        report.add_section(f"{end.node.name} after the test", survey.counters(end))


def run(link: Link, options: Namespace, report: Report, file: TextIO) -> int:
    """Tests, restores the nodes, and writes the report even if the test was cut short."""
    status = 0
    print("KTAP version 1", flush=True)
    try:
        test(link, options, report)
    except KeyboardInterrupt:
        status, ending = INTERRUPTED, "it was interrupted"
    except (Failure, Lost) as problem:
        status, ending = FAILED, str(problem)
    in_doubt = hang_up([end.node for end in link.ends])
    if status:
        report.add_result("the test ran to its end", "failed", ending)
    if in_doubt:
        names = " and ".join(node.name for node in in_doubt)
        report.add_result("the nodes are restored", "failed", f"check the {SETTINGS} on {names}")
    else:
        report.add_result("the nodes are restored", "passed")
    file.write(report.markdown())
    print(f"1..{len(report.results)}")
    for line in [*report.figures_text().splitlines(), f"The report is {file.name}."]:
        print(f"# {line}")
    print(f"# {report.totals()}")
    return status or (FAILED if report.failed() else 0)


def main() -> int:
    options = parse_arguments()
    for interrupt in INTERRUPTS:
        signal.signal(interrupt, signal.default_int_handler)
    nodes: list[Node] = []
    try:
        peer = TRANSPORTS[options.transport](options.peer)
        for name, command in ((socket.gethostname(), PYTHON), (options.peer, peer)):
            nodes.append(Node(name, command))
            nodes[-1].greet()
        link = find_link(nodes[0], options.interface, nodes[1])
        drivers = [survey.driver(end) for end in link.ends]
        subject = " to ".join(f"{d} on {end.node.name}" for d, end in zip(drivers, link.ends))
        options.yes = options.yes or may_drop(link)
        path = options.output or f"{drivers[0]}-{datetime.now():%Y%m%d-%H%M%S}.md"
        with open(path, "x", encoding="utf-8") as file:
            return run(link, options, Report(subject, options.compare), file)
    except (Failure, Lost, OSError) as problem:
        say(problem)
        return NOT_STARTED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        hang_up(nodes)
