"""Objects that are equal only to themselves, such as the indices and fields of a user's DSL.

A digest has an object's attributes, so it is the same for `A[i, i]` and `A[i, j]` if `i` and `j`
look alike. Such twins are numbered in the order in which they first occur.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from spmdcache.keys.attributes import added_classes
from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.parts import hexdigest
from spmdcache.keys.values import Encoder, Node


@cache_by_class
def is_individual(cls: type) -> bool:
    return getattr(cls, "__eq__", None) is object.__eq__ and bool(added_classes(cls))


class Individuals:
    """Those in a call's arguments."""

    __slots__ = ("_looks", "_numbers")

    def __init__(self) -> None:
        self._looks: dict[int, tuple[object, str]] = {}
        self._numbers: Mapping[int, int | None] = {}  # of twins; None for those only in sets

    def add(self, value: object, digest: bytes | None) -> None:
        """An object in a cycle has no digest of its own, so it may be like any of its class."""
        self._looks[id(value)] = value, digest.hex() if digest else type(value).__qualname__

    def pattern(self, arguments: Sequence[object]) -> str:
        """A digest of where each twin occurs in the arguments, or nothing if there are none."""
        if len(self._looks) < 2:
            return ""
        counts = collections.Counter(look for _, look in self._looks.values())
        twins = [key for key, (_, look) in self._looks.items() if counts[look] > 1]
        if not twins:
            return ""
        numberer = _Numberer(dict.fromkeys(twins), assigns=True)
        numberer.digest(arguments)
        self._numbers = numberer.numbers
        return hexdigest(_Numberer(numberer.numbers, assigns=False).digest(arguments))

    def by_name(self) -> dict[str, object]:
        """Those that can be told apart, by names that all calls with this key share."""
        named = ((self._numbers.get(key, look), each) for key, (each, look) in self._looks.items())
        return {str(name): each for name, each in named if name is not None}


class _Numberer(Encoder):
    """Gives out the numbers, passing over sets, which have no order. Or else digests with them."""

    __slots__ = ("_assigns", "_given", "numbers")

    def __init__(self, numbers: dict[int, int | None], *, assigns: bool) -> None:
        super().__init__()
        self.numbers, self._assigns, self._given = numbers, assigns, 0

    def definition(self, value: Any) -> object:
        return None

    def _expand(self, value: object) -> bytes | Node:
        step = super()._expand(value)
        if isinstance(step, bytes) or (self._assigns and not step.ordered):
            return step if isinstance(step, bytes) else b""
        if id(value) not in self.numbers:
            return step
        if self._assigns and self.numbers[id(value)] is None:
            self.numbers[id(value)], self._given = self._given, self._given + 1
        return step._replace(tag=b"%b %a" % (step.tag, self.numbers[id(value)]))
