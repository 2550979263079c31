"""Builds this suite's programs, and runs commands under softcm."""

import os
import re
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

import runner

HERE = Path(__file__).resolve().parent
SECONDS = float(os.environ.get("PROCESS_TIMEOUT") or 120)
SKIP_STATUS = 77
OWN_PIDS = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")

Words = Sequence[str | Path]
_building = threading.Lock()


def build(
    name: str, pattern: str, *flags: str, libraries: Sequence[str] = runner.building.RDMA
) -> Path:
    """`pattern` holds globs below this folder."""
    sources = sorted(file for glob in pattern.split() for file in HERE.glob(glob))
    with _building:
        return runner.compile_c(name, sources, flags, libraries)


def guest(*flags: str) -> Path:
    return build("guest", "guest/*.c", *flags)


def subject() -> Path:
    return build("subject", "subject/*.c")


def copied(program: Path, name: str) -> Path:
    """A copy that any user can run."""
    folder = runner.scratch()
    folder.chmod(0o755)
    return Path(shutil.copy(program, folder / name))


def need(what: str, command: Words) -> None:
    """Skips the case unless this command can be put before another."""
    if not shutil.which(command[0]) or runner.run([*command, "true"], SECONDS).status != 0:
        raise runner.Skipped(f"needs {what}")


def softcm(
    command: Words, *options: str, outside: Words = (), **environment: str | Path
) -> runner.Finished:
    words = [*outside, "softcm", "run", "--private", *options, "--", *command]
    done = runner.run(words, SECONDS, env=environment)
    if done.status == SKIP_STATUS:
        raise runner.Skipped(done.output.strip())
    return done


def expect(done: runner.Finished, status: int, pattern: str = "", never: str = "") -> None:
    if done.status != status:
        problem = f"the status should be {status}"
    elif not re.search(pattern, done.output, re.MULTILINE):
        problem = f"the output should match {pattern!r}"
    elif never and re.search(never, done.output, re.MULTILINE):
        problem = f"the output should not match {never!r}"
    else:
        return
    lines = done.output.splitlines()[:40]
    raise runner.Failed("\n".join([f"$ {done.command}", *lines, f"({done.ending()}; {problem})"]))
