"""Every value that a cached function can reach now, by name, with its state.

The walk is the same in every process, so a record is checked by taking a snapshot and looking up
its names. What the walk cannot know by itself, because only a generation shows it, is in the
`plan`: further roots, and which containers and variables generations change.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import itertools
import re
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys import templates
from spmdcache.keys.access import Item, Path, accesses, imports, nested, spell
from spmdcache.keys.attributes import optional, slots
from spmdcache.keys.bytecode import scan
from spmdcache.keys.captures import imported_name
from spmdcache.keys.code import Identity, is_ignored
from spmdcache.keys.definitions import (
    defining_package,
    is_bookkeeping,
    is_cached_function,
    is_dispatcher,
    is_keyed_by_code,
    label,
    name_of,
)
from spmdcache.keys.namespaces import (
    UNBOUND,
    Attributes,
    Binding,
    Namespace,
    holder_of,
    is_library_code,
    is_own_module,
    namespace_of,
    own_names,
    step_into,
)
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input, hexdigest, text_part
from spmdcache.keys.record import history, leaves
from spmdcache.keys.record.history import WHOLE, History
from spmdcache.keys.record.watch import Watch, Watches
from spmdcache.keys.states import CaptureEncoder, index_among, is_settled
from spmdcache.keys.values import is_definition, is_registered

# Code that mentions one of these may ask an object for anything.
_REFLECTIVE = frozenset(
    {"getattr", "hasattr", "vars", "dir", "getmembers", "attrgetter", "signature", "getdoc"}
    | {"__dict__", "__name__", "__qualname__", "__doc__", "__annotations__"}
)
_RENDERS = frozenset({"format", "format_map", "render", "substitute"})
_READS_STREAMS = frozenset({"read", "readline", "readlines", "getvalue", "seek"})
_ENTRIES_NAMED = 64  # a larger dict has one state
_SEQUENCES = (list, set, collections.deque)

Plan = frozenset[Input]
Trail = tuple[Binding, ...]
THOROUGH = Input("root", "*")  # what ran is not known, so any method may have


class Entry(NamedTuple):
    """An entry of a memo, or a variable that is set at first use."""

    history: History | None
    key: Hashable
    name: str
    is_optional: bool  # if it is absent, using the memo would make the same again
    outer: Entry | None


class Place(NamedTuple):
    """Where the walk is."""

    name: str
    word: str  # the last variable or attribute on the way, by which code would change it
    capture: str
    entry: Entry | None = None
    in_library: bool = False  # installed code, which is not read, may change it
    is_soft: bool = False  # it may well not be an input, so it is no fault if it cannot be keyed
    owners: tuple[type, ...] = ()  # the classes of the objects that it lies in

    def at(self, step: str, word: str = "") -> Place:
        return Place(self.name + step, word or self.word, *self[2:])


class Probe(NamedTuple):
    """Something that a generation may change, as it was. `key` is `WHOLE` for a container."""

    kind: str  # variable, dict, memo, object or log
    holder: Any
    key: Hashable
    before: Any
    place: Place


def as_written(name: str) -> str:
    """A name without the function whose closure or defaults it is in."""
    return re.sub(r"^[^[:]*:", "", name)


def _start(name: str, word: str = "") -> Place:
    return Place(name, word, name)


class Snapshot:
    def __init__(
        self,
        identity: Identity,
        roots: tuple[object, ...],
        plan: Plan = frozenset(),
        covered: frozenset[object] = frozenset(),
        project: str = "",
        apart: object = None,
    ) -> None:
        """`covered` is what the key already stands for. The function `apart` is not entered."""
        self.roots = roots
        self.states: dict[str, str] = {}
        self.inputs: dict[str, Place] = {}  # those of the states that the key does not cover
        self.initial: dict[str, str] = {}  # of objects that generations change
        self.marks: set[Input] = set()  # the plan that leads to this walk
        self.problems: dict[str, str] = {}
        # The entries that the program made in memos that code may go through: all, or the named.
        self.extra_keys: dict[Input, list[str]] = {}
        self.listed: set[Input] = set()  # those of them that are inputs
        self.unsettled: set[str] = set()  # captures that may rightly differ between ranks
        self.absent_modules: list[str] = []
        self.ignored: dict[str, object] = {}
        self.codes: dict[int, types.CodeType] = {}
        self.packages: set[str] = set()
        self.probes: list[Probe] = []
        self.histories: dict[tuple[History, Hashable], str] = {}  # with their words
        self.words: set[str] = set()
        self.written: set[str] = set()
        self.mutators: set[object] = {id(identity)}  # it, and helpers that change what they get
        self.fillers: dict[str, set[int]] = collections.defaultdict(set)  # code, by memo's word
        self.watches = Watches()
        self._identity, self._plan, self._covered = identity, plan, covered
        self._project, self._apart, self._ignore = project, apart, identity.ignore
        self._memos: set[str] = set()
        self._read: set[str] = set()
        self._assigned: list[str] = []  # attributes that code may create on a class
        self._classes: list[Callable[[str], None]] = []
        self._seen: dict[int, tuple[object, str]] = {}
        self._namesakes: dict[str, list[Any]] = collections.defaultdict(list)
        self._modules: set[tuple[int, bool]] = set()
        self._unmentioned: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._if_reflective: list[Callable[[], None]] = []
        self._if_subclasses: list[Callable[[], None]] = []
        self._last: list[Callable[[], None]] = []
        # Code comes first, since it says how data is used. Entries of memos come last, since
        # they may be absent elsewhere, and must not change the names of anything else.
        self._code: collections.deque[Callable[[], None]] = collections.deque()
        self._data: collections.deque[Callable[[], None]] = collections.deque()
        self._entries: collections.deque[Callable[[], None]] = collections.deque()
        try:
            self._walk()
        except Exception as error:  # such as a dict that another thread is changing
            self.problems["what it captures"] = f"{type(error).__name__}: {error}"

    def holds(self, *, wholly: bool) -> bool:
        try:
            return self.watches.quick.holds() and (not wholly or self.watches.rest.holds())
        except Exception:
            return False

    def is_pure_memo(self, word: str) -> bool:
        """Whether all code that searches this container also fills it."""
        return word in self._memos and word not in self._read

    def may_write(self, place: Place, writers: set[object]) -> bool:
        return place.in_library or place.word in self.written or bool(writers & self.mutators)

    def _walk(self) -> None:
        subjects = (self._identity.subject, self._identity.extras.get("canonical"), *self.roots)
        for index, subject in enumerate(subjects):
            place = _start(["the function", "canonical="][index] if index < 2 else f"root {index}")
            self._note(place, self._state(subject, place), covered=is_settled(subject))
        for _, name in sorted(each for each in self._plan - {THOROUGH} if each.kind == "root"):
            self._root(*name.split(":"))
        while True:
            if _REFLECTIVE & self.words:
                self._code.extend(_drain(self._if_reflective))
            if "__subclasses__" in self.words:
                self._code.extend(_drain(self._if_subclasses))
            while self._code:
                self._code.popleft()()
            for _ in range(len(self._data)):
                self._data.popleft()()
            waiting = (_REFLECTIVE & self.words and self._if_reflective) or (
                "__subclasses__" in self.words and self._if_subclasses
            )
            if not (self._code or self._data or waiting):
                if not self._entries:
                    break
                for _ in range(len(self._entries)):
                    self._entries.popleft()()
        for work in self._last:
            work()

    def _note(self, place: Place, state: str, *, covered: bool = False) -> None:
        self.states[place.name] = state
        if not covered:
            self.inputs[place.name] = place

    def _watch(self, place: Place, cost: int = 1) -> Watch:
        return self.watches.within(place.capture, cost)

    # Variables, attributes and entries.

    def _slot(
        self, namespace: Namespace, key: Hashable, place: Place, path: Path = (), trail: Trail = ()
    ) -> None:
        """The value under `key`, or with a `path`, as little of it as that reaches."""
        value = namespace.get(key, UNBOUND)
        trail += ((namespace, key, value),)
        if is_ignored(as_written(place.name), self._ignore):
            self.ignored[place.name] = value
            self.unsettled.add(place.capture)
            return
        holder = holder_of(namespace)
        self.probes.append(Probe("variable", namespace, key, value, place))
        if place.word in self.written:
            self.unsettled.add(place.capture)
        past = history.find(holder)
        if past is not None and not self.may_write(place, past.writers.get(key, set())):
            past = past if self.may_write(place, past.writers.get(WHOLE, set())) else None
        if Input("scratch", place.name) in self._plan or (past and key in past.scratch):
            self._mark("scratch", place, past, key)
            self.watches.rest.bindings += trail
            return
        if Input("lazy", place.name) in self._plan or (past and key in past.made):
            self._mark("lazy", place, past, key if past and key in past.writers else WHOLE)
            self._watch(place).bindings += trail
            self._entry(past, key, value, place, optional=True)
            return
        is_covered = (id(holder), key) in self._covered
        if path and (inner := self._narrow(value, path[0])) is not None:
            word = path[0] if type(path[0]) is str else ""
            is_soft = place.is_soft or (
                type(value) is types.ModuleType and not is_own_module(value)
            )
            further = place.at(spell("", path[:1]), word)
            further = further._replace(is_soft=is_soft, owners=(*place.owners, type(value)))
            self._slot(*inner, further._replace(capture=further.name), path[1:], trail)
        elif place.name not in self.states:
            is_inert = value is UNBOUND or is_settled(value) or self._inert(value) == "ambient"
            is_covered = is_covered and is_inert
            watch = self.watches.rest if is_covered else self._watch(place)
            watch.bindings += trail
            self._note(place, self._state(value, place), covered=is_covered)

    def _narrow(self, value: Any, step: str | Item) -> tuple[Namespace, Hashable] | None:
        if type(value) is types.ModuleType and not is_own_module(value) and type(step) is str:
            # A library's settings, such as its dict of parameters, or the command line.
            setting = vars(value).get(step)
            is_standard = package_of(value.__name__) in sys.stdlib_module_names
            is_setting = setting is sys.argv or (isinstance(setting, dict) and not is_standard)
            return (vars(value), step) if is_setting else None
        if value is sys.argv and isinstance(step, Item) and type(step.key) is int:
            return _Items(value), step.key
        return None if value is UNBOUND else step_into(value, step)

    def _mark(self, kind: str, place: Place, past: History | None, key: Hashable = WHOLE) -> None:
        self.marks.add(Input(kind, place.name))
        self.unsettled.add(place.capture)
        if past is not None:
            self.histories[past, key] = place.word

    def _entry(
        self, past: History | None, key: Hashable, value: object, place: Place, *, optional: bool
    ) -> None:
        def visit() -> None:
            inner = place._replace(entry=Entry(past, key, place.name, optional, place.entry))
            if place.name not in self.states:
                self._note(inner, self._state(value, inner))

        if value is not None and value is not UNBOUND:
            self._entries.append(visit)

    # Values.

    def _inert(self, value: object) -> str | None:
        return leaves.inert_kind(value, streams_are_read=bool(_READS_STREAMS & self.words))

    def _state(self, value: Any, place: Place) -> str:
        """The state of `value` itself. What may change inside it gets names of its own."""
        if value is UNBOUND:
            return ""
        if (plain := leaves.plain_state(value, self._project)) is not None:
            return plain
        if is_definition(value):
            return self._definition(value, place)
        parts = value if type(value) is tuple else leaves.parts_of(value)
        if parts is not None:
            return self._states(parts, place)
        if kind := self._inert(value):
            return kind
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        visit = self._visitor(value)
        if visit is None:
            state = self._leaf(value, place)
        else:
            state = place.name
            queue = self._code if type(value) is functools._lru_cache_wrapper else self._data
            queue.append(lambda: visit(value, place))
        self._seen[id(value)] = (value, state)
        return state

    def _states(self, items: Iterable[object], place: Place) -> str:
        project, plain = self._project, leaves.plain_state
        states = [
            plain(item, project) or self._state(item, place.at(f"[{at}]"))
            for at, item in enumerate(items)
        ]
        return text_part("\0".join(states)).digest

    def _visitor(self, value: object) -> Callable[[Any, Place], None] | None:
        cls = type(value)
        if cls is functools._lru_cache_wrapper:
            return self._lru_cache
        if cls is contextvars.ContextVar:
            return self._context_variable
        if not is_registered(value):
            bases = {(base.__module__, base.__name__) for base in cls.__mro__}
            if bases & templates.ENGINES.keys():
                return self._template_engine
        return self._object if leaves.is_open(value) and cls is not frozenset else None

    def _digest(self, value: object, place: Place) -> str:
        encoder = CaptureEncoder()
        try:
            state = hexdigest(encoder.digest(value) + encoder.relations())
        except UnkeyableError as error:
            if not place.is_soft:
                self.problems[place.name] = str(error)
            return "" if place.is_soft else f"the object at {id(value)}"
        self.packages |= encoder.packages
        for name in sorted(encoder.definitions):
            for definition in encoder.definitions[name]:
                self._definition(definition, place)
        return state

    def _leaf(self, value: Any, place: Place) -> str:
        """An object that only the key's own rules can read."""
        if self._is_changed_by_generations(value, place, lambda: self._digest(value, place)):
            return "changed by generations"
        state = self._digest(value, place)
        self._definition(type(value), place)
        if (lookup := optional(value, "lookup")) is not None and not is_registered(value):
            self._state(lookup, place.at(".lookup"))  # a Mako template finds others through it
        if place.name in self.problems or not state:
            return state

        def is_unchanged() -> bool:
            encoder = CaptureEncoder()
            return hexdigest(encoder.digest(value) + encoder.relations()) == state

        self.probes.append(Probe("object", value, WHOLE, (state, is_unchanged), place))
        self.watches.rest.tests.append(is_unchanged)
        if is_registered(value):
            self._watch(place, 100).tests.append(is_unchanged)
        elif (view := _buffer(value)) is not None:
            watch = self._watch(place, view.nbytes // 32 + 1)
            if watch is self.watches.quick:
                before = (view.shape, view.format, view.tobytes())
                watch.tests.append(lambda: _layout(value) == before)
        elif names := own_names(value):
            self._watch(place, len(names)).contents.append((names.values(), (*names.values(),)))
        return state

    def _is_changed_by_generations(
        self, value: object, place: Place, state: Callable[[], str]
    ) -> bool:
        """Such an object counts as it was before they first changed it, and only on disk."""
        past = history.find(value)
        is_known = past is not None and self.may_write(place, past.writers.get(WHOLE, set()))
        if (
            not (is_known and past and past.writers)
            and Input("filled", place.name) not in self._plan
        ):
            return False
        past = history.history_of(value)
        self._mark("filled", place, past)
        if past.initial is None:
            past.initial = state()
        if type(value) is not itertools.count and place.entry is None:
            self.initial[place.name] = past.initial
        if isinstance(value, _SEQUENCES):
            self.probes.append(Probe("log", value, WHOLE, len(value), place))
            self.watches.rest.sizes.append((value, len(value)))
        return True

    def _object(self, value: Any, place: Place) -> None:
        cls: type = type(value)
        if cls not in place.owners:
            place = place._replace(owners=(*place.owners, cls))
        if is_library_code(value) and cls.__module__ not in sys.stdlib_module_names:
            place = place._replace(in_library=True)
        self._note(place.at(".__class__"), self._definition(cls, place), covered=False)
        if issubclass(cls, dict):
            self._dict(value, place, attributes=False)
        elif issubclass(cls, (tuple, frozenset)):
            self._note(place.at("[...]"), self._items(value, place))
        elif issubclass(cls, _SEQUENCES):
            self._sequence(value, place)
        if cls is collections.defaultdict:
            self._slot(Attributes(value), "default_factory", place.at(".default_factory"))
        for name in () if cls in leaves.BARE else slots(cls):
            self._slot(Attributes(value), name, place.at(f".{name}", name))
        if (names := own_names(value)) is not None and names is not value:
            self._watch(place).bindings.append((Attributes(value), "__dict__", names))
            lazy = [
                name
                for base in cls.__mro__
                for name, member in vars(base).items()
                if type(member).__name__ in ("cached_property", "lazy_property")
            ]
            self._dict(names, place, attributes=True, lazy=lazy)

    def _items(self, value: Any, place: Place) -> str:
        if isinstance(value, (set, frozenset)):
            return self._digest(frozenset(value), place)
        return self._states(list(value), place)

    def _sequence(self, value: Any, place: Place) -> None:
        if not self._is_changed_by_generations(value, place, lambda: self._items(value, place)):
            items, state = tuple(value), self._items(value, place)
            self._note(place.at("[...]"), state)
            self._watch(place, len(items) + 1).contents.append((value, items))
            test = functools.partial(_has_items, value, items)
            self.probes.append(Probe("object", value, WHOLE, (state, test), place))

    def _dict(
        self, table: dict[Any, Any], place: Place, *, attributes: bool, lazy: Iterable[str] = ()
    ) -> None:
        whole = place.at(".__dict__" if attributes else "[...]")
        past = history.find(table)
        is_filled = past is not None and self.may_write(place, past.writers.get(WHOLE, set()))
        is_filled = is_filled and past is not None and WHOLE in past.writers
        is_pure = not attributes and self.is_pure_memo(place.word)
        if is_filled or is_pure or lazy or Input("filled", whole.name) in self._plan:
            self._memo(table, place, whole, attributes=attributes, lazy=frozenset(lazy))
            return
        pairs = list(dict.items(table))
        keys = tuple(key for key, _ in pairs)
        self.probes.append(Probe("dict", table, WHOLE, pairs, place))
        self._watch(place, len(keys) + 1).contents.append((dict.keys(table), keys))
        if len(pairs) > _ENTRIES_NAMED and not attributes:
            values = tuple(value for _, value in pairs)
            self._watch(place, len(keys)).contents.append((dict.values(table), values))
            self._note(whole, self._digest(keys, place) + self._states(values, place))
            return
        inner = [(key, self._inside(place, key, attributes)) for key in keys]
        shown = (
            each.name for _, each in inner if not is_ignored(as_written(each.name), self._ignore)
        )
        self._note(whole, text_part("\0".join(shown)).digest)
        reader = table if type(table) is dict else _Entries(table)
        for key, each in inner:
            self._slot(reader, key, each)

    def _inside(self, place: Place, key: Hashable, attributes: bool) -> Place:
        if attributes:
            return place.at(f".{key}", str(key))
        try:
            return place.at(f"[{leaves.key_name(key, self._project)}]")
        except UnkeyableError:
            return place.at(f"[{self._digest(key, place)}]")

    def _memo(
        self,
        table: dict[Any, Any],
        place: Place,
        whole: Place,
        *,
        attributes: bool = False,
        lazy: frozenset[str] = frozenset(),
        results: Mapping[int, object] | None = None,
        is_pure: bool = False,
    ) -> None:
        """A dict that generations fill. Each entry counts apart, and those they made may lack."""
        past = history.history_of(table)
        self._mark("filled", whole, past)
        keys = past.followed(every_name=not (is_pure or self.is_pure_memo(place.word)))
        self.probes.append(Probe("memo", table, WHOLE, len(past.added), place))
        self._watch(place).sizes.append((table, len(table)))
        reader = table if type(table) is dict else _Entries(table)
        given: list[tuple[Hashable, str]] = []
        for key in keys:
            stored = reader.get(key, UNBOUND)
            inner = self._inside(place._replace(is_soft=True), key, attributes)
            inner = inner._replace(is_soft=place.is_soft)
            if key not in past.made and key not in lazy and "._memoize_dic_" not in inner.name:
                given.append((key, inner.name))
            if attributes and key not in lazy and not str(key).startswith("_memoize_dic_"):
                self._slot(reader, key, inner)
            elif not attributes or key in lazy:
                self._watch(place).bindings.append((reader, key, stored))
                if key in past.scratch or Input("scratch", inner.name) in self._plan:
                    self._mark("scratch", inner, past)
                elif not is_ignored(as_written(inner.name), self._ignore):
                    self.probes.append(Probe("variable", reader, key, stored, inner))
                    value = stored if results is None else results[id(key)]
                    self._entry(past, key, value, inner, optional=not history.is_name(key))

        def note_extra_keys() -> None:
            if not (is_pure or (self.is_pure_memo(place.word) and not attributes)):
                extra = [
                    pair for pair in given if not is_ignored(as_written(pair[1]), self._ignore)
                ]
                every, named = Input("keys", whole.name), Input("named keys", whole.name)
                self.extra_keys[every] = [name for _, name in extra]
                self.extra_keys[named] = [name for key, name in extra if history.is_name(key)]
                self.listed.add(named if WHOLE in past.writers else every)

        self._last.append(note_extra_keys)

    def _lru_cache(self, wrapper: Any, place: Place) -> None:
        self._note(place.at(".__wrapped__"), self._state(wrapper.__wrapped__, place))
        if not is_installed(package_of(wrapper.__module__)):
            place = place._replace(word=place.name)
            if code := optional(wrapper.__wrapped__, "__code__"):
                self.fillers[place.word].add(id(code))
            table, results = leaves.memo_of(wrapper)
            self._memo(table, place, place.at("[...]"), results=results, is_pure=True)

    def _context_variable(self, variable: contextvars.ContextVar[Any], place: Place) -> None:
        self._slot(_Value(variable), "value", place.at(".get()"))

    def _template_engine(self, engine: Any, place: Place) -> None:
        place = place._replace(in_library=True)
        self._note(place.at(".__class__"), self._definition(type(engine), place))
        settings, names = templates.settings(engine), vars(engine)
        self._note(place.at(".__dict__"), text_part(" ".join(settings)).digest)
        for name, value in settings.items():
            inner = place.at(f".{name}", name)
            if names.get(name) is value:
                self._slot(names, name, inner)
            else:
                self._note(inner, self._digest(value, inner))
        if "root_render_func" not in settings:
            table = templates.loaded(engine)
            self._memo(table, place.at(".cache"), place.at(".cache[...]"), is_pure=True)

    # Code.

    def _definition(self, value: Any, place: Place) -> str:
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if type(value) is types.CodeType:
            return self._digest(value, place)
        self.packages.add(defining_package(value))
        name = state = label(value)
        is_own = is_cached_function(value) or not is_installed(defining_package(value))
        if (is_own or (type(value) is types.FunctionType and is_keyed_by_code(value))) and (
            value is not self._apart
        ):
            name = _qualified(optional(value, "__module__") or "", name_of(value))
            name = value.__name__ if isinstance(value, types.ModuleType) else name
            if index := index_among(self._namesakes[name], value):
                name += f"#{index}"
            state = text_part(f"{state} {index}").digest
            inner = _start(name)._replace(entry=place.entry, in_library=not is_own)
            self._code.append(functools.partial(self._enter, value, inner))
        self._seen[id(value)] = (value, state)
        return state

    def _enter(self, value: Any, place: Place) -> None:
        if isinstance(value, types.FunctionType):
            self._function(value, place)
        elif isinstance(value, type):
            self._class(value, place)
        elif isinstance(value, types.ModuleType):
            self._module(value, whole=True)
        elif not value._identity.opaque:
            self._ignore |= value._identity.ignore
            inner = place.at(".__wrapped__")
            subject = value._identity.subject
            is_covered = id(value) in self._covered and is_settled(subject)
            self._note(inner, self._state(subject, inner), covered=is_covered)

    def _function(self, function: types.FunctionType, place: Place) -> None:
        code, is_covered = function.__code__, id(function) in self._covered
        facts = accesses(code)
        self.codes.update((id(each), each) for each in nested(code))
        if is_dispatcher(function):
            self._slot(vars(function), "registry", place.at(".registry"))
            return
        self._learn(facts.words)
        self.written |= facts.written
        self._memos |= facts.memos
        self._read |= facts.read
        for word in facts.memos:
            self.fillers[word].update(map(id, nested(code)))
        for word in sorted(scan(code).foreign_attributes_written.difference(self._assigned)):
            self._assigned.append(word)
            self._code.extend(functools.partial(created, word) for created in self._classes)
        if facts.changes_parameters:
            self.mutators.add(id(code))
        for root, path, use in facts.outside:
            if root.free or not place.in_library:
                name = f"{place.name}:{root.name}" if root.free else _global(function, root.name)
                start = Place(name, root.name, name, place.entry if root.free else None)
                namespace = namespace_of(function, root)
                if use in ("assign", "change"):
                    self._written(namespace, root.name, path, use, start)
                elif root.name != "__file__" and (
                    root.free or root.name in namespace or root.name not in _BUILTINS
                ):
                    self._slot(namespace, root.name, start, path)
        if not place.in_library:
            self._imports(function)
            if "globals" in facts.words:
                self._module(function.__globals__, whole=True, is_soft=True)
        if function is not self._identity.subject or not self._identity.binds_defaults:
            self._defaults(function, place, is_covered)
        if "__wrapped__" in vars(function):
            inner = place.at(".__wrapped__")
            wrapped = vars(function)["__wrapped__"]
            self._note(
                inner, self._state(wrapped, inner), covered=is_covered and is_settled(wrapped)
            )
        if not place.in_library:
            work = functools.partial(self._function_attributes, function, place)
            has_more = vars(function).keys() - {"__wrapped__"}
            (self._code if has_more else self._if_reflective).append(work)

    def _defaults(self, function: types.FunctionType, place: Place, is_covered: bool) -> None:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        pairs = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
        for name, value in (*pairs, *(function.__kwdefaults__ or {}).items()):
            inner = Place(f"{place.name}:{name}", name, f"{place.name}:{name}", place.entry)
            if not is_ignored(name, self._ignore):
                covered = is_covered and (is_settled(value) or self._inert(value) == "ambient")
                self._note(inner, self._state(value, inner), covered=covered)
        if not is_covered:
            for name in ("__defaults__", "__kwdefaults__"):
                self._watch(place).bindings.append(
                    (Attributes(function), name, getattr(function, name))
                )

    def _function_attributes(self, function: types.FunctionType, place: Place) -> None:
        for name in ("__name__", "__qualname__", *({"__doc__"} & self.words)):
            self._slot(Attributes(function), name, place.at(f".{name}"))
        self._dict(vars(function), place, attributes=True)

    def _written(
        self, namespace: Namespace, key: Hashable, path: Path, use: str, place: Place
    ) -> None:
        """What is only written is no input, but another cached function may read it."""
        for step in path if use == "assign" else path[:-1]:
            value = namespace.get(key, UNBOUND)
            if (inner := step_into(value, step) or _new_attribute(value, step)) is None:
                return
            namespace, key = inner
            place = place.at(spell("", (step,)), step if type(step) is str else "")
        value = namespace.get(key, UNBOUND)
        if use == "assign":
            self.probes.append(Probe("variable", namespace, key, value, place))
            self.watches.rest.bindings.append((namespace, key, value))
        elif issubclass(type(value), (dict, *_SEQUENCES)):
            self.probes.append(Probe("log", value, WHOLE, len(value), place))
            self.watches.rest.sizes.append((value, len(value)))
            if issubclass(type(value), dict) and len(value) <= _ENTRIES_NAMED:
                self.probes.append(Probe("dict", value, WHOLE, list(dict.items(value)), place))
                self.watches.rest.contents.append((dict.values(value), (*dict.values(value),)))
        else:  # a method that only has the name of a list's
            self._slot(namespace, key, place)

    def _learn(self, words: Iterable[str]) -> None:
        new = set(words) - self.words
        self.words |= new
        for word in sorted(new & self._unmentioned.keys()):
            self._code.extend(self._unmentioned.pop(word))
        if "modules" in new and "sys" in self.words:
            for name, module in sorted(sys.modules.copy().items()):
                if name.rpartition(".")[2] in self.words and is_own_module(module):
                    self._module(module, whole=False)

    def _when_mentioned(self, word: str, work: Callable[[], None]) -> None:
        (self._code if word in self.words else self._unmentioned[word]).append(work)

    def _class(self, cls: type, place: Place) -> None:
        """Its data, and the methods that code names. Others are roots, if they turn out to run."""
        namespace, is_covered = own_names(cls) or {}, id(cls) in self._covered
        kin = place.at(".__bases__")
        self._note(kin, self._states((type(cls), *cls.__bases__), kin), covered=is_covered)
        is_framed = any(is_installed(defining_package(base)) for base in cls.__mro__[:-1])
        own = (base for base in cls.__mro__ if not is_installed(defining_package(base)))
        names = {
            n: v for base in own for n, v in vars(base).items() if not is_bookkeeping(base, n, v)
        }
        for name, value in names.items():
            inner = Place(f"{place.name}.{name}", name, f"{place.name}.{name}", place.entry)
            work = functools.partial(self._slot, namespace, name, inner)
            is_code = callable(value) or hasattr(type(value), "__get__")
            if name not in namespace and is_covered:
                self._when_mentioned(name, functools.partial(self._if_assignable, name, work))
            elif (
                (not is_code and is_covered and name[:2] != "__")
                or name == "__call__"
                or (THOROUGH in self._plan and (is_framed or name[:2] == "__"))
            ):
                self._code.append(work)
            else:
                self._when_mentioned(name, work)
                if THOROUGH in self._plan or not is_code:
                    self._if_reflective.append(work)

        def members() -> None:
            found = [n for n, v in namespace.items() if not is_bookkeeping(cls, n, v)]
            state = text_part(" ".join(name for name in found if name not in self.written)).digest
            self._note(place.at(".__dict__"), state)
            self._watch(place).sizes.append((namespace, len(namespace)))

        def created(name: str) -> None:
            if name not in names:
                self._slot(namespace, name, place.at(f".{name}", name))

        self._classes.append(created)
        self._code.extend(functools.partial(created, name) for name in self._assigned)

        def subclasses() -> None:
            found: list[type] = type.__subclasses__(cls)
            inner = place.at(".__subclasses__()")
            self._note(inner, self._states(found, inner))
            self._watch(place).tests.append(lambda: type.__subclasses__(cls) == found)

        self._if_subclasses.append(subclasses)
        if is_covered:
            self._if_reflective.append(lambda: self._last.append(members))
        else:
            self._last.append(members)

    def _if_assignable(self, name: str, work: Callable[[], None]) -> None:
        """The key notices an override of an inherited member, unless code can assign it."""
        self._data.append(lambda: work() if name in self.written else None)

    def _imports(self, function: types.FunctionType) -> None:
        for statement in imports(function.__code__):
            with contextlib.suppress(ImportError, ValueError):
                name = imported_name(statement, function)
                self.packages.add(package_of(name))
                if is_own_module(module := sys.modules.get(name)):
                    for member in statement.names:
                        self._member(vars(module), member, whole=False)
                    if not statement.names:
                        self._module(sys.modules[package_of(name)], whole=False)
                        self._module(module, whole=False)

    def _module(self, module: Any, *, whole: bool, is_soft: bool = False) -> None:
        """The members that code names; and all the data, if the module is passed around."""
        namespace = module if type(module) is dict else vars(module)
        if (id(namespace), whole) in self._modules:
            return
        self._modules.add((id(namespace), whole))
        for name, value in list(namespace.items()):
            work = functools.partial(self._member, namespace, name, whole=whole, is_soft=is_soft)
            is_code = callable(value) or issubclass(type(value), types.ModuleType)
            if name.startswith("__") and name.endswith("__"):
                continue
            if whole and not is_code and not (is_soft and is_library_object(value)):
                self._code.append(work)
                continue
            self._when_mentioned(name, work)
            if not is_code:
                for word in sorted(_RENDERS):
                    self._when_mentioned(word, work)
                self._if_reflective.append(work)
            elif THOROUGH in self._plan:
                (self._code if is_soft else self._if_reflective).append(work)

    def _member(
        self, namespace: dict[str, Any], name: str, *, whole: bool, is_soft: bool = False
    ) -> None:
        if is_own_module(value := namespace.get(name)):
            self._module(value, whole=whole and not is_soft)
        elif not issubclass(type(value), types.ModuleType):
            qualified = _qualified(namespace.get("__name__", ""), name)
            self._slot(namespace, name, Place(qualified, name, qualified, is_soft=is_soft))

    def _root(self, module: str, path: str) -> None:
        """Something that a generation reached, though no code names it."""
        self.marks.add(Input("root", f"{module}:{path}"))
        if not is_own_module(sys.modules.get(module)):
            self.absent_modules.append(module)
            self.watches.quick.bindings.append(
                (sys.modules, module, sys.modules.get(module, UNBOUND))
            )
        elif not path:
            self._module(sys.modules[module], whole=False)
        else:
            namespace: Any = vars(sys.modules[module])
            *classes, last = path.split(".")
            for name in classes:
                namespace = own_names(namespace.get(name)) or {}
            name = _qualified(module, path)
            self._slot(namespace, last, _start(name, last))


class _Entries(Attributes):
    """The entries of a dict's subclass, without its own `get`."""

    __slots__ = ()

    def __init__(self, table: dict[Any, Any]) -> None:
        self.holder, self.get = table, functools.partial(dict.get, table)


class _Items(Attributes):
    """The items of a list."""

    __slots__ = ()

    def __init__(self, items: list[Any]) -> None:
        self.holder = items
        self.get = lambda at, default: items[at] if -len(items) <= at < len(items) else default


class _Value(Attributes):
    """The value of a context variable."""

    __slots__ = ()

    def __init__(self, variable: contextvars.ContextVar[Any]) -> None:
        def get(name: str, default: object) -> object:
            try:
                return variable.get()
            except LookupError:
                return default

        self.holder, self.get = variable, get


_BUILTINS = frozenset(dir(sys.modules["builtins"]))


def is_library_object(value: object) -> bool:
    """Whether `value` is such as a mesh or a solver, and not plain data."""
    return (
        is_library_code(value) and package_of(type(value).__module__) not in sys.stdlib_module_names
    )


def _drain(works: list[Callable[[], None]]) -> list[Callable[[], None]]:
    taken, works[:] = works[:], []
    return taken


def _qualified(module: object, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _global(function: types.FunctionType, name: str) -> str:
    return _qualified(function.__globals__.get("__name__", "__main__"), name)


def _new_attribute(owner: object, step: str | Item) -> tuple[Namespace, Hashable] | None:
    names = own_names(owner) if type(step) is str else None
    return None if names is None else (names, step)


def _has_items(collection: Any, items: tuple[Any, ...]) -> bool:
    return len(collection) == len(items) and all(a is b for a, b in zip(collection, items))  # noqa: B905


def _buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except (TypeError, ValueError):
        return None


def _layout(value: Any) -> tuple[object, ...]:
    with memoryview(value) as view:
        return view.shape, view.format, view.tobytes()
