"""An exception on its way to the other ranks.

Pickle rebuilds an exception by passing its `args` to its class, which fails or garbles the message
if the constructor takes something else. Here it is copied without running its constructor.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import pickle
import traceback
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from spmdcache.errors import SPMDError
from spmdcache.mpi.pickling import attempt, one_line


class Failure(NamedTuple):
    summary: str
    trace: str
    kind: str
    pickles: list[bytes]  # the ways to rebuild it, best first

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        pickles = []
        for pickler in (_Copier, pickle.Pickler):  # a compiled class may need its own __reduce__
            with contextlib.suppress(Exception), io.BytesIO() as file:
                pickler(file).dump(error)
                pickles.append(file.getvalue())
        # Our own errors say it all, unless they stand for one in the user's code.
        told = isinstance(error, SPMDError) and error.__cause__ is None
        trace = "" if told else "".join(traceback.format_exception(error)).rstrip()
        return cls(one_line(error), trace, type(error).__qualname__, pickles)

    def rebuild(self) -> BaseException | None:
        """The exception, or None if it does not come back as the same type."""
        for pickled in self.pickles:
            with contextlib.suppress(BaseException):
                error = pickle.loads(pickled)
                if isinstance(error, BaseException) and type(error).__qualname__ == self.kind:
                    return error
        return None


class _Copier(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            # A group's members can be set only when it is made.
            fixed = (
                (value.message, value.exceptions) if isinstance(value, BaseExceptionGroup) else ()
            )
            state = (value.args, _portable(vars(value)), _portable(dict(_slots(value))))
            return _blank, (type(value), *fixed), state, None, None, _fill
        is_class = isinstance(value, type) and issubclass(value, BaseException)
        if is_class and "<locals>" in value.__qualname__:
            return _local_class, (value.__module__, value.__qualname__, value.__bases__)
        return NotImplemented


def _slots(error: BaseException) -> Iterator[tuple[str, object]]:
    """What is kept outside `__dict__`, such as `errno`. To a built-in class, None is not unset."""
    for cls in type(error).__mro__:
        for name, slot in vars(cls).items():
            if isinstance(slot, types.MemberDescriptorType) and not name.endswith("__"):
                with contextlib.suppress(AttributeError):
                    value = slot.__get__(error)
                    if value is not None or cls.__module__ != "builtins":
                        yield name, value


def _portable(attributes: dict[str, Any]) -> dict[str, Any]:
    """An attribute that does not pickle travels as its `repr`."""

    def portable(value: object) -> object:
        return value if attempt(lambda: pickle.dumps(value))[1] is None else repr(value)

    return {name: portable(value) for name, value in attributes.items()}


def _blank(cls: type[BaseException], *fixed: object) -> BaseException:
    base: Any = cls
    while base.__module__ != "builtins":
        base = base.__base__
    error: BaseException = base.__new__(cls, *fixed)
    return error


def _fill(error: BaseException, state: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
    args, attributes, slots = state
    vars(error).update(attributes)
    for name, value in {**slots, "args": args}.items():
        with contextlib.suppress(AttributeError):  # read-only
            object.__setattr__(error, name, value)


def _local_class(module: str, name: str, bases: tuple[type, ...]) -> type:
    """A class defined in a function: this rank's latest, or a new one if it never ran that."""
    with contextlib.suppress(ImportError):
        importlib.import_module(module)
    subclasses: list[type] = type.__subclasses__(bases[0])
    for cls in reversed(subclasses):
        if (cls.__module__, cls.__qualname__) == (module, name):
            return cls
    return type(name.rpartition(".")[2], bases, {"__module__": module, "__qualname__": name})
