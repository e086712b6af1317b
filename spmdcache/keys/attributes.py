"""An object's state as it lies in memory, and the part of it that pickle would leave out.

Nothing here goes through a class's `__getattr__`, or builds an instance: a constructor may
communicate.
"""

from __future__ import annotations

import collections
import copyreg
import functools
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.memos import codes, is_memo, uses
from spmdcache.keys.origin import host_packages, is_installed, package_of

# What these packages and the hosts keep in attributes is pickled, or known to the rules for them.
_KNOWN = sys.stdlib_module_names | {
    *("spmdcache", "mpi4py", "numpy", "sympy", "mpmath", "mako"),
    *("loopy", "pymbolic", "islpy", "pytools", "constantdict", "immutabledict"),
}
_HEAP_TYPE = 1 << 9
REDUCERS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__")
_OF_THIS_PROCESS = re.compile(r"(^|_)(handle|ptr|pointer|fd|fileno|pid)$|^_*(u?u?id|address)$")

_CONTENTS: dict[type, Callable[[Any], Any]] = {
    collections.OrderedDict: lambda value: list(collections.OrderedDict.items(value)),
    dict: lambda value: list(dict.items(value)),
    list: list.copy,
    collections.deque: lambda value: list(collections.deque.__iter__(value)),
    set: lambda value: set(set.__iter__(value)),
    frozenset: lambda value: frozenset(frozenset.__iter__(value)),
    tuple: lambda value: tuple(tuple.__iter__(value)),
    str: str.__str__,
    bytes: lambda value: bytes.__getitem__(value, slice(None)),
    int: int.__int__,
    float: float.__float__,
    complex: complex.__complex__,
}


class Recipe(NamedTuple):
    """What `__reduce__` returns, in full."""

    build: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: Any = None
    pairs: Any = None
    set_state: Any = None


def recipe_of(value: Any, protocol: int) -> Recipe | str:
    reducer = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(protocol)
    return parts if isinstance(parts, str) else Recipe(*parts)


def optional(value: object, name: str) -> Any:
    """An attribute or None, without asking a `__getattr__`, which may raise or invent one."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None


def is_known(cls: type) -> bool:
    package = package_of(cls.__module__)
    return package in host_packages or (package in _KNOWN and is_library(cls))


def is_library(cls: type) -> bool:
    return is_installed(package_of(cls.__module__))


@cache_by_class
def added_classes(cls: type) -> tuple[type, ...]:
    """The classes among the ancestors of `cls` whose attributes no rule knows."""
    return tuple(base for base in cls.__mro__ if not is_known(base))


@cache_by_class
def cached_properties(cls: type) -> tuple[str, ...]:
    """The names of those that the added classes give to `cls`."""
    members = {
        n: each for base in reversed(added_classes(cls)) for n, each in vars(base).copy().items()
    }
    return tuple(n for n in members if issubclass(type(members[n]), functools.cached_property))


@cache_by_class
def slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).copy().items()
        if type(member) is types.MemberDescriptorType
    }


def attributes(value: object) -> dict[str, Any]:
    """All that is in the `__dict__` and the slots of `value`."""
    own = optional(value, "__dict__")
    found = {} if own is value or not isinstance(own, dict) else dict(dict.items(own))
    for name, slot in slots(type(value)).items():  # type: ignore[arg-type]
        try:  # noqa: SIM105
            found[name] = slot.__get__(value)
        except AttributeError:
            pass
    return found


def assign(target: object, values: dict[str, Any]) -> None:
    """The inverse of `attributes`. It also works on frozen objects."""
    in_slots = slots(type(target))  # type: ignore[arg-type]
    for name, value in values.items():
        if name in in_slots:
            in_slots[name].__set__(target, value)
        else:
            optional(target, "__dict__")[name] = value


@cache_by_class
def builtin_base(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if base in _CONTENTS), None)


def is_plain_python(cls: type) -> bool:
    """Whether the attributes and the built-in content of an instance are all that it holds."""
    ours = [base for base in cls.__mro__ if base not in (object, builtin_base(cls))]
    return all(
        base.__flags__ & _HEAP_TYPE and not isinstance(vars(base).get("__new__"), type(len))
        for base in ours
    )


def content(value: object) -> Any:
    """The items, text or number of an instance of a built-in type's subclass, else None."""
    base = builtin_base(type(value))  # type: ignore[arg-type]
    return base and _CONTENTS[base](value)


@cache_by_class
def _declared(cls: type) -> frozenset[str]:
    """The attributes that the body of `cls` names, without those of its bases."""
    own, *inherited = (vars(base).get("__dataclass_fields__", {}) for base in cls.__mro__)
    names = {name for name in own if all(each.get(name) is not own[name] for each in inherited)}
    for name, member in vars(cls).copy().items():
        if type(member) is types.MemberDescriptorType:
            names.add(name)
        elif type(member) is property:
            names.add(f"_{name}")
        names.update(*(uses(code).assigned for code in codes(member)))
    return frozenset(names)


