"""The identity of a function or class: its code, its helpers' code, and what they capture.

Ranks agree on it before anything runs, so it holds only what can be read off the code, and what
no generation can change. An object that is used whole counts as it was when it was first met.
The rest, and what becomes of such objects later, is in the record: see `record/`.
"""

from __future__ import annotations

import collections
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys import hints
from spmdcache.keys.access import spell
from spmdcache.keys.attributes import cached_properties, is_ndarray
from spmdcache.keys.captures import Capture, Usage, captures, imported_packages
from spmdcache.keys.definitions import (
    CodeEncoder,
    defaults,
    defining_package,
    is_cached_function,
    is_dispatcher,
    is_importable,
    label,
    members,
    name_of,
)
from spmdcache.keys.individuals import Individuals, is_individual
from spmdcache.keys.namespaces import UNBOUND, Attributes, Binding, holder_of, own_names
from spmdcache.keys.origin import is_installed
from spmdcache.keys.parts import Part, changed_parts, combine, hexdigest
from spmdcache.keys.relations import Related
from spmdcache.keys.states import CaptureEncoder, State, index_among, is_settled
from spmdcache.keys.values import Node, is_ambient, is_definition, is_registered


class CodeFingerprint(NamedTuple):
    """The digest of a function's code and captures. Valid while `bindings` are unchanged."""

    digest: str
    parts: Mapping[str, Part]
    packages: frozenset[str]
    files: tuple[str, ...]
    bindings: tuple[Binding, ...]
    related: list[Related]
    loose: Mapping[str, list[State]]  # the parts that the record follows, with their first states
    covered: frozenset[object]  # the definitions and the bindings that the other parts stand for


class Identity:
    """Computes the fingerprint of `subject`, again whenever a name that it uses is rebound.

    With `opaque`, `extras` stand in for the subject's code. With `binds_defaults`, the caller
    keys the subject's default arguments itself. The code that gets an `argument` may inspect
    it, so its docstring and annotations count. With `released`, the
    fingerprint is that of entries that have no record.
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
        released: bool = False,
    ) -> None:
        self.subject = subject
        self.ignore = frozenset(ignore)
        self.extras = extras or {}
        self.files = tuple(files)
        self.opaque = opaque
        self.binds_defaults = binds_defaults
        self.argument = argument
        self.released = released
        self.first_states: dict[tuple[str, str], State] = {}
        self.changes: list[str] = []  # how the latest fingerprint differs from the one before
        self.latest: CodeFingerprint | None = None

    def read(self) -> CodeFingerprint:
        fingerprint = self.latest
        if fingerprint is not None:
            for namespace, name, value in fingerprint.bindings:
                if namespace.get(name, UNBOUND) is not value:
                    break
            else:
                return fingerprint
        self.latest = latest = self._walk()
        self.changes = changed_parts(fingerprint.parts, latest.parts) if fingerprint else []
        return latest

    def _walk(self) -> CodeFingerprint:
        usage = Usage(released=self.released)
        while True:  # a helper found late may assign a name that was read early
            known = len(usage)
            walk = _Walk(self, usage)
            if len(usage) == known:
                return walk.fingerprint()


class KeyEncoder(CodeEncoder):
    """Digests arguments. A function among them is read afresh, like any other argument."""

    __slots__ = ("_ignore", "individuals", "owners", "readings", "roots")

    def __init__(self, ignore: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self._ignore = ignore
        self.readings: tuple[CodeFingerprint, ...] = ()
        self.roots: tuple[object, ...] = ()  # where the record starts, beside the function
        self.owners: list[object] = []  # of cached properties or strides, which the record follows
        self.individuals = Individuals()

    def has_digested(self, value: object, digest: bytes | None) -> None:
        if self.thorough and not self.for_host and is_individual(type(value)):  # type: ignore[arg-type]
            self.individuals.add(value, digest)

    def _expand(self, value: object) -> bytes | Node:
        has_more = cached_properties(type(value)) or is_ndarray(value)  # type: ignore[arg-type]
        if has_more and not is_registered(value):
            self.owners.append(value)
        return super()._expand(value)

    def stands_for(self, value: object) -> None:
        if not any(value is root for root in self.roots):
            self.roots += (value,)

    def own_definition(self, value: Any) -> object:
        if isinstance(value, type) and self.thorough:
            fingerprint = _class_identity(value, self._ignore).read()
        else:
            released = not self.thorough
            fingerprint = Identity(
                value, ignore=self._ignore, argument=True, released=released
            ).read()
        self.stands_for(value)
        self.packages |= fingerprint.packages
        self.related += fingerprint.related
        self.readings += (fingerprint,)
        return (label(value), fingerprint.digest)


class _Identities(dict[frozenset[str], Identity]):
    """Those of one class, by what they ignore. They do not travel with it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


