"""Firedrake's own count of the functions and meshes on a communicator, which names them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from firedrake.utils import FIREDRAKE_UID

from spmdcache import host


def _read(comm: Any) -> dict[str, int]:
    return {"uid": comm.Get_attr(FIREDRAKE_UID) or 0}


def _advance(comm: Any, name: str, steps: int) -> None:
    comm.Set_attr(FIREDRAKE_UID, _read(comm)[name] + steps)


def split_now(coefficients: Iterable[Any]) -> None:
    """A function's parts are numbered at their first use, which must not be on one rank alone."""
    for coefficient in coefficients:
        getattr(coefficient, "subfunctions", None)


host.register_counters("firedrake", _read, _advance)
