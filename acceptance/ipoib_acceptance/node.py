# SPDX-License-Identifier: GPL-2.0
"""A node, as seen through the agent that runs on it."""

from __future__ import annotations

import json
import shlex
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import agent

SOURCE = Path(agent.__file__).read_bytes()
PYTHON = ["python3", "-c", f"import sys; exec(sys.stdin.buffer.read({len(SOURCE)}))"]

# The command that starts an agent on the peer, for each value of REMOTE_TYPE.
TRANSPORTS: dict[str, Callable[[str], list[str]]] = {
    "ssh": lambda peer: ["ssh", "-T", "-oServerAliveInterval=30", "--", peer, shlex.join(PYTHON)],
    "netns": lambda peer: ["ip", "netns", "exec", peer, *PYTHON],
}


class Failure(Exception):
    """A request or a check failed. The test can go on."""


class Lost(Exception):
    """An agent is gone. The test cannot go on."""


def ignore_interrupts() -> None:
    """Keeps Ctrl-C from ssh and the agents, which must live until the nodes are restored."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Node:
    def __init__(self, name: str, command: list[str]) -> None:
        self.name = name
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=ignore_interrupts
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout

    def greet(self) -> None:
        """Sends the agent's source, and passes over whatever the login scripts print."""
        try:
            answer = self.exchange(SOURCE)
            while agent.GREETING.encode() not in answer:
                answer = self.exchange(b"")
        except Lost:
            self.process.kill()
            raise Failure(f"cannot run python3 on {self.name}") from None
        except KeyboardInterrupt:
            # ssh may be asking for a password, and nothing has been changed yet.
            self.process.terminate()
            raise

    def exchange(self, request: bytes) -> bytes:
        with suppress(BrokenPipeError):
            self.requests.write(request)
            self.requests.flush()
            if answer := self.answers.readline():
                return answer
        raise Lost(f"lost contact with {self.name}")

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of agent.Agent on the node."""
        answer = json.loads(self.exchange(json.dumps([method, *arguments]).encode() + b"\n"))
        if "error" in answer:
            raise Failure(f"{self.name}: {answer['error']}")
        return answer["value"]

    def run(self, *command: object, timeout: float = 60) -> str:
        return str(self.call("run", [str(word) for word in command], timeout))

    def hang_up(self) -> None:
        """Tells the agent to undo what is left and exit."""
        with suppress(BrokenPipeError):
            self.requests.close()

    def wait(self) -> bool:
        """Waits for the agent to exit, and says whether it has restored the node."""
        self.answers.read()
        return self.process.wait() == 0
