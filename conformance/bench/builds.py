"""Sets each row of the `softcm` on PATH beside the same row of another build."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest.mock import patch

import runner
from measure import Row, summary

HEAD = ["| Measure | softcm | The other build | Ratio | |", "|---|---|---|---|---|"]
MORE_IS_BETTER = ("million/s", "MiB/s")


def is_worse(ours: Sequence[float], theirs: Sequence[float], unit: str) -> bool:
    """Whether ours lost every round. Between equal builds, that happens once in 2**rounds."""
    larger, smaller = (theirs, ours) if unit in MORE_IS_BETTER else (ours, theirs)
    return all(one > other for one, other in zip(larger, smaller))


def compare(row: Row, twin: Row, other: Path, rounds: int, table: list[str]) -> str:
    """`twin` is the row made once more, since a row may keep what it has measured."""
    ours: list[float] = []
    theirs: list[float] = []

    def measure_other() -> None:
        with patch.dict(os.environ):
            runner.use_softcm(other)
            try:
                theirs.append(twin.figure())
            except runner.Failed as failure:
                if theirs:
                    raise
                raise runner.Skipped(f"the other build cannot run it: {failure}") from failure

    # The builds take turns to go first.
    steps: list[Callable[[], None]] = [measure_other, lambda: ours.append(row.figure())]
    for _ in range(rounds):
        for step in steps:
            step()
        steps.reverse()
    ratios = [one / other for one, other in zip(ours, theirs) if other]
    worse = is_worse(ours, theirs, row.unit)
    cells = [summary(ours), summary(theirs), summary(ratios) if ratios else "", "**worse**" * worse]
    table.append(f"| {row.title}, {row.unit} | {' | '.join(cells)} |")
    figures = f"{cells[0]} beside {cells[1]} {row.unit}"
    if worse:
        raise runner.Failed(f"{figures} was worse in every round")
    return figures
