"""Cheaper ways to what loopy and UFL spend time on. No check is left out, and no result changes."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import islpy
from finat.ufl import FiniteElementBase
from islpy import _monkeypatch
from loopy import LoopKernel
from loopy.codegen import control
from ufl.corealg.multifunction import MultiFunction

_host_constant = _monkeypatch._number_to_expr_like
_host_element_hash, _host_bind_handlers = FiniteElementBase.__hash__, MultiFunction.__init__

_classes: dict[str, type] = {}
_element_hashes: dict[str, int] = {}
_MOST_ELEMENTS = 1024


def _constant(template: Any, number: Any) -> Any:
    """A number on the domain of `template`. islpy goes piece by piece, though most have one."""
    if type(template) is islpy.PwAff and template.isa_aff():
        zero = islpy.Aff.zero_on_domain(islpy.LocalSpace.from_space(template.get_domain_space()))
        return islpy.PwAff.from_aff(zero.set_constant_val(number))
    return _host_constant(template, number)


def _dataclass(**options: Any) -> Callable[[type], type]:
    """loopy defines a class of plain fields anew for each loop, which takes a millisecond."""

    def define(cls: type) -> type:
        if any(map(callable, vars(cls).values())):  # methods may refer to the function's variables
            return dataclasses.dataclass(**options)(cls)
        if cls.__qualname__ not in _classes:
            _classes[cls.__qualname__] = dataclasses.dataclass(**options)(cls)
        return _classes[cls.__qualname__]

    return define


def _hash(kernel: Any) -> int:
    """For loopy's memos, which hash each new version of a kernel. Its own hash digests it all."""
    names = (kernel.name, *kernel.inames, *kernel.temporary_variables)
    return hash((frozenset(names), kernel.state, len(kernel.instructions), len(kernel.args)))


def _by_fields(kernel: Any) -> tuple[Any, ...]:
    names = [field.name for field in dataclasses.fields(kernel) if field.init]
    fields = {name: getattr(kernel, name) for name in names if not name.startswith("_")}
    return _kernel, (fields | {"instructions": list(kernel.instructions)},)


def _kernel(fields: dict[str, Any]) -> Any:
    return LoopKernel(**fields)


def dumps(code: Any) -> bytes:
    """Pickle loopy code without the digests that loopy adds for the sake of its own caches."""
    pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, LoopKernel: _by_fields}
    pickler.dump(code)
    return file.getvalue()


def _element_hash(element: Any) -> int:
    """FInAT takes an MD5 digest each time, some fifty times in one assembly."""
    text = element._ufl_hash_data_()
    if (known := _element_hashes.get(text)) is None:
        if len(_element_hashes) >= _MOST_ELEMENTS:
            _element_hashes.clear()
        known = _element_hashes[text] = _host_element_hash(element)
    return known


@functools.wraps(_host_bind_handlers)
def _bind_handlers(self: Any) -> None:
    """UFL binds a method for each of its classes, though most of them share a few."""
    if not (known := MultiFunction._handlers_cache.get(type(self))):
        _host_bind_handlers(self)
        return
    names, self._is_cutoff_type = known
    methods = {name: getattr(self, name) for name in set(names)}
    self._handlers, self._memoized_handler_cache = [*map(methods.get, names)], {}


ATTRIBUTES = {
    (LoopKernel, "__hash__"): _hash,
    (_monkeypatch, "_number_to_expr_like"): _constant,
    (control, "dataclass"): _dataclass,
    (FiniteElementBase, "__hash__"): _element_hash,
    (MultiFunction, "__init__"): _bind_handlers,
}
