"""Digests of values that are equal in every process.

Every encoding starts with a tag and has a known length, so no two values run together.
State that a rule would leave out is appended to its node, and only if there is some, so that
the digests of ordinary values stay as they were released.
"""

from __future__ import annotations

import enum
import functools
import gc
import itertools
import logging
import os
import pathlib
import struct
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys import attributes, hints, symbolic, templates
from spmdcache.keys.attributes import Recipe, added, added_classes, content, is_library, optional
from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.extensions import Extension, WithSubclasses, extensions_for
from spmdcache.keys.memos import codes, uses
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
    """Whether `value` is a communicator or a logger, and holds nothing else."""
    return _rule_for(type(value)) is _ambient and not _carried(value)  # type: ignore[arg-type]


def is_registered(value: object) -> bool:
    return not _registered.keys().isdisjoint(type(value).__mro__)


def has_own_rule(value: object) -> bool:
    """Whether `value` is keyed by something other than its class, attributes and items."""
    cls: type = type(value)
    if extensions := [each.key for each in extensions_for(cls) if each.key]:
        return is_registered(value) or any(key(value) is not NotImplemented for key in extensions)
    return _rule_for(cls) not in (_instance, _set_subclass) and cls not in _CONTAINERS


def is_definition(value: object) -> bool:
    """Whether `value` is a function, cached or not, a class or a module."""
    return _rule_for(type(value)) is _definition  # type: ignore[arg-type]


class Encoder:
    """Digests values, without recursion. Subclasses say what functions and classes mean."""

    __slots__ = ("_seen", "for_host", "packages", "related", "thorough")

    def __init__(self) -> None:
        # Holding each value keeps its address from being reused while this encoder lives.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self.related: list[Related] = []  # the values with counters, in order
        self.packages: set[str] = set()
        self.for_host = False  # a compiler reads nothing that users add to its language's classes
        self.thorough = True  # whether what subclasses add, or pickle leaves out, counts

    def definition(self, value: Any) -> object:
        """A value that stands for the function, class or module `value`."""
        raise NotImplementedError

    def state(self, value: object, pickled: object) -> object:
        """The attributes of `value`, of which pickle would keep `pickled`."""
        return pickled

    def mapping(self, value: Any) -> Node:
        return Node(b"d", itertools.chain.from_iterable(value.items()))

    def stands_for(self, value: object) -> None:
        """Hear of a class or an object whose digest leaves out some of its code or state."""

    def has_digested(self, value: object, digest: bytes | None) -> None:
        """Hear of an object that went by its attributes. One in a cycle has no digest."""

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
                if frame.node.tag.startswith(b"object"):
                    self.has_digested(frame.value, None if frame.cyclic else digest)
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


