"""Translation units: each kernel in its canonical form, and private callees renamed."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p

from spmdcache.languages.loopy.canonical.kernel import KernelRewrite, UnitContext
from spmdcache.languages.loopy.canonical.names import words_in_c
from spmdcache.languages.loopy.canonical.style import NotUnderstood, Style
from spmdcache.languages.loopy.key.effects import Functions, subexpressions
from spmdcache.languages.loopy.key.encoding import Encoder
from spmdcache.languages.loopy.key.hazards import INVALID


class Rewritten(NamedTuple):
    result: Any
    kernels: dict[str, KernelRewrite]  # by the old name of each kernel that was understood
    callees: dict[str, str]  # the new names of private ones


def canonicalize_loopy(obj: Any, **options: Any) -> Any:
    """The canonical form of a kernel or unit. A kernel that is not understood stays as it is."""
    return rewrite(obj, Style(**options)).result


def rewrite(obj: Any, style: Style) -> Rewritten:
    if isinstance(obj, lp.LoopKernel):
        context = UnitContext(Functions(obj.target, {}), {}, style.keep, style.keep | {obj.name})
        result, done = _rewrite_kernel(obj, context, style)
        return Rewritten(result, {obj.name: done} if done else {}, {})
    if style.entry_points is not None:
        try:
            return _Unit(obj, style, style.entry_points).rewrite()
        except (*INVALID, RecursionError):
            pass  # a caller is not understood, so its callees must keep their names
    return _Unit(obj, style, frozenset(kernels_of(obj))).rewrite()


def kernels_of(obj: Any) -> dict[str, Any]:
    if isinstance(obj, lp.LoopKernel):
        return {obj.name: obj}
    table = obj.callables_table
    names = sorted(name for name in table if isinstance(table[name], lp.CallableKernel))
    return {name: table[name].subkernel for name in names}


def _rewrite_kernel(
    kernel: Any, context: UnitContext, style: Style
) -> tuple[Any, KernelRewrite | None]:
    try:
        done = KernelRewrite(kernel, context, style)
        return done.result(), done
    except (*INVALID, RecursionError):
        return kernel, None


class _Unit:
    def __init__(self, unit: Any, style: Style, entry_points: frozenset[str]) -> None:
        self._unit = unit
        self._style = style
        self._kernels = kernels = kernels_of(unit)
        table = unit.callables_table
        functions = Functions(unit.target, table)
        words = set().union(*map(words_in_c, kernels.values()))
        public = entry_points | unit.entrypoints | style.keep | words
        # Equal private callees become one, so they must hold no state.
        self._private = {name for name in kernels if name not in public and functions.is_pure(name)}
        fixed = style.keep.union(*(words_in_c(k, macros_only=True) for k in kernels.values()))
        taken = style.keep | words | ({str(name) for name in table} - self._private)
        for kernel in kernels.values():
            temporaries = kernel.temporary_variables.values()
            taken |= {t.name for t in temporaries if t.address_space == lp.AddressSpace.GLOBAL}
        self._callees: dict[str, str] = {}
        self._context = UnitContext(functions, self._callees, fixed, taken)
        self._rewrites: dict[str, KernelRewrite] = {}

    def rewrite(self) -> Rewritten:
        table = self._unit.callables_table
        entries = {name: table[name] for name in table if name not in self._kernels}
        entries |= self._private_callees()
        entries |= {name: self._callable(name) for name in self._kernels.keys() - self._private}
        ordered = type(table)(sorted(entries.items(), key=lambda entry: str(entry[0])))
        unit = dataclasses.replace(self._unit, callables_table=ordered)
        return Rewritten(unit, self._rewrites, self._callees)

    def _private_callees(self) -> dict[str, Any]:
        """Rename private callees by their content, starting with those that call no other."""
        found: dict[str, Any] = {}
        names = self._fresh_names()
        for level in self._levels():
            twins = defaultdict(list)
            for name in level:
                function = _named(self._callable(name), "f")
                twins[Encoder().text(function)].append((name, function))
            for text in sorted(twins):
                new = next(names)
                self._callees.update((name, new) for name, _ in twins[text])
                found[new] = _named(twins[text][0][1], new)
        return found

    def _fresh_names(self) -> Iterator[str]:
        kernels = self._kernels.values()
        taken = self._context.taken.union(*(kernel.all_variable_names() for kernel in kernels))
        taken |= {name for kernel in kernels for name in _called_by(kernel)} - self._private
        return (name for n in itertools.count() if (name := f"callee{n}") not in taken)

    def _callable(self, name: str) -> Any:
        kernel, done = _rewrite_kernel(self._kernels[name], self._context, self._style)
        if done is not None:
            self._rewrites[name] = done
        elif self._private:
            raise NotUnderstood(name)
        return self._unit.callables_table[name].copy(subkernel=kernel)

    def _levels(self) -> Iterator[set[str]]:
        waiting = {name: _called_by(self._kernels[name]) for name in self._private}
        while waiting:  # ends, since a callee that calls itself is not pure
            level = {name for name, called in waiting.items() if called.isdisjoint(waiting)}
            yield level
            waiting = {name: called for name, called in waiting.items() if name not in level}


def _called_by(kernel: Any) -> set[Any]:
    holders = (*kernel.instructions, *kernel.substitutions.values())
    expressions = tuple(getattr(holder, "expression", ()) for holder in holders)
    calls = (node for node in subexpressions(expressions) if isinstance(node, p.Call))
    return {getattr(call.function, "name", None) for call in calls}


def _named(function: Any, name: str) -> Any:
    kernel = function.subkernel
    old = kernel.name
    schedule = kernel.linearization and [
        dataclasses.replace(item, kernel_name=name)
        if getattr(item, "kernel_name", None) == old
        else item
        for item in kernel.linearization
    ]
    return function.copy(subkernel=kernel.copy(name=name, linearization=schedule))
