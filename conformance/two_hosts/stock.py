"""Unmodified programs, with their server on one host and their client on the other."""

import contextlib
import copy
import functools

from client_cases import CASES, Case
from programs import play
from runner import Passed

from .scene import TESTS, Scene, Test

# For each case, the least number of bytes that must cross the link.
PROGRAMS = {
    "cm-rping": 1000,
    "cm-rping-large": 1_300_000,
    "cm-rping-own-qp": 1000,
    "cm-rping-persistent": 3000,
    "cm-rping-wildcard": 1000,
    "cm-rping-ipv6": 1000,
    "cm-ucmatose": 2000,
    "cm-ucmatose-100": 200_000,
    "cm-ucmatose-options": 800_000,
    "cm-rdma_server": 1000,
    "cm-udaddy": 2000,
    "cm-udaddy-many": 320_000,
    "rsocket-rstream": 400_000,
    "rsocket-rstream-large": 25_000_000,
    "rsocket-rstream-ipv6": 400_000,
    "rsocket-riostream": 400_000,
    "rsocket-rcopy": 3_000_000,
    **{f"perftest-{test}-lat": 800 for test in ("send", "write", "read", "atomic")},
    **{f"perftest-{test}-bw": 6_500_000 for test in ("send", "write", "read")},
    "perftest-atomic-bw": 800,
    "perftest-atomic-bw-cmp-swap": 800,
    "perftest-read-lat-events": 800,
    "perftest-send-lat-ud": 800,
    "perftest-write-bw-4-qps": 26_000_000,
    "perftest-write-bw-both-ways": 13_000_000,
    "verbs-rc": 800_000,
    "verbs-uc": 800_000,
    "verbs-ud": 100_000,
    "verbs-srq-events": 800_000,
}
QUICK = {"cm-rping-large", "cm-rping-ipv6", "cm-ucmatose", "cm-udaddy", "rsocket-rcopy"}


def run(case: Case, least_bytes: int, scene: Scene, loss: int = 0) -> Passed:
    ipv6 = "{addr6}" in case.client
    places = {"addr": scene.server.address, "addr6": scene.server.address6}
    # The two hosts' devices differ in name, and each has only one. GID 1 is its IPv4 address.
    case = copy.copy(case)
    for role in ("server", "client"):
        object.__setattr__(case, role, getattr(case, role).replace("-d {dev} -i {ibport}", ""))
    wrappers = {"server": scene.server.wrapper(ipv6), "client": scene.client.wrapper(ipv6)}
    with scene.link.losing(loss) if loss else contextlib.nullcontext():
        passed = play(case, scene.running, {**places, "gid": "1"}, wrappers)
    crossed, datagrams = scene.link.far.bytes_crossed(), scene.link.far.datagrams()
    assert crossed >= least_bytes and any(datagrams), f"only {crossed} bytes and {datagrams}"
    return passed


for name, least in PROGRAMS.items():
    body = functools.partial(run, CASES[name], least)
    TESTS[name] = Test(body, quick=name in QUICK, with_linux=True)
for name, mtu in (("cm-rping-large", 9000), ("perftest-write-bw", 9000), ("cm-ucmatose", 352)):
    body = functools.partial(run, CASES[name], PROGRAMS[name])
    TESTS[f"{name}-mtu-{mtu}"] = Test(body, mtu, with_linux=True)
for name in ("cm-rping-large", "rsocket-rcopy"):
    body = functools.partial(run, CASES[name], PROGRAMS[name], loss=2)
    TESTS[f"{name}-lossy"] = Test(body, quick=name == "rsocket-rcopy")


def slow_link(scene: Scene) -> None:
    """An unreliable QP has no window, so it fills its socket and has to wait for room."""
    shape = "tbf rate 400mbit burst 256k limit 64m"
    scene.client.run("tc", "qdisc", "add", "dev", scene.client.interface, "root", *shape.split())
    command = "ib_write_bw -F -p {port} -x 1 -c UC -s 65536 -n 400"
    says = ["^ 65536 +400 "]
    case = Case("slow-link", command, command + " {addr}", says, refused="Couldn't connect to")
    run(case, 26_000_000, scene)


TESTS["slow-link"] = Test(slow_link)
