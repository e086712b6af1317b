"""spmdcache's phases in PETSc's `-log_view`, and its settings as `-spmd_*` options.

Nothing here imports PETSc: it is used once the program has loaded and started it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterable
from typing import Any

from spmdcache import host

MODULE = "petsc4py.PETSc"
_SWITCHES = ("strict", "frozen")


class Log:
    """Times each phase on this rank, as the event `SPMD<Name>`."""

    def is_active(self) -> bool:
        log = getattr(sys.modules.get(MODULE), "Log", None)
        return log is not None and bool(log.isActive())

    def phase(self, name: str) -> contextlib.AbstractContextManager[object]:
        petsc = _loggable()
        return _events(petsc)[name] if petsc else contextlib.nullcontext()


def options(names: Iterable[str]) -> dict[str, str]:
    """The settings that PETSc's options database gives, as text."""
    if petsc := _loggable():
        _events(petsc)  # now, on all ranks: most phases run on rank 0 alone
    if (petsc := _running()) is None:
        return {}
    database = petsc.Options()
    return {
        name: database.getString(f"spmd_{name}", "") or ("1" if name in _SWITCHES else "")
        for name in names
        if database.hasName(f"spmd_{name}")
    }


def is_destroyed(obj: object) -> bool:
    """Reading `.comm` from such an object would crash."""
    return getattr(obj, "handle", None) == 0


def _running() -> Any:
    petsc = sys.modules.get(MODULE)
    system = getattr(petsc, "Sys", None)
    return petsc if system and system.isInitialized() and not system.isFinalized() else None


def _loggable() -> Any:
    # PETSc's log is not thread-safe.
    return _running() if threading.current_thread() is threading.main_thread() else None


@functools.cache
def _events(petsc: Any) -> dict[str, Any]:
    """All at once and in one order, so that an event has one number on every rank."""
    kind = petsc.Log.Class("spmdcache")
    return {name: petsc.Log.Event(f"SPMD{name.capitalize()}", kind) for name in host.PHASES}
