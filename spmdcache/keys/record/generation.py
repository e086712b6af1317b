"""One run of a generator, and the record that it leaves."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import os
import posix
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from spmdcache.keys import symbolic, templates
from spmdcache.keys.access import nested
from spmdcache.keys.attributes import attributes
from spmdcache.keys.code import Identity, KeyEncoder
from spmdcache.keys.contents import file_digest
from spmdcache.keys.definitions import is_importable, is_own_class
from spmdcache.keys.namespaces import UNBOUND, holder_of, is_library_code, is_own_module
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input
from spmdcache.keys.record import aliases, files, history, leaves, variables
from spmdcache.keys.record.caches import Caches
from spmdcache.keys.record.properties import Properties
from spmdcache.keys.record.recorder import Recorder
from spmdcache.keys.record.snapshot import THOROUGH, Plan, Probe, Snapshot
from spmdcache.keys.record.subject import OUTSIDE, Subject, inputs_of
from spmdcache.keys.record.walk import Walk
from spmdcache.keys.values import ATOMS, is_ambient

# Python tells nobody of these calls. They are only seen as attributes of `os`.
_UNSEEN = {id(each): each.__name__ for each in (posix.stat, posix.lstat, posix.access)}

# What was read while an argument changed, as one does that loads a template at first use.
_behind_arguments: dict[int, dict[Input, str]] = {}


class Change(NamedTuple):
    """Something captured that a generation changed."""

    holder: Any
    key: Hashable
    name: str
    word: str
    owners: tuple[type, ...]  # the classes whose instances now have another key


class Generation:
    """`inputs` is the record. With `problems`, that is not all that the result rests on."""

    def __init__(
        self, subject: Subject, found: KeyEncoder, arguments: dict[str, Any], ignored: list[Any]
    ) -> None:
        self.inputs: dict[Input, str] = {}
        self.problems: dict[str, str] = {}
        self.changes: list[Change] = []
        self._subject, self._found = subject, found
        self._named, self._arguments, self._ignored = arguments, [*arguments.values()], ignored
        self.changed_attributes: dict[str, list[str]] = {}  # by argument
        self._roots: set[Input] = set()
        self._modules: dict[Input, str] = {}
        self._before: list[Walk] = []
        self._caches = Caches(subject.identity.ignore)
        self._streams: dict[str, tuple[Any, int | None]] = {}  # with how much was left to read
        self._reach(frozenset())
        before = self._before[0]
        self._is_closed = before.is_closed and all(map(_is_inert, (*self._arguments, *ignored)))
        # If it can only compute with its arguments: the methods that it may call on them.
        self.confined_to = before.words if self._is_closed else None

    def _reach(self, plan: Plan) -> None:
        self._before.append(snapshot := self._subject.snapshot(self._found, plan))
        self._caches.add(snapshot.caches)
        for name, stream in snapshot.streams.items():
            self._streams.setdefault(name, (stream, leaves.unread(stream)))

    def run(self, work: Callable[[], Any]) -> Any:
        if self._is_closed:
            return work()  # there is nothing that watching could show
        self._properties = Properties(self._found.owners)
        if not self._subject.identity.binds_defaults or self._found.roots:
            self._extend_to_classes()
        symbolic.forget_results_of_added_classes()
        self._recorder = Recorder(self)
        objects = {n: each for n, each in self._named.items() if type(each).__weakrefoffset__}
        layouts = {name: _layout(each) for name, each in objects.items()}
        try:
            return self._recorder.run(work)
        finally:  # also what a failed generation leaves behind is not the program's doing
            for name, old in layouts.items():
                if (new := _layout(objects[name])) != old:
                    self.changed_attributes[name] = [a for a in new if new[a] != old.get(a)]
            self._conclude([*objects.values()], [objects[name] for name in self.changed_attributes])

    def returned(self, result: object) -> dict[Input, str]:
        """Where the result holds objects of the arguments and the captures."""
        if self._is_closed:
            return {}
        return aliases.returned(result, aliases.own_objects(self._found, self._after))

    def _extend_to_classes(self) -> None:
        """`key=` and `register_key` stand for data, not for the classes of the objects in it."""
        codes = (self._subject.identity.read(), *self._found.readings)
        for cls in dict.fromkeys(map(type, _objects_in(self._arguments))):
            is_known = cls in self._found.roots or any(id(cls) in each.covered for each in codes)
            if is_own_class(cls) and is_importable(cls) and not is_known:
                self.extend(cls.__module__, cls.__qualname__)

    # What the recorder asks.

    def covers(self, code: types.CodeType) -> bool:
        return any(id(code) in each.codes for each in self._before)

    def ignores(self, code: types.CodeType) -> bool:
        return id(code) in self._ignored_code and not self.covers(code)

    def owns(self, path: str) -> bool:
        folders = (self._subject.project, files.working_folder())
        return any(folder and path.startswith(folder + os.sep) for folder in folders)

    def uses(self, packages: set[str]) -> bool:
        return any(packages & each.packages for each in self._before) or bool(
            packages & self._found.packages
        )

    @functools.cached_property
    def _ignored_code(self) -> dict[int, types.CodeType]:
        ignored = (*self._ignored, *self._before[0].ignored.values())
        return Walk(Identity(None), ignored, frozenset([THOROUGH])).codes if ignored else {}

    def extend(self, module: str, path: str) -> None:
        if (root := Input("root", f"{module}:{path}")) not in self._roots:
            self._roots.add(root)
            self._reach(frozenset([root]))

    def extend_to_everything(self) -> None:
        """It is not known what runs, so take the code of all that could."""
        self._roots.add(THOROUGH)
        for each in _objects_in(self._arguments):
            kind = each if isinstance(each, (type, types.FunctionType)) else type(each)
            if not is_installed(package_of(kind.__module__)) and "<" not in kind.__qualname__:
                self._roots.add(Input("root", f"{kind.__module__}:{kind.__qualname__}"))
        modules = {name: each for name, each in sys.modules.copy().items() if is_own_module(each)}
        # Through `sys.modules[__name__]`, code may reach anything in its own module.
        codes = (code for each in self._before for code in each.codes.values())
        reflective = {code.co_filename for code in codes if "modules" in code.co_names}
        for name, module in modules.items():
            if name != "__mp_main__" and vars(module).get("__file__") in reflective:
                self._roots.add(Input("root", f"{name}:"))
        self._reach(frozenset(self._roots))
        for name in modules:
            if name not in ("__main__", "__mp_main__"):
                self._modules[Input("module", name)] = files.module_code(name)

    # Afterwards.

    def _conclude(self, arguments: list[Any], changed_arguments: list[Any]) -> None:
        recorder = self._recorder
        read = {**recorder.inherited, **recorder.inputs, **dict.fromkeys(self._roots, "-")}
        if recorder.lists_variables and not recorder.starts_programs:
            read |= {used: files.variable(used.name) for used in self._variables_named()}
        read = {used: state for used, state in read.items() if used.kind in OUTSIDE}
        for before in self._before:
            if not before.holds(wholly=True):
                for probe in before.probes:
                    self._examine(probe, before, read)
        for argument in changed_arguments if read else ():
            if id(argument) not in _behind_arguments:
                weakref.finalize(argument, _behind_arguments.pop, id(argument))
            _behind_arguments.setdefault(id(argument), {}).update(read)
        behind: dict[Input, str] = {}
        for argument in arguments:
            behind |= _behind_arguments.get(id(argument), {})
        while True:  # a memo may have been filled by code that nothing else reaches
            plan = frozenset(used for used in (*read, *behind) if used.kind == "root")
            after = self._subject.snapshot(self._found, plan, afresh=bool(self.changes))
            for past, key in after.histories:
                behind |= past.behind.get(key, {})
            if all(used in plan for used in behind if used.kind == "root"):
                break
        self.inputs = {**behind, **read, **self._modules, **inputs_of(after)}
        self.inputs |= self._subject.packages(after.packages | recorder.packages, self._found)
        unsettled = {name for name in after.problems if Input("unkeyable", name) in self.inputs}
        unsettled |= after.problems.keys() - after.states.keys()
        self.problems = {name: after.problems[name] for name in sorted(unsettled)}
        self.problems |= recorder.problems
        for used in recorder.unopened & read.keys():  # a memo may have judged by a coarse time
            if behind.get(used, read[used]) != read[used]:
                self.problems[str(used)] = "an older text of it is loaded"
        self._after = after
        if state := aliases.which(self._found, after):
            self.inputs[aliases.WHICH] = state
        for path, is_current in templates.files_behind(self._objects_behind_keys()):
            self.inputs.setdefault(Input("file", path), file_digest(path))
            if not is_current:
                self.problems[f"file {path}"] = "an older text of it is loaded"
        self.inputs |= self._subject.anchors(self.inputs)
        self.problems.update(self._caches.outdated())
        self.inputs |= self._properties.inputs(after.may_read, self.problems)
        for name, (stream, unread) in [*self._streams.items()]:
            if unread and (leaves.unread(stream) or 0) < unread:
                self.problems[name] = "it is a stream that the generator reads from"
        for probe in after.probes:
            if function := _UNSEEN.get(id(probe.before)):
                reason = (
                    f"the files that it looks at are only seen if it is called as os.{function}"
                )
                self.problems[probe.place.name] = reason

    def _objects_behind_keys(self) -> Iterator[Any]:
        """Those in the arguments for which `key=` or `register_key` stands."""
        objects = _objects_in(self._arguments)
        return (each for each in objects if not any(each is root for root in self._found.roots))

    def _variables_named(self) -> Iterator[Input]:
        """Code that goes through the environment picks from it by the names that it holds."""
        values, words = [*self._arguments], set[str]()
        for each in self._before:
            codes = (inner for code in each.codes.values() for inner in nested(code))
            values += (constant for code in codes for constant in code.co_consts)
            values += (probe.before for probe in each.probes if probe.kind == "variable")
            words |= each.words
        paths = [used.name for used in [*self._recorder.inputs] if used.kind == "file"]
        return (Input("variable", name) for name in sorted(variables.picked(values, paths, words)))

    def _examine(self, probe: Probe, before: Snapshot, read: dict[Input, str]) -> None:
        """If the generation changed this, remember so: it is no input."""
        kind, holder, key, was, place = probe
        owners = place.owners
        if kind == "variable":
            now = holder.get(key, UNBOUND)
            if now is was or not self._reassigned(holder_of(holder), key, was, now, before):
                return
            holder = holder_of(holder)
            if type(was) is int:  # a counter, behind which nothing is read
                read = {}
        elif kind in ("dict", "memo"):
            if kind == "dict" and [*map(id, holder)] == [id(each) for each, _ in was]:
                for inner, old in was:
                    if old is not dict.get(holder, inner):
                        self._examine(Probe("variable", holder, inner, old, place), before, read)
                return
            past = history.history_of(holder)
            since = was if kind == "memo" else past.start_from([each for each, _ in was])
            if not past.fill(since) and kind == "memo":
                return
            if owners and all(_is_cached_property(owners[-1], each) for each in past.added[since:]):
                owners = ()
        elif kind == "log":
            if len(holder) == was:
                return
        elif kind == "sequence":
            given, items = was
            if len(holder) == len(items) and all(map(operator.is_, holder, items)):
                return
            if not any(each.holder is holder for each in self.changes):  # the earliest look counts
                (past := history.history_of(holder)).leave_items(given)
        elif was[1]():
            return
        elif (past := history.history_of(holder)).initial is None:
            past.initial = was[0]
        past = history.history_of(holder)
        self._subject.histories.add(past)
        past.writers.setdefault(key, set()).update(before.mutators)
        fillers = before.fillers.get(place.word)
        if fillers and (before.is_pure_memo(place.word) or place.word == place.name):
            readers = self._recorder.readers  # only what was read while it was being filled
            read = {u: state for u, state in read.items() if fillers & readers.get(u, fillers)}
        behind = past.behind.setdefault(key, {})
        behind |= {
            u: s for u, s in read.items() if u not in self._recorder.unopened or u not in behind
        }
        self.changes.append(Change(holder, key, place.name, place.word, owners))

    def _reassigned(self, holder: Any, key: Hashable, was: Any, now: Any, before: Snapshot) -> bool:
        if any(each.holder is holder and each.key == key for each in self.changes):
            return False
        past = history.history_of(holder)
        self._subject.histories.add(past)
        if was is None or was is UNBOUND:
            past.made[key] = {}
        else:
            is_first = key not in past.scratch
            past.scratch.add(key)
            if key in past.given or (is_first and key in before.replaced):
                given, left = past.given.get(key, (was, was))
                past.given[key] = (given if was is left else was, now)
        return True


def _is_inert(argument: object) -> bool:
    if type(argument) in (tuple, list):
        return all(map(_is_inert, argument))  # type: ignore[call-overload]
    is_communicator = is_ambient(argument) and not hasattr(argument, "handlers")
    return type(argument) in ATOMS or (is_communicator and is_library_code(argument))


def _is_cached_property(cls: type, name: object) -> bool:
    return isinstance(getattr(cls, str(name), None), functools.cached_property)


def _objects_in(values: Iterable[Any], most: int = 500) -> Iterator[Any]:
    """The first objects in containers and in instances of the user's classes."""
    waiting, seen = collections.deque(values), set[int]()
    while waiting and len(seen) < most:
        if id(value := waiting.popleft()) not in seen:
            seen.add(id(value))
            yield value
            cls = type(value)
            if issubclass(cls, (dict, list, tuple, set)):
                items = dict.values(value) if issubclass(cls, dict) else value
                waiting += itertools.islice(items, most)
            if not is_library_code(value) and not issubclass(cls, type):
                waiting += attributes(value).values()


def _layout(argument: object) -> dict[str, list[tuple[int, int]]]:
    """Enough to tell in which attributes an argument has loaded or remembered something."""
    sized = (dict, list, set)
    return {
        name: [(id(o), len(o) if type(o) in sized else 0) for o in _objects_in([value], 50)]
        for name, value in attributes(argument).items()
    }