class _Comparer(Encoder):
    """Tells whether values are alike within this process."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__()
        self.thorough = False

    def definition(self, value: Any) -> object:
        return id(value.__code__ if isinstance(value, types.FunctionType) else value)

    def attempt(self, value: object) -> bytes | None:
        try:
            return self.digest(value)
        except UnkeyableError:
            return None


def same(one: object, other: object) -> bool:
    return one is other or _Comparer().attempt(one) == _Comparer().attempt(other)


def _is_handle(value: object) -> bool:
    """Whether `value` is a lock, a stream or the like. Data beside one is not: it is refused."""
    if type(value) in ATOMS:
        return False
    if type(value) in _CONTAINERS:
        items: Any = value.values() if isinstance(value, dict) else value
        return bool(items) and all(type(i) not in _CONTAINERS and _is_handle(i) for i in items)
    return is_library(type(value)) and _Comparer().attempt(value) is None


def _plus(node: Node, more: dict[str, Any]) -> Node:
    """`node` with the state that its rule does not cover, if there is any."""
    if not more:
        return node
    kept = [(name, more[name]) for name in sorted(more) if not _is_handle(more[name])]
    return Node(node.tag + b"+", [*node.children, kept]) if kept else node


def _subclass_state(value: object) -> dict[str, Any]:
    """What `value` has beyond the class that its rule was written for."""
    cls: type = type(value)
    more = added(value)
    if added_classes(cls) and (more or not is_library(cls)):
        more["its class"] = cls
    return more


def _and_subclass(rule: Callable[[Encoder, Any], Node]) -> Rule:
    return lambda encoder, value: _plus(
        rule(encoder, value), _subclass_state(value) if encoder.thorough else {}
    )


def _ambient(encoder: Encoder, value: object) -> bytes | Node:
    more = encoder.thorough and _carried(value)
    return _plus(Node(b"ambient", [type(value).__qualname__]), more) if more else b"A"


def _carried(value: object) -> dict[str, Any]:
    """The data on a logger or a communicator that takes no part in logging or communicating."""
    cls: type = type(value)
    own = added_classes(cls)
    found = {name: item for base in reversed(own) for name, item in vars(base).copy().items()}
    found = added(value, found | attributes.attributes(value))
    return {
        name: item
        for name, item in found.items()
        if name not in _in_service(cls)
        and not (callable(item) or hasattr(type(item), "__get__") or _is_handle(item))
        and _rule_for(type(item)) is not _ambient  # type: ignore[arg-type]
    }


@cache_by_class
def _in_service(cls: type) -> frozenset[str]:
    """The attributes that overriding methods use, such as a prefix, which may differ by rank."""
    known = [base for base in cls.__mro__ if base not in added_classes(cls)]
    inherited = {"tompi4py"}.union(*map(vars, known))
    names = {"rank", "_rank", *inherited, *attributes.declared(cls, known=True)}
    for base in added_classes(cls):
        for name in inherited.intersection(vars(base)) - {"__init__", "__new__"}:
            for use in map(uses, codes(vars(base)[name])):
                names |= use.read | use.assigned
    return frozenset(names)


def _definition(encoder: Encoder, value: object) -> Node:
    return Node(b"definition", [encoder.definition(value)])


def _attributes(*names: str) -> Callable[[Encoder, Any], Node]:
    return lambda encoder, value: Node(
        b"attributes", [type(value).__name__, *(optional(value, name) for name in names)]
    )


def _registered_key(fn: Callable[[Any], object], encoder: Encoder, value: object) -> Node:
    encoder.stands_for(type(value))
    return Node(b"registered", [type(value).__qualname__, fn(value)])


def _template_engine(encoder: Encoder, value: object) -> Node:
    if not encoder.thorough:
        return _instance(encoder, value)
    encoder.stands_for(value)
    return Node(b"templates", [type(value), templates.settings(value)])


def _template(encoder: Encoder, value: Any) -> Node:
    encoder.stands_for(value)
    more = templates.options(value) | _subclass_state(value) if encoder.thorough else {}
    more.pop("_mmarker", None)  # Mako's own note of the module, which is named by its address
    return _plus(_attributes(*templates.ALWAYS)(encoder, value), more)


def _enum(encoder: Encoder, value: Any) -> Node:
    more = added(value) if encoder.thorough else {}
    # A member of `int` or `str` can be another number or text than its value.
    if (own := content(value)) is not None and not same(own, value._value_):
        more |= {} if is_library(type(value)) or not encoder.thorough else {"its content": own}
    return _plus(Node(b"enum", [type(value), value.name, value.value]), more)


def _path(encoder: Encoder, value: Any) -> Node:
    cls: type = type(value)
    try:
        node = Node(b"path", [os.fspath(value)])
    except Exception:  # it is a path only at times
        return _instance(encoder, value)
    if not encoder.thorough:
        return node
    more = added(value)
    if added_classes(cls) or isinstance(value, pathlib.PureWindowsPath):
        more |= {"its class": cls, "its content": content(value)}
    return _plus(node, more)


def _buffer(encoder: Encoder, value: memoryview) -> Node | bytes:
    if value.format == "B" and value.ndim == 1 and value.contiguous:
        return _blob(b"m", value)
    return Node(b"buffer", [value.format, value.shape, value.tobytes()])


def _array(encoder: Encoder, value: Any) -> Node:
    from spmdcache.keys import arrays

    cls: type = type(value)
    mask, own = optional(value, "mask"), optional(value, "__dict__")
    extra = _without_memos(value, own) if mask is None else mask
    node = Node(b"array", [cls.__name__, *arrays.contents(value), extra])
    if not encoder.thorough:
        return node
    more = arrays.beyond_contents(value)
    if own is not None or added_classes(cls):
        counted = own or () if mask is None else ()
        more |= {name: item for name, item in _subclass_state(value).items() if name not in counted}
    return _plus(node, more)


def _method(encoder: Encoder, value: Any) -> Node:
    owner = value.__self__
    # `from random import shuffle` must mean what `random.shuffle` does, not the process's seed.
    if owner is getattr(sys.modules.get("random"), "_inst", None):
        owner = None
    if isinstance(owner, types.ModuleType):
        encoder.packages.add(owner.__name__.partition(".")[0])
        owner = owner.__name__
    return Node(b"method", [optional(value, "__func__") or value.__name__, owner])


def _set_subclass(encoder: Encoder, value: Any) -> Node:
    return Node(
        b"set", [type(value), frozenset(value), _without_memos(value, object.__getstate__(value))]
    )


def _instance(encoder: Encoder, value: Any) -> Node:
    """Key an object by what pickle would rebuild it from; pickle's bytes depend on sharing."""
    cls: type = type(value)
    if cls is object:
        raise UnkeyableError("a bare object() has nothing but its address")
    try:
        recipe = _recipe(value)
    except Exception as error:
        name = f"{cls.__module__}.{cls.__qualname__}"
        raise UnkeyableError(f"a {name} has no identity outside this process") from error
    if isinstance(recipe, str):
        module = optional(value, "__module__")
        encoder.packages.add(str(module).partition(".")[0])
        node = Node(b"global", [cls, module, recipe, optional(value, "__wrapped__")])
        return _plus(node, _behind_name(value, recipe)) if encoder.thorough else node
    state = encoder.state(value, recipe.state)
    items, pairs = list(recipe.items or ()), list(recipe.pairs or ())
    kept = _without_memos(value, state)
    node = Node(b"object", [cls, recipe.build, recipe.arguments, kept, items, pairs])
    more = {}
    if attributes.pickles_its_own_way(cls):
        if symbolic.is_expression(cls) and not isinstance(encoder, _Comparer):
            more = symbolic.beyond_args(value, same)
        if encoder.thorough and (
            missing := attributes.left_out(value, recipe._replace(state=state))
        ):
            more |= attributes.not_passed(value, recipe, missing)
    if encoder.thorough and attributes.overrides(cls, _SHOW_CONTENT):
        own = content(value)
        if own is not None and not _holds(recipe._replace(items=items, pairs=pairs), own):
            more["its content"] = own
    return _plus(node, more)


