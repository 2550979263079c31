"""The failure lab on remote connections. With Linux at the other end, softcm misbehaves to it."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from programs import Program

from .link import Host
from .scene import TESTS, Scene, Test, case, peer_line
from .transcripts import compare

FINDING = 70


def converse(scene: Scene, name: str, flags: Sequence[str]) -> dict[str, Program]:
    """The far host, which is always softcm, has the flags."""

    def wrapper(host: Host) -> list[str]:
        return [*host.wrapper()[:-1], *flags, "--"] if host is scene.link.far else host.wrapper()

    for role, host in (("server", scene.server), ("client", scene.client)):
        scene.start(role, peer_line(f"{name}-{role}", scene.server), wrapper(host)).wait("^listen")
    scene.running["client"].wait()
    return scene.running


def survived(rules: Sequence[str], scene: Scene) -> None:
    """Every rule fires, neither program notices, and the trace has the handshake."""
    flags = ["--trace", "trace.jsonl", *(f"--fault={rule}" for rule in rules)]
    for role, program in converse(scene, "client-disconnects", flags).items():
        program.wait()
        assert program.process.returncode == 0, f"the {role} failed, or a rule never fired"
        compare(f"client-disconnects-{role}", program.output())
    records = [json.loads(line) for line in Path("trace.jsonl").read_text().splitlines()]
    seen = {it["kind"] for it in records if it.get("type") == "message"}
    assert seen >= {"REQ", "REP", "RTU", "DREQ", "DREP"}, seen


def rejected(scene: Scene) -> None:
    client = converse(scene, "server-dies-early", ["--fault=reject=10:REQ"])["client"]
    assert client.said("REJECTED id=client status=10")


@case
def fault_kills_one_side(scene: Scene) -> None:
    programs = converse(scene, "server-dies-early", ["--fault=kill:REQ"])
    assert programs["client"].said("REJECTED id=client status=28")
    assert not programs["server"].said("CONNECT_REQUEST")


@case
def fault_fails_remote_work(scene: Scene) -> None:
    scene.server, scene.client = scene.client, scene.server
    client = converse(scene, "operations", ["--fault=wc=RETRY_EXC_ERR:read"])["client"]
    assert client.said(r"SUCCESS RDMA_WRITE\n.* RETRY_EXC_ERR")


@case
def checker_watches_a_remote_connection(scene: Scene) -> None:
    """The probe exits with its objects undestroyed."""
    server = converse(scene, "client-disconnects", ["--check=strict"])["server"]
    server.wait()
    assert server.process.returncode == FINDING and server.said("finding: leak")


@case
def a_slow_lookup_is_one_fault_point(scene: Scene) -> None:
    """The neighbour is unknown, so the lookup is tried again."""
    scene.server, scene.client = scene.client, scene.server
    rule = "--fault=fail=EHOSTUNREACH:resolve-addr@2"
    client = converse(scene, "client-disconnects", [rule])["client"]
    assert client.said("ESTABLISHED") and client.said("never fired")


@case
def ls_shows_a_remote_connection(scene: Scene) -> None:
    server = scene.start("server", peer_line("idle", scene.server), scene.shared())
    server.wait("^listening")
    scene.start("client", peer_line("server-dies-client", scene.server), scene.client.wrapper())
    server.wait("ESTABLISHED")
    listing = scene.listing()
    (process,) = listing["processes"]
    (connected,) = [it for it in process["ids"] if it["handshake"] == "ESTABLISHED"]
    assert connected["peer"].startswith(f"{scene.client.address}:")
    assert [qp["state"] for qp in process["qps"]] == ["RTS"]
    assert listing["roce"][scene.server.address]["received"] >= 2


for title, rules in (
    ("duplicates", ["duplicate:REP", "duplicate:RTU", "duplicate:DREQ"]),
    ("lost-reply", ["drop:REP@1"]),
    ("lost-drep", ["drop:DREP@1"]),
):
    body = functools.partial(survived, rules)
    TESTS[f"fault-{title}"] = Test(body, quick=title == "duplicates", with_linux=True)
TESTS["fault-rejects"] = Test(rejected, quick=True, with_linux=True)
