"""The names of functions, classes and modules in a key, and which are keyed by their code too."""

from __future__ import annotations

import enum
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from spmdcache import formats
from spmdcache.keys import hints
from spmdcache.keys.bytecode import scan
from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.values import Encoder

_HEAP_TYPE = 1 << 9
_MEANINGFUL = {*hints.VALUES, "__match_args__", "__slots__", "__version__", "_member_names_"}
# SymPy derives these from a class's other members, in the order of a set.
_DERIVED = {"default_assumptions", "_explicit_class_assumptions", "_prop_handler"}
_RELEASED_CODE = {
    name: dict(enumerate(digests, 11)).get(sys.version_info.minor, "")
    for name, *digests in map(str.split, formats.RELEASED_CODE.strip().splitlines())
}


class CodeEncoder(Encoder):
    """Keys installed definitions by name. Subclasses say what to do with the user's own."""

    __slots__ = ()

    def state(self, value: object, pickled: object) -> object:
        # What a user's __getstate__ drops, often a callback, can still shape the result.
        for cls in type(value).__mro__:
            if not vars(cls).keys().isdisjoint(("__getstate__", "__reduce__", "__reduce_ex__")):
                return (
                    pickled if is_installed(defining_package(cls)) else object.__getstate__(value)
                )
        return pickled

    def definition(self, value: Any) -> object:
        if isinstance(value, types.CodeType):
            return scan(value).digest
        self.packages.add(defining_package(value))
        return self.own_definition(value) if is_keyed_by_code(value) else label(value)

    def own_definition(self, value: Any) -> object:
        raise NotImplementedError


def is_cached_function(value: object) -> bool:
    """Whether a value for which `is_definition` holds is a cached function."""
    return not isinstance(value, (types.FunctionType, type, types.ModuleType))


def is_dispatcher(function: types.FunctionType) -> bool:
    """Whether it was made by `functools.singledispatch`."""
    return function.__code__.co_qualname == "singledispatch.<locals>.wrapper"


def defining_package(value: Any) -> str:
    """The top-level package that defines `value`, whatever `functools.wraps` has claimed."""
    if isinstance(value, types.FunctionType):
        return package_of(value.__globals__.get("__name__", "__main__"))
    return package_of(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)


def name_of(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        return value.__code__.co_qualname
    return str(getattr(value, "__qualname__", None) or getattr(value, "__name__", ""))


def module_of(value: object) -> str | None:
    """The module of a definition. Our own keep the one that they had before they were moved."""
    module = getattr(value, "__module__", None)
    moved = package_of(module) == "spmdcache" and formats.MOVED.get(
        getattr(value, "__qualname__", "")
    )
    return moved[0] if moved else module


def label(value: Any) -> str:
    """A definition's name in a key, with a module's version or a function's bytecode digest."""
    if isinstance(value, types.ModuleType):
        version = vars(value).get("__version__")
        return f"module {value.__name__} {version if isinstance(version, str) else ''}"
    name, code = name_of(value), ""
    if isinstance(value, types.FunctionType):
        is_pinned = name in _RELEASED_CODE and defining_package(value) == "spmdcache"
        code = _RELEASED_CODE[name] if is_pinned else scan(value.__code__).digest
    return f"{module_of(value)} {name} {code}"


def defaults(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def members(
    owner: type | types.ModuleType, *, released: bool = False
) -> Iterator[tuple[str, object]]:
    """The members that the user put in a class or module, without those that Python adds."""
    hints.settle(owner)
    for name, value in sorted(vars(owner).copy().items(), key=lambda member: member[0]):
        if isinstance(value, types.ModuleType) and value.__name__.startswith(f"{owner.__name__}."):
            continue  # a submodule, which some ranks may not have imported
        if released and name in hints.KEPT_BY_CLASSES:  # those keys have the function
            if callable(value):
                yield name, value
        elif not is_bookkeeping(owner, name, value):
            yield name, value


def source_folders(module: types.ModuleType) -> list[str]:
    """The folders of one of the user's packages, for what its members do not reach."""
    own = not is_installed(defining_package(module))
    return [os.fspath(folder) for folder in vars(module).get("__path__", ())] if own else []


def is_bookkeeping(owner: object, name: str, value: object) -> bool:
    if hints.is_redundant(owner, name):
        return True
    if name in _MEANINGFUL and value:
        return False
    if isinstance(value, (types.GetSetDescriptorType, types.MemberDescriptorType)):
        return True
    if callable(value) or hasattr(type(value), "__get__"):
        return False
    mark = "_" if isinstance(owner, enum.EnumType) else "__"
    return name in _DERIVED or (name.startswith(mark) and name.endswith(mark))


def is_keyed_by_code(value: Any) -> bool:
    """True for the user's code, and for installed code from a factory, whose name says little."""
    if is_cached_function(value) or not is_installed(defining_package(value)):
        return True
    if isinstance(value, types.FunctionType):
        return "<" in name_of(value)
    if not isinstance(value, type) or not value.__flags__ & _HEAP_TYPE:
        return False
    return not is_importable(value)


@cache_by_class
def is_own_class(cls: type) -> bool:
    return not is_installed(defining_package(cls))


def is_importable(cls: type) -> bool:
    """Whether a class is found under its name, and so lives as long as its module."""
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls
