"""The rows for two processes on one machine."""

import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from measure import Command, Row, SizesRow, figure, number, output, program
from tools import perftest, qperf_latency, ucx

SOFTCM = ["softcm", "run", "--"]
SIZES = {"64 KiB": (64 << 10, 50_000), "1 MiB": (1 << 20, 4_000)}


def floor(mode: str, wrapper: Command = (), name: str = "microseconds") -> float:
    return figure([*wrapper, program("floors"), mode], name)


def connections(arguments: str, wrapper: Command = SOFTCM) -> float:
    return figure([*wrapper, program("connections"), *arguments.split()])


def held(count: int, name: str) -> float:
    """The larger of the two sides' growth while `count` connections are open."""
    text = output([*SOFTCM, program("connections"), "hold", str(count), "100"])
    return max(number(rf"^{side}_{name} (\S+)", text) for side in ("client", "server"))


def kib_held(count: int) -> float:
    return held(count, "bytes") / 1024


def neighbours(arguments: str, name: str = "microseconds") -> float:
    return figure([*SOFTCM, program("neighbours"), *arguments.split()], name)


def start_up() -> float:
    runs, start = 50, time.perf_counter()
    for _ in range(runs):
        subprocess.run([*SOFTCM, "true"], check=True)
    return (time.perf_counter() - start) / runs * 1000


def speed_rows(wrapper: Command, one_sided_rounds: int = 200_000) -> Iterator[Row]:
    def latency(test: str, options: str = "") -> float:
        rounds = 200_000 if test == "send_lat" else one_sided_rounds
        return perftest(wrapper, test, "latency", f"-s 8 -n {rounds} {options}")

    yield Row(
        "send-lat", "`ib_send_lat`, 8 bytes", "µs", partial(latency, "send_lat"),
        "UCX `tag_lat`", partial(ucx, "tag_lat", "latency", 8, 200_000), at_most=1,
    )  # fmt: skip
    yield Row(
        "send-rate", "`ib_send_bw`, 8 bytes", "million/s",
        partial(perftest, wrapper, "send_bw", "message_rate", "-s 8 -n 10000000"),
        "UCX `tag_bw`", partial(ucx, "tag_bw", "message_rate", 8, 10_000_000), at_least=1,
    )  # fmt: skip
    for verb in ("write", "read"):
        for label, (size, count) in SIZES.items():
            yield Row(
                f"{verb}-bw-{size >> 10}k", f"`ib_{verb}_bw`, {label}", "MiB/s",
                partial(perftest, wrapper, f"{verb}_bw", "bandwidth", f"-s {size} -n {count}"),
                "UCX `tag_bw`", partial(ucx, "tag_bw", "bandwidth", size, count), at_least=1,
            )  # fmt: skip
    for verb in ("write", "read"):
        yield Row(
            f"{verb}-lat", f"`ib_{verb}_lat`, 8 bytes", "µs", partial(latency, f"{verb}_lat"),
            "`process_vm_writev`", partial(floor, "copy"), at_most=1.5,
        )  # fmt: skip
    yield Row(
        "event-lat", "`ib_send_lat -e`, on a completion channel", "µs",
        partial(latency, "send_lat", "-e"),
        "`qperf tcp_lat`", partial(qperf_latency, "tcp_lat"), at_most=1,
    )  # fmt: skip
    for name, title, arguments, limit in (
        ("connect", "A connection, one at a time", "cycle 5000 1", 1.5),
        ("connect-many", "A connection, 1,000 in flight", "cycle 20000 1000", 0.5),
    ):
        ours = partial(connections, arguments, wrapper)
        yield Row(name, title, "µs", ours, "loopback TCP", partial(floor, "tcp"), at_most=limit)


