"""The file's structs, so that two fields of one object are known to lie apart.

A type goes by its name, which is `struct s` for a tag. A union has no record, nor has a struct
that may hold one without a name, or that a header or another definition may stand in for.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Field(NamedTuple):
    #: How many array bounds follow its name.
    bounds: int
    #: The name of its elements' type, unless it is a pointer.
    base: str | None
    is_number: bool


class Records:
    def __init__(self) -> None:
        self._structs: dict[str, dict[str, Field]] = {}
        self._typedefs: dict[str, str | None] = {}
        self._doubtful: set[str] = set()

    def define(self, name: str, fields: dict[str, Field] | None) -> None:
        if fields is None or self._structs.setdefault(name, fields) != fields:
            self._doubtful.add(name)

    def alias(self, name: str, base: str | None) -> None:
        if self._typedefs.setdefault(name, base) != base:
            self._doubtful.add(name)

    def doubt(self, words: Iterable[str]) -> None:
        """From here on these words may name other types."""
        self._doubtful.update(name for word in words for name in (word, f"struct {word}"))

    def resolve(self, name: str) -> str | None:
        """The struct behind a typedef."""
        return None if name in self._doubtful else self._typedefs.get(name)

    def field(self, base: str | None, path: Iterable[str]) -> Field | None:
        """The field that these names lead to, from an object of this type."""
        found = None
        for name in path:
            if base is None or base in self._doubtful:
                return None
            if (found := self._structs.get(base, {}).get(name)) is None:
                return None
            base = found.base
        return found
