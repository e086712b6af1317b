"""What a class's own code does with its attributes, and so which of them are only memos.

A memo is filled by using an object, so ranks may differ in it. This is asked only of attributes
that pickle or a special rule leaves out.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__setstate__"})
_MEMO_NAME = re.compile(r"^__|^_*(cached|memoize|memoized)_|(^|_)(m?hash|hash_value)$")
_TABLE_NAME = re.compile(r"(^|_)(cache|memo)s?(_|$)")


class Uses(NamedTuple):
    """The names of the attributes that some code uses, by what it does with them."""

    read: frozenset[str]
    assigned: frozenset[str]
    filled: frozenset[str]  # worked out from the object when they are first needed
    renewed: frozenset[str]  # assigned something worked out, but not from the arguments


def is_memo(cls: type, name: str, value: object) -> bool:
    """Whether an attribute only remembers what follows from the others."""
    if _MEMO_NAME.search(name) or name in _filled(cls):
        return True
    return bool(_TABLE_NAME.search(name)) and not isinstance(value, (int, float, str))


@functools.lru_cache(maxsize=1024)
def _filled(cls: type) -> frozenset[str]:
    names: set[str] = set()
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if _stores_its_value(type(member)):
                names.add(name)
            elif name not in _CONSTRUCTORS:
                names.update(*(uses(code).filled for code in codes(member)))
    return frozenset(names)


def _stores_its_value(kind: type) -> bool:
    """Whether a descriptor is like `cached_property`, which an instance's attribute then hides."""
    is_python = isinstance(getattr(kind, "__get__", None), types.FunctionType)
    return is_python and not hasattr(kind, "__set__")


def codes(member: Any) -> Iterator[types.CodeType]:
    """The code of a class's member, through decorators."""
    kind = type(member)
    if issubclass(kind, property):
        for accessor in (member.fget, member.fset):
            yield from codes(accessor)
    elif issubclass(kind, (classmethod, staticmethod)):
        yield from codes(member.__func__)
    elif kind is types.FunctionType or kind is functools._lru_cache_wrapper:
        yield from filter(None, [getattr(inspect.unwrap(member), "__code__", None)])


def _steps(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Instructions, with those that newer Pythons fuse taken apart."""
    for each in dis.get_instructions(code):
        if "FAST" in each.opname and isinstance(each.argval, tuple):
            yield each.opname.partition("_FAST")[0] + "_FAST", each.argval[0]
            yield "LOAD_FAST", each.argval[1]
        elif each.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            yield "LOAD_FAST", each.argval
        elif each.opname != "EXTENDED_ARG":
            yield each.opname, each.argval


@functools.lru_cache(maxsize=8192)
def uses(code: types.CodeType) -> Uses:
    steps = list(_steps(code))
    count = code.co_argcount + code.co_kwonlyargcount
    count += (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    this, parameters = code.co_varnames[:1], code.co_varnames[1:count]
    read: set[str] = set()
    mentioned: set[str] = set()
    tested: set[str] = set()  # mentioned before a branch
    assigned, filled, renewed, afresh = set[str](), set[str](), set[str](), set[str]()
    computes = False
    statement: list[tuple[str, Any]] = []
    for operation, name in steps:
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            read.add(name)
            mentioned.add(name)
        elif operation == "LOAD_CONST" and type(name) is str:  # for hasattr, or __dict__
            mentioned.add(name)
        elif "JUMP" in operation or operation.startswith("RETURN"):
            tested |= mentioned
        elif operation in ("STORE_ATTR", "STORE_SUBSCR"):
            attributes = [each for kind, each in statement if kind == "LOAD_ATTR"]
            inputs = {each for kind, each in statement if kind == "LOAD_FAST"}.difference(this)
            calls = any(kind.startswith("CALL") for kind, _ in statement)
            if operation == "STORE_SUBSCR":
                first = statement[0] if statement else ("", None)
                given = not calls and first[0] == "LOAD_FAST" and first[1] in parameters
                if attributes and attributes[-1] in tested and _returns(steps) and not given:
                    filled.add(attributes[-1])
            else:
                assigned.add(name)
                if (calls or attributes) and not inputs:
                    renewed.add(name)
                if name not in attributes and inputs.isdisjoint(parameters):
                    if name in tested and (not parameters or _returns(steps)):
                        filled.add(name)
                    afresh.add(name)
                    computes |= calls or bool(inputs or attributes)
        ends = operation.startswith(("STORE_", "POP_", "RESUME", "RETURN"))
        statement = [] if ends else [*statement[-200:], (operation, name)]
    if count == 1 and not parameters and computes:  # it has only the object to go by
        filled |= afresh
    return Uses(frozenset(read), frozenset(assigned), frozenset(filled), frozenset(renewed))


def _returns(steps: list[tuple[str, Any]]) -> bool:
    """Whether code returns something, as a look-up does and a setter does not."""
    return any(
        operation == "RETURN_VALUE" and before != ("LOAD_CONST", None)
        for before, (operation, _) in itertools.pairwise(steps)
    )
