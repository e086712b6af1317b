"""Results as bytes. Pickling comes before sending, so it can fail safely.

Unpickling comes after it, on the sender too: it may be collective, so all ranks do it at one point.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from spmdcache import formats
from spmdcache.errors import GenerationError
from spmdcache.mpi import exact, leftovers

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview

_PROTOCOL = 5

UNREAD: Any = object()  # a result's value until it has been shared


class PickledResult(NamedTuple):
    """A value and the pickle that it came out of. A tag and a small note travel with them."""

    value: Any
    payload: Bytes
    tag: int = 0
    note: object = None


def attempt(work: Callable[[], T]) -> tuple[T, None] | tuple[None, BaseException]:
    """The result of `work` or its exception, whatever the kind: other ranks must hear of it."""
    try:
        return work(), None
    except BaseException as error:
        leftovers.note(error)
        return None, error


def dumps(value: object, what: object, *, exactly: bool = False) -> bytes:
    try:
        return exact.dumps(value) if exactly else pickle.dumps(value, _PROTOCOL)
    except Exception as error:
        raise GenerationError(
            f"{what}: the result does not pickle, so it cannot be shared ({one_line(error)})\n"
            "  return source or plain data, and build other objects from it after the call"
        ) from error


class _MovedNames(pickle.Unpickler):
    """Also reads pickles that name our classes and functions where an earlier release had them."""

    def find_class(self, module: str, name: str) -> Any:
        old, new = formats.MOVED.get(name, (None, module))
        return super().find_class(new if module == old else module, name)


def loads(payload: Bytes, what: object) -> Any:
    try:
        try:
            return pickle.loads(payload)
        except (AttributeError, ImportError):
            return _MovedNames(io.BytesIO(payload)).load()
    except Exception as error:
        raise GenerationError(
            f"{what}: the result cannot be unpickled ({one_line(error)})\n"
            "  its classes must import, and rebuild their instances, on every rank"
        ) from error


class _NoNames(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise LookupError(name)


def is_plain(payload: Bytes) -> bool:
    """Whether unpickling runs no class's code."""
    return attempt(_NoNames(io.BytesIO(payload)).load)[1] is None


def pack(value: object, what: object, tag: int = 0, *, exactly: bool = False) -> PickledResult:
    return PickledResult(UNREAD, dumps(value, what, exactly=exactly), tag)


def unpickled(result: PickledResult, what: object) -> PickledResult:
    if result.value is not UNREAD:
        return result
    return PickledResult(loads(result.payload, what), *result[1:])


def one_line(error: BaseException) -> str:
    text, _ = attempt(lambda: str(error))
    return f"{type(error).__name__}: {text}".partition("\n")[0]
