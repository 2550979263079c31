"""The two places where the player runs: Linux in a guest, and softcm here."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from transcript import Sequence, parse, render

HERE = Path(__file__).resolve().parent
GUEST_SECONDS = 4 * 3600

Machine = Callable[[list[Sequence]], list[Sequence]]


class Refused(Exception):
    """The player could not read a sequence, or could not run at all."""


def build_player() -> Path:
    """Cached under the hash of its sources, where the guest finds it too."""
    files = sorted((HERE / "player").iterdir())
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    cache = Path(os.environ.get("PROBE_CACHE") or Path.home() / ".cache/softcm-probes")
    player = cache / digest / "player"
    if not player.exists():
        player.parent.mkdir(parents=True, exist_ok=True)
        fresh = player.with_suffix(f".{os.getpid()}")
        flags = ["-std=gnu2x", "-O1", "-g", "-Wall", "-Wextra", "-o", str(fresh)]
        sources = [str(file) for file in files if file.suffix == ".c"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, *sources], check=True)
        fresh.rename(player)
    return player


def answered(sequences: list[Sequence], output: str) -> list[Sequence]:
    played = parse(output)
    if len(played) != len(sequences):
        raise Refused(f"the player answered {len(played)} of {len(sequences)} sequences")
    return [replace(s, answers=p.answers) for s, p in zip(sequences, played, strict=True)]


def wrapped(wrapper: list[str]) -> Machine:
    def play(sequences: list[Sequence]) -> list[Sequence]:
        result = subprocess.run(
            [*wrapper, str(build_player())],
            input=render(sequences, with_answers=False),
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise Refused(result.stderr.strip() or f"the player's status: {result.returncode}")
        return answered(sequences, result.stdout)

    return play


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
def kernel() -> Iterator[Machine]:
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
