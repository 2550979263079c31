"""Writes outcomes as JUnit XML."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .cases import Outcome

# ElementTree writes these as they are, and no parser accepts the result.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"pass": "system-out", "FAIL": "failure", "skip": "skipped"}


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _save(file: Path, root: Element) -> None:
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _add_case(suite: Element, outcome: Outcome) -> None:
    case = SubElement(suite, "testcase", name=_legal(outcome.name), time=f"{outcome.seconds:.3f}")
    case.set("classname", suite.attrib["name"])
    if outcome.retries:
        tries = str(len(outcome.retries) + 1)
        SubElement(SubElement(case, "properties"), "property", name="tries", value=tries)
    if outcome.verdict != "pass" or outcome.lines():
        SubElement(case, _TAGS[outcome.verdict]).text = _legal("\n".join(outcome.lines()))


def write(file: Path, name: str, outcomes: Sequence[Outcome]) -> None:
    verdicts = [outcome.verdict for outcome in outcomes]
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(outcomes)),
        failures=str(verdicts.count("FAIL")),
        skipped=str(verdicts.count("skip")),
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    for outcome in outcomes:
        _add_case(suite, outcome)
    _save(file, root)


def append(file: Path, others: Iterable[Path]) -> None:
    """Adds the suites of other reports to this one."""
    root = ElementTree.parse(file).getroot()
    for other in others:
        root.extend(ElementTree.parse(other).getroot())
    _save(file, root)
