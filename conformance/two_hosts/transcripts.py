"""The two halves of each probe in peers.c, against what they print on Linux."""

import difflib
import functools
import os
import shlex
from pathlib import Path

from programs import TIMEOUT

from .scene import HERE, TESTS, Scene, Test, peer_line

CONVERSATIONS = (
    "reject",
    "client-disconnects",
    "server-disconnects",
    "client-dies",
    "server-dies",
    "server-dies-early",
    "operations",
)
CUTS = ("cut-link", "cut-link-handshakes")
NAMES = CONVERSATIONS + CUTS
# Linux sends a REQ sixteen times, 4.6 s apart.
HANDSHAKE_SECONDS = 75


def compare(name: str, printed: str) -> None:
    if folder := os.environ.get("INTEROP_RECORD"):
        Path(folder, f"{name}.txt").write_text(printed)
        return
    expected = (HERE / "expected" / f"{name}.txt").read_text()
    lines = difflib.unified_diff(expected.splitlines(), printed.splitlines(), lineterm="")
    assert printed == expected, "\n".join([f"{name} differs from Linux's:", *lines])


def converse(name: str, scene: Scene) -> None:
    for role, host in (("server", scene.server), ("client", scene.client)):
        program = scene.start(role, peer_line(f"{name}-{role}", scene.server), host.wrapper())
        program.wait("^listening")
    for role, program in scene.running.items():
        program.wait()
        compare(f"{name}-{role}", program.output())


def cut(name: str, scene: Scene) -> None:
    server = scene.server
    scene.start("server", peer_line("idle", server), server.wrapper()).wait("^listening")
    # The server's end keeps its carrier, and only stops answering.
    command = f"ip address flush dev {server.interface}"
    command = f"nsenter --net=/proc/{server.pid}/ns/net {command}"
    line = f"{shlex.quote(f'RDMA_CUT={command}')} {peer_line(f'{name}-client', server)}"
    client = scene.start("client", line, scene.client.wrapper(), TIMEOUT + HANDSHAKE_SECONDS)
    client.wait()
    compare(f"{name}-client", client.output())


for each in CONVERSATIONS:
    TESTS[each] = Test(functools.partial(converse, each), quick=True, with_linux=True)
for each in CUTS:
    TESTS[each] = Test(functools.partial(cut, each), quick=each == "cut-link", with_linux=True)
