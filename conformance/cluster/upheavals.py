"""Fails a cluster again and again while load.c runs between all its hosts, on both rails.

  upheavals.py COUNT SEED    inside `softcm run --hosts a,b,c --rails 2`

After each few failures it mends everything, and every connection must then make rounds again.
"""

import random
import signal
import struct
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

HOSTS = ("a", "b", "c")
RECOVERY_SECONDS = 120
# A QP of the load gives up after 0.54 s. Some failures are shorter than that, and some longer.
LENGTHS = (0, 0.01, 0.05, 0.2, 0.7)


def softcm(*words: str) -> str:
    return subprocess.check_output(["softcm", *words], text=True).strip()


class Cluster:
    def __init__(self) -> None:
        self.programs: dict[str, list[subprocess.Popen[bytes]]] = {}
        self.repairs: list[tuple[str, ...]] = []
        self.struck: set[str] = set()
        self.start_missing()

    def start_missing(self) -> None:
        for host in (host for host in HOSTS if host not in self.programs):
            ways = (["--rail", "0"], ["--rail", "1", "--ipv6"])
            peers = [softcm("host", "address", it, *way) for it in HOSTS if it != host for way in ways]
            line = ["softcm", "host", "exec", host, "--", "load"]
            self.programs[host] = [subprocess.Popen([*line, *it]) for it in (["serve"], ["forever", *peers])]

    def strike(self, draw: random.Random) -> str:
        """Makes one failure, and returns its kind."""
        host = draw.choice([it for it in HOSTS if it not in self.struck])
        other = draw.choice([it for it in HOSTS if it != host])
        rail = draw.choice("01")
        device = (f"softcm{rail}", "--host", host)
        kind = draw.choice(["partition", "shape", "down", "remove", "pause", "kill"])
        if kind == "partition":
            manner = draw.choice([[], ["--one-way"], ["--rail", rail]])
            softcm("net", kind, host, other, *manner)
        elif kind == "shape":
            loss, reorder = (f"{draw.randrange(30)}%" for _ in range(2))
            delay = f"{draw.randrange(1, 5000)}us"
            softcm("net", kind, host, other, "--loss", loss, "--reorder", reorder, "--delay", delay)
        elif kind in ("down", "remove"):
            softcm("device", kind, *device)
            self.repairs.append(("device", "up" if kind == "down" else "add", *device))
        else:
            self.check_programs()
            softcm("host", kind, host)
            self.repairs.append(("host", "resume", host))
        if kind == "kill":
            assert [it.wait(10) for it in self.programs.pop(host)] == [-signal.SIGKILL] * 2
        self.struck.add(host)
        return kind

    def check_programs(self) -> None:
        for host, programs in self.programs.items():
            assert all(it.poll() is None for it in programs), f"a program on {host} has ended"

    def rounds(self) -> list[int]:
        def of(host: str) -> tuple[int, ...]:
            file = Path(f"{host}.rounds")
            return struct.unpack("4Q", (file.read_bytes() if file.exists() else b"").ljust(32, b"\0"))

        return [count for host in HOSTS for count in of(host)]

    def recover(self) -> None:
        for repair in [("net", "heal"), *self.repairs]:
            softcm(*repair)
        self.repairs, self.struck = [], set()
        self.start_missing()
        # One round may have been all but done before.
        before, deadline = self.rounds(), time.monotonic() + RECOVERY_SECONDS
        while not all(new > old + 1 for old, new in zip(before, self.rounds(), strict=True)):
            assert time.monotonic() < deadline, f"stuck: {before}, {self.rounds()}\n{softcm('ls')}"
            self.check_programs()
            time.sleep(0.01)


def main() -> None:
    count, draw = int(sys.argv[1]), random.Random(sys.argv[2])
    cluster, kinds = Cluster(), Counter[str]()
    cluster.recover()
    while kinds.total() < count:
        for _ in range(min(draw.randint(1, len(HOSTS)), count - kinds.total())):
            kinds[cluster.strike(draw)] += 1
        time.sleep(draw.choice(LENGTHS))
        cluster.recover()
    made = ", ".join(f"{times} {kind}" for kind, times in sorted(kinds.items()))
    print(f"{count} failures ({made}); {sum(cluster.rounds())} rounds, with no hang or wrong byte")


if __name__ == "__main__":
    main()
