"""Digests of values that are equal in every process.

Every encoding starts with a tag and has a known length, so no two values run together.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import itertools
import logging
import os
import struct
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.extensions import Extension, extensions_for
from spmdcache.keys.relations import Related, Unordered, relations

MAX_DEPTH = 100_000

_registered: dict[type, Callable[[Any], object]] = {}


def register_key(cls: type, fn: Callable[[Any], object]) -> None:
    """Key instances of `cls`, and of its subclasses, by what `fn(instance)` returns."""
    if not isinstance(cls, type) or not callable(fn):
        raise TypeError("register_key takes a class and a function of one instance")
    if cls in ATOMS or cls in _CONTAINERS:
        raise TypeError(f"the key of {cls.__name__} is fixed: pass key= to cached instead")
    _registered[cls] = fn
    forget_rules()


def forget_rules() -> None:
    """Decide again how each class is keyed, after something was registered."""
    _rule_for.cache_clear()


def _blob(tag: bytes, data: Any) -> bytes:
    if len(data) < 32:
        return b"%b%c%b" % (tag, len(data), data)
    return b"%b\xff%b" % (tag, sha256(data).digest())


def _float(value: float) -> bytes:
    return b"f" + struct.pack("<d", value) if value == value else b"n"


ATOMS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda value: b"N",
    bool: lambda value: b"T" if value else b"F",
    int: lambda value: _blob(b"i", b"%x" % value),
    float: _float,
    complex: lambda value: b"c" + _float(value.real) + _float(value.imag),
    str: lambda value: _blob(b"s", value.encode("utf-8", "surrogatepass")),
    bytes: lambda value: _blob(b"b", value),
}


class Node(NamedTuple):
    """A value that is made of others."""

    tag: bytes
    children: Iterable[Any]
    ordered: bool = True


class _Frame:
    __slots__ = ("children", "cyclic", "digests", "mark", "members", "node", "related", "value")

    def __init__(self, value: object, node: Node, mark: int, related: int) -> None:
        self.value = value
        self.node = node
        self.children: Iterator[Any] = iter(node.children)
        self.digests: list[bytes] = []
        self.cyclic = False
        self.mark = mark
        self.related = related
        self.members: list[tuple[bytes, list[Related]]] = []

    def add(self, digest: bytes, related: list[Related]) -> None:
        self.digests.append(digest)
        if not self.node.ordered and len(related) > self.related:
            self.members.append((digest, related[self.related :]))
            del related[self.related :]


def is_ambient(value: object) -> bool:
    """Whether `value` is a communicator or a logger, neither of which affects a result."""
    return _rule_for(type(value)) is _ambient  # type: ignore[arg-type]


def is_definition(value: object) -> bool:
    """Whether `value` is a function, cached or not, a class or a module."""
    return _rule_for(type(value)) is _definition  # type: ignore[arg-type]


class Encoder:
    """Digests values, without recursion. Subclasses say what functions and classes mean."""

    __slots__ = ("_seen", "packages", "related")

    def __init__(self) -> None:
        # Holding each value keeps its address from being reused while this encoder lives.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self.related: list[Related] = []  # the values with counters, in order
        self.packages: set[str] = set()

    def definition(self, value: Any) -> object:
        """A value that stands for the function, class or module `value`."""
        raise NotImplementedError

    def state(self, value: object, pickled: object) -> object:
        """The attributes of `value`, of which pickle would keep `pickled`."""
        return pickled

    def mapping(self, value: Any) -> Node:
        return Node(b"d", itertools.chain.from_iterable(value.items()))

    def digest(self, value: object) -> bytes:
        if atom := ATOMS.get(type(value)):
            return atom(value)
        step = self._expand(value)
        return step if isinstance(step, bytes) else self._traverse(value, step)

    def relations(self) -> bytes:
        """What the values digested so far share, such as a coefficient of two forms."""
        return relations(self.related) if self.related else b""

    def _expand(self, value: object) -> bytes | Node:
        return _rule_for(type(value))(self, value)  # type: ignore[arg-type]

    def _traverse(self, root: object, node: Node) -> bytes:
        stack = [_Frame(root, node, 0, len(self.related))]
        depths = {id(root): 0}
        # A digest that points back at an open value depends on the way it was reached. It is
        # reused, or dense cycles would take for ever, but never across the members of a set.
        provisional: dict[int, tuple[object, bytes]] = {}
        while True:
            frame = stack[-1]
            for child in frame.children:
                if atom := ATOMS.get(type(child)):
                    frame.digests.append(atom(child))
                elif known := self._seen.get(id(child)):
                    frame.digests.append(known[1])
                elif id(child) in depths:
                    frame.digests.append(b"^%d;" % depths[id(child)])
                    frame.cyclic = True
                elif known := provisional.get(id(child)):
                    frame.digests.append(known[1])
                    frame.cyclic = True
                elif isinstance(step := self._expand(child), bytes):
                    frame.add(step, self.related)
                elif len(stack) >= MAX_DEPTH:
                    raise UnkeyableError(f"it is nested more than {MAX_DEPTH} deep")
                else:
                    depths[id(child)] = len(stack)
                    stack.append(_Frame(child, step, len(provisional), len(self.related)))
                    break
            else:
                digests = frame.digests if frame.node.ordered else sorted(frame.digests)
                digest = b"(" + sha256(frame.node.tag + b":" + b"".join(digests)).digest()
                if frame.members:
                    self.related.append(Unordered(frame.members))
                stack.pop()
                if not stack:
                    return digest
                del depths[id(frame.value)]
                if len(self.related) == frame.related:  # a related value counts each time
                    memo = provisional if frame.cyclic else self._seen
                    memo[id(frame.value)] = (frame.value, digest)
                parent = stack[-1]
                parent.add(digest, self.related)
                parent.cyclic |= frame.cyclic
                while not parent.node.ordered and len(provisional) > parent.mark:
                    provisional.popitem()


Rule = Callable[[Encoder, Any], bytes | Node]

_CONTAINERS: dict[type, Rule] = {
    tuple: lambda encoder, value: Node(b"t", value),
    list: lambda encoder, value: Node(b"l", value),
    dict: lambda encoder, value: encoder.mapping(value),
    set: lambda encoder, value: Node(b"S", value, ordered=False),
    frozenset: lambda encoder, value: Node(b"Z", value, ordered=False),
}


def _ambient(encoder: Encoder, value: object) -> bytes:
    return b"A"


def _definition(encoder: Encoder, value: object) -> Node:
    return Node(b"definition", [encoder.definition(value)])


def _attributes(*names: str) -> Rule:
    return lambda encoder, value: Node(
        b"attributes", [type(value).__name__, *(getattr(value, name, None) for name in names)]
    )


def _buffer(encoder: Encoder, value: memoryview) -> Node | bytes:
    if value.format == "B" and value.ndim == 1 and value.contiguous:
        return _blob(b"m", value)
    return Node(b"buffer", [value.format, value.shape, value.tobytes()])


def _array(encoder: Encoder, value: Any) -> Node:
    from spmdcache.keys import arrays

    mask = getattr(value, "mask", None)
    extra = _without_memos(value, getattr(value, "__dict__", None)) if mask is None else mask
    return Node(b"array", [type(value).__name__, *arrays.contents(value), extra])


def _method(encoder: Encoder, value: Any) -> Node:
    owner = value.__self__
    # `from random import shuffle` must mean what `random.shuffle` does, not the process's seed.
    if owner is getattr(sys.modules.get("random"), "_inst", None):
        owner = None
    if isinstance(owner, types.ModuleType):
        encoder.packages.add(owner.__name__.partition(".")[0])
        owner = owner.__name__
    return Node(b"method", [getattr(value, "__func__", value.__name__), owner])


def _set_subclass(encoder: Encoder, value: Any) -> Node:
    return Node(
        b"set", [type(value), frozenset(value), _without_memos(value, object.__getstate__(value))]
    )


def _instance(encoder: Encoder, value: Any) -> Node:
    """Key an object by what pickle would rebuild it from; pickle's bytes depend on sharing."""
    cls = type(value)
    if cls is object:
        raise UnkeyableError("a bare object() has nothing but its address")
    try:
        reducer = copyreg.dispatch_table.get(cls)
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        name = f"{cls.__module__}.{cls.__qualname__}"
        raise UnkeyableError(f"a {name} has no identity outside this process") from error
    if isinstance(recipe, str):
        module = getattr(value, "__module__", None)
        encoder.packages.add(str(module).partition(".")[0])
        return Node(b"global", [cls, module, recipe, getattr(value, "__wrapped__", None)])
    build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    state = _without_memos(value, encoder.state(value, state))
    return Node(b"object", [cls, build, arguments, state, list(items or ()), list(pairs or ())])


