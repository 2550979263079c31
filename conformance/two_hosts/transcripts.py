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
FAILURES = ("partition", "link-flap", "power-loss")
CLUSTER_ONLY = ("loopback",)
CUTS = ("cut-link", "cut-link-handshakes", *FAILURES, *CLUSTER_ONLY)
# The suite of clusters plays these. Here they change an interface under Soft-RoCE, which leaves the
# guest's kernel unfit for further cases.
ONLY_RECORDED = (*FAILURES, *CLUSTER_ONLY)
NAMES = CONVERSATIONS + CUTS
# Linux sends a REQ sixteen times, 4.6 s apart.
HANDSHAKE_SECONDS = 75
SERVER_MAC, OTHER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"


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


def fail(name: str, scene: Scene) -> None:
    """Makes by hand what the commands of a cluster make. Its suite expects the same transcripts."""
    server, client = scene.server, scene.client
    # The shell keeps the server's host on the network once the server has died.
    keep = ["sh", "-c", 'setpriv --pdeathsig KILL "$@" & echo $! >server.pid; exec sleep 3600', "sh"]
    started = scene.start("server", peer_line("receiver", server), [*server.wrapper(), *keep])
    started.wait("^listening")
    # With another link address, the server's host ignores what the client's sends.
    there, link = f"nsenter --net=/proc/{server.pid}/ns/net ip", f"link set {server.interface}"
    cut = f"{there} route add blackhole {client.address} && {there} {link} address {OTHER_MAC}"
    mend = f"{there} {link} address {SERVER_MAC} && {there} route delete {client.address}"
    server.ip(f"{link} address {SERVER_MAC}")
    client.ip(f"neighbour replace {server.address} lladdr {SERVER_MAC} dev {client.interface}")
    if name == "link-flap":
        cut, mend = (f"ip link set {client.interface} {state}" for state in ("down", "up"))
    elif name == "power-loss":
        cut += " && kill -KILL $(cat server.pid)"
    line = shlex.join([f"RDMA_CUT={cut}", f"RDMA_MEND={mend}"])
    line += f" {peer_line(f'{name}-client', server)}"
    program = scene.start("client", line, client.wrapper())
    program.wait()
    program.check([], None)
    compare(f"{name}-client", program.output())


for each in CONVERSATIONS:
    TESTS[each] = Test(functools.partial(converse, each), quick=True, with_linux=True)
for each in CUTS:
    body = functools.partial(fail if each in FAILURES + CLUSTER_ONLY else cut, each)
    TESTS[each] = Test(
        body, quick=each == "cut-link", with_linux=True, only_recorded=each in ONLY_RECORDED
    )
