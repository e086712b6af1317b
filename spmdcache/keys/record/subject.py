"""Records of one cached function: what goes into one, and whether one still holds.

A record maps inputs to their states. The kind of an input says when it is checked:

    value, memo, preloaded, keys, variable, unkeyable,  at each load, and by every rank at a hit
    property, alias
    those of `files.ON_PATHS`, source of, importable    at each load, and at a strict hit
    initial, module, package, project path              at each load
    root, filled, lazy, scratch, project, working folder,   never: they say how to check the rest,
    returned                                                or how to read the result
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spmdcache.keys.code import Identity, KeyEncoder
from spmdcache.keys.collection import clear_before_full_collections
from spmdcache.keys.namespaces import UNBOUND, holder_of
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input, Inputs, Part, combine, text_part
from spmdcache.keys.record import aliases, files, hooks, properties
from spmdcache.keys.record.history import History, history_of
from spmdcache.keys.record.snapshot import Plan, Snapshot, as_written
from spmdcache.keys.record.walk import Walk
from spmdcache.keys.record.watch import Watch

_PLAN = frozenset({"root", "filled", "lazy", "scratch"})
_ANCHORS = frozenset({"project", "working folder"})
_IN_SNAPSHOT = frozenset({"value", "memo", "preloaded", "keys", "named keys", "unkeyable"})
AT_A_HIT = _IN_SNAPSHOT | {"variable", properties.KIND, aliases.WHICH.kind}
ON_DISK = frozenset({*files.ON_PATHS, "source of", "importable"})
# What only shows while a generator runs, and so stays hidden if a memo or a cache answers.
OUTSIDE = ON_DISK | {"variable", "root", "working folder"}
UNCHECKED = _PLAN | _ANCHORS | {aliases.RETURNED}

_READERS = {
    "variable": files.variable,
    "source of": files.source_text,
    "importable": files.importable,
}
_MOST_SNAPSHOTS = 64
_NO_KEYS = text_part("").digest

Versions = Callable[[frozenset[str]], Mapping[str, Part]]


class Subject:
    """A cached function, as its records see it."""

    def __init__(self, identity: Identity, versions: Versions) -> None:
        self.identity = identity
        self.project = _project_of(identity.subject)
        self.histories: set[History] = set()  # held, so that they last
        self._versions = versions
        self._snapshots: dict[object, Walk] = {}
        self._reached: set[object] | None = None
        _subjects.add(self)

    def snapshot(
        self, found: KeyEncoder, plan: Plan, *, wholly: bool = True, afresh: bool = False
    ) -> Walk:
        """The values within reach now. `found` has met the call's arguments."""
        key = (plan, *map(id, found.roots))
        snapshot = self._snapshots.get(key)
        if afresh:
            self._snapshots.clear()
        if snapshot is None or afresh or not snapshot.holds(wholly=wholly):
            codes = (self.identity.read(), *found.readings)
            covered = frozenset[object]().union(*(code.covered for code in codes))
            snapshot = Walk(self.identity, found.roots, plan, covered, self.project)
            self.histories.update(past for past, _ in snapshot.histories)
            if len(self._snapshots) >= _MOST_SNAPSHOTS:
                self._snapshots.clear()
            self._snapshots[key] = snapshot
        return snapshot

    def may_reach(self, holder: object, word: str) -> bool:
        """A quick test: whether the function once reached an object, or anything of its name."""
        if self._reached is None:
            probes = Walk(self.identity, ()).probes
            self._reached = {x for p in probes for x in (id(holder_of(p.holder)), p.place.word)}
        return id(holder) in self._reached or word in self._reached

    def forget_arguments(self) -> None:
        self._snapshots = {key: each for key, each in [*self._snapshots.items()] if not each.roots}

    def packages(self, packages: Iterable[str], found: KeyEncoder) -> dict[Input, str]:
        """Those of `packages` that have a version which is not in the key."""
        new = set(packages) - self.identity.read().packages - found.packages
        new -= {"spmdcache", *sys.stdlib_module_names}
        return {Input("package", name): self._version(name) for name in new if is_installed(name)}

    def _version(self, package: str) -> str:
        return combine(self._versions(frozenset([package])))

    def anchors(self, inputs: Inputs) -> dict[Input, str]:
        has_paths = any(used.kind in files.ON_PATHS and os.path.isabs(used.name) for used in inputs)
        return {Input("project", self.project): "-"} if has_paths and self.project else {}

    def present(self, recorded: Inputs, found: KeyEncoder) -> dict[Input, str]:
        """The states now of all that a stored record lists."""
        present = {**recorded, **self.outside(recorded, ON_DISK | {"variable"})}
        present |= properties.present(recorded, found.owners, afresh=True)
        for used, state in recorded.items():
            if used.kind == "module":
                present[used] = files.module_code(used.name) or state
            elif used.kind == "package":
                present[used] = self._version(used.name)
            elif used.kind == "project path":
                present[used] = self.project
        snapshot = self.snapshot(found, plan_of(recorded))
        states = _states(recorded, snapshot, at_a_hit=False)
        if (
            snapshot.absent_modules
            and present | _states(recorded, snapshot, at_a_hit=True) == recorded
        ):
            # With all else as it was, the generator would import these too.
            _import_absent(snapshot)
            snapshot = self.snapshot(found, plan_of(recorded))
            states = _states(recorded, snapshot, at_a_hit=False)
        return present | states | _aliases(recorded, found, snapshot)

    def outside(self, recorded: Inputs, kinds: frozenset[str]) -> dict[Input, str]:
        """The states now of the recorded files, source texts and variables of these kinds."""
        moves = [
            (used.name, self.project if used.kind == "project" else files.working_folder())
            for used in recorded
            if used.kind in _ANCHORS
        ]
        present = {
            used: _READERS[used.kind](used.name)
            if used.kind in _READERS
            else files.relocated(*used, moves)
            for used in recorded
            if used.kind in kinds
        }
        absent = (used for used in present if used.kind == "default file" and not present[used])
        return present | {used: recorded[used] for used in absent}


