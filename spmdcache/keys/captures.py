"""Following the names that a function reads to the values that they have now."""

from __future__ import annotations

import builtins
import collections
import contextlib
import importlib
import importlib.util
import os
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from spmdcache.keys.bytecode import Import, Name, scan
from spmdcache.keys.origin import is_installed, package_of

UNBOUND: Any = object()
_INSPECTING = frozenset({"__annotations__", "__doc__", "get_type_hints", "getdoc", "signature"})
_GROWERS = ("append", "extend", "add")


class Cell:
    """A closure cell, read like a namespace."""

    __slots__ = ("cell",)

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self, name: str, default: object) -> object:
        try:
            return self.cell.cell_contents
        except ValueError:
            return default


Namespace = Mapping[str, Any] | Cell
Binding = tuple[Namespace, str, object]


class Capture(NamedTuple):
    """The value of a dotted name, and each binding on the way to it."""

    names: tuple[str, ...]
    value: Any
    bindings: tuple[Binding, ...]


class Usage:
    """What the code seen so far assigns and inspects. What it assigns is not an input."""

    def __init__(self) -> None:
        self.inspects = False  # it reads docstrings or annotations
        self.variables: set[tuple[int, str]] = set()
        self._attributes: set[str] = set()
        self._class_attributes: set[str] = set()
        self._handled: set[int] = set()

    def __len__(self) -> int:
        facts = (self.variables, self._attributes, self._class_attributes, self._handled)
        return self.inspects + sum(len(each) for each in facts)

    def note(self, function: types.FunctionType) -> None:
        facts = scan(function.__code__)
        self.inspects |= not _INSPECTING.isdisjoint(facts.mentioned)
        self.variables.update(_variable(function, name) for name in facts.writes)
        self._attributes |= facts.attributes_written
        self._class_attributes |= facts.foreign_attributes_written
        for name, path in facts.stores:
            owner = _namespace(function, name).get(name.name, None)
            for attribute in path[:-1]:
                owner = getattr(owner, "__dict__", {}).get(attribute)
            self.variables.add((_place(owner), path[-1]))

    def note_whole(self, value: object) -> None:
        """Record that the code uses `value` as a whole, and so may assign to its attributes."""
        if hasattr(value, "__dict__") and not isinstance(value, types.ModuleType):
            self._handled.add(id(value))

    def assigns(self, owner: object, name: str) -> bool:
        return (_place(owner), name) in self.variables

    def may_assign(self, owner: object, name: str, holders: Iterable[object] = ()) -> bool:
        """Whether an assignment to `something.name` could be to `owner`, found in `holders`."""
        if isinstance(owner, type):
            return name in self._class_attributes and (not holders or id(owner) in self._handled)
        return name in self._attributes and any(id(each) in self._handled for each in holders)


def captures(
    function: types.FunctionType, usage: Usage, *, free_only: bool = False
) -> Iterator[Capture]:
    """What `function` reads from its closure, its globals and the modules that it imports."""
    facts = scan(function.__code__)
    for name, path in facts.reads:
        if (free_only and not name.free) or _variable(function, name) in usage.variables:
            continue
        capture = _follow(_namespace(function, name), (name.name, *path), usage)
        if capture.value is UNBOUND and hasattr(builtins, name.name):
            continue
        rest = path[len(capture.names) - 1 :]
        is_log = type(capture.value) in (list, set, collections.deque)
        if is_log and rest and rest[0] in _GROWERS:
            continue  # only added to, so nothing in it reaches the result this way
        if name.name == "__file__" and isinstance(capture.value, str):
            capture = capture._replace(value=os.path.basename(capture.value))
        yield capture
    for statement in () if free_only else facts.imports:
        for module in _own_modules(statement, function):
            for attribute in statement.names or facts.mentioned:
                yield from _imported(module, attribute, facts.mentioned, usage)


def imported_packages(function: types.FunctionType) -> set[str]:
    imports = scan(function.__code__).imports
    return {package_of(statement.module) for statement in imports if not statement.level}


def is_own_module(value: object) -> bool:
    return isinstance(value, types.ModuleType) and not is_installed(package_of(value.__name__))


def _cell(function: types.FunctionType, name: Name) -> types.CellType:
    assert function.__closure__ is not None
    return function.__closure__[function.__code__.co_freevars.index(name.name)]


def _namespace(function: types.FunctionType, name: Name) -> Namespace:
    return Cell(_cell(function, name)) if name.free else function.__globals__


def _place(owner: object) -> int:
    """A module's attributes are its functions' globals."""
    return id(vars(owner) if isinstance(owner, types.ModuleType) else owner)


def _variable(function: types.FunctionType, name: Name) -> tuple[int, str]:
    return id(_cell(function, name) if name.free else function.__globals__), name.name


def _follow(namespace: Namespace, names: tuple[str, ...], usage: Usage) -> Capture:
    """Go along `args.mesh.degree` for as long as each step is a plain stored attribute."""
    value = namespace.get(names[0], UNBOUND)
    bindings: list[Binding] = [(namespace, names[0], value)]
    for name in names[1:]:
        if usage.assigns(value, name):
            return Capture((*names[: len(bindings)], name), UNBOUND, tuple(bindings))
        if usage.may_assign(value, name, [holder for _, _, holder in bindings]):
            break
        if not _stores(value, name):
            return Capture(names[: len(bindings)], value, (*bindings, *_shadow(value, name)))
        bindings.append((vars(value), name, vars(value)[name]))
        value = bindings[-1][2]
    return Capture(names[: len(bindings)], value, tuple(bindings))


def _shadow(owner: object, name: str) -> Iterator[Binding]:
    """The instance attribute that would hide a default in the class."""
    default = getattr(type(owner), name, UNBOUND)
    if default is not UNBOUND and not hasattr(default, "__get__") and hasattr(owner, "__dict__"):
        yield vars(owner), name, vars(owner).get(name, UNBOUND)


def _stores(owner: object, name: str) -> bool:
    if isinstance(owner, types.ModuleType):
        return is_own_module(owner) and name in vars(owner)
    if name not in getattr(owner, "__dict__", ()):
        return False
    if isinstance(owner, type):
        own = not is_installed(package_of(owner.__module__))
        return own and not hasattr(vars(owner)[name], "__get__")
    return not hasattr(getattr(type(owner), name, None), "__get__")


def _own_modules(statement: Import, function: types.FunctionType) -> list[types.ModuleType]:
    """The user's modules that an import inside `function` names.

    They are imported here, because the ranks that do not generate would never have them.
    """
    modules = []
    with contextlib.suppress(Exception):  # the generator meets the same error, if it gets there
        relative = "." * statement.level + statement.module
        name = importlib.util.resolve_name(relative, function.__globals__.get("__package__"))
        if not is_installed(package_of(name)):
            modules.append(__import__(name, fromlist=statement.names or ["__name__"]))
            while not statement.names and (name := name.rpartition(".")[0]):
                modules.append(importlib.import_module(name))
    return modules


def _imported(
    module: types.ModuleType, name: str, mentioned: tuple[str, ...], usage: Usage
) -> Iterator[Capture]:
    namespace = vars(module)
    if name in namespace and not usage.assigns(module, name):
        value = namespace[name]
        if not is_own_module(value):
            yield Capture((module.__name__, name), value, ((namespace, name, value),))
            return
        for attribute in mentioned:
            if attribute != name:
                yield from _imported(value, attribute, (), usage)
