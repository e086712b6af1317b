"""The identity of a function or class: its code, its helpers' code, and what they capture."""

from __future__ import annotations

import collections
import functools
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.bytecode import scan
from spmdcache.keys.captures import (
    UNBOUND,
    Assignments,
    Binding,
    Capture,
    captures,
    imported_packages,
)
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Part, combine, hexdigest, show
from spmdcache.keys.values import Encoder, is_ambient, is_definition

_HEAP_TYPE = 1 << 9
_MEANINGFUL_DUNDERS = ("__match_args__", "__slots__", "__version__")


class Reading(NamedTuple):
    """An identity at one moment. It holds while each of `bindings` is unchanged."""

    digest: str
    parts: Mapping[str, Part]
    packages: frozenset[str]
    files: tuple[str, ...]
    bindings: tuple[Binding, ...]
    related: list[object]


class _Snapshot(NamedTuple):
    value: object
    digest: bytes | None  # None: unkeyable
    problem: str
    shown: str
    encoder: _CaptureEncoder


class Identity:
    """Reads `subject` again only when a name that it depends on has been rebound.

    Each captured object is digested once, so a memo that fills up changes nothing.
    With `opaque`, `extras` stand in for the subject's code. With `binds_defaults`, the
    caller keys the subject's default arguments itself.
    """

    def __init__(
        self,
        subject: object,
        *,
        ignore: Iterable[str] = (),
        extras: Mapping[str, object] | None = None,
        files: Iterable[str] = (),
        opaque: bool = False,
        binds_defaults: bool = False,
    ) -> None:
        self.subject = subject
        self.ignore = frozenset(ignore)
        self.extras = extras or {}
        self.files = tuple(files)
        self.opaque = opaque
        self.binds_defaults = binds_defaults
        self.snapshots: dict[object, _Snapshot] = {}
        self.latest: Reading | None = None

    def read(self) -> Reading:
        reading = self.latest
        if reading is not None:
            for namespace, name, value in reading.bindings:
                if namespace.get(name, UNBOUND) is not value:
                    break
            else:
                return reading
        self.latest = reading = self._walk()
        return reading

    def _walk(self) -> Reading:
        assigned = Assignments()
        while True:  # a helper found late may assign a name that was read early
            known = len(assigned)
            walk = _Walk(self, assigned)
            if len(assigned) == known:
                return walk.reading()


class _CodeEncoder(Encoder):
    __slots__ = ()

    def state(self, value: object, pickled: object) -> object:
        # What a user's __getstate__ drops, often a callback, can still shape the result.
        return pickled if is_installed(_home(type(value))) else object.__getstate__(value)

    def definition(self, value: Any) -> object:
        if isinstance(value, types.CodeType):
            return scan(value).digest
        self.packages.add(_home(value))
        return self.own_definition(value) if _needs_reading(value) else _label(value)

    def own_definition(self, value: Any) -> object:
        raise NotImplementedError


