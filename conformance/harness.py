"""What the Python suites share: their command line, and running one case under a wrapper."""

import argparse
import contextlib
import fnmatch
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence


def new_parser(usage: str | None) -> argparse.ArgumentParser:
    """A parser whose help is `usage`, and which knows --only."""
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=usage,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", action="append", help=argparse.SUPPRESS)
    return parser


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the options, and the wrapper that follows `--`."""
    split = argv.index("--") if "--" in argv else len(argv)
    options, wrapper = parser.parse_args(argv[:split]), argv[split + 1 :]
    if wrapper and not shutil.which(wrapper[0]):
        parser.error(f"no such wrapper: {wrapper[0]}")
    options.only = options.only or ["*"]
    return options, wrapper


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def run_group(command: Sequence[str], seconds: float) -> tuple[int | str, str]:
    """Runs a command in a process group that ends with it. Returns its status and its output."""
    status: int | str
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            status = "timeout"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        log.seek(0)
        return status, log.read()
