"""The identity of a function or class: its code, its helpers' code, and what they capture."""

from __future__ import annotations

import collections
import functools
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.captures import UNBOUND, Binding, Capture, Usage, captures, imported_packages
from spmdcache.keys.definitions import (
    CodeEncoder,
    defaults,
    defining_package,
    is_cached_function,
    label,
    members,
    name_of,
)
from spmdcache.keys.origin import is_installed
from spmdcache.keys.parts import Part, combine, hexdigest
from spmdcache.keys.relations import Related
from spmdcache.keys.tracking import CaptureEncoder, State, Tracked, index_among, track
from spmdcache.keys.values import is_ambient, is_definition


class Snapshot(NamedTuple):
    """A captured object, and its state when a function first read it."""

    part: str
    tracked: Tracked
    state: State


class CodeFingerprint(NamedTuple):
    """The digest of a function's code and captures. Valid while `bindings` are unchanged."""

    digest: str
    parts: Mapping[str, Part]
    packages: frozenset[str]
    files: tuple[str, ...]
    bindings: tuple[Binding, ...]
    related: list[Related]
    changeable: list[Snapshot]


class Identity:
    """Computes the fingerprint of `subject`, again whenever a name that it uses is rebound.

    With `opaque`, `extras` stand in for the subject's code. With `binds_defaults`, the caller
    keys the subject's default arguments itself. The code that gets an `argument` may inspect
    it, so its docstring and annotations count.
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
        argument: bool = False,
    ) -> None:
        self.subject = subject
        self.ignore = frozenset(ignore)
        self.extras = extras or {}
        self.files = tuple(files)
        self.opaque = opaque
        self.binds_defaults = binds_defaults
        self.argument = argument
        self.snapshots: dict[tuple[str, str], Snapshot] = {}
        self.latest: CodeFingerprint | None = None

    def read(self) -> CodeFingerprint:
        fingerprint = self.latest
        if fingerprint is not None:
            for namespace, name, value in fingerprint.bindings:
                if namespace.get(name, UNBOUND) is not value:
                    break
            else:
                return fingerprint
        self.latest = fingerprint = self._walk()
        return fingerprint

    def _walk(self) -> CodeFingerprint:
        usage = Usage()
        while True:  # a helper found late may assign a name that was read early
            known = len(usage)
            walk = _Walk(self, usage)
            if len(usage) == known:
                return walk.fingerprint()


class KeyEncoder(CodeEncoder):
    """Digests arguments. A function among them is read afresh, like any other argument."""

    __slots__ = ("_ignore", "readings")

    def __init__(self, ignore: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self._ignore = ignore
        self.readings: tuple[CodeFingerprint, ...] = ()

    def own_definition(self, value: Any) -> object:
        reader = _class_identity if isinstance(value, type) else Identity
        fingerprint = reader(value, ignore=self._ignore, argument=True).read()
        self.packages |= fingerprint.packages
        self.related += fingerprint.related
        self.readings += (fingerprint,)
        return (label(value), fingerprint.digest)


# Never evicted: ranks would read a class again at different times.
_class_identity = functools.cache(Identity)


class _Visit(NamedTuple):
    subject: Any
    identity: Identity  # of the nearest cached function, whose `ignore` and snapshots apply
    own: bool  # the generator itself, not a helper


class _Walk:
    """One pass over everything that an identity's subject reaches in the user's code."""

    def __init__(self, root: Identity, usage: Usage) -> None:
        self._root = root
        self._usage = usage
        self._entries: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        self._bindings: dict[tuple[int, str], Binding] = {}
        self._changeable: list[Snapshot] = []
        self._found = CaptureEncoder()
        self._files: list[str] = []
        self._problems: list[str] = []
        self._queue: collections.deque[_Visit] = collections.deque()
        self._cached_function(root, "", own=True)
        while self._queue:
            self._visit(self._queue.popleft())

    def fingerprint(self) -> CodeFingerprint:
        if self._problems:
            raise UnkeyableError(self._problems[0])
        parts = {}
        for name, entries in self._entries.items():
            entries = sorted(set(entries))
            shown = ", ".join(dict.fromkeys(shown for _, shown in entries[:3]))
            parts[name] = Part(hexdigest(ascii([entry for entry, _ in entries]).encode()), shown)
        if relations := self._found.relations():  # the part's name is digested: it must stay
            parts["captured UFL objects"] = Part(hexdigest(relations), "")
        return CodeFingerprint(
            combine(parts),
            parts,
            frozenset(self._found.packages),
            tuple(dict.fromkeys(self._files)),
            tuple(self._bindings.values()),
            self._found.related,
            self._changeable,
        )

    def _cached_function(self, identity: Identity, owner: str, *, own: bool) -> None:
        visit = _Visit(identity.subject, identity, own)
        self._files += identity.files
        for name, value in identity.extras.items():
            self._value(name, owner, value, visit)
        if identity.opaque:
            return
        if is_definition(identity.subject):
            part = "code" if own else f"helper {name_of(identity.subject)}"
            self._entries[part].append((f"{owner} {self._enqueue(visit)}", ""))
        else:
            self._value("code", owner, identity.subject, visit)

    def _enqueue(self, visit: _Visit) -> str:
        """Queue a definition if it is new, and return its name within this walk."""
        name = label(visit.subject)
        namesakes = self._found.definitions.setdefault(name, [])
        known = len(namesakes)
        place = index_among(namesakes, visit.subject)
        if place == known:
            self._queue.append(visit)
        return f"{name} {place}"

    def _visit(self, visit: _Visit) -> None:
        subject = visit.subject
        owner = self._enqueue(visit)
        self._found.packages.add(defining_package(subject))
        if is_cached_function(subject):
            if subject._identity is not self._root:
                self._cached_function(subject._identity, owner, own=visit.own)
            return
        if isinstance(subject, types.FunctionType):
            self._function(owner, visit)
        else:
            self._members(owner, visit._replace(own=False))
        if self._usage.inspects or (self._root.argument and subject is self._root.subject):
            for name in ("__doc__", "__annotations__")[
                : 1 + isinstance(subject, types.FunctionType)
            ]:
                capture = Capture((name_of(subject), name), getattr(subject, name), ())
                self._capture(capture, owner, visit._replace(own=False))

    def _function(self, owner: str, visit: _Visit) -> None:
        function = visit.subject
        if not visit.own:
            self._entries[f"helper {name_of(function)}"].append((owner, ""))
        is_library = not visit.own and is_installed(defining_package(function))
        if not is_library:
            self._usage.note(function)
            self._found.packages |= imported_packages(function)
        for capture in captures(function, self._usage, free_only=is_library):
            self._usage.note_whole(capture.value)
            self._capture(capture, owner, visit)
        if function is not self._root.subject or not self._root.binds_defaults:
            for name, value in defaults(function):
                self._capture(Capture((name,), value, ()), owner, visit._replace(own=False))
        if hasattr(function, "__wrapped__"):
            self._capture(Capture(("__wrapped__",), function.__wrapped__, ()), owner, visit)

    def _members(self, owner: str, visit: _Visit) -> None:
        subject = visit.subject
        title, namespace = subject.__name__, vars(subject)
        if isinstance(subject, type):
            self._value(f"helper {title}", owner, (type(subject), subject.__bases__), visit)
        for name, value in members(subject):
            if self._usage.assigns(subject, name):
                continue
            capture = Capture((title, name), value, ((namespace, name, value),))
            if self._usage.may_assign(subject, name):  # perhaps a counter: keep its first value
                first = visit.identity.snapshots.get((f"captured {title}.{name}", owner))
                capture = Capture((title, name), first.tracked.value if first else value, ())
            self._capture(capture, owner, visit)

    def _capture(self, capture: Capture, owner: str, visit: _Visit) -> None:
        dotted = ".".join(capture.names)
        for ignore in (visit.identity.ignore, self._root.ignore):
            if dotted in ignore or not ignore.isdisjoint(capture.names):
                return
        for namespace, name, value in capture.bindings:
            self._bindings[id(namespace), name] = (namespace, name, value)
        left_out = (UNBOUND, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        if not any(capture.value is each for each in left_out) and not is_ambient(capture.value):
            self._value(f"captured {dotted}", owner, capture.value, visit)

    def _value(self, part: str, owner: str, value: object, visit: _Visit) -> None:
        snapshot = visit.identity.snapshots.get((part, owner))
        if snapshot is None or snapshot.tracked.value is not value:
            snapshot = visit.identity.snapshots[part, owner] = Snapshot(part, *track(value))
        digest, shown, found = snapshot.state
        if digest is None:
            if visit.own:
                self._problems.append(f"{part} cannot be keyed: {shown}")
            return
        if snapshot.tracked.can_change and part.startswith("captured"):
            self._changeable.append(snapshot)
        self._found.packages |= found.packages
        self._found.related += found.related
        wrapped = getattr(visit.subject, "__wrapped__", None)
        reached = [
            self._enqueue(_Visit(definition, visit.identity, visit.own and definition is wrapped))
            for name in sorted(found.definitions)
            for definition in found.definitions[name]
        ]
        self._entries[part].append((f"{owner} {digest.hex()} {reached}", shown))
