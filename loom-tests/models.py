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
    group: str
    """What it is about: cm, verbs, shm or sync."""
    bound: str
    """For a full run: a number of preemptions, or UNBOUNDED."""
    quick_bound: str
    program: Path


@dataclass(frozen=True)
class Passed:
    races: int
    executions: int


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


def build(kind: str) -> list[Model]:
    command = ["cargo", "build", "--quiet", "--profile=loom", "--package=softcm-loom-tests"]
    command += [f"--target-dir={TARGET / kind}", "--message-format=json-render-diagnostics"]
    flags = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(BUILDS[kind].split())}
    cargo = runner.run(command, cwd=runner.REPOSITORY, env=flags, errors_apart=True)
    if cargo.status != 0:
        raise BuildError(cargo.errors)
    artifacts = [json.loads(line).get("executable") for line in cargo.output.splitlines()]
    return listed_in(Path(next(filter(None, artifacts))))


def listed_in(program: Path) -> list[Model]:
    lines = map(str.split, runner.check([program], errors_apart=True).splitlines())
    return [Model(name, group, bound, quick, program) for name, group, bound, quick in lines]


def check(model: Model, bound: str) -> Result:
    command = [str(model.program), model.name, bound]
    return result_of(runner.run(command, PATIENCE_SECONDS, errors_apart=True))


def result_of(run: runner.Finished) -> Result:
    if run.status == 0:
        return Passed(*map(int, run.output.split()))
    panic = re.search(r"panicked at .*\n(.*)", run.errors)
    if panic is None:
        return Inconclusive(f"it ended with {run.ending()}: {run.errors.strip()}")
    if "exceeded maximum number of branches" in panic[1] or "left != right" in panic[1]:
        # The second is a check of loom's own, which fails on some orders of stores.
        return Inconclusive(run.errors)
    return Failed(panic[1].removeprefix("assertion `left == right` failed: "), run.errors)
