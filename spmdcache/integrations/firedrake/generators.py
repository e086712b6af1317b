"""What the cached generators of this package have in common."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from spmdcache.calls import Options
from spmdcache.decorator import wrap

_PACKAGES = ("firedrake", "fenics-ufl", "firedrake-fiat", "loopy", "pymbolic", "islpy", "numpy")
_FORMAT = 1  # of the stored results
_IDENTITY = {"format": _FORMAT} | {name: importlib.metadata.version(name) for name in _PACKAGES}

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


def generator(fn: Callable[..., Any], name: str, **options: Any) -> Callable[..., Any]:
    """`fn(comm, ...)`, cached. Its code is identified by the versions of the host's packages."""

    @functools.wraps(fn)
    def generate(*args: Any) -> Any:
        with running_on(None):
            return fn(*args)

    return wrap(generate, Options(name=f"firedrake.{name}", identity=_IDENTITY, **options))
