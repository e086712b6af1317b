"""Memos inside installed packages, which hide a file from all but the first call that needs it.

Two kinds are followed: a `functools.lru_cache`, and a function without parameters, which is how a
library loads its configuration once.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spmdcache.keys.origin import is_installed, package_of
from spmdcache.keys.parts import Input
from spmdcache.keys.record.leaves import memo_of

_Cache = functools._lru_cache_wrapper
_MOST_REPEATED = 64  # of one cache's latest calls
_READS = frozenset({"open", "read_text", "read_bytes"})
_DOES_MORE = frozenset(
    {"write", "write_text", "write_bytes", "dump", "subprocess", "Popen", "system"}
    | {"MPI", "COMM_WORLD", "comm", "bcast"}
)


class Loader(NamedTuple):
    """A function without parameters that has read something."""

    code: types.CodeType
    read: dict[Input, str]
    packages: set[str]  # through which it was called


_caches: dict[Any, dict[Input, str]] = {}  # what was read to fill each, as it was then
# For those that only read files: the calls that have been made again, to show which.
_repeated: dict[Any, set[object]] = {}
loaders: dict[int, Loader] = {}  # by the code's id
_outdated: set[Any] = set()

_searched: set[str] = set()
_modules_loaded = (0, "")  # how many, and the latest


def note(frames: Iterable[types.FrameType], used: Input, state: str) -> None:
    """Credit a read to the memos among the functions of libraries that are running."""
    inner: list[Loader] = []
    for frame in frames:
        code, package = frame.f_code, package_of(frame.f_globals.get("__name__"))
        if package == "spmdcache" or package in sys.stdlib_module_names:
            continue
        if not is_installed(package):
            return
        if type(cache := frame.f_globals.get(code.co_name)) is _Cache:
            _caches[cache] = {**_caches.get(cache, {}), used: state}
        elif _has_no_parameters(code) and "<" not in code.co_qualname:
            inner.append(loaders.setdefault(id(code), Loader(code, {}, set())))
            inner[-1].read[used] = state
        for loader in inner:
            loader.packages.add(package)


def hits() -> dict[Any, int]:
    """How often each cache that reads files has answered so far."""
    global _modules_loaded
    modules = sys.modules.copy()
    if _modules_loaded != (loaded := (len(modules), next(reversed(modules)))):
        _modules_loaded = loaded
        for name in modules.keys() - _searched:
            _searched.add(name)
            for cache in _file_caches(name):
                _caches.setdefault(cache, {})
                _repeated.setdefault(cache, set())
    return {cache: cache.cache_info().hits for cache in [*_caches]}


def behind(before: dict[Any, int]) -> dict[Input, str]:
    """What the caches rest on that have answered since `before`. A recorder must be listening.

    The program may have filled one unwatched, so its calls are made once more.
    """
    found: dict[Input, str] = {}
    for cache, count in before.items():
        if cache.cache_info().hits != count:
            if cache in _repeated:
                _repeat(cache)
            found |= _caches[cache]
    return found


def _repeat(cache: Any) -> None:
    for key in [*memo_of(cache)[0]][-_MOST_REPEATED:]:
        if key not in _repeated[cache]:
            _repeated[cache].add(key)
            with contextlib.suppress(Exception):
                args, kwargs = _call_of(key, cache.cache_parameters()["typed"])
                fresh = cache.__wrapped__(*args, **kwargs)
                if _caches[cache] and _differ(fresh, cache(*args, **kwargs)):
                    _outdated.add(cache)


def _call_of(key: Any, typed: bool) -> tuple[list[Any], dict[str, Any]]:
    """A key is one plain argument, or: the arguments, a mark, names and values, and any types."""
    items = [*key] if isinstance(key, (tuple, list)) else [key]
    mark = next((at for at, each in enumerate(items) if type(each) is object), None)
    if mark is None:
        return items[: len(items) // (1 + typed)], {}
    named = items[mark + 1 :]
    named = named[: 2 * ((len(named) - mark) // 3)] if typed else named
    return items[:mark], dict(zip(named[::2], named[1::2], strict=True))


def outdated(before: dict[Any, int]) -> Iterator[str]:
    """The caches that have answered with what their files no longer say."""
    for cache in _outdated & before.keys():
        if cache.cache_info().hits != before[cache]:
            yield f"{cache.__module__}.{cache.__name__}"


def _differ(one: object, other: object) -> bool:
    """Objects that only compare by identity cannot tell."""
    return type(one).__eq__ is not object.__eq__ and one != other


def _file_caches(module: str) -> Iterator[Any]:
    """The caches in a library's module that only read files."""
    package = package_of(module)
    if package == "spmdcache" or package in sys.stdlib_module_names:
        return
    with contextlib.suppress(AttributeError):  # a lazy module must not be woken
        namespace = object.__getattribute__(sys.modules.get(module), "__dict__")
        for cache in [each for each in [*namespace.values()] if type(each) is _Cache]:
            code = getattr(cache.__wrapped__, "__code__", None)
            if code and is_installed(package_of(cache.__module__)):
                names = set(code.co_names)
                if names & _READS and not names & _DOES_MORE:
                    yield cache


def _has_no_parameters(code: types.CodeType) -> bool:
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return not (code.co_argcount or code.co_kwonlyargcount or is_variadic)
