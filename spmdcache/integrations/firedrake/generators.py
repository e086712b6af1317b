"""What the cached generators of this package have in common."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from pyop2 import datatypes

from spmdcache import host

_PACKAGES = ("firedrake", "fenics-ufl", "firedrake-fiat", "loopy", "pymbolic", "islpy", "numpy")
_SOURCES = ("firedrake", "pyop2", "tsfc", "ufl", "FIAT", "finat", "gem", "loopy", "pymbolic")
_FORMAT = 1  # of the stored results
_IDENTITY = {
    "format": _FORMAT,
    # Builds of one release share our cache, and write PETSc's types into their code.
    "types": f"{np.dtype(datatypes.IntType)} {np.dtype(datatypes.ScalarType)}",
    **{name: importlib.metadata.version(name) for name in _PACKAGES},
    **host.snapshots(*_PACKAGES),
    "checkouts": host.checkouts(*_SOURCES),
}
_ATOMS = frozenset(
    {str, int, float, bool, type(None), np.int64, np.float64}
    | {type(np.dtype(float)), type(np.dtype(complex))}
)

# TSFC and loopy take no communicator. While every rank of one runs the same code, it is here.
together: ContextVar[Any] = ContextVar("together", default=None)


@contextlib.contextmanager
def running_on(comm: Any) -> Iterator[None]:
    """State that all ranks of `comm` run this block; with `None`, that this one may be alone."""
    token = together.set(comm)
    try:
        yield
    finally:
        together.reset(token)


def abridged(value: Any) -> Any:
    """Stands for `value` in a key: its `repr` if that says it all, which is quicker to digest."""
    return repr(value) if _is_plain(value) else (value,)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain((*value, *value.values()))
    if type(value) in (tuple, list):
        return _ATOMS.issuperset(map(type, value)) or all(map(_is_plain, value))
    return type(value) in _ATOMS


def generator(fn: Callable[..., Any], name: str, **options: Any) -> Callable[..., Any]:
    """`fn(comm, ...)`, cached. Its code is identified by the host's packages."""

    @functools.wraps(fn)
    def generate(*args: Any) -> Any:
        with running_on(None):
            return fn(*args)

    return host.step(generate, name=f"firedrake.{name}", identity=_IDENTITY, **options)
