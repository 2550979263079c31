"""Sequences and their transcripts, and the text format of both."""

from collections.abc import Iterable
from dataclasses import dataclass, field

ARROW = " -> "


@dataclass(frozen=True)
class Sequence:
    """`answers` is empty until it is played, and ends early if a step blocked or crashed."""

    name: str
    steps: tuple[str, ...]
    answers: tuple[str, ...] = ()
    tries: int = field(default=1, compare=False)
    """The player starts a sequence again if it ran so slowly that a timer could have fired."""
    is_second_answer: bool = field(default=False, compare=False)
    """Linux first gave another answer, which differed from softcm's."""


def parse(text: str, name: str = "unnamed") -> list[Sequence]:
    """Reads sequences, with or without answers. Steps before any heading belong to `name`."""
    groups: list[tuple[str, list[str]]] = [(name, [])]
    for raw in text.splitlines():
        line = " ".join(raw.partition("#")[0].split())
        if line.startswith("sequence "):
            groups.append((line.removeprefix("sequence "), []))
        elif line and line != "version 1":
            groups[-1][1].append(line)
    return [
        Sequence(
            heading,
            tuple(line.partition(ARROW)[0] for line in lines),
            tuple(line.partition(ARROW)[2] for line in lines if ARROW in line),
        )
        for heading, lines in groups
        if lines
    ]


def render(sequences: Iterable[Sequence], with_answers: bool = True) -> str:
    lines = []
    for sequence in sequences:
        lines.append(f"sequence {sequence.name}")
        for index, step in enumerate(sequence.steps):
            answered = with_answers and index < len(sequence.answers)
            lines.append(step + ARROW + sequence.answers[index] if answered else step)
    return "".join(f"{line}\n" for line in lines)


def first_difference(one: Sequence, other: Sequence) -> int | None:
    """The index of the first step that the two answer differently."""
    for index in range(max(len(one.answers), len(other.answers))):
        if one.answers[index : index + 1] != other.answers[index : index + 1]:
            return index
    return None


def side_by_side(linux: Sequence, softcm: Sequence) -> str:
    """One row a step, or an event where a step reads several. `!` marks a difference."""
    rows = [(" ", f"sequence {linux.name}", "Linux", "softcm")]
    for index, step in enumerate(linux.steps):
        left, right = ("".join(s.answers[index : index + 1]).split("; ") for s in (linux, softcm))
        for line in range(max(len(left), len(right))):
            pair = "".join(left[line : line + 1]), "".join(right[line : line + 1])
            rows.append((" " if pair[0] == pair[1] else "!", "" if line else step, *pair))
    steps, lefts = (max(len(row[column]) for row in rows) for column in (1, 2))
    return "\n".join(
        f"{mark} {step:{steps}} | {left:{lefts}} | {right}".rstrip()
        for mark, step, left, right in rows
    )