_SHOW_CONTENT = (*attributes.REDUCERS, "__iter__", "items")


def _recipe(value: Any) -> Recipe | str:
    try:
        return attributes.recipe_of(value, 4)
    except Exception:
        # A __getattr__ may raise for an empty slot, and an entry may hide a dict's `items`.
        cls: type = type(value)
        is_open = hasattr(cls, "__getattr__") or optional(value, "__dict__") is value
        is_plain = is_open and attributes.is_plain_python(cls)
        if not is_plain or attributes.pickles_its_own_way(cls):
            raise
        return Recipe(cls, (content(value),), attributes.attributes(value))


def _holds(recipe: Recipe, own: Any) -> bool:
    """Whether `recipe` has the content of an instance of a built-in type's subclass."""
    if type(own) is tuple and [*map(id, own)] == [*map(id, recipe.arguments[1:])]:
        return True  # a named tuple
    candidates = [recipe.items, recipe.pairs, *attributes.members(recipe)]
    shapes = (list(each.items()) if type(each) is dict else each for each in candidates)
    return any(type(each) is type(own) and same(each, own) for each in shapes)


def _behind_name(value: Any, name: str) -> dict[str, Any]:
    """The state of an object that pickles as a global's name, if its version does not fix it."""
    if type(value).__module__ == "numpy" and name.endswith("(vectorized)"):  # from frompyfunc
        return {"its function": [*filter(callable, gc.get_referents(value))], "shape": value.types}
    if meaning := hints.meaning(value):
        return added(value) | meaning
    cls: type = type(value)
    return {} if is_library(cls) and (callable(value) or not added_classes(cls)) else added(value)


