"""Runs a suite again on the real kernel, through on-kernel."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .building import cache_folder, compiler
from .environment import CONFORMANCE, scratch
from .options import Options
from .processes import run

# Where the guest sees $OUT, the only folder whose changes come back.
GUEST_OUT = "/run/out"
REPORT = "junit.xml"


def rerun_in_guest(
    arguments: Sequence[str],
    options: Options,
    settings: Mapping[str, str],
    recordings: Path | None = None,
) -> int:
    """Runs this script in a guest, with these arguments and with `settings` in its environment.

    What it writes to $OUT there arrives in `recordings`. Returns its exit status.
    """
    out = recordings or scratch()
    inside = {"PROBE_CACHE": str(cache_folder()), "CC": compiler(), **settings}
    command = [str(CONFORMANCE / "on-kernel"), "env", *(f"{k}={v}" for k, v in inside.items())]
    command += [sys.executable, "-B", str(Path(sys.argv[0]).resolve()), *arguments]
    command += options.forwarded()
    if options.junit:
        command.append(f"--junit={GUEST_OUT}/{REPORT}")
    status = run([*command, "--", *options.wrapper], env={"OUT": out}, echo=True).status
    if options.junit and (out / REPORT).exists():
        shutil.move(out / REPORT, options.junit)
    return 1 if status is None else status
