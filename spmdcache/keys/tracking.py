"""Tracks changes to captured objects, and who made them.

What a generator does to an object, such as filling a memo, is not an input, and happens only
on the ranks that generate. What the rest of the program does to it is an input. The two are
told apart by looking before and after a generator runs.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.definitions import CodeEncoder, label
from spmdcache.keys.parts import show
from spmdcache.keys.values import ATOMS, is_definition


class CaptureEncoder(CodeEncoder):
    """Digests a captured value. Definitions in it go by name, and are listed for the caller."""

    __slots__ = ("definitions",)

    def __init__(self) -> None:
        super().__init__()
        self.definitions: dict[str, list[Any]] = {}

    def own_definition(self, value: Any) -> object:
        return label(value), index_among(self.definitions.setdefault(label(value), []), value)


def index_among(namesakes: list[Any], value: object) -> int:
    """The index of `value` among definitions with one label, such as a factory's closures."""
    for place, namesake in enumerate(namesakes):
        if namesake is value:
            return place
    namesakes.append(value)
    return len(namesakes) - 1


class State(NamedTuple):
    digest: bytes | None  # None: unkeyable, and `shown` says why
    shown: str
    found: CaptureEncoder

    @classmethod
    def of(cls, value: object) -> State:
        encoder = CaptureEncoder()
        try:
            return cls(encoder.digest(value), show(value), encoder)
        except UnkeyableError as error:
            return cls(None, str(error), encoder)


class Tracked:
    """One captured object, shared by all the functions that capture it."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.can_change = type(value) not in ATOMS and not is_definition(value)
        self._state = State.of(value)
        self._last_seen = self._state.digest
        self._generators = 0

    def state(self) -> State:
        """The object as the program last left it."""
        if self.can_change and not self._generators:
            now = State.of(self.value)
            if now.digest != self._last_seen:
                self._state, self._last_seen = now, now.digest
        return self._state


_tracked: weakref.WeakValueDictionary[int, Tracked] = weakref.WeakValueDictionary()
# The earlier state of these cannot be had again, so they are never forgotten.
_changed_by_generators: set[Tracked] = set()


def track(value: object) -> tuple[Tracked, State]:
    if tracked := _tracked.get(id(value)):
        return tracked, tracked.state()
    tracked = _tracked[id(value)] = Tracked(value)
    return tracked, tracked._state


@contextlib.contextmanager
def generating(objects: Collection[Tracked]) -> Iterator[None]:
    """Attribute the changes to `objects` within this block to a generator."""
    for each in objects:
        each.state()
        each._generators += 1
    try:
        yield
    finally:
        for each in objects:
            each._generators -= 1
            if not each._generators:
                each._last_seen = State.of(each.value).digest
                if each._last_seen != each._state.digest:
                    _changed_by_generators.add(each)
