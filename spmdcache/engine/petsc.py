"""The plug-in that a program gets by having imported PETSc."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from typing import Any

from spmdcache.settings import parse

_UNTIMED = contextlib.nullcontext()


@functools.cache
def _plug_in() -> Any:
    return importlib.import_module("spmdcache.integrations.petsc")


def is_timed() -> bool:
    """Whether PETSc is keeping a log, as for `-log_view`."""
    log = getattr(sys.modules.get("petsc4py.PETSc"), "Log", None)
    return log is not None and bool(log.isActive())


def phase(name: str) -> contextlib.AbstractContextManager[object]:
    """Shows a block in `-log_view`."""
    return _plug_in().phase(name) if is_timed() else _UNTIMED


def options() -> dict[str, Any]:
    """The settings given as PETSc options, such as `-spmd_strict`."""
    texts = _plug_in().options() if "petsc4py.PETSc" in sys.modules else {}
    return {name: parse(name, text, f"-spmd_{name}") for name, text in texts.items()}
