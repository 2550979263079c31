"""Lists the mutants: our own kinds for concurrency, and those of cargo-mutants."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import runner
from runner import REPOSITORY

from .source import Function, Source

CARGO_MUTANTS = REPOSITORY / "target/cargo-mutants/bin/cargo-mutants"
# Every ordering, fence, notification and wait in these is mutated.
SEEN_BY_LOOM = ("crates/sync/src", "crates/shm/src", "cm-core/src", "ucma-shim/src", "verbs/src")
# In these, every statement is removed too, and cargo-mutants changes every operator and function.
PROTOCOLS = (
    "crates/sync/src/*",
    "crates/shm/src/*",
    "cm-core/src/cm.rs",
    "cm-core/src/engine/work.rs",
    "ucma-shim/src/context.rs",
    "verbs/src/shared_engine.rs",
)

_ORDERING_PATH = "std::sync::atomic::Ordering::"
_ORDERING = re.compile(r"(?<![:\w])(?:Ordering::)?(Acquire|Release|AcqRel|SeqCst)\b")
_SYNCHRONISING = re.compile(
    r"\b(\w*fence|barrier::\w+|notify(_all|_one)?|wake\w*|event_queued|\w*drained|a?wait\w*|revoke)\("
)
_HELD_LOCK = re.compile(r"let _\w+ = (?=.*\.(lock|owner)\(\);)")
_WAIT_LOOP = re.compile(r"\bwhile (?!let\b)")


@dataclass(frozen=True)
class Mutant:
    source: Source
    start: int
    end: int
    replacement: str
    change: str
    """Says what it does. It names no line number, so that it outlasts edits elsewhere."""
    maker: str = "ours"

    @property
    def function(self) -> Function | None:
        return self.source.function_at(self.start)

    @property
    def name(self) -> str:
        return f"{self.source.path}: {self.function.name if self.function else '-'}: {self.change}"

    @property
    def is_ordering(self) -> bool:
        return self.replacement.startswith(_ORDERING_PATH)

    def applied(self, start: int, end: int) -> str:
        """That part of the file, with the change."""
        text = self.source.text
        return text[start : self.start] + self.replacement + text[self.end : end]


def _in_line(source: Source, start: int, end: int, new: str) -> str:
    """The line, with the change shown as `[old -> new]`."""
    first, last = source.text.rfind("\n", 0, start) + 1, source.text.index("\n", end)
    change = f"[{source.text[start:end]} -> {new}]"
    return " ".join((source.text[first:start] + change + source.text[end:last]).split())


def _weaker(source: Source, found: re.Match[str]) -> list[str]:
    if found[1] != "SeqCst":
        return ["Acquire", "Release"] if found[1] == "AcqRel" else ["Relaxed"]
    opening = found.start()
    while source.code[opening] != "(" or source.group_end(opening) < found.end():
        opening -= 1
    call = re.findall(r"\w+", source.code[:opening])[-1]
    is_for_failure = _ORDERING.search(source.code, opening, found.start())
    if call.endswith("fence"):
        return ["AcqRel"]
    if call == "load" or is_for_failure:
        return ["Acquire", "Relaxed"]
    return ["Release" if call == "store" else "AcqRel", "Relaxed"]


def _orderings(source: Source) -> Iterator[Mutant]:
    for found in _ORDERING.finditer(source.code):
        if source.function_at(found.start()):
            for weaker in _weaker(source, found):
                change = _in_line(source, found.start(1), found.end(1), weaker)
                yield Mutant(source, *found.span(), _ORDERING_PATH + weaker, change)


def _removals(source: Source) -> Iterator[Mutant]:
    is_protocol = runner.matches(source.path, PROTOCOLS)
    for start, end in source.statements():
        if is_protocol or _SYNCHRONISING.search(source.code, start, end):
            yield Mutant(
                source, start, end, "", f"remove {' '.join(source.text[start:end].split())}"
            )


def _waits(source: Source) -> Iterator[Mutant]:
    """A loop that waits does not wait at all, or only once. A lock that guards no data is
    not taken, or let go at once."""
    for found in _WAIT_LOOP.finditer(source.code):
        body = found.end()
        while source.code[body] != "{":
            body = source.group_end(body)
        if re.search(r"\b(wait|back_off)\(", source.code[body : source.group_end(body)]):
            line = source.line_at(found.start())
            yield Mutant(source, found.end(), body, "false ", f"skip {line}")
            yield Mutant(source, *found.span(), "if ", f"wait once in {line}")
    for found in _HELD_LOCK.finditer(source.code):
        line = source.line_at(found.start())
        yield Mutant(source, *found.span(), "_ = ", f"let go at once {line}")
        yield Mutant(
            source, found.start(), source.code.index(";", found.end()) + 1, "", f"remove {line}"
        )


def _of_cargo_mutants(sources: dict[str, Source]) -> Iterator[Mutant]:
    files = [f"--file={path}" for path in sources if runner.matches(path, PROTOCOLS)]
    command = [str(CARGO_MUTANTS), "mutants", "--list", "--json", "--workspace", *files]
    for listed in json.loads(runner.check(command, cwd=REPOSITORY, errors_apart=True)):
        source, new = sources[listed["file"]], listed["replacement"]
        start, end = (source.offset(**listed["span"][edge]) for edge in ("start", "end"))
        if not source.code[start:end].strip():
            continue  # It is in a test, which cargo-mutants knows only by a plain `cfg(test)`.
        if listed["genre"] == "FnValue":
            change = f"return {new}"
        elif listed["genre"] == "MatchArm":
            change = f"remove the arm {source.line_at(start)}"
        else:
            change = _in_line(source, start, end, new)
        yield Mutant(source, start, end, new, change, "cargo-mutants")


def read_sources() -> dict[str, Source]:
    files = [
        file for folder in SEEN_BY_LOOM for file in sorted((REPOSITORY / folder).rglob("*.rs"))
    ]
    paths = [str(file.relative_to(REPOSITORY)) for file in files]
    return {path: Source(path, file.read_text()) for path, file in zip(paths, files)}


def all_mutants() -> list[Mutant]:
    """In the order of the source. Where two would have one name, the later gets a number."""
    sources = read_sources()
    makers = (_orderings, _removals, _waits)
    mutants = [mutant for source in sources.values() for make in makers for mutant in make(source)]
    mutants += _of_cargo_mutants(sources)
    mutants.sort(key=lambda mutant: (list(sources).index(mutant.source.path), mutant.start))
    seen: Counter[str] = Counter()
    for index, mutant in enumerate(mutants):
        seen[mutant.name] += 1
        if seen[mutant.name] > 1:
            mutants[index] = replace(mutant, change=f"{mutant.change} #{seen[mutant.name]}")
    return mutants
