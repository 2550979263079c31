"""The rows that set softcm beside Linux's own stack, both inside one emulated guest.

Run as a program, in the guest, it prints the samples as JSON.
"""

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from measure import HERE, SECONDS, Command, Row, free_port, number, output
from runner import Failed
from tools import perftest

CONNECTIONS = 500
GUEST_SECONDS = 3000


def cmtime(wrapper: Command, host: str) -> float:
    """The sum of its steps, in µs for each connection."""
    command = [*wrapper, "cmtime", "-p", free_port(), "-c", str(CONNECTIONS)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as listener:
        try:
            deadline = time.monotonic() + SECONDS
            while "REJECTED, error: 8" in (text := output([*command, "-s", host])):
                if time.monotonic() > deadline:
                    raise Failed("cmtime's server is not listening")
        finally:
            listener.terminate()
    if "error" in text:
        raise Failed(text)
    steps = ["create id", "resolve addr", "resolve route", "create qp", "connect", "disconnect"]
    total = sum(number(rf"^{step} *: *([\d.]+)", text) for step in [*steps, "destroy"])
    return total * 1000 / CONNECTIONS


MEASURES: dict[str, Callable[[Command, str], float]] = {
    "cmtime": cmtime,
    "send-lat": lambda wrapper, host: perftest(wrapper, "send_lat", "latency", "-s 8 -n 5000", host),
    "write-bw": lambda wrapper, host: perftest(wrapper, "write_bw", "bandwidth", "-n 1000", host),
}


STACKS = {
    "softcm": ["softcm", "run", "--"],
    "linux": [],
    "system": ["softcm", "run", "--verbs", "system", "--"],
}


def sample(rounds: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {}
    # An older build may lack the flag.
    has_system = "--verbs" in output(["softcm", "run", "--help"])
    stacks = {stack: wrapper for stack, wrapper in STACKS.items() if has_system or stack != "system"}
    for _ in range(rounds):
        for name, measure in MEASURES.items():
            for stack, wrapper in stacks.items():
                value = measure(wrapper, os.environ["RDMA_ADDR"])
                samples.setdefault(f"{stack} {name}", []).append(value)
    return samples


def rows(rounds: int) -> Iterator[Row]:
    @functools.cache
    def samples() -> dict[str, list[float]]:
        boot = ["env", f"ON_KERNEL_TIMEOUT={GUEST_SECONDS}", str(HERE.parent / "on-kernel")]
        text = output([*boot, "/usr/bin/python3", "-B", __file__, str(rounds)], GUEST_SECONDS)
        parsed: dict[str, list[float]] = json.loads(text.splitlines()[-1])
        return parsed

    def taken(key: str) -> Iterator[float]:
        if key not in samples():
            raise Failed("it has no --verbs")
        yield from samples()[key]

    def row(stack: str, name: str, title: str, unit: str, **target: float) -> Row:
        ours, theirs = taken(f"{stack} {name}"), taken(f"linux {name}")
        prefix, flag = ("guest", "") if stack == "softcm" else (stack, ", under `--verbs system`")
        return Row(
            f"{prefix}-{name}", f"Emulated CPU: {title}{flag}", unit, ours.__next__,
            "Linux and Soft-RoCE", theirs.__next__, **target,
        )  # fmt: skip

    yield row("softcm", "cmtime", "`cmtime`, each connection", "µs", at_most=0.2)
    yield row("softcm", "send-lat", "`ib_send_lat`, 8 bytes", "µs", at_most=0.2)
    yield row("softcm", "write-bw", "`ib_write_bw`, 64 KiB", "MiB/s", at_least=5)
    yield row("system", "cmtime", "`cmtime`, each connection", "µs")
    yield row("system", "send-lat", "`ib_send_lat`, 8 bytes", "µs", at_most=1.1)
    yield row("system", "write-bw", "`ib_write_bw`, 64 KiB", "MiB/s", at_least=0.9)


if __name__ == "__main__":
    print(json.dumps(sample(int(sys.argv[1]))))