class KeyEncoder(_CodeEncoder):
    """Digests arguments. A function among them is read afresh, like any other argument.

    `parts` repeats what the definitions met are made of, so that a message can name it.
    """

    __slots__ = ("_ignore", "parts")

    def __init__(self, ignore: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self._ignore = ignore
        self.parts: Mapping[str, Part] = {}

    def own_definition(self, value: Any) -> object:
        reader = _class_identity if isinstance(value, type) else Identity
        reading = reader(value, ignore=self._ignore).read()
        self.packages |= reading.packages
        self.related += reading.related
        self.parts = {**self.parts, **reading.parts}
        return (_label(value), reading.digest)


# Never evicted: a class read again later could see a memo that only some ranks have filled.
_class_identity = functools.cache(Identity)


class _CaptureEncoder(_CodeEncoder):
    """Names the definitions in a captured value, and leaves reading them to the walk."""

    __slots__ = ("definitions",)

    def __init__(self) -> None:
        super().__init__()
        self.definitions: list[Any] = []

    def own_definition(self, value: Any) -> object:
        self.definitions.append(value)
        return _label(value)


class _Visit(NamedTuple):
    subject: Any
    identity: Identity  # of the nearest cached function, whose `ignore` and snapshots apply
    own: bool  # the generator itself, not a helper


class _Walk:
    """One pass over everything that an identity's subject reaches in the user's code."""

    def __init__(self, root: Identity, assigned: Assignments) -> None:
        self._root = root
        self._assigned = assigned
        self._entries: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        self._bindings: dict[tuple[int, str], Binding] = {}
        self._found = _CaptureEncoder()
        self._files: list[str] = []
        self._problems: list[str] = []
        # Closures of one factory share a label; the order in which they are met parts them.
        self._twins: dict[object, list[Any]] = collections.defaultdict(list)
        self._queue: collections.deque[_Visit] = collections.deque()
        self._cached_function(root, "", own=True)
        while self._queue:
            self._visit(self._queue.popleft())

    def reading(self) -> Reading:
        if self._problems:
            raise UnkeyableError(self._problems[0])
        parts = {}
        for name, entries in self._entries.items():
            entries = sorted(set(entries))
            shown = ", ".join(dict.fromkeys(shown for _, shown in entries[:3]))
            parts[name] = Part(hexdigest(ascii([entry for entry, _ in entries]).encode()), shown)
        if relations := self._found.relations():
            parts["captured UFL objects"] = Part(hexdigest(relations), "")
        return Reading(
            combine(parts),
            parts,
            frozenset(self._found.packages),
            tuple(dict.fromkeys(self._files)),
            tuple(self._bindings.values()),
            self._found.related,
        )

    def _cached_function(self, identity: Identity, owner: str, *, own: bool) -> None:
        visit = _Visit(identity.subject, identity, own)
        self._files += identity.files
        for name, value in identity.extras.items():
            self._value(name, owner, value, visit)
        if identity.opaque:
            return
        if is_definition(identity.subject):
            part = "code" if own else f"helper {_name(identity.subject)}"
            self._entries[part].append((f"{owner} {self._meet(visit)}", ""))
        else:
            self._value("code", owner, identity.subject, visit)

    def _meet(self, visit: _Visit) -> str:
        """Queue a definition if it is new, and return its name within this walk."""
        label = _label(visit.subject)
        twins = self._twins[label]
        index = next((at for at, twin in enumerate(twins) if twin is visit.subject), len(twins))
        if index == len(twins):
            twins.append(visit.subject)
            self._queue.append(visit)
        return f"{label} {index}"

    def _visit(self, visit: _Visit) -> None:
        subject = visit.subject
        owner = self._meet(visit)
        self._found.packages.add(_home(subject))
        if identity := _identity_of(subject):
            if identity is not self._root:
                self._cached_function(identity, owner, own=visit.own)
        elif isinstance(subject, types.FunctionType):
            self._function(owner, visit)
        else:
            self._members(owner, visit)

    def _function(self, owner: str, visit: _Visit) -> None:
        function = visit.subject
        if not visit.own:
            self._entries[f"helper {function.__code__.co_qualname}"].append((owner, ""))
        is_library = not visit.own and is_installed(_home(function))
        if not is_library:
            self._assigned.note(function)
            self._found.packages |= imported_packages(function)
        for capture in captures(function, self._assigned, free_only=is_library):
            self._capture(capture, owner, visit)
        if function is not self._root.subject or not self._root.binds_defaults:
            for name, value in _defaults(function):
                self._capture(Capture((name,), value, ()), owner, visit._replace(own=False))
        if hasattr(function, "__wrapped__"):
            wrapped = Capture(("__wrapped__",), function.__wrapped__, ())
            self._capture(wrapped, owner, visit)

    def _members(self, owner: str, visit: _Visit) -> None:
        subject, visit = visit.subject, visit._replace(own=False)
        title, namespace = subject.__name__, vars(subject)
        if isinstance(subject, type):
            self._value(f"helper {title}", owner, (type(subject), subject.__bases__), visit)
        for name, value in list(namespace.items()):
            is_code = callable(value) or hasattr(type(value), "__get__")
            if _is_bookkeeping(name, value, is_code) or _is_submodule(subject, value):
                continue
            if (id(namespace), name) in self._assigned.variables:
                continue
            if name in self._assigned.attributes:  # perhaps a counter: keep its first value
                first = visit.identity.snapshots.get((f"captured {title}.{name}", owner))
                self._capture(
                    Capture((title, name), first.value if first else value, ()), owner, visit
                )
            else:
                bindings = () if is_code else ((namespace, name, value),)
                self._capture(Capture((title, name), value, bindings), owner, visit)

    def _capture(self, capture: Capture, owner: str, visit: _Visit) -> None:
        dotted = ".".join(capture.names)
        for ignore in (visit.identity.ignore, self._root.ignore):
            if dotted in ignore or not ignore.isdisjoint(capture.names):
                return
        for namespace, name, value in capture.bindings:
            if not isinstance(value, types.ModuleType):
                self._bindings[id(namespace), name] = (namespace, name, value)
        if capture.value is not UNBOUND and not is_ambient(capture.value):
            self._value(f"captured {dotted}", owner, capture.value, visit)

    def _value(self, part: str, owner: str, value: object, visit: _Visit) -> None:
        snapshot = visit.identity.snapshots.get((part, owner))
        if snapshot is None or snapshot.value is not value:
            snapshot = visit.identity.snapshots[part, owner] = _snapshot(value)
        if snapshot.digest is None:
            if visit.own:
                self._problems.append(f"{part} cannot be keyed: {snapshot.problem}")
            return
        self._found.packages |= snapshot.encoder.packages
        self._found.related += snapshot.encoder.related
        wrapped = getattr(visit.subject, "__wrapped__", None)
        met = [
            self._meet(_Visit(definition, visit.identity, visit.own and definition is wrapped))
            for definition in sorted(snapshot.encoder.definitions, key=_label)
        ]
        self._entries[part].append((f"{owner} {snapshot.digest.hex()} {met}", snapshot.shown))


def _snapshot(value: object) -> _Snapshot:
    encoder = _CaptureEncoder()
    try:
        digest = encoder.digest(value)
    except UnkeyableError as error:
        return _Snapshot(value, None, str(error), "", encoder)
    return _Snapshot(value, digest, "", show(value), encoder)


def _identity_of(value: object) -> Identity | None:
    """The identity that a cached function carries."""
    plain = isinstance(value, (types.FunctionType, type, types.ModuleType))
    return None if plain else getattr(value, "_identity", None)


def _home(value: Any) -> str:
    """The top-level package that defines `value`, whatever `functools.wraps` has claimed."""
    if isinstance(value, types.FunctionType):
        return package_of(value.__globals__.get("__name__", "__main__"))
    return package_of(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)


def _needs_reading(value: Any) -> bool:
    """Installed code goes by its name, unless a factory made it: then the name says too little."""
    if _identity_of(value) is not None or not is_installed(_home(value)):
        return True
    if isinstance(value, types.FunctionType):
        return "<" in _name(value)
    if not isinstance(value, type) or not value.__flags__ & _HEAP_TYPE:
        return False
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not value


def _name(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        return value.__code__.co_qualname
    return str(getattr(value, "__qualname__", None) or value.__name__)


def _label(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        version = vars(value).get("__version__")
        return f"module {value.__name__} {version if isinstance(version, str) else ''}"
    label = f"{value.__module__} {_name(value)}"
    if isinstance(value, types.FunctionType):
        return f"{label} {scan(value.__code__).digest}"
    return label


def _defaults(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _is_bookkeeping(name: str, value: object, is_code: bool) -> bool:
    """Members that Python adds, some of them only once an instance has been pickled."""
    if isinstance(value, (types.GetSetDescriptorType, types.MemberDescriptorType)):
        return True
    reserved = name.startswith("_") and name.endswith("_") and name not in _MEANINGFUL_DUNDERS
    return reserved and not is_code


def _is_submodule(parent: object, value: object) -> bool:
    """A submodule appears in its package on import, which some ranks may not have done."""
    return isinstance(value, types.ModuleType) and value.__name__.startswith(f"{_name(parent)}.")


def source_folders(module: types.ModuleType) -> list[str]:
    """The folders of one of the user's packages, for what its members do not reach."""
    own = not is_installed(_home(module))
    return [os.fspath(folder) for folder in vars(module).get("__path__", ())] if own else []
