"""The command line that all suites share, and the choice of cases."""

import argparse
import fnmatch
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .cases import Failed

T = TypeVar("T")

COMMON = """
Every suite takes:
  --only GLOB    run only the cases whose name matches; may be repeated
  --list         print the names of the cases, and stop
  --junit FILE   also write the results as JUnit XML
  --verbose      print every pass, in the suites that otherwise print only failures
"""


class Options(argparse.Namespace):
    """A suite's own arguments are further attributes."""

    suite: str
    wrapper: list[str]
    only: list[str]
    junit: Path | None
    verbose: bool
    list_only: bool

    def forwarded(self) -> list[str]:
        """The arguments that make another run of this suite choose and print the same cases."""
        return [f"--only={glob}" for glob in self.only] + ["--verbose"] * self.verbose


class Parser:
    """The suite's docstring is its help, so its arguments need no help of their own."""

    def __init__(self, suite: str, usage: str | None, takes_wrapper: bool = False) -> None:
        self._takes_wrapper = takes_wrapper
        self._parser = argparse.ArgumentParser(
            prog=suite,
            usage=argparse.SUPPRESS,
            description=f"{usage}{COMMON}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.add("--only", action="append", default=[])
        self.add("--list", action="store_true", dest="list_only")
        self.add("--junit", type=lambda text: Path(text).absolute())
        self.flags("--verbose")

    def add(self, name: str, **settings: Any) -> None:
        self._parser.add_argument(name, help=argparse.SUPPRESS, **settings)

    def flags(self, *names: str) -> None:
        for name in names:
            self.add(name, action="store_true")

    def parse(self) -> Options:
        """Whatever follows `--` is the wrapper."""
        words = sys.argv[1:]
        split = words.index("--") if "--" in words else len(words)
        options = Options(suite=self._parser.prog, wrapper=words[split + 1 :])
        self._parser.parse_intermixed_args(words[:split], options)
        if options.wrapper and not self._takes_wrapper:
            self._parser.error("this suite takes no wrapper")
        if options.wrapper and not shutil.which(options.wrapper[0]):
            self._parser.error(f"no such wrapper: {options.wrapper[0]}")
        if options.junit and not options.junit.parent.is_dir():
            self._parser.error(f"no such folder: {options.junit.parent}")
        return options


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def select(items: Sequence[T], options: Options, name: Callable[[T], str] = str) -> list[T]:
    """The items that --only chooses. With --list, prints their names and exits."""
    globs = options.only or ["*"]
    for glob in globs:
        if not any(matches(name(item), [glob]) for item in items):
            raise Failed(f"no case matches {glob}")
    chosen = [item for item in items if matches(name(item), globs)]
    if options.list_only:
        print(*map(name, chosen), sep="\n")
        sys.exit(0)
    return chosen
