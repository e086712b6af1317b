"""Results and exceptions as bytes. Pickling comes before sending, so it can fail safely."""

from __future__ import annotations

import contextlib
import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from spmdcache import formats
from spmdcache.errors import GenerationError, SPMDError

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview

_PROTOCOL = 5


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
        return None, error


def dumps(value: object, what: object) -> bytes:
    try:
        return pickle.dumps(value, _PROTOCOL)
    except Exception as error:
        raise GenerationError(
            f"{what}: the result does not pickle, so it cannot be shared ({_one_line(error)})\n"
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
            f"{what}: the result cannot be unpickled ({_one_line(error)})\n"
            "  its classes must import, and rebuild their instances, on every rank"
        ) from error


def pack(value: object, what: object) -> PickledResult:
    payload = dumps(value, what)
    return PickledResult(loads(payload, what), payload)


class Failure(NamedTuple):
    """An exception on its way to the other ranks."""

    summary: str
    trace: str
    kind: str
    pickled: bytes

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(error, _PROTOCOL)
        # Our own errors say it all, unless they stand for one in the user's code.
        told = isinstance(error, SPMDError) and error.__cause__ is None
        trace = "" if told else "".join(traceback.format_exception(error)).rstrip()
        return cls(_one_line(error), trace, type(error).__qualname__, pickled)

    def rebuild(self) -> BaseException | None:
        """The exception, or None if it does not come back as the same type."""
        error, _ = attempt(lambda: pickle.loads(self.pickled))
        same = isinstance(error, BaseException) and type(error).__qualname__ == self.kind
        return error if same else None


def _one_line(error: BaseException) -> str:
    text, _ = attempt(lambda: str(error))
    return f"{type(error).__name__}: {text}".partition("\n")[0]
