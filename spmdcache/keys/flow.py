"""Following a captured object into local variables, helpers and its own methods.

`helper(params)` reads only what the helper reads of its parameter. Wherever that cannot be told,
or the object may be changed, it is used whole. Constant arguments are followed too, so that
`option("degree")` reads one entry.
"""

from __future__ import annotations

import collections
import functools
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from spmdcache.keys import access
from spmdcache.keys.access import Access, Item, Path, Use, accesses
from spmdcache.keys.attributes import slots
from spmdcache.keys.bytecode import Name
from spmdcache.keys.definitions import defining_package, is_own_class
from spmdcache.keys.getters import Constants, constants_of
from spmdcache.keys.namespaces import (
    UNBOUND,
    is_bag,
    is_own_module,
    namespace_of,
    own_names,
    step_into,
)
from spmdcache.keys.origin import is_installed
from spmdcache.keys.values import is_definition

# With one of these, code may reach its variables without naming them.
_SEES_LOCALS = frozenset({"locals", "vars", "eval", "exec", "super", "f_locals"})
_MOST_FOLLOWED = 200

_Variable = Name | str  # a plain string is a local one
_Given = tuple[tuple[int | str, Hashable], ...]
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
    # The constants in the call that the value is made, or passed to, by position or keyword.
    constants: _Given = ()


def narrowed(
    function: types.FunctionType, is_assigned: Callable[[types.FunctionType, Name], bool]
) -> list[Access]:
    """What `function` does with its globals and its closure, given their values now."""
    if not access.reads_bytecode():
        return list(accesses(function.__code__).outside)
    found: list[Access] = []
    for root, sites in _sites(function.__code__, constants_of(function)).items():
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
        path, use, onward, given = site
        whole: _Reads = [(path, use)]
        if use not in ("read", "search") or not _has_parts(value):
            return whole
        for at, step in enumerate(path):
            if (place := step_into(value, step)) is None:
                is_last = at == len(path) - 1
                inner = self._member(value, step, is_last, given if is_last and not onward else ())
                return [((*path[:at], *rest), how) for rest, how in inner] or whole
            value = place[0].get(place[1], UNBOUND)
        constants = Constants()
        if isinstance(onward, _Argument):
            if type(name := dict(given).get(1)) is str and _asks_by_name(function, onward):
                inner = self._attribute(function, value, name)
                return [((*path, *rest), how) for rest, how in inner] or whole
            function, onward = self._parameter(function, onward)
            constants = _bound(function, given)
        elif given and _is_own_function(value):  # it is called
            constants, code = _bound(value, given), value.__code__
            if _uses(_sites(code, constants)) != _uses(_sites(code, Constants())):
                return [((*path, Item(constants)), use)]
        has_parts = onward and _has_parts(value)
        inner = self._variable(function, onward, value, constants) if onward and has_parts else []
        return [((*path, *rest), how) for rest, how in inner] or whole

    def _variable(
        self, function: types.FunctionType, name: str, value: Any, constants: Constants
    ) -> _Reads:
        """The parts of `value` that are read through a local variable. None, if it is all."""
        self._left -= 1
        code = function.__code__
        if self._left < 0 or self._depth > 8 or not _SEES_LOCALS.isdisjoint(accesses(code).words):
            return []
        self._depth += 1
        sites = _sites(code, constants).get(name, ())
        reads = [read for site in sites for read in self.site(function, site, value)]
        self._depth -= 1
        return reads if all(path and use in ("read", "search") for path, use in reads) else []

    def _attribute(self, function: types.FunctionType, value: Any, name: str) -> _Reads:
        """What `getattr(value, name, default)` reads."""
        cls: type = type(value)
        if (is_bag(cls) or is_own_class(cls)) and not is_definition(value):
            is_absent = name not in (own_names(value) or [name]) and not hasattr(cls, name)
            if is_absent and not hasattr(cls, "__getattr__"):
                return [(("__class__",), "read"), (("__dict__", Item(name)), "read")]
        reads = self.site(function, _Site((name,), "read"), value) if _has_parts(value) else []
        return reads if all(path for path, _ in reads) else []

    def _member(self, value: Any, step: str | Item, is_last: bool, given: _Given) -> _Reads:
        """What a step reads that runs a method of the user's."""
        cls: type = type(value)
        names = own_names(value)
        if not is_own_class(cls) or is_definition(value) or step in (names or ()):
            return []
        members = {
            name: each for base in reversed(cls.__mro__) for name, each in vars(base).copy().items()
        }
        if isinstance(step, Item):  # by any of these
            kinds = ("__getitem__", "get", "__contains__")
            methods, given = [members[n] for n in kinds if n in members], ((0, step.key),)
        elif step not in members:
            methods, given = [members.get("__getattr__")], ((0, step),)
        elif type(members[step]) is property:
            methods, given = [members[step].fget], ()
        else:
            methods = [members[step]] if is_last else []
        each_reads = [self._method(method, value, given) for method in methods]
        if not (each_reads and all(each_reads)):
            return []
        reads = [read for found in each_reads for read in found]
        if names is not None and type(step) is str:
            reads.append((("__dict__", Item(step)), "read"))  # where it could be overridden
        return [(("__class__",), "read"), *reads]

    def _method(self, method: Any, value: Any, given: _Given) -> _Reads:
        if (method is dict.get or method is dict.__getitem__) and given:
            entry = Item(given[0][1])
            return [((entry,), "read")] if step_into(value, entry) else []
        if not _is_own_function(method) or not method.__code__.co_argcount:
            return []
        shifted = tuple((at + 1 if isinstance(at, int) else at, each) for at, each in given)
        return self._variable(
            method, method.__code__.co_varnames[0], value, _bound(method, shifted)
        )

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