class Record:
    """The record of a result in memory, as one rank checks it."""

    __slots__ = (
        "__weakref__",
        "_checked",
        "_files",
        "_folder",
        "_own",
        "_plan",
        "_subject",
        "_variables",
        "inputs",
    )

    def __init__(self, subject: Subject, inputs: Inputs) -> None:
        self.inputs = inputs
        self._subject, self._plan = subject, plan_of(inputs)
        self._checked: Callable[[], Snapshot | None] = lambda: None
        self._variables = Watch()
        self._own: dict[str, object] = {}  # the caller's objects that the result holds
        self._files: Inputs | None = None
        # The working folder in which its paths were last right, if they depend on one.
        self._folder = files.working_folder() if any(map(_is_relative, inputs)) else ""

    def quick_check(self) -> Callable[[], object] | None:
        """What a hit must ask, if anything. A true answer sends it to `changes`."""
        kinds = {used.kind for used in self.inputs}
        if self._folder or self._own or "root" in kinds or kinds & AT_A_HIT:
            return self.may_differ
        # A generation that is running must inherit the files.
        return hooks.listeners.__len__ if kinds & OUTSIDE else None

    def may_differ(self) -> bool:
        snapshot = self._checked()
        if snapshot is None or hooks.listeners or (self._folder and self._has_moved()):
            return True
        try:
            return not (snapshot.watches.quick.holds() and self._variables.holds())
        except Exception:
            return True

    def _has_moved(self) -> bool:
        return files.working_folder() != self._folder

    def is_for(self, found: KeyEncoder) -> bool:
        """Whether the last check stands for these arguments, which have the same key."""
        if found.owners:
            present = properties.present(self.inputs, found.owners, afresh=False)
            if not present.items() <= self.inputs.items():
                return False
        if (snapshot := self._checked()) is None:
            return not (found.roots or self._own)
        if [*map(id, snapshot.roots)] != [*map(id, found.roots)]:
            return False  # it was of other classes and functions
        if aliases.WHICH in self.inputs and self.inputs[aliases.WHICH] != aliases.which(
            found, snapshot
        ):
            return False
        return self._holds_own_objects(found, snapshot)

    def _holds_own_objects(self, found: KeyEncoder, snapshot: Snapshot) -> bool:
        objects = aliases.own_objects(found, snapshot) if self._own else {}
        return all(objects.get(name, each) is each for name, each in self._own.items())

    def adopt(self, result: Any, found: KeyEncoder) -> Any:
        """A result that has come through pickle, with the caller's objects for their copies."""
        if copies := aliases.copies(result, self.inputs):
            objects = aliases.own_objects(found, self._subject.snapshot(found, self._plan))
            self._own = {name: objects.get(name, each) for name, each in copies.items()}
        return aliases.replaced(result, copies, self._own)

    def result_for(self, adopted: Any, found: KeyEncoder) -> Any:
        """That result, for a later call whose objects may be others that look the same."""
        if not self._own:
            return adopted
        snapshot = self._subject.snapshot(found, self._plan, wholly=False)
        return aliases.replaced(adopted, self._own, aliases.own_objects(found, snapshot))

    def changes(self, found: KeyEncoder, *, wholly: bool = False) -> dict[Input, str]:
        """The inputs that this rank finds otherwise, with their states now."""
        snapshot = self._subject.snapshot(found, self._plan, wholly=wholly)
        variables = self._subject.outside(self.inputs, frozenset({"variable"}))
        present = _states(self.inputs, snapshot, at_a_hit=True) | variables
        present |= properties.present(self.inputs, found.owners, afresh=wholly)
        present |= _aliases(self.inputs, found, snapshot)
        if has_moved := self._folder and self._has_moved():
            present |= self._subject.outside(self.inputs, frozenset(files.ON_PATHS))
        changed = {used: state for used, state in present.items() if self.inputs[used] != state}
        if has_moved and not changed:
            self._folder = files.working_folder() or self._folder
        is_sure = not changed and self._holds_own_objects(found, snapshot)
        self._checked = weakref.ref(snapshot) if is_sure else lambda: None
        self._variables = _watch_variables(variables)
        return changed

    def changed_files(self) -> bool:
        """Whether a file is otherwise than when this was first asked."""
        present = self._subject.outside(self.inputs, ON_DISK)
        self._files = present if self._files is None else self._files
        return present != self._files


