"""Generators with side effects, which would leave the producer unlike the other ranks."""

from __future__ import annotations

import collections
import functools
import itertools
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from spmdcache.engine.function import CachedFunction, functions
from spmdcache.engine.memory import Memory
from spmdcache.keys import record as records
from spmdcache.keys.attributes import attributes
from spmdcache.keys.code import is_argument_class
from spmdcache.keys.namespaces import holder_of
from spmdcache.keys.values import ATOMS, is_ambient

if TYPE_CHECKING:
    from spmdcache.engine.call import Call

_MOST_OBJECTS = 5000
_CONTAINERS = (dict, list, tuple, set, collections.deque)
_CODE = (type, types.ModuleType, types.FunctionType)


class Effects(NamedTuple):
    """What a generation changed that later calls depend on. All ranks must then run it."""

    changed: tuple[str, ...]
    readers: tuple[str, ...]  # the names of cached functions that only read these

    def explanation(self) -> str:
        what = f"it changes {', '.join(self.changed[:4])}"
        if self.readers:
            return (
                f"{what}, which {', '.join(self.readers)} reads, so every rank has to run it. "
                "Return what it adds, and pass that to the reader as an argument"
            )
        return (
            f"{what}, so every rank has to run it. Change a copy, make a lazy attribute a "
            "functools.cached_property, or say what identifies the argument with key="
        )


class Outline:
    """What arguments that `key=` stands for hold, to tell whether a generation changes them.

    They may be huge or have no key, so only the nearest objects are noted, by identity.
    """

    def __init__(self, arguments: Iterable[object]) -> None:
        self._members: dict[int, tuple[object, list[object]]] = {}
        waiting = collections.deque(arguments)
        while waiting and len(self._members) < _MOST_OBJECTS:
            value = waiting.popleft()
            if type(value) in ATOMS or id(value) in self._members:
                continue
            if not (issubclass(type(value), _CODE) or is_ambient(value)):
                self._members[id(value)] = value, (members := _members(value))
                if len(waiting) < _MOST_OBJECTS:
                    waiting += (each for each in members if type(each) not in ATOMS)

    def has_changed(self) -> bool:
        return any(
            [*map(id, was)] != [*map(id, _members(value))] for value, was in self._members.values()
        )


def _members(value: Any) -> list[object]:
    """Without the values of cached properties, which no key holds."""
    cls = type(value)
    found = [
        item
        for name, item in attributes(value).items()
        if not isinstance(getattr(cls, str(name), None), functools.cached_property)
    ]
    if base := next((each for each in _CONTAINERS if issubclass(cls, each)), None):
        items = dict.values(value) if base is dict else base.__iter__(value)
        found += itertools.islice(items, _MOST_OBJECTS)
    return found


def of(call: Call, changes: Iterable[records.Change]) -> Effects | None:
    """Look again at what `call` was given, now that it has run."""
    changed = [_detailed(call, part) for part in call.changed_parts()]
    readers: list[str] = []
    for change in changes:
        # Such an object is an argument elsewhere, where its key would now differ between ranks.
        if (names := _readers(call.producer, change)) or any(map(is_argument_class, change.owners)):
            changed.append(change.name)
            readers += names
    return Effects((*dict.fromkeys(changed),), (*dict.fromkeys(readers),)) if changed else None


def may_have(call: Call) -> bool:
    """Whether the code that `call` reaches writes to a capture on which other calls depend."""
    if (subject := call.producer.subject) is None:
        return False
    snapshot = subject.snapshot(call.found, frozenset())
    return any(
        _readers(call.producer, records.Change(holder_of(holder), key, place.name, place.word, ()))
        for _, holder, key, _, place in snapshot.probes
        if place.word in snapshot.written
    )


def drop_readers(effects: Effects, memory: Memory) -> None:
    """On every rank: drop the results that are now out of date."""
    for name in effects.readers:
        memory.clear(lambda producer: producer.name == name)  # noqa: B023


def _detailed(call: Call, part: str) -> str:
    names = call.changed_attributes.get(part.removeprefix("argument "), ())
    return f"its {part}" + (f" ({', '.join(names[:3])})" if names else "")


def _readers(writer: CachedFunction, change: records.Change) -> list[str]:
    """The other cached functions that read what `writer` changed, and cannot change it."""
    past = records.history_of(change.holder)
    asked = (change.key, id(writer), len(functions))
    if asked not in past.readers:
        assert writer.subject is not None
        past.readers[asked] = sorted(
            other.name
            for other in list(functions)
            if other is not writer and other.subject is not None
            if other.subject.may_reach(change.holder, change.word)
            if _only_reads(records.Walk(other.identity, (), apart=writer.function), change, past)
        )
    return past.readers[asked]


def _only_reads(snapshot: records.Snapshot, change: records.Change, past: records.History) -> bool:
    return any(
        holder_of(probe.holder) is change.holder
        and probe.key == change.key
        and not snapshot.may_write(probe.place, past.writers.get(change.key, set()))
        for probe in snapshot.probes
    )
