# SPDX-License-Identifier: GPL-2.0
"""Carries out requests on one node, and undoes its changes however the test ends.

This file is sent to each node and run there, so it imports nothing else of the package. A request
is a line of JSON on standard input: the name of a method of Agent, and then its arguments. The
answer is a line with either "value" or "error".
"""

from __future__ import annotations

import hashlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

GREETING = "ipoib-acceptance agent"

# The test's own ssh may run over the link under test, and then hangs if the link fails. An agent
# that has changed something and hears nothing for this many seconds takes the test for dead.
SILENCE = 300

CHUNK = 1 << 20
ENDING_SIGNALS = (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM)
ERRORS = (OSError, subprocess.SubprocessError)


def open_socket(address: str, port: int, kind: int) -> tuple[socket.socket, Any]:
    """Returns a socket of the address's family, and the address in that family's form."""
    family, _, _, _, where = socket.getaddrinfo(address, port, type=kind)[0]
    opened = socket.socket(family, kind)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return opened, where


def hash_stream(listener: socket.socket, timeout: float) -> str:
    connection, _ = listener.accept()
    digest = hashlib.sha256()
    with connection:
        connection.settimeout(timeout)
        while data := connection.recv(CHUNK):
            digest.update(data)
    return digest.hexdigest()


class Agent:
    """The requests. The test can die between any two, so a change and its record are one."""

    def __init__(self) -> None:
        self.undo: list[Callable[[], object]] = []
        self.failed_to_undo = False
        self.threads = ThreadPoolExecutor()
        self.stream: Future[str] = Future()
        self.receiver: socket.socket
        self.log: int

    def run(self, command: list[str], timeout: float = 60) -> str:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
        if done.returncode:
            raise OSError(f"{' '.join(command)}: {(done.stderr + done.stdout).strip()}")
        return done.stdout

    def read(self, path: str) -> str:
        return Path(path).read_text().strip()

    def exists(self, path: str) -> bool:
        return Path(path).exists()

    def write(self, path: str, line: str) -> None:
        Path(path).write_text(line + "\n")

    def mark(self) -> int:
        """Returns a depth to which unwind can return."""
        return len(self.undo)

    def defer(self, method: str, *arguments: Any) -> None:
        self.undo.append(lambda: getattr(self, method)(*arguments))

    def change(self, command: list[str], reverse: list[str]) -> None:
        """Runs a command, and if that succeeds, defers its reverse."""
        self.run(command)
        self.defer("run", reverse)

    def replace(self, path: str, line: str) -> None:
        """Writes to a file, and if that succeeds, defers writing back what it had."""
        before = self.read(path)
        self.write(path, line)
        self.defer("write", path, before)

    def unwind(self, depth: int) -> None:
        """Undoes the latest changes. One that fails does not keep the others from being undone."""
        problems = []
        while len(self.undo) > depth:
            try:
                self.undo.pop()()
            except ERRORS as error:
                problems.append(str(error))
        if problems:
            self.failed_to_undo = True
            raise OSError("could not restore: " + "; ".join(problems))

    def start(self, command: list[str]) -> None:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.undo += [server.wait, server.kill]

    def listen(self, address: str, port: int, timeout: float) -> None:
        """Accepts one TCP stream in the background."""
        listener, where = open_socket(address, port, socket.SOCK_STREAM)
        self.undo.append(listener.close)
        listener.settimeout(timeout)
        listener.bind(where)
        listener.listen()
        # Unlike closing it, this wakes a thread that is still in accept.
        self.undo.append(lambda: listener.shutdown(socket.SHUT_RDWR))
        self.stream = self.threads.submit(hash_stream, listener, timeout)

    def send_stream(self, address: str, port: int, mebibytes: int, timeout: float) -> str:
        """Sends random bytes, and returns their SHA-256."""
        sender, where = open_socket(address, port, socket.SOCK_STREAM)
        digest = hashlib.sha256()
        with sender:
            sender.settimeout(timeout)
            sender.connect(where)
            for _ in range(mebibytes):
                data = os.urandom(CHUNK)
                digest.update(data)
                sender.sendall(data)
        return digest.hexdigest()

    def received_stream(self) -> str:
        return self.stream.result()

    def join(self, interface: str, group: str, port: int) -> None:
        """Opens a UDP socket for a multicast group, or for the IPv4 broadcast address."""
        self.receiver, where = open_socket(group, port, socket.SOCK_DGRAM)
        self.undo.append(self.receiver.close)
        self.receiver.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
        self.receiver.bind(where)
        packed = socket.inet_pton(self.receiver.family, group)
        index = socket.if_nametoindex(interface)
        if self.receiver.family == socket.AF_INET6:
            request = struct.pack("16si", packed, index)
            self.receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        elif group != "255.255.255.255":
            request = struct.pack("4s4xi", packed, index)
            self.receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)

    def send_datagram(self, interface: str, group: str, port: int, text: str) -> None:
        sender, where = open_socket(group, port, socket.SOCK_DGRAM)
        with sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.sendto(text.encode(), where)

    def received_datagram(self) -> str:
        self.receiver.settimeout(1)
        return self.receiver.recv(CHUNK).decode(errors="replace")

    def busy_seconds(self) -> float:
        """Returns the time that all CPUs together have worked since boot."""
        fields = self.read("/proc/stat").split()[1:8]
        user, nice, system, _idle, _iowait, irq, softirq = map(int, fields)
        return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")

    def follow_log(self) -> None:
        self.log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self.log, 0, os.SEEK_END)

    def new_log_lines(self) -> list[str]:
        lines = []
        with suppress(BlockingIOError):
            while True:
                try:
                    record = os.read(self.log, 8192).decode(errors="replace")
                    lines.append(record.partition(";")[2].partition("\n")[0])
                except BrokenPipeError:
                    lines.append("(The kernel overwrote some lines here.)")
        return lines


def serve(agent: Agent) -> None:
    print(GREETING, flush=True)
    for line in sys.stdin.buffer:
        signal.alarm(0)
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(agent, method)(*arguments)}
        except ERRORS as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
        if agent.undo:
            signal.alarm(SILENCE)


def main() -> None:
    os.environ.update(LC_ALL="C", PATH=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(1))
    agent = Agent()
    try:
        with suppress(BrokenPipeError):
            serve(agent)
    finally:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        try:
            agent.unwind(0)
        except OSError as error:
            print(f"ipoib-acceptance: {socket.gethostname()}: {error}", file=sys.stderr, flush=True)
    # An ordinary exit would wait for a stream that is still being received.
    os._exit(agent.failed_to_undo)


if __name__ == "__main__":
    main()