@cache_by_class
def declared(cls: type, *, known: bool) -> frozenset[str]:
    """The attributes that the known ancestors of `cls` declare, or that the others do."""
    bases = (base for base in cls.__mro__ if is_known(base) == known)
    return frozenset[str]().union(*map(_declared, bases))


def added(value: object, among: dict[str, Any] | None = None) -> dict[str, Any]:
    """The attributes that a subclass or the program gave to `value`, less memos."""
    cls: type = type(value)
    if among is None and not _can_hold_more(cls):
        return {}
    return {
        name: item
        for name, item in (attributes(value) if among is None else among).items()
        if _is_added(cls, name) and not is_memo(cls, name, item)
    }


@cache_by_class
def _can_hold_more(cls: type) -> bool:
    return bool(cls.__dictoffset__ or added_classes(cls))


@cache_by_class
def _is_added(cls: type, name: object) -> bool:
    if not isinstance(name, str) or (name.startswith("_") and name.endswith("_")):
        return False
    if name in ("_args", "_assumptions") and hasattr(cls, "__sympy__"):
        return False
    if not added_classes(cls):
        return not name.startswith("_") and name not in declared(cls, known=True)
    return name in declared(cls, known=False) or name not in declared(cls, known=True)


@cache_by_class
def overrides(cls: type, names: tuple[str, ...]) -> bool:
    """Whether a class that no rule knows gives `cls` one of these methods."""
    return any(not vars(base).keys().isdisjoint(names) for base in added_classes(cls))


def pickles_its_own_way(cls: type) -> bool:
    return cls in copyreg.dispatch_table or _has_reducer(cls)


@cache_by_class
def _has_reducer(cls: type) -> bool:
    return any(getattr(cls, name) is not getattr(object, name) for name in REDUCERS[:3])


def left_out(value: object, recipe: Recipe) -> dict[str, Any]:
    """The added attributes that `recipe` lacks by name, less memos and this process's handles."""
    if not _can_hold_more(type(value)):  # type: ignore[arg-type]
        return {}
    missing = attributes(value)
    for half in _halves(recipe.state):
        for name, item in dict.items(half):
            if name in missing and missing[name] is item:
                del missing[name]
    if not missing or _is_looked_up(type(value), recipe):
        return {}
    return {
        name: item
        for name, item in added(value, missing).items()
        if not _OF_THIS_PROCESS.search(name)
    }


def _halves(state: object) -> list[dict[Any, Any]]:
    """A state may be a `__dict__`, or that and the slots."""
    return [half for half in (state if type(state) is tuple else [state]) if isinstance(half, dict)]


def _is_looked_up(cls: type, recipe: Recipe) -> bool:
    """Whether pickle finds one of a library's shared objects by name, as it does a logger."""
    by_name = recipe.state is None and all(type(each) is str for each in recipe.arguments)
    if not (by_name and isinstance(recipe.build, types.FunctionType) and is_library(cls)):
        return False
    constructors = {"__new__", *(base.__name__ for base in added_classes(cls))}
    return constructors.isdisjoint(recipe.build.__code__.co_names)


def not_passed(value: object, recipe: Recipe, missing: dict[str, Any]) -> dict[str, Any]:
    """Those of the `missing` attributes that `recipe` does not hold by position either."""
    held = collections.Counter(map(id, members(recipe)))
    # Small numbers are shared, so an attribute must be read by name, or all must have a place.
    if collections.Counter(map(id, attributes(value).values())) <= held:
        return {}
    reducers = [getattr(type(value), name, None) for name in REDUCERS]
    reducers.append(copyreg.dispatch_table.get(type(value)))
    read = {name.lstrip("_") for f in reducers for code in codes(f) for name in uses(code).read}
    return {
        name: item
        for name, item in missing.items()
        if not (name.lstrip("_") in read and id(item) in held)
    }


def members(recipe: Recipe) -> Iterator[object]:
    """The arguments and the state in `recipe`, with what is passed to `__new__` by keyword."""
    arguments, state = recipe.arguments, recipe.state
    if recipe.build is copyreg.__newobj_ex__:  # type: ignore[attr-defined]
        arguments = (*arguments[1], *arguments[2].values())
    yield from arguments
    if type(state) in (tuple, list):
        yield from state
    elif type(state) is dict:
        yield from state.values()
    elif state is not None:
        yield state


def is_ndarray(value: object) -> bool:
    """Whether it is a NumPy array. Never imports NumPy."""
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))
