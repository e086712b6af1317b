"""Sees mpi4py's collectives before they are posted.

For the length of a block they are wrapped in mpi4py's own classes. So communicators stay the
objects that they are, however they are reached, and other calls cost nothing. A method that was
bound before the block has no wrapper: from Python 3.12 on, `sys.monitoring` sees that called.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spmdcache.languages.threads import shared_by_threads
from spmdcache.mpi import runtime

# Freeing a communicator is left out: it waits for no one, and the garbage collector may do it.
_OF_COMMUNICATORS = (
    r"i?(neighbor_)?(barrier|bcast|(all)?(gather|reduce)|scatter|alltoall|(ex)?scan).*"
    r"|i?(dup.*|agree|shrink)|clone|split.*|sub|merge|spawn.*|accept|connect"
    r"|create(_(cart|.*graph.*|intercomm|.*groups?))?"
)
_COLLECTIVES = {
    **dict.fromkeys(["Comm", "Intracomm", "Topocomm", "Cartcomm", "Intercomm"], _OF_COMMUNICATORS),
    "Win": r"create(_dynamic)?|allocate.*|fence|free",
    "File": r"open|close|set_(view|size)|preallocate|sync|seek_shared|.*_(all|ordered)(_begin)?",
}
_TOOL = 3  # of `sys.monitoring`

# Told a collective's name, and the communicator, window, file or group that it is over. An
# exception takes the call's place.
listeners: list[Callable[[str, Any], None]] = []


class _Method(NamedTuple):
    namespace: dict[str, Any]
    name: str
    original: Any
    wrapper: Any


@functools.cache
def _methods() -> dict[type, list[_Method]]:
    """They are kept for good, since the interpreter's caches borrow them."""
    found = {}
    for cls, pattern in ((getattr(runtime.library(), n), p) for n, p in _COLLECTIVES.items()):
        (namespace,) = gc.get_referents(vars(cls))  # the classes refuse `setattr`
        found[cls] = [
            _Method(namespace, name, original, _wrap(original))
            for name, original in namespace.items()
            if re.fullmatch(pattern, name, re.IGNORECASE)
        ]
    return found


def names_one(words: Iterable[str]) -> bool:
    """Whether any of these is the name of a collective."""
    return any(map(_is_collective, words))


_is_collective = functools.lru_cache(maxsize=4096)(re.compile(_OF_COMMUNICATORS, re.I).fullmatch)


def _wrap(original: Any) -> Any:
    is_constructor = isinstance(original, classmethod)
    return classmethod(Announced(original.__func__)) if is_constructor else Announced(original)


class Announced:
    """Stands in for one of mpi4py's methods, in keys too."""

    def __init__(self, original: Any) -> None:
        functools.update_wrapper(self, original)
        self.__wrapped__ = original

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _announce(self.__wrapped__.__name__, [*args, *kwargs.values()])
        return self.__wrapped__(*args, **kwargs)


def _announce(name: str, arguments: Sequence[object]) -> None:
    mpi = runtime.library()
    kinds = mpi.Group if "_group" in name else (mpi.Comm, mpi.Win, mpi.File)
    if subject := next((each for each in arguments if isinstance(each, kinds)), None):
        for listener in listeners:
            listener(name, subject)


@shared_by_threads
def wrapping() -> Iterator[None]:
    """A block in which collectives that are looked up by name are announced."""
    _install(wrapped=True)
    yield
    _install(wrapped=False)


def _install(*, wrapped: bool) -> None:
    for cls, methods in _methods().items():
        for namespace, name, original, wrapper in methods:
            namespace[name] = wrapper if wrapped else original
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


@shared_by_threads
def monitoring() -> Iterator[None]:
    """A block in which those that were bound earlier are too, if the interpreter can tell."""
    tools: Any = getattr(sys, "monitoring", None)
    if tools is None or tools.get_tool(_TOOL) is not None:
        yield
        return
    tools.use_tool_id(_TOOL, "spmdcache")
    tools.register_callback(_TOOL, tools.events.CALL, _watcher(tools.DISABLE))
    tools.set_events(_TOOL, tools.events.CALL)
    yield
    tools.set_events(_TOOL, 0)
    tools.register_callback(_TOOL, tools.events.CALL, None)
    tools.free_tool_id(_TOOL)


@functools.cache
def _watcher(disable: object) -> Callable[..., object]:
    methods = [method for methods in _methods().values() for method in methods]
    names = {id(getattr(each.original, "__func__", each.original)): each.name for each in methods}

    def called(code: types.CodeType, offset: int, function: Any, first: object) -> object:
        """Each place in the code is looked at once, unless it calls a collective."""
        bound: tuple[object, ...] = ()
        if type(function) is functools.partial:
            function, bound = function.func, (*function.args, *function.keywords.values())
        if type(function) is types.MethodType:
            function, bound = function.__func__, (function.__self__, *bound)
        if id(function) not in names or code is Announced.__call__.__code__:
            return disable
        _announce(names[id(function)], [*bound, first])
        return None

    return called


def size_of(subject: Any) -> int:
    with _groups(subject) as groups:
        return sum(group.Get_size() for group in groups)


def overlap(subject: Any, comm: Any) -> int:
    """How many ranks of `comm` a collective over `subject` needs."""
    undefined, ranks = runtime.library().UNDEFINED, list(range(comm.Get_size()))
    with _groups(subject) as groups, _groups(comm) as (own,):
        return sum(at != undefined for group in groups for at in own.Translate_ranks(ranks, group))


@contextlib.contextmanager
def _groups(subject: Any) -> Iterator[list[Any]]:
    mpi = runtime.library()
    if isinstance(subject, mpi.Group):
        yield [subject]
        return
    groups = [subject.Get_group()]
    if isinstance(subject, mpi.Comm) and subject.Is_inter():
        groups.append(mpi.Intercomm(subject).Get_remote_group())
    yield groups
    for group in groups:
        group.Free()
