"""Replaces methods of CPython's built-in types. Only ever used in a trial's own process."""

from __future__ import annotations

import atexit
import ctypes
import gc
import sys

from spmdcache.errors import SPMDError

_IMMUTABLE_TYPE = 1 << 8
# Of `tp_flags` in `PyTypeObject`. An object's header is larger in the free-threaded build.
_FLAGS_OFFSET = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)


def replace(cls: type, name: str, method: object) -> None:
    """Make `method` the attribute `name` of `cls` and its subclasses, until the exit."""
    # Python code cannot run in the last stages of the interpreter's shutdown.
    atexit.register(_assign, cls, name, vars(cls)[name])
    _assign(cls, name, method)


def _assign(cls: type, name: str, method: object) -> None:
    flags = ctypes.c_ulong.from_address(id(cls) + _FLAGS_OFFSET)
    if sys.implementation.name != "cpython" or flags.value != cls.__flags__:
        raise SPMDError("rerunning a program needs CPython, and this build's types are not known")
    (namespace,) = gc.get_referents(vars(cls))
    replaced = namespace.get(name)  # the method cache borrows it until `setattr` clears that
    namespace[name] = method  # since 3.12, `setattr` misses the namespace of a static type
    flags.value &= ~_IMMUTABLE_TYPE
    try:
        setattr(cls, name, method)  # updates the C slots, in subclasses too
    finally:
        flags.value |= _IMMUTABLE_TYPE
    del replaced
