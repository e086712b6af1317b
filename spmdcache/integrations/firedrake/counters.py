"""Firedrake's own count of the functions and meshes on a communicator, which names them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from firedrake.utils import FIREDRAKE_UID

from spmdcache import host
from spmdcache.integrations.firedrake.releases import counting_comm

_split_early: ContextVar[list[Any] | None] = ContextVar("split_early", default=None)


def _read(comm: Any) -> dict[str, int]:
    return {"uid": counting_comm(comm).Get_attr(FIREDRAKE_UID) or 0}


def _advance(comm: Any, name: str, steps: int) -> None:
    counting_comm(comm).Set_attr(FIREDRAKE_UID, _read(comm)[name] + steps)


def split_now(coefficients: Iterable[Any]) -> None:
    """A function's parts are numbered at their first use, which must not be on one rank alone."""
    early = _split_early.get()
    for coefficient in coefficients:
        if early is not None and "subfunctions" not in getattr(coefficient, "__dict__", ()):
            early.append(coefficient)
        getattr(coefficient, "subfunctions", None)


@contextlib.contextmanager
def splits_taken_back() -> Iterator[None]:
    """For work ahead of time, which a warm run does not do.

    A key has the order in which a form's functions were made, so the program's own first use of a
    part must still be the one that numbers it.
    """
    early: list[Any] = []
    token = _split_early.set(early)
    try:
        yield
    finally:
        _split_early.reset(token)
        for coefficient in early:
            getattr(coefficient, "__dict__", {}).pop("subfunctions", None)


host.register_counters("firedrake", _read, _advance)
