"""Rows of the table, and running the programs that fill them."""

import contextlib
import functools
import itertools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import runner
from runner import Failed

HERE = Path(__file__).resolve().parent
SECONDS = 120
SIZES = [1 << power for power in range(3, 21)]
Command = Sequence[str]
Measure = Callable[[], float]

_ports = itertools.count(19000)


@dataclass
class Samples:
    """The figures of each round."""

    ours: Sequence[float]
    theirs: Sequence[float]
    beside_title: str

    def ratios(self) -> list[float]:
        return [one / other for one, other in zip(self.ours, self.theirs)]

    def value(self) -> float:
        """What a target is held against."""
        return statistics.median(self.ratios() or self.ours)


@dataclass
class Row:
    """softcm's figure, and what it is held against. With no `beside_title`, the target is absolute."""

    name: str
    title: str
    unit: str
    ours: Callable[..., float]
    beside_title: str = ""
    beside: Measure | None = None
    at_most: float | None = None
    at_least: float | None = None

    def figure(self) -> float:
        """One round's, with no baseline."""
        return self.ours()

    def samples(self, rounds: int) -> Samples:
        ours, theirs = [], []
        for _ in range(rounds):
            ours.append(self.ours())
            if self.beside:
                theirs.append(self.beside())
        return Samples(ours, theirs, self.beside_title)

    def target(self) -> str:
        unit = "×" if self.beside_title else f" {self.unit}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}{unit}"
        return "" if self.at_least is None else f"≥ {self.at_least:g}{unit}"

    def is_met(self, value: float) -> bool:
        low_enough = self.at_most is None or value <= self.at_most
        return low_enough and (self.at_least is None or value >= self.at_least)


class SizesRow(Row):
    """`ours` takes a size. Each size is set beside half of it, and the worst median counts."""

    def figure(self) -> float:
        return statistics.geometric_mean(self.ours(size) for size in SIZES)

    def samples(self, rounds: int) -> Samples:
        runs = [[self.ours(size) for size in SIZES] for _ in range(rounds)]
        steps = [
            Samples(larger, smaller, f"{size:,} bytes, {self.beside_title}")
            for size, (smaller, larger) in zip(SIZES[1:], itertools.pairwise(zip(*runs)))
        ]
        return min(steps, key=Samples.value)


def summary(samples: Sequence[float]) -> str:
    """The median, and the range."""

    def short(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    return f"{short(statistics.median(samples))} ({short(min(samples))}–{short(max(samples))})"


@functools.cache
def program(name: str) -> str:
    """Compiles one of the C programs here. Those that use no RDMA must not link its libraries."""
    flags = ["-O2", "-Werror", "-Wl,--as-needed"]
    return str(runner.compile_c(name, [HERE / f"{name}.c"], flags))


def output(command: Command, seconds: float = SECONDS) -> str:
    return runner.check(command, seconds, errors_apart=True)


def number(pattern: str, text: str) -> float:
    found = re.search(pattern, text, re.MULTILINE)
    if not found:
        raise Failed(f"no {pattern!r} in:\n{text}")
    return float(found[1])


def figure(command: Command, name: str = "microseconds") -> float:
    """One of the figures that a C program here prints."""
    return number(rf"^{name} (\S+)", output(command))


def free_port() -> str:
    return str(next(_ports))


def _listens(pid: int, port: str) -> bool:
    try:
        tables = "".join(path.read_text() for path in Path(f"/proc/{pid}/net").glob("tcp*"))
    except OSError:
        return False
    return bool(re.search(rf":{int(port):04X} 0+:0000 0A", tables))


@contextlib.contextmanager
def server(command: Command, port: str) -> Iterator[None]:
    """Runs a server, from the moment that it listens on a TCP port in its network namespace."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            deadline = time.monotonic() + SECONDS
            while child.poll() is None and not _listens(child.pid, port):
                if time.monotonic() > deadline:
                    raise Failed(f"{' '.join(command)}: not listening")
                time.sleep(0.005)
            yield
        finally:
            child.terminate()
