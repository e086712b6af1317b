"""The walk through variables and objects. `walk.py` adds code."""

from __future__ import annotations

import collections
import contextvars
import functools
import itertools
import sys
import time
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from spmdcache.errors import UnkeyableError
from spmdcache.keys import templates
from spmdcache.keys.access import Item, Path, spell
from spmdcache.keys.attributes import optional, slots
from spmdcache.keys.code import Identity, is_ignored
from spmdcache.keys.individuals import is_individual
from spmdcache.keys.namespaces import (
    UNBOUND,
    Attributes,
    Binding,
    ContextValue,
    Entries,
    Items,
    Namespace,
    holder_of,
    is_library_code,
    is_own_module,
    own_names,
    step_into,
)
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input, hexdigest, text_part
from spmdcache.keys.record import history, leaves
from spmdcache.keys.record.history import WHOLE, History
from spmdcache.keys.record.snapshot import Entry, Place, Plan, Probe, Snapshot, as_written
from spmdcache.keys.record.watch import MOST_AT_A_HIT, SECONDS_AT_A_HIT, Watch
from spmdcache.keys.states import CaptureEncoder, is_settled
from spmdcache.keys.values import has_own_rule, is_definition, is_registered

_READS_STREAMS = frozenset({"read", "readline", "readlines", "getvalue", "seek"})
ENTRIES_NAMED = 64  # a larger dict has one state
SEQUENCES = (list, set, collections.deque)

Trail = tuple[Binding, ...]
Work = Callable[[], None]


