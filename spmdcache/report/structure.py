"""Takes any result apart, the same way for comparing it and for printing it."""

from __future__ import annotations

import copyreg
import enum
import sys
import types
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from spmdcache.keys.attributes import optional
from spmdcache.languages import languages_with

Members = list[tuple[str, Any]]

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, bytearray})
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


def is_array(value: object) -> bool:
    """Whether `value` is a plain NumPy array or scalar. Never imports NumPy."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and (type(value) is numpy.ndarray or isinstance(value, numpy.generic))


def members(value: Any) -> Members | None:
    """Everything `value` holds, each with the step that leads to it; `None` for a leaf.

    A value that its language both compares and prints is a leaf.
    """
    if any(language.text for language in languages_with("compare", value)):
        return None
    return any_members(value)


def any_members(value: Any) -> Members | None:
    """`members`, also for a value that its language has declined."""
    if type(value) in _PLAIN or isinstance(value, (*_NAMED, enum.Enum, PurePath)):
        return None
    if is_array(value):
        return _of_array(value)
    if isinstance(value, tuple) and (fields := optional(value, "_fields")) is not None:
        return [(f".{name}", item) for name, item in zip(fields, value, strict=True)]
    if type(value) in (list, tuple):
        return _indexed(value)
    if type(value) in (dict, types.MappingProxyType):
        return _of_items(value.items(), ordered=False)
    if isinstance(value, (set, frozenset)):
        items = [(f"{{{index}}}", item) for index, item in enumerate(sorted(value, key=brief))]
        return items + _of_state(optional(value, "__dict__"))
    return _of_object(value)


def brief(value: Any, depth: int = 4) -> str:
    """One line that depends on neither the hash seed nor an address."""
    if type(value) is int and value.bit_length() > 10_000:  # `repr` refuses these
        return hex(value)
    if type(value) in _PLAIN or isinstance(value, (enum.Enum, PurePath)):
        return repr(value)
    if isinstance(value, _NAMED):
        return str(getattr(value, "__qualname__", value.__name__))
    if is_array(value) and not value.dtype.hasobject:
        return repr(value) if value.ndim == 0 else f"{value.dtype} array of shape {value.shape}"
    name = "" if type(value) is tuple else type(value).__name__
    if depth == 0:
        return f"{name}(...)"
    if isinstance(value, (set, frozenset)):  # `members` sorts by `brief`, and sets may be cyclic
        return f"{name}({', '.join(sorted(brief(item, depth - 1) for item in value))})"
    return f"{name}({', '.join(brief(item, depth - 1) for _, item in members(value) or ())})"


def descend(path: str, step: str) -> str:
    """The path one step further in; it stays short however deep the nesting goes."""
    path += step
    return path if len(path) <= 160 else f"{path[:60]}...{path[-80:]}"


def _indexed(items: Iterable[Any]) -> Members:
    return [(f"[{index}]", item) for index, item in enumerate(items)]


def _of_items(items: Iterable[tuple[Any, Any]], *, ordered: bool) -> Members:
    found = []
    for key, item in items:
        if type(key) not in _PLAIN:  # its one line may not tell the whole of it
            found.append((f".key({brief(key)})", key))
        found.append((f"[{brief(key)}]", item))
    return found if ordered else sorted(found, key=itemgetter(0))


def _of_array(array: Any) -> Members | None:
    if array.dtype.names:
        return [(f"[{name!r}]", array[name]) for name in array.dtype.names]
    if array.dtype.hasobject:
        return [(".shape", array.shape), *_indexed(array.flat)]
    return None


def _of_object(value: Any) -> Members | None:
    """What pickling would carry: it covers slots and built-in state, and leaves out memos."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return None
    if isinstance(recipe, str):
        return None
    _, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    found = [
        (f".args[{index}]", argument)
        for index, argument in enumerate(arguments or ())
        if argument is not type(value)
    ]
    found += _of_state(state) + _indexed(items or ())
    return found + _of_items(pairs or (), ordered=isinstance(value, OrderedDict))  # as `==` has it


def _of_state(state: Any) -> Members:
    if type(state) is tuple and len(state) == 2 and isinstance(state[1], dict):
        return _of_state(state[0]) + _of_state(state[1])  # attributes, then slots
    if isinstance(state, Mapping) and all(type(name) is str for name in state):
        return [(f".{name}", state[name]) for name in sorted(state)]
    return [] if state is None else [(".state", state)]
