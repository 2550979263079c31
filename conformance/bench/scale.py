"""The rows for many processes, long traces and large servers."""

import functools
import os
import resource
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import runner
from measure import Row, figure, output, program

RUN = ["softcm", "run", "--private"]
# Each leaves about 50 records.
TRACED_CONNECTIONS = 21_000
IDLE_SECONDS = 10


def mesh(processes: int, messages: int) -> float:
    # Without its capabilities, root too may have only so many descriptors in flight.
    limited = ["prlimit", "--nofile=1024", "setpriv", "--inh-caps=-all", "--bounding-set=-all"]
    command = [*limited, *RUN, "--", program("mesh"), str(processes), str(messages)]
    return figure(command, "mebibytes")


@functools.cache
def long_trace() -> Path:
    trace = runner.scratch() / "long.jsonl"
    work = [program("connections"), "cycle", str(TRACED_CONNECTIONS), "100"]
    output([*RUN, "--trace", str(trace), "--", *work])
    with trace.open("rb") as lines:
        if (records := sum(1 for _ in lines)) < 1_000_000:
            raise runner.Failed(f"the trace has only {records} records")
    return trace


def drawing_memory(form: str) -> float:
    command = ["softcm", "trace", form, str(long_trace())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        raise runner.Failed(f"{command} failed")
    return usage.ru_maxrss / 1024


def page_time() -> float:
    page = runner.scratch() / "long.html"
    output(["softcm", "trace", "html", str(long_trace()), "-o", str(page)])
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={runner.scratch()}/browser"]
    began = time.monotonic()
    output([*browser, f"--screenshot={page}.png", page.as_uri()])
    return time.monotonic() - began


def idle_checker() -> float:
    """What `softcm run` itself uses, from two seconds after the server has begun to wait."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    command = ["prlimit", f"--nofile={limit}", *RUN, "--check", "--", program("idle_server"), "4000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        try:
            if not (run.stdout and run.stdout.readline()):
                raise runner.Failed(f"{command} failed")
            nanoseconds = []
            for pause in 2, IDLE_SECONDS:
                time.sleep(pause)
                nanoseconds.append(int(Path(f"/proc/{run.pid}/schedstat").read_text().split()[0]))
        finally:
            run.terminate()
    return (nanoseconds[1] - nanoseconds[0]) / 1e7 / IDLE_SECONDS


def rows() -> Iterator[Row]:
    for processes, messages, size, limit in (50, 74, "300 KB", 250), (200, 1, "4 KiB", 2048):
        title = f"{processes} processes, all to all, {size} a pair"
        yield Row(f"mesh-{processes}", title, "MiB", partial(mesh, processes, messages), at_most=limit)
    for form in "show", "html", "pcap":
        title = f"`trace {form}` on a million records"
        yield Row(f"trace-{form}", title, "MiB", partial(drawing_memory, form), at_most=150)
    yield Row("trace-page", "Chromium starts and draws that page", "s", page_time, at_most=3)
    title = "`--check` on an idle server with 4,000 channels"
    yield Row("check-idle", title, "% of a core", idle_checker, at_most=1)
