"""Waiting for a condition, which is the only way in which a case should wait."""

import time
from collections.abc import Callable


def until(
    condition: Callable[[], object],
    complaint: Callable[[], str] = lambda: "waited in vain",
    seconds: float = 60,
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.01)
