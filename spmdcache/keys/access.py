"""How a function's code reaches and changes values: `params["degree"]`, `memo[n] = ...`."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

from spmdcache.keys.bytecode import Import, Name, scan
from spmdcache.keys.instructions import instructions

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ASSIGNS = {"STORE_GLOBAL": False, "DELETE_GLOBAL": False, "STORE_DEREF": True}
_ADDERS = {"add", "append", "appendleft", "extend"}
_CHANGERS = _ADDERS | {"clear", "discard", "insert", "move_to_end", "remove", "sort", "update"}
_EXCHANGERS = {"pop", "popitem", "popleft", "setdefault"}
_KEYS = (str, int, bytes, type(None), tuple)
_WORD = re.compile(r"[A-Za-z_]\w*")


class Item(NamedTuple):
    """A step into a dict by a constant key, where a plain string is a step to an attribute."""

    key: Hashable


Path = tuple[str | Item, ...]
# The value at the end of a path is used in any way; assigned; searched for a computed key;
# changed in place; or both searched and changed.
Use = Literal["read", "assign", "search", "change", "exchange"]


class Access(NamedTuple):
    root: Name
    path: Path
    use: Use


class Accesses(NamedTuple):
    """What a function does, nested functions included. The sets hold the last names of paths."""

    outside: tuple[Access, ...]  # those that start at a global or a free variable
    written: frozenset[str]  # assigned or changed in place
    replaced: frozenset[str]  # variables that are assigned, and not as a counter is
    changed: frozenset[str]  # changed in place
    memos: frozenset[str]  # searched, and stored into
    read: frozenset[str]  # used in any other way
    changes_parameters: bool
    words: frozenset[str]  # every name, also in short strings: the members that it may ask for


def spell(root: str, path: Path) -> str:
    return root + "".join(f"[{step.key!r}]" if type(step) is Item else f".{step}" for step in path)


def accesses(code: CodeType) -> Accesses:
    return _accesses(code) if reads_bytecode() else _names_alone(code)


def imports(code: CodeType) -> tuple[Import, ...]:
    if reads_bytecode():
        return scan(code).imports
    return tuple(Import(name, 0, ()) for inner in nested(code) for name in inner.co_names)


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


class Step(NamedTuple):
    operation: str
    argument: Any
    pushed: int  # by how much the stack grows
    is_joined: bool = False  # a jump leads here


def steps_of(code: CodeType) -> Iterator[Step]:
    """Instructions, with the differences between Python's releases taken out."""
    joined = False
    for each in instructions(code):
        name, value = each.opname, each.argval
        joined |= each.is_jump_target
        if name in ("EXTENDED_ARG", "PRECALL", "NOP"):
            continue
        if "FAST" in name and type(value) is tuple:
            for half, variable in zip(re.findall("LOAD|STORE", name), value, strict=True):
                yield Step(f"{half}_FAST", variable, 1 if half == "LOAD" else -1, joined)
        elif name == "KW_NAMES":
            yield Step(name, code.co_consts[each.arg or 0], 0, joined)
        elif name == "CALL":
            yield Step(name, value, -value - 1, joined)
        else:
            name = "LOAD_ATTR" if name == "LOAD_METHOD" else name
            name = "LOAD_FAST" if name.startswith("LOAD_FAST") else name
            yield Step(name, value, dis.stack_effect(each.opcode, each.arg), joined)
        joined = False


def consumer(steps: list[Step], at: int) -> tuple[int, int]:
    """Which step uses the value that is on top of the stack before `at`, and how many lie on it."""
    above = 0
    for index in range(at, min(at + 200, len(steps))):
        step = steps[index]
        is_copy = step.operation == "COPY" and step.argument > above
        if is_copy or "JUMP" in step.operation or above + step.pushed < 1:
            return index, above
        above += step.pushed
    return at, 0


def _is_key(step: Step) -> bool:
    return step.operation == "LOAD_CONST" and type(step.argument) in _KEYS


def _trace(steps: list[Step], start: int) -> tuple[Path, Use, int]:
    """Follow the value that step `start` loads, through attributes and constant keys.

    The last item is the step before which the value at the end of the path is on the stack.
    """
    path: list[str | Item] = []
    at = start + 1
    if steps[start].argument == "__classdict__" and steps[at].operation.startswith("LOAD_FROM_"):
        return (Item(steps[at].argument),), "read", at  # an annotation looks in its class first
    while True:
        operation, name = steps[at][:2]
        end, above = consumer(steps, at)
        by_constant = end == at + 1 and _is_key(steps[at])
        if operation == "LOAD_ATTR" and name == "get":
            key = at + 1 + (steps[at + 1].operation == "PUSH_NULL")
            end, above = consumer(steps, key + 1)
            if not (_is_key(steps[key]) and steps[end][:2] == ("CALL", above + 1)):
                return (*path, name), "search", at
            path.append(Item(steps[key].argument))
            at = end + 1
        elif operation == "LOAD_ATTR" and (name in _CHANGERS or name in _EXCHANGERS):
            return (*path, name), "change" if name in _CHANGERS else "exchange", at
        elif operation == "LOAD_ATTR":
            path.append(name)
            at += 1
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            return (*path, name), "assign", at
        elif operation == "COPY" and steps[at + 1].operation == "LOAD_ATTR":  # a.b += ...
            return (*path, steps[at + 1].argument), "assign", at
        elif operation == "CONTAINS_OP":
            if _is_key(steps[start - 1]) and not steps[start].is_joined:
                return (*path, Item(steps[start - 1].argument)), "read", at
            return (*path, "__contains__"), "search", at
        elif above == 1 and steps[end].operation == "BINARY_SUBSCR":
            if not by_constant:
                return (*path, "__getitem__"), "search", at
            path.append(Item(steps[at].argument))
            at = end + 1
        elif above == 1 and steps[end].operation in ("STORE_SUBSCR", "DELETE_SUBSCR", "COPY"):
            return (*path, "__setitem__"), "change", at
        else:
            return tuple(path), "read", at


