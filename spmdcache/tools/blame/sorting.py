"""An order for the elements of a set that depends on neither hashes nor addresses."""

from __future__ import annotations

import contextlib
import enum
import itertools
import re
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from spmdcache.keys.collection import cache_by_class
from spmdcache.tools.trials.identity import age

_BUDGET = 120  # of parts looked at in one element
_MACHINE_WORD = 1 << 32  # larger integers are mostly remembered hashes and addresses
_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


def hash_is_fixed(item: Any) -> bool:
    """Whether `item` is known to hash alike in every process: small numbers, tuples of them."""
    if type(item) is tuple:
        return all(map(hash_is_fixed, item))
    return type(item) in (int, bool, float) and abs(item) < _MACHINE_WORD


def in_order(items: list[Any]) -> list[Any]:
    if all(type(item) is str for item in items):
        return sorted(items)
    return sorted(items, key=_sort_key)


def _sort_key(item: object, budget: int = _BUDGET) -> tuple[list[str], list[int]]:
    """Sort by what `item` holds, breadth first, and break ties by the age of its parts.

    Breadth first puts what a constructor set before anything that was filled in later.
    """
    words: list[str] = []
    ages: list[int] = []
    pending = deque([item])
    while pending and len(words) < budget:
        part = pending.popleft()
        word, held = _unpack(part, budget)
        words.append(word)
        pending.extend(itertools.islice(held, budget))
        ages.append(age(part))
    return words, ages


def _unpack(part: Any, budget: int) -> tuple[str, Iterable[object]]:
    """A word for `part`, and the objects it holds."""
    cls = type(part)
    if cls in _ATOMS:
        return hex(part) if cls is int else repr(part), ()
    if issubclass(cls, _NAMED):
        name = getattr(part, "__qualname__", None) or getattr(part, "__name__", "")
        return f"{getattr(part, '__module__', '')}.{name}", ()
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{part._name_}", ()
    if issubclass(cls, (tuple, list)):
        return cls.__name__, part
    if issubclass(cls, (set, frozenset, dict)):
        small = len(part) <= budget // 4
        keys = sorted(_sort_key(each, budget // 8)[0] for each in part) if small else len(part)
        return f"{cls.__name__}{keys}", ()
    state = _state(part, cls)
    return cls.__name__ + (_shown(part) if not state or _has_compiled_repr(cls) else ""), state


def _state(obj: object, cls: type) -> list[object]:
    values = []
    for slot in _slots(cls):
        with contextlib.suppress(AttributeError):
            values.append(slot.__get__(obj))
    with contextlib.suppress(AttributeError):
        values += object.__getattribute__(obj, "__dict__").values()
    return [each for each in values if type(each) is not int or abs(each) < _MACHINE_WORD]


@cache_by_class
def _slots(cls: type) -> list[types.MemberDescriptorType]:
    declaring = (base for base in reversed(cls.__mro__) if "__slots__" in vars(base))
    slots = (slot for base in declaring for slot in vars(base).values())
    return [slot for slot in slots if isinstance(slot, types.MemberDescriptorType)]


def _has_compiled_repr(cls: type) -> bool:
    """If so, its attributes do not hold all its content, as in a subclass of `str`."""
    shows: object = cls.__repr__
    return shows is not object.__repr__ and not isinstance(shows, types.FunctionType)


def _shown(obj: object) -> str:
    try:
        return _ADDRESS.sub("", repr(obj))
    except Exception:  # an object that is still being built
        return ""
