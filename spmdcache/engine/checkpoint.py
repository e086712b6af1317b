"""Taking back what an announced call has changed: the program has yet to make it."""

from __future__ import annotations

import collections
import contextlib
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

from spmdcache.keys import record as records
from spmdcache.keys.attributes import assign, attributes, is_known
from spmdcache.keys.namespaces import UNBOUND
from spmdcache.keys.origin import package_of
from spmdcache.keys.values import ATOMS, is_ambient

_MOST_OBJECTS = 100_000
_MOST_BYTES = 1 << 26  # of arrays
_MUTABLE = (collections.OrderedDict, dict, list, set, collections.deque, bytearray)
_CODE = (type, types.ModuleType, types.FunctionType)


class Checkpoint:
    """The state before a generation: of its arguments, and of the containers that it captures."""

    def __init__(self, arguments: Iterable[object], probes: Iterable[records.Probe]) -> None:
        self._arguments = _Contents(arguments)
        self._captures = [
            (probe, _Contents([] if probe.kind == "variable" else [probe.holder], deep=False))
            for probe in probes
        ]

    def restore(self, captures: Collection[str], are_arguments_back: Callable[[], bool]) -> bool:
        """Put back the arguments and the captures of these names, or else nothing: then False."""
        changed = [each for each in self._captures if each[0].place.name in captures]
        if {probe.place.name for probe, _ in changed} != {*captures}:
            return False
        before = [self._arguments, *(contents for _, contents in changed)]
        now = _Contents((value for each in before for value in each.values()), deep=False)
        with contextlib.suppress(Exception):
            for each in before:
                each.put_back()
            if are_arguments_back() and all(_is_back(probe) for probe, _ in changed):
                return True
        now.put_back()
        return False


def _is_back(probe: records.Probe) -> bool:
    if probe.kind == "variable":
        return probe.holder.get(probe.key, UNBOUND) is probe.before
    return probe.kind != "object" or bool(probe.before[1]())


class _Contents:
    """What some containers, arrays and plain objects hold now; if `deep`, also those in them."""

    def __init__(self, values: Iterable[object], *, deep: bool = True) -> None:
        self._objects: dict[int, tuple[Any, dict[str, Any], list[Any]]] = {}
        self._arrays: dict[int, tuple[Any, bytes]] = {}
        array_type = getattr(sys.modules.get("numpy"), "ndarray", ())
        room = _MOST_BYTES
        pending: collections.deque[Any] = collections.deque(values)
        while pending and not (deep and len(self._objects) >= _MOST_OBJECTS):
            value = pending.popleft()
            if type(value) in ATOMS or id(value) in self._objects or id(value) in self._arrays:
                continue
            if issubclass(type(value), array_type):
                if value.nbytes <= room and not value.dtype.hasobject:
                    self._arrays[id(value)] = value, value.tobytes()
                    room -= value.nbytes
            elif _is_data(value):
                named, items = attributes(value), _items(value)
                self._objects[id(value)] = value, named, items
                pending += (*named.values(), *items) if deep else ()

    def values(self) -> list[Any]:
        return [each[0] for each in (*self._objects.values(), *self._arrays.values())]

    def put_back(self) -> None:
        for value, named, items in self._objects.values():
            if not _same(_items(value), items):
                _refill(value, items)
            if not _same((now := attributes(value)).values(), named.values()):
                for name in now.keys() - named.keys():
                    object.__delattr__(value, name)
                assign(value, named)
        for array, data in self._arrays.values():
            if array.tobytes() != data:
                array[...] = sys.modules["numpy"].frombuffer(data, array.dtype).reshape(array.shape)


def _is_data(value: object) -> bool:
    """A library's objects are its own business."""
    cls = type(value)
    if issubclass(cls, _CODE) or is_ambient(value):
        return False
    return not is_known(cls) or package_of(cls.__module__) in sys.stdlib_module_names


def _base(value: object) -> Any:
    return next((each for each in (*_MUTABLE, tuple) if issubclass(type(value), each)), None)


def _items(value: Any) -> list[Any]:
    """Of a dict, keys and values by turns."""
    base = _base(value)
    if base is not None and issubclass(base, dict):
        return [each for pair in base.items(value) for each in pair]
    return [*base.__iter__(value)] if base else []


def _refill(value: Any, items: list[Any]) -> None:
    base = _base(value)
    base.clear(value)
    if issubclass(base, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(value, key, item)
    else:
        (base.update if base is set else base.extend)(value, items)


def _same(first: Iterable[object], second: Iterable[object]) -> bool:
    return [*map(id, first)] == [*map(id, second)]
