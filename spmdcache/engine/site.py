"""Where in the user's program the current cached call was made."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from types import FrameType

from spmdcache.keys.attributes import optional
from spmdcache.keys.origin import host_packages, is_installers, package_of

_WRAPPERS = frozenset({"spmdcache", "contextlib", "decorator", "functools", "logging", "mpi4py"})
_COMMANDS = os.path.join(sys.prefix, "bin", "")
_MOST_ITEMS = 1000


def frames_to_caller() -> int:
    """How far up from here the innermost frame of the user's code is.

    In a program that is installed as a whole, it is the innermost frame outside the host.
    """
    frame: FrameType | None = sys._getframe()
    depth, outside = 0, None
    while frame is not None:
        if not _is_framework(frame):
            if not _is_installed(frame.f_code.co_filename):
                return depth
            outside = depth if outside is None else outside
        frame, depth = frame.f_back, depth + 1
    return depth - 1 if outside is None else outside


def _is_framework(frame: FrameType) -> bool:
    package = package_of(frame.f_globals.get("__name__"))
    # The `decorator` package compiles its wrappers from text, with globals that have no name.
    is_wrapper = frame.f_code.co_filename.startswith("<decorator-gen-")
    return is_wrapper or package in _WRAPPERS or package in host_packages


@functools.cache
def _is_installed(file: str) -> bool:
    return file.startswith(("<frozen ", _COMMANDS)) or is_installers(file)


def call_site() -> str:
    frame = sys._getframe(frames_to_caller() - 1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def variable_names() -> dict[int, str]:
    """What the user's running code calls its objects, by address."""
    frame: FrameType | None = sys._getframe()
    found: list[tuple[int, str, object]] = []
    while frame is not None:
        if not (_is_framework(frame) or _is_installed(frame.f_code.co_filename)):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                found += _names_through(name, value)
        frame = frame.f_back
    found.sort(key=lambda each: each[0])
    return {id(value): name for _, name, value in reversed(found)}


def _names_through(name: str, value: object) -> Iterator[tuple[int, str, object]]:
    """Each with its priority. A dict's entry goes before the loop variable that held it last."""
    yield 1, name, value
    if type(value) is dict and len(value) <= _MOST_ITEMS:
        keyed = [(key, item) for key, item in list(value.items()) if type(key) in (str, int)]
        yield from ((0, f"{name}[{key!r}]", item) for key, item in keyed)
    elif type(value) in (list, tuple) and isinstance(value, (list, tuple)):
        yield from ((3, f"{name}[{at}]", item) for at, item in enumerate(value[:_MOST_ITEMS]))
    elif name == "self" and type(attributes := optional(value, "__dict__")) is dict:
        yield from ((2, f"self.{key}", item) for key, item in list(attributes.items()))
