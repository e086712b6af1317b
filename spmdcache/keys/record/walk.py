"""Taking a snapshot: from a cached function, through its code, to all that this names."""

from __future__ import annotations

import abc
import builtins
import collections
import contextlib
import functools
import re
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from spmdcache.keys import hints
from spmdcache.keys.access import Item, Path, accesses, imports, nested, spell
from spmdcache.keys.attributes import optional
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
from spmdcache.keys.flow import narrowed
from spmdcache.keys.namespaces import (
    UNBOUND,
    Attributes,
    Namespace,
    holder_of,
    is_library_code,
    is_own_module,
    namespace_of,
    own_names,
    step_into,
)
from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input, text_part
from spmdcache.keys.record import ambient
from spmdcache.keys.record.history import WHOLE
from spmdcache.keys.record.objects import ENTRIES_NAMED, SEQUENCES, ObjectWalk, Work
from spmdcache.keys.record.snapshot import THOROUGH, Place, Plan, Probe
from spmdcache.keys.states import index_among, is_settled

# Code that mentions one of these may ask an object for anything.
_REFLECTIVE = hints.READERS | (
    {"getattr", "hasattr", "vars", "dir", "getmembers", "attrgetter", "getdoc"}
    | {"__dict__", "__name__", "__qualname__", "__doc__"}
)
_RENDERS = frozenset({"format", "format_map", "render", "substitute"})
# With one of these, code may ask which line other code, or it itself, stands on.
_LOCATING = frozenset(
    {"co_firstlineno", "co_lines", "co_positions", "f_lineno", "getsourcelines", "findsource"}
    | {"getframeinfo", "extract_stack"}
)
# With one of these, code may look up the names in annotations among a module's globals.
_HINTING = frozenset({"get_type_hints", "get_annotations", "signature", "__globals__"})
_LOCATES = frozenset({"locate", "resolve_name"})  # a module, by a dotted name
_NAME = re.compile(r"[A-Za-z_]\w*")
_BUILTINS = frozenset(  # without the data that a program has put there
    name
    for name, value in vars(builtins).items()
    if callable(value) or name.startswith("__") or name in ("Ellipsis", "NotImplemented")
)
# These compute with their arguments, and do nothing else.
_PURE = frozenset(
    {"abs", "all", "any", "bool", "bytes", "chr", "dict", "divmod", "enumerate", "filter", "float"}
    | {"format", "frozenset", "hex", "int", "isinstance", "len", "list", "map", "max", "min", "ord"}
    | {"pow", "range", "repr", "reversed", "round", "set", "sorted", "str", "sum", "tuple", "zip"}
    | {"AssertionError", "KeyError", "NotImplementedError", "RuntimeError", "TypeError"}
    | {"ValueError"}
)


