"""Which operands may change places without changing a bit.

loopy prints a sum within a sum, or a product within a product, without parentheses: both
`x + (a + b)` and `(x + a) + b` become `x + a + b`. It does so through substitution rules, casts
and squares, and a reduction becomes `acc + a + b`. So only the first two operands of the whole
printed chain commute, and that is decided for each place in which a term ends up.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p
from loopy import symbolic
from loopy.library import reduction
from loopy.types import NumpyType

from spmdcache.canonical.loopy.style import Style
from spmdcache.canonical.loopy.terms import BITWISE, LOGICAL, Term, is_minus_one
from spmdcache.keys.loopy.cells import Cells
from spmdcache.keys.loopy.effects import Functions, variables_in

_SUM, _PRODUCT, _BITS = "sum", "product", "bits"
_ANY = frozenset({_SUM, _PRODUCT, _BITS})
_NONE: frozenset[str] = frozenset()
# These get Python's precedence in C text, so their grouping is not always the tree's.
_FAMILY = {p.Sum: _SUM, p.Product: _PRODUCT, p.Comparison: _BITS} | dict.fromkeys(BITWISE, _BITS)
_ACCUMULATOR = {
    reduction.SumReductionOperation: frozenset({_SUM}),
    reduction.ProductReductionOperation: frozenset({_PRODUCT}),
    reduction.MaxReductionOperation: _NONE,
    reduction.MinReductionOperation: _NONE,
}
_MIRRORED = {">": "<", ">=": "<="}
_DIVISIONS = (p.Quotient, p.FloorDiv, p.Remainder)
_HARMLESS = frozenset({*_FAMILY, *LOGICAL, tuple, p.LogicalNot, p.BitwiseNot, p.If, p.Call})


class _Use(NamedTuple):
    """A term where it ends up: with the arguments of the rule that it is part of."""

    term: Term
    arguments: tuple[_Use, ...] = ()

    def parts(self) -> list[_Use]:
        return [_Use(part, self.arguments) for part in self.term.parts or ()]


class Operands:
    def __init__(
        self, kernel: Any, rules: Mapping[str, Term], functions: Functions, style: Style
    ) -> None:
        self._kernel = kernel
        self._rules = rules
        self._functions = functions
        self._reassociate = style.reassociate
        self._variables = {**kernel.arg_dict, **kernel.temporary_variables}
        self._cells = Cells(kernel)
        self._used: set[str] = set()
        self._has_effects = self._has_unsigned = self._signs_are_exact = False

    def release(self, roots: list[Term]) -> None:
        """Set `free` in `roots` and in the rules, and turn `a > b` into `b < a`."""
        terms = [term for root in (*roots, *self._rules.values()) for term in root.walk()]
        self._survey(terms)
        operators = [t for t in terms if type(t.expr) in _FAMILY or type(t.expr) in LOGICAL]
        self._visit_all(roots)
        while [term for term in operators if _lift_sign(term)]:  # which may free other operands
            for term in operators:
                term.free = None
            self._visit_all(roots)
        for term in operators:
            _settle(term)

    def _visit_all(self, roots: list[Term]) -> None:
        for root in roots:
            self._visit(_Use(root), _NONE)
        for name in self._rules.keys() - self._used:
            self._visit(_Use(self._rules[name]), _NONE)

    def _survey(self, terms: list[Term]) -> None:
        self._has_effects = any(self._is_impure(term.expr) for term in terms)
        dtypes = {v.dtype.dtype for v in self._variables.values() if isinstance(v.dtype, NumpyType)}
        dtypes |= {t.expr.dtype for t in terms if isinstance(t.expr, np.generic)}
        dtypes |= {t.expr.type.dtype for t in terms if type(t.expr) is symbolic.TypeCast}
        names = {dtype.name for dtype in dtypes}
        self._has_unsigned = any(dtype.kind == "u" for dtype in dtypes)
        # `-1 * a` converts `a` to the type of the -1. That rounds only in mixed precision.
        mixed = names & {"float32", "complex64"} and names & {"float64", "complex128", "int64"}
        self._signs_are_exact = not mixed and not self._has_unsigned

    def _visit(self, use: _Use, behind: frozenset[str]) -> None:
        """`behind` names the chains in which this term is printed after other operands."""
        use = self._resolve(use)
        term, parts = use.term, use.parts()
        cls = type(term.expr)
        if not parts:
            return
        if _is_transparent(term) or self._is_power(use, 1):
            contexts = [behind] * len(parts)
        elif cls in _FAMILY or cls in LOGICAL:
            free = self._free(use, behind)
            term.free = free if term.free is None else min(term.free, free)
            contexts = self._chain_contexts(use, behind)
        elif cls is symbolic.Reduction:
            contexts = [_ACCUMULATOR.get(type(term.expr.operation), _ANY)] * len(parts)
        else:
            contexts = [frozenset({_PRODUCT}) if self._is_power(use, 2) else _NONE] * len(parts)
        for part, context in zip(parts, contexts, strict=True):
            self._visit(part, context)

    def _chain_contexts(self, use: _Use, behind: frozenset[str]) -> list[frozenset[str]]:
        parts, family = use.parts(), _FAMILY.get(type(use.term.expr))
        if family is None or self._is_exact(use.term):
            return [_NONE] * len(parts)
        contexts = [frozenset({family})] * len(parts)
        if family == _BITS or family in behind:
            return contexts
        contexts[0] = _NONE
        if family == _PRODUCT and self._signs_are_exact and is_minus_one(parts[0].term.expr):
            contexts[1] = _NONE
        return contexts

    def _free(self, use: _Use, behind: frozenset[str]) -> int:
        parts, family = use.parts(), _FAMILY.get(type(use.term.expr))
        if self._has_effects and any(self._is_impure(u.term.expr) for u in self._expand(use)):
            return 0
        if family is None:
            return len(parts) if all(map(self._is_safe, self._expand(use))) else 0
        if self._is_exact(use.term) or (self._reassociate and family != _BITS):
            return len(parts)
        if family in behind or any(self._joins(part, family) for part in parts[:2]):
            return 0
        has_sign = family == _PRODUCT and is_minus_one(parts[0].term.expr)
        if has_sign and self._signs_are_exact and parts[2:] and not self._joins(parts[2], family):
            return 3
        return 2

    def _is_exact(self, term: Term) -> bool:
        return term.is_index and not self._has_unsigned

    def _joins(self, use: _Use, family: str) -> bool:
        """Whether `use` may be printed as several operands of a chain of this family."""
        use = self._resolve(use)
        expr, parts = use.term.expr, use.parts()
        if _is_transparent(use.term) or self._is_power(use, 1):
            return any(self._joins(part, family) for part in parts)
        if _FAMILY.get(type(expr)) == family:
            return not (family == _PRODUCT and self._is_negated_factor(parts))
        if isinstance(expr, p.Variable) and expr.name not in self._variables:
            # A macro, or an iname that is replaced by its value, may be any expression.
            iname = self._kernel.inames.get(expr.name)
            return not isinstance(use.term.symbol, int) and (iname is None or bool(iname.tags))
        if type(expr) is p.Call:
            return str(getattr(expr.function, "name", "")).startswith("indexof")
        if isinstance(expr, (complex, np.complexfloating)):
            return True
        return family == _PRODUCT and self._is_power(use, 2)

    def _is_power(self, use: _Use, exponent: int) -> bool:
        if type(use.term.expr) is not p.Power:
            return False
        value = self._resolve(use.parts()[1]).term.expr
        return bool(p.is_constant(value) and value == exponent)

    def _is_negated_factor(self, parts: list[_Use]) -> bool:
        """Whether these are `-1 * x`, which rounds like `x` wherever it stands."""
        is_negation = len(parts) == 2 and is_minus_one(parts[0].term.expr)
        return is_negation and self._signs_are_exact and not self._joins(parts[1], _PRODUCT)

    def _is_safe(self, use: _Use) -> bool:
        """Whether this node may be evaluated even where a short circuit would skip it."""
        expr = use.term.expr
        if type(expr) is p.Subscript:
            plain = not any(isinstance(term.symbol, int) for term in use.term.walk())
            array = self._variables.get(getattr(expr.aggregate, "name", None))
            loops = self._kernel.all_inames() & variables_in(expr.index)
            shape = getattr(array, "shape", None)
            return plain and self._cells.is_inside(expr.index_tuple, shape, loops)
        if type(expr) in _DIVISIONS:
            divisor = expr.denominator
            return isinstance(divisor, (int, float, np.integer, np.floating)) and bool(divisor >= 1)
        return use.term.parts is None or type(expr) in _HARMLESS

    def _is_impure(self, expr: Any) -> bool:
        if type(expr) is not p.Call or getattr(expr.function, "name", None) in self._rules:
            return False
        return not self._functions.is_pure(expr.function)

    def _expand(self, use: _Use) -> Iterator[_Use]:
        stack = [use]
        while stack:
            use = self._resolve(stack.pop())
            yield use
            stack.extend(use.parts())

    def _resolve(self, use: _Use) -> _Use:
        """What loopy puts in the place of a rule's invocation or of its argument."""
        term = use.term
        if isinstance(term.symbol, int):
            return self._resolve(use.arguments[term.symbol]) if use.arguments else use
        is_call = type(term.expr) is p.Call
        name = term.expr.function if is_call else term.expr
        if not isinstance(name, p.Variable) or name.name not in self._rules:
            return use
        self._used.add(name.name)
        arguments = tuple(use.parts()[1].parts()) if is_call else ()
        return self._resolve(_Use(self._rules[name.name], arguments))


def _lift_sign(term: Term) -> bool:
    """Turn `a * -1` into `-1 * a` where they commute, and say whether that was done."""
    if type(term.expr) is not p.Product or term.free != 2 or term.parts is None:
        return False
    first, second = term.parts[:2]
    if is_minus_one(first.expr) or not is_minus_one(second.expr):
        return False
    term.parts[:2] = second, first
    return True


def _settle(term: Term) -> None:
    """Fix the orders that do not depend on names, so that `free` says the same in any place."""
    if term.parts is None or term.free != 2:
        return
    if type(term.expr) is p.Comparison:
        left, right, operator = term.parts
        if operator.expr in _MIRRORED:
            term.parts = [right, left, Term(_MIRRORED[operator.expr])]
        term.free = 2 if operator.expr in ("==", "!=") else 0
    elif type(term.expr) is p.Product and is_minus_one(term.parts[0].expr):
        term.free = 0


def _is_transparent(term: Term) -> bool:
    """Whether loopy may print just this node's operand."""
    cls, parts = type(term.expr), term.parts or []
    alone = len(parts) == 1 and cls in (*_FAMILY, *LOGICAL, p.Min, p.Max)
    return alone or cls in (tuple, symbolic.TypeCast, symbolic.TypeAnnotation)
