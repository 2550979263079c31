"""The models and tests that may catch a mutant, built from the switched workspace."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import models
import runner

from .generate import Mutant
from .switched import CHOSEN, REACHED, Workspace

T = TypeVar("T")
R = TypeVar("R")

TESTED = ("softcm-sync", "softcm-shm", "softcm-cm-core", "softcm-ucma-shim", "softcm-verbs")
# It runs no thread, no handler and no lock.
SKIPPED_TESTS = ("explore",)
# Nearly every model runs these crates, so only the models and tests about them judge them.
OWN_GROUPS = {"crates/sync/": "sync", "crates/shm/": "shm"}
BUILDS = ("tests", *models.BUILDS)
MEMORY_KIB = 4 << 20


@dataclass(frozen=True)
class Judge:
    name: str
    group: str
    command: tuple[str, ...]
    is_model: bool
    seconds: float = math.inf
    """The processor time that it takes with no mutant."""
    reaches: frozenset[int] = frozenset()

    def suits(self, mutant: Mutant) -> bool:
        own = [group for path, group in OWN_GROUPS.items() if mutant.source.path.startswith(path)]
        # Real threads catch a weak ordering only by luck.
        return own in ([], [self.group]) and (self.is_model or not mutant.is_ordering)

    def run(self, settings: dict[str, str]) -> runner.Finished:
        """A loop meets the limit on processor time, which the machine's load does not change."""
        limit = min(5 * self.seconds + 1, models.PATIENCE_SECONDS)
        script = f'ulimit -c 0 -t {math.ceil(limit)} -v {MEMORY_KIB}; exec "$@"'
        command = runner.shell(script, *self.command)
        settings |= {"RUST_BACKTRACE": "0", "PROPTEST_DISABLE_FAILURE_PERSISTENCE": "1"}
        return runner.run(command, 20 * limit, env=settings, errors_apart=True)

    def objection(self, mutant: Mutant, number: int) -> str | None:
        """How it fails with the mutant, if it does."""
        run = self.run({CHOSEN: str(number)})
        if run.status == 0:
            return None
        result = models.result_of(run) if self.is_model else None
        if isinstance(result, models.Failed):
            return f"{self.name}: {result.reason[:100]}"
        # A weaker ordering gives loom more to try, so a search that does not end proves nothing.
        return None if mutant.is_ordering else f"{self.name}: {run.ending()}"

    def measured(self) -> "Judge":
        with tempfile.NamedTemporaryFile("r") as reached:
            timed = runner.shell('TIMEFORMAT="%U %S"; time "$@" >/dev/null', *self.command)
            times = runner.check(timed, env={REACHED: reached.name, "LC_ALL": "C"}).split()[-2:]
            seconds = sum(map(float, times))
            return replace(self, seconds=seconds, reaches=frozenset(map(int, reached)))


def build(workspace: Workspace, kind: str, planted: Mutant | None = None) -> list[Judge]:
    """Leaves out the mutants that do not compile, until the rest do."""
    command = ["cargo", "build", "--quiet", "--locked", "--message-format=json"]
    command.append(f"--target-dir={workspace.folder.parent / kind}")
    if kind == "tests":
        command += ["--tests", "--config=profile.dev.debug=false"]
        command += [f"--package={package}" for package in TESTED]
    else:
        command += ["--profile=loom", "--package=softcm-loom-tests"]
    flags = ["--cap-lints=allow", *models.BUILDS.get(kind, "").split()]
    settings = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}
    while True:
        workspace.write(planted)
        cargo = runner.run(command, cwd=workspace.folder, env=settings, errors_apart=True)
        messages = [json.loads(line) for line in cargo.output.splitlines()]
        if cargo.status == 0:
            return [judge for message in messages for judge in _judges_in(message, kind)]
        errors = [own["message"] for own in messages if own["reason"] == "compiler-message"]
        if not workspace.reject_culprits(errors):
            raise models.BuildError("".join(error["rendered"] for error in errors) + cargo.errors)


def _judges_in(artifact: dict[str, Any], kind: str) -> list[Judge]:
    program = artifact.get("executable")
    if not program:
        return []
    if kind != "tests":
        return [
            Judge(model.name, model.group, (program, model.name, model.quick_bound), True)
            for model in models.listed_in(Path(program))
        ]
    crate, name = Path(artifact["manifest_path"]).parent.name, artifact["target"]["name"]
    if name in SKIPPED_TESTS or not artifact["profile"]["test"]:
        return []
    return [Judge(f"test {crate}/{name}", crate, (program, "--test-threads=1"), False)]


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """After an interruption it starts no more, and lets those that are running finish."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