_identities: dict[type, _Identities] = {}


def is_argument_class(cls: type) -> bool:
    """Whether instances of `cls` are keyed as arguments, or would be by a method of theirs."""
    if cls in _identities or "__spmdcache__" in vars(cls):
        return True
    found = (
        member
        for base in cls.__mro__
        for member in vars(base).copy().values()
        if is_definition(member)
    )
    return any(is_cached_function(each) and each._identity.binds_defaults for each in found)


def _class_identity(cls: type, ignore: frozenset[str]) -> Identity:
    """It lasts as long as the class does: ranks must not read a class again at different times."""
    known = _identities.get(cls) or vars(cls).get("__spmdcache__")
    if type(known) is not _Identities:
        known = _Identities()
        if is_importable(cls):
            _identities[cls] = known
        else:  # a table of ours would keep it alive
            type.__setattr__(cls, "__spmdcache__", known)
    if ignore not in known:
        known[ignore] = Identity(cls, ignore=ignore, argument=True)
    return known[ignore]


class _Visit(NamedTuple):
    subject: Any
    identity: Identity  # of the nearest cached function, whose `ignore` applies
    own: bool  # the generator itself, not a helper


class _Walk:
    """One pass over everything that an identity's subject reaches in the user's code."""

    def __init__(self, root: Identity, usage: Usage) -> None:
        self._root = root
        self._usage = usage
        self._entries: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        self._bindings: dict[tuple[int, object], Binding] = {}
        self._loose: dict[str, list[State]] = collections.defaultdict(list)
        self._places: list[tuple[str, object]] = []  # by part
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
            dict(self._loose),
            frozenset(place for part, place in self._places if part not in self._loose),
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
        self._places.append(("", id(subject)))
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
            names = ["__doc__"]
            if isinstance(subject, types.FunctionType):
                names.append(hints.attribute_of(subject))
                if not self._usage.released and (text := hints.as_written(subject)):
                    self._value(f"annotations of {name_of(subject)}", owner, text, visit)
            for name in names:
                if self._usage.released or not _is_made_up(subject, name):
                    capture = Capture((name_of(subject), name), getattr(subject, name), ())
                    self._capture(capture, owner, visit._replace(own=False))

    def _function(self, owner: str, visit: _Visit) -> None:
        function = visit.subject
        if not visit.own:
            self._entries[f"helper {name_of(function)}"].append((owner, ""))
        is_library = not visit.own and is_installed(defining_package(function))
        if is_dispatcher(function) and not self._usage.released:  # its closure holds a cache
            self._capture(Capture(("registry",), function.registry, ()), owner, visit)
            return
        self._usage.note_changes(function)
        if not is_library:
            self._usage.note(function)
            self._found.packages |= imported_packages(function)
        for capture in captures(function, self._usage, free_only=is_library):
            self._usage.note_whole(capture.value)
            self._capture(capture, owner, visit)
        if function is not self._root.subject or not self._root.binds_defaults:
            for name, value in defaults(function):
                bindings = tuple(_default_bindings(function, name))
                self._capture(Capture((name,), value, bindings), owner, visit._replace(own=False))
        if hasattr(function, "__wrapped__"):
            self._capture(Capture(("__wrapped__",), function.__wrapped__, ()), owner, visit)

    def _members(self, owner: str, visit: _Visit) -> None:
        subject = visit.subject
        title, namespace = subject.__name__, own_names(subject)
        if isinstance(subject, type):
            self._value(f"helper {title}", owner, (type(subject), subject.__bases__), visit)
            if not self._usage.released and (more := hints.beyond_members(subject)):
                self._value(f"annotations of {title}", owner, more, visit)
            hints.settle(subject)
            self._bind(inherited := [*_inherited(subject, self._usage)])
            self._places += [("", (id(holder_of(each[0])), each[1])) for each in inherited]
            fields = vars(subject).get("__dataclass_fields__", {})
            metadata = {name: dict(each.metadata) for name, each in fields.items() if each.metadata}
            if metadata and not self._usage.released:
                self._value(f"fields of {title}", owner, metadata, visit)
        for name, value in members(subject, released=self._usage.released):
            if self._usage.assigns(subject, name):
                continue
            if self._usage.released or not self._usage.may_assign(subject, name):
                capture = Capture((title, name), value, ((namespace, name, value),))
                self._capture(capture, owner, visit)

    def _bind(self, bindings: Iterable[Binding]) -> None:
        for namespace, name, value in bindings:
            self._bindings[id(holder_of(namespace)), name] = (namespace, name, value)

    def _capture(self, capture: Capture, owner: str, visit: _Visit) -> None:
        dotted = spell(str(capture.names[0]), capture.names[1:])
        if is_ignored(dotted, visit.identity.ignore) or is_ignored(dotted, self._root.ignore):
            return
        part, value = f"captured {dotted}", capture.value
        is_whole = self._usage.released or self._root.argument  # no part is left to a record
        if capture.names[-1] in hints.VALUES and not is_whole:
            self._value(f"{dotted} at first", owner, value, visit._replace(own=False))
        self._bind(capture.bindings)
        self._places += [
            (part, (id(holder_of(each[0])), each[1])) for each in capture.bindings[-1:]
        ]
        left_out = (UNBOUND, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        if any(value is each for each in left_out) or is_ambient(value):
            return
        if self._usage.may_change(capture.names, value) or (
            value is os.environ and not self._usage.released
        ):
            self._loose.setdefault(part, [])
        else:
            self._value(part, owner, value, visit)

    def _value(self, part: str, owner: str, value: object, visit: _Visit) -> None:
        # A released key is only ever worked out, so it must leave the others' states alone.
        states = (self._root if self._usage.released else visit.identity).first_states
        state = states.get((part, owner))
        if state is None or state.value is not value:
            state = states[part, owner] = State.of(value, released=self._usage.released)
        _, digest, shown, found = state
        if part.startswith("captured") and not is_settled(value):
            self._loose[part].append(state)
        if digest is None:
            if visit.own and not part.startswith("captured"):
                self._problems.append(f"{part} cannot be keyed: {shown}")
            return
        self._found.packages |= found.packages
        self._found.related += found.related
        wrapped = getattr(visit.subject, "__wrapped__", None)
        reached = [
            self._enqueue(_Visit(definition, visit.identity, visit.own and definition is wrapped))
            for name in sorted(found.definitions)
            for definition in found.definitions[name]
        ]
        self._entries[part].append((f"{owner} {digest.hex()} {reached}", shown))


def _is_made_up(subject: Any, name: str) -> bool:
    """Whether it is the docstring that a dataclass gets, and shows an address or a set."""
    is_dataclass = name == "__doc__" and "__dataclass_fields__" in vars(subject)
    pattern = r"\w+\(.*( at 0x|\{)"
    return is_dataclass and bool(re.match(pattern, str(subject.__doc__)))


def is_ignored(path: str, ignore: frozenset[str]) -> bool:
    """Whether `ignore` names a path such as `args.mesh['n']`, its end, or any name on it."""
    if not ignore:
        return False
    names = re.findall(r"(?<=\[')[^']*(?='\])|\w+", path)
    spelled = (each.replace('"', "'") for each in ignore)
    return not ignore.isdisjoint(names) or any(f".{path}".endswith(f".{each}") for each in spelled)


def _default_bindings(function: types.FunctionType, name: str) -> Iterator[Binding]:
    if name in (keywords := function.__kwdefaults__ or {}):
        yield Attributes(function), "__kwdefaults__", keywords
        yield keywords, name, keywords[name]
    else:
        yield Attributes(function), "__defaults__", function.__defaults__


def _inherited(cls: type, usage: Usage) -> Iterator[Binding]:
    """Where the program could come to override what `cls` inherits from the user's classes."""
    namespace = own_names(cls) or {}
    for base in cls.__mro__[1:]:
        for name, _ in () if is_installed(defining_package(base)) else members(base):
            if name not in namespace and not usage.may_assign(cls, name):
                yield namespace, name, UNBOUND
