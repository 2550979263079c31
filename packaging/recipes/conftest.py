"""Lets pytest's tests inject faults. Run them with `softcm run --private --check -- pytest`."""

import subprocess
from collections.abc import Callable, Iterator

import pytest


@pytest.fixture
def fault() -> Iterator[Callable[[str], None]]:
    """Gives a function that adds a rule. Each rule must fire, and lasts only for its test."""
    rules: list[str] = []

    def add(rule: str) -> None:
        subprocess.run(["softcm", "fault", "add", rule], check=True)
        rules.append(rule)

    yield add
    if rules:
        waited = subprocess.run(["softcm", "fault", "wait", "--timeout", "1", *rules], check=False)
        subprocess.run(["softcm", "fault", "clear", *rules], check=True)
        assert waited.returncode == 0, "a fault rule never fired"
