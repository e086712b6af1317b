"""Gives objects that hash by address a hash that the seed decides, as if it were their address.

Real addresses slip by a few blocks from run to run, with every timing and temporary name.
The order in which the instances of one class are first hashed does not.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

from spmdcache.tools.trials.builtin_types import replace


class _Hashed(NamedTuple):
    hash: int
    age: int
    # Tells whether the address is still this object's. Without one, a later object may
    # inherit the entry, which is a valid hash all the same.
    reference: Callable[[], object] | None


_by_address: dict[int, _Hashed] = {}


def seed_hashes() -> None:
    """Give seeded hashes to the classes that are made from now on, and to their instances."""
    # Whatever exists already may sit in a dict, under the hash that it had.
    old_classes = {id(cls): cls for cls in _subclasses(object)}
    address_hash = object.__hash__
    lock = threading.RLock()
    counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __hash__(obj: object) -> int:
        known = _by_address.get(id(obj))
        if known is None or (known.reference is not None and known.reference() is not obj):
            with lock:  # two threads must not give one object two hashes
                if _by_address.get(id(obj)) is known:
                    _by_address[id(obj)] = assign_hash(obj)
            known = _by_address[id(obj)]
        return known.hash

    def assign_hash(obj: object) -> _Hashed:
        cls = type(obj)
        family = obj if issubclass(cls, type) else cls
        name = vars(type)["__name__"].__get__(family)
        age = next(counters[name])
        reference: Callable[[], object] | None = None
        if cls.__weakrefoffset__:
            reference = weakref.ref(obj)
        elif cls is object:  # holds nothing, so keeping it alive changes nothing
            reference = itertools.repeat(obj).__next__
        keeps_its_hash = id(family) in old_classes or issubclass(cls, ModuleType)
        return _Hashed(address_hash(obj) if keeps_its_hash else hash((name, age)), age, reference)

    replace(object, "__hash__", __hash__)


def age(obj: object) -> int:
    """How many of its class were hashed before `obj`; -1 if it was not hashed by identity."""
    known = _by_address.get(id(obj))
    return known.age if known and known.reference and known.reference() is obj else -1


def _subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclass: type
    for subclass in type.__subclasses__(cls):
        yield from _subclasses(subclass)
