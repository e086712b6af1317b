"""A getter as one call sees it: `option("degree")` reads one entry, where `option` may read any.

It is a copy of the function, with the same code, for which those parameters are known.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Hashable
from typing import Any


class Constants(tuple[tuple[str, Hashable], ...]):
    """Parameters and their values. As the key of an `Item`, it is a step to such a copy."""

    def __repr__(self) -> str:
        return ", ".join(repr(value) for _, value in self)


_copies: weakref.WeakValueDictionary[object, types.FunctionType] = weakref.WeakValueDictionary()
_known: weakref.WeakKeyDictionary[types.FunctionType, Constants] = weakref.WeakKeyDictionary()


def constants_of(function: types.FunctionType) -> Constants:
    return _known.get(function, Constants())


class Getter:
    """The namespace that holds a function's copies."""

    __slots__ = ("_held", "holder")

    def __init__(self, function: types.FunctionType) -> None:
        self.holder = function
        self._held: Any = None

    def get(self, constants: Constants, default: object) -> object:
        function, copy = self.holder, self._held
        if copy is None or not _is_like(copy, function):
            key = id(function), repr(constants), constants
            if (copy := _copies.get(key)) is None or not _is_like(copy, function):
                copy = _copies[key] = copy_of(function)
                _known[copy] = constants
        self._held = copy
        return copy


def _is_like(copy: types.FunctionType, function: types.FunctionType) -> bool:
    return (
        vars(copy) is vars(function)
        and copy.__code__ is function.__code__
        and copy.__defaults__ is function.__defaults__
        and copy.__kwdefaults__ is function.__kwdefaults__
    )


def copy_of(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, None, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy
