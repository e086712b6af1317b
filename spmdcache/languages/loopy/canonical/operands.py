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
from loopy.target.c import CFamilyTarget
from loopy.target.opencl import OpenCLTarget
from loopy.types import NumpyType

from spmdcache.languages.loopy.canonical.style import Style
from spmdcache.languages.loopy.canonical.terms import BITWISE, LOGICAL, Term, group, is_minus_one
from spmdcache.languages.loopy.key.cells import Cells
from spmdcache.languages.loopy.key.effects import Functions, variables_in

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
_ORDINARY = frozenset({"bool", "int32", "int64", "float32", "float64", "complex128"})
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
        self._has_effects = self._has_unsigned = False
        self._signs_are_exact = self._grouping_is_lost = False
        self._may_fuse = self._type_follows_order = False

    def release(self, roots: list[Term]) -> None:
        """Flatten chains and set `free`, in `roots` and in the rules. Turn `a > b` into `b < a`."""
        everything = group([*roots, *self._rules.values()])
        self._survey(list(everything.walk()))
        operators = []
        for term in everything.walk():
            if type(term.expr) in _FAMILY or type(term.expr) in LOGICAL:
                operators.append(term)
                if self._may_flatten(term):
                    _flatten(term)
        for root in roots:
            self._visit(_Use(root), _NONE)
        for term in operators:
            if term.free is None:  # in a rule, or an argument of one, that nothing uses
                self._visit(_Use(term), _NONE)
        for term in operators:
            if type(term.expr) is p.Comparison and term.free:
                _mirror(term)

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
        # Among other types, the one that loopy infers for a chain depends on its grouping.
        has_literal = any(type(term.expr) is complex for term in terms)
        ordinary = names <= _ORDINARY and not has_literal
        # loopy takes float32 with int32 for float32, but complex64 with int32 for complex128.
        self._type_follows_order = has_literal or not names.isdisjoint({"complex64", "float16"})
        # For OpenCL, it regroups complex arithmetic, and fuses the first product of a sum.
        untyped = any(not isinstance(arg.dtype, NumpyType) for arg in self._kernel.args)
        may_be_complex = untyped or has_literal or any(dtype.kind == "c" for dtype in dtypes)
        target = self._kernel.target
        self._may_fuse = may_be_complex and isinstance(target, OpenCLTarget)
        self._grouping_is_lost = ordinary and not self._may_fuse and _drops_parentheses(target)

    def _may_flatten(self, term: Term) -> bool:
        if type(term.expr) in (p.Sum, p.Product):
            return self._grouping_is_lost or self._reassociate or self._is_exact(term)
        return type(term.expr) in LOGICAL

    def _visit(self, use: _Use, behind: frozenset[str]) -> None:
        """Mark the operands that commute. This term follows others in the chains `behind`."""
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
        count = 2
        signs = [is_minus_one(part.term.expr) for part in parts]
        may_change_type = self._type_follows_order and signs.count(False) > 2
        if family != _BITS and (self._may_fuse or may_change_type):
            return 0
        if family == _PRODUCT and self._signs_are_exact and any(signs[:2]):
            # A change of sign rounds nothing, so the first two other factors are the pair.
            factors = [place for place, is_sign in enumerate(signs) if not is_sign]
            count = factors[1] + 1 if factors[1:] else len(parts)
        is_whole = family not in behind and not any(self._joins(u, family) for u in parts[:count])
        return count if is_whole else 0

    def _is_exact(self, term: Term) -> bool:
        return term.is_index and not self._has_unsigned

    def _joins(self, use: _Use, family: str) -> bool:
        """Whether `use` may be printed as several operands of a chain of this family."""
        use = self._resolve(use)
        expr, parts = use.term.expr, use.parts()
        if _is_transparent(use.term) or self._is_power(use, 1):
            return any(self._joins(part, family) for part in parts)
        if _FAMILY.get(type(expr)) == family:
            return True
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
        arguments = tuple(use.parts()[1].parts()) if is_call else ()
        return self._resolve(_Use(self._rules[name.name], arguments))


def _drops_parentheses(target: Any) -> bool:
    if not isinstance(target, CFamilyTarget):
        return False
    printer = target.get_device_ast_builder().get_c_expression_to_code_mapper()
    a = p.Variable("a")
    return not any("(" in printer(cls((a, cls((a, a)))), 0) for cls in (p.Sum, p.Product))


def _flatten(term: Term) -> None:
    waiting, term.parts = (term.parts or [])[::-1], []
    while waiting:
        part = waiting.pop()
        if type(part.expr) is type(term.expr) and part.parts:
            waiting += part.parts[::-1]
        else:
            term.parts.append(part)


def _mirror(comparison: Term) -> None:
    left, right, operator = comparison.parts or []
    if operator.expr in _MIRRORED:
        comparison.parts = [right, left, Term(_MIRRORED[operator.expr])]
    comparison.free = 2 if operator.expr in ("==", "!=") else 0


def _is_transparent(term: Term) -> bool:
    """Whether loopy may print just this node's operand."""
    cls, parts = type(term.expr), term.parts or []
    alone = len(parts) == 1 and cls in (*_FAMILY, *LOGICAL, p.Min, p.Max)
    return alone or cls in (tuple, symbolic.TypeCast, symbolic.TypeAnnotation)
