"""Taking back what an announced call did to its arguments: the program has yet to make it."""

from __future__ import annotations

import collections
import contextlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from spmdcache.keys.attributes import assign, attributes, is_known
from spmdcache.keys.origin import package_of
from spmdcache.keys.values import ATOMS, is_ambient

_MOST_OBJECTS = 100_000
_MOST_BYTES = 1 << 26  # of arrays
_MUTABLE = (collections.OrderedDict, dict, list, set, collections.deque, bytearray)
_CODE = (type, types.ModuleType, types.FunctionType)


class Checkpoint:
    """What the containers, arrays and plain objects that some values lead to hold now."""

    def __init__(self, values: Iterable[object]) -> None:
        self._objects: dict[int, tuple[Any, dict[str, Any], list[Any]]] = {}
        self._arrays: dict[int, tuple[Any, bytes]] = {}
        array_type, room = getattr(sys.modules.get("numpy"), "ndarray", ()), _MOST_BYTES
        pending: collections.deque[Any] = collections.deque(values)
        while pending and len(self._objects) < _MOST_OBJECTS:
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
                pending += (*named.values(), *items)

    def restore(self, is_enough: Callable[[], bool]) -> bool:
        """Put it all back. If that is not enough, change nothing, and return False."""
        now = Checkpoint(each[0] for each in (*self._objects.values(), *self._arrays.values()))
        with contextlib.suppress(Exception):
            self._put_back()
            if is_enough():
                return True
        now._put_back()
        return False

    def _put_back(self) -> None:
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