def _asks_by_name(caller: types.FunctionType, argument: _Argument) -> bool:
    root, path, position = argument
    is_builtin = not (root.free or path or root.name in caller.__globals__)
    return is_builtin and root.name in ("getattr", "hasattr") and position == 0


def _bound(function: types.FunctionType, given: _Given) -> Constants:
    """The parameters that get these constants."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    known = {name: name for name in names[code.co_posonlyargcount :]}
    known |= dict(enumerate(names[: code.co_argcount]))  # type: ignore[arg-type]
    return Constants((known[at], each) for at, each in given if at in known)


def _uses(sites: dict[_Variable, list[_Site]]) -> list[tuple[Path, Use]]:
    return [site[:2] for root in sites if isinstance(root, Name) for site in sites[root]]


def _is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_installed(defining_package(value))


def _has_parts(value: object) -> bool:
    cls: type = type(value)
    if issubclass(cls, threading.local):
        return False
    return issubclass(cls, dict) or own_names(value) is not None or bool(slots(cls))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=8192)
def _sites(code: types.CodeType, constants: Constants) -> dict[_Variable, list[_Site]]:
    steps = list(access.steps_of(code))
    assigned = {step.argument for step in steps if step.operation in ("STORE_FAST", "DELETE_FAST")}
    known = {name: value for name, value in constants if name not in assigned}
    for at, step in enumerate(steps if known else ()):
        if step.operation == "LOAD_FAST" and step.argument in known:
            steps[at] = step._replace(operation="LOAD_CONST", argument=known[step.argument])
    given = _constant_arguments(steps)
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
        is_in_call = position == -1 or isinstance(onward, _Argument)
        sites[variable].append(_Site(path, use, onward, given.get(end, ()) if is_in_call else ()))
    for inner in (each for each in code.co_consts if type(each) is types.CodeType):
        for variable, found in _sites(inner, Constants()).items():
            if isinstance(variable, Name):
                is_local = variable.free and variable.name not in code.co_freevars
                sites[variable.name if is_local else variable] += (
                    site if _goes_to_global(site) or not site.onward else _Site(*site[:2])
                    for site in found
                )
    return dict(sites)


def _constant_arguments(steps: list[access.Step]) -> dict[int, _Given]:
    """The texts that each call is given as constants. Nothing else names a setting."""
    found: dict[int, _Given] = {}
    for at, step in enumerate(steps):
        if step.operation == "LOAD_CONST" and type(step.argument) is str:
            end, above = access.consumer(steps, at + 1)
            end += steps[end].operation == "KW_NAMES"
            position = _position(steps, end, above)
            is_certain = not any(each.is_joined for each in steps[at : end + 1])
            if position is not None and position != -1 and is_certain:
                found[end] = (*found.get(end, ()), (position, step.argument))
    return found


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
