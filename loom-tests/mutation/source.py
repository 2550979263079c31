"""Finds the functions and statements of a Rust file. It relies on rustfmt's layout."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_NOT_CODE = re.compile(r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
_TEST_ITEM = re.compile(r"#\[(?:test|cfg\((?:all\()?test\b.*)\]")
_FUNCTION = re.compile(r"\bfn (\w+)")
_BLOCK_HEADER = re.compile(r"^ *(?:pub\S* )?(?:unsafe )?(?:impl|mod|trait)\b[^;{]*\{", re.MULTILINE)


@dataclass(frozen=True)
class Function:
    name: str
    """With its type or module, as in `Consumer::take`."""
    signature: str
    start: int
    end: int
    """The body, with its braces."""


class Source:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        # The same length as the text, with comments, literals and tests blanked out.
        self.code = _NOT_CODE.sub(lambda found: _blank(found[0]), text)
        while found := _TEST_ITEM.search(self.code):
            start, end = found.start(), self.group_end(self._body_start(found.end()))
            self.code = self.code[:start] + _blank(self.code[start:end]) + self.code[end:]

    def group_end(self, start: int) -> int:
        """Just past the bracket that closes the one at `start`, or past a `;` there."""
        depth = 0
        for index in range(start, len(self.code)):
            depth += (self.code[index] in "([{") - (self.code[index] in ")]}")
            if depth == 0:
                return index + 1
        raise ValueError(f"{self.path} has a bracket that is not closed")

    def _body_start(self, index: int) -> int:
        """The next `{` or `;` outside all brackets."""
        while self.code[index] not in "{;":
            index = self.group_end(index)
        return index

    @cached_property
    def functions(self) -> list[Function]:
        """Those with a body, except for any inside another."""
        owners = [
            (found.start(), self.group_end(found.end() - 1), _owner_name(found[0]))
            for found in _BLOCK_HEADER.finditer(self.code)
        ]
        functions: list[Function] = []
        for found in _FUNCTION.finditer(self.code):
            start = self._body_start(found.end())
            if self.code[start] == "{" and not (functions and start < functions[-1].end):
                path = [name for first, end, name in owners if first < start < end]
                signature = self.code[found.start() : start]
                name = "::".join([*path, found[1]])
                functions.append(Function(name, signature, start, self.group_end(start)))
        return functions

    def function_at(self, index: int) -> Function | None:
        return next((own for own in self.functions if own.start <= index < own.end), None)

    def statements(self) -> Iterator[tuple[int, int]]:
        """Each call or assignment that ends with a semicolon, at any depth."""
        for found in re.finditer(r"(?<=[;{}])\s*\n\s*(?=[\w(*])", self.code):
            start = index = found.end()
            if not self.function_at(start) or re.match(_KEYWORD, self.code[start : start + 9]):
                continue
            while self.code[index] not in ";,)]}" and not self.code.startswith("=>", index):
                index = self.group_end(index)
            if self.code[index] == ";":
                yield start, index + 1

    def offset(self, line: int, column: int) -> int:
        """Both count from 1."""
        return sum(map(len, self.text.splitlines(keepends=True)[: line - 1])) + column - 1

    def line_at(self, index: int) -> str:
        start = self.text.rfind("\n", 0, index) + 1
        return self.text[start : self.text.index("\n", index)].strip()


_KEYWORD = r"(?:let|if|else|while|for|loop|match|return|break|continue|use|const|fn)\b"


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _owner_name(header: str) -> str:
    """`Access` from `impl<T> Drop for Access<'_, T> {`."""
    while (simpler := re.sub(r"<[^<>]*>", "", header)) != header:
        header = simpler
    return str(re.findall(r"\w+", re.split(r"\bwhere\b|: ", header)[0])[-1])
