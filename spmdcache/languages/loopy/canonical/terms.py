"""Expressions as trees that can be ordered and rebuilt.

pymbolic shares equal subtrees or not as chance has it, while an operand's freedom depends on
its place. So every occurrence gets a `Term` of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pymbolic.primitives as p
from loopy import symbolic

from spmdcache.languages.loopy.canonical.style import NotUnderstood, Style
from spmdcache.languages.loopy.key.effects import children
from spmdcache.languages.loopy.key.encoding import Encoder
from spmdcache.languages.loopy.key.refinement import Graph
from spmdcache.languages.loopy.key.text import shortened

LOGICAL = frozenset({p.LogicalAnd, p.LogicalOr})
BITWISE = frozenset({p.BitwiseAnd, p.BitwiseOr, p.BitwiseXor})
_CHAINS = LOGICAL | BITWISE | {p.Sum, p.Product, p.Min, p.Max}
_INDEX_ARITHMETIC = frozenset({tuple, p.Sum, p.Product, p.FloorDiv, p.Remainder})
_VARIABLES = frozenset({p.Variable, symbolic.TaggedVariable})
_LEAVES = frozenset({p.NaN, symbolic.GroupHardwareAxisIndex, symbolic.LocalHardwareAxisIndex})
# Nodes that hold names only as variables, and are rebuilt from their fields in order.
_PLAIN = _CHAINS | {
    *(tuple, p.Quotient, p.FloorDiv, p.Remainder, p.Power, p.LeftShift, p.RightShift, p.If),
    *(p.BitwiseNot, p.LogicalNot, p.Lookup, symbolic.TypeCast, symbolic.TypeAnnotation),
    *(symbolic.LinearSubscript, symbolic.SubArrayRef),
}

Symbol = str | int  # a name that will change, or the position of a rule's argument


@dataclasses.dataclass(eq=False, slots=True)
class Term:
    expr: Any
    parts: list[Term] | None = None  # `None` for a leaf
    symbol: Symbol | None = None
    is_index: bool = False  # integer arithmetic in a subscript, exact in any order
    free: int | None = None  # this many leading parts may come in any order
    shape: str = ""  # the term without the names that will change
    node: int | None = None  # in the graph, if it holds such names

    def walk(self) -> Iterator[Term]:
        stack = [self]
        while stack:
            term = stack.pop()
            yield term
            stack.extend(reversed(term.parts or ()))


def is_minus_one(expr: Any) -> bool:
    return isinstance(expr, (int, float, np.floating)) and bool(expr == -1)


def group(parts: Iterable[Term], *, ordered: bool = True) -> Term:
    items = list(parts)
    return Term((), items, free=0 if ordered else len(items))


class Reader:
    """Makes terms. `symbols` are the names that will change; `callees` have changed already."""

    def __init__(
        self,
        symbols: Collection[str],
        rules: Collection[str],
        callees: Mapping[str, str],
        style: Style,
    ) -> None:
        self._symbols = symbols
        self._rules = rules
        self._callees = callees
        self._style = style

    def names(self, names: Iterable[str], *, ordered: bool = False) -> Term:
        return group((self.read(p.Variable(name)) for name in names), ordered=ordered)

    def read(self, expr: Any, formals: Sequence[str] = (), is_index: bool = False) -> Term:
        cls = type(expr)
        if cls in _VARIABLES:
            if expr.name in formals:
                return Term(expr, symbol=formals.index(expr.name))
            return Term(expr, symbol=expr.name if expr.name in self._symbols else None)
        if cls in _PLAIN:
            is_index = is_index and cls in _INDEX_ARITHMETIC
            operands = expr.children if cls in _CHAINS else children(expr)
            parts = [self.read(part, formals, is_index) for part in operands]
            return Term(expr, parts, is_index=is_index)
        if cls in _LEAVES or not isinstance(expr, (p.ExpressionNode, Collection)) or cls is str:
            number = self._style.number
            return Term(number(expr) if number and p.is_constant(expr) else expr)
        return Term(expr, self._special_parts(expr, formals))

    def _special_parts(self, expr: Any, formals: Sequence[str]) -> list[Term]:
        cls = type(expr)
        if cls is p.Subscript:
            return [self.read(expr.aggregate, formals), self.read(expr.index_tuple, formals, True)]
        if cls is p.Comparison:
            return [self.read(part, formals) for part in (expr.left, expr.right, expr.operator)]
        if cls is p.Call:
            return [self._function(expr.function, formals), self.read(expr.parameters, formals)]
        if cls is symbolic.Reduction and expr.inames and set(expr.inames).isdisjoint(formals):
            body = self.read(expr.expr, formals)
            return [
                Term(expr.operation),
                self.names(expr.inames),
                body,
                Term(expr.allow_simultaneous),
            ]
        raise NotUnderstood(cls.__name__)

    def _function(self, function: Any, formals: Sequence[str]) -> Term:
        """Read a function's name apart from variables: a temporary may be called `abs`."""
        name: Any = getattr(function, "name", None)
        if name in formals:
            raise NotUnderstood(f"a rule calls its argument {name}")
        if name in self._rules:
            return self.read(function)
        if name in self._callees:
            return Term(type(function)(self._callees[name]))
        return Term(function)


def enter(term: Term, graph: Graph, nodes: Mapping[str, int], encoder: Encoder) -> None:
    """Give `term` its shape, and a node in `graph` if any of the symbols in `nodes` is in it."""
    if term.parts is None:
        if term.symbol is None:
            term.shape = encoder.text(term.expr)
            return
        term.node = nodes[term.symbol] if isinstance(term.symbol, str) else None
        position = "" if term.node is not None else term.symbol
        term.shape = f"${position}{encoder.text(getattr(term.expr, 'tags', None))}"
        return
    for part in term.parts:
        enter(part, graph, nodes, encoder)
    free = term.free or 0
    shapes = [part.shape for part in term.parts]
    shapes[:free] = sorted(shapes[:free])
    term.shape = shortened(f"{type(term.expr).__name__}{free}({','.join(shapes)})")
    for place, part in enumerate(term.parts):
        if part.node is not None:
            if term.node is None:
                term.node = graph.node("term " + term.shape)
            graph.edge(term.node, part.shape if place < free else str(place), part.node)


def arrange(root: Term, positions: Sequence[int]) -> None:
    """Put free operands in order: a sign first, then by shape, then by how names are used."""

    def key(part: Term) -> tuple[bool, str, int]:
        return (
            not is_minus_one(part.expr),
            part.shape,
            0 if part.node is None else positions[part.node],
        )

    for term in root.walk():
        if term.parts and term.free:
            term.parts[: term.free] = sorted(term.parts[: term.free], key=key)


def rebuild(term: Term, names: Mapping[Symbol, str]) -> Any:
    cls = type(term.expr)
    if term.parts is None:
        if term.symbol is None:
            return term.expr
        return cls(names[term.symbol], *children(term.expr)[1:])
    parts = tuple([rebuild(part, names) for part in term.parts])
    if cls is tuple:
        return parts
    if cls is p.Comparison:
        return cls(parts[0], parts[2], parts[1])
    return cls(parts) if cls in _CHAINS else cls(*parts)
