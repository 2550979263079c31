"""A case, the ways in which it can end, and what is recorded about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal


class Failed(Exception):
    """Fails the case that raises it. The message is printed under the case's name."""


class Skipped(Exception):
    """The case cannot run on this machine. The message says why."""


@dataclass(frozen=True)
class Passed:
    """A pass that has more to report than a note."""

    note: str = ""
    retries: Sequence[str] = ()
    """Why each earlier try was given up."""


@dataclass(frozen=True)
class Case:
    """`body` passes by returning and fails by raising. A string that it returns is its note."""

    name: str
    body: Callable[[], Passed | str | None]


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Literal["pass", "FAIL", "skip"]
    seconds: float
    detail: str = ""
    retries: Sequence[str] = ()

    def heading(self) -> str:
        tries = f", on try {len(self.retries) + 1}" if self.retries else ""
        return f"{self.verdict} {self.name} ({self.seconds:.1f} s{tries})"

    def lines(self) -> list[str]:
        return [*(f"tried again: {reason}" for reason in self.retries), *self.detail.splitlines()]
