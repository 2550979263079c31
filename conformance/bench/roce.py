"""The rows for RoCEv2: across a veth pair, and in a cluster."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial

from measure import SECONDS, Row, free_port, number, output, program, server
from two_hosts.link import link

# The path MTU that fits 1,500 bytes.
PAYLOAD = "1024"
CLUSTER_MTU = 9000


def perftest(test: str, wanted: str, options: str, mtu: int = 1500) -> float:
    port = free_port()
    with link(mtu) as ends:
        # GID 1 is the first IPv4 address, and the near host may have had one before the link's.
        command = [f"ib_{test}", "-F", "-p", port, *options.split(), f"--output={wanted}"]
        with server([*ends.far.wrapper(), *command, "-x", "1"], port):
            client = [*ends.near.wrapper(), *command, "-x", gid_index(ends.near.address)]
            return number(r"^\s*([\d.]+)\s*$", output([*client, ends.far.address]))


def gid_index(address: str) -> str:
    table = output(["softcm", "run", "--private", "--", "ibv_devinfo", "-v"])
    return f"{number(rf'GID. *([0-9]+).:.*::ffff:{address},', table):.0f}"


def qperf(test: str, size: str, pattern: str) -> float:
    port = free_port()
    with link() as ends, server([*ends.far.enter(), "qperf", "-lp", port], port):
        client = ["qperf", ends.far.address, "-lp", port, "-t", "1", "-m", size, "-uu", test]
        return number(pattern, output(client))


def batched_udp() -> float:
    with link() as ends:
        arguments = [ends.far.address, free_port(), PAYLOAD]
        receive = [
            *ends.far.enter(),
            "timeout",
            str(SECONDS),
            program("udp"),
            "receive",
            *arguments,
        ]
        with subprocess.Popen(receive, stdout=subprocess.PIPE, text=True) as receiver:
            assert receiver.stdout and receiver.stdout.readline()
            output([program("udp"), "send", *arguments])
            return number(r"^bandwidth (\S+)", receiver.stdout.read())


def start_cluster(hosts: int) -> float:
    """From the start of `softcm run` to that of its command, in milliseconds."""
    names, began = ",".join(f"h{number}" for number in range(hosts)), time.time()
    started = output(["softcm", "run", "--hosts", names, "--", "date", "+%s.%N"])
    return (float(started) - began) * 1000


def between_hosts(options: str) -> float:
    line = f"ib_write_bw -F -x 1 {options} --output=bandwidth"
    script = f"""softcm host exec b {line} >/dev/null &
        until softcm host exec b ss -Htln | grep -q :18515; do sleep 0.01; done
        softcm host exec a {line} b"""
    return number(r"^\s*([\d.]+)\s*$", output(["softcm", "run", "--hosts", "a,b", "--", "sh", "-c", script]))


def rows() -> Iterator[Row]:
    def write_bandwidth() -> float:
        return perftest("write_bw", "bandwidth", "-s 65536 -n 30000")

    title = "Across a veth pair: `ib_write_bw`, 64 KiB"
    yield Row(
        "roce-write-bw-udp", title, "MiB/s", write_bandwidth,
        "batched UDP, same packet size", batched_udp, at_least=0.7,
    )  # fmt: skip
    yield Row(
        "roce-write-bw-tcp", title, "MiB/s", write_bandwidth,
        "one TCP stream", lambda: qperf("tcp_bw", "65536", r"bw\s+=\s+(\d+) bytes") / 2**20,
    )  # fmt: skip
    yield Row(
        "roce-send-lat", "Across a veth pair: `ib_send_lat`, 8 bytes", "µs",
        lambda: perftest("send_lat", "latency", "-s 8 -n 50000"),
        "`qperf udp_lat`", lambda: qperf("udp_lat", "8", r"latency\s+=\s+([\d.]+) ns") / 1000,
        at_most=2,
    )  # fmt: skip
    for hosts, limit in (3, 100), (64, 2000):
        yield Row(
            f"cluster-start-{hosts}", f"Starting a cluster of {hosts} hosts", "ms",
            partial(start_cluster, hosts), at_most=limit,
        )  # fmt: skip
    large = "-s 65536 -n 30000"
    yield Row(
        "cluster-write-bw", "Between a cluster's hosts: `ib_write_bw`, 64 KiB", "MiB/s",
        lambda: between_hosts(large),
        "`--roce` on a veth pair with the same MTU", lambda: perftest("write_bw", "bandwidth", large, CLUSTER_MTU),
        at_least=0.9,
    )  # fmt: skip
