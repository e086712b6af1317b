"""Places that hold a value under a name, all read as a dict is: `get(name, default)`."""

from __future__ import annotations

import contextvars
import functools
import gc
import threading
import types
from typing import Any

from spmdcache.keys import hints
from spmdcache.keys.access import Item
from spmdcache.keys.attributes import optional, slots
from spmdcache.keys.bytecode import Name
from spmdcache.keys.getters import Constants, Getter
from spmdcache.keys.origin import is_installed, package_of

UNBOUND: Any = object()

Namespace = Any  # a dict, or one of the classes here
Binding = tuple[Namespace, Any, object]  # a namespace, a name, and the value that it had


class Cell:
    """A closure cell."""

    __slots__ = ("holder",)

    def __init__(self, cell: types.CellType) -> None:
        self.holder = cell

    def get(self, name: str, default: object) -> object:
        try:
            return self.holder.cell_contents
        except ValueError:
            return default


class Attributes:
    """Attributes that are in no `__dict__`, such as slots."""

    __slots__ = ("get", "holder")

    def __init__(self, holder: object) -> None:
        self.holder = holder
        is_plain = not hasattr(type(holder), "__getattr__")
        self.get: Any = functools.partial(getattr if is_plain else _stored, holder)


class Entries(Attributes):
    """The entries of a dict's subclass, without its own `get`."""

    __slots__ = ()

    def __init__(self, table: dict[Any, Any]) -> None:
        self.holder, self.get = table, functools.partial(dict.get, table)


class Items(Attributes):
    """The items of a list."""

    __slots__ = ()

    def __init__(self, items: list[Any]) -> None:
        self.holder = items
        self.get = lambda at, default: items[at] if -len(items) <= at < len(items) else default


class ContextValue(Attributes):
    """The value of a context variable."""

    __slots__ = ()

    def __init__(self, variable: contextvars.ContextVar[Any]) -> None:
        def get(name: str, default: object) -> object:
            try:
                return variable.get()
            except LookupError:
                return default

        self.holder, self.get = variable, get


def _stored(holder: object, name: str, default: object) -> object:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return default


def holder_of(namespace: Namespace) -> Any:
    """The object whose identity stands for a namespace."""
    return namespace.holder if isinstance(namespace, (Cell, Attributes, Getter)) else namespace


def own_names(owner: object) -> dict[Any, Any] | None:
    """The `__dict__` of an object or a module, or the dict behind that of a class."""
    names = vars(owner) if issubclass(type(owner), type) else optional(owner, "__dict__")
    if issubclass(type(owner), threading.local):  # those of this thread
        names = threading.local.__getattribute__(owner, "__dict__")  # type: ignore[arg-type]
    if type(names) is types.MappingProxyType:
        names = gc.get_referents(names)[0]
    return names if isinstance(names, dict) else None


def namespace_of(function: types.FunctionType, name: Name) -> Namespace:
    if not name.free:
        return function.__globals__
    assert function.__closure__ is not None
    return Cell(function.__closure__[function.__code__.co_freevars.index(name.name)])


def is_own_module(value: object) -> bool:
    is_module = issubclass(type(value), types.ModuleType)
    return is_module and not is_installed(package_of(optional(value, "__name__")))


def step_into(owner: object, step: str | Item) -> tuple[Namespace, Any] | None:
    """Where `owner.step` or `owner[step]` is stored, if reading it runs no code."""
    cls: Any = type(owner)
    if isinstance(step, Item) and type(step.key) is Constants:
        return (Getter(owner), step.key) if type(owner) is types.FunctionType else None
    if isinstance(step, Item):
        methods = ("__getitem__", "get", "__contains__")
        if not issubclass(cls, dict) or any(getattr(cls, m) != getattr(dict, m) for m in methods):
            return None
        is_stored = step.key in owner or not hasattr(cls, "__missing__")  # type: ignore[operator]
        return (owner, step.key) if is_stored else None
    names = own_names(owner)
    if issubclass(cls, types.ModuleType):
        is_stored = step in (names or ()) and not hints.is_redundant(owner, step)
        return (names, step) if is_stored and is_own_module(owner) else None
    if issubclass(cls, threading.local):
        return None
    is_instance = not issubclass(cls, type) and (not is_library_code(owner) or is_bag(cls))
    if is_instance and (step == "__class__" or (step == "__dict__" and names is not None)):
        return Attributes(owner), step
    if names is None or step not in names:
        is_slot = is_instance and step in slots(cls) and getattr(cls, step) is slots(cls)[step]
        return (Attributes(owner), step) if is_slot else None
    if issubclass(cls, type):
        own = not is_installed(package_of(owner.__module__))
        return (names, step) if own and not hasattr(type(names[step]), "__get__") else None
    return None if hasattr(type(getattr(cls, step, None)), "__get__") else (names, step)


def is_bag(cls: type) -> bool:
    """Whether it is one of the standard library's classes that only hold attributes."""
    return (cls.__module__, cls.__name__) in (
        ("types", "SimpleNamespace"),
        ("argparse", "Namespace"),
    )


def is_library_code(value: object) -> bool:
    """Whether the class of `value` is installed."""
    return is_installed(package_of(type(value).__module__))