class Walk(ObjectWalk):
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
        super().__init__(identity, roots, plan, covered, project)
        self._identity, self._apart = identity, apart
        self._assigned: list[str] = []  # attributes that code may create on a class
        self._classes: list[Callable[[str], None]] = []
        self._namesakes: dict[str, list[Any]] = collections.defaultdict(list)
        self._modules: set[tuple[int, bool]] = set()
        self._unmentioned: dict[str, list[Work]] = collections.defaultdict(list)
        self._if_reflective: list[Work] = []
        self._if_subclasses: list[Work] = []
        self._globals: dict[int, dict[str, Any]] = {}  # of the user's functions and classes
        self._annotated: list[Any] = []
        self._if_annotations: list[Work] = []
        self._looked_up: set[tuple[int, str]] = set()
        self._own_code: dict[str, types.CodeType] = {}
        try:
            self._walk()
        except Exception as error:  # such as a dict that another thread is changing
            self.problems["what it captures"] = f"{type(error).__name__}: {error}"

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
            if hints.READERS & self.words:
                self._code.extend(_drain(self._if_annotations))
            if "__subclasses__" in self.words:
                self._code.extend(_drain(self._if_subclasses))
            while self._code:
                self._code.popleft()()
            for _ in range(len(self._data)):
                self._data.popleft()()
            waiting = (
                (_REFLECTIVE & self.words and self._if_reflective)
                or (hints.READERS & self.words and self._if_annotations)
                or ("__subclasses__" in self.words and self._if_subclasses)
            )
            self._look_up_globals()
            if not (self._code or self._data or waiting):
                if not self._entries:
                    break
                for _ in range(len(self._entries)):
                    self._entries.popleft()()
        if _LOCATING & self.words or {"stack", "lineno"} <= self.words:
            for name, code in self._own_code.items():
                lines = [line for each in nested(code) for _, _, line in each.co_lines()]
                state = text_part(ascii([*dict.fromkeys(lines)])).digest
                self._note(_start(f"the lines of {name}"), state)
        for name, read in ambient.settings(self.words, self.packages):
            self._setting(_start(name), read)
        for work in self._last:
            work()
        self.is_closed &= not (self.inputs or self.marks or self.ignored)

    def _setting(self, place: Place, read: Callable[[], str]) -> None:
        now = read()
        self._note(place, text_part(now).digest)
        self._watch(place).tests.append(lambda: read() == now)

    def _look_up_globals(self) -> None:
        """Those that code may get at by a text, through annotations, a function or a frame."""
        names: set[str] = set()
        if "getmodule" in self.words or {"modules", "__module__"} <= self.words:
            names |= self.words
        if _HINTING & self.words:
            written = (text for each in self._annotated for text in hints.texts(each))
            names.update(_NAME.findall(" ".join(written)))
        if {"__globals__", "f_globals"} & self.words:
            texts = {c for code in self.codes.values() for c in code.co_consts if type(c) is str}
            names.update(_NAME.findall(" ".join(texts)) if "f_globals" in self.words else texts)
        for key, namespace in self._globals.items() if names else ():
            for name in sorted(names & namespace.keys()):
                if name[:2] != "__" and (key, name) not in self._looked_up:
                    self._looked_up.add((key, name))
                    work = functools.partial(self._member, namespace, name)
                    self._code.append(functools.partial(work, whole=False, is_soft=True))

    def may_read(self, attribute: str) -> bool:
        """Whether code may ask an object for this, and does not keep a memo there."""
        asks = attribute in self.words or not self.words.isdisjoint(_REFLECTIVE | _RENDERS)
        return asks and not self.is_pure_memo(attribute)

    def _definition(self, value: Any, place: Place) -> str:
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if type(value) is types.CodeType:
            return self._digest(value, place)
        self.packages.add(defining_package(value))
        name = state = label(value)
        is_own = is_cached_function(value) or not is_installed(defining_package(value))
        self.is_closed &= is_own and type(value) is types.FunctionType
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
        self.replaced |= facts.replaced
        self.memos |= facts.memos
        self.read |= facts.read
        for word in facts.memos:
            self.fillers[word].update(map(id, nested(code)))
        for word in sorted(scan(code).foreign_attributes_written.difference(self._assigned)):
            self._assigned.append(word)
            self._code.extend(functools.partial(created, word) for created in self._classes)
        if facts.changes_parameters:
            self.mutators.add(id(code))
        for root, path, use in narrowed(function, lambda *_: False):
            if root.free or not place.in_library:
                name = f"{place.name}:{root.name}" if root.free else _global(function, root.name)
                start = Place(name, root.name, name, place.entry if root.free else None)
                namespace = namespace_of(function, root)
                if use in ("assign", "change"):
                    self._written(namespace, root.name, path, use, start)
                    self.is_closed = False
                elif root.free or root.name in namespace or root.name not in _BUILTINS:
                    if root.name != "__file__":
                        self._slot(namespace, root.name, start, path)
                    if not root.free and root.name not in namespace and root.name in vars(builtins):
                        inner = _start(f"builtins.{root.name}", root.name)
                        self._slot(vars(builtins), root.name, inner, path)
                else:
                    self.is_closed &= root.name in _PURE
        if not place.in_library:
            self._own_code[place.name] = code
            self._globals[id(function.__globals__)] = function.__globals__
            self._annotated.append(function)
            self._if_annotations.append(functools.partial(self._annotations, function, place))
            if getattr(function, name := "__type_params__", ()):
                inner = place.at(f".{name}")._replace(is_soft=True)
                work = functools.partial(self._slot, Attributes(function), name, inner)
                self._when_mentioned(name, work)
            self._imports(function)
            if "globals" in facts.words or facts.words >= {"sys", "modules", "__name__"}:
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
            self.is_closed &= is_settled(value)  # also if it is ignored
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

    def _annotations(self, function: types.FunctionType, place: Place) -> None:
        if getattr(function, name := hints.attribute_of(function)):
            inner = place.at(f".{name}")._replace(is_soft=True)
            self._slot(Attributes(function), name, inner)
            if text := hints.as_written(function):
                self._note(inner.at(" as written"), " ".join(text))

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
        elif issubclass(type(value), SEQUENCES):
            self.watches.rest.contents.append((value, self._probe_items(value, place)[1]))
        elif issubclass(type(value), dict):
            self.probes.append(Probe("log", value, WHOLE, len(value), place))
            self.watches.rest.sizes.append((value, len(value)))
            if len(value) <= ENTRIES_NAMED:
                self.probes.append(Probe("dict", value, WHOLE, list(dict.items(value)), place))
                self.watches.rest.contents.append((dict.values(value), (*dict.values(value),)))
        else:  # a method that only has the name of a list's
            self._slot(namespace, key, place)

    def _learn(self, words: Iterable[str]) -> None:
        new = set(words) - self.words
        self.words |= new
        for word in sorted(new & self._unmentioned.keys()):
            self._code.extend(self._unmentioned.pop(word))
        if ("modules" in new and "sys" in self.words) or _LOCATES & new:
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
        own = [base for base in cls.__mro__ if not is_installed(defining_package(base))]
        for base in own:
            hints.settle(base)
        if not is_covered and (more := hints.beyond_members(cls)):
            annotated = place.at(".__annotations__")._replace(is_soft=True)
            self._if_annotations.append(
                lambda: self._note(annotated, self._states(more, annotated))
            )
        names = {
            n: v
            for base in own
            for n, v in vars(base).copy().items()
            if not is_bookkeeping(base, n, v)
        }
        for name, value in names.items():
            inner = Place(f"{place.name}.{name}", name, f"{place.name}.{name}", place.entry)
            work = functools.partial(self._slot, namespace, name, inner)
            is_code = callable(value) or hasattr(type(value), "__get__")
            is_code &= name not in hints.KEPT_BY_CLASSES
            if name not in namespace and is_covered:
                # The key notices an override of an inherited member, unless code can assign it.
                if (id(holder_of(namespace)), name) not in self._covered:
                    self._when_mentioned(name, work)
                    self._if_reflective.append(work)
            elif not is_code and is_covered and name[:2] != "__":
                self._data.append(work)  # by then it is known whether a method assigns it
            elif name == "__call__" or (THOROUGH in self._plan and (is_framed or name[:2] == "__")):
                self._code.append(work)
            else:
                self._when_mentioned(name, work)
                if THOROUGH in self._plan or not is_code:
                    self._if_reflective.append(work)

        def members() -> None:
            found = [n for n, v in namespace.copy().items() if not is_bookkeeping(cls, n, v)]
            state = text_part(" ".join(name for name in found if name not in self.written)).digest
            self._note(place.at(".__dict__"), state)
            self._watch(place).sizes.append((namespace, len(namespace)))

        def created(name: str) -> None:
            if name not in names:
                self._slot(namespace, name, place.at(f".{name}", name))

        if is_own_module(module := sys.modules.get(cls.__module__)):
            self._globals[id(vars(module))] = vars(module)
            self._annotated.append(cls)
        if isinstance(cls, abc.ABCMeta):
            for word in ("isinstance", "issubclass"):
                self._when_mentioned(word, functools.partial(self._registered, cls, place))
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

    def _registered(self, cls: type, place: Place) -> None:
        """The classes that count as subclasses of an abstract one because they were registered."""
        found, token = abc._get_dump(cls)[0], abc.get_cache_token()  # type: ignore[attr-defined]
        names = sorted(f"{each.__module__}.{each.__qualname__}" for ref in found if (each := ref()))
        self._note(place.at(".register"), text_part(" ".join(names)).digest)
        self._watch(place).tests.append(lambda: abc.get_cache_token() == token)

    def _imports(self, function: types.FunctionType) -> None:
        for statement in imports(function.__code__):
            self.is_closed = False
            with contextlib.suppress(ImportError, ValueError):
                name = imported_name(statement, function)
                self.packages.add(package_of(name))
                if is_own_module(module := sys.modules.get(name)):
                    self._loaded(name)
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
        if whole and not is_soft:
            self._if_reflective.append(lambda: self._last.append(lambda: self._names(namespace)))
        for name, value in list(namespace.items()):
            work = functools.partial(self._member, namespace, name, whole=whole, is_soft=is_soft)
            is_code = callable(value) or issubclass(type(value), types.ModuleType)
            if name.startswith("__") and name.endswith("__"):
                continue
            if whole and not is_code and not (is_soft and _is_library_object(value)):
                self._code.append(work)
                continue
            self._when_mentioned(name, work)
            if whole and not is_soft and is_own_module(value):
                self._if_reflective.append(work)
            elif not is_code:
                for word in sorted(_RENDERS):
                    self._when_mentioned(word, work)
                self._if_reflective.append(work)
            elif THOROUGH in self._plan:
                (self._code if is_soft else self._if_reflective).append(work)

    def _names(self, namespace: dict[str, Any]) -> None:
        """Which data a module has, since code may ask it for more."""
        names = (n for n, v in list(namespace.items()) if not issubclass(type(v), types.ModuleType))
        kept = sorted(name for name in names if name[:2] != "__" and name not in self.written)
        place = _start(f"{namespace.get('__name__')}.__dict__")
        self._note(place, text_part(" ".join(name for name in kept if name in self.words)).digest)
        self._watch(place).sizes.append((namespace, len(namespace)))

    def _member(
        self, namespace: dict[str, Any], name: str, *, whole: bool, is_soft: bool = False
    ) -> None:
        if is_own_module(value := namespace.get(name)):
            self._module(value, whole=whole and not is_soft)
        elif not issubclass(type(value), types.ModuleType):
            qualified = _qualified(namespace.get("__name__", ""), name)
            self._slot(namespace, name, Place(qualified, name, qualified, is_soft=is_soft))

    def _loaded(self, name: str) -> object:
        """The module of that name, which the program may yet import, or import afresh."""
        module = sys.modules.get(name, UNBOUND)
        self.watches.quick.bindings.append((sys.modules, name, module))
        return module

    def _root(self, module: str, path: str) -> None:
        """Something that a generation reached, though no code names it."""
        self.marks.add(Input("root", f"{module}:{path}"))
        if not is_own_module(self._loaded(module)):
            self.absent_modules.append(module)
        elif not path:
            self._module(sys.modules[module], whole=False)
        else:
            namespace: Any = vars(sys.modules[module])
            *classes, last = path.split(".")
            for name in classes:
                namespace = own_names(namespace.get(name)) or {}
            name = _qualified(module, path)
            self._slot(namespace, last, _start(name, last))


def _start(name: str, word: str = "") -> Place:
    return Place(name, word, name)


def _is_library_object(value: object) -> bool:
    """Whether `value` is such as a mesh or a solver, and not plain data."""
    return (
        is_library_code(value) and package_of(type(value).__module__) not in sys.stdlib_module_names
    )


def _drain(works: list[Work]) -> list[Work]:
    taken, works[:] = works[:], []
    return taken


def _qualified(module: object, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _global(function: types.FunctionType, name: str) -> str:
    return _qualified(function.__globals__.get("__name__", "__main__"), name)


def _new_attribute(owner: object, step: str | Item) -> tuple[Namespace, Hashable] | None:
    names = own_names(owner) if type(step) is str else None
    return None if names is None else (names, step)
