"""What a class's own code does with its attributes, and so which of them are only memos.

A memo is filled by using an object, so ranks may differ in it. This is asked only of attributes
that pickle or a special rule leaves out.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.instructions import instructions

_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_MEMO_NAME = re.compile(r"^__|^_*(cached|memoize|memoized)_|(^|_)(m?hash|hash_value)$")
_TABLE_NAME = re.compile(r"(^|_)(cache|memo)s?(_|$)")


class Uses(NamedTuple):
    """The names of the attributes that some code uses, by what it does with them."""

    read: frozenset[str]
    assigned: frozenset[str]
    filled: frozenset[str]  # worked out from the object when they are first needed
    computed: frozenset[str]  # assigned by a method that has only the object to go by
    given: frozenset[str]  # assigned from an argument
    copied: frozenset[str]  # the same, with no call in between
    renewed: frozenset[str]  # assigned something worked out, but not from the arguments


def is_memo(cls: type, name: str, value: object) -> bool:
    """Whether an attribute only remembers what follows from the others."""
    filled, copied = _of_class(cls)
    if name in filled or (_MEMO_NAME.search(name) and name not in copied):
        return True
    return is_table(name, value)


def is_table(name: str, value: object) -> bool:
    """Whether an attribute says by its name that results are kept in it."""
    return bool(_TABLE_NAME.search(name)) and not isinstance(value, (int, float, str))


@cache_by_class
def _of_class(cls: type) -> tuple[set[str], set[str]]:
    """The attributes that are filled on demand, and those that arguments are copied to."""
    filled, computed, given, copied = set[str](), set[str](), set[str](), set[str]()
    for base in cls.__mro__:
        for name, member in vars(base).copy().items():
            if _stores_its_value(type(member)):
                filled.add(name)
            for use in map(uses, codes(member) if name != "__setstate__" else ()):
                given |= use.given
                copied |= use.copied
                if name not in _CONSTRUCTORS:
                    filled |= use.filled
                    computed |= use.computed
    return filled | (computed - given), copied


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
    for each in instructions(code):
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
    given, copied = set[str](), set[str]()
    computes = False
    statement: list[tuple[str, Any]] = []
    last = statement
    for operation, name in steps:
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            read.add(name)
            mentioned.add(name)
        elif operation == "LOAD_CONST" and type(name) is str:  # for hasattr, or __dict__
            mentioned.add(name)
        elif "JUMP" in operation or operation.startswith("RETURN"):
            tested |= mentioned
        elif operation in ("STORE_ATTR", "STORE_SUBSCR"):
            # The later targets of `a.x, a.y = ...` have only their owner before them.
            statement = last = last if len(statement) == 1 else statement
            attributes = [each for kind, each in statement if kind == "LOAD_ATTR"]
            inputs = {each for kind, each in statement if kind == "LOAD_FAST"}.difference(this)
            calls = any(kind.startswith("CALL") for kind, _ in statement)
            if operation == "STORE_SUBSCR":
                first = statement[0] if statement else ("", None)
                if not calls and first[0] == "LOAD_FAST" and first[1] in parameters:
                    given.update(attributes[-1:])
                elif attributes and attributes[-1] in tested and _returns(steps):
                    filled.add(attributes[-1])
            else:
                assigned.add(name)
                if (calls or attributes) and not inputs:
                    renewed.add(name)
                if not inputs.isdisjoint(parameters):
                    given.add(name)
                    copied.update([] if calls else [name])
                elif name not in attributes:
                    if name in tested and (not parameters or _returns(steps)):
                        filled.add(name)
                    afresh.add(name)
                    computes |= calls or bool(inputs or attributes)
        ends = operation.startswith(("STORE_", "POP_", "RESUME", "RETURN"))
        statement = [] if ends else [*statement[-200:], (operation, name)]
    computed = afresh if count == 1 and computes else ()
    return Uses(*map(frozenset, (read, assigned, filled, computed, given, copied, renewed)))


def _returns(steps: list[tuple[str, Any]]) -> bool:
    """Whether code returns something, as a look-up does and a setter does not."""
    return any(
        operation == "RETURN_VALUE" and before != ("LOAD_CONST", None)
        for before, (operation, _) in itertools.pairwise(steps)
    )