def _without_memos(value: object, state: object) -> object:
    """Attributes, less the memos that only the ranks that used `value` would have."""
    if type(state) is tuple and len(state) == 2:  # a __dict__ and slots
        return tuple(_without_memos(value, half) if type(half) is dict else half for half in state)
    if type(state) is not dict or not all(type(name) is str for name in state):
        return state
    kept = {
        name: state[name]
        for name in state
        if not name.startswith("_memoize_dic_")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
    return kept or None


_BY_BASE: tuple[tuple[Any, Rule], ...] = (
    ((logging.Logger, logging.LoggerAdapter), _ambient),
    ((type, types.FunctionType, types.ModuleType, types.CodeType), _definition),
    ((types.MethodType, types.BuiltinFunctionType), _method),
    ((staticmethod, classmethod), _attributes("__func__")),
    (property, _attributes("fget", "fset", "fdel")),
    (functools.cached_property, _attributes("func")),
    (enum.Enum, lambda _, value: Node(b"enum", [type(value), value.name, value.value])),
    (os.PathLike, lambda _, value: Node(b"path", [os.fspath(value)])),
    (itertools.count, lambda _, value: Node(b"count", [repr(value)])),
    (types.MappingProxyType, lambda _, value: Node(b"proxy", [dict(value)])),
    (
        (type({}.keys()), type({}.values()), type({}.items())),
        lambda _, value: Node(b"view", [type(value).__name__, *value]),
    ),
    (memoryview, _buffer),
    ((set, frozenset), _set_subclass),
)


@functools.lru_cache(maxsize=4096)
def _rule_for(cls: type) -> Rule:
    if cls in _CONTAINERS:
        return _CONTAINERS[cls]
    for base in cls.__mro__:
        if fn := _registered.get(base):
            return lambda encoder, value: Node(b"registered", [cls.__qualname__, fn(value)])
    bases = {(base.__module__, base.__name__) for base in cls.__mro__}
    if ("mpi4py.MPI", "Comm") in bases or _wraps_communicator(cls):
        return _ambient
    if ("spmdcache.engine.decorator", "Cached") in bases:
        return _definition
    if ("mako.template", "Template") in bases:  # its state holds its own address
        return _attributes("source", "imports", "default_filters", "strict_undefined")
    if bases & {("numpy", "ndarray"), ("numpy", "generic")}:
        return _array
    rule = next((rule for base, rule in _BY_BASE if issubclass(cls, base)), _instance)
    if rule is not _definition:
        for extension in reversed(extensions_for(cls)):
            rule = _extended(extension, rule)
    return rule


def _wraps_communicator(cls: type) -> bool:
    """Whether `cls` is a library's own `Comm`. Other classes with the method may hold more."""
    return any(base.__name__ == "Comm" and "tompi4py" in vars(base) for base in cls.__mro__)


def _extended(extension: Extension, fallback: Rule) -> Rule:
    package, key, counters, _ = extension
    if key is None:
        return fallback

    def rule(encoder: Encoder, value: object) -> bytes | Node:
        description = key(value)
        if description is NotImplemented:
            return fallback(encoder, value)
        encoder.packages.add(package)
        if counters:
            encoder.related.append(functools.partial(counters, value))
        if type(description) is str:
            return _blob(b"D", description.encode("utf-8", "surrogatepass"))
        return Node(b"described", [description])

    return rule