class ObjectWalk(Snapshot):
    def __init__(
        self,
        identity: Identity,
        roots: tuple[object, ...],
        plan: Plan,
        covered: frozenset[object],
        project: str,
    ) -> None:
        super().__init__(identity, roots)
        self._plan, self._covered = plan, covered
        self._project, self._ignore = project, identity.ignore
        self._seen: dict[int, tuple[object, str]] = {}
        # Code comes first, since it says how data is used. Entries of memos come last, since
        # they may be absent elsewhere, and must not change the names of anything else.
        self._code: collections.deque[Work] = collections.deque()
        self._data: collections.deque[Work] = collections.deque()
        self._entries: collections.deque[Work] = collections.deque()
        self._last: list[Work] = []

    def _definition(self, value: Any, place: Place) -> str:
        """The state of a function, a class or a module, which is then to be walked."""
        raise NotImplementedError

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
            given, left = past.given.get(key, (value, value)) if past else (value, value)
            is_counter = past is not None and key in past.scratch and key not in past.given
            state = leaves.plain_state(given if value is left else value, self._project)
            (self.watches.rest if is_counter else self._watch(place)).bindings.extend(trail)
            if state is not None and not is_counter:
                self._note(place, state)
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
            return Items(value), step.key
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
            if leaves.inert_kind(value, streams_are_read=True) is None:
                self._last.append(functools.partial(self._stream, value, place))
            return kind
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._name_individuals([value], place)
        visit = self._visitor(value)
        if visit is None:
            state = self._leaf(value, place)
        else:
            state = place.name
            queue = self._code if type(value) is functools._lru_cache_wrapper else self._data
            queue.append(lambda: visit(value, place))
        self._seen[id(value)] = (value, state)
        return state

    def _name_individuals(self, values: Iterable[object], place: Place) -> None:
        for at, value in enumerate(values if place.entry is None else ()):
            if is_individual(cls := type(value)) and not is_definition(value):  # type: ignore[arg-type]
                self.individuals.setdefault(id(value), (value, f"{place.name} {at}"))
                self.individual_classes.add(cls)

    def _stream(self, stream: Any, place: Place) -> None:
        """One that could be read. Only now is all the code known that may do so."""
        if self._inert(stream) is None:
            inner = place.at(".read()")
            self._note(inner, self._leaf(stream, inner))
        else:
            self.streams[place.name] = stream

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
        if hasattr(type(value), "__next__") and not self.words.isdisjoint(("next", "__next__")):
            self.written.add(place.word)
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
        elif (view := _buffer(value)) is None and _is_mutable(value):
            start = time.thread_time()
            is_unchanged()
            cost = int((time.thread_time() - start) / SECONDS_AT_A_HIT * MOST_AT_A_HIT)
            self._watch(place, cost).tests.append(is_unchanged)
        elif view is not None:
            watch = self._watch(place, view.nbytes // 32 + 1)
            if watch is self.watches.quick:
                before = (view.shape, view.format, view.tobytes())
                watch.tests.append(lambda: _layout(value) == before)
        if not is_registered(value) and (names := own_names(value)):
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
        elif issubclass(cls, SEQUENCES):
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
                for name, member in vars(base).copy().items()
                if type(member).__name__ in ("cached_property", "lazy_property")
            ]
            self._dict(names, place, attributes=True, lazy=lazy)

    def _items(self, value: Any, place: Place) -> str:
        if isinstance(value, (set, frozenset)):
            for each in value if place.entry is None else ():  # twins in it share a name
                if is_individual(type(each)):  # type: ignore[arg-type]
                    self._name_individuals([each], place.at(self._digest(each, place)))
            return self._digest(frozenset(value), place)
        return self._states(list(value), place)

    def _sequence(self, value: Any, place: Place) -> None:
        """What generations have put into it does not count."""
        past = history.find(value)
        is_known = past and past.writers and self.may_write(place, past.writers.get(WHOLE, set()))
        if is_filled := is_known or Input("filled", place.name) in self._plan:
            self._mark("filled", place, history.history_of(value))
        given, items = self._probe_items(value, place)
        counted = given if is_filled else items
        state = self._items(set(counted) if isinstance(value, set) else counted, place)
        self._note(place.at("[...]"), state)
        self._watch(place, len(items) + 1).contents.append((value, items))

    def _probe_items(self, value: Any, place: Place) -> tuple[history.Items, history.Items]:
        """The items that the program has put there, and all of them."""
        items, past = tuple(value), history.find(value)
        found = past.given_items(items) if past else items, items
        self.probes.append(Probe("sequence", value, WHOLE, found, place))
        return found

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
        kind: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict
        pairs = list(kind.items(table))
        keys = tuple(key for key, _ in pairs)
        self._name_individuals(keys, whole)
        self.probes.append(Probe("dict", table, WHOLE, pairs, place))
        self._watch(place, len(keys) + 1).contents.append((kind.keys(table), keys))
        if len(pairs) > ENTRIES_NAMED and not attributes:
            values = tuple(value for _, value in pairs)
            self._watch(place, len(keys)).contents.append((kind.values(table), values))
            self._note(whole, self._digest(keys, place) + self._states(values, place))
            return
        inner, taken = [], collections.Counter[str]()
        for key in keys:  # objects that look alike are still different keys
            each = self._inside(place, key, attributes)
            inner.append((key, each.at("'" * taken[each.name])))
            taken[each.name] += 1
        shown = (
            each.name for _, each in inner if not is_ignored(as_written(each.name), self._ignore)
        )
        self._note(whole, text_part("\0".join(shown)).digest)
        reader = table if type(table) is dict else Entries(table)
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
        reader = table if type(table) is dict else Entries(table)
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
            self.caches[place.name] = wrapper
            if code := optional(wrapper.__wrapped__, "__code__"):
                self.fillers[place.word].add(id(code))
            table, results = leaves.memo_of(wrapper)
            self._memo(table, place, place.at("[...]"), results=results, is_pure=True)

    def _context_variable(self, variable: contextvars.ContextVar[Any], place: Place) -> None:
        self._slot(ContextValue(variable), "value", place.at(".get()"))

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


def _is_mutable(value: object) -> bool:
    """What is hashed by its address need not stay the same either."""
    hashed = type(value).__hash__
    return hashed is None or (hashed is object.__hash__ and not has_own_rule(value))


def _buffer(value: Any) -> memoryview | None:
    """The bytes of `value`, if they are all that it holds."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError):
        return None
    return None if "O" in view.format or hasattr(type(value), "mask") else view


def _layout(value: Any) -> tuple[object, ...]:
    with memoryview(value) as view:
        return view.shape, view.format, view.tobytes()
