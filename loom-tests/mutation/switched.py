"""A copy of the workspace in which a variable chooses the mutant, so that one build serves them all.

Each function gets a copy of its body for each of its mutants:

    fn take(&mut self) -> T { match softcm_sync::mutant_in(7) {
        41 => { /* the body, changed */ }
        _ => { /* the body */ }
    }}
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

import runner
from runner import REPOSITORY

from .generate import Mutant
from .source import Function, Source

CHOSEN = "SOFTCM_MUTANT"
REACHED = "SOFTCM_MUTANTS_REACHED"
NUMBERS_PER_FILE = 1000
SWITCH_FILE = "crates/sync/src/lib.rs"
SWITCH = f"""
/// The chosen mutant. Notes the first call of each function, which is named by its first mutant.
#[inline(never)]
pub fn mutant_in(function: usize) -> usize {{
    use std::io::Write;
    use std::sync::atomic::{{AtomicBool, AtomicUsize, Ordering::*}};
    static CHOSEN: AtomicUsize = AtomicUsize::new(0);
    static IS_REACHED: [AtomicBool; 1 << 16] = [const {{ AtomicBool::new(false) }}; 1 << 16];
    if !IS_REACHED[function].load(Acquire) {{
        CHOSEN.store(std::env::var("{CHOSEN}").map_or(0, |it| it.parse().unwrap()), Relaxed);
        if let Ok(path) = std::env::var("{REACHED}") {{
            let mut file = std::fs::File::options().append(true).open(path).unwrap();
            file.write_all(format!("{{function}}\\n").as_bytes()).unwrap();
        }}
        IS_REACHED[function].store(true, Release);
    }}
    CHOSEN.load(Relaxed)
}}
"""


def can_switch(mutant: Mutant) -> bool:
    """Not in a constant."""
    return mutant.function is not None


def _arm(pattern: int | str, function: Function, body: str) -> str:
    if "-> impl Iterator" in function.signature:
        # Each copy of the body has a type of its own.
        body = f"Box::new({body}) as Box<dyn Iterator<Item = _> + '_>"
    return f"{pattern} => {body},\n"


class Workspace:
    def __init__(self, folder: Path, mutants: Sequence[Mutant], rejected: Iterable[Mutant]) -> None:
        self.folder = folder
        # Each file has a range of numbers, so that a change in one leaves the others as they were.
        self.numbers: dict[Mutant, int] = {}
        for index, (_, own) in enumerate(groupby(mutants, lambda mutant: mutant.source), 1):
            self.numbers |= dict(zip(own, count(index * NUMBERS_PER_FILE)))
        self.rejected = set(rejected)
        """Those that do not compile."""
        self._in_function: dict[tuple[str, Function | None], list[Mutant]] = defaultdict(list)
        for mutant in filter(can_switch, mutants):
            self._in_function[mutant.source.path, mutant.function].append(mutant)
        self._sources = {mutant.source.path: mutant.source for mutant in mutants}
        self._lines: dict[tuple[str, int], Mutant] = {}
        listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
        files = {
            path: REPOSITORY / path for path in runner.check(listed, cwd=REPOSITORY).split("\0")
        }
        self._files = {path: file.read_bytes() for path, file in files.items() if file.is_file()}

    def function_number(self, mutant: Mutant) -> int:
        return self.numbers[self._in_function[mutant.source.path, mutant.function][0]]

    def write(self, planted: Mutant | None = None) -> None:
        """Brings the copy up to date. `planted` is a mutant that cannot be switched."""
        files = dict(self._files)
        self._lines.clear()
        for path, source in self._sources.items():
            is_planted = planted and planted.source is source
            text = (
                planted.applied(0, len(source.text))
                if planted and is_planted
                else self._switched(source)
            )
            files[path] = text.encode()
        files[SWITCH_FILE] += SWITCH.encode()
        for stale in self.folder.rglob("*.rs"):
            if str(stale.relative_to(self.folder)) not in files:
                stale.unlink()
        # An unchanged file keeps its time, so that cargo does not build it again.
        for path, contents in files.items():
            file = self.folder / path
            if not file.is_file() or file.read_bytes() != contents:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(contents)

    def _switched(self, source: Source) -> str:
        crate = "crate" if source.path.startswith("crates/sync/") else "softcm_sync"
        text, copied = "", 0
        for function in source.functions:
            if mutants := self._in_function.get((source.path, function)):
                # What the models build calls none of these in a constant.
                text += re.sub(r"const (?=fn [^{}]*$)", "", source.text[copied : function.start])
                text += f"{{ match {crate}::mutant_in({self.numbers[mutants[0]]}) {{\n"
                for mutant in (own for own in mutants if own not in self.rejected):
                    first = text.count("\n") + 1
                    text += _arm(
                        self.numbers[mutant], function, mutant.applied(function.start, function.end)
                    )
                    lines = range(first, text.count("\n") + 1)
                    self._lines |= {(source.path, line): mutant for line in lines}
                text += _arm("_", function, source.text[function.start : function.end]) + "}}"
                copied = function.end
        # Inlining every copy of a body would make the build slow, and overflow loom's stacks.
        return re.sub(r"#\[inline.*\]", "", text + source.text[copied:])

    def reject_culprits(self, messages: Iterable[dict[str, Any]]) -> bool:
        """Takes out the mutants in which the compiler found errors, and gives whether there were any."""
        before = len(self.rejected)
        for message in messages:
            for span in message["spans"] if message["level"] == "error" else []:
                while span["expansion"]:
                    span = span["expansion"]["span"] | {"is_primary": span["is_primary"]}
                culprit = self._lines.get((span["file_name"], span["line_start"]))
                if culprit and span["is_primary"]:
                    self.rejected.add(culprit)
        return len(self.rejected) > before
