"""Following a captured object into local variables, helpers and its own methods.

`helper(params)` reads only what the helper reads of its parameter. Wherever that cannot be told,
or the object may be changed, it is used whole.
"""

from __future__ import annotations

import collections
import functools
import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from spmdcache.keys import access
from spmdcache.keys.access import Access, Item, Path, Use, accesses
from spmdcache.keys.attributes import slots
from spmdcache.keys.bytecode import Name
from spmdcache.keys.definitions import defining_package, is_own_class
from spmdcache.keys.namespaces import UNBOUND, is_own_module, namespace_of, own_names, step_into
from spmdcache.keys.origin import is_installed
from spmdcache.keys.values import is_definition

# With one of these, code may reach its variables without naming them.
_SEES_LOCALS = frozenset({"locals", "vars", "eval", "exec", "super", "f_locals"})
_MOST_FOLLOWED = 200

_Variable = Name | str  # a plain string is a local one
_Reads = list[tuple[Path, Use]]


class _Argument(NamedTuple):
    callee: Name
    path: Path
    position: int | str


class _Site(NamedTuple):
    """One use of a variable. The value at the end of `path` may go on to a local or a call."""

    path: Path
    use: Use
    onward: str | _Argument | None = None


def narrowed(
    function: types.FunctionType, is_assigned: Callable[[types.FunctionType, Name], bool]
) -> list[Access]:
    """What `function` does with its globals and its closure, given their values now."""
    if not access.reads_bytecode():
        return list(accesses(function.__code__).outside)
    found: list[Access] = []
    for root, sites in _sites(function.__code__).items():
        if isinstance(root, Name):
            value = namespace_of(function, root).get(root.name, UNBOUND)
            for site in sites:
                reads = _Follower(is_assigned).site(function, site, value)
                found += (Access(root, *each) for each in reads)
    return list(dict.fromkeys(found))


class _Follower:
    def __init__(self, is_assigned: Callable[[types.FunctionType, Name], bool]) -> None:
        self._is_assigned = is_assigned
        self._left = _MOST_FOLLOWED  # which also ends a recursion
        self._depth = 0

    def site(self, function: types.FunctionType, site: _Site, value: Any) -> _Reads:
        path, use, onward = site
        whole: _Reads = [(path, use)]
        if use not in ("read", "search") or not _has_parts(value):
            return whole
        for at, step in enumerate(path):
            if (place := step_into(value, step)) is None:
                inner = self._method(value, step, is_last=at == len(path) - 1)
                return [((*path[:at], *rest), how) for rest, how in inner] or whole
            value = place[0].get(place[1], UNBOUND)
        if isinstance(onward, _Argument):
            function, onward = self._parameter(function, onward)
        inner = self._variable(function, onward, value) if onward and _has_parts(value) else []
        return [((*path, *rest), how) for rest, how in inner] or whole

    def _variable(self, function: types.FunctionType, name: str, value: Any) -> _Reads:
        """The parts of `value` that are read through a local variable. None, if it is all."""
        self._left -= 1
        code = function.__code__
        if self._left < 0 or self._depth > 8 or not _SEES_LOCALS.isdisjoint(accesses(code).words):
            return []
        self._depth += 1
        sites = _sites(code).get(name, ())
        reads = [read for site in sites for read in self.site(function, site, value)]
        self._depth -= 1
        return reads if all(path and use in ("read", "search") for path, use in reads) else []

    def _method(self, value: Any, step: str | Item, *, is_last: bool) -> _Reads:
        cls: type = type(value)
        if not (type(step) is str and is_own_class(cls)) or is_definition(value):
            return []
        member = next((vars(base)[step] for base in cls.__mro__ if step in vars(base)), None)
        method: Any = member.fget if type(member) is property else member if is_last else None
        names = own_names(value)
        if not _is_own_function(method) or not method.__code__.co_argcount or step in (names or ()):
            return []
        reads = self._variable(method, method.__code__.co_varnames[0], value)
        if reads and names is not None:
            reads.append((("__dict__", Item(step)), "read"))  # where it could be overridden
        return reads and [(("__class__",), "read"), *reads]

    def _parameter(
        self, caller: types.FunctionType, argument: _Argument
    ) -> tuple[types.FunctionType, str | None]:
        root, path, position = argument
        callee = namespace_of(caller, root).get(root.name, None)
        for step in path:
            callee = vars(callee).get(step) if is_own_module(callee) else None
        if not _is_own_function(callee) or self._is_assigned(caller, root):
            return caller, None
        code = callee.__code__
        if isinstance(position, int):
            return callee, code.co_varnames[position] if position < code.co_argcount else None
        named = code.co_varnames[
            code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount
        ]
        return callee, position if position in named else None


def _is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_installed(defining_package(value))


def _has_parts(value: object) -> bool:
    cls: type = type(value)
    if issubclass(cls, threading.local):
        return False
    return issubclass(cls, dict) or own_names(value) is not None or bool(slots(cls))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=8192)
def _sites(code: types.CodeType) -> dict[_Variable, list[_Site]]:
    steps = list(access.steps_of(code))
    loads = []
    calls: dict[int, tuple[Name, Path]] = {}
    for variable, path, use, at in access.traces(code, steps):
        end, above = access.consumer(steps, at) if use == "read" else (at, 0)
        end += steps[end].operation == "KW_NAMES"
        position = _position(steps, end, above) if use == "read" else None
        if position == -1 and isinstance(variable, Name):
            calls[end] = variable, path
        loads.append((variable, path, use, at, end, position))
    sites: dict[_Variable, list[_Site]] = collections.defaultdict(list)
    for variable, path, use, at, end, position in loads:
        onward: str | _Argument | None = None
        if use == "read" and steps[at].operation == "STORE_FAST":
            onward = steps[at].argument
        elif position not in (None, -1) and end in calls:
            onward = _Argument(*calls[end], position)
        sites[variable].append(_Site(path, use, onward))
    for inner in (each for each in code.co_consts if type(each) is types.CodeType):
        for variable, found in _sites(inner).items():
            if isinstance(variable, Name):
                is_local = variable.free and variable.name not in code.co_freevars
                sites[variable.name if is_local else variable] += (
                    site if _goes_to_global(site) else site._replace(onward=None) for site in found
                )
    return dict(sites)


def _goes_to_global(site: _Site) -> bool:
    return isinstance(site.onward, _Argument) and not site.onward.callee.free


def _position(steps: list[access.Step], end: int, above: int) -> int | str | None:
    """What a value with so many above it is to the call at `end`: -1 is the callee."""
    operation, count = steps[end][:2]
    if operation not in ("CALL", "CALL_KW"):
        return None
    has_keywords = operation == "CALL_KW" or steps[end - 1].operation == "KW_NAMES"
    keywords: tuple[str, ...] = steps[end - 1].argument if has_keywords else ()
    above -= operation == "CALL_KW"
    return keywords[-1 - above] if above < len(keywords) else max(-1, int(count) - 1 - above)
