"""Translation units: each kernel in its canonical form, and private callees renamed."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p

from spmdcache.languages.loopy.canonical.kernel import Respelling, Surroundings
from spmdcache.languages.loopy.canonical.names import words_in_c
from spmdcache.languages.loopy.canonical.style import NotUnderstood, Style
from spmdcache.languages.loopy.key.effects import Functions, subexpressions
from spmdcache.languages.loopy.key.encoding import Encoder
from spmdcache.languages.loopy.key.hazards import INVALID


class Respelled(NamedTuple):
    result: Any
    respellings: dict[str, Respelling]  # by the old name of each kernel that was understood
    callees: dict[str, str]  # the new names of private ones


def respell(obj: Any, style: Style) -> Respelled:
    if isinstance(obj, lp.LoopKernel):
        around = Surroundings(Functions(obj.target, {}), {}, style.keep, style.keep | {obj.name})
        result, respelling = _respell_kernel(obj, around, style)
        return Respelled(result, {obj.name: respelling} if respelling else {}, {})
    if style.entry_points is not None:
        try:
            return _Unit(obj, style, style.entry_points).respelled()
        except (*INVALID, RecursionError):
            pass  # a caller is not understood, so its callees must keep their names
    return _Unit(obj, style, frozenset(kernels_of(obj))).respelled()


def kernels_of(obj: Any) -> dict[str, Any]:
    if isinstance(obj, lp.LoopKernel):
        return {obj.name: obj}
    table = obj.callables_table
    names = sorted(name for name in table if isinstance(table[name], lp.CallableKernel))
    return {name: table[name].subkernel for name in names}


def _respell_kernel(
    kernel: Any, around: Surroundings, style: Style
) -> tuple[Any, Respelling | None]:
    try:
        respelling = Respelling(kernel, around, style)
        return respelling.result(), respelling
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
        self._around = Surroundings(functions, self._callees, fixed, taken)
        self._respellings: dict[str, Respelling] = {}

    def respelled(self) -> Respelled:
        table = self._unit.callables_table
        entries = {name: table[name] for name in table if name not in self._kernels}
        entries |= self._private_callees()
        entries |= {name: self._callable(name) for name in self._kernels.keys() - self._private}
        ordered = type(table)(sorted(entries.items(), key=lambda entry: str(entry[0])))
        unit = dataclasses.replace(self._unit, callables_table=ordered)
        return Respelled(unit, self._respellings, self._callees)

    def _private_callees(self) -> dict[str, Any]:
        """Name them by content, from those that call no other upwards."""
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
        taken = self._around.taken.union(*(kernel.all_variable_names() for kernel in kernels))
        taken |= {name for kernel in kernels for name in _called_by(kernel)} - self._private
        return (name for n in itertools.count() if (name := f"callee{n}") not in taken)

    def _callable(self, name: str) -> Any:
        kernel, respelling = _respell_kernel(self._kernels[name], self._around, self._style)
        if respelling is not None:
            self._respellings[name] = respelling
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
