"""Telling quickly, by identity, whether anything in a snapshot may have changed."""

from __future__ import annotations

import collections
from collections.abc import Callable
from operator import is_
from typing import Any

from spmdcache.keys.namespaces import UNBOUND, Binding

# A hit looks at this many references in one captured object. An array's 32 bytes count as one.
MOST_AT_A_HIT = 2000
SECONDS_AT_A_HIT = 0.002  # the most that goes on digesting one


class Watch:
    __slots__ = ("bindings", "contents", "sizes", "tests")

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.contents: list[tuple[Any, tuple[Any, ...]]] = []  # a collection, and its items
        self.sizes: list[tuple[Any, int]] = []
        self.tests: list[Callable[[], bool]] = []

    def __bool__(self) -> bool:
        return bool(self.bindings or self.contents or self.sizes or self.tests)

    def holds(self) -> bool:
        for namespace, name, value in self.bindings:
            if namespace.get(name, UNBOUND) is not value:
                return False
        for collection, items in self.contents:
            if len(collection) != len(items) or not all(map(is_, collection, items)):
                return False
        for collection, size in self.sizes:
            if len(collection) != size:
                return False
        for test in self.tests:  # noqa: SIM110 - on the path of every hit
            if not test():
                return False
        return True


class Watches:
    """What a hit looks at, and the rest, which misses and strict mode look at too."""

    def __init__(self) -> None:
        self.quick, self.rest = Watch(), Watch()
        self._spent: collections.Counter[str] = collections.Counter()

    def within(self, capture: str, cost: int) -> Watch:
        """Where to watch something of this cost inside a captured object."""
        if self._spent[capture] + cost > MOST_AT_A_HIT:
            return self.rest
        self._spent[capture] += cost
        return self.quick
