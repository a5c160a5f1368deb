"""The regions of an SFZ file, in time proportional to its size."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

MOST_BYTES, MOST_INCLUDES, DEEPEST_INCLUDE, LONGEST_NAME = 16 * 2**20, 5000, 16, 64
SCOPES = ("control", "global", "master", "group", "region")
OPCODES = {"default_path", "sample", "trigger", "key", "pitch_keycenter", "lovel", "hivel", "locc64", "on"}
MARK = re.compile(r"<(\w+)>|(?<![^\s>])(\w+)=|\Z")
COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)


class _Preprocessor:
    def __init__(self, root: Path) -> None:
        self._root, self._size, self._includes = root, 0, 0
        self._defines: dict[str, str] = {}

    def lines(self, path: Path, depth: int = 0) -> Iterator[str]:
        self._includes += 1
        if self._includes > MOST_INCLUDES or depth > DEEPEST_INCLUDE:
            raise ValueError("it includes itself")
        if not path.is_file():
            raise ValueError(f"{path} is missing")
        self._grow(path.stat().st_size)
        for line in COMMENT.sub("", path.read_text("utf-8-sig", "replace")).splitlines():
            if define := re.match(r"\s*#define\s+(\$\w+)\s+(\S+)", line):
                self._defines[define[1]] = re.sub(r"\$\w+", self._expanded, define[2])
                continue
            for i, part in enumerate(re.split(r'#include\s+"([^"]*)"', re.sub(r"\$\w+", self._expanded, line))):
                yield from self.lines(self._root / part.replace("\\", "/"), depth + 1) if i % 2 else [part]

    def _expanded(self, word: re.Match[str]) -> str:
        """By the longest name that the word starts with."""
        for size in range(min(len(word[0]), LONGEST_NAME), 1, -1):
            if value := self._defines.get(word[0][:size]):
                self._grow(len(value))
                return value + word[0][size:]
        return word[0]

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB with all it includes")


def regions(path: Path) -> Iterator[dict[str, str]]:
    """Each with the OPCODES that it has or inherits; `on` stands for every on_*. Raises ValueError or OSError."""
    scopes: dict[str, dict[str, str]] = defaultdict(dict)
    current = ""
    for line in chain(_Preprocessor(path.parent).lines(path), ["<end>"]):
        for mark, following in pairwise(MARK.finditer(line)):
            header, opcode = mark.groups()
            if not header:
                if (opcode := "on" if opcode.startswith("on_") else opcode) in OPCODES:
                    scopes[current][opcode] = line[mark.end() : following.start()].strip()
                continue
            if current == "region":
                yield {opcode: value for scope in SCOPES for opcode, value in scopes[scope].items()}
            for scope in SCOPES[SCOPES.index(header) :] if header in SCOPES[1:] else ():
                scopes[scope] = {}
            current = header
