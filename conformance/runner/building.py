"""Compiles C test programs against the support library."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from .environment import CONFORMANCE
from .processes import check

SUPPORT = CONFORMANCE / "support"
FLAGS = ("-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-pthread")
RDMA = ("-lrdmacm", "-libverbs")


def cache_folder() -> Path:
    """A guest sees this machine's files, so it finds programs here and need not compile them."""
    return Path(os.environ.get("PROBE_CACHE") or Path.home() / ".cache/softcm-probes").absolute()


def compiler() -> str:
    return os.environ.get("CC") or "cc"


def _cached(
    name: str, sources: Sequence[Path], flags: Sequence[str], make: Callable[[Path], None]
) -> Path:
    """Calls `make` with the path to write, unless the same inputs have been built before."""
    folders = {SUPPORT, CONFORMANCE / "probes", *(source.parent for source in sources)}
    headers = [header for folder in folders for header in folder.glob("*.h")]
    digest = hashlib.sha256(repr([compiler(), *FLAGS, *flags]).encode())
    for file in sorted({*sources, *headers, *SUPPORT.glob("*.c")}):
        digest.update(bytes(file) + file.read_bytes())
    built = cache_folder() / digest.hexdigest()[:16] / name
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            make(Path(folder, name))
            Path(folder, name).rename(built)
    return built


def _compile(arguments: Sequence[str | Path], folder: Path) -> None:
    print(check([compiler(), *FLAGS, *arguments], cwd=folder), end="", file=sys.stderr)


def _support_library(flags: Sequence[str]) -> Path:
    """An archive, so that a program gets only the parts that it calls, and their libraries."""
    sources = sorted(SUPPORT.glob("*.c"))

    def make(archive: Path) -> None:
        _compile(["-c", "-fPIC", *flags, *sources], archive.parent)
        check(["ar", "rcs", archive, *sorted(archive.parent.glob("*.o"))])

    return _cached("libsupport.a", sources, flags, make)


def compile_c(
    name: str, sources: Sequence[Path], flags: Sequence[str] = (), libraries: Sequence[str] = RDMA
) -> Path:
    """Builds a program and returns its path. Fails the case if it does not compile."""
    sources = [source.resolve() for source in sources]

    def make(program: Path) -> None:
        support = _support_library([flag for flag in flags if flag.startswith("-fsanitize")])
        _compile([*flags, "-o", program, *sources, support, *libraries], program.parent)

    return _cached(name, sources, [*flags, *libraries], make)
