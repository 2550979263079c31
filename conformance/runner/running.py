"""Runs cases, prints their outcomes and the tally, and gives the exit status."""

import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from . import junit, processes
from .cases import Case, Failed, Outcome, Passed, Skipped
from .options import Options, select

CANNOT_RUN = 2


def _outcome(case: Case) -> Outcome:
    began = time.monotonic()
    try:
        result = case.body()
    except Skipped as reason:
        return Outcome(case.name, "skip", time.monotonic() - began, str(reason))
    except Failed as failure:
        return Outcome(case.name, "FAIL", time.monotonic() - began, str(failure))
    except Exception:  # noqa: BLE001 # One broken case must not hide the others.
        return Outcome(case.name, "FAIL", time.monotonic() - began, traceback.format_exc(-2))
    passed = result if isinstance(result, Passed) else Passed(result or "")
    return Outcome(case.name, "pass", time.monotonic() - began, passed.note, passed.retries)


def _outcomes(cases: Sequence[Case], jobs: int) -> Iterator[Outcome]:
    if jobs == 1:
        yield from map(_outcome, cases)
        return
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(_outcome, cases)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        processes.end_all()


def _print_tally(outcomes: Sequence[Outcome]) -> None:
    counts = Counter(outcome.verdict for outcome in outcomes)
    if retried := sum(bool(outcome.retries) for outcome in outcomes):
        print(f"{counts['pass'] - retried} passed at the first try, and {retried} at a later one")
    skipped = f", {counts['skip']} skipped" if counts["skip"] else ""
    print(f"{counts['pass']} passed, {counts['FAIL']} failed{skipped}")


def execute(
    cases: Sequence[Case],
    options: Options,
    *,
    quiet: bool = False,
    jobs: int = 1,
    summary: Callable[[Sequence[Outcome]], None] | None = None,
) -> int:
    """Runs cases that are already chosen, and returns the exit status.

    `quiet` leaves out the passes at a first try. `summary` may print something before the tally.
    """
    outcomes = []
    for outcome in _outcomes(cases, jobs):
        outcomes.append(outcome)
        if not quiet or options.verbose or outcome.verdict != "pass" or outcome.retries:
            print(outcome.heading(), *outcome.lines(), sep="\n    ", flush=True)
    if summary:
        summary(outcomes)
    _print_tally(outcomes)
    if options.junit:
        junit.write(options.junit, options.suite, outcomes)
    return int(not outcomes or any(outcome.verdict == "FAIL" for outcome in outcomes))


def main(cases: Sequence[Case], options: Options, **settings: Any) -> int:
    """Chooses among the cases by --only and --list, and executes them."""
    return execute(select(cases, options, lambda case: case.name), options, **settings)


def launch(suite: Callable[[], int]) -> NoReturn:
    """Calls a suite's main function and exits. A failure outside any case gives status 2."""
    # Unwinding is what ends the process groups and removes the scratch folders.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        sys.exit(suite())
    except (Failed, OSError, UnicodeDecodeError) as error:
        print(f"{sys.argv[0]}: {error}", file=sys.stderr)
        sys.exit(CANNOT_RUN)