def phrase(used: Input) -> str:
    """An input in the user's terms."""
    if used.kind in _IN_SNAPSHOT or used.kind in ("initial", "filled", "lazy", "scratch"):
        return re.sub(
            r"(\[\.\.\.\]|\.__dict__|\.__class__|\.__wrapped__)$", "", as_written(used.name)
        )
    if used.kind == "project path":
        return "the project's folder, which the result names,"
    return {"variable": "$", "alias": "", "module": "the code of "}.get(
        used.kind, f"{used.kind} "
    ) + used.name


def plan_of(inputs: Inputs) -> Plan:
    return frozenset(used for used in inputs if used.kind in _PLAN)


def inputs_of(snapshot: Snapshot) -> dict[Input, str]:
    """What a result that was just generated rests on, of all that is within reach."""
    inputs = dict.fromkeys(snapshot.marks, "-")
    for name, place in snapshot.inputs.items():
        kind, state, entry = "value", snapshot.states[name], place.entry
        if entry is not None and entry.name == name and entry.history is not None:
            kind = "preloaded" if f"{name}.__class__" not in snapshot.states else kind
        while entry is not None:
            made = entry.history.made.get(entry.key) if entry.history else None
            if made is None:
                kind = "memo" if entry.is_optional else kind
            elif made.setdefault(name.removeprefix(entry.name), state) == state:
                kind = "memo"
                break
            else:  # the program has put its own value there
                kind = "value" if kind == "preloaded" else kind
            entry = entry.outer
        if name not in snapshot.problems:
            inputs[Input(kind, name)] = state
        elif entry is None:  # what a generation made needs no key
            inputs[Input("unkeyable", name)] = state
    inputs |= {Input("initial", name): state for name, state in snapshot.initial.items()}
    return inputs | dict.fromkeys(snapshot.listed, _NO_KEYS)


