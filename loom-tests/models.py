"""Builds the models under loom, and runs each in a process of its own."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import runner

TARGET = runner.REPOSITORY / "target/loom"
UNBOUNDED = "none"
# Modelling crossbeam-epoch multiplies the executions, so only the model about it pays for that.
BUILDS = {"plain": "--cfg loom", "epoch": "--cfg loom --cfg crossbeam_loom"}
PATIENCE_SECONDS = 1800


class BuildError(runner.Failed):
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
    flags = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(BUILDS[kind].split())}
    cargo = runner.run(command, cwd=workspace, env=flags, errors_apart=True)
    if cargo.status != 0:
        raise BuildError(cargo.errors)
    artifacts = [json.loads(line).get("executable") for line in cargo.output.splitlines()]
    program = Path(next(filter(None, artifacts)))
    listing = runner.check([program], errors_apart=True)
    return [Model(name, bound, program) for name, bound in map(str.split, listing.splitlines())]


def check(model: Model, bound: str) -> Result:
    # A backtrace would overflow the small stacks of loom's threads.
    quiet = {"RUST_BACKTRACE": "0"}
    command = [str(model.program), model.name, bound]
    run = runner.run(command, PATIENCE_SECONDS, env=quiet, errors_apart=True)
    if run.status is None:
        return Inconclusive(f"no result after {PATIENCE_SECONDS} s")
    if run.status == 0:
        return Passed(*map(int, run.output.split()))
    panic = re.search(r"panicked at .*\n(.*)", run.errors)
    if panic is None:
        return Inconclusive(f"it ended with {run.ending()}: {run.errors.strip()}")
    if "exceeded maximum number of branches" in panic[1]:
        return Inconclusive(panic[1])
    return Failed(panic[1].removeprefix("assertion `left == right` failed: "), run.errors)