def small_request_rows() -> Iterator[Row]:
    def rate(verb: str, size: int) -> float:
        count = min(2_000_000, (2 << 30) // size)
        return perftest(SOFTCM, f"{verb}_bw", "message_rate", f"-s {size} -n {count}")

    def bandwidth(verb: str, size: int) -> float:
        return rate(verb, size) * size * 1e6 / (1 << 20)

    for name, verb, size, share in (
        ("write-rate", "write", 8, 0.6), ("read-rate", "read", 8, 0.3),
        ("write-rate-4k", "write", 4096, 0.9),
    ):  # fmt: skip
        yield Row(
            name, f"`ib_{verb}_bw`, {size:,} bytes", "million/s", partial(rate, verb, size),
            "`ib_send_bw`", partial(rate, "send", size), at_least=share,
        )  # fmt: skip
    for verb in ("write", "read"):
        yield SizesRow(
            f"{verb}-sizes", f"`ib_{verb}_bw`, the worst size from 8 bytes to 1 MiB", "MiB/s",
            partial(bandwidth, verb), "beside half of that", at_least=0.9,
        )  # fmt: skip
    yield Row(
        "put-lat", "`ib_write_lat`, 8 bytes", "µs",
        partial(perftest, SOFTCM, "write_lat", "latency", "-s 8 -n 200000"),
        "UCX `ucp_put_lat`", partial(ucx, "ucp_put_lat", "latency", 8, 200_000),
    )  # fmt: skip


def growth_rows() -> Iterator[Row]:
    yield Row(
        "scale-time", "Time for each of 100,000 connections", "µs",
        partial(connections, "hold 100000 100"),
        "of 10,000", partial(connections, "hold 10000 100"), at_most=1.5,
    )  # fmt: skip
    yield Row(
        "scale-memory", "Memory for each of 100,000 connections", "KiB", partial(kib_held, 100_000),
        "of 10,000", partial(kib_held, 10_000), at_most=1.5,
    )  # fmt: skip
    yield Row(
        "idle-memory", "An idle connection, a side", "KiB", partial(kib_held, 10_000), at_most=16
    )
    yield Row(
        "idle-descriptors", "10,000 idle connections", "descriptors",
        partial(held, 10_000, "descriptors"), at_most=0,
    )  # fmt: skip
    for name, title, arguments in (
        ("idle-qps", "Latency beside 10,000 idle QPs", "10000 0 0"),
        ("idle-peers", "Latency beside 64 idle processes", "0 64 0"),
    ):
        ours, alone = partial(neighbours, arguments), partial(neighbours, "0 0 0")
        yield Row(name, title, "µs", ours, "alone", alone, at_most=1.2)
    yield Row(
        "idle-cpu", "An idle, connected process", "% of a core",
        partial(neighbours, "0 0 2", "idle_percent"), at_most=0.1,
    )  # fmt: skip
    yield Row("start", "`softcm run -- true`", "ms", start_up, at_most=10)
    yield Row(
        "bystander-threads", "A program with no RDMA", "threads",
        partial(floor, "write", SOFTCM, "threads"), at_most=1,
    )  # fmt: skip
    yield Row(
        "bystander-write", "Its `write` to /dev/null", "µs", partial(floor, "write", SOFTCM),
        "without softcm", partial(floor, "write"), at_most=1.05,
    )  # fmt: skip


def checked_rows() -> Iterator[Row]:
    def rate(flags: str, options: str) -> float:
        wrapper = ["softcm", "run", *flags.split(), "--"]
        return perftest(wrapper, "send_bw", "message_rate", f"-s 8 -n 4000000 {options}")

    for name, flags, options, share in (
        ("check", "--check", "", 0.7),
        ("check-events", "--check", "-e", 0.7),
        ("check-all", "--check=all --card strict", "", 0.25),
    ):
        title = f"`{f'ib_send_bw {options}'.strip()}`, 8 bytes, under `{flags}`"
        ours, plain = partial(rate, flags, options), partial(rate, "", options)
        yield Row(name, title, "million/s", ours, "with no flag", plain, at_least=share)


def hindered_rows() -> Iterator[Row]:
    """These must work, and have no target."""
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for name, title, prefix in (
        ("refused", "Copies between processes refused", [program("floors"), "refuse"]),
        ("one-core", "One core", one_core),
    ):
        for row in speed_rows([*prefix, *SOFTCM], one_sided_rounds=500):
            renamed = replace(row, name=f"{name}-{row.name}", title=f"{title}: {row.title}")
            yield replace(renamed, beside_title="", beside=None, at_most=None, at_least=None)


def rows() -> Iterator[Row]:
    yield from speed_rows(SOFTCM)
    yield from small_request_rows()
    yield from growth_rows()
    yield from checked_rows()
    yield from hindered_rows()
