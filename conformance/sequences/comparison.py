"""Compares Linux's answers with softcm's, and shrinks the sequences in which they differ.

The connection manager's sequences and the verbs' share this. Each brings its player and its rules.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import runner
from runner import Case, Options

from sequences import machines
from sequences.machines import Machine
from sequences.transcript import Sequence, first_difference, parse, side_by_side

MOST_SHOWN = 10

Pair = tuple[Sequence, Sequence]


class Rules(Protocol):
    """A module that knows the deliberate differences."""

    def comparable(self, linux: Sequence, softcm: Sequence) -> Pair: ...

    def listed(self, linux: Sequence, softcm: Sequence, index: int) -> str | None: ...

    def avoid_kernel_faults(self, steps: tuple[str, ...]) -> tuple[str, ...]: ...


def passed(*plays: Sequence) -> runner.Passed:
    reason = "the player ran so slowly that a timer could have fired"
    retries = [reason] * sum(play.tries - 1 for play in plays)
    retries += ["Linux answered in two ways" for play in plays if play.is_second_answer]
    return runner.Passed(retries=retries)


def steady(first: Sequence, second: Sequence) -> runner.Passed:
    if first != second:
        raise runner.Failed(f"Linux answered in two ways:\n{side_by_side(first, second)}")
    return passed(first, second)


def cut_after_difference(pair: Pair) -> Pair:
    end = (first_difference(*pair) or 0) + 1
    linux, softcm = (Sequence(s.name, s.steps[:end], s.answers[:end]) for s in pair)
    return linux, softcm


@dataclass(frozen=True)
class Comparison:
    rules: Rules
    build_player: Callable[[], Path]
    options: Options

    def softcm(self, sequences: list[Sequence]) -> list[Sequence]:
        wrapper = self.options.wrapper or list(runner.PRIVATE)
        return machines.wrapped(wrapper, self.build_player)(sequences)

    def chosen(self, sequences: list[Sequence]) -> list[Sequence]:
        return runner.select(sequences, self.options, lambda sequence: sequence.name)

    def recorded(self, files: list[Path]) -> list[Sequence]:
        sequences = [sequence for file in files for sequence in parse(file.read_text())]
        if not sequences:
            raise machines.Refused("there is no recording to check")
        return self.chosen(sequences)

    def paired(self, linux: list[Sequence], softcm: list[Sequence]) -> list[Pair]:
        return [self.rules.comparable(*pair) for pair in zip(linux, softcm, strict=True)]

    def has_unlisted_difference(self, pair: Pair) -> bool:
        index = first_difference(*pair)
        return index is not None and not self.rules.listed(*pair, index)

    def judge(
        self,
        pairs: list[Pair],
        *others: Case,
        shorten: Callable[[Pair], Pair] = cut_after_difference,
    ) -> int:
        """Runs a case for each pair. The first few that differ are shortened and shown."""
        reasons: Counter[str] = Counter()
        differing = []

        def agree(linux: Sequence, softcm: Sequence) -> runner.Passed:
            if (index := first_difference(linux, softcm)) is None:
                return passed(linux, softcm)
            if reason := self.rules.listed(linux, softcm, index):
                reasons[reason] += 1
                return passed(linux, softcm)
            differing.append(linux)
            if len(differing) > MOST_SHOWN:
                raise runner.Failed(f"the answers to step {index + 1} differ")
            raise runner.Failed(side_by_side(*shorten((linux, softcm))))

        def summary(_: object) -> None:
            for reason, count in reasons.most_common():
                print(f"{count} compared only in part: {reason}")

        cases = [Case(pair[0].name, partial(agree, *pair)) for pair in pairs]
        return runner.execute([*cases, *others], self.options, quiet=True, summary=summary)

    def shrink(self, pair: Pair, linux: Machine) -> Pair:
        """Drops runs of steps, long ones first, for as long as a difference remains."""
        pair = cut_after_difference(pair)
        length = max(len(pair[0].steps) // 2, 1)
        while length:
            name, steps = pair[0].name, pair[0].steps
            shorter = [steps[:at] + steps[at + length :] for at in range(0, len(steps) - 1, length)]
            safe = [s for s in shorter if s and s == self.rules.avoid_kernel_faults(s)]
            batch = [Sequence(name, s) for s in safe]
            played = self.paired(linux(batch), self.softcm(batch))
            if still := [
                cut_after_difference(p) for p in played if self.has_unlisted_difference(p)
            ]:
                pair = min(still, key=lambda p: len(p[0].steps))
            else:
                length //= 2
        return pair

    def show(self, file: Path) -> int:
        sequences = parse(file.read_text(), file.stem)
        if not sequences:
            raise machines.Refused(f"{file} holds no steps")
        sequences = self.chosen(sequences)
        here = self.softcm(sequences)  # first, so that a mistake is reported without a boot
        with machines.kernel(self.build_player) as linux:
            there = linux(sequences)
        for pair in zip(there, here, strict=True):
            print(side_by_side(*pair), end="\n\n")
        return self.judge(self.paired(there, here))

    def confirmed(self, pair: Pair, ours: Sequence, linux: Machine) -> Pair:
        """Asks Linux again about a difference, since its timers can race with the player."""
        if not self.has_unlisted_difference(pair):
            return pair
        again = self.paired(linux([Sequence(ours.name, ours.steps)]), [ours])[0]
        if self.has_unlisted_difference(again):
            return pair
        return replace(again[0], is_second_answer=True), again[1]

    def compare(self, sequences: list[Sequence]) -> int:
        sequences = self.chosen(sequences)
        here = self.softcm(sequences)
        with machines.kernel(self.build_player) as linux:
            pairs = self.paired(linux(sequences), here)
            pairs = [self.confirmed(pair, ours, linux) for pair, ours in zip(pairs, here, strict=True)]
            return self.judge(pairs, shorten=lambda pair: self.shrink(pair, linux))