def _states(recorded: Inputs, snapshot: Snapshot, *, at_a_hit: bool) -> dict[Input, str]:
    """The states of the recorded values in a snapshot."""
    optional = {"memo", "preloaded"} if at_a_hit else {"memo"}
    if at_a_hit and snapshot.absent_modules:  # importing them would give what it gave before
        optional |= _IN_SNAPSHOT
    known = {used.name for used in recorded}
    present = {}
    for used, state in recorded.items():
        if used.kind in ("keys", "named keys"):
            extra = [name for name in snapshot.extra_keys.get(used, ()) if name not in known]
            present[used] = text_part("\0".join(extra)).digest
        elif used.kind == "initial" and not at_a_hit:
            present[used] = snapshot.initial.get(used.name, "")
        elif used.kind in _IN_SNAPSHOT:
            is_optional = used.kind in optional or (
                at_a_hit and Input("scratch", used.name) in snapshot.marks
            )
            present[used] = snapshot.states.get(used.name, state if is_optional else "")
    return present


def _aliases(recorded: Inputs, found: KeyEncoder, snapshot: Snapshot) -> dict[Input, str]:
    return {aliases.WHICH: aliases.which(found, snapshot)} if aliases.WHICH in recorded else {}


def _import_absent(snapshot: Snapshot) -> None:
    """Import in a generation's stead. What the modules register is then its doing too."""
    for name in snapshot.absent_modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    roots = {used: "-" for used in snapshot.marks if used.kind == "root"}
    for kind, holder, key, size, _ in snapshot.probes:
        if kind == "memo" and (past := history_of(holder)).fill(size):
            past.writers.setdefault(key, set()).update(snapshot.mutators)
            past.behind.setdefault(key, {}).update(roots)


def _is_relative(used: Input) -> bool:
    is_path = used.kind in files.ON_PATHS
    return not os.path.isabs(used.name) if is_path else used.kind == "working folder"


def _watch_variables(variables: Inputs) -> Watch:
    watch = Watch()
    table: Any = getattr(os.environ, "_data", os.environ)
    if variables:
        watch.bindings.append((vars(os), "environ", os.environ))
    for _, name in variables:
        if name.endswith("*"):
            watch.contents.append((table.values(), (*table.values(),)))
        else:
            key = name if table is os.environ else os.fsencode(name)
            watch.bindings.append((table, key, table.get(key, UNBOUND)))
    return watch


def _project_of(function: object) -> str:
    """The folder that holds the function's script or top-level package."""
    with contextlib.suppress(ValueError):
        function = inspect.unwrap(function)  # type: ignore[arg-type]
    namespace = getattr(function, "__globals__", {})
    if is_installed(package_of(namespace.get("__name__", "builtins"))):
        namespace = vars(sys.modules["__main__"])
    if not isinstance(file := namespace.get("__file__"), str):
        return ""
    folder = os.path.dirname(os.path.abspath(file))
    for _ in filter(None, (namespace.get("__package__") or "").split(".")):
        folder = os.path.dirname(folder)
    return folder.rstrip(os.sep)


_subjects: weakref.WeakSet[Subject] = weakref.WeakSet()


def _forget_arguments() -> None:
    for subject in list(_subjects):
        subject.forget_arguments()


clear_before_full_collections(_forget_arguments)
