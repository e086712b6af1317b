"""spmdcache's phases in PETSc's `-log_view`, and its settings as `-spmd_*` options.

Nothing here imports PETSc: it is used once the program has loaded and started it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import Any

from spmdcache.settings import Settings

_PHASES = ("agree", "load", "generate", "canonicalize", "store", "broadcast", "compare")
_SWITCHES = ("strict", "frozen")


def phase(name: str) -> contextlib.AbstractContextManager[object]:
    """Times a block on this rank, as the event `SPMD<Name>`."""
    event: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if petsc := _loggable():
        event = _events(petsc)[name]
    return event


def options() -> dict[str, str]:
    """The settings that PETSc's options database gives, as text."""
    if petsc := _loggable():
        _events(petsc)  # now, on all ranks: most phases run on rank 0 alone
    if (petsc := _running()) is None:
        return {}
    database = petsc.Options()
    return {
        name: database.getString(f"spmd_{name}", "") or ("1" if name in _SWITCHES else "")
        for name in Settings._fields
        if database.hasName(f"spmd_{name}")
    }


def _running() -> Any:
    petsc = sys.modules.get("petsc4py.PETSc")
    system = getattr(petsc, "Sys", None)
    return petsc if system and system.isInitialized() and not system.isFinalized() else None


def _loggable() -> Any:
    # PETSc's log is not thread-safe.
    return _running() if threading.current_thread() is threading.main_thread() else None


@functools.cache
def _events(petsc: Any) -> dict[str, Any]:
    """All at once and in one order, so that an event has one number on every rank."""
    kind = petsc.Log.Class("spmdcache")
    return {name: petsc.Log.Event(f"SPMD{name.capitalize()}", kind) for name in _PHASES}
