"""Following the names that a function reads to the values that they have now."""

from __future__ import annotations

import builtins
import collections
import contextlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spmdcache.keys.access import Item, Path, accesses, imports
from spmdcache.keys.bytecode import Import, Name, scan
from spmdcache.keys.flow import narrowed
from spmdcache.keys.namespaces import (
    UNBOUND,
    Binding,
    Namespace,
    holder_of,
    is_own_module,
    namespace_of,
    own_names,
    step_into,
)
from spmdcache.keys.origin import is_installed, package_of

_INSPECTING = frozenset({"__annotations__", "__doc__", "get_type_hints", "getdoc", "signature"})
_IMPORTING = frozenset({"import_module", "__import__"})
_GROWERS = ("append", "extend", "add")
_CONTAINERS = (dict, list, set, collections.deque)


class Capture(NamedTuple):
    """The value at the end of a path, such as `args.mesh["degree"]`, and each binding to it."""

    names: Path
    value: Any
    bindings: tuple[Binding, ...]


class Usage:
    """What the code seen so far assigns and inspects.

    What it can assign may differ between ranks, so it is left to the record. With `released`,
    values are followed as they were for the keys of entries that have no record.
    """

    def __init__(self, *, released: bool) -> None:
        self.released = released
        self.inspects = False  # it reads docstrings or annotations
        self._imports_by_name = False  # and so may fill any registry
        self.variables: set[tuple[int, str]] = set()
        self._attributes: set[str] = set()
        self._class_attributes: set[str] = set()
        self._handled: set[int] = set()
        self._changed: set[str] = set()

    def __len__(self) -> int:
        facts = (self.variables, self._attributes, self._class_attributes, self._handled)
        flags = self.inspects + self._imports_by_name
        return flags + sum(len(each) for each in facts) + len(self._changed)

    def note(self, function: types.FunctionType) -> None:
        facts = scan(function.__code__)
        self.inspects |= not _INSPECTING.isdisjoint(facts.mentioned)
        self.variables.update(_variable(function, name) for name in facts.writes)
        self._attributes |= facts.attributes_written
        self._class_attributes |= facts.foreign_attributes_written
        for name, path in facts.stores:
            owner = namespace_of(function, name).get(name.name, None)
            for attribute in path[:-1]:
                owner = (own_names(owner) or {}).get(attribute)
            self.variables.add((_place(owner), path[-1]))
        self.note_changes(function)

    def note_changes(self, function: types.FunctionType) -> None:
        if not self.released:  # a dataclass's `repr` leaves that set as it found it
            self._changed |= accesses(function.__code__).changed - {"repr_running"}
            self._imports_by_name |= not _IMPORTING.isdisjoint(scan(function.__code__).mentioned)

    def note_whole(self, value: object) -> None:
        """Record that the code uses `value` as a whole, and so may assign to its attributes."""
        if own_names(value) is not None and not issubclass(type(value), types.ModuleType):
            self._handled.add(id(value))

    def assigns(self, owner: object, name: str) -> bool:
        return (_place(owner), name) in self.variables

    def may_assign(self, owner: object, name: str, holders: Iterable[object] = ()) -> bool:
        """Whether an assignment to `something.name` could be to `owner`, found in `holders`."""
        if issubclass(type(owner), type):
            return name in self._class_attributes and (not holders or id(owner) in self._handled)
        return name in self._attributes and any(id(each) in self._handled for each in holders)

    def may_change(self, names: Path, value: object) -> bool:
        """Whether the code may change the container `value` in place, as it does a memo."""
        words = [name for name in names if type(name) is str]
        return issubclass(type(value), _CONTAINERS) and (
            words[-1] in self._changed or (self._imports_by_name and _is_importable(value))
        )


def _is_importable(value: object) -> bool:
    """Whether a plugin could get at `value`, in a module of the user's or in a class there."""
    modules = (each for name, each in sys.modules.copy().items() if name[:2] != "__")
    members = [
        each for module in filter(is_own_module, modules) for each in vars(module).copy().values()
    ]
    members += [
        each for cls in members if issubclass(type(cls), type) for each in vars(cls).copy().values()
    ]
    return any(each is value for each in members)


