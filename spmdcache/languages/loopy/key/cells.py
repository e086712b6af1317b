"""The array cells that accesses touch, as isl sets.

Every set here has parameters only: the inames, the kernel's integer arguments, and one for
each axis of the array. `intersect` and `subtract` line them up by name.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import islpy as isl
import pymbolic.primitives as p
from loopy.diagnostic import ExpressionToAffineConversionError
from loopy.symbolic import guarded_aff_from_expr

from spmdcache.languages.loopy.key.effects import Access, subexpressions, variables_in
from spmdcache.languages.loopy.key.sets import PARAM, as_parameters, parameter_space

_ARITHMETIC = (p.Variable, p.Sum, p.Product, p.FloorDiv, p.Remainder, str)


def is_arithmetic(expr: Any) -> bool:
    """Whether `expr` has only names, integers, and operators that keep integers whole."""
    return all(
        isinstance(node, (*_ARITHMETIC, tuple)) or is_integer(node) for node in subexpressions(expr)
    )


def is_integer(value: Any) -> bool:
    return hasattr(type(value), "__index__") and not isinstance(value, p.ExpressionNode)


def intersect(a: Any, b: Any) -> Any:
    a = a.align_params(b.get_space())
    return a.intersect(b.align_params(a.get_space()))


def subtract(a: Any, b: Any) -> Any:
    a = a.align_params(b.get_space())
    return a.subtract(b.align_params(a.get_space()))


def project_out(cells: Any, names: Iterable[str]) -> Any:
    """Eliminate these parameters: keep the cells that some value of them gives."""
    for name in names:
        position = cells.find_dim_by_name(PARAM, name)
        if position >= 0:
            cells = cells.project_out(PARAM, position, 1)
    return cells


class Cells:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._constants = frozenset(kernel.get_unwritten_value_args())
        self._known: dict[tuple[Any, frozenset[str]], tuple[Any, bool]] = {}

    def touched(self, access: Access) -> tuple[Any, bool]:
        """Each iteration with the cell it may touch, and whether every axis is exact."""
        key = (access.cell, access.loops)
        if key not in self._known:
            cells, exact = self.iterations(access.loops), access.cell is not None
            for axis, index in enumerate(access.cell or ()):
                offset = self.affine(index, access.loops, less=f"axis {axis}")
                if offset is None:
                    exact = False
                else:
                    cells = intersect(cells, offset.zero_set())
            self._known[key] = cells, exact
        return self._known[key]

    def iterations(self, loops: frozenset[str]) -> Any:
        """The values that these inames take together; a bound that is computed may be any."""
        domain = as_parameters(self._kernel.get_inames_domain(loops)).to_set()
        return project_out(domain, set(domain.get_var_names(PARAM)) - loops - self._constants)

    def has_fixed_bounds(self, loops: frozenset[str]) -> bool:
        params = self._kernel.get_inames_domain(loops).get_var_names(PARAM)
        return self._constants.issuperset(set(params) - self._kernel.all_inames())

    def is_inside(self, index: tuple[Any, ...], shape: Any, loops: frozenset[str]) -> bool:
        """Whether `index` is within `shape` for all values of these inames."""
        if not isinstance(shape, tuple) or len(shape) != len(index):
            return False
        possible = intersect(self.iterations(loops), self._kernel.assumptions.to_set())
        for position, size in zip(index, shape, strict=True):
            for margin in (position, p.Sum((size, p.Product((-1, position)), -1))):
                found = self.affine(margin, loops)
                if found is None or not subtract(possible, found.nonneg_set()).is_empty():
                    return False
        return True

    def affine(self, expr: Any, loops: frozenset[str], less: str | None = None) -> Any:
        """`expr` minus the parameter `less`, as an isl function; `None` if it is not one."""
        if not is_arithmetic(expr) or not variables_in(expr) <= loops | self._constants:
            return None
        return _affine(expr if less is None else p.Sum((expr, p.Product((-1, p.Variable(less))))))


@functools.lru_cache(maxsize=1024)  # the same few indices come up again and again
def _affine(expr: Any) -> Any:
    try:
        space = parameter_space(sorted(variables_in(expr)))
        return isl.PwAff.from_aff(guarded_aff_from_expr(space, expr, frozenset()))
    except ExpressionToAffineConversionError:
        return None
