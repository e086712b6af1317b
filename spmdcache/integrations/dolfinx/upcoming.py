"""The forms that DOLFINx is about to compile one by one, so that ranks can share the work."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import dolfinx.fem.forms
import ufl

from spmdcache import host

# The arguments of each problem's constructor that hold forms, in the order of compiling.
_PROBLEMS = {
    "LinearProblem.__init__": ("a", "L", "P"),
    "NonlinearProblem.__init__": ("F", "J", "P"),
}

# Lists the forms that have not been told yet, each with its communicator.
_forms: contextvars.ContextVar[Callable[[], list[tuple[Any, Any]]]]
_forms = contextvars.ContextVar("upcoming", default=list)


def announcing(original: Callable[..., Any]) -> Callable[..., Any]:
    """`fem.form`, during which `take` knows all that the call, or its caller, will compile."""
    signature = inspect.signature(original)

    @functools.wraps(original)
    def form(*args: Any, **kwargs: Any) -> Any:
        caller, found = sys._getframe(1), list[list[tuple[Any, Any]]]()

        def upcoming() -> list[tuple[Any, Any]]:
            if not found:
                found.append([])
                with contextlib.suppress(Exception):  # DOLFINx will say what is wrong
                    given = signature.bind(*args, **kwargs).arguments
                    forms = _flat([given["form"], _later(caller, given["form"])])
                    found[0] = [(_comm_of(each, given.get("jit_comm")), each) for each in forms]
            return found[0]

        token = _forms.set(upcoming)
        try:
            return original(*args, **kwargs)
        finally:
            _forms.reset(token)

    return form


def take(comm: Any) -> list[Any]:
    """The upcoming forms of the ranks of `comm`. Each is told once."""
    if comm.size == 1 or len(upcoming := _forms.get()()) < 2:
        return []
    is_ours = [host.are_congruent(comm, other) for other, _ in upcoming]
    ours = [form for (_, form), own in zip(upcoming, is_ours, strict=True) if own]
    upcoming[:] = [pair for pair, own in zip(upcoming, is_ours, strict=True) if not own]
    return ours


def _later(caller: FrameType, first: object) -> list[Any]:
    """If `caller` makes a problem, and `first` is its first form: the others.

    The classes are not patched, since importing `dolfinx.fem.petsc` loads Numba.
    """
    names = _PROBLEMS.get(caller.f_code.co_qualname)
    if not (names and caller.f_globals["__name__"].startswith("dolfinx.")):
        return []
    given = dict(caller.f_locals)
    if given.get(names[0]) is not first:
        return []
    if "J" in names and given["J"] is None:
        given["J"] = dolfinx.fem.forms.derivative_block(first, given["u"])
    return [given.get(name) for name in names[1:]]


def _flat(forms: object) -> Iterator[Any]:
    """Other iterables are left alone: they may be good for one pass only."""
    if isinstance(forms, ufl.Form):
        yield forms
    elif isinstance(forms, (list, tuple)):
        for each in forms:
            yield from _flat(each)


def _comm_of(form: Any, jit_comm: Any) -> Any:
    (domain,) = form.subdomain_data()
    return domain.ufl_cargo().comm if jit_comm is None else jit_comm
