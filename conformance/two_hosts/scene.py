"""What a case is given, and the list of cases."""

import functools
import json
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import runner
from programs import TIMEOUT, Program
from runner import Passed, compile_c

from .link import Host, Link

HERE = Path(__file__).resolve().parent
PORT = 7471
FABRIC = "interop"


@dataclass
class Scene:
    link: Link
    server: Host
    client: Host
    running: dict[str, Program] = field(default_factory=dict)

    def start(
        self, role: str, line: str, wrapper: Sequence[str], seconds: float = TIMEOUT
    ) -> Program:
        self.running[role] = Program(role, line, time.monotonic() + seconds, wrapper)
        return self.running[role]

    def shared(self) -> list[str]:
        """Goes before each of the server's programs that are to share one fabric."""
        softcm = ["softcm", "run", "--fabric", FABRIC, "--roce", self.server.address, "--"]
        return self.server.enter() + softcm

    def listing(self) -> Any:
        return json.loads(self.server.run("softcm", "ls", "--fabric", FABRIC, "--json"))


@dataclass
class Test:
    body: Callable[[Scene], Passed | None]
    mtu: int = 1500
    quick: bool = False
    with_linux: bool = False
    only_recorded: bool = False
    """Its transcript is for the suite of clusters."""


TESTS: dict[str, Test] = {}


def case(body: Callable[[Scene], None]) -> None:
    """Adds a quick case for two softcm hosts, named after its function."""
    TESTS[body.__name__.replace("_", "-")] = Test(body, quick=True)


until = functools.partial(runner.until, seconds=TIMEOUT)


@functools.cache
def peers() -> str:
    return str(compile_c("peers", [HERE / "peers.c"]))


def peer_line(case: str, server: Host, port: int = PORT) -> str:
    return f"RDMA_ADDR={server.address} RDMA_PORT={port} {shlex.quote(peers())} {case}"