def _without_memos(value: object, state: object) -> object:
    """Attributes, less the memos that only the ranks that used `value` would have."""
    if isinstance(value, functools.partial) and type(state) is tuple:
        return (*state[:-1], state[-1] or None)  # a look at its __dict__ creates one
    if type(state) is tuple and len(state) == 2:  # a __dict__ and slots
        return tuple(_without_memos(value, half) if type(half) is dict else half for half in state)
    if type(state) is not dict or not all(type(name) is str for name in state):
        return state
    kept = {
        name: state[name]
        for name in state
        if not name.startswith("_memoize_dic_")
        and not (name in symbolic.CACHES and symbolic.is_expression(type(value)))
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
    return kept or None


_BY_BASE: tuple[tuple[Any, Rule], ...] = (
    ((logging.Logger, logging.LoggerAdapter), _ambient),
    ((type, types.FunctionType, types.ModuleType, types.CodeType), _definition),
    ((types.MethodType, types.BuiltinFunctionType), _method),
    ((staticmethod, classmethod), _and_subclass(_attributes("__func__"))),
    (property, _and_subclass(_attributes("fget", "fset", "fdel"))),
    (functools.cached_property, _and_subclass(_attributes("func"))),
    (enum.Enum, _enum),
    (os.PathLike, _path),
    (itertools.count, _and_subclass(lambda _, value: Node(b"count", [repr(value)]))),
    (types.MappingProxyType, lambda _, value: Node(b"proxy", [dict(value)])),
    (
        (type({}.keys()), type({}.values()), type({}.items())),
        lambda _, value: Node(b"view", [type(value).__name__, *value]),
    ),
    (memoryview, _buffer),
    ((set, frozenset), _set_subclass),
)


@cache_by_class
def _rule_for(cls: type) -> Rule:
    if cls in _CONTAINERS:
        return _CONTAINERS[cls]
    for base in cls.__mro__:
        if fn := _registered.get(base):
            return functools.partial(_registered_key, fn)
    bases = {(base.__module__, base.__name__) for base in cls.__mro__}
    if ("mpi4py.MPI", "Comm") in bases or _wraps_communicator(cls):
        return _ambient
    if ("spmdcache.mpi.interception", "Announced") in bases:
        return lambda encoder, value: _rule_for(value.__wrapped__.__class__)(
            encoder, value.__wrapped__
        )
    if ("spmdcache.engine.decorator", "Cached") in bases:
        return _definition
    if ("annotationlib", "ForwardRef") in bases:  # its state holds all of a module's globals
        return _attributes("__forward_arg__", "__extra_names__", "__forward_module__")
    if ("mako.template", "Template") in bases:  # its state holds its own address
        return _template
    if bases & templates.ENGINES.keys():
        return _template_engine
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


def _derived(value: object) -> object:
    """The class and the attributes of a language's object, where the user's subclass gave them."""
    cls: type = type(value)
    own = attributes.declared(cls, known=False)
    return cls, [
        (name, item)
        for name, item in sorted(added(value).items())
        # A framework attaches objects of its own from outside the class.
        if (name in own or (type(item) in ATOMS and name[0] != "_")) and not _is_handle(item)
    ]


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
        if type(description) is WithSubclasses:
            description, objects, places = description
            if encoder.thorough and not encoder.for_host:
                return Node(b"subclassed", [description, places, *map(_derived, objects)])
        if type(description) is str:
            return _blob(b"D", description.encode("utf-8", "surrogatepass"))
        return Node(b"described", [description])

    return rule
