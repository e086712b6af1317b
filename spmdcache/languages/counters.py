"""The global counters from which frameworks number and name their objects."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

Counts = dict[tuple[str, str], int]  # by the name that a counter was registered under, and its own

_Read = Callable[[Any], Mapping[str, int]]
_Advance = Callable[[Any, str, int], None]

_registered: dict[str, tuple[_Read, _Advance]] = {}


def register_counters(name: str, read: _Read, advance: _Advance) -> None:
    """Keep counters level between ranks, though one rank alone runs a generator.

    `read(comm)` returns each counter's value by name, and `advance(comm, counter, steps)` moves
    one on. `comm` is the cached call's mpi4py communicator. Neither may communicate. Call this on
    all ranks; a second call with this `name` replaces the first.
    """
    if not (isinstance(name, str) and callable(read) and callable(advance)):
        raise TypeError("register_counters takes a name, read(comm) and advance(comm, name, steps)")
    _registered[name] = (read, advance)


def read(comm: Any) -> Counts:
    return {
        (owner, name): value
        for owner, (values, _) in tuple(_registered.items())
        for name, value in values(comm).items()
    }


def advance(comm: Any, steps: Counts) -> None:
    """Counters that this rank does not know belong to a package that only the generator uses."""
    for (owner, name), count in steps.items():
        if count > 0 and owner in _registered:
            _registered[owner][1](comm, name, count)


def _read_ufl(comm: Any) -> Mapping[str, int]:
    if "ufl.utils.counted" not in sys.modules:
        return {}
    from spmdcache.languages.ufl import numbering

    return numbering.read()


def _advance_ufl(comm: Any, name: str, steps: int) -> None:
    if "ufl.utils.counted" in sys.modules:
        from spmdcache.languages.ufl import numbering

        numbering.advance(name, steps)


register_counters("ufl", _read_ufl, _advance_ufl)
