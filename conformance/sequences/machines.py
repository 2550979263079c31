"""Where sequences are played: on Linux in a guest, under softcm here, or in its simulator."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import runner

from sequences.transcript import Sequence, parse, render

HERE = Path(__file__).resolve().parent
GUEST_SECONDS = 4 * 3600

Machine = Callable[[list[Sequence]], list[Sequence]]


class Refused(runner.Failed):
    """The player could not read a sequence, or could not run at all."""


def answered(sequences: list[Sequence], output: str) -> list[Sequence]:
    played = parse(output)
    if len(played) != len(sequences):
        raise Refused(f"the player answered {len(played)} of {len(sequences)} sequences")
    tries = map(int, re.findall(r"^sequence .* # try (\d+)$", output, re.MULTILINE))
    return [
        replace(sequence, answers=answer.answers, tries=count)
        for sequence, answer, count in zip(sequences, played, tries, strict=True)
    ]


def wrapped(wrapper: list[str], build_player: Callable[[], Path]) -> Machine:
    def play(sequences: list[Sequence]) -> list[Sequence]:
        steps = render(sequences, with_answers=False)
        done = runner.run([*wrapper, build_player()], text=steps, errors_apart=True)
        if done.status != 0:
            raise Refused(done.errors.strip() or f"the player ended with {done.ending()}")
        return answered(sequences, done.output)

    return play


def simulated(sequences: list[Sequence]) -> list[Sequence]:
    """`softcm play` needs no second try, since its time is virtual."""
    steps = render(sequences, with_answers=False)
    played = parse(runner.check(["softcm", "play", "--no-ladder", "-"], text=steps))
    return [replace(s, answers=p.answers) for s, p in zip(sequences, played, strict=True)]


# The guest plays each batch that appears in the shared folder, until `alive` is gone.
SERVE = """
while [ -e "$OUT/alive" ]; do
    [ -e "$OUT/batch" ] || { sleep 0.2; continue; }
    cp "$OUT/batch" /run/batch && rm "$OUT/batch"
    "$0" --whole-machine </run/batch >/run/answers 2>/run/errors || cp /run/errors "$OUT/errors"
    cp /run/answers "$OUT/partial" && mv "$OUT/partial" "$OUT/answers"
done
"""


@contextlib.contextmanager
def kernel(build_player: Callable[[], Path]) -> Iterator[Machine]:
    """One boot serves every batch."""
    with tempfile.TemporaryDirectory(prefix="sequences-") as folder:
        out = Path(folder)
        (out / "alive").touch()
        settings = {"OUT": folder, "ON_KERNEL_CPUS": "1", "ON_KERNEL_TIMEOUT": str(GUEST_SECONDS)}
        guest = subprocess.Popen(
            [HERE.parent / "on-kernel", "bash", "-c", SERVE, build_player()],
            env=os.environ | settings,
        )

        def play(sequences: list[Sequence]) -> list[Sequence]:
            (out / "next").write_text(render(sequences, with_answers=False))
            (out / "next").rename(out / "batch")
            while not (out / "answers").exists():
                if guest.poll() is not None:
                    raise Refused(f"the guest ended with status {guest.returncode}")
                time.sleep(0.05)
            output = (out / "answers").read_text()
            (out / "answers").unlink()
            if (out / "errors").exists():
                raise Refused((out / "errors").read_text().strip())
            return answered(sequences, output)

        try:
            yield play
        finally:
            (out / "alive").unlink()
            guest.wait()
