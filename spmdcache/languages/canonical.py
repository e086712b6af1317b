"""One spelling for generated code that means the same. No MPI, no I/O."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_registered: dict[type, Callable[[Any], Any]] = {}


def register_canonicalizer(cls: type[T], fn: Callable[[T], T]) -> None:
    """Have `fn` return the canonical form of instances of `cls` and of its subclasses."""
    if not isinstance(cls, type) or not callable(fn):
        raise TypeError("register_canonicalizer takes a class and a function of one instance")
    _registered[cls] = fn


def canonicalize(
    obj: T, *, keep: Iterable[str] = (), entry_points: Iterable[str] | None = None
) -> T:
    """The canonical form of C source or a loopy kernel, also inside containers.

    Names in `keep` are not renamed. With `entry_points`, `static` names other than these
    are renamed too. Anything that is not understood is returned as it is.
    """
    entries = None if entry_points is None else _names(entry_points)
    result: T = _Walk(_names(keep), entries).visit(obj)
    return result


def for_caller(obj: T) -> T:
    """What a cached call returns: loopy kernels keep the names that callers transform by."""
    result: T = _Walk(loopy=False).visit(obj)
    return result


def for_comparison(obj: T) -> T:
    """The canonical form of what `for_caller` returned, in which only loopy is left to do."""
    result: T = _Walk(others=False).visit(obj)
    return result


def is_loopy(obj: object) -> bool:
    """Whether `obj` is a loopy kernel or translation unit. Never imports loopy."""
    loopy = sys.modules.get("loopy")
    return loopy is not None and isinstance(obj, (loopy.LoopKernel, loopy.TranslationUnit))


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


class _Walk:
    """Rebuilds only the containers in which something changed."""

    MAX_DEPTH = 100

    def __init__(
        self,
        keep: frozenset[str] = frozenset(),
        entry_points: frozenset[str] | None = None,
        *,
        loopy: bool = True,
        others: bool = True,
    ) -> None:
        self._keep = keep
        self._entry_points = entry_points
        self._loopy = loopy
        self._others = others
        self._depth = 0
        self._seen: dict[int, tuple[Any, Any]] = {}

    def visit(self, obj: Any) -> Any:
        if type(obj) in (int, float, bytes) or self._depth > self.MAX_DEPTH:
            return obj
        if id(obj) not in self._seen:
            self._seen[id(obj)] = (obj, obj)  # a cycle leads back to the original
            self._depth += 1
            self._seen[id(obj)] = (obj, self._convert(obj))
            self._depth -= 1
        return self._seen[id(obj)][1]

    def _convert(self, obj: Any) -> Any:
        for cls in type(obj).__mro__:
            if cls in _registered:
                return _registered[cls](obj) if self._others else obj
        if type(obj) is str:
            if not self._others or "{" not in obj:  # no function, so spare the parser's import
                return obj
            from spmdcache.languages.c import canonicalize_c

            return canonicalize_c(obj, keep=self._keep, entry_points=self._entry_points)
        if is_loopy(obj):
            if not self._loopy:
                return obj
            from spmdcache.languages.loopy.canonical import canonicalize_loopy

            return canonicalize_loopy(obj, keep=self._keep, entry_points=self._entry_points)
        return self._container(obj)

    def _container(self, obj: Any) -> Any:
        if type(obj) is tuple or (isinstance(obj, tuple) and hasattr(obj, "_make")):
            changed = self._changes(enumerate(obj))
            items = (changed.get(index, item) for index, item in enumerate(obj))
            return getattr(obj, "_make", tuple)(items) if changed else obj
        assign: Callable[[Any, Any, Any], None]
        if isinstance(obj, (list, dict)):
            changed = self._changes(obj.items() if isinstance(obj, dict) else enumerate(obj))
            assign = type(obj).__setitem__
        elif dataclasses.is_dataclass(obj) and not isinstance(obj, type):
            names = (field.name for field in dataclasses.fields(obj))
            changed = self._changes((name, getattr(obj, name, None)) for name in names)
            assign = object.__setattr__  # works on frozen ones, and skips __post_init__
        else:
            return obj
        try:
            result = copy.copy(obj) if changed else obj
            if result is not obj:  # a container that cannot change may be its own copy
                for place, item in changed.items():
                    assign(result, place, item)
        except (AttributeError, TypeError):  # it refuses to be copied or assigned to
            return obj
        return result

    def _changes(self, items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {place: new for place, old in items if (new := self.visit(old)) is not old}
