"""The one test runner. A suite declares its cases, and this package does the rest.

docs/conformance.md shows how to write a suite.
"""

from .building import compile_c
from .cases import Case, Failed, Outcome, Passed, Skipped
from .environment import CONFORMANCE, PRIVATE, REPOSITORY, scratch, use_softcm
from .guest import rerun_in_guest
from .options import Options, Parser, matches, select
from .processes import Finished, check, run, shell
from .running import execute, launch, main
from .waiting import until

__all__ = [
    "CONFORMANCE",
    "PRIVATE",
    "REPOSITORY",
    "Case",
    "Failed",
    "Finished",
    "Options",
    "Outcome",
    "Parser",
    "Passed",
    "Skipped",
    "check",
    "compile_c",
    "execute",
    "launch",
    "main",
    "matches",
    "rerun_in_guest",
    "run",
    "scratch",
    "select",
    "shell",
    "until",
    "use_softcm",
]