def traces(code: CodeType, steps: list[Step]) -> Iterator[tuple[Name | str, Path, Use, int]]:
    """Each use of a variable in `code` itself. A plain string is a local variable."""
    for at, (operation, root, _, _) in enumerate(steps):
        if operation in _ASSIGNS:
            trace: tuple[Path, Use, int] = (), "assign", at
        elif operation in _GLOBALS or operation in _CELLS or operation == "LOAD_FAST":
            trace = _trace(steps, at)
        else:
            continue
        is_free = operation in _CELLS or _ASSIGNS.get(operation, False)
        is_outside = operation != "LOAD_FAST" and (not is_free or root in code.co_freevars)
        yield Name(root, is_free) if is_outside else root, *trace


@functools.lru_cache(maxsize=8192)
def _accesses(code: CodeType) -> Accesses:
    steps = list(steps_of(code))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    outside: list[Access] = []
    names: dict[Use, set[str]] = {use: set() for use in Use.__args__}  # type: ignore[attr-defined]
    changes_parameters = False
    for variable, path, use, _ in traces(code, steps):
        is_outside = isinstance(variable, Name)
        root = variable if isinstance(variable, str) else variable.name
        if isinstance(variable, Name):
            outside.append(Access(variable, path, use))
        elif root in parameters and use not in ("read", "search") and path:
            changes_parameters = True
        value = path if use in ("read", "assign") else path[:-1]  # less the method
        words = [step for step in value if type(step) is str]
        if is_outside or root in parameters:
            words.insert(0, root)
        if value and type(value[-1]) is Item and use == "read":
            use = "search"
        names[use].update(words if use == "read" else words[-1:])
    changed = names["change"] | names["exchange"]
    searched = names["search"] | names["exchange"]
    memos = (changed & searched) - names["read"]
    read = names["read"] | (searched - changed)
    written = changed | names["assign"]
    pairs = [(old, new) for old, new in itertools.pairwise(steps) if new.operation in _ASSIGNS]
    replaced = {new.argument for _, new in pairs}
    replaced -= {new.argument for old, new in pairs if old.operation == "BINARY_OP"}
    texts = (each for each in code.co_consts if type(each) is str and len(each) < 200)
    words = [*code.co_names, *(word for text in texts for word in _WORD.findall(text))]
    for inner in (_accesses(each) for each in code.co_consts if type(each) is CodeType):
        outside += (a for a in inner.outside if not a.root.free or a.root.name in code.co_freevars)
        written, changed = written | inner.written, changed | inner.changed
        replaced |= inner.replaced
        memos, read = memos | inner.memos, read | inner.read
        changes_parameters |= inner.changes_parameters
        words += inner.words
    return Accesses(
        tuple(dict.fromkeys(outside)),
        frozenset(written),
        frozenset(replaced),
        frozenset(changed),
        frozenset(memos),
        frozenset(read),
        changes_parameters,
        frozenset(words),
    )


@functools.lru_cache(maxsize=8192)
def _names_alone(code: CodeType) -> Accesses:
    """For bytecode that is not understood: any name may be a global, and is used whole."""
    words = dict.fromkeys(name for inner in nested(code) for name in inner.co_names)
    roots = [*(Name(name, False) for name in words), *(Name(n, True) for n in code.co_freevars)]
    nothing, names = frozenset[str](), frozenset(words) | {"globals", "getattr"}
    outside = tuple(Access(root, (), "read") for root in roots)
    return Accesses(outside, nothing, nothing, nothing, nothing, names, True, names)


_PROBE = """
def outer(cell):
    def probe(n):
        global lazy
        import os.path
        lazy = memo[n, 0] = args.mesh.degree + params["a"]["b"] + params.get("c", -n) + cell
        return lambda: table[n]
"""
_EXPECTED = {
    ("args", ("mesh", "degree"), "read"),
    ("cell", (), "read"),
    ("lazy", (), "assign"),
    ("memo", ("__setitem__",), "change"),
    ("params", (Item("a"), Item("b")), "read"),
    ("params", (Item("c"),), "read"),
    ("table", ("__getitem__",), "search"),
}


@functools.cache
def reads_bytecode() -> bool:
    """Whether this Python's bytecode is read rightly, as far as a known function can tell."""
    try:
        probe = [*nested(compile(_PROBE, "<probe>", "exec"))][2]
        found = {(root.name, path, use) for root, path, use in _accesses(probe).outside}
        return found == _EXPECTED and scan(probe).imports == (Import("os.path", 0, ()),)
    except Exception:
        return False
