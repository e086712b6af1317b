"""UFL's counters of coefficients, constants, indices, labels and meshes."""

from __future__ import annotations

import collections
import itertools
from typing import Any

from ufl.domain import AbstractDomain
from ufl.utils.counted import Counted

_ID = "_ufl_global_id"


def _classes() -> dict[str, Any]:
    """Those that may hold a counter, by name. Bases come last: their counters are inherited."""
    found = [AbstractDomain, Counted]
    for cls in found:
        found += type.__subclasses__(cls)
    return {f"{cls.__module__}.{cls.__qualname__}": cls for cls in reversed(found)}


def read() -> dict[str, int]:
    values = {}
    for name, cls in _classes().items():
        if _ID in vars(cls):
            values[name] = vars(cls)[_ID]
        elif (counter := vars(cls).get("_counter")) is not None:
            values[name] = int(repr(counter).removeprefix("count(").removesuffix(")"))
    return values


def advance(name: str, steps: int) -> None:
    cls = _classes().get(name)
    if cls is None:
        return
    if _ID in vars(cls):
        setattr(cls, _ID, getattr(cls, _ID) + steps)
        return
    if cls._counter is None:  # UFL makes it at its first use
        cls._counter = itertools.count()
    collections.deque(itertools.islice(cls._counter, steps), maxlen=0)
