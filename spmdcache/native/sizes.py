"""A loopy kernel's size parameters, worked out from the arrays that it is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import islpy
import pymbolic
from loopy.symbolic import get_dependencies
from pymbolic.primitives import Product, Sum, Variable


def evaluate(size: Any, sizes: Mapping[str, int]) -> int:
    return int(pymbolic.evaluate(size, sizes))


def solve(equations: Sequence[tuple[Any, int]], given: Mapping[str, int]) -> dict[str, int]:
    """Add to `given` each unknown that some `size == value` fixes. Nothing is checked."""
    sizes = dict(given)
    while found := next(filter(None, (_solve_one(*each, sizes) for each in equations)), None):
        sizes |= found
    return sizes


def _solve_one(size: Any, value: int, sizes: Mapping[str, int]) -> dict[str, int] | None:
    unknowns: frozenset[str] = (
        frozenset() if size is None else get_dependencies(size) - sizes.keys()
    )
    if len(unknowns) != 1:
        return None
    (name,) = unknowns
    if _degree(size, name) != 1:
        return None  # n // 4 has four answers, and a guess would compute the wrong thing
    at_zero, at_one = (evaluate(size, {**sizes, name: point}) for point in (0, 1))
    return {name: (value - at_zero) // (at_one - at_zero)} if at_one != at_zero else None


def _degree(size: Any, name: str) -> float:
    """The degree as a polynomial in `name`, infinite if it is none."""
    if name not in get_dependencies(size):
        return 0
    if isinstance(size, (Sum, Product)):
        degrees = [_degree(child, name) for child in size.children]
        return max(degrees) if isinstance(size, Sum) else sum(degrees)
    return 1 if isinstance(size, Variable) else float("inf")


def broken_assumption(assumptions: Any, sizes: Mapping[str, int]) -> str | None:
    """The kernel's assumptions, if these sizes break them: its loops then overrun."""
    rest = assumptions
    for name, (kind, place) in assumptions.get_var_dict().items():
        if name in sizes:
            rest = rest.fix_val(kind, place, islpy.Val(str(sizes[name]), rest.get_ctx()))
    return str(assumptions).partition(":")[2].strip(" }") if rest.is_empty() else None
