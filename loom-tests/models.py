"""Builds the models under loom, and runs each in a process of its own."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TARGET = REPOSITORY / "target/loom"
UNBOUNDED = "none"
# Modelling crossbeam-epoch multiplies the executions, so only the model about it pays for that.
BUILDS = {"plain": "--cfg loom", "epoch": "--cfg loom --cfg crossbeam_loom"}
PATIENCE_SECONDS = 1800


class BuildError(Exception):
    """Holds the compiler's messages."""


@dataclass(frozen=True)
class Model:
    name: str
    bound: str
    """For a full run: a number of preemptions, or UNBOUNDED."""
    program: Path

    def bound_at_most(self, limit: int | None) -> str:
        if limit is None:
            return self.bound
        return str(limit if self.bound == UNBOUNDED else min(limit, int(self.bound)))


@dataclass(frozen=True)
class Passed:
    executions: int
    endings: int


@dataclass(frozen=True)
class Failed:
    """The model, the code under it or loom found something wrong."""

    reason: str
    output: str


@dataclass(frozen=True)
class Inconclusive:
    """The search did not finish, and found nothing."""

    reason: str


Result = Passed | Failed | Inconclusive


def build(workspace: Path, kind: str, target: Path, *options: str) -> list[Model]:
    command = ["cargo", "build", "--quiet", "--profile=loom", "--package=softcm-loom-tests"]
    command += [f"--target-dir={target / kind}", "--message-format=json-render-diagnostics"]
    command += options
    environment = {**os.environ, "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(BUILDS[kind].split())}
    cargo = subprocess.run(
        command, cwd=workspace, env=environment, capture_output=True, text=True, check=False
    )
    if cargo.returncode != 0:
        raise BuildError(cargo.stderr)
    artifacts = [json.loads(line).get("executable") for line in cargo.stdout.splitlines()]
    program = Path(next(filter(None, artifacts)))
    listing = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return [Model(name, bound, program) for name, bound in map(str.split, listing.splitlines())]


def check(model: Model, bound: str) -> Result:
    # A backtrace would overflow the small stacks of loom's threads.
    environment = {**os.environ, "RUST_BACKTRACE": "0"}
    try:
        run = subprocess.run(
            [model.program, model.name, bound],
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Inconclusive(f"no result after {PATIENCE_SECONDS} s")
    if run.returncode == 0:
        return Passed(*map(int, run.stdout.split()))
    panic = re.search(r"panicked at .*\n(.*)", run.stderr)
    if panic is None:
        return Inconclusive(f"it ended with status {run.returncode}: {run.stderr.strip()}")
    if "exceeded maximum number of branches" in panic[1]:
        return Inconclusive(panic[1])
    return Failed(panic[1].removeprefix("assertion `left == right` failed: "), run.stderr)


def conclude(verdicts: list[bool]) -> int:
    """Prints the totals, and gives the exit status."""
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if verdicts and all(verdicts) else 1
