"""One numbering and operand order for all the UFL forms that have one key."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import ufl.sorting
from ufl import classes
from ufl.core.base_form_operator import BaseFormOperator
from ufl.core.interpolate import Interpolate
from ufl.domain import MeshSequence
from ufl.functionspace import BaseFunctionSpace

from spmdcache.languages.threads import shared_by_threads
from spmdcache.languages.ufl.elements import class_name, is_a
from spmdcache.languages.ufl.graph import Graph, Node, Term
from spmdcache.languages.ufl.releases import other_meshes, rebuilt
from spmdcache.languages.ufl.structure import is_symbolic

# Our indices and labels count from here, so that they never meet those a form compiler draws
# later, and all have as many digits: UFL sorts some operands by repr.
_FIRST_COUNT = 10**12
_compare_by_repr = ufl.sorting._cmp_terminal_by_repr
_is_steady = contextvars.ContextVar("steady_order", default=False)


def canonical_form(form: Any) -> Any:
    """A form, expression or base form, or a tuple of them, rebuilt without a process's history.

    Objects with equal keys give equal results, and so one kernel. Coefficients, constants and
    meshes keep their order, so positions in the kernel hold for `form` too. The result is for
    compiling, not for assembling: it has stand-ins without data in their place, except that
    Firedrake's meshes and functions, which TSFC needs and never names, stay as they are.
    """
    objects = form if isinstance(form, tuple) else (form,)
    for obj in objects:
        if not isinstance(obj, (classes.Expr, classes.BaseForm)) or not is_symbolic(obj):
            raise TypeError(
                f"canonical_form takes UFL forms and expressions, not {class_name(obj)}"
            )
    graph = Graph(objects)
    free = sorted({count for root in graph.roots for count in root.indices})
    meshes = {node.kind for node in graph.nodes.values() if issubclass(node.kind, classes.Mesh)}
    builder = _Builder(_FIRST_COUNT + len(free), keep_meshes=bool(meshes - {classes.Mesh}))
    with steady_order():
        results = tuple(
            builder.build(Term(node, tuple(_FIRST_COUNT + free.index(count) for count in indices)))
            for node, indices in graph.roots
        )
    return results if isinstance(form, tuple) else results[0]


@contextlib.contextmanager
def steady_order() -> Iterator[None]:
    """Have UFL compare mesh ids and counts as numbers, where it compares them as text.

    A form compiler sorts operands again at each pass, with indices that it draws itself, so
    compile inside this block. Other threads are not affected.
    """
    token = _is_steady.set(True)
    try:
        with _comparison_replaced():
            yield
    finally:
        _is_steady.reset(token)


@shared_by_threads
def _comparison_replaced() -> Iterator[None]:
    ufl.sorting._cmp_terminal_by_repr = lambda a, b: (
        _compare(a, b) if _is_steady.get() else _compare_by_repr(a, b)
    )
    yield
    ufl.sorting._cmp_terminal_by_repr = _compare_by_repr


def _compare(a: Any, b: Any) -> int:
    """Order two terminals of one class."""
    if isinstance(a, classes.Constant):
        return int(a.count() > b.count()) - int(a.count() < b.count())
    if not isinstance(a, (classes.GeometricQuantity, classes.Zero)):
        return int(_compare_by_repr(a, b))
    first, second = (
        (obj.ufl_shape, obj.ufl_free_indices, [mesh.ufl_id() for mesh in obj.ufl_domains()])
        for obj in (a, b)
    )
    return (first > second) - (first < second)


class _Builder:
    """Makes UFL objects from a graph alone, so that nothing else can shape them."""

    def __init__(self, next_count: int, *, keep_meshes: bool) -> None:
        self._keep_meshes = keep_meshes
        self._next_count = next_count
        self._bound: dict[Node, range] = {}
        self._built: dict[Term, Any] = {}

    def build(self, root: Term) -> Any:
        stack: list[tuple[Term, list[Term] | None]] = [(root, None)]
        while stack:
            term, children = stack.pop()
            if children is not None:
                parts = [self._built[child] for child in children]
                self._built[term] = _assemble(term, parts, keep_meshes=self._keep_meshes)
            elif term not in self._built:
                children = self._children(term)
                stack.append((term, children))
                stack += [(child, None) for child in children]
        return self._built[root]

    def _children(self, term: Term) -> list[Term]:
        node = term.node
        counts = dict(zip(node.free, term.indices, strict=True))
        if node.bound:
            # One set of names for each node, not each use: what was shared stays shared, and
            # since no node lies within itself, no index shadows another.
            if node not in self._bound:
                self._bound[node] = range(self._next_count, self._next_count + len(node.bound))
                self._next_count += len(node.bound)
            counts.update(zip(node.bound, self._bound[node], strict=True))
        return [Term(child, tuple([counts[s] for s in slots])) for child, slots in node.children]


def _assemble(term: Term, parts: list[Any], *, keep_meshes: bool) -> Any:
    node = term.node
    old = node.sample
    if node.kind is classes.Conj:
        return classes.Conj(*parts)
    if isinstance(old, BaseFormOperator) and not isinstance(old, classes.Derivative):
        return _base_form_operator(old, parts)
    if isinstance(old, classes.Operator):
        return _operator(old, parts[: len(old.ufl_operands)])
    if isinstance(old, classes.MultiIndex):
        return _multi_index(old, term.indices)
    if isinstance(old, classes.Zero) and term.indices:
        pairs = sorted(zip(term.indices, node.extents, strict=True))
        return classes.Zero(old.ufl_shape, *zip(*pairs, strict=True))
    if isinstance(old, (classes.Integral, classes.Form, classes.FormSum, classes.ZeroBaseForm)):
        return _form(old, parts)
    if isinstance(old, (classes.Action, classes.Adjoint)):
        return type(old)(*parts)
    if isinstance(old, classes.Label):
        return classes.Label(_FIRST_COUNT + (node.ordinal or 0))
    if isinstance(old, classes.Constant):
        return classes.Constant(*parts, old.ufl_shape, count=node.ordinal)
    if is_a(old, "firedrake.constant", "Constant"):
        return sys.modules["firedrake.constant"].Constant(
            np.zeros(old.ufl_shape), count=node.ordinal
        )
    return old if keep_meshes else _stand_in(old, node.ordinal, parts)


def _operator(old: Any, operands: list[Any]) -> Any:
    """Rebuild an operator without simplifying it, though alike operands are now one object.

    A conditional would drop its condition, and with it coefficients that have positions.
    """
    if type(old) not in (classes.Conditional, classes.ListTensor):
        return old._ufl_expr_reconstruct_(*operands)
    new = object.__new__(type(old))
    new._initialised = False
    new.__init__(*operands)
    return new


def _base_form_operator(old: Any, parts: list[Any]) -> Any:
    operands, slots = parts[: len(old.ufl_operands)], parts[len(old.ufl_operands) :]
    if isinstance(old, Interpolate):
        return old._ufl_expr_reconstruct_(*operands, v=slots[0])
    space = slots[0].arguments()[0].ufl_function_space()
    return old._ufl_expr_reconstruct_(*operands, function_space=space, argument_slots=tuple(slots))


def _multi_index(old: Any, counts: tuple[int, ...]) -> Any:
    free = dict.fromkeys(index for index in old.indices() if isinstance(index, classes.Index))
    new = dict(zip(free, map(classes.Index, counts), strict=True))
    return classes.MultiIndex(tuple(new.get(index, index) for index in old.indices()))


def _form(old: Any, parts: list[Any]) -> Any:
    if isinstance(old, (classes.Form, classes.ZeroBaseForm)):
        return type(old)(tuple(parts))
    if isinstance(old, classes.FormSum):
        half = len(parts) // 2
        return classes.FormSum(*zip(parts[:half], parts[half:], strict=True))
    integrand, mesh, *others = parts
    types = dict(zip(others, other_meshes(old).values(), strict=True))
    return rebuilt(old, integrand, mesh, types)


def _stand_in(old: Any, ordinal: int | None, parts: list[Any]) -> Any:
    """A mesh numbered by its ordinal, or what lives on meshes, moved to such meshes."""
    if isinstance(old, classes.Mesh):
        mesh = copy.copy(old)  # the constructor would advance this process's count of meshes
        mesh._ufl_id, mesh._ufl_cargo = ordinal, None
        return mesh
    if isinstance(old, MeshSequence):
        return MeshSequence(parts)
    if isinstance(old, BaseFunctionSpace):
        space = classes.DualSpace if old._dual else classes.FunctionSpace
        return space(*parts, old.label())
    if isinstance(old, (classes.Coefficient, classes.Cofunction)):
        return classes.Coefficient(*parts, count=ordinal)
    if isinstance(old, (classes.Argument, classes.Coargument)):
        return classes.Argument(*parts, old.number(), old.part())
    if isinstance(old, classes.Matrix):
        return classes.Matrix(*parts, count=ordinal)
    return type(old)(*parts) if parts else old