def captures(
    function: types.FunctionType, usage: Usage, *, free_only: bool = False
) -> Iterator[Capture]:
    """What `function` reads from its closure, its globals and the modules that it imports."""
    code = function.__code__
    reads: Iterable[tuple[Name, Path]] = scan(code).reads
    if not usage.released:
        found = narrowed(function, lambda owner, name: _variable(owner, name) in usage.variables)
        reads = [(name, path) for name, path, use in found if use != "assign"]
    for name, path in reads:
        if (free_only and not name.free) or _variable(function, name) in usage.variables:
            continue
        capture = _follow(namespace_of(function, name), name.name, path, usage)
        if capture.value is UNBOUND and hasattr(builtins, name.name) and len(capture.names) == 1:
            continue
        rest = path[len(capture.names) - 1 :]
        is_log = type(capture.value) in (list, set, collections.deque)
        if is_log and rest and rest[0] in _GROWERS:
            continue  # only added to, so nothing in it reaches the result this way
        if name.name == "__file__" and isinstance(capture.value, str):
            capture = capture._replace(value=os.path.basename(capture.value))
        yield capture
    mentioned = scan(code).mentioned
    for statement in () if free_only else imports(code):
        for module in _own_modules(statement, function):
            for attribute in statement.names or mentioned:
                yield from _imported(module, attribute, mentioned, usage)


def imported_packages(function: types.FunctionType) -> set[str]:
    found = imports(function.__code__)
    return {package_of(statement.module) for statement in found if not statement.level}


def imported_name(statement: Import, function: types.FunctionType) -> str:
    relative = "." * statement.level + statement.module
    return importlib.util.resolve_name(relative, function.__globals__.get("__package__"))


def _place(owner: object) -> int:
    """A module's attributes are its functions' globals."""
    return id(vars(owner) if issubclass(type(owner), types.ModuleType) else owner)


def _variable(function: types.FunctionType, name: Name) -> tuple[int, str]:
    return id(holder_of(namespace_of(function, name))), name.name


def _follow(namespace: Namespace, root: str, path: Path, usage: Usage) -> Capture:
    """Go along `args.mesh["degree"]` for as long as each step is to a plainly stored value."""
    value = namespace.get(root, UNBOUND)
    names: Path = (root,)
    bindings: list[Binding] = [(namespace, root, value)]
    for step in path:
        if isinstance(step, Item):
            if usage.may_change(names, value):
                break
        elif usage.assigns(value, step):
            return Capture((*names, step), UNBOUND, tuple(bindings))
        elif usage.may_assign(value, step, [holder for _, _, holder in bindings]):
            break
        place = step_into(value, step)
        if place is None or (usage.released and not isinstance(place[0], dict)):
            return Capture(names, value, (*bindings, *_shadow(value, step)))
        value = place[0].get(place[1], UNBOUND)
        names += (step,)
        bindings.append((*place, value))
    return Capture(names, value, tuple(bindings))


def _shadow(owner: object, name: str | Item) -> Iterator[Binding]:
    """The instance attribute that would hide a default in the class."""
    default = getattr(type(owner), name, UNBOUND) if type(name) is str else UNBOUND
    names = own_names(owner)
    if default is not UNBOUND and not hasattr(type(default), "__get__") and names is not None:
        yield names, name, names.get(name, UNBOUND)


def _own_modules(statement: Import, function: types.FunctionType) -> list[types.ModuleType]:
    """The user's modules that an import inside `function` names.

    They are imported here, because the ranks that do not generate would never have them.
    """
    modules = []
    with contextlib.suppress(Exception):  # the generator meets the same error, if it gets there
        name = imported_name(statement, function)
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
            loaded = (sys.modules, module.__name__, sys.modules.get(module.__name__, UNBOUND))
            yield Capture((module.__name__, name), value, (loaded, (namespace, name, value)))
            return
        for attribute in mentioned:
            if attribute != name:
                yield from _imported(value, attribute, (), usage)
