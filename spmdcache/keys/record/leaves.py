"""The values that a snapshot does not look into, and their states."""

from __future__ import annotations

import collections
import functools
import gc
import io
import os
import pathlib
import sys
import threading
import types
import weakref
from collections.abc import Hashable
from typing import Any

from spmdcache.keys import attributes
from spmdcache.keys.namespaces import is_library_code
from spmdcache.keys.parts import hexdigest, text_part
from spmdcache.keys.states import CaptureEncoder
from spmdcache.keys.values import ATOMS, has_own_rule, is_ambient

_LOCKS = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Condition),
    *(threading.Semaphore, threading.Event, threading.Barrier),
)
_OPEN = (dict, list, tuple, set, frozenset, collections.deque, types.SimpleNamespace)
BARE = {object, *_OPEN, collections.OrderedDict, collections.defaultdict, threading.local}
_PATHS = (pathlib.PosixPath, pathlib.PurePosixPath)
_SHORT = 40
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def plain_state(value: object, project: str) -> str | None:
    """The state of a number, a text or a path, or None for anything else."""
    cls = type(value)
    if cls in _PATHS:
        return f"path {plain_state(str(value), project)}"
    if cls not in ATOMS:
        return None
    if cls is str and project and f"{value}{os.sep}".startswith(project + os.sep):
        value = "<project>" + str(value)[len(project) :]
    if cls is str:
        text = repr(value)
        return text if len(text) <= _SHORT else text_part(text).digest
    is_short = cls is not bytes and not (isinstance(value, int) and value.bit_length() > 64)
    return repr(value) if is_short else hexdigest(ATOMS[cls](value))


def inert_kind(value: object, *, streams_are_read: bool) -> str | None:
    """What stands for something that holds no input, such as a lock or a log file."""
    cls = type(value)
    if issubclass(cls, _LOCKS):
        return "a lock"
    if value is os.environ or is_ambient(value):  # variables are recorded as they are read
        return "ambient"
    if any(value is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return "a stream"
    if issubclass(cls, io.IOBase) or cls.__name__ == "_TemporaryFileWrapper":
        stream: Any = value
        return None if streams_are_read and not stream.closed and stream.readable() else "a stream"
    return None


def unread(stream: Any) -> int | None:
    """How much of a stream lies beyond its position, if that can be told. Writing adds nothing."""
    try:
        at = stream.tell()
        in_memory = isinstance(stream, (io.StringIO, io.BytesIO))
        return max(0, int((len(stream.getvalue()) if in_memory else _size(stream)) - at))
    except (OSError, ValueError):  # a pipe; or a file that is closed, or being iterated
        return None


def _size(stream: Any) -> int:
    return os.fstat(stream.fileno()).st_size


def is_open(value: object) -> bool:
    """Whether the attributes and the items of `value` are all of its state."""
    cls: type = type(value)
    if has_own_rule(value):
        return False
    rest = [base for base in cls.__mro__ if base not in BARE]
    if not all(base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in rest):
        return False
    if any(base.__name__ == "pybind11_object" for base in rest):
        return False
    # A library's own pickle knows which attributes are caches.
    libraries = (base for base in rest if attributes.is_library(base))
    own_way = any(not vars(base).keys().isdisjoint(attributes.REDUCERS[:3]) for base in libraries)
    return issubclass(cls, dict) or not own_way


def parts_of(value: Any) -> tuple[object, ...] | None:
    """What a wrapper, such as a bound method or a property, is made of."""
    cls = type(value)
    if cls is types.MethodType:
        is_random = value.__self__ is getattr(sys.modules.get("random"), "_inst", None)
        return (value.__func__, None if is_random else value.__self__)
    if cls is types.BuiltinFunctionType and type(value.__self__) in _OPEN:
        return (value.__name__, value.__self__)
    if issubclass(cls, (staticmethod, classmethod)):
        return (value.__func__,)
    if issubclass(cls, property):
        return (value.fget, value.fset)
    if issubclass(cls, (functools.partial, functools.partialmethod)):
        return (value.func, value.args, value.keywords)
    if issubclass(cls, functools.cached_property):
        return (value.func,)
    if cls is functools.singledispatchmethod:
        return (value.dispatcher,)
    if cls is types.MappingProxyType:
        return tuple(gc.get_referents(value))
    if issubclass(cls, weakref.ref):
        return (value(),)
    if cls.__name__ == "Field" and is_library_code(value) and cls.__module__ == "dataclasses":
        return (value.name,)
    return None


def memo_of(wrapper: Any) -> tuple[dict[Any, Any], dict[int, object] | None]:
    """The table of a `functools.lru_cache`, and if it is bounded, its results by their keys' ids.

    Only the garbage collector is told of these. A bounded one shows it each key, then its result.
    """
    held = gc.get_referents(wrapper)
    function = max(at for at, each in enumerate(held) if each is wrapper.__wrapped__)
    near = held[max(0, function - 3) : function + 3]
    table = [each for each in near if type(each) is dict and each is not vars(wrapper)][-1]
    if wrapper.cache_info().maxsize is None:
        return table, None
    keys = set(map(id, table))
    results: dict[int, object] = {}
    items = iter(held)
    for item in items:
        if id(item) in keys and id(item) not in results:
            results[id(item)] = next(items)
    return table, results


def key_name(key: Hashable, project: str) -> str:
    """A dict's key as text. It may be an `UnkeyableError`."""
    if isinstance(key, (tuple, list)):  # lru_cache's keys are lists
        items = (key_name(each, project) for each in key if type(each) is not object)
        text = f"({', '.join(items)})"
        return text if len(text) <= 2 * _SHORT else text_part(text).digest
    if type(key) is weakref.ref:
        return "_"
    return plain_state(key, project) or "#" + hexdigest(CaptureEncoder().digest(key))
