"""Runs a command with a time-out, in a process group that ends with it."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .cases import Failed

Command = Sequence[str | Path]

GRACE_SECONDS = 5
SHOWN_LINES = 60
# A new session also makes a group, but it loses the terminal, by which sudo remembers a password.
_OWN_GROUP: dict[str, Any] = (
    {"process_group": 0} if sys.version_info >= (3, 11) else {"start_new_session": True}
)
_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Finished:
    command: str
    status: int | None
    """None after a time-out, and negative after a signal."""
    output: str
    errors: str
    """Empty unless stderr was kept apart."""

    def ending(self) -> str:
        if self.status is None:
            return "timed out"
        return f"exit status {self.status}" if self.status >= 0 else f"signal {-self.status}"

    def checked(self, *also_good: int) -> str:
        """Returns the output, or fails the case if the status was bad."""
        if self.status not in (0, *also_good):
            last_lines = (self.output + self.errors).splitlines()[-SHOWN_LINES:]
            raise Failed("\n".join([f"$ {self.command}", *last_lines, f"({self.ending()})"]))
        return self.output


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _end(child: subprocess.Popen[bytes]) -> None:
    """Asks first, so that a suite inside this one can end the groups that it has started."""
    if child.poll() is None:
        _signal_group(child, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
    _signal_group(child, signal.SIGKILL)
    child.wait()


def end_all() -> None:
    """Ends the commands that other threads are waiting for."""
    for child in list(_running):
        _end(child)


def _read(file: IO[bytes], start: int = 0) -> bytes:
    """Leaves the file's position alone, since the command shares it."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, start)


def _wait(child: subprocess.Popen[bytes], seconds: float, echoed: IO[bytes] | None) -> int | None:
    deadline, shown = time.monotonic() + seconds, 0
    while child.returncode is None and (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(min(left, 1))
        if echoed:
            shown += sys.stdout.buffer.write(_read(echoed, shown))
            sys.stdout.buffer.flush()
    return child.returncode


def run(
    command: Command,
    seconds: float = math.inf,
    *,
    env: Mapping[str, str | Path] | None = None,
    cwd: Path | None = None,
    text: str = "",
    errors_apart: bool = False,
    echo: bool = False,
) -> Finished:
    """`env` adds to the environment, `text` is the input, and `echo` prints output as it comes."""
    words = [str(word) for word in command]
    # Files and not pipes, which a process that has left the group could hold open for ever.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        given.write(text.encode())
        given.seek(0)
        child = subprocess.Popen(
            words,
            stdin=given if text else subprocess.DEVNULL,
            stdout=output,
            stderr=errors if errors_apart else output,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            **_OWN_GROUP,
        )
        _running.add(child)
        try:
            status = _wait(child, seconds, output if echo else None)
        finally:
            _end(child)
            _running.discard(child)
        printed = (_read(file).decode(errors="backslashreplace") for file in (output, errors))
        return Finished(shlex.join(words), status, *printed)


def check(command: Command, seconds: float = math.inf, **settings: Any) -> str:
    """Like `run`, but returns the output, and fails the case unless the status is 0."""
    return run(command, seconds, **settings).checked()


def shell(script: str, *arguments: str | Path) -> list[str | Path]:
    """The command for a bash script that stops at its first error. The arguments start at $1."""
    return ["bash", "-euo", "pipefail", "-c", script, "bash", *arguments]
